//! Reads several layers as one, holding a piece of each.

use std::ops::Range;

use super::{Entry, Section, rank};
use crate::codec::{Cursor, hash_key};
use crate::error::Result;

/// The pieces of a layer, in order.
pub type Pieces = Box<dyn Iterator<Item = Result<Vec<u8>>> + Send>;

/// A place in a layer.
struct Place {
    pieces: Pieces,
    piece: Vec<u8>,
    /// The table and mark of the current section, or `None` at the layer's end.
    table: Option<(String, i64)>,
    /// What is left of the section, from the current entry on.
    rest: Range<usize>,
    /// The current entry's rank and length, or `None` before the section's first.
    entry: Option<(u64, usize)>,
    /// Entries that are due by this have been removed by a later layer.
    removed_through: i64,
}

impl Place {
    fn next_section(&mut self) -> Result<()> {
        while self.rest.end == self.piece.len() {
            let Some(piece) = self.pieces.next().transpose()? else {
                self.table = None;
                return Ok(());
            };
            (self.piece, self.rest) = (piece, 0..0);
        }
        let mut input = Cursor::new(&self.piece[self.rest.end..]);
        let Section { table, mark, body } = Section::read(&mut input)?;
        let end = self.piece.len() - input.rest().len();
        (self.table, self.rest) = (Some((table.to_owned(), mark)), end - body.len()..end);
        Ok(())
    }

    fn is_in(&self, table: &str) -> bool {
        self.table.as_ref().is_some_and(|(name, _)| name == table)
    }

    /// Moves to the next entry of `table`, and says whether there is one.
    #[inline]
    fn advance(&mut self, table: &str) -> Result<bool> {
        self.rest.start += self.entry.take().map_or(0, |(_, len)| len);
        while self.rest.is_empty() {
            self.next_section()?;
            if !self.is_in(table) {
                return Ok(false);
            }
        }
        let mut input = Cursor::new(&self.piece[self.rest.clone()]);
        let rank = rank(hash_key(Entry::read(&mut input)?.key));
        self.entry = Some((rank, self.rest.len() - input.rest().len()));
        Ok(true)
    }

    #[inline]
    fn rank(&self) -> u64 {
        self.entry.map_or(0, |(rank, _)| rank)
    }

    #[inline]
    fn entry(&self) -> Entry<'_> {
        let entry = Entry::read(&mut Cursor::new(&self.piece[self.rest.clone()]));
        let mut entry = entry.expect("it has been read once");
        if self.removed_through != i64::MIN && entry.due <= self.removed_through {
            entry.value = None;
        }
        entry
    }
}

/// The changes that have the effect of several layers, in the order of a layer.
pub struct Merge {
    /// Newest first.
    places: Vec<Place>,
    from_nothing: bool,
    table: String,
    /// The places that have entries of the table left, and those of them to be moved on.
    active: Vec<usize>,
    spent: Vec<usize>,
}

impl Merge {
    /// Merges layers, given oldest first. With `from_nothing`, no earlier layer exists, so what
    /// has been removed is left out.
    pub fn new(layers: Vec<Pieces>, from_nothing: bool) -> Result<Self> {
        let start = |pieces| {
            let (piece, table, rest, entry) = Default::default();
            let mut place = Place { pieces, piece, table, rest, entry, removed_through: 0 };
            place.next_section().map(|()| place)
        };
        let places = layers.into_iter().rev().map(start).collect::<Result<_>>()?;
        let (table, active, spent) = Default::default();
        Ok(Self { places, from_nothing, table, active, spent })
    }

    /// Goes on to the next table, and gives its name and mark.
    pub fn next_table(&mut self) -> Result<Option<(String, i64)>> {
        for at in self.active.drain(..) {
            while self.places[at].is_in(&self.table) {
                self.places[at].next_section()?;
            }
            self.places[at].entry = None;
        }
        let tables = self.places.iter().filter_map(|place| place.table.as_ref());
        let Some((table, _)) = tables.min().cloned() else { return Ok(None) };
        let mut mark = i64::MIN;
        for (at, place) in self.places.iter_mut().enumerate() {
            if let Some((_, own)) = place.table.as_ref().filter(|(name, _)| *name == table) {
                (place.removed_through, mark) = (mark, mark.max(*own));
                self.active.push(at);
            }
        }
        self.spent.clone_from(&self.active);
        self.table.clone_from(&table);
        Ok(Some((table, if self.from_nothing { i64::MIN } else { mark })))
    }

    /// The table's next entry.
    pub fn next_entry(&mut self) -> Result<Option<Entry<'_>>> {
        loop {
            for at in self.spent.drain(..) {
                if !self.places[at].advance(&self.table)? {
                    self.active.retain(|other| *other != at);
                }
            }
            let places = &self.places;
            let Some(least) = self.active.iter().map(|&at| places[at].rank()).min() else {
                return Ok(None);
            };
            self.spent.extend(self.active.iter().filter(|&&at| places[at].rank() == least));
            if self.spent.len() > 1 {
                let key = self.spent.iter().map(|&at| places[at].entry().key).min();
                self.spent.retain(|&at| Some(places[at].entry().key) == key);
            }
            let newest = self.spent[0];
            if !self.from_nothing || places[newest].entry().value.is_some() {
                return Ok(Some(self.places[newest].entry()));
            }
        }
    }
}
