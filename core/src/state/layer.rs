//! A *layer* is a delta in order, cut into pieces: tables by name, and in each table the entries by
//! the [`rank`] of their key's hash and then by the key, with no key twice. So layers of any size
//! merge as streams, and the entries of one worker lie together, whatever the number of workers.

use std::collections::BTreeMap;

use super::delta::{begin_section, end_section};
use super::{Entry, Section, sections};
use crate::codec::{Cursor, hash_key};
use crate::error::Result;

/// A key's hash, with its key group in the highest bits.
#[inline]
pub fn rank(hash: u64) -> u64 {
    hash.rotate_left(20)
}

/// Cuts ordered changes into pieces, each a whole delta, and hands them to `put`.
pub struct LayerWriter<F> {
    put: F,
    piece_bytes: usize,
    piece: Vec<u8>,
    /// The open section's table and mark, and where its body starts.
    open: Option<(String, i64, usize)>,
}

impl<F: FnMut(Vec<u8>) -> Result<()>> LayerWriter<F> {
    /// A writer whose pieces have about `piece_bytes`.
    pub fn new(piece_bytes: usize, put: F) -> Self {
        Self { put, piece_bytes, piece: Vec::new(), open: None }
    }

    /// Goes on to a table.
    pub fn table(&mut self, name: &str, mark: i64) {
        self.end_section();
        self.open = Some((name.to_owned(), mark, begin_section(&mut self.piece, name, mark)));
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
        let (table, mark, _) = self.end_section().expect("a table has been named");
        let next = Vec::with_capacity(self.piece.len() + self.piece.len() / 16);
        (self.put)(std::mem::replace(&mut self.piece, next))?;
        self.table(&table, mark);
        Ok(())
    }

    /// Hands over the last piece.
    pub fn finish(mut self) -> Result<()> {
        self.end_section().map_or(Ok(()), |_| (self.put)(self.piece))
    }

    fn end_section(&mut self) -> Option<(String, i64, usize)> {
        self.open.take().inspect(|(.., body)| end_section(&mut self.piece, *body))
    }

    /// Writes deltas that were saved together. Of two entries for one key, the first counts.
    pub fn sort(&mut self, deltas: &[Vec<u8>]) -> Result<()> {
        let mut tables = BTreeMap::<&str, Vec<Section<'_>>>::new();
        for delta in deltas {
            sections(delta)?.into_iter().for_each(|s| tables.entry(s.table).or_default().push(s));
        }
        for (table, sections) in tables {
            self.table(table, sections.iter().fold(i64::MIN, |mark, s| mark.max(s.mark)));
            // Each key group is one worker's, and so its section can be sorted alone.
            let mut sections: Vec<_> = sections.iter().map(ranked).collect::<Result<_>>()?;
            sections.sort_by_key(|entries| entries.first().map(|(rank, _)| *rank));
            for entries in sections {
                for alike in entries.chunk_by(|a, b| a.0 == b.0) {
                    self.push_alike(alike)?;
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn push_alike(&mut self, alike: &[(u64, &[u8])]) -> Result<()> {
        let read = |&(_, bytes): &(u64, _)| Entry::read(&mut Cursor::new(bytes));
        if let [only] = alike {
            return self.push(read(only)?);
        }
        let mut entries = alike.iter().map(read).collect::<Result<Vec<_>>>()?;
        entries.sort_by_key(|entry| entry.key);
        entries.dedup_by_key(|entry| entry.key);
        entries.into_iter().try_for_each(|entry| self.push(entry))
    }
}

/// The section from each of its entries on, by rank and then in the order of writing.
fn ranked<'a>(section: &Section<'a>) -> Result<Vec<(u64, &'a [u8])>> {
    let (mut input, mut entries) = (Cursor::new(section.body), Vec::new());
    while let rest @ [_, ..] = input.rest() {
        entries.push((rank(hash_key(Entry::read(&mut input)?.key)), rest));
    }
    entries.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| b.1.len().cmp(&a.1.len())));
    Ok(entries)
}
