//! `StreamExecution`: a query's own thread, from recovery to the last event.

use std::panic::Location;
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use penstock_core::error::{Error, ErrorKind, Result, catch_panic};
use penstock_core::shape::Execution;

use super::continuous::ContinuousExecution;
use super::control::{Alarm, Control, Message};
use super::definition::{Definition, QuerySpec};
use super::follow::follow;
use super::micro_batch::MicroBatchExecution;
use super::prepare::Start;
use super::run::Run;
use crate::activity::Thread;
use crate::cluster::{Cluster, Network, Seat, is_peer_lost};
use crate::io::spawn;
use crate::monitor::{Listeners, QueryEvent, QueryState};
use crate::runtime::Notice;
use crate::terminal::print_once;
use crate::trigger::Schedule;

const WAITING: &str = "Waiting for a peer";

/// A query that has not been started.
pub(crate) struct StreamExecution {
    pub control: Arc<Control>,
    spec: QuerySpec,
    inbox: mpsc::Receiver<Message>,
    call_site: &'static Location<'static>,
    /// Runs once nothing can refuse the start any more, before the listeners are told.
    recovered: Box<dyn FnOnce() + Send>,
}

impl StreamExecution {
    pub fn new(
        spec: QuerySpec,
        call_site: &'static Location<'static>,
        recovered: Box<dyn FnOnce() + Send>,
    ) -> Self {
        let (alarm, inbox) = Alarm::new();
        let location = spec.store.as_ref().map(|store| store.location());
        Self {
            control: Arc::new(Control::new(spec.name.clone(), location, &spec.plan, alarm)),
            spec,
            inbox,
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
        let (control, subscriber) =
            (self.control.clone(), tracing::dispatcher::get_default(Clone::clone));
        let run = move || {
            let _logging = tracing::dispatcher::set_default(&subscriber);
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
        let Self { control, spec, inbox, call_site, recovered } = self;
        control.set_status(|status| status.message = "Initializing sources");
        let (query, inbox, recovered) = (Definition::of(spec)?, Rc::new(inbox), Some(recovered));
        let mut life = Life { query, control, inbox, listeners, call_site, recovered };
        let outcome = match life.query.spec.settings.cluster.clone() {
            Some(cluster) => life.run_in(&cluster),
            None => life.lead(None),
        };
        let (Err(error), None) = (&outcome, &life.recovered) else { return outcome };
        let query = life.control.label();
        let error = error.clone().context(format_args!("query `{query}` failed"));
        tracing::error!("{error}");
        if !life.control.observed.is_awaited() {
            print_once(
                &format!("failure of {}", life.control.info().run_id),
                format_args!("{error}"),
            );
        }
        if let Some(kept) = life.query.place.temporary.map(tempfile::TempDir::keep) {
            tracing::warn!(query, "its temporary checkpoint is kept in {}", kept.display());
        }
        Err(error)
    }
}

/// A query that its session's end has cut short must not look as if it had done its work.
fn unless_abandoned(control: &Control) -> Result<()> {
    if control.observed.read(|seen| seen.abandoned && !seen.finished && !seen.drained) {
        let why = "the query was stopped because its session was dropped: keep the `Session` for as \
                   long as its queries are to run";
        return Err(Error::new(ErrorKind::Stopped, why));
    }
    Ok(())
}

/// A query on its own thread. It has one run, unless it loses a peer and waits for it.
struct Life<'a> {
    query: Definition,
    control: Arc<Control>,
    inbox: Rc<mpsc::Receiver<Message>>,
    listeners: &'a Arc<Listeners>,
    call_site: &'static Location<'static>,
    /// `None` once the query has started.
    recovered: Option<Box<dyn FnOnce() + Send>>,
}

impl Life<'_> {
    /// A run has recovered. If it is the first, the query has now started.
    fn announce(&self, recovered: Option<Box<dyn FnOnce() + Send>>) {
        self.control
            .set_status(|status| (status.state, status.message) = (QueryState::Active, "Running"));
        let Some(recovered) = recovered else { return };
        recovered();
        let (info, query) = (self.control.info(), self.control.label());
        let (call_site, checkpoint) = (self.call_site, self.query.place.store.location());
        tracing::info!(
            query,
            id = info.id,
            run_id = info.run_id,
            "started at {call_site}, with the checkpoint {checkpoint}"
        );
        for step in self.query.spec.plan.unbounded() {
            tracing::warn!(query, "the state of step `{}` can grow for ever", step.name);
        }
        self.listeners.post(&QueryEvent::Started(info.clone()));
        self.control.observed.update(|seen| seen.started = true);
    }

    /// A wait that a stop has cut short is no failure.
    fn unless_stopped(&self, outcome: Result<()>) -> Result<()> {
        let stopping = self.recovered.is_none() && self.control.is_stopping();
        outcome.or_else(|error| match error.kind() {
            ErrorKind::Stopped if stopping => Ok(()),
            _ => Err(error),
        })
    }

    /// How long to wait for the peers after `error`, if the query is to carry on.
    fn patience_after(&self, error: &Error) -> Option<Duration> {
        let limit = self.query.spec.settings.cluster.as_ref()?.rejoin_within;
        limit.filter(|_| is_peer_lost(error))
    }

    /// A run in the only process, or in process 0.
    fn lead(&mut self, network: Option<&Network>) -> Result<()> {
        let mut recovered = self.recovered.take();
        let start = Start {
            query: &self.query,
            network,
            control: &self.control,
            inbox: self.inbox.clone(),
            listeners: self.listeners.clone(),
            rejoining: recovered.is_none(),
            announce: &mut || self.announce(recovered.take()),
        };
        let prepared = start.prepare();
        self.recovered = recovered;
        let mut run = match prepared {
            Ok(run) => run,
            Err(error) => return self.unless_stopped(Err(error)),
        };
        run.parts.ticks.runtime.tell(None, Notice::Started);
        let recovered = self.recovered.take();
        self.announce(recovered);
        let QuerySpec { execution, schedule, .. } = self.query.spec;
        let Err(error) = catch_panic(|| run_activated_stream(&mut run, execution, schedule)) else {
            return Ok(());
        };
        let goes_on = self.patience_after(&error).is_some();
        let outcome = self.unless_stopped(Err(error));
        if !goes_on {
            self.control.request_stop();
        }
        run.salvage();
        outcome
    }

    fn follow(&mut self, network: &Network) -> Result<()> {
        let mut recovered = self.recovered.take();
        let started = &mut || self.announce(recovered.take());
        let outcome = follow(&self.query, network, &self.control, &self.inbox, started);
        self.recovered = recovered;
        outcome
    }

    fn run_in(&mut self, cluster: &Cluster) -> Result<()> {
        let (control, spec) = (self.control.clone(), &self.query.spec);
        let known_as = control.name.as_ref().or(control.location.as_ref());
        let plan = format!("{:?}\n{}", spec.execution, self.query.explain());
        let seat = Seat::take(
            cluster,
            known_as.cloned().unwrap_or_default(),
            &plan,
            spec.settings.workers,
        )?;
        let (mut since, mut limit) = (Instant::now(), cluster.connect_timeout);
        loop {
            let network = match seat.connect(since, limit, &|| control.is_stopping()) {
                Ok(network) => network,
                Err(error) => return self.unless_stopped(Err(error)),
            };
            let outcome = catch_panic(|| match cluster.process {
                0 => self.lead(Some(&network)),
                _ => self.follow(&network),
            });
            network.part(outcome.clone().map(|()| control.observed.read(|seen| seen.drained)));
            let Err(error) = self.unless_stopped(outcome) else { return Ok(()) };
            let Some(patience) = self.patience_after(&error) else { return Err(error) };
            tracing::warn!(
                "{error}; waiting up to {patience:?} for the cluster to come together again"
            );
            // Runs that never got going do not put off the time limit.
            if control.observed.read(|seen| seen.status.message != WAITING) {
                (since, limit) = (Instant::now(), patience);
            }
            control.set_status(|status| {
                (status.state, status.message) = (QueryState::Reconfiguring, WAITING);
            });
            self.inbox.try_iter().for_each(drop);
            control.alarm.take();
        }
    }
}

/// The trigger chooses the execution.
fn run_activated_stream(run: &mut Run, execution: Execution, schedule: Schedule) -> Result<()> {
    match (execution, schedule) {
        (Execution::Continuous | Execution::RealTime, Schedule::Every(interval)) => {
            ContinuousExecution::new(run, interval).run_activated_stream()?;
        }
        _ => MicroBatchExecution(run).run_activated_stream(schedule)?,
    }
    run.close()
}
