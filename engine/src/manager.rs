//! The queries of a session.

use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use penstock_core::error::{Error, ErrorKind, Result};

use crate::execution::{Control, QuerySpec, StreamExecution};
use crate::io::{Watch, block_on, block_timeout, on_engine_thread};
use crate::monitor::{ListenerId, Observers, QueryEvent};
use crate::query::StreamingQuery;
use crate::signals;

/// The queries of a session: `session.streams()`.
///
/// ```
/// use penstock::prelude::*;
///
/// let (session, input) = (Session::new()?, MemoryStream::new());
/// input.add([1, 2, 3]);
/// let numbers = session.read_stream().source(input).load::<i64>()?;
/// numbers.write_stream().format("noop").query_name("numbers").start()?;
///
/// session.streams().get("numbers").expect("it is running").stop()?;
/// session.streams().await_any_termination()?;
/// assert!(session.streams().active().is_empty());
/// # Ok::<(), BoxError>(())
/// ```
#[derive(Clone)]
pub struct StreamingQueryManager {
    state: Arc<Watch<State>>,
    pub(crate) observers: Arc<Observers>,
}

#[derive(Default)]
struct State {
    /// From the call of `start` until the query has let go of its checkpoint.
    registered: Vec<Arc<Control>>,
    /// How a query ended since the last reset. An error is not replaced by a clean stop.
    terminated: Option<Result<()>>,
    /// The session has been dropped.
    closed: bool,
}

impl State {
    /// Adds a query, unless another has its name or its checkpoint.
    fn register(&mut self, control: &Arc<Control>) -> Result<()> {
        let taken = |of: fn(&Control) -> &Option<String>| {
            of(control)
                .as_ref()
                .filter(|_| self.registered.iter().any(|other| of(other) == of(control)))
        };
        let refusal = if self.closed {
            "the session has been dropped: keep it for as long as its queries are to run".to_owned()
        } else if let Some(name) = taken(|control| &control.name) {
            format!("a query called `{name}` is already active in this session")
        } else if let Some(location) = taken(|control| &control.location) {
            format!("an active query of this session already has the checkpoint {location}")
        } else {
            self.registered.push(control.clone());
            return Ok(());
        };
        Err(Error::new(ErrorKind::Query, refusal))
    }
}

impl StreamingQueryManager {
    pub(crate) fn new() -> Self {
        Self { state: Arc::default(), observers: Arc::default() }
    }

    /// The queries that are running.
    pub fn active(&self) -> Vec<StreamingQuery> {
        let all = self.state.read(|state| state.registered.clone()).into_iter();
        all.filter(|control| control.identity.get().is_some()).map(StreamingQuery).collect()
    }

    /// The running query with this id or name.
    pub fn get(&self, id_or_name: &str) -> Option<StreamingQuery> {
        self.active()
            .into_iter()
            .find(|query| query.id() == id_or_name || query.name() == Some(id_or_name))
    }

    /// Waits until any query has ended since the session began, or since
    /// [`Self::reset_terminated`]. Gives the error if one of them failed.
    pub fn await_any_termination(&self) -> Result<()> {
        block_on(self.await_any_termination_async())
    }

    /// Like [`Self::await_any_termination`], for at most `timeout`. Says whether a query has ended.
    pub fn await_any_termination_timeout(&self, timeout: Duration) -> Result<bool> {
        block_timeout(self.await_any_termination_async(), timeout)
            .transpose()
            .map(|ended| ended.is_some())
    }

    /// See [`Self::await_any_termination`].
    pub async fn await_any_termination_async(&self) -> Result<()> {
        self.state.wait(|state| state.terminated.clone()).await
    }

    /// Forgets the queries that have ended, so that [`Self::await_any_termination`] waits for another.
    pub fn reset_terminated(&self) {
        self.state.update(|state| state.terminated = None);
    }

    /// Calls `listener` with each event of each query, on that query's thread and with no lock
    /// held. It may start and stop queries. A slow one slows the query; a panic is only logged.
    pub fn add_listener(
        &self,
        listener: impl Fn(&QueryEvent) + Send + Sync + 'static,
    ) -> ListenerId {
        self.observers.listeners.add(Arc::new(listener))
    }

    /// Removes a listener.
    pub fn remove_listener(&self, id: ListenerId) {
        self.observers.listeners.remove(id);
    }

    /// Registers a query and starts its thread. The future is ready once it has started, or has
    /// failed to and is no longer registered.
    pub(crate) fn start_query(
        &self,
        spec: QuerySpec,
        call_site: &'static Location<'static>,
        recovered: Box<dyn FnOnce() + Send>,
    ) -> Result<impl Future<Output = Result<StreamingQuery>> + use<>> {
        let (plan, settings) = (spec.plan.clone(), spec.settings.clone());
        let execution = StreamExecution::new(spec, call_site, recovered);
        let (control, state) = (execution.control.clone(), self.state.clone());
        state.update(|state| state.register(&control))?;
        let unregister = {
            let (control, state) = (control.clone(), state.clone());
            move || {
                signals::unregister(&control);
                state.update(|state| state.registered.retain(|other| !Arc::ptr_eq(other, &control)))
            }
        };
        if settings.stop_on_signal {
            signals::register(&control).inspect_err(|_| unregister())?;
        }
        let query = StreamingQuery(control.clone());
        let listeners = self.observers.of_run(&plan, move || query.status(), settings.progress_bar);
        let terminated = move |outcome: &Result<()>| {
            state.update(|state| {
                if outcome.is_err() || state.terminated.is_none() {
                    state.terminated = Some(outcome.clone());
                }
            });
        };
        execution.start(listeners, unregister.clone(), terminated).inspect_err(|_| unregister())?;
        Ok(async move {
            let started = control
                .observed
                .wait(|seen| if seen.started { Some(Ok(())) } else { seen.outcome.clone() });
            started.await.map(|()| StreamingQuery(control))
        })
    }

    /// Stops every query and monitor, and lets no other query start.
    pub(crate) fn close(&self) {
        let all = self.state.update(|state| {
            state.closed = true;
            state.registered.clone()
        });
        all.iter().for_each(|control| control.abandon());
        // A query's own thread may drop the last session, and cannot wait for itself.
        if !on_engine_thread() {
            all.iter().for_each(|control| drop(block_on(control.ended())));
        }
        #[cfg(feature = "monitor")]
        self.observers.servers.close();
    }
}

impl std::fmt::Debug for StreamingQueryManager {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.active()).finish()
    }
}
