//! One worker's writers. Each is made with its sink's first rows of an epoch, and ends with that epoch.

use std::sync::Arc;

use penstock_core::chunk::Chunk;
use penstock_core::connector::engine::ChunkCheck;
use penstock_core::connector::{AnyWriter, Rejected};
use penstock_core::error::{Error, ErrorKind, Result};

use super::bad_rows::{self, RefusedBy};
use super::job::Job;
use super::report::{EpochOutput, StagedWriter, WorkerTick};

pub(super) struct Writers {
    worker: usize,
    job: Arc<Job>,
    by_sink: Vec<Option<Box<dyn AnyWriter>>>,
    /// By sink. A check is made with its sink's first rows, and lasts for the run.
    checks: Vec<Option<ChunkCheck>>,
}

impl Writers {
    pub fn new(worker: usize, job: Arc<Job>) -> Self {
        let checks = job.sinks.iter().map(|_| None).collect();
        Self { by_sink: job.sinks.iter().map(|_| None).collect(), checks, worker, job }
    }

    /// Writes a chunk of the run's `batch`th batch.
    pub fn write(
        &mut self,
        sink: usize,
        mut chunk: Chunk,
        batch: u64,
        open: &mut WorkerTick,
    ) -> Result<()> {
        open.report.rows.by_sink[sink] += chunk.len() as u64;
        let Some(binding) = self.job.sinks.get(sink) else {
            open.report.collected.push(chunk);
            return Ok(());
        };
        if let Some(make_check) = &binding.check {
            let rejected;
            (chunk, rejected) = binding.call(|| match &mut self.checks[sink] {
                Some(check) => check(chunk),
                none => none.insert(make_check()?)(chunk),
            })?;
            self.reject(sink, rejected, open)?;
            if chunk.is_empty() {
                return Ok(());
            }
        }
        let rejected = binding.call(|| {
            let writer = match &mut self.by_sink[sink] {
                Some(writer) => writer,
                none => {
                    none.insert(binding.sink.writer(&binding.cx, open.tick.epoch, self.worker)?)
                }
            };
            writer.write(chunk, batch)
        })?;
        self.reject(sink, rejected, open)
    }

    /// Hands the rows that a sink cannot take to the bad-row policy.
    fn reject(&self, sink: usize, rejected: Vec<Rejected>, open: &mut WorkerTick) -> Result<()> {
        let Some(first) = rejected.first() else { return Ok(()) };
        open.report.rows.by_sink[sink] -= rejected.len() as u64;
        let planned = &self.job.plan.sinks[sink];
        match planned.step {
            Some(step) => {
                bad_rows::handle(&self.job, step, RefusedBy::Sink(&planned.name), rejected, open)
            }
            // A dead letter that its own sink refuses has nowhere left to go.
            None => {
                Err(Error::new(ErrorKind::Data, &first.error).context(self.job.sinks[sink].label()))
            }
        }
    }

    /// Hands a sink's writer over to the commit, if this epoch has made one.
    pub fn end_epoch(&mut self, sink: usize, output: &mut EpochOutput) -> Result<()> {
        let Some(writer) = self.by_sink[sink].take() else { return Ok(()) };
        let binding = &self.job.sinks[sink];
        if binding.is_immediate() {
            // It is finished here, so that its rows leave before those of the next epoch.
            binding.call(|| writer.finish())?;
        } else {
            output.writers.push(StagedWriter { sink, writer });
        }
        Ok(())
    }
}
