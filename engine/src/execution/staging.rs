//! Staging: making durable what a commit is to name. Each process does that for the state and the
//! output of its own workers, all at the same time, and the leader gets only the names.

use std::sync::Arc;

use penstock_core::error::Result;

use super::sharing::look;
use crate::checkpoint::{Keeper, SavedState};
use crate::runtime::{EpochOutput, Followers, Job, Staged, StagedWriter, StagingTask};
use crate::storage::Store;

/// Stages for one process.
pub(super) struct Stager {
    job: Arc<Job>,
    keeper: Keeper,
    /// What the run starts from, until that has been taken over.
    saved: SavedState,
}

impl Stager {
    pub fn new(job: Arc<Job>, store: &Arc<dyn Store>, run_id: &str, saved: SavedState) -> Self {
        let keeper = Keeper::new(store, job.settings.state_memory, run_id, job.share());
        Self { job, keeper, saved }
    }

    /// `output` is what this process's workers have for the task's epoch.
    pub fn run(&mut self, task: StagingTask, output: EpochOutput) -> Result<Staged> {
        let (mut handles, mut seen) = (Vec::new(), Vec::new());
        match task {
            StagingTask::TakeOver { epoch } => {
                self.keeper.take_over(epoch, &std::mem::take(&mut self.saved))?;
            }
            StagingTask::Look => seen.extend(look(&self.job)?.into_iter().map(|(_, seen)| seen)),
            StagingTask::Epoch { epoch } => {
                for StagedWriter { sink, writer } in output.writers {
                    handles.push((sink, self.job.sinks[sink].call(|| writer.finish())?));
                }
                self.keeper.add(epoch, output.deltas, output.spilled)?;
            }
            StagingTask::Finish => self.keeper.finish()?,
        }
        Ok(Staged { layers: self.keeper.layers().to_vec(), handles, seen })
    }
}

/// Stages for all processes. Only the leader has this.
pub(super) struct Staging {
    pub own: Stager,
    pub followers: Arc<Followers>,
}

impl Staging {
    /// `output` is what the leader's own workers have for the task's epoch.
    pub fn run(&mut self, task: StagingTask, output: EpochOutput) -> Result<Staged> {
        self.followers.ask(task);
        let mut all = self.own.run(task, output)?;
        for Staged { layers, handles, .. } in self.followers.answers()? {
            all.layers.extend(layers);
            all.handles.extend(handles);
        }
        Ok(all)
    }
}
