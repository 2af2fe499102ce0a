//! The ledger's entry for a file that `tail` follows, and whether another file holds what it has read.

use std::path::Path;

use penstock_core::error::{ErrorKind, Result};
use penstock_core::time::Timestamp;
use serde::{Deserialize, Serialize};

use crate::connectors::files::input::{Content, Fingerprint, hash_ends};
use crate::storage::{Handle, Stat};

pub(super) const HEAD_BYTES: u64 = 256;

/// Up to so much may be a header or a banner, with which the next log starts too.
const COMMON_BYTES: u64 = 64 << 10;

/// A file that is being followed, from the moment that it is seen.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Log {
    /// The name and the id of the file that it was last found in.
    pub name: String,
    pub id: u64,
    /// See [`Piece::version`](crate::connectors::files::input::Piece::version).
    pub version: u64,
    /// How much has been read, and the [`hash_ends`] of that.
    pub offset: u64,
    #[serde(rename = "mark")]
    pub ends: Option<u64>,
    /// The start of what has been read.
    pub head: Vec<u8>,
    /// It has been given a rotated name, so it will soon stop growing.
    pub rotated: bool,
    pub missing_since: Option<Timestamp>,
    /// Kept only while the log [is young](Self::is_young).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_look: Option<Look>,
    /// The file as this run last checked it.
    #[serde(skip)]
    pub checked: Option<Stat>,
    /// The files that this run has found not to be the log in compressed form.
    #[serde(skip)]
    pub unlike: Vec<Stat>,
}

/// The times by which a file that a log has become is told from those that were there before.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Look {
    /// The id of the source's folder. In a copy of it, the times mean nothing.
    pub folder: Option<u64>,
    /// The time of the log itself.
    pub modified: Timestamp,
    /// The time of the newest of the log's rotated files.
    pub newest_rotated: Option<Timestamp>,
    /// The time of a still newer one that was a copy of the log's start.
    pub copy: Option<Timestamp>,
}

impl Log {
    /// Whether so little has been read that it does not tell this log from the next.
    pub fn is_young(&self) -> bool {
        self.offset <= COMMON_BYTES
    }

    /// Whether `file` holds what has been read.
    pub fn goes_on_in(&self, file: &Handle) -> Result<bool> {
        Ok(self.offset == 0 || hash_ends(file, self.offset)? == self.ends)
    }

    /// Whether a file, once it is decompressed, starts with what has been read.
    pub fn is_start_of(&self, content: &mut Content<'_>) -> Result<bool> {
        let Some(hash) = self.ends else { return Ok(self.offset == 0) };
        Ok(content.read_at(0, self.head.len() as u64)? == self.head
            && content.starts_with(&Fingerprint::of_ends(self.offset, hash))?)
    }

    /// Whether rotation has compressed the log into `file`.
    pub fn is_compressed_in(&mut self, file: &Handle, stat: Stat) -> Result<bool> {
        let mut content = Content::new(file, stat.len)?;
        if content.compression.is_none() || self.unlike.contains(&stat) {
            return Ok(false);
        }
        match self.is_start_of(&mut content) {
            Ok(true) => return Ok(true),
            Err(error) if error.kind() != ErrorKind::Data => return Err(error),
            _ => self.unlike.push(stat),
        }
        Ok(false)
    }

    /// Whether a scan has changed nothing that the ledger must hear of.
    pub fn is_recorded_as(&self, other: &Self) -> bool {
        (&self.name, self.id, self.offset, self.missing_since, self.last_look)
            == (&other.name, other.id, other.offset, other.missing_since, other.last_look)
    }

    pub fn move_to(&mut self, name: &str, stat: Stat) {
        // A path that is widened to the parent folder gives a live log a longer name.
        self.rotated |= !is_same_but_for_root(name, &self.name);
        (self.name, self.id, self.missing_since, self.checked) =
            (name.to_owned(), stat.id, None, Some(stat));
    }
}

/// Whether two names can be of one file, as seen from a folder and from one above it.
fn is_same_but_for_root(one: &str, other: &str) -> bool {
    Path::new(one).ends_with(other) || Path::new(other).ends_with(one)
}
