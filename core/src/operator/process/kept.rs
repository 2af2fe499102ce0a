//! Everything that a processor keeps for one key, and the form in which it is saved.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::codec;
use crate::error::Result;
use crate::record::Data;
use crate::state::{Collection, Item, Items, Pages, allocation, heap_of, room_of};

/// A key or a value of a map, or an item of a list. They have no type until the processor asks for
/// them, and so stay encoded.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Bytes(pub Vec<u8>);

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&[u8]>::deserialize(deserializer).map(|bytes| Self(bytes.to_vec()))
    }
}

/// An item of a list. All have the same sub-key, and so stay in the order in which they were added.
impl Item for Bytes {
    type SubKey = ();

    fn sub_key(&self) -> &() {
        &()
    }
}

/// A key of a map, and its value.
impl Item for (Bytes, Bytes) {
    type SubKey = Bytes;

    fn sub_key(&self) -> &Bytes {
        &self.0
    }
}

/// The time of a timer.
impl Item for i64 {
    type SubKey = i64;

    #[inline]
    fn sub_key(&self) -> &i64 {
        self
    }
}

pub(super) type MapEntry = (Bytes, Bytes);

/// What moves a timer on.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Timeline {
    Watermark,
    Clock,
}

/// A key's timers and its expiry, on one timeline.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "(Collection<i64>, Option<i64>)", into = "(Collection<i64>, Option<i64>)")]
pub(super) struct Schedule {
    pub timers: Collection<i64>,
    /// When the key is cleared.
    pub expiry: Option<i64>,
}

impl From<(Collection<i64>, Option<i64>)> for Schedule {
    fn from((timers, expiry): (Collection<i64>, Option<i64>)) -> Self {
        Self { timers, expiry }
    }
}

impl From<Schedule> for (Collection<i64>, Option<i64>) {
    fn from(schedule: Schedule) -> Self {
        (schedule.timers, schedule.expiry)
    }
}

impl Schedule {
    fn is_empty(&self) -> bool {
        self.timers.is_empty() && self.expiry.is_none()
    }
}

/// A key's maps, or its lists, by name. Most keys have one, for which a tree would allocate eleven.
#[derive(Clone)]
pub(super) struct ByName<T: Item>(Vec<(Box<str>, Collection<T>)>);

impl<T: Item> Default for ByName<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Item + Data> ByName<T> {
    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The one of this name, which is added if there is none.
    fn named(&mut self, name: &str) -> &mut Collection<T> {
        let at = self.0.binary_search_by(|(other, _)| (**other).cmp(name)).unwrap_or_else(|at| {
            self.0.reserve_exact(usize::from(self.0.is_empty()));
            self.0.insert(at, (name.into(), Collection::default()));
            at
        });
        &mut self.0[at].1
    }

    fn heap(&self) -> usize {
        let each = self.0.iter().map(|(name, root)| allocation(name.len()) + root.heap());
        room_of(&self.0) + each.sum::<usize>()
    }
}

impl<T: Item> From<BTreeMap<Box<str>, Collection<T>>> for ByName<T> {
    fn from(all: BTreeMap<Box<str>, Collection<T>>) -> Self {
        let mut list = Vec::with_capacity(all.len());
        list.extend(all);
        Self(list)
    }
}

impl<T: Item + Serialize> Serialize for ByName<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, root)| (name, root)))
    }
}

/// The value of one key in a processor's table.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "SavedKept<S>", bound(deserialize = "S: Deserialize<'de>"))]
pub(super) struct Kept<S> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<S>,
    #[serde(rename = "paged_maps", skip_serializing_if = "ByName::is_empty")]
    pub maps: ByName<MapEntry>,
    #[serde(skip_serializing_if = "ByName::is_empty")]
    pub lists: ByName<Bytes>,
    #[serde(skip_serializing_if = "Schedule::is_empty")]
    pub event: Schedule,
    #[serde(skip_serializing_if = "Schedule::is_empty")]
    pub clock: Schedule,
}

impl<S: Data> Kept<S> {
    /// What it has allocated.
    pub fn heap(&self) -> usize {
        let timers = self.event.timers.heap() + self.clock.timers.heap();
        heap_of(&self.value) + self.maps.heap() + self.lists.heap() + timers
    }
}

/// A [`Kept`] of any format.
#[derive(Deserialize)]
struct SavedKept<S> {
    value: Option<S>,
    /// The maps of format 1.
    #[serde(default)]
    maps: BTreeMap<Box<str>, BTreeMap<Bytes, Bytes>>,
    #[serde(default)]
    paged_maps: BTreeMap<Box<str>, Collection<MapEntry>>,
    #[serde(default)]
    lists: BTreeMap<Box<str>, Collection<Bytes>>,
    #[serde(default)]
    event: Schedule,
    #[serde(default)]
    clock: Schedule,
}

impl<S> From<SavedKept<S>> for Kept<S> {
    fn from(saved: SavedKept<S>) -> Self {
        let SavedKept { value, maps, mut paged_maps, lists, event, clock } = saved;
        paged_maps.extend(maps.into_iter().map(|(name, map)| (name, Collection::of(map))));
        Self { value, maps: paged_maps.into(), lists: lists.into(), event, clock }
    }
}

/// The pages of all the keys of one processor.
pub(super) struct KeptPages {
    pub maps: Pages<Collection<MapEntry>>,
    pub lists: Pages<Collection<Bytes>>,
    pub timers: Pages<Collection<i64>>,
}

impl KeptPages {
    pub fn new() -> Self {
        Self { maps: Collection::pages(), lists: Collection::pages(), timers: Collection::pages() }
    }

    /// See [`Pages::check`].
    #[inline]
    pub fn check(&self) -> Result<()> {
        self.maps.check().and(self.lists.check()).and(self.timers.check())
    }
}

/// One key's state, with all that it takes to reach its items.
pub(super) struct KeyState<'a, S> {
    pub key: &'a [u8],
    pub kept: &'a mut Kept<S>,
    pub pages: &'a mut KeptPages,
}

impl<S> KeyState<'_, S> {
    pub fn map(&mut self, name: &str) -> Items<'_, MapEntry> {
        Items { key: self.key, root: self.kept.maps.named(name), pages: &mut self.pages.maps }
    }

    pub fn list(&mut self, name: &str) -> Items<'_, Bytes> {
        let root = self.kept.lists.named(name);
        Items { key: self.key, root, pages: &mut self.pages.lists }
    }

    pub fn expiry(&mut self, timeline: Timeline) -> &mut Option<i64> {
        match timeline {
            Timeline::Watermark => &mut self.kept.event.expiry,
            Timeline::Clock => &mut self.kept.clock.expiry,
        }
    }

    pub fn timers(&mut self, timeline: Timeline) -> Items<'_, i64> {
        let root = match timeline {
            Timeline::Watermark => &mut self.kept.event.timers,
            Timeline::Clock => &mut self.kept.clock.timers,
        };
        Items { key: self.key, root, pages: &mut self.pages.timers }
    }

    /// The time of the first timer or of the expiry, whichever is sooner.
    pub fn next_due(&mut self, timeline: Timeline) -> Result<Option<i64>> {
        let timer = self.timers(timeline).first(|_| false, |time| *time)?;
        Ok(timer.into_iter().chain(*self.expiry(timeline)).min())
    }

    pub fn set_timer(&mut self, timeline: Timeline, time: i64) -> Result<()> {
        self.timers(timeline).insert_or_merge(time, |_, _| Ok(()))
    }

    pub fn cancel_timers(&mut self) -> Result<()> {
        self.timers(Timeline::Watermark).clear()?;
        self.timers(Timeline::Clock).clear()
    }

    /// Forgets the value, maps, lists, timers and expiry.
    pub fn clear(&mut self) -> Result<()> {
        self.cancel_timers()?;
        let (key, kept) = (self.key, &mut *self.kept);
        (kept.value, kept.event.expiry, kept.clock.expiry) = (None, None, None);
        for (_, root) in &mut kept.maps.0 {
            Items { key, root, pages: &mut self.pages.maps }.clear()?;
        }
        for (_, root) in &mut kept.lists.0 {
            Items { key, root, pages: &mut self.pages.lists }.clear()?;
        }
        Ok(())
    }

    /// Drops the maps and lists that are empty, and says whether nothing is left but an expiry.
    pub fn drop_empty(&mut self) -> bool {
        let Kept { value, maps, lists, event, clock } = &mut *self.kept;
        maps.0.retain(|(_, map)| !map.is_empty());
        lists.0.retain(|(_, list)| !list.is_empty());
        let has_timers = !event.timers.is_empty() || !clock.timers.is_empty();
        value.is_none() && maps.is_empty() && lists.is_empty() && !has_timers
    }
}

/// The value of a saved key, if it has one.
pub(in crate::operator) fn saved_value<S: Data>(kept: &[u8]) -> Result<Option<S>> {
    Ok(codec::decode::<Kept<S>>(kept)?.value)
}
