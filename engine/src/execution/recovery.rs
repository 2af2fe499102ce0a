//! What a start must find out about the run before it, and finish for it: whether this query can
//! carry on from the last commit, and the publishing of that commit's rows.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use penstock_core::error::{Result, refused};

use super::commit_thread::{Publisher, publish};
use super::control::Control;
use super::definition::{Definition, QuerySpec};
use super::mailbox::{Alarm, Mailbox};
use super::restore::{load_state, loaded_state};
use crate::activity::Thread;
use crate::checkpoint::{Commit, Log, Outbox, Resumption, Share, parts, refusal, resume};
use crate::clock::Clock;
use crate::io::mark_engine_thread;
use crate::runtime::{Job, RunIds, Runtime};

/// `start` returns after this long even if a sink is still taking the last run's rows. The sink may
/// be waiting for the caller, as one does that feeds a channel which is read once the query runs.
const PUBLISH_BEFORE_START: Duration = Duration::from_secs(1);

/// A query, and how it carries on from a commit.
pub(super) struct Recovery {
    pub job: Arc<Job>,
    pub ids: RunIds,
    pub resumption: Resumption,
}

impl Recovery {
    /// Refuses an edit that would misread the state or strand rows. It writes nothing.
    pub fn of(
        query: &Definition,
        newest: Option<&Commit>,
        run_id: String,
        control: &Control,
    ) -> Result<Self> {
        let Definition { spec, checkpoint, .. } = query;
        let has_staged =
            newest.is_some_and(|commit| commit.sinks.values().any(|sink| !sink.staged.is_empty()));
        let waiting = has_staged.then(|| Outbox::waiting(&*checkpoint.store)).transpose()?;
        let is_waiting =
            |handle: &str| waiting.as_ref().is_some_and(|is_waiting| is_waiting(handle));
        let mut resumption =
            resume(newest, &spec.plan, &query.outputs(), spec.drop_unclaimed_state, &is_waiting)?;
        let keys_as_written = newest.is_some_and(Commit::keys_as_written);
        resumption.fence.has_canonical_keys = !keys_as_written;
        resumption.fence.settles_sinks = true;
        let ids = RunIds {
            was_settled: newest.is_some_and(|commit| commit.settles_sinks),
            query_id: resumption.fence.query_id.clone(),
            run_id,
            committed: newest.map(|commit| commit.epoch),
            published: newest.map(|commit| commit.published.clone()).unwrap_or_default(),
            stored: resumption.ids.clone(),
            keys_as_written,
        };
        let job = query.job(&ids, control);
        job.each_sink(|binding| {
            // An output may have another location only if what it had written has moved there too.
            let moved = resumption.moved.iter().find(|(at, _)| *at == binding.index);
            if let Some((_, fault)) = moved
                && !binding.sink.is_claimed(&binding.cx)?
            {
                return Err(refusal(std::slice::from_ref(fault)));
            }
            let left = resumption
                .unpublished
                .as_ref()
                .and_then(|commit| commit.sinks.get(&binding.cx.name));
            match (binding.outbox(), left) {
                (Some(outbox), Some(left)) => outbox.check_waiting(&left.staged),
                _ => Ok(()),
            }
        })?;
        Ok(Self { job, ids, resumption })
    }

    /// Has each sink refuse a destination that it cannot carry on with. It writes nothing.
    /// A sink behind an outbox is opened for this, to read its marker.
    pub fn check_sinks(&self) -> Result<()> {
        self.job.each_sink(|binding| binding.sink.check(&binding.cx))
    }

    /// Has each sink claim its destination for this query.
    pub fn claim_sinks(&self) -> Result<()> {
        self.job.each_sink(|binding| binding.sink.open(&binding.cx))
    }

    /// Shows every row that the last run has committed, and calls `slow` if that takes long.
    pub fn finish_publishing(&self, slow: &mut dyn FnMut()) -> Result<()> {
        let (job, Some(commit)) = (&self.job, &self.resumption.unpublished) else { return Ok(()) };
        let has_rows = |id| commit.sinks.get(id).is_some_and(|left| !left.staged.is_empty());
        if !job.sinks.iter().any(|sink| sink.outbox().is_some() && has_rows(&sink.cx.name)) {
            publish(job, commit, Publisher::Recovery)?;
        } else {
            // Only an outbox calls the user's code with rows, and so may wait for the caller.
            let (done, outcome) = mpsc::channel();
            std::thread::scope(|scope| {
                scope.spawn(move || {
                    mark_engine_thread();
                    job.activities.watch_this(Thread::Commit);
                    done.send(publish(job, commit, Publisher::Recovery))
                });
                outcome.recv_timeout(PUBLISH_BEFORE_START).unwrap_or_else(|_| {
                    slow();
                    outcome.recv().expect("a sink's panic is caught")
                })
            })?;
        }
        job.each_sink(|binding| binding.release_between_runs(commit.drained, job.steady.now()))
    }
}

/// Refuses to carry on from a drain, unless the user has agreed to.
pub(super) fn check_drain(commit: &Commit, resume_after_drain: bool) -> Result<()> {
    if commit.drained && !resume_after_drain {
        return Err(refused(
            "this query was drained, which closed all its windows; more rows would emit some of them \
             again: call `resume_after_drain()` to accept that, or use a new checkpoint location",
        ));
    }
    Ok(())
}

/// Makes those checks of a start that need only the checkpoint.
pub(crate) fn check_resumable(mut spec: QuerySpec) -> Result<()> {
    spec.settings.cluster = None;
    let query @ Definition { spec, checkpoint, .. } = &Definition::of(spec)?;
    Log { store: checkpoint.store.clone() }.read(|newest| {
        let (alarm, receiver) = Alarm::new();
        let control = Control::new(None, None, &spec.plan, alarm);
        let Recovery { job, resumption, .. } =
            Recovery::of(query, Some(newest), String::new(), &control)?;
        let (state, mailbox) =
            (parts(&checkpoint.store, &newest.state, Share::ALL), Mailbox::new(receiver));
        let runtime = Runtime::start(job.clone(), None, control.alarm.event_sender())?;
        load_state(&runtime, &job, state, &resumption.rewrite, &control.alarm, &mailbox)?;
        loaded_state(&job, &mailbox)?;
        check_drain(newest, spec.resume_after_drain)
    })
}
