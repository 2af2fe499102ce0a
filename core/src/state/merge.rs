//! Reads several layers as one, holding a piece of each. Of the entries for one key, that of the
//! newest layer counts.

use std::ops::Range;

use super::delta::Section;
use super::entry::{Entry, rank};
use crate::codec::Cursor;
use crate::error::Result;

/// The pieces of a layer, in order.
pub type Pieces = Box<dyn Iterator<Item = Result<Vec<u8>>> + Send>;

/// A table that a [`Merge`] has come to.
#[derive(Clone)]
pub struct MergedTable {
    /// Its name.
    pub name: String,
    /// Its entries in layers before the merged ones are gone if they were due by this.
    pub expired_through: i64,
}

/// Goes through one layer.
struct LayerReader {
    pieces: Pieces,
    piece: Vec<u8>,
    /// The table of the current section, or `None` at the layer's end.
    table: Option<MergedTable>,
    /// What is left of the section in `piece`, from the current entry on.
    rest: Range<usize>,
    /// The current entry's rank.
    rank: u64,
    /// The current entry's length, which is 0 before the table's first.
    len: usize,
    /// Entries that are due by this have been removed by a later layer.
    expired_by_newer: i64,
}

impl LayerReader {
    fn new(pieces: Pieces) -> Result<Self> {
        let mut reader = Self {
            pieces,
            piece: Vec::new(),
            table: None,
            rest: 0..0,
            rank: 0,
            len: 0,
            expired_by_newer: i64::MIN,
        };
        reader.next_section().map(|()| reader)
    }

    fn next_section(&mut self) -> Result<()> {
        self.len = 0;
        while self.rest.end == self.piece.len() {
            let Some(piece) = self.pieces.next().transpose()? else {
                self.table = None;
                return Ok(());
            };
            (self.piece, self.rest) = (piece, 0..0);
        }
        let mut input = Cursor::new(&self.piece[self.rest.end..]);
        let Section { table, expired_through, body } = Section::read(&mut input)?;
        let end = self.piece.len() - input.rest().len();
        self.table = Some(MergedTable { name: table.to_owned(), expired_through });
        self.rest = end - body.len()..end;
        Ok(())
    }

    fn is_in(&self, name: &str) -> bool {
        self.table.as_ref().is_some_and(|table| table.name == name)
    }

    /// Moves to the next entry of `table`, and says whether there is one.
    #[inline]
    fn advance(&mut self, table: &str) -> Result<bool> {
        self.rest.start += self.len;
        while self.rest.is_empty() {
            self.next_section()?;
            if !self.is_in(table) {
                return Ok(false);
            }
        }
        let mut input = Cursor::new(&self.piece[self.rest.clone()]);
        self.rank = rank(Entry::read(&mut input)?.hash());
        self.len = self.rest.len() - input.rest().len();
        Ok(true)
    }

    /// The current entry, as a tombstone if it has expired since.
    #[inline]
    fn entry(&self) -> Entry<'_> {
        let entry = Entry::read(&mut Cursor::new(&self.piece[self.rest.clone()]));
        let mut entry = entry.expect("`advance` has read it");
        if self.expired_by_newer != i64::MIN && entry.due <= self.expired_by_newer {
            entry.value = None;
        }
        entry
    }
}

/// The changes that have the effect of several layers, in the order of a layer.
pub struct Merge {
    /// Newest first.
    layers: Vec<LayerReader>,
    /// Whether no earlier layer exists.
    from_nothing: bool,
    /// Whether the layers are parts of one, so that none is older than another.
    are_parts: bool,
    /// The current table's name.
    table: String,
    /// The layers that have entries of that table left.
    active: Vec<usize>,
    /// Those of them that stand at the key that was given last, and so must move on.
    to_advance: Vec<usize>,
}

impl Merge {
    /// Merges layers, given oldest first. With `from_nothing`, no earlier layer exists, so
    /// tombstones and expiry times have nothing left to remove, and are left out.
    pub fn new(layers: Vec<Pieces>, from_nothing: bool) -> Result<Self> {
        let layers = layers.into_iter().rev().map(LayerReader::new).collect::<Result<_>>()?;
        let (table, active, to_advance) = Default::default();
        Ok(Self { layers, from_nothing, are_parts: false, table, active, to_advance })
    }

    /// Merges the parts of one layer. No two may have the same key of a table.
    pub fn of_parts(parts: Vec<Pieces>) -> Result<Self> {
        Ok(Self { are_parts: true, ..Self::new(parts, false)? })
    }

    /// Goes on to the next table, past any entries of this one that have not been read.
    pub fn next_table(&mut self) -> Result<Option<MergedTable>> {
        for at in self.active.drain(..) {
            while self.layers[at].is_in(&self.table) {
                self.layers[at].next_section()?;
            }
        }
        let names = self.layers.iter().filter_map(|layer| Some(&layer.table.as_ref()?.name));
        let Some(name) = names.min().cloned() else { return Ok(None) };
        // Each layer's entries are subject to the expiry times of all the newer layers.
        let mut expired_through = i64::MIN;
        for (at, layer) in self.layers.iter_mut().enumerate() {
            if let Some(table) = layer.table.as_ref().filter(|table| table.name == name) {
                layer.expired_by_newer = if self.are_parts { i64::MIN } else { expired_through };
                expired_through = expired_through.max(table.expired_through);
                self.active.push(at);
            }
        }
        self.to_advance.clone_from(&self.active);
        self.table.clone_from(&name);
        let expired_through = if self.from_nothing { i64::MIN } else { expired_through };
        Ok(Some(MergedTable { name, expired_through }))
    }

    /// The table's next entry.
    pub fn next_entry(&mut self) -> Result<Option<Entry<'_>>> {
        loop {
            for at in self.to_advance.drain(..) {
                if !self.layers[at].advance(&self.table)? {
                    self.active.retain(|other| *other != at);
                }
            }
            let layers = &self.layers;
            let Some(least) = self.active.iter().map(|&at| layers[at].rank).min() else {
                return Ok(None);
            };
            self.to_advance.extend(self.active.iter().filter(|&&at| layers[at].rank == least));
            if self.to_advance.len() > 1 {
                // Two keys can have one rank, and the lesser comes first.
                let key = self.to_advance.iter().map(|&at| layers[at].entry().key).min();
                self.to_advance.retain(|&at| Some(layers[at].entry().key) == key);
            }
            let newest = self.to_advance[0];
            if !self.from_nothing || layers[newest].entry().value.is_some() {
                return Ok(Some(self.layers[newest].entry()));
            }
        }
    }
}
