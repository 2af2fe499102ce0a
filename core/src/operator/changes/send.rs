//! The ways from a query's rows to its last step.

use std::any::Any;

use twox_hash::XxHash3_128;

use crate::chunk::{Chunk, KeyRef, Stamp};
use crate::codec::Encoded;
use crate::connector::Rejected;
use crate::connector::engine::{ChangeRows, SinkKey};
use crate::error::Result;
use crate::operator::route::Outbound;
use crate::operator::{Operator, StepContext, Target};

/// Passes on rows that are never taken back as insertions.
pub(crate) struct Inserted(pub ChangeRows);

impl Operator for Inserted {
    fn push(&mut self, _: usize, chunk: Chunk, cx: &mut StepContext) -> Result<()> {
        cx.emit(Target::Local, (self.0.inserted)(chunk));
        Ok(())
    }
}

/// Finds the keys that rows have in their sink.
pub(super) struct SinkKeys {
    pub rows: ChangeRows,
    /// It is made with the first row.
    key: Option<SinkKey>,
}

impl SinkKeys {
    pub fn new(rows: ChangeRows) -> Self {
        Self { rows, key: None }
    }

    /// Shows each row with its key, which without a keyed sink is `None`. A row that has no key is a bad one.
    pub fn each(
        &mut self,
        chunk: &Chunk,
        cx: &mut StepContext,
        mut each: impl FnMut(Stamp, Option<&[u8]>, Encoded),
    ) -> Result<()> {
        if self.key.is_none() {
            self.key = self.rows.key.as_ref().map(|make| make()).transpose()?;
        }
        (self.rows.each)(chunk, &mut |stamp, row: &dyn Any, encoded| {
            match self.key.as_mut().map(|key| key(row)).transpose()?.transpose() {
                Ok(key) => each(stamp, key.as_deref(), encoded),
                Err(error) => {
                    let text = Some((self.rows.shown)(&encoded));
                    cx.rejected.push(Rejected { origin: stamp.origin, error, text });
                }
            }
            Ok(())
        })
    }
}

/// Sends each row to the worker of its key in the sink. Where there is none, a hash of the row
/// stands for it, so that the state need not hold the result a second time.
pub(crate) struct SendToResult {
    keys: SinkKeys,
    workers: usize,
}

impl SendToResult {
    pub fn new(rows: ChangeRows, workers: usize) -> Self {
        Self { keys: SinkKeys::new(rows), workers }
    }
}

impl Operator for SendToResult {
    fn push(&mut self, _: usize, chunk: Chunk, cx: &mut StepContext) -> Result<()> {
        let mut out = Outbound::new(self.workers, chunk.len(), 0);
        self.keys.each(&chunk, cx, |stamp, key, row| match key {
            Some(key) => out.push(Some(KeyRef::new(key)), stamp, row),
            None => {
                let hash = XxHash3_128::oneshot(&row).to_le_bytes();
                out.push(Some(KeyRef::new(&hash)), stamp, row);
            }
        })?;
        out.send(cx);
        Ok(())
    }
}
