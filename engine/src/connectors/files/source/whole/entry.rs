//! The ledger's entry for a file that has been read, and how much of another file it accounts for.

use penstock_core::error::Result;
use penstock_core::time::Timestamp;
use serde::{Deserialize, Serialize, Serializer};

use crate::connectors::files::input::{Content, Fingerprint, Method, hash_ends};
use crate::storage::Stat;

/// It is saved as a list, which takes less memory in a ledger. Release 0.1.0 saved a map.
#[derive(Clone, Deserialize)]
pub(super) struct Entry {
    /// The file as it was when it was read, but with the length of the part that was.
    pub stat: Stat,
    /// The [`hash_ends`] of that part as it is stored.
    #[serde(rename = "mark")]
    pub ends: Option<u64>,
    /// The count of files in the offset that covers this one.
    pub number: u64,
    /// Since when its file has not been under its name.
    pub missing_since: Option<Timestamp>,
    /// The fingerprint of that part, decompressed. Release 0.1.0 wrote neither this field nor those below.
    pub content: Option<Fingerprint>,
    /// That of its start.
    pub start: Option<Fingerprint>,
    /// The id of the source's folder.
    pub folder: Option<u64>,
    /// The run that read it was not going to remove it.
    #[serde(default)]
    pub kept: bool,
    /// Its [starts](super::starts).
    pub starts: Option<Vec<u32>>,
    /// A batch has ended inside it. `stat` and `ends` are then of all that is to be read.
    pub partly: Option<Partly>,
}

impl Serialize for Entry {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self {
            stat,
            ends,
            number,
            missing_since,
            content,
            start,
            folder,
            kept,
            starts,
            partly,
        } = self;
        (stat, ends, number, missing_since, content, start, folder, kept, starts, partly)
            .serialize(serializer)
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Partly {
    /// `None` if the entry's `content` is of just what has been read, so that the rest may change.
    /// Otherwise that is of the whole file, and this is as for [`Extent::Cut`].
    pub cut: Option<u64>,
    /// The file has gone, and a run has ended with an error that says so.
    pub is_reported: bool,
}

/// How much of a file has been read. More is greater.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Extent {
    /// The file starts like one of which it is not known how long it was.
    Unknown,
    /// So many bytes of its text, or so many splits of a binary file. Both end with a row.
    Cut(u64),
    /// So many bytes of its content.
    Upto(u64),
    All,
}

impl Entry {
    pub fn starts(&self) -> &[u32] {
        self.starts.as_deref().unwrap_or_default()
    }

    pub fn fingerprint(&self) -> Option<Fingerprint> {
        self.content.or(self.ends_as_fingerprint())
    }

    pub fn ends_as_fingerprint(&self) -> Option<Fingerprint> {
        self.ends.map(|hash| Fingerprint::of_ends(self.stat.len, hash))
    }

    /// Whether the file starts as this one did, if that is known. It costs little.
    pub fn starts_like(&self, content: &mut Content<'_>) -> Result<Option<bool>> {
        self.start.map(|start| content.starts_with(&start)).transpose()
    }

    /// `None` unless the file starts with what was read.
    pub fn extent_in(&self, stat: &Stat, content: &mut Content<'_>) -> Result<Option<Extent>> {
        let extent = self.fingerprinted_in(stat, content)?;
        Ok(match (extent, self.partly.and_then(|partly| partly.cut)) {
            (Some(Extent::Upto(_) | Extent::All), Some(cut)) => Some(Extent::Cut(cut)),
            _ => extent,
        })
    }

    /// How much of the file its fingerprint is of.
    fn fingerprinted_in(&self, stat: &Stat, content: &mut Content<'_>) -> Result<Option<Extent>> {
        let stored_len = self.stat.len;
        let is_of_start = self.partly.is_some_and(|partly| partly.cut.is_none());
        let same_bytes =
            stat.len >= stored_len && hash_ends(content.file, stored_len)? == self.ends;
        let is_all = same_bytes && stat.len == stored_len;
        if content.compression.is_some() && is_all {
            let read = self.content.filter(|_| is_of_start);
            return Ok(Some(read.map_or(Extent::All, |read| Extent::Upto(read.len))));
        } else if content.compression.is_some() && same_bytes && !is_of_start {
            // Further gzip members or zstd frames have been appended.
            return Ok(Some(Extent::Upto(Content::new(content.file, stored_len)?.measure()?)));
        }
        let Some(known) = self.fingerprint() else { return Ok(None) };
        // The ends of an object say less than its ETag.
        let is_edited = is_all && known.method == Method::Ends && stat.has_other_tag(&self.stat);
        Ok(if is_edited || !content.starts_with(&known)? {
            None
        } else if known.method == Method::Start {
            Some(Extent::Unknown)
        } else if is_all && !is_of_start || content.read_at(known.len, 1)?.is_empty() {
            Some(Extent::All)
        } else {
            Some(Extent::Upto(known.len))
        })
    }
}
