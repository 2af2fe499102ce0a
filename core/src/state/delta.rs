//! The format of state changes. It knows no types, so files can be merged without the query.
//!
//! A delta is a run of sections, one or more for each table. A section holds the table's name, a
//! mark, and entries. An entry is a key, the time at which it is due, and a value or a tombstone.
//! The mark removes every entry of *earlier* deltas that was due by then, so expiry writes nothing.

use std::collections::{BTreeMap, HashSet};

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
        put_bytes(out, table.as_bytes());
        put_signed(out, mark);
        out.extend_from_slice(&[0; 8]);
        Self { body: out.len(), out }
    }

    /// Appends an entry.
    #[inline]
    pub fn push(&mut self, Entry { key, due, value }: Entry<'_>) {
        put_bytes(self.out, key);
        self.out.push(value.is_some().into());
        if let Some(value) = value {
            self.out.extend_from_slice(&due.to_le_bytes());
            put_bytes(self.out, value);
        }
    }
}

impl Drop for SectionWriter<'_> {
    fn drop(&mut self) {
        let len = (self.out.len() - self.body) as u64;
        self.out[self.body - 8..self.body].copy_from_slice(&len.to_le_bytes());
    }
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

/// Changes to one table.
#[derive(Clone, Debug)]
pub struct Section<'a> {
    /// The table's name.
    pub table: &'a str,
    mark: i64,
    body: &'a [u8],
}

impl<'a> Section<'a> {
    /// Calls `each` with every entry.
    pub fn for_each(&self, mut each: impl FnMut(Entry<'a>) -> Result<()>) -> Result<()> {
        let mut input = Cursor::new(self.body);
        while !input.rest().is_empty() {
            let mut entry = Entry { key: input.bytes()?, due: 0, value: None };
            if input.byte()? != 0 {
                entry.due = i64::from_le_bytes(input.array()?);
                entry.value = Some(input.bytes()?);
            }
            each(entry)?;
        }
        Ok(())
    }
}

/// The sections of a delta.
pub fn sections(delta: &[u8]) -> Result<Vec<Section<'_>>> {
    let mut input = Cursor::new(delta);
    let mut sections = Vec::new();
    while !input.rest().is_empty() {
        let (table, mark) = (input.str()?, input.signed()?);
        let len = usize::try_from(u64::from_le_bytes(input.array()?)).unwrap_or(usize::MAX);
        sections.push(Section { table, mark, body: input.take(len)? });
    }
    Ok(sections)
}

/// One delta with the effect of the given ones, which come oldest first, each as the parts that
/// were written together. With `from_nothing`, no earlier delta exists, so tombstones are dropped.
pub fn merge(deltas: &[Vec<&[u8]>], from_nothing: bool) -> Result<Vec<u8>> {
    let mut tables = BTreeMap::<&str, Vec<(usize, Section<'_>)>>::new();
    for (age, parts) in deltas.iter().rev().enumerate() {
        for part in parts {
            for section in sections(part)? {
                tables.entry(section.table).or_default().push((age, section));
            }
        }
    }
    let mut out = Vec::new();
    for (table, sections) in tables {
        let newest_mark = sections.iter().map(|(_, section)| section.mark).max();
        let mut writer = SectionWriter::new(&mut out, table, newest_mark.unwrap_or(i64::MIN));
        let mut seen = HashSet::new();
        let mut later_mark = i64::MIN;
        for together in sections.chunk_by(|a, b| a.0 == b.0) {
            for (_, section) in together {
                section.for_each(|mut entry| {
                    if later_mark != i64::MIN && entry.due <= later_mark {
                        entry.value = None;
                    }
                    if seen.insert(entry.key) && (entry.value.is_some() || !from_nothing) {
                        writer.push(entry);
                    }
                    Ok(())
                })?;
            }
            later_mark = together.iter().fold(later_mark, |mark, (_, s)| mark.max(s.mark));
        }
    }
    Ok(out)
}
