//! Stages the rows that other processes have for the outbox.

use std::collections::BTreeMap;

use penstock_core::error::{Context, Result};

use super::ticks::Flight;
use crate::checkpoint::OutboxWriter;
use crate::runtime::{Job, Staged};

/// This epoch's writers, by sink.
#[derive(Default)]
pub(super) struct Gatherer(BTreeMap<usize, OutboxWriter>);

impl Gatherer {
    /// Takes the rows of a reported tick. If that seals its epoch, the writers join its report.
    pub fn take(&mut self, job: &Job, flight: &mut Flight) -> Result<()> {
        for (at, piece) in flight.report.gathered.drain(..) {
            let sink = job.sinks[at].as_ref().expect("rows are gathered for a sink");
            let outbox = sink.outbox.as_ref().expect("rows are gathered for an outbox");
            // It writes as one more worker.
            let new = || outbox.piece_writer(&sink.cx, flight.tick.epoch, job.workers());
            self.0.entry(at).or_insert_with(new).add(&piece).context(|| sink.label())?;
        }
        if flight.end.is_some_and(|end| end.seals) {
            let writers = std::mem::take(&mut self.0).into_iter();
            flight
                .report
                .staged
                .extend(writers.map(|(at, writer)| Staged::Writer(at, Box::new(writer))));
        }
        Ok(())
    }
}
