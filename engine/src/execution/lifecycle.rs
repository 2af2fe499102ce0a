//! The main function of a query's thread: start a run, execute it, and tell everyone how it ended.
//! In a cluster it first connects to the peers, and may start again after losing one.

use std::panic::Location;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use penstock_core::error::{Error, ErrorKind, Result, catch_panic};
use penstock_core::shape::Execution;

use super::continuous::ContinuousExecution;
use super::control::{Completion, Control};
use super::definition::{Definition, QuerySpec};
use super::follower::follow;
use super::mailbox::{Alarm, Mailbox, Message};
use super::micro_batch::MicroBatchExecution;
use super::run::Run;
use super::start::Start;
use crate::activity::Thread;
use crate::cluster::{Cluster, Membership, Network, is_peer_lost};
use crate::io::spawn;
use crate::monitor::{Listeners, QueryEvent, QueryState};
use crate::runtime::Notice;
use crate::terminal::print_once;
use crate::trigger::Schedule;

/// A query that has not been started.
pub(crate) struct StreamExecution {
    pub control: Arc<Control>,
    spec: QuerySpec,
    receiver: mpsc::Receiver<Message>,
    /// Where the program called `start`, for the log.
    call_site: &'static Location<'static>,
    /// Runs when `start()` is about to succeed, before the listeners are told.
    recovered: Box<dyn FnOnce() + Send>,
}

impl StreamExecution {
    pub fn new(
        spec: QuerySpec,
        call_site: &'static Location<'static>,
        recovered: Box<dyn FnOnce() + Send>,
    ) -> Self {
        let (alarm, receiver) = Alarm::new();
        let location = spec.store.as_ref().map(|store| store.location());
        Self {
            control: Arc::new(Control::new(spec.name.clone(), location, &spec.plan, alarm)),
            spec,
            receiver,
            call_site,
            recovered,
        }
    }

    /// Starts the thread. It calls `released` once the query holds nothing any more, `terminated`
    /// after the listeners have been told, if it had started, and sets the outcome last.
    pub fn start(
        self,
        listeners: Arc<Listeners>,
        released: impl FnOnce() + Send + 'static,
        terminated: impl FnOnce(&Result<()>) + Send + 'static,
    ) -> Result<()> {
        let thread = self.spec.name.clone().unwrap_or_else(|| "query".to_owned());
        let control = self.control.clone();
        let run = move || {
            control.activities.watch_this(Thread::Query);
            let outcome = catch_panic(|| self.run_stream(&listeners))
                .and_then(|()| unless_abandoned(&control));
            // Whoever sees the query inactive may start another with its name and checkpoint.
            released();
            control.observed.update(|seen| {
                seen.failure = outcome.clone().err();
                let status = &mut seen.status;
                (status.state, status.is_trigger_active) = (QueryState::Terminated, false);
                status.message =
                    if outcome.is_ok() { "Stopped" } else { "Terminated with an error" };
            });
            if control.observed.read(|seen| seen.started) {
                listeners
                    .post(&QueryEvent::Terminated(control.info().clone(), outcome.clone().err()));
                terminated(&outcome);
            }
            control.observed.update(|seen| seen.outcome = Some(outcome));
        };
        spawn(thread, run).map(drop)
    }

    fn run_stream(self, listeners: &Arc<Listeners>) -> Result<()> {
        let Self { control, spec, receiver, call_site, recovered } = self;
        control.set_status(|status| status.message = "Initializing sources");
        let mut thread = QueryThread {
            query: Definition::of(spec)?,
            control: &control,
            mailbox: Mailbox::new(receiver),
            listeners,
            announcer: Announcer {
                control: &control,
                listeners,
                call_site,
                recovered: Some(recovered),
                announcements: 0,
            },
        };
        let outcome = match thread.query.spec.settings.cluster.clone() {
            Some(cluster) => thread.run_in_cluster(&cluster),
            None => thread.lead(None),
        };
        let error = match outcome {
            Err(error) if thread.announcer.has_started() => error,
            // An error before the start is returned by `start()`, and so needs no logging.
            outcome => return outcome,
        };
        let query = control.label();
        let error = error.context(format_args!("query `{query}` failed"));
        tracing::error!("{error}");
        if !control.observed.is_awaited() {
            print_once(&format!("failure of {}", control.info().run_id), format_args!("{error}"));
        }
        if let Some(kept) = thread.query.checkpoint.temporary.map(tempfile::TempDir::keep) {
            tracing::warn!(query, "its temporary checkpoint is kept in {}", kept.display());
        }
        Err(error)
    }
}

/// A query that its session's end has cut short must not look as if it had done its work.
fn unless_abandoned(control: &Control) -> Result<()> {
    if control.observed.read(|seen| seen.abandoned && seen.completion == Completion::Incomplete) {
        let why = "the query was stopped because its session was dropped: keep the `Session` for as \
                   long as its queries are to run";
        return Err(Error::new(ErrorKind::Stopped, why));
    }
    Ok(())
}

/// Says that a query is running, which the first time lets `start()` return.
struct Announcer<'a> {
    control: &'a Control,
    listeners: &'a Listeners,
    call_site: &'static Location<'static>,
    /// See [`StreamExecution::recovered`]. `None` once the query has started.
    recovered: Option<Box<dyn FnOnce() + Send>>,
    /// It grows with each run that gets going.
    announcements: u64,
}

impl Announcer<'_> {
    fn has_started(&self) -> bool {
        self.recovered.is_none()
    }

    fn announce(&mut self, definition: &Definition) {
        self.announcements += 1;
        self.control.set_state(QueryState::Active, "Running");
        let Some(recovered) = self.recovered.take() else { return };
        recovered();
        let (info, query) = (self.control.info(), self.control.label());
        let (call_site, checkpoint) = (self.call_site, definition.checkpoint.store.location());
        tracing::info!(
            query,
            id = info.id,
            run_id = info.run_id,
            "started at {call_site}, with the checkpoint {checkpoint}"
        );
        for step in definition.spec.plan.unbounded() {
            tracing::warn!(query, "the state of step `{}` can grow for ever", step.name);
        }
        self.listeners.post(&QueryEvent::Started(info.clone()));
        self.control.observed.update(|seen| seen.started = true);
    }
}

/// A query on its own thread. It has one run, unless it loses a peer and waits for it.
struct QueryThread<'a> {
    query: Definition,
    control: &'a Arc<Control>,
    mailbox: Mailbox,
    listeners: &'a Arc<Listeners>,
    announcer: Announcer<'a>,
}

impl QueryThread<'_> {
    /// A stop makes a connector that waits for its server give up with an error. That is no failure.
    fn unless_stopped(&self, error: Error) -> Result<()> {
        let stopping = self.announcer.has_started() && self.control.is_stopping();
        if stopping && error.kind() == ErrorKind::Stopped { Ok(()) } else { Err(error) }
    }

    /// How long to wait for the peers after `error`, if the query is to carry on.
    fn rejoin_limit(&self, error: &Error) -> Option<Duration> {
        let limit = self.query.spec.settings.cluster.as_ref()?.rejoin_within;
        limit.filter(|_| is_peer_lost(error))
    }

    /// A run in the only process, or in the leader of a cluster.
    fn lead(&mut self, network: Option<&Network>) -> Result<()> {
        let start = Start {
            query: &self.query,
            network,
            control: self.control,
            mailbox: &self.mailbox,
            listeners: self.listeners.clone(),
            rejoining: self.announcer.has_started(),
            announce: &mut || self.announcer.announce(&self.query),
        };
        let mut run = match start.into_run() {
            Ok(run) => run,
            Err(error) => return self.unless_stopped(error),
        };
        run.ticks.runtime().notify_all(Notice::Started);
        self.announcer.announce(&self.query);
        let Err(error) = catch_panic(|| execute(&mut run, &self.query.spec)) else { return Ok(()) };
        let rejoins = self.rejoin_limit(&error).is_some();
        let outcome = self.unless_stopped(error);
        if !rejoins {
            // This has the connectors give up their retries, so that the threads can end.
            self.control.request_stop();
        }
        run.finish_pending_commit();
        outcome
    }

    fn follow(&mut self, network: &Network) -> Result<()> {
        let announce = &mut || self.announcer.announce(&self.query);
        follow(&self.query, network, self.control, &self.mailbox, announce)
    }

    /// Connects and runs, and does so again each time that a peer is lost, if the cluster allows that.
    fn run_in_cluster(&mut self, cluster: &Cluster) -> Result<()> {
        let (control, spec) = (self.control, &self.query.spec);
        let known_as = control.name.clone().or(control.location.clone()).unwrap_or_default();
        let plan = format!("{:?}\n{}", spec.execution, self.query.explain());
        let membership = Membership::listen(cluster, known_as, &plan, spec.settings.workers)?;
        let (mut since, mut limit) = (Instant::now(), cluster.connect_timeout);
        let mut announcements_at_last_loss = None;
        loop {
            let network = match membership.connect(since, limit, &|| control.is_stopping()) {
                Ok(network) => network,
                Err(error) => return self.unless_stopped(error),
            };
            let outcome = catch_panic(|| match cluster.process {
                0 => self.lead(Some(&network)),
                _ => self.follow(&network),
            });
            let drained = control.observed.read(|seen| seen.completion == Completion::Drained);
            network.close(outcome.clone().map(|()| drained));
            let error = match outcome {
                Ok(()) => return Ok(()),
                // The leader has asked already, before it stopped the query because of this error.
                Err(error) if cluster.process > 0 && self.unless_stopped(error.clone()).is_ok() => {
                    return Ok(());
                }
                Err(error) => error,
            };
            let Some(rejoin_limit) = self.rejoin_limit(&error) else { return Err(error) };
            tracing::warn!(
                "{error}; waiting up to {rejoin_limit:?} for the cluster to come together again"
            );
            // Runs that never got going do not put off the time limit.
            let announcements = self.announcer.announcements;
            if announcements_at_last_loss.replace(announcements) != Some(announcements) {
                (since, limit) = (Instant::now(), rejoin_limit);
            }
            control.set_state(QueryState::Reconfiguring, "Waiting for a peer");
            self.mailbox.clear(&control.alarm);
        }
    }
}

/// Runs the execution that the trigger has chosen, and then ends the run cleanly.
fn execute(run: &mut Run, spec: &QuerySpec) -> Result<()> {
    match (spec.execution, spec.schedule) {
        (Execution::Continuous | Execution::RealTime, Schedule::Every(interval)) => {
            ContinuousExecution::new(run).execute(interval)?;
        }
        (_, schedule) => MicroBatchExecution::new(run).execute(schedule)?,
    }
    run.close()
}
