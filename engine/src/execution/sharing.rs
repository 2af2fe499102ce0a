//! The check that the processes of a cluster see the same inputs and outputs. That of the checkpoint
//! is [`Probe`](crate::checkpoint::Probe).
//!
//! Rows that a process staged where the leader does not see them would count as published. So the
//! leader leaves a probe in each output. An input may be read-only, and is only looked at.

use std::path::Path;

use penstock_core::error::{Result, refused};
use penstock_core::plan::Body;

use crate::runtime::{Followers, Job, Seen, StagingTask};
use crate::storage::disk;

fn look_at_input(pattern: &Path) -> Seen {
    let is_plain = |path: &&Path| !path.to_string_lossy().contains(['*', '?', '[', '{']);
    let folder = pattern.ancestors().find(|path| path.exists() || is_plain(path));
    // A single file cannot be listed, and an error is for the source to report.
    match disk::children(folder.unwrap_or(pattern)) {
        Ok(None) => Seen::NoInput,
        Ok(Some(files)) if files.is_empty() => Seen::EmptyInput,
        Ok(Some(_)) | Err(_) => Seen::Input,
    }
}

/// What this process sees of each input and output, after the words that name it.
pub(super) fn look(job: &Job) -> Result<Vec<(String, Seen)>> {
    let mut all = Vec::new();
    for step in &job.plan.steps {
        if let Body::Source { source, .. } = &step.node.body
            && let Some(folder) = source.describe().folder
        {
            all.push((format!("the input {}", folder.display()), look_at_input(&folder)));
        }
    }
    job.each_sink(|binding| {
        let (sink, cx) = (&binding.sink, &binding.cx);
        let seen =
            Seen::Output { is_claimed: sink.is_claimed(cx)?, has_probe: sink.finds_probe(cx)? };
        all.push((format!("the output of {}", binding.label()), seen));
        Ok(())
    })?;
    Ok(all)
}

/// Which outputs the leader may write a probe to.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Probed {
    /// Those that an earlier run has claimed, so that a start which is refused has claimed none.
    Claimed,
    All,
}

/// Fails unless every process sees what the leader does.
pub(super) fn check(job: &Job, followers: &Followers, probed: Probed) -> Result<()> {
    job.each_sink(|binding| {
        match probed == Probed::All || binding.sink.is_claimed(&binding.cx)? {
            true => binding.sink.leave_probe(&binding.cx),
            false => Ok(()),
        }
    })?;
    // Files come and go meanwhile, so the leader looks before the others and after them.
    let before = look(job)?;
    followers.ask(StagingTask::Look);
    let (answers, after) = (followers.answers()?, look(job)?);
    for (process, answer) in (1..).zip(answers) {
        for (seen, ((what, before), (_, after))) in
            answer.seen.iter().zip(before.iter().zip(&after))
        {
            if seen != before && seen != after {
                return Err(refused(format!(
                    "{what} is not the same in process 0 and in process {process}: all processes must share it"
                )));
            }
        }
    }
    Ok(())
}
