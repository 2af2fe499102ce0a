//! Finds the entries that are due without looking at the others.
//!
//! Entries are listed in buckets of about 65 ms. A new one first goes on a single list of fresh
//! entries, and is sorted into a bucket only if it outlives one search for due entries, as most
//! never do.
//!
//! Nothing is ever taken off a list singly, since finding it there would be slow. So a list may
//! name entries that have gone or moved, and the table checks each against the slot's `listed_in`.

use std::collections::BTreeMap;

use super::heap::allocation;
use super::slot::Id;

/// The `listed_in` of an entry that is not in the index.
pub(super) const UNLISTED: i64 = i64::MAX;
/// The `listed_in` of an entry on the fresh list. It is before every bucket.
pub(super) const FRESH: i64 = i64::MIN;

#[derive(Debug, Default)]
pub(super) struct DueIndex {
    fresh: List,
    buckets: BTreeMap<i64, List>,
    /// How many ids are on all the lists.
    listed: usize,
}

#[derive(Debug)]
struct List {
    /// None of its entries is due before this.
    earliest: i64,
    ids: Vec<Id>,
}

impl Default for List {
    fn default() -> Self {
        Self { earliest: i64::MAX, ids: Vec::new() }
    }
}

#[inline]
pub(super) fn bucket_of(due: i64) -> i64 {
    due >> 16
}

impl DueIndex {
    /// Puts an entry on the list at `place`, which is a bucket or [`FRESH`].
    #[inline]
    pub fn add(&mut self, place: i64, id: Id, due: i64) {
        self.list_due_by(place, due).ids.push(id);
        self.listed += 1;
    }

    /// About how many bytes it has allocated.
    pub fn memory(&self) -> usize {
        // The tree's nodes are about half full, and so is a list that has just grown.
        let bucket = 2 * size_of::<(i64, List)>() + allocation(1);
        self.buckets.len() * bucket + self.listed * 2 * size_of::<Id>()
    }

    /// Notes that an entry on the list at `place` is now due sooner.
    #[inline]
    pub fn bring_forward(&mut self, place: i64, due: i64) {
        self.list_due_by(place, due);
    }

    #[inline]
    fn list_due_by(&mut self, place: i64, due: i64) -> &mut List {
        let list =
            if place == FRESH { &mut self.fresh } else { self.buckets.entry(place).or_default() };
        list.earliest = list.earliest.min(due);
        list
    }

    /// No entry is due before this.
    pub fn earliest(&self) -> Option<i64> {
        let first = self.buckets.values().next().map_or(i64::MAX, |list| list.earliest);
        Some(first.min(self.fresh.earliest)).filter(|earliest| *earliest != i64::MAX)
    }

    /// Removes a list that may hold an entry due by `through`, and gives its place.
    pub fn pop(&mut self, through: i64) -> Option<(i64, Vec<Id>)> {
        let first = self.buckets.first_entry().filter(|first| first.get().earliest <= through);
        let (place, list) = match first {
            Some(first) => first.remove_entry(),
            None if self.fresh.earliest <= through => (FRESH, std::mem::take(&mut self.fresh)),
            None => return None,
        };
        self.listed -= list.ids.len();
        Some((place, list.ids))
    }
}
