//! `StreamExecution`: a query's own thread, from recovery to the last event.

use std::panic::Location;
use std::sync::{Arc, mpsc};

use penstock_core::error::{ErrorKind, Result, catch_panic};
use penstock_core::shape::Execution;

use super::continuous::ContinuousExecution;
use super::control::{Alarm, Control, Message};
use super::micro_batch::MicroBatchExecution;
use super::prepare::{Place, QuerySpec, prepare};
use super::run::Run;
use crate::io::spawn;
use crate::monitor::{Listeners, QueryEvent, QueryState};
use crate::trigger::Schedule;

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
            control: Arc::new(Control::new(spec.name.clone(), location, alarm)),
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
            let outcome = catch_panic(|| self.run_stream(&listeners));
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
        let (place, execution, schedule) =
            (Place::of(spec.store.clone())?, spec.execution, spec.schedule);
        let mut run = prepare(spec, &place, &control, inbox, listeners.clone())?;
        recovered();
        let (info, checkpoint) = (control.info(), place.store.location());
        let query = info.name.as_deref().unwrap_or(&info.id);
        tracing::info!(
            query,
            id = info.id,
            run_id = info.run_id,
            "started at {call_site}, with the checkpoint {checkpoint}"
        );
        for step in run.parts.job.plan.unbounded() {
            tracing::warn!(query, "the state of step `{}` can grow for ever", step.name);
        }
        control.set_status(|status| status.state = QueryState::Active);
        listeners.post(&QueryEvent::Started(info.clone()));
        control.observed.update(|seen| seen.started = true);

        let outcome = catch_panic(|| run_activated_stream(&mut run, execution, schedule));
        let Err(error) = outcome else { return Ok(()) };
        let stopped = error.kind() == ErrorKind::Stopped && control.is_stopping();
        run.salvage();
        drop(run);
        if stopped {
            return Ok(());
        }
        let error = error.context(format_args!("query `{query}` failed"));
        tracing::error!("{error}");
        if let Some(kept) = place.temporary.map(tempfile::TempDir::keep) {
            tracing::warn!(query, "its temporary checkpoint is kept in {}", kept.display());
        }
        Err(error)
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
