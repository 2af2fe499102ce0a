//! Reads an epoch's files of the outbox back in source order, whichever workers wrote them.
//!
//! The commit says where each file's earliest row stands, so a file is read only once the merge has
//! reached it. Memory then holds the few files that overlap, and not the epoch.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::fmt;

use penstock_core::codec::Cursor;
use penstock_core::connector::{PieceSlice, Position, split_piece};
use penstock_core::error::Result;

use super::frame;
use crate::storage::Store;

/// What a commit holds of one file: `<path>#<batch>#<origin>`. Format 1 has the path alone, and no
/// positions in the file either.
pub(super) struct Handle<'a> {
    pub path: &'a str,
    pub first: Option<Position>,
}

impl<'a> Handle<'a> {
    pub fn of(text: &'a str) -> Self {
        let mut parts = text.split('#');
        let path = parts.next().unwrap_or(text);
        let mut number = || parts.next()?.parse().ok();
        Self {
            path,
            first: number().zip(number()).map(|(batch, origin)| Position { batch, origin }),
        }
    }
}

impl fmt::Display for Handle<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.path)?;
        self.first.map_or(Ok(()), |first| write!(f, "#{}#{}", first.batch, first.origin))
    }
}

/// A file that is still to be read, or the rest of a piece. They sort as their next rows do.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Next {
    position: Position,
    file: usize,
    piece: Option<usize>,
}

struct Piece {
    /// Of the rows that are still to be given, the last first.
    positions: Vec<Position>,
    encoded: Option<Vec<u8>>,
}

pub(super) struct InOrder<'a> {
    store: &'a dyn Store,
    handles: &'a [String],
    queue: BinaryHeap<Reverse<Next>>,
    pieces: HashMap<usize, Piece>,
    pieces_read: usize,
}

impl<'a> InOrder<'a> {
    pub fn new(store: &'a dyn Store, handles: &'a [String]) -> Self {
        let next = |(file, handle): (usize, &String)| {
            Reverse(Next {
                position: Handle::of(handle).first.unwrap_or_default(),
                file,
                piece: None,
            })
        };
        let queue = handles.iter().enumerate().map(next).collect();
        Self { store, handles, queue, pieces: HashMap::new(), pieces_read: 0 }
    }

    fn read(&mut self, file: usize) -> Result<()> {
        let Handle { path, first } = Handle::of(&self.handles[file]);
        let body = frame::require(self.store, path)?;
        let mut input = Cursor::new(&body);
        while !input.rest().is_empty() {
            let piece = input.bytes()?;
            let (mut positions, rows) =
                if first.is_some() { split_piece(piece)? } else { (Vec::new(), piece) };
            let position = positions.first().copied().unwrap_or_default();
            positions.reverse();
            self.queue.push(Reverse(Next { position, file, piece: Some(self.pieces_read) }));
            self.pieces.insert(self.pieces_read, Piece { positions, encoded: Some(rows.to_vec()) });
            self.pieces_read += 1;
        }
        Ok(())
    }

    /// The rows of a piece that come before all other rows.
    fn slice(&mut self, next: Next, id: usize) -> PieceSlice {
        let piece = self.pieces.get_mut(&id).expect("a piece stays until its last row");
        let rival = self.queue.peek().map(|Reverse(rival)| *rival);
        let is_later = |position: &Position| {
            rival.is_some_and(|rival| Next { position: *position, ..next } > rival)
        };
        let later = piece.positions.partition_point(is_later);
        let (rows, encoded) = (piece.positions.drain(later..).count(), piece.encoded.take());
        match piece.positions.last() {
            Some(&position) => self.queue.push(Reverse(Next { position, ..next })),
            None => drop(self.pieces.remove(&id)),
        }
        PieceSlice { piece: id, encoded, rows: (later > 0).then_some(rows) }
    }
}

impl Iterator for InOrder<'_> {
    type Item = Result<PieceSlice>;

    fn next(&mut self) -> Option<Result<PieceSlice>> {
        loop {
            let Reverse(next) = self.queue.pop()?;
            match next.piece {
                Some(piece) => return Some(Ok(self.slice(next, piece))),
                None if let Err(error) = self.read(next.file) => return Some(Err(error)),
                None => {}
            }
        }
    }
}
