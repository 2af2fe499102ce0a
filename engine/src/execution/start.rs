//! From a query's definition to a run.
//!
//! It reads the checkpoint and makes its checks before it writes, so a start that is refused leaves
//! the checkpoint as it was. Then it publishes what the last run left, and commits an empty epoch,
//! the *fence*. A commit is written only if its number is free, so an older run that is still alive
//! fails at its next commit: it has been *fenced*. Such a run can exist only on a store whose lock
//! excludes nobody, as a bucket's does.
//!
//! One check comes later: a drained query is refused only once its last rows have been published.

use std::sync::Arc;

use penstock_core::connector::Purpose;
use penstock_core::connector::engine::epoch;
use penstock_core::error::{Error, ErrorKind, Result};
use penstock_core::plan::Step;
use serde_bytes::ByteBuf;

use super::collect::first_states;
use super::commit_thread::CommitThread;
use super::commits::Commits;
use super::control::{Completion, Control};
use super::definition::Definition;
use super::follower_requests::FollowerRequests;
use super::lock::CheckpointLock;
use super::lookup_tables::{FirstVersions, TableLoader};
use super::mailbox::Mailbox;
use super::progress::ProgressBuilder;
use super::recovery::{Recovery, check_drain};
use super::restore::{load_state, loaded_state, refill_sinks};
use super::run::Run;
use super::sharing::{self, Probed};
use super::sources::Sources;
use super::staging::{Stager, Staging};
use super::status::StatusReporter;
use super::ticks::Ticks;
use super::watermarks::Watermarks;
use crate::checkpoint::{Commit, Log, Probe, Resumption, SavedState, Share, parts};
use crate::cluster::Network;
use crate::monitor::Listeners;
use crate::runtime::{EpochOutput, Job, Opening, Runtime, StagingTask, StateSummary};
use crate::trigger::Schedule;

fn is_fenced(error: &Error) -> bool {
    error.kind() == ErrorKind::Fenced
}

/// Turns `error` into a fencing if another run has committed since `newest` was read. That run may
/// have deleted files that this one was reading, so the error itself would mislead.
fn unless_overtaken(error: Error, log: &Log, newest: Option<&Commit>, own_run: &str) -> Error {
    match log.newest() {
        Ok(Some(now))
            if now.run_id != own_run && newest.is_some_and(|then| then.epoch < now.epoch) =>
        {
            log.fenced()
        }
        Err(fenced) if is_fenced(&fenced) => fenced,
        _ => error,
    }
}

/// Tries again, up to a limit, for as long as another run's commits get in between.
fn until_not_fenced<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    const TRIES: usize = 100;
    let outcome =
        (0..TRIES).map(|_| attempt()).find(|outcome| !outcome.as_ref().is_err_and(is_fenced));
    outcome.unwrap_or_else(attempt)
}

fn new_run_id() -> String {
    uuid::Uuid::new_v4().to_string()
}

/// The parts of a run that are ready before it writes.
struct Loaded {
    ticks: Ticks,
    sources: Sources,
    tables: TableLoader,
    state: StateSummary,
    staging: Staging,
}

/// Workers, of all processes, that have loaded their state.
struct Restored {
    runtime: Runtime,
    state: StateSummary,
    /// See [`load_state`].
    ledgers: Vec<u8>,
}

/// A run that is about to start.
pub(super) struct Start<'a> {
    pub query: &'a Definition,
    pub network: Option<&'a Network>,
    pub control: &'a Arc<Control>,
    pub mailbox: &'a Mailbox,
    pub listeners: Arc<Listeners>,
    /// Whether the query has had a run before, which has lost a peer.
    pub rejoining: bool,
    /// Lets `start()` return before the run is ready. An error after that ends the query instead.
    pub announce: &'a mut dyn FnMut(),
}

impl Start<'_> {
    /// Recovers. If an older run is still committing, it fences that one and recovers again.
    pub fn into_run(mut self) -> Result<Run> {
        let (log, run_id) = (Log { store: self.query.checkpoint.store.clone() }, new_run_id());
        let lock = CheckpointLock::take(&*log.store, &run_id)?;
        match self.attempt(&log, &lock, run_id) {
            // A query that is rejoining its cluster is itself the older run, and gives way.
            Err(error) if is_fenced(&error) && !self.rejoining => {}
            outcome => return outcome,
        }
        self.take_over(&log)?;
        // The followers have already been sent the ids of the first attempt.
        if self.network.is_some() {
            return Err(Error::new(
                ErrorKind::Io,
                "an older run was at work and has now been fenced: start again",
            ));
        }
        self.mailbox.clear(&self.control.alarm);
        self.attempt(&log, &lock, new_run_id())
    }

    /// Tries once to recover from the newest commit.
    fn attempt(&mut self, log: &Log, lock: &Arc<CheckpointLock>, run_id: String) -> Result<Run> {
        let newest = until_not_fenced(|| log.newest())?;
        let newest = newest.as_ref();
        let overtaken = |error| unless_overtaken(error, log, newest, &run_id);
        let recovery =
            Recovery::of(self.query, newest, run_id.clone(), self.control).map_err(overtaken)?;
        let loaded = self.load(log, newest, &recovery, &overtaken)?;
        self.take_checkpoint(log, lock, newest, &recovery, loaded).map_err(overtaken)
    }

    /// Checks the sinks, and loads the tables, the state and the sources. It changes nothing.
    ///
    /// A fencing makes this run take over from the older one, which a query that cannot run must
    /// never do. So only the errors that an older run can cause go through `overtaken`, and one of
    /// the sinks waits until the rest is known to load.
    fn load(
        &self,
        log: &Log,
        newest: Option<&Commit>,
        recovery: &Recovery,
        overtaken: &dyn Fn(Error) -> Error,
    ) -> Result<Loaded> {
        let Recovery { job, ids, resumption: Resumption { fence, rewrite, .. } } = recovery;
        let alarm = &self.control.alarm;
        let tables = FirstVersions::load(job)?;
        let is_new = |step: &Step| newest.is_none_or(|commit| !commit.steps.contains_key(&step.id));
        let first_states = first_states(job, Purpose::Lookup, is_new)?;
        let sinks = match recovery.check_sinks().map_err(overtaken) {
            Err(error) if !is_fenced(&error) => return Err(error),
            sinks => sinks,
        };
        let saved = SavedState {
            layers: fence.state.clone(),
            rewrite: rewrite.clone(),
            first_states: first_states.into_iter().map(ByteBuf::from).collect(),
        };
        let opening = Opening { ids: ids.clone(), fence: fence.epoch, saved };
        let Restored { runtime, state, ledgers } =
            self.restore(job, &opening).map_err(|error| match error.kind() {
                ErrorKind::Corrupt => overtaken(error),
                _ => error,
            })?;
        // The last commit may be published again afterwards, which changes nothing in a keyed sink.
        refill_sinks(job, || parts(&log.store, &fence.state, Share::ALL)).map_err(overtaken)?;
        let tables = TableLoader::start(job, tables, runtime.table_sender(), alarm.waker());
        let own = Stager::new(job.clone(), &log.store, &ids.run_id, opening.saved);
        let staging = Staging { own, followers: runtime.followers() };
        let ticks = Ticks::new(runtime, job.clone(), epoch(fence.epoch + 1, fence.batches));
        let is_once = matches!(self.query.spec.schedule, Schedule::Once { .. });
        let sources =
            Sources::bind(job, Purpose::Stream, is_once, &fence.offsets, &ledgers, &alarm.waker())?;
        sinks.map(|()| Loaded { ticks, sources, tables, state, staging })
    }

    /// Starts the workers, and has each process load its share of the state.
    fn restore(&self, job: &Arc<Job>, opening: &Opening) -> Result<Restored> {
        let (store, alarm) = (&self.query.checkpoint.store, &self.control.alarm);
        let restore = || {
            let runtime = Runtime::start(job.clone(), self.network, alarm.event_sender())?;
            let (own, rewrite) = (opening.saved.parts(store, &job.share()), &opening.saved.rewrite);
            let ledgers = load_state(&runtime, job, own, rewrite, alarm, self.mailbox)?;
            Ok(Restored { state: loaded_state(job, self.mailbox)?, runtime, ledgers })
        };
        let Some(connections) = self.network.map(Network::connections) else { return restore() };
        let probe = Probe::new(store, opening.fence, &opening.ids.run_id);
        probe.write(0)?;
        connections.iter().flatten().for_each(|follower| follower.send(opening));
        let restored = restore().and_then(|restored| {
            (1..connections.len()).try_for_each(|process| probe.expect(process))?;
            Ok(restored)
        });
        let deleted = probe.delete(connections.len());
        restored.and_then(|restored| deleted.map(|()| restored))
    }

    /// Fences a run that commits faster than this one can load the state, with a commit that changes nothing.
    fn take_over(&mut self, log: &Log) -> Result<()> {
        until_not_fenced(|| {
            let (Some(newest), run_id) = (log.newest()?, new_run_id()) else { return Ok(()) };
            let mut fence = || {
                let recovery =
                    Recovery::of(self.query, Some(&newest), run_id.clone(), self.control)?;
                recovery.check_sinks()?;
                self.finish_publishing(&recovery)?;
                log.commit(&Commit { run_id: run_id.clone(), ..newest.empty_successor() })
            };
            fence().map_err(|error| unless_overtaken(error, log, Some(&newest), &run_id))
        })
    }

    /// Publishes what the last run left. If a sink is slow to take it, `start()` returns meanwhile.
    fn finish_publishing(&mut self, recovery: &Recovery) -> Result<()> {
        recovery.claim_sinks()?;
        recovery.finish_publishing(&mut || {
            self.query.identify(&recovery.ids, self.control);
            (self.announce)();
        })
    }

    /// Finishes the last run's work, and commits the fence.
    fn take_checkpoint(
        &mut self,
        log: &Log,
        lock: &Arc<CheckpointLock>,
        newest: Option<&Commit>,
        recovery: &Recovery,
        Loaded { ticks, mut sources, tables, state, mut staging }: Loaded,
    ) -> Result<Run> {
        let (spec, control) = (&self.query.spec, self.control);
        let Recovery { job, ids, resumption: Resumption { fence, .. } } = recovery;

        let (network, followers) = (self.network, staging.followers.clone());
        let check_sharing =
            |probed| network.map_or(Ok(()), |_| sharing::check(job, &followers, probed));
        // Rows that wait in an output which this process does not see would count as published.
        check_sharing(Probed::Claimed)?;

        // This comes first, since the fence records that nothing is left to publish.
        if let Some(commit) = newest {
            self.finish_publishing(recovery)?;
            if commit.drained && self.rejoining {
                // A peer was lost while this very query committed its drain, so nothing is left to do.
                control.set_completion(Completion::Drained);
                control.request_stop();
                return Err(Error::new(ErrorKind::Stopped, "the query has been drained"));
            }
            check_drain(commit, spec.resume_after_drain)?;
        }

        // Commit the fence, with the state and the watermarks as an edit of the query has changed them.
        let has_state = |id: &str| newest.is_some_and(|commit| commit.steps.contains_key(id));
        let watermarks = Watermarks::new(&job.plan, &fence.watermarks, has_state, &job.settings);
        let take_over = StagingTask::TakeOver { epoch: fence.epoch };
        // Until a batch has run with watermarks, a later start may set another `initial_watermark`.
        let edited = (!fence.watermarks.next.is_empty())
            .then(|| watermarks.saved(watermarks.current().to_vec()));
        let fence = Commit {
            run_id: ids.run_id.clone(),
            drained: false,
            offsets: sources.offsets()?,
            watermarks: edited.unwrap_or_default(),
            state: staging.run(take_over, EpochOutput::default())?.layers,
            ..fence.clone()
        };
        log.commit(&fence)?;
        log.ensure_metadata(&fence.query_id)?;
        // A sink is claimed in the name of the query's id, so on a fresh checkpoint that comes first.
        if newest.is_none() {
            recovery.claim_sinks()?;
        }

        // Older runs can commit no more, so what they have staged can go.
        log.sweep(&fence)?;
        job.each_sink(|binding| binding.sink.clean(&binding.cx, fence.epoch))?;
        check_sharing(Probed::All)?;
        sources.acknowledge(&fence.offsets)?;

        let (name, offsets) = (spec.name.as_deref().unwrap_or("query"), fence.offsets.clone());
        let answers = control.alarm.sender();
        let commit_thread = CommitThread::start(
            name,
            job.clone(),
            log.clone(),
            fence,
            staging,
            lock.clone(),
            answers,
        )?;
        self.query.identify(ids, control);
        let run = Run {
            ticks,
            commits: Commits::new(job.clone(), commit_thread),
            sources,
            watermarks,
            tables,
            state,
            progress: ProgressBuilder::new(job.clone(), control.info().clone(), offsets),
            status: StatusReporter::new(control.clone(), self.listeners.clone()),
            follower_requests: FollowerRequests::default(),
            job: job.clone(),
            control: control.clone(),
            mailbox: self.mailbox.clone(),
            _lock: lock.clone(),
        };
        run.show_watermark();
        Ok(run)
    }
}
