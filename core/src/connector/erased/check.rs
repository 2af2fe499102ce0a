//! A sink's check of its rows before they are staged, without their type.

use std::sync::Arc;

use crate::chunk::{Chunk, Rows};
use crate::connector::Rejected;
use crate::error::Result;
use crate::record::Data;

/// One worker's check. It splits a chunk into the rows that the sink can take, and the others.
pub type ChunkCheck = Box<dyn FnMut(Chunk) -> Result<(Chunk, Vec<Rejected>)> + Send>;

/// Makes a [`ChunkCheck`] for each worker.
pub type MakeChunkCheck = Arc<dyn Fn() -> Result<ChunkCheck> + Send + Sync>;

pub(crate) fn erase_check<T: Data>(
    mut check: impl FnMut(&T) -> Result<Option<String>> + Send + 'static,
) -> ChunkCheck {
    Box::new(move |chunk| {
        let (mut accepted, mut rejected) = (Vec::with_capacity(chunk.len()), Vec::new());
        let retracts = chunk.retracts;
        for (stamp, row) in chunk.take::<Rows<T>>() {
            match check(&row)? {
                None => accepted.push((stamp, row)),
                Some(error) => rejected.push(Rejected { origin: stamp.origin, error, text: None }),
            }
        }
        Ok((Chunk::of(accepted).signed(retracts), rejected))
    })
}
