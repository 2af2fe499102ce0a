//! From a query's description to a run: read the checkpoint, make every check, and only then
//! publish what the last run left and commit the empty epoch that fences it.

use std::any::Any;
use std::rc::Rc;
use std::sync::{Arc, mpsc};

use penstock_core::connector::Purpose;
use penstock_core::connector::engine::epoch;
use penstock_core::error::{Error, ErrorKind, Result, refused};
use penstock_core::plan::Plan;

use super::commit::{Committer, check_sinks_remain, each_sink, publish};
use super::control::{Alarm, Control, Message};
use super::definition::{Definition, QuerySpec};
use super::restore::{Restored, start_workers};
use super::run::Run;
use super::sources::Sources;
use super::tables::Tables;
use super::watermarks::Watermarks;
use crate::checkpoint::{Commit, Layer, Log, Unclaimed, compare, merged, saved_steps};
use crate::cluster::Network;
use crate::monitor::{Listeners, QueryInfo};
use crate::runtime::{Job, RunIds};

/// Refuses an edit that would misread the state, and gives the commit that the run would start with.
fn successor(newest: Option<&Commit>, plan: &Plan, drop_unclaimed: bool) -> Result<Commit> {
    let fresh = || Commit { query_id: uuid::Uuid::new_v4().to_string(), ..Commit::default() };
    let (commit, steps) = (newest.map_or_else(fresh, Commit::empty_successor), saved_steps(plan));
    compare(&commit.steps, &steps, drop_unclaimed)?;
    Ok(Commit { steps, ..commit })
}

fn check_drain(commit: &Commit, resume_after_drain: bool) -> Result<()> {
    if commit.drained && !resume_after_drain {
        return Err(refused(
            "this query was drained, which closed all its windows; more rows would emit some of them \
             again: call `resume_after_drain()` to accept that, or use a new checkpoint location",
        ));
    }
    Ok(())
}

/// Makes those checks of [`prepare`] that need only the checkpoint.
pub(crate) fn check_resumable(mut spec: QuerySpec) -> Result<()> {
    spec.settings.cluster = None;
    let query @ Definition { spec, place, .. } = &Definition::of(spec)?;
    let ids = RunIds { query_id: String::new(), run_id: String::new(), committed: None };
    let job = query.job(&ids, &Arc::default());
    Log { store: place.store.clone() }.read(|newest| {
        successor(Some(newest), &job.plan, spec.drop_unclaimed_state)?;
        check_sinks_remain(&job, newest)?;
        let (alarm, inbox) = Alarm::new();
        start_workers(&job, None, merged(&place.store, &newest.state, true)?, &alarm, &inbox)?;
        check_drain(newest, spec.resume_after_drain)
    })
}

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

/// Fences a run that commits faster than this one can load the state, with a commit that changes nothing.
fn take_over(query: &Definition, log: &Log, control: &Control) -> Result<()> {
    const TRIES: usize = 100;
    let attempt = || {
        let Some(newest) = log.newest()? else { return Ok(()) };
        let Definition { spec, .. } = query;
        successor(Some(&newest), &spec.plan, spec.drop_unclaimed_state)?;
        let (query_id, run_id) = (newest.query_id.clone(), uuid::Uuid::new_v4().to_string());
        let ids = RunIds { query_id, run_id: run_id.clone(), committed: Some(newest.epoch) };
        let job = query.job(&ids, &control.stopping);
        check_sinks(&job, Some(&newest))
            .and_then(|()| each_sink(&job, |binding| binding.sink.open(&binding.cx)))
            .and_then(|()| publish(&job, &newest, true))
            .and_then(|()| log.commit(&Commit { run_id, ..newest.empty_successor() }))
            .map_err(|error| unless_overtaken(error, log, Some(&newest), &ids.run_id))
    };
    let mut outcomes = (0..TRIES).map(|_| attempt());
    outcomes.find(|outcome| !outcome.as_ref().is_err_and(is_fenced)).unwrap_or_else(attempt)
}

fn check_sinks(job: &Job, newest: Option<&Commit>) -> Result<()> {
    newest.iter().try_for_each(|commit| check_sinks_remain(job, commit))?;
    each_sink(job, |binding| binding.sink.check(&binding.cx))
}

pub(super) fn prepare(
    query: &Definition,
    network: Option<&Network>,
    control: &Arc<Control>,
    inbox: Rc<mpsc::Receiver<Message>>,
    listeners: Arc<Listeners>,
) -> Result<Run> {
    let (log, run_id) =
        (Log { store: query.place.store.clone() }, uuid::Uuid::new_v4().to_string());
    let lock = Rc::from(log.store.lock(&format!("process {}, run {run_id}", std::process::id()))?);
    let attempt = |run_id| {
        let start =
            Start { log: log.clone(), newest: log.newest()?, run_id, lock: Rc::clone(&lock) };
        let (newest, own) = (start.newest.clone(), start.run_id.clone());
        recover(query, start, network, control, inbox.clone(), listeners.clone())
            .map_err(|error| unless_overtaken(error, &log, newest.as_ref(), &own))
    };
    match attempt(run_id) {
        // A query that is rejoining its cluster is the older run.
        Err(error) if is_fenced(&error) && control.identity.get().is_none() => {}
        outcome => return outcome,
    }
    take_over(query, &log, control)?;
    if network.is_some() {
        return Err(Error::new(
            ErrorKind::Io,
            "an older run was at work and has now been fenced: start again",
        ));
    }
    inbox.try_iter().for_each(drop);
    control.alarm.take();
    attempt(uuid::Uuid::new_v4().to_string())
}

/// What a run starts from.
struct Start {
    log: Log,
    newest: Option<Commit>,
    run_id: String,
    lock: Rc<dyn Any + Send>,
}

fn recover(
    query: &Definition,
    Start { log, newest, run_id, lock }: Start,
    network: Option<&Network>,
    control: &Arc<Control>,
    inbox: Rc<mpsc::Receiver<Message>>,
    listeners: Arc<Listeners>,
) -> Result<Run> {
    let spec = &query.spec;
    let mut fence = successor(newest.as_ref(), &spec.plan, spec.drop_unclaimed_state)?;

    let info =
        QueryInfo { id: fence.query_id.clone(), run_id: run_id.clone(), name: spec.name.clone() };
    let committed = newest.as_ref().map(|commit| commit.epoch);
    let ids = RunIds { query_id: info.id.clone(), run_id: run_id.clone(), committed };
    let job = query.job(&ids, &control.stopping);
    let tables = Tables::load(&job)?;
    check_sinks(&job, newest.as_ref())?;
    let label = info.name.as_deref().unwrap_or("query");
    network.iter().flat_map(|network| &network.links).flatten().for_each(|link| link.send(&ids));
    let state = merged(&log.store, &fence.state, true)?;
    let Restored { mut ticks, report, ledgers } =
        start_workers(&job, network, state, &control.alarm, &inbox)?;
    ticks.tables = tables.current.clone();
    let (waker, stopping) = (control.alarm.waker(), &control.stopping);
    let mut sources = Sources::bind(
        &job.plan,
        &job.settings,
        Purpose::Stream,
        &fence.offsets,
        &ledgers,
        &waker,
        stopping,
    )?;

    // A sink is claimed in the name of the query's id, so on a fresh checkpoint that comes first.
    let open_sinks = || each_sink(&job, |binding| binding.sink.open(&binding.cx));
    if let Some(commit) = &newest {
        open_sinks()?;
        publish(&job, commit, true)?;
        if commit.drained && control.identity.get().is_some() {
            // A peer was lost while this very query committed its drain, so nothing is left to do.
            control.observed.update(|seen| seen.drained = true);
            control.request_stop();
            return Err(Error::new(ErrorKind::Stopped, "the query has been drained"));
        }
        check_drain(commit, spec.resume_after_drain)?;
    }
    if let Some(unclaimed) = newest.as_ref().and_then(|was| Unclaimed::of(&was.steps, &fence.steps))
    {
        let all = merged(&log.store, &fence.state, true)?;
        let layer = Layer::named(fence.epoch, &run_id, "claimed");
        fence.state = vec![layer.of_merge(&*log.store, all, &unclaimed)?];
    }
    fence = Commit { run_id, drained: false, offsets: sources.offsets()?, ..fence };
    log.commit(&fence)?;
    log.ensure_metadata(&fence.query_id)?;
    newest.map_or_else(open_sinks, |_| Ok(()))?;
    log.sweep(&fence)?;
    each_sink(&job, |binding| binding.sink.clean(&binding.cx, fence.epoch))?;
    sources.committed(&fence.offsets)?;

    let marks =
        Watermarks::new(&job.plan, &fence.watermarks, job.settings.initial_watermark.as_micros());
    let (next, offsets) = (epoch(fence.epoch + 1, fence.batches), fence.offsets.clone());
    let committer =
        Committer::start(label, job.clone(), log, fence, control.alarm.mailbox.clone())?;
    control.identity.get_or_init(|| (info, query.explain()));
    let parts = super::run::Parts {
        ticks,
        committer,
        sources,
        marks,
        tables,
        job,
        control: control.clone(),
        lock,
    };
    Ok(Run::new(parts, inbox, listeners, next, offsets, report))
}
