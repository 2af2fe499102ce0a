//! The format of state changes. It knows no types, so files can be merged without the query.
//!
//! A delta is a run of sections, one or more for each table. A section holds the table's name, a
//! mark, and entries. An entry is a key, the time at which it is due, and a value or a tombstone.
//! The mark removes every entry of *earlier* deltas that was due by then, so expiry writes nothing.

use crate::codec::{Cursor, put_bytes, put_signed};
use crate::error::Result;

/// Appends one section. It is complete once the writer is dropped.
pub struct SectionWriter<'a> {
    out: &'a mut Vec<u8>,
    body: usize,
}

impl<'a> SectionWriter<'a> {
    /// Starts a section of `table`.
    pub fn new(out: &'a mut Vec<u8>, table: &str, mark: i64) -> Self {
        Self { body: begin_section(out, table, mark), out }
    }

    /// Appends an entry.
    #[inline]
    pub fn push(&mut self, entry: Entry<'_>) {
        entry.write(self.out);
    }

    /// Moves entries that have been written already.
    pub(super) fn append(&mut self, entries: &mut Vec<u8>) {
        self.out.append(entries);
    }
}

impl Drop for SectionWriter<'_> {
    fn drop(&mut self) {
        end_section(self.out, self.body);
    }
}

/// Writes a section's head, and gives where its body starts.
pub(super) fn begin_section(out: &mut Vec<u8>, table: &str, mark: i64) -> usize {
    put_bytes(out, table.as_bytes());
    put_signed(out, mark);
    out.extend_from_slice(&[0; 8]);
    out.len()
}

pub(super) fn end_section(out: &mut [u8], body: usize) {
    let len = (out.len() - body) as u64;
    out[body - 8..body].copy_from_slice(&len.to_le_bytes());
}

/// A change to one key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    /// The encoded key.
    pub key: &'a [u8],
    /// When the entry is due.
    pub due: i64,
    /// The encoded value, or `None` if the key was removed.
    pub value: Option<&'a [u8]>,
}

impl<'a> Entry<'a> {
    /// Appends the entry.
    #[inline]
    pub fn write(self, out: &mut Vec<u8>) {
        put_bytes(out, self.key);
        out.push(self.value.is_some().into());
        if let Some(value) = self.value {
            out.extend_from_slice(&self.due.to_le_bytes());
            put_bytes(out, value);
        }
    }

    /// Reads the next entry.
    #[inline]
    pub fn read(input: &mut Cursor<'a>) -> Result<Self> {
        let mut entry = Self { key: input.bytes()?, due: 0, value: None };
        if input.byte()? != 0 {
            entry.due = i64::from_le_bytes(input.array()?);
            entry.value = Some(input.bytes()?);
        }
        Ok(entry)
    }
}

/// Changes to one table.
#[derive(Clone, Debug)]
pub struct Section<'a> {
    /// The table's name.
    pub table: &'a str,
    pub(super) mark: i64,
    pub(super) body: &'a [u8],
}

impl<'a> Section<'a> {
    pub(super) fn read(input: &mut Cursor<'a>) -> Result<Self> {
        let (table, mark) = (input.str()?, input.signed()?);
        let len = usize::try_from(u64::from_le_bytes(input.array()?)).unwrap_or(usize::MAX);
        Ok(Self { table, mark, body: input.take(len)? })
    }

    /// Calls `each` with every entry.
    pub fn for_each(&self, mut each: impl FnMut(Entry<'a>) -> Result<()>) -> Result<()> {
        let mut input = Cursor::new(self.body);
        while !input.rest().is_empty() {
            each(Entry::read(&mut input)?)?;
        }
        Ok(())
    }
}

/// The sections of a delta.
pub fn sections(delta: &[u8]) -> Result<Vec<Section<'_>>> {
    let (mut input, mut sections) = (Cursor::new(delta), Vec::new());
    while !input.rest().is_empty() {
        sections.push(Section::read(&mut input)?);
    }
    Ok(sections)
}
