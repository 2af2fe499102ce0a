//! From a query's description to a run: read the checkpoint, make every check, and only then
//! publish what the last run left and commit the empty epoch that fences it.

use std::rc::Rc;
use std::sync::{Arc, mpsc};

use penstock_core::connector::Purpose;
use penstock_core::connector::engine::epoch;
use penstock_core::error::{Error, ErrorKind, Result};

use super::commit::{Committer, each_sink};
use super::control::{Control, Message};
use super::definition::Definition;
use super::lock::Lock;
use super::recovery::{Recovery, check_drain};
use super::restore::{Restored, start_workers};
use super::run::{Parts, Run};
use super::sources::Sources;
use super::tables::Tables;
use super::watermarks::Watermarks;
use crate::checkpoint::{Commit, Layer, Log, Resumption, merged};
use crate::cluster::Network;
use crate::monitor::{Listeners, QueryInfo};
use crate::runtime::RunIds;

fn is_fenced(error: &Error) -> bool {
    error.kind() == ErrorKind::Fenced
}

/// An error may only show that another run has committed since `newest` was read.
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

fn new_run_id() -> String {
    uuid::Uuid::new_v4().to_string()
}

/// A run that is about to start.
pub(super) struct Start<'a> {
    pub query: &'a Definition,
    pub network: Option<&'a Network>,
    pub control: &'a Arc<Control>,
    pub inbox: Rc<mpsc::Receiver<Message>>,
    pub listeners: Arc<Listeners>,
    /// Whether the query has had a run before, which has lost a peer.
    pub rejoining: bool,
    /// Lets `start()` return before the run is ready.
    pub announce: &'a mut dyn FnMut(),
}

impl Start<'_> {
    pub fn prepare(mut self) -> Result<Run> {
        let (log, run_id) = (Log { store: self.query.place.store.clone() }, new_run_id());
        let lock = Lock::take(&*log.store, &run_id)?;
        match self.attempt(&log, &lock, run_id) {
            // A query that is rejoining its cluster is the older run.
            Err(error) if is_fenced(&error) && !self.rejoining => {}
            outcome => return outcome,
        }
        self.take_over(&log)?;
        if self.network.is_some() {
            return Err(Error::new(
                ErrorKind::Io,
                "an older run was at work and has now been fenced: start again",
            ));
        }
        self.inbox.try_iter().for_each(drop);
        self.control.alarm.take();
        self.attempt(&log, &lock, new_run_id())
    }

    fn attempt(&mut self, log: &Log, lock: &Arc<Lock>, run_id: String) -> Result<Run> {
        let newest = log.newest()?;
        self.recover(log, lock, newest.as_ref(), run_id.clone())
            .map_err(|error| unless_overtaken(error, log, newest.as_ref(), &run_id))
    }

    /// Fences a run that commits faster than this one can load the state, with a commit that changes nothing.
    fn take_over(&mut self, log: &Log) -> Result<()> {
        const TRIES: usize = 100;
        let mut attempt = || {
            let (Some(newest), run_id) = (log.newest()?, new_run_id()) else { return Ok(()) };
            let mut fence = || {
                let recovery =
                    Recovery::of(self.query, Some(&newest), run_id.clone(), self.control)?;
                recovery.check_sinks()?;
                self.publish_the_rest(&recovery)?;
                log.commit(&Commit { run_id: run_id.clone(), ..newest.empty_successor() })
            };
            fence().map_err(|error| unless_overtaken(error, log, Some(&newest), &run_id))
        };
        let outcome =
            (0..TRIES).map(|_| attempt()).find(|outcome| !outcome.as_ref().is_err_and(is_fenced));
        outcome.unwrap_or_else(attempt)
    }

    fn identify(&self, RunIds { query_id, run_id, .. }: &RunIds) {
        let info = QueryInfo {
            id: query_id.clone(),
            run_id: run_id.clone(),
            name: self.query.spec.name.clone(),
        };
        self.control.identity.get_or_init(|| (info, self.query.explain()));
    }

    fn publish_the_rest(&mut self, recovery: &Recovery) -> Result<()> {
        recovery.open_sinks()?;
        recovery.publish_the_rest(&mut || {
            self.identify(&recovery.ids);
            (self.announce)();
        })
    }

    fn recover(
        &mut self,
        log: &Log,
        lock: &Arc<Lock>,
        newest: Option<&Commit>,
        run_id: String,
    ) -> Result<Run> {
        let (spec, control, network) = (&self.query.spec, self.control, self.network);
        let recovery = Recovery::of(self.query, newest, run_id.clone(), control)?;
        let Recovery { job, ids, resumption: Resumption { fence, rewrite, .. } } = &recovery;
        let tables = Tables::load(job)?;
        recovery.check_sinks()?;
        network.iter().flat_map(|network| &network.links).flatten().for_each(|link| link.send(ids));
        let state = merged(&log.store, &fence.state, true)?;
        let Restored { mut ticks, report, ledgers } =
            start_workers(job, network, state, rewrite, &control.alarm, &self.inbox)?;
        ticks.tables = tables.current.clone();
        let mut sources =
            Sources::bind(job, Purpose::Stream, &fence.offsets, &ledgers, &control.alarm.waker())?;

        if let Some(commit) = newest {
            self.publish_the_rest(&recovery)?;
            if commit.drained && self.rejoining {
                // A peer was lost while this very query committed its drain, so nothing is left to do.
                control.observed.update(|seen| seen.drained = true);
                control.request_stop();
                return Err(Error::new(ErrorKind::Stopped, "the query has been drained"));
            }
            check_drain(commit, spec.resume_after_drain)?;
        }
        let mut fence =
            Commit { run_id, drained: false, offsets: sources.offsets()?, ..fence.clone() };
        if !rewrite.is_empty() {
            let all = merged(&log.store, &fence.state, true)?;
            let layer = Layer::named(fence.epoch, &fence.run_id, "claimed");
            fence.state = vec![layer.of_merge(&*log.store, all, rewrite)?];
        }
        log.commit(&fence)?;
        log.ensure_metadata(&fence.query_id)?;
        // A sink is claimed in the name of the query's id, so on a fresh checkpoint that comes first.
        if newest.is_none() {
            recovery.open_sinks()?;
        }
        log.sweep(&fence)?;
        each_sink(job, |binding| binding.sink.clean(&binding.cx, fence.epoch))?;
        sources.committed(&fence.offsets)?;

        let has_state = |id: &str| newest.is_some_and(|commit| commit.steps.contains_key(id));
        let initial = job.settings.initial_watermark.as_micros();
        let marks = Watermarks::new(&job.plan, &fence.watermarks, has_state, initial);
        let (next, offsets) = (epoch(fence.epoch + 1, fence.batches), fence.offsets.clone());
        let (label, mailbox) =
            (spec.name.as_deref().unwrap_or("query"), control.alarm.mailbox.clone());
        let committer =
            Committer::start(label, job.clone(), log.clone(), fence, lock.clone(), mailbox)?;
        self.identify(ids);
        let (job, control, lock) = (job.clone(), control.clone(), lock.clone());
        let parts = Parts { ticks, committer, sources, marks, tables, job, control, lock };
        Ok(Run::new(parts, self.inbox.clone(), self.listeners.clone(), next, offsets, report))
    }
}
