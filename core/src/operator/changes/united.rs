//! A union in the history of changing tables.
//!
//! A deletion finds its row by their origin, which is the hash of the row's key in its table. Two tables
//! can have equal keys, so each side's origins are made its own.

use std::marker::PhantomData;

use crate::chunk::{Chunk, Origin, Rows};
use crate::codec::hash_key;
use crate::error::Result;
use crate::operator::{Operator, StepContext};
use crate::record::Data;

pub(crate) struct UnitedHistories<T>(pub PhantomData<fn(T)>);

impl<T: Data> Operator for UnitedHistories<T> {
    fn push(&mut self, port: usize, chunk: Chunk, cx: &mut StepContext) -> Result<()> {
        let mut rows = chunk.take::<Rows<T>>();
        for (stamp, _) in &mut rows {
            let of_side = u128::from(stamp.origin.0) << 64 | port as u128;
            stamp.origin =
                Origin::in_table(hash_key(&of_side.to_le_bytes()), stamp.origin.is_keyless());
        }
        cx.emit_rows(rows);
        Ok(())
    }
}
