//! The query thread's side of committing: it collects what an epoch's ticks report, hands that to
//! the commit thread, and remembers the one commit that may be in flight.

use std::sync::Arc;

use penstock_core::error::Result;

use super::bad_share::BadShare;
use super::commit_thread::{CommitThread, EpochCommit, Task};
use super::progress::PendingProgress;
use super::sources::Offsets;
use crate::runtime::{EpochOutput, Job, RowCounts};

/// What the commit thread is working on.
pub(super) enum InFlightCommit {
    /// An epoch. Once it is committed, its offsets are acknowledged and its progress is reported.
    Epoch { offsets: Offsets, progress: Box<PendingProgress> },
    /// The clean end of the run.
    Close,
}

pub(super) struct Commits {
    job: Arc<Job>,
    thread: CommitThread,
    in_flight: Option<InFlightCommit>,
    /// The sums of the ticks that have been reported since the last epoch was handed over.
    rows: RowCounts,
    output: EpochOutput,
    bad_share: BadShare,
}

impl Commits {
    pub fn new(job: Arc<Job>, thread: CommitThread) -> Self {
        Self {
            rows: RowCounts::new(&job.plan),
            output: EpochOutput::default(),
            bad_share: BadShare::default(),
            in_flight: None,
            job,
            thread,
        }
    }

    /// Adds the parts of a tick's report that belong to its epoch.
    pub fn add_tick(&mut self, rows: RowCounts, output: EpochOutput) -> Result<()> {
        self.bad_share.add_tick(&self.job, &rows)?;
        self.rows.add(rows);
        self.output.add(output);
        Ok(())
    }

    /// How many of the rows reported so far wait for their commit to be published.
    pub fn staged_rows(&self) -> u64 {
        let staging = self.job.sinks.iter().filter(|sink| !sink.is_immediate());
        staging.map(|sink| self.rows.by_sink[sink.index]).sum()
    }

    /// Gives the sums of an epoch whose last tick has just been added, and starts on the next.
    pub fn take_epoch(&mut self) -> Result<(RowCounts, EpochOutput)> {
        self.bad_share.check(&self.job, &self.rows)?;
        let rows = std::mem::replace(&mut self.rows, RowCounts::new(&self.job.plan));
        Ok((rows, std::mem::take(&mut self.output)))
    }

    pub fn is_in_flight(&self) -> bool {
        self.in_flight.is_some()
    }

    pub fn start_commit(&mut self, commit: EpochCommit, progress: PendingProgress) {
        let (offsets, progress) = (commit.offsets.clone(), Box::new(progress));
        self.start(Task::Commit(Box::new(commit)), InFlightCommit::Epoch { offsets, progress });
    }

    pub fn start_close(&mut self) {
        self.start(Task::Close, InFlightCommit::Close);
    }

    fn start(&mut self, task: Task, in_flight: InFlightCommit) {
        assert!(self.in_flight.is_none(), "at most one commit is in flight");
        self.in_flight = Some(in_flight);
        self.thread.send(task);
    }

    /// Notes that the commit thread has answered. `None` if it had no task, as when a sink fails to
    /// release rows between two commits.
    pub fn finished(&mut self) -> Option<InFlightCommit> {
        self.in_flight.take()
    }
}
