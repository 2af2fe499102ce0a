//! The leader's staging of the followers' rows for an outbox. The outbox is in the checkpoint, which
//! only the leader writes, so followers send their rows encoded in their reports.

use std::collections::BTreeMap;

use penstock_core::connector::Epoch;
use penstock_core::error::{Context, Result};

use crate::checkpoint::OutboxWriter;
use crate::runtime::{Job, OutboxPiece, StagedWriter};

#[derive(Default)]
pub(super) struct RemoteOutbox {
    /// This epoch's writers, by sink.
    writers: BTreeMap<usize, OutboxWriter>,
}

impl RemoteOutbox {
    pub fn write(&mut self, job: &Job, epoch: Epoch, piece: &OutboxPiece) -> Result<()> {
        let sink = &job.sinks[piece.sink];
        let outbox = sink.outbox().expect("only a sink with an outbox has pieces");
        // It writes as one more worker, so that its files' names are its own.
        let new = || outbox.piece_writer(&sink.cx, epoch, job.workers());
        let writer = self.writers.entry(piece.sink).or_insert_with(new);
        writer.add(&piece.bytes).context(|| sink.label())
    }

    /// Gives up the writers, for the commit to finish.
    pub fn end_epoch(&mut self) -> impl Iterator<Item = StagedWriter> + use<> {
        let writers = std::mem::take(&mut self.writers).into_iter();
        writers.map(|(sink, writer)| StagedWriter { sink, writer: Box::new(writer) })
    }
}
