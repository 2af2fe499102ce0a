//! What is known of a file without reading it. Checkpoints hold these fields by name.

use std::fs::Metadata;
use std::time::UNIX_EPOCH;

use penstock_core::time::Timestamp;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::object::Object;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Stat {
    pub len: u64,
    pub modified: Timestamp,
    /// It stays with a file that is renamed, but not with one that moves to another disk.
    pub id: u64,
    /// For an object, a hash of its ETag, since its time is only to the second.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    tag: Option<u64>,
}

impl Stat {
    pub(super) fn of(found: &Metadata) -> Self {
        #[cfg(unix)]
        let inode = std::os::unix::fs::MetadataExt::ino(found);
        #[cfg(not(unix))]
        let inode = 0_u64;
        // A deleted file's inode is soon given to another.
        let born = found.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        Self {
            len: found.len(),
            modified: found.modified().map_or(Timestamp::EPOCH, Timestamp::from),
            id: inode.rotate_left(32) ^ born.map_or(0, |born| born.as_nanos() as u64),
            tag: None,
        }
    }

    pub fn of_object(Object { len, modified, etag }: &Object) -> Self {
        let tag =
            XxHash3_64::oneshot(etag.as_deref().unwrap_or_default().trim_matches('"').as_bytes());
        // An object is never changed in place, so each version is another file.
        let id = tag ^ modified.as_micros() as u64;
        Self { len: *len, modified: *modified, id, tag: Some(tag) }
    }

    /// Whether it seems to have the same bytes. Its id does not count, since a copy has another.
    pub fn is_unchanged(&self, before: &Self) -> bool {
        (self.len, self.modified, self.tag) == (before.len, before.modified, before.tag)
    }

    /// Whether both are objects, and their ETags differ.
    pub fn has_other_tag(&self, other: &Self) -> bool {
        self.tag.zip(other.tag).is_some_and(|(one, other)| one != other)
    }
}
