//! The checks that the processes of a cluster see the same inputs and outputs. That of the checkpoint
//! is [`Probe`](crate::checkpoint::Probe).

use std::path::PathBuf;

use penstock_core::error::{Result, refused};
use penstock_core::plan::Body;

use crate::runtime::Job;

/// The sources' folders that this process has.
pub(super) fn input_folders(job: &Job) -> Vec<PathBuf> {
    let folders = job.plan.steps.iter().filter_map(|step| match &step.node.body {
        Body::Source { source, .. } => source.describe().folder,
        _ => None,
    });
    folders.filter(|folder| folder.exists()).collect()
}

/// Fails if this process lacks one of the leader's. An input may be read-only, so nothing can be left
/// in it to look for. A file that a process lacks fails the query when its turn comes.
pub(super) fn check_inputs(leaders: &[PathBuf]) -> Result<()> {
    leaders.iter().find(|folder| !folder.exists()).map_or(Ok(()), |folder| {
        let folder = folder.display();
        Err(refused(format!(
            "process 0 has the input {folder}, and this one has not: all processes must share it"
        )))
    })
}

/// Looks for the probe that the leader has left in each output. Rows that were staged where the
/// leader does not see them would count as published.
pub(super) fn check_outputs(job: &Job) -> Result<()> {
    job.each_sink(|binding| match binding.sink.finds_probe(&binding.cx)? {
        true => Ok(()),
        false => Err(refused(
            "it lacks what process 0 has just written to it: all processes must share it",
        )),
    })
}
