//! Finds the entries that are due without looking at the others.

use std::collections::BTreeMap;

use super::Id;

/// The place of an entry that is not in the index.
pub(super) const UNFILED: i64 = i64::MAX;
/// The place of an entry that has not been put in a bucket yet.
pub(super) const FRESH: i64 = i64::MIN;

/// Entries are filed in buckets of about 65 ms, but only once they have outlived one look for due
/// entries, as most never do. Removal is lazy: a list may name entries that have gone or moved, and
/// the map checks each against the place where it was last filed.
#[derive(Debug, Default)]
pub(super) struct DueIndex {
    fresh: List,
    buckets: BTreeMap<i64, List>,
}

#[derive(Debug)]
struct List {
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
    /// Notes that something at `place` is due at `due`, and lists `id` there if it is not listed yet.
    #[inline]
    pub fn file(&mut self, place: i64, due: i64, id: Option<Id>) {
        let list =
            if place == FRESH { &mut self.fresh } else { self.buckets.entry(place).or_default() };
        list.earliest = list.earliest.min(due);
        list.ids.extend(id);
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
