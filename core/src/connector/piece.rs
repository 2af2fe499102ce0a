//! A chunk as it waits in the checkpoint for a [`BatchSink`](super::BatchSink): where each row
//! stands in its epoch, and then the rows. Pieces of many workers can so be merged into source order.

use crate::chunk::{Chunk, Rows};
use crate::codec::{self, Cursor, put_varint};
use crate::error::Result;
use crate::record::Data;

/// Where a row stands among the rows of an epoch. Equal ones stay in the order of their writing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    /// Counts the rounds of a run, within each of which origins give the order. A round is a batch, or
    /// a tick where a step takes its rows in source order.
    pub batch: u64,
    /// The row's origin. What steps make from state, at the end of a batch, comes after all others.
    pub origin: u64,
}

/// The next rows in source order, as far as they lie together in one piece.
pub struct PieceSlice {
    /// Tells the piece from the others of its epoch.
    pub piece: usize,
    /// All the piece's rows, encoded. Only its first slice has them.
    pub encoded: Option<Vec<u8>>,
    /// How many rows to take, if not all that are left.
    pub rows: Option<usize>,
}

/// Appends a chunk as a piece: the batch, the number of rows, each origin as its distance from the
/// one before, and then the rows in that order.
pub(super) fn encode<T: Data>(chunk: &Chunk, batch: u64, out: &mut Vec<u8>) -> Result<()> {
    let rows = chunk.get::<Rows<T>>();
    // A sink that applies changes by key must get an old row's deletion before the new row.
    let made = u64::MAX - u64::from(chunk.retracts);
    let order = in_order(
        rows.iter()
            .map(|(stamp, _)| stamp.origin.place().map_or(made, |_| stamp.origin.0))
            .collect(),
    );
    put_varint(out, batch);
    put_varint(out, order.len() as u64);
    let mut before = 0;
    for &(origin, _) in &order {
        put_varint(out, origin - before);
        before = origin;
    }
    codec::encode_all(order.iter().map(|(_, at)| &rows[*at].1), out)
}

/// Each row's origin and index, in order.
fn in_order(origins: Vec<u64>) -> Vec<(u64, usize)> {
    let mut order: Vec<_> = origins.into_iter().zip(0..).collect();
    order.sort_unstable();
    order
}

/// The positions of a piece's rows, in order, and the encoded rows.
pub fn split_piece(piece: &[u8]) -> Result<(Vec<Position>, &[u8])> {
    let mut input = Cursor::new(piece);
    let (batch, rows, mut origin) = (input.varint()?, input.varint()?, 0_u64);
    let next = |_| {
        origin = origin.wrapping_add(input.varint()?);
        Ok(Position { batch, origin })
    };
    Ok(((0..rows).map(next).collect::<Result<_>>()?, input.rest()))
}
