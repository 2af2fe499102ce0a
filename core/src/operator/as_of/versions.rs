//! The versions of each key of the right side that can still match.
//!
//! A stream's version holds until its key's next. A changing table's holds until it is taken back: in
//! the table's [history](crate::plan::with_history), a deletion has the time of the change, and the origin of
//! the row that it ends. Several rows of a key can then hold at once, and the newest of them matches.
//!
//! In a table without a key, an update that leaves a row's time as it was gives two unrelated versions
//! with one start. The one that ends first was there first, so it matches for as long as it holds.

use std::cell::Cell;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::chunk::{KeyRef, KeyedRows, Origin, Stamp};
use crate::error::Result;
use crate::operator::NamedTable;
use crate::operator::time_buffer::past;
use crate::record::Data;
use crate::state::{At, BySerde, Collection, Found, Id, Items, NEVER, Pages, StateMap, Visit};

/// The time from which a version holds, and in a changing table its origin.
type Start = (i64, u64);

/// A row, after the time at which it was taken back, or [`NEVER`].
type Version<R> = At<Start, At<i64, R>>;

/// The origin of a changing table's row that has not been taken back, and its times.
type Open = At<u64, OpenTimes>;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct OpenTimes {
    /// Its event time.
    own: i64,
    /// The time from which it holds, or [`NEVER`] once its version has been forgotten.
    from: i64,
}

#[derive(Clone, Serialize, Deserialize)]
struct OfKey<R: Send + 'static> {
    versions: Collection<Version<R>>,
    /// Those of one origin are in the order in which they came, and so in which they are taken back.
    #[serde(default, skip_serializing_if = "Collection::is_empty")]
    open: Collection<Open>,
}

pub(super) struct Versions<R: Data> {
    /// How long after its start a version can match.
    reach: i64,
    pub is_changing: bool,
    /// A key is due when one of its versions may have ended.
    keys: StateMap<OfKey<R>>,
    pages: Pages<Collection<Version<R>>>,
    open_pages: Pages<Collection<Open>>,
}

/// Shows `visit` the first version with this start that has not been taken back.
fn visit_open<R: Data>(
    versions: &mut Items<'_, Version<R>>,
    start: Start,
    visit: impl FnOnce(&mut At<i64, R>) -> Visit,
) -> Result<()> {
    let mut visit = Some(visit);
    versions.scan(
        |other| *other < start,
        |At { place, value: version }| {
            Ok(match visit.take_if(|_| *place == start && version.place == NEVER) {
                Some(visit) => visit(version),
                None if visit.is_some() && *place == start => Visit::Next,
                None => Visit::Stop,
            })
        },
    )
}

/// Notes that the open version with this start is gone. Otherwise its deletion would end a later
/// version that comes with the same start.
fn forget(open: &mut Items<'_, Open>, (from, origin): Start) -> Result<()> {
    let mut is_found = false;
    open.scan(
        |other| *other < origin,
        |At { place, value: times }| {
            if is_found || *place != origin {
                return Ok(Visit::Stop);
            } else if times.from != from {
                return Ok(Visit::Next);
            }
            (times.from, is_found) = (NEVER, true);
            Ok(Visit::Changed)
        },
    )
}

fn is_keyless<R>(version: &Version<R>) -> bool {
    Origin(version.place.1).is_keyless()
}

/// Of the versions without a key that start with `found` and hold, the one that ends first.
fn first_to_end<R: Data>(
    versions: &mut Items<'_, Version<R>>,
    mut found: Version<R>,
    holds: impl Fn(&Version<R>) -> bool,
) -> Result<Version<R>> {
    let start = found.place.0;
    versions.scan(
        |(from, _)| *from < start,
        |other| {
            if other.place.0 > start {
                return Ok(Visit::Stop);
            }
            if is_keyless(other) && holds(other) && other.value.place < found.value.place {
                found = other.clone();
            }
            Ok(Visit::Next)
        },
    )?;
    Ok(found)
}

impl<R: Data> Versions<R> {
    pub fn new(reach: Option<i64>, is_changing: bool) -> Self {
        let codec = BySerde::<OfKey<R>> {
            rows: |key| key.versions.len(),
            heap: |key| key.versions.heap() + key.open.heap(),
        };
        Self {
            reach: reach.unwrap_or(i64::MAX),
            is_changing,
            keys: StateMap::with_codec(Arc::new(codec)),
            pages: Collection::pages(),
            open_pages: Collection::pages(),
        }
    }

    fn edit(&mut self, id: Id) -> (Items<'_, Version<R>>, Items<'_, Open>) {
        let (key, OfKey { versions, open }) = self.keys.edit(id);
        let open = Items { key, root: open, pages: &mut self.open_pages };
        (Items { key, root: versions, pages: &mut self.pages }, open)
    }

    pub fn add(&mut self, KeyedRows { keys, rows }: KeyedRows<R>) -> Result<()> {
        let (is_changing, mut rows) = (self.is_changing, self.keys.look_up(&keys, rows)?);
        while let Some(Found { key, entry, stamp, value }) = rows.next(&self.keys) {
            let (Some(key), Stamp { time, origin }) = (key.get(&keys), stamp) else { continue };
            let new = || OfKey { versions: Collection::default(), open: Collection::default() };
            let id = entry.unwrap_or_else(|| self.keys.insert(key, new()));
            self.keys.set_due_by(id, time);
            let ((mut versions, mut open), value) = (self.edit(id), At { place: NEVER, value });
            if is_changing {
                open.insert(At { place: origin.0, value: OpenTimes { own: time, from: time } })?;
                versions.insert(At { place: (time, origin.0), value })?;
            } else {
                versions.insert_or_merge(At { place: (time, 0), value }, |old, new| {
                    *old = new;
                    Ok(())
                })?;
            }
        }
        Ok(())
    }

    /// Ends the versions that these deletions take back.
    pub fn end(&mut self, KeyedRows { keys, rows }: KeyedRows<R>) -> Result<()> {
        let mut rows = self.keys.look_up(&keys, rows)?;
        while let Some(Found { entry, stamp: Stamp { time, origin }, .. }) = rows.next(&self.keys) {
            let Some(id) = entry else { continue };
            self.keys.set_due_by(id, time);
            let (mut versions, mut open) = self.edit(id);
            let Some(At { value: ended, .. }) = open.remove(&origin.0)? else { continue };
            visit_open(&mut versions, (ended.from, origin.0), |At { place: until, .. }| {
                *until = time;
                Visit::Changed
            })?;
            // Another row of this origin is not its successor but its equal, and waits its turn.
            if origin.is_keyless() {
                continue;
            }
            // A change that has left its row's time as it was holds only from the time of the change.
            let mut moves = false;
            open.scan(
                |other| *other < origin.0,
                |At { place, value: next }| {
                    if moves || *place != origin.0 || next.own != ended.own || next.from >= time {
                        return Ok(Visit::Stop);
                    }
                    (next.from, moves) = (time, true);
                    Ok(Visit::Changed)
                },
            )?;
            let mut moved = None;
            if moves {
                visit_open(&mut versions, (ended.own, origin.0), |version| {
                    moved = Some(version.clone());
                    Visit::Remove
                })?;
            }
            moved.map_or(Ok(()), |value| versions.insert(At { place: (time, origin.0), value }))?;
        }
        Ok(())
    }

    pub fn bring_back<'k>(&mut self, keys: impl Iterator<Item = KeyRef<'k>>) -> Result<()> {
        self.keys.bring_back(keys)
    }

    pub fn find(&mut self, key: KeyRef<'_>) -> Result<Option<Id>> {
        self.keys.find(key)
    }

    /// The version that held at `time`. No later call for the key has an earlier time.
    pub fn at(&mut self, id: Id, time: i64) -> Result<Option<R>> {
        let holds = |At { value: At { place: until, .. }, .. }: &Version<R>| {
            *until > time || *until == NEVER
        };
        let (key, OfKey { versions: root, .. }) = self.keys.edit_unsaved(id);
        let mut versions = Items { key, root, pages: &mut self.pages };
        let has_passed_any = Cell::new(false);
        let read = |version: &Version<R>| {
            has_passed_any.set(has_passed_any.get() || !holds(version));
            holds(version).then(|| version.clone())
        };
        let newest = versions.find_back(|(from, _)| *from <= time, read)?;
        let start = newest.as_ref().map(|version| version.place);
        let is_in_reach = |Version { place: (from, _), .. }: &Version<R>| {
            self.reach == i64::MAX || *from >= time.saturating_sub(self.reach)
        };
        let found = match newest.filter(is_in_reach) {
            Some(found) if is_keyless(&found) => Some(first_to_end(&mut versions, found, holds)?),
            found => found,
        };
        if has_passed_any.get() {
            // Otherwise each later row would pass over the same versions, which have ended.
            let has_ended = |version: &Version<R>| version.place.0 <= time && !holds(version);
            self.edit(id).0.remove_while(|other| Some(*other) <= start, has_ended, |_| Ok(()))?;
        }
        Ok(found.map(|version| version.value.value))
    }

    pub fn start_expiry(&mut self, watermark: i64) {
        self.keys.start_expiry(watermark);
    }

    /// Removes some more of the versions that hold for no time from the watermark on, and says whether
    /// there were any to look at.
    pub fn evict_further(&mut self, watermark: i64) -> Result<bool> {
        let Some(due) = self.keys.next_expired()? else { return Ok(false) };
        due.into_iter().try_for_each(|id| self.evict(id, watermark.min(NEVER - 1))).map(|()| true)
    }

    fn evict(&mut self, id: Id, watermark: i64) -> Result<()> {
        let (reach, is_changing, mut due) = (self.reach, self.is_changing, NEVER);
        let ((mut versions, mut open), mut forgotten) = (self.edit(id), Vec::new());
        if !is_changing
            && let Some(newest) = versions.last_before(|(from, _)| *from <= watermark)?
        {
            versions.remove_while(|_| false, |version| version.place < newest, |_| Ok(()))?;
        }
        versions.scan(
            |_| false,
            |&mut At { place: (from, origin), value: At { place: until, .. } }| {
                let too_old =
                    if reach == i64::MAX { NEVER } else { past(from.saturating_add(reach)) };
                let (next, visit) = match until.min(too_old) {
                    _ if from > watermark => (from, Visit::Stop),
                    end if end <= watermark => (NEVER, Visit::Remove),
                    end => (end, Visit::Next),
                };
                if is_changing && until == NEVER && matches!(visit, Visit::Remove) {
                    forgotten.push((from, origin));
                }
                due = due.min(next);
                Ok(visit)
            },
        )?;
        forgotten.into_iter().try_for_each(|start| forget(&mut open, start))?;
        if versions.root.is_empty() && open.root.is_empty() {
            self.keys.remove(id);
        } else {
            self.keys.set_due(id, due);
        }
        Ok(())
    }

    pub fn tables(&mut self) -> [NamedTable<'_>; 3] {
        [
            NamedTable { asks_for_batch: false, ..NamedTable::new("versions", &mut self.keys) },
            NamedTable::new("version-pages", self.pages.table()),
            NamedTable::new("open-pages", self.open_pages.table()),
        ]
    }
}
