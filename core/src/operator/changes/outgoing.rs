//! Gathers a step's output into chunks of one sign.

use std::sync::Arc;

use super::incoming::net;
use crate::chunk::{CHUNK_ROWS, Chunk, Rows, Stamp};
use crate::codec::Encoded;
use crate::error::Result;
use crate::operator::{StepContext, Target};
use crate::record::Data;

/// Makes a chunk of the step's row type, given whether it retracts.
pub(crate) type Decode<P> = Arc<dyn Fn(Rows<P>, bool) -> Result<Chunk> + Send + Sync>;

/// An insertion is decoded from the stored bytes too, so that it equals its deletion to the bit.
pub(crate) fn decode_rows<T: Data>() -> Decode<Encoded> {
    Arc::new(|rows, _| {
        let rows = rows.into_iter().map(|(stamp, row)| Ok((stamp, row.row::<T>()?)));
        rows.collect::<Result<_>>().map(Chunk::of)
    })
}

pub(super) struct Outgoing<P = Encoded> {
    decode: Decode<P>,
    insertions: Rows<P>,
    deletions: Rows<P>,
}

impl<P: Clone> Outgoing<P> {
    pub fn new(decode: Decode<P>) -> Self {
        Self { decode, insertions: Vec::new(), deletions: Vec::new() }
    }

    /// Emits as many copies as the weight says, with its sign.
    pub fn push(&mut self, stamp: Stamp, row: P, weight: i64, cx: &mut StepContext) -> Result<()> {
        for row in std::iter::repeat_n(row, weight.unsigned_abs() as usize) {
            let rows = if weight < 0 { &mut self.deletions } else { &mut self.insertions };
            rows.push((stamp, row));
            if rows.len() >= CHUNK_ROWS {
                self.flush(cx)?;
            }
        }
        Ok(())
    }

    pub fn flush(&mut self, cx: &mut StepContext) -> Result<()> {
        for (rows, retracts) in [(&mut self.deletions, true), (&mut self.insertions, false)] {
            if !rows.is_empty() {
                let chunk = (self.decode)(std::mem::take(rows), retracts)?;
                cx.emit(Target::Local, chunk.signed(retracts));
            }
        }
        Ok(())
    }
}

impl Outgoing {
    /// Emits what turns the rows `old` into `new`.
    pub fn replace(
        &mut self,
        stamp: Stamp,
        old: &[Encoded],
        new: &[Encoded],
        cx: &mut StepContext,
    ) -> Result<()> {
        let mut changes = Vec::from_iter(old.iter().map(|row| (row, -1)));
        changes.extend(new.iter().map(|row| (row, 1)));
        net(&mut changes);
        changes.into_iter().try_for_each(|(row, weight)| self.push(stamp, row.clone(), weight, cx))
    }
}
