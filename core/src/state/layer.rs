//! A *layer* is changes in order, cut into pieces: tables by name, and in each table the entries by
//! [`rank`] and then by key, with no key twice. So layers of any size merge as streams, and the
//! entries of one worker lie together, whatever the number of workers.

use std::collections::BTreeMap;

use super::delta::{Section, begin_section, end_section, sections};
use super::entry::{Entry, rank};
use super::merge::Merge;
use super::prefetch::prefetch;
use crate::codec::Cursor;
use crate::error::Result;

/// An entry is fetched this many entries before it is written.
const AHEAD: usize = 16;

/// Cuts ordered changes into pieces, each of whole sections, and hands them to `put`.
pub struct LayerWriter<F> {
    put: F,
    piece_bytes: usize,
    piece: Vec<u8>,
    open: Option<OpenSection>,
}

/// The section at the end of the piece.
struct OpenSection {
    table: String,
    expired_through: i64,
    /// Where its entries start.
    body: usize,
}

/// An entry of a delta.
struct Ranked<'a> {
    rank: u64,
    /// Its section from its first byte on. So of two entries, the earlier has more bytes.
    bytes: &'a [u8],
}

impl<F: FnMut(Vec<u8>) -> Result<()>> LayerWriter<F> {
    /// A writer whose pieces have about `piece_bytes`.
    pub fn new(piece_bytes: usize, put: F) -> Self {
        Self { put, piece_bytes, piece: Vec::new(), open: None }
    }

    /// Goes on to a table, whose entries in earlier layers are gone if they were due by `expired_through`.
    pub fn table(&mut self, name: &str, expired_through: i64) {
        self.end_section();
        let body = begin_section(&mut self.piece, name, expired_through);
        self.open = Some(OpenSection { table: name.to_owned(), expired_through, body });
    }

    /// Adds an entry to that table.
    #[inline]
    pub fn push(&mut self, entry: Entry<'_>) -> Result<()> {
        if self.piece.len() >= self.piece_bytes {
            self.cut()?;
        }
        entry.write(&mut self.piece);
        Ok(())
    }

    /// Ends the piece, and goes on with the table in the next.
    #[cold]
    pub fn cut(&mut self) -> Result<()> {
        let section = self.end_section().expect("a table has been named");
        let next = Vec::with_capacity(self.piece.len() + self.piece.len() / 16);
        (self.put)(std::mem::replace(&mut self.piece, next))?;
        self.table(&section.table, section.expired_through);
        Ok(())
    }

    /// Hands over the last piece.
    pub fn finish(mut self) -> Result<()> {
        self.end_section().map_or(Ok(()), |_| (self.put)(self.piece))
    }

    fn end_section(&mut self) -> Option<OpenSection> {
        self.open.take().inspect(|section| end_section(&mut self.piece, section.body))
    }

    /// Writes all that a merge gives.
    pub fn copy(&mut self, mut merge: Merge) -> Result<()> {
        while let Some(table) = merge.next_table()? {
            self.table(&table.name, table.expired_through);
            while let Some(entry) = merge.next_entry()? {
                self.push(entry)?;
            }
        }
        Ok(())
    }

    /// Sorts and writes the deltas that the workers have saved for one epoch. Of two entries for
    /// one key, the first counts.
    pub fn sort(&mut self, deltas: &[impl AsRef<[u8]>]) -> Result<()> {
        let mut tables = BTreeMap::<&str, Vec<Section<'_>>>::new();
        for delta in deltas {
            sections(delta.as_ref())?
                .into_iter()
                .for_each(|s| tables.entry(s.table).or_default().push(s));
        }
        for (table, sections) in tables {
            // All workers expire through the same time, as `StateMap::start_expiry` requires. Those
            // that had nothing to remove do not give it.
            let expired_through = sections.iter().map(|section| section.expired_through).max();
            self.table(table, expired_through.unwrap_or(i64::MIN));
            // Each worker has a range of key groups, and so of ranks. It gives one section of a table,
            // or the pieces of a sorted one. So sections do not overlap, and each can be sorted alone.
            let mut sections: Vec<_> = sections.iter().map(ranked).collect::<Result<_>>()?;
            sections.sort_by_key(|entries| entries.first().map(|entry| entry.rank));
            for entries in sections {
                // In order of rank they lie all over their section.
                let mut later = entries.iter().skip(AHEAD);
                for same_rank in entries.chunk_by(|a, b| a.rank == b.rank) {
                    later.next().inspect(|entry| prefetch(&entry.bytes[0]));
                    self.push_by_key(same_rank)?;
                }
            }
        }
        Ok(())
    }

    /// Adds entries in order of key, and only the first of each key.
    #[inline]
    fn push_by_key<'a>(&mut self, entries: &[Ranked<'a>]) -> Result<()> {
        let read = |entry: &Ranked<'a>| Entry::read(&mut Cursor::new(entry.bytes));
        if let [only] = entries {
            return self.push(read(only)?);
        }
        let mut entries = entries.iter().map(read).collect::<Result<Vec<_>>>()?;
        entries.sort_by_key(|entry| entry.key);
        entries.dedup_by_key(|entry| entry.key);
        entries.into_iter().try_for_each(|entry| self.push(entry))
    }
}

/// A section's entries, by rank and then in the order of writing.
fn ranked<'a>(section: &Section<'a>) -> Result<Vec<Ranked<'a>>> {
    let (mut input, mut entries) = (Cursor::new(section.body), Vec::new());
    while let bytes @ [_, ..] = input.rest() {
        entries.push(Ranked { rank: rank(Entry::read(&mut input)?.hash()), bytes });
    }
    entries.sort_unstable_by(|a, b| a.rank.cmp(&b.rank).then(b.bytes.len().cmp(&a.bytes.len())));
    Ok(entries)
}
