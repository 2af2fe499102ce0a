//! The items of one key, in order of a sub-key: a B+ tree whose root lies in the key's value.
//!
//! Most keys hold a few items, and their collection is one short list with no page at all. A list
//! that grows too long is cut into pages, and its place is taken by a branch that names them.
//! Branches that grow too long are cut in the same way. [`Items`](super::Items) does the work.

use std::marker::PhantomData;
use std::mem::needs_drop;
use std::sync::Arc;

use serde::de::{self, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smallvec::SmallVec;

use super::heap::{allocation, heap_of, room_of};
use super::pages::{PageNumber, Pages};
use super::prefetch::prefetch;
use super::table::BySerde;
use crate::record::Data;

/// A node is cut once it has this many items or children, so its room never doubles again. A change
/// saves one page of each level, which for small items comes to a few KiB.
const FULL_WIDTH: usize = 64;

/// What a [`Collection`] holds.
pub(crate) trait Item: Send + 'static {
    /// What items are ordered by. Those with equal sub-keys stay in the order of their insertion.
    type SubKey: Data + Ord;

    fn sub_key(&self) -> &Self::SubKey;
}

/// One item needs no allocation.
pub(super) type Leaf<T> = SmallVec<[T; 1]>;

/// A collection is its root, so this is also the type of every other node of the tree: of a page.
#[derive(Clone)]
pub(crate) enum Collection<T: Item> {
    Leaf(Leaf<T>),
    /// Never empty, and no child is.
    Branch(Vec<Child<T::SubKey>>),
}

/// A page, as its parent knows it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Child<K> {
    /// No item under it has a lesser sub-key, and none under the child before it has a greater one.
    /// It means nothing in a branch's first child, which takes whatever comes before the second.
    pub(super) from: K,
    pub(super) page: PageNumber,
    /// How many items are under it.
    pub(super) len: usize,
}

impl<T: Item> Default for Collection<T> {
    #[inline]
    fn default() -> Self {
        Self::Leaf(Leaf::new())
    }
}

impl<T: Item> Collection<T> {
    /// A collection of any number of items, with no pages. If they are too many for one leaf, the
    /// first change cuts them into pages.
    ///
    /// Checkpoints of format 1 keep all of a key's items in one list, which for a join is unsorted.
    pub fn of(items: impl IntoIterator<Item = T>) -> Self {
        Self::sorted(items.into_iter().collect())
    }

    fn sorted(mut items: Leaf<T>) -> Self {
        if !items.is_sorted_by(|a, b| a.sub_key() <= b.sub_key()) {
            // Sorting the places is compiled once for each type of sub-key, and not of row.
            let mut places: Vec<_> =
                items.iter().map(|item| item.sub_key().clone()).zip(0..).collect();
            places.sort_unstable();
            let mut unsorted: Vec<_> = items.drain(..).map(Some).collect();
            items.extend(places.into_iter().filter_map(|(_, at): (_, usize)| unsorted[at].take()));
        }
        Self::Leaf(items)
    }

    /// The number of items, with those in pages.
    #[inline]
    pub fn len(&self) -> usize {
        match self {
            Self::Leaf(items) => items.len(),
            Self::Branch(children) => children.iter().map(|child| child.len).sum(),
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.width() == 0
    }

    /// What this node has allocated, given what an item has.
    #[inline]
    pub fn heap_by(&self, heap_of_item: impl Fn(&T) -> usize) -> usize {
        match self {
            Self::Leaf(items) => {
                let room = if items.spilled() { items.capacity() * size_of::<T>() } else { 0 };
                let own = if needs_drop::<T>() { items.iter().map(heap_of_item).sum() } else { 0 };
                allocation(room) + own
            }
            Self::Branch(children) => {
                room_of(children) + children.iter().map(|child| heap_of(&child.from)).sum::<usize>()
            }
        }
    }

    /// The items that lie in this node itself.
    pub fn into_own_items(self) -> impl Iterator<Item = T> {
        match self {
            Self::Leaf(items) => items.into_iter(),
            Self::Branch(_) => Leaf::new().into_iter(),
        }
    }

    /// The last item, unless the items lie in pages.
    #[inline]
    pub fn own_last(&self) -> Option<&T> {
        match self {
            Self::Leaf(items) => items.last(),
            Self::Branch(_) => None,
        }
    }

    /// The last item, unless it lies in a page. A change must keep it last.
    #[inline]
    pub fn own_last_mut(&mut self) -> Option<&mut T> {
        match self {
            Self::Leaf(items) => items.last_mut(),
            Self::Branch(_) => None,
        }
    }

    /// Starts to fetch the first item, which is the next to leave.
    #[inline(always)]
    pub fn prefetch_start(&self) {
        if let Self::Leaf(items) = self {
            items.first().inspect(|first| prefetch(*first));
        }
    }

    /// The same for the last, after which most new items go.
    #[inline(always)]
    pub fn prefetch_end(&self) {
        if let Self::Leaf(items) = self {
            items.last().inspect(|last| prefetch(*last)).inspect(|last| prefetch(last.sub_key()));
        }
    }

    #[inline]
    fn width(&self) -> usize {
        match self {
            Self::Leaf(items) => items.len(),
            Self::Branch(children) => children.len(),
        }
    }

    #[inline]
    pub(super) fn is_too_wide(&self) -> bool {
        self.width() >= FULL_WIDTH
    }

    /// Cuts a node into nodes that are half full, each with its [`Child::from`]. The last takes what
    /// is left over, and an empty node gives none. A leaf's room is a power of two, so one more item
    /// would double it, and items that come in order would never fill that.
    pub(super) fn split(self) -> Vec<(T::SubKey, Self)> {
        let next_width = |left: usize| if left < FULL_WIDTH { left } else { FULL_WIDTH / 2 };
        let mut nodes = Vec::new();
        match self {
            Self::Leaf(items) => {
                let mut rest = items.into_iter();
                while let Some(first) = rest.as_slice().first() {
                    let (from, width) = (first.sub_key().clone(), next_width(rest.len()));
                    nodes.push((from, Self::Leaf(rest.by_ref().take(width).collect())));
                }
            }
            Self::Branch(children) => {
                let mut rest = children.into_iter();
                while let Some(first) = rest.as_slice().first() {
                    let (from, width) = (first.from.clone(), next_width(rest.len()));
                    nodes.push((from, Self::Branch(rest.by_ref().take(width).collect())));
                }
            }
        }
        nodes
    }
}

impl<T: Item + Data> Collection<T> {
    /// What this node has allocated.
    #[inline]
    pub fn heap(&self) -> usize {
        self.heap_by(heap_of)
    }

    /// A table for the pages of such collections.
    pub fn pages() -> Pages<Self> {
        Pages::new(Arc::new(BySerde { rows: Self::len, heap: Self::heap }))
    }
}

/// A leaf is a sequence of its items, and a branch is `{"pages": [..]}`.
impl<T: Item + Serialize> Serialize for Collection<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Leaf(items) => serializer.collect_seq(items),
            Self::Branch(children) => serializer.collect_map([("pages", children)]),
        }
    }
}

impl<'de, T: Item + Deserialize<'de>> Deserialize<'de> for Collection<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(LeafOrBranch(PhantomData))
    }
}

struct LeafOrBranch<T>(PhantomData<T>);

impl<'de, T: Item + Deserialize<'de>> Visitor<'de> for LeafOrBranch<T> {
    type Value = Collection<T>;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a list of items or of pages")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut input: A) -> Result<Self::Value, A::Error> {
        let mut items = Leaf::new();
        while let Some(item) = input.next_element()? {
            items.push(item);
        }
        Ok(Collection::sorted(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut input: A) -> Result<Self::Value, A::Error> {
        let pages = input.next_entry::<IgnoredAny, _>()?;
        let (_, children) = pages.ok_or_else(|| de::Error::missing_field("pages"))?;
        Ok(Collection::Branch(children))
    }
}
