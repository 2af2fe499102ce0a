//! Finds the entries that are due without looking at the others.

use std::collections::BTreeMap;

use super::Id;

/// Entries are filed in buckets of about 65 ms. Removal is lazy: a bucket may list entries that
/// have gone or moved, and the map checks each against the bucket it was last filed in.
#[derive(Debug, Default)]
pub(super) struct DueIndex {
    buckets: BTreeMap<i64, Bucket>,
}

#[derive(Debug)]
struct Bucket {
    earliest: i64,
    ids: Vec<Id>,
}

#[inline]
pub(super) fn bucket_of(due: i64) -> i64 {
    due >> 16
}

impl DueIndex {
    /// Notes that something is due at `due`, and lists `id` there if it is not listed yet.
    #[inline]
    pub fn file(&mut self, due: i64, id: Option<Id>) {
        let new = || Bucket { earliest: due, ids: Vec::new() };
        let bucket = self.buckets.entry(bucket_of(due)).or_insert_with(new);
        bucket.earliest = bucket.earliest.min(due);
        bucket.ids.extend(id);
    }

    /// No entry is due before this.
    pub fn earliest(&self) -> Option<i64> {
        self.buckets.first_key_value().map(|(_, bucket)| bucket.earliest)
    }

    /// Removes the first bucket if it may hold an entry due by `through`.
    pub fn pop(&mut self, through: i64) -> Option<(i64, Vec<Id>)> {
        let first = self.buckets.first_entry().filter(|first| first.get().earliest <= through)?;
        let (bucket, Bucket { ids, .. }) = first.remove_entry();
        Some((bucket, ids))
    }
}
