//! Finds the entries that are due without looking at the others.
//!
//! Entries are listed in buckets of about 65 ms. A new one first goes on a single list of fresh
//! entries, and is sorted into a bucket only if it outlives one search for due entries, as most
//! never do.
//!
//! Nothing is ever taken off a list singly, since finding it there would be slow. So a list may
//! name entries that have gone or moved, and the table checks each against the slot's `listed_in`.

use std::collections::BTreeMap;

use super::slot::Id;

/// The `listed_in` of an entry that is not in the index.
pub(super) const UNLISTED: i64 = i64::MAX;
/// The `listed_in` of an entry on the fresh list. It is before every bucket.
pub(super) const FRESH: i64 = i64::MIN;

#[derive(Debug, Default)]
pub(super) struct DueIndex {
    fresh: List,
    buckets: BTreeMap<i64, List>,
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
        if let Some(first) =
            self.buckets.first_entry().filter(|first| first.get().earliest <= through)
        {
            let (place, list) = first.remove_entry();
            return Some((place, list.ids));
        }
        (self.fresh.earliest <= through).then(|| (FRESH, std::mem::take(&mut self.fresh).ids))
    }
}
