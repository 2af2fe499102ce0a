//! One entry of a table, as it is saved. It knows no types, so files can be merged without the query.

use crate::codec::{Cursor, KEY_GROUP_BITS, damaged, hash_key, put_bytes};
use crate::error::Result;

/// The due time of an entry that never is.
pub const NEVER: i64 = i64::MAX;

/// The size of the number at the end of a page's key.
const PAGE_NUMBER_BYTES: usize = 8;

/// A change to one entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    /// The encoded key. That of a page ends in the page's number.
    pub key: &'a [u8],
    /// Whether it is a page. All entries of a table are of one kind.
    pub kind: EntryKind,
    /// When the entry is due.
    pub due: i64,
    /// The encoded value, or `None` if the entry was removed, which is called a tombstone.
    pub value: Option<&'a [u8]>,
}

/// What an entry holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind {
    /// The value of a key.
    Value,
    /// A part of what a key holds, kept apart from its value.
    Page,
}

impl EntryKind {
    /// The hash of an entry's key. A page is in the key group of the key that it belongs to, and
    /// so on the same worker. The other bits are its own, which spreads a large key's pages.
    #[inline]
    pub fn hash(self, key: &[u8]) -> u64 {
        match self {
            Self::Value => hash_key(key),
            Self::Page => {
                let (owner, _) = split_page_key(key);
                hash_key(owner) & KEY_GROUP_BITS | hash_key(key) & !KEY_GROUP_BITS
            }
        }
    }
}

/// The key that a page belongs to, and the page's number.
pub(super) fn split_page_key(key: &[u8]) -> (&[u8], u64) {
    let split = key.split_last_chunk::<PAGE_NUMBER_BYTES>();
    split.map_or((key, 0), |(owner, number)| (owner, u64::from_le_bytes(*number)))
}

/// The order of entries in files: by their hash, with its key group moved to the highest bits.
#[inline]
pub fn rank(hash: u64) -> u64 {
    hash.rotate_left(KEY_GROUP_BITS.leading_zeros())
}

/// The bits of the byte that follows an entry's key.
const HAS_VALUE: u8 = 1;
const IS_PAGE: u8 = 2;

impl<'a> Entry<'a> {
    /// The hash that decides the entry's worker and its place in a file.
    #[inline]
    pub fn hash(&self) -> u64 {
        self.kind.hash(self.key)
    }

    /// The key of the rows that the entry is kept for.
    pub fn owner(&self) -> &'a [u8] {
        match self.kind {
            EntryKind::Value => self.key,
            EntryKind::Page => split_page_key(self.key).0,
        }
    }

    /// Appends the entry.
    #[inline]
    pub fn write(self, out: &mut Vec<u8>) {
        put_bytes(out, self.key);
        let page = if self.kind == EntryKind::Page { IS_PAGE } else { 0 };
        out.push(page | if self.value.is_some() { HAS_VALUE } else { 0 });
        if let Some(value) = self.value {
            out.extend_from_slice(&self.due.to_le_bytes());
            put_bytes(out, value);
        }
    }

    /// Reads the next entry.
    #[inline]
    pub fn read(input: &mut Cursor<'a>) -> Result<Self> {
        let (key, flags) = (input.bytes()?, input.byte()?);
        if flags > HAS_VALUE | IS_PAGE {
            return Err(damaged("an entry is of an unknown kind"));
        }
        let kind = if flags & IS_PAGE == 0 { EntryKind::Value } else { EntryKind::Page };
        let mut entry = Self { key, kind, due: 0, value: None };
        if flags & HAS_VALUE != 0 {
            entry.due = i64::from_le_bytes(input.array()?);
            entry.value = Some(input.bytes()?);
        }
        Ok(entry)
    }
}
