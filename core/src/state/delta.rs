//! *Sections*, the encoding of changes. A worker's delta is a run of them, and so is a piece of a layer.
//!
//! A section holds a table's name, an expiry time, and [entries](Entry). That time removes every
//! entry of *earlier* layers that was due
//! by then, so expiry writes no tombstones. It is `i64::MIN` where it removes nothing.

use super::entry::Entry;
use crate::codec::{Cursor, put_bytes, put_signed};
use crate::error::Result;

/// Appends one section. It is complete once the writer is dropped.
pub struct SectionWriter<'a> {
    out: &'a mut Vec<u8>,
    /// Where the section's entries start in `out`.
    body: usize,
}

impl<'a> SectionWriter<'a> {
    /// Starts a section of `table`.
    pub fn new(out: &'a mut Vec<u8>, table: &str, expired_through: i64) -> Self {
        Self { body: begin_section(out, table, expired_through), out }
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
pub(super) fn begin_section(out: &mut Vec<u8>, table: &str, expired_through: i64) -> usize {
    put_bytes(out, table.as_bytes());
    put_signed(out, expired_through);
    out.extend_from_slice(&[0; 8]);
    out.len()
}

/// Fills in the length of a section whose body starts at `body`.
pub(super) fn end_section(out: &mut [u8], body: usize) {
    let len = (out.len() - body) as u64;
    out[body - 8..body].copy_from_slice(&len.to_le_bytes());
}

/// Changes to one table.
#[derive(Clone, Debug)]
pub struct Section<'a> {
    /// The table's name.
    pub table: &'a str,
    pub(super) expired_through: i64,
    pub(super) body: &'a [u8],
}

impl<'a> Section<'a> {
    pub(super) fn read(input: &mut Cursor<'a>) -> Result<Self> {
        let (table, expired_through) = (input.str()?, input.signed()?);
        let len = usize::try_from(u64::from_le_bytes(input.array()?)).unwrap_or(usize::MAX);
        Ok(Self { table, expired_through, body: input.take(len)? })
    }

    /// Its first entry, unless it has none.
    pub fn first(&self) -> Result<Option<Entry<'a>>> {
        (!self.body.is_empty()).then(|| Entry::read(&mut Cursor::new(self.body))).transpose()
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

/// The sections of a delta, or of a piece of a layer.
pub fn sections(delta: &[u8]) -> Result<Vec<Section<'_>>> {
    let (mut input, mut sections) = (Cursor::new(delta), Vec::new());
    while !input.rest().is_empty() {
        sections.push(Section::read(&mut input)?);
    }
    Ok(sections)
}
