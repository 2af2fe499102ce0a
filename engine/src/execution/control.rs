//! What a query's thread shares with its handles.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, mpsc};
use std::task::{Wake, Waker};
use std::time::Duration;

use penstock_core::error::Result;
use penstock_core::plan::Plan;

use super::delay::Names;
use crate::activity::Activities;
use crate::io::Watch;
use crate::monitor::{Progress, QueryInfo, QueryState, Status};
use crate::runtime;

/// How many batches' progress a query remembers.
const RECENT: usize = 100;

/// Everything that a query's thread waits for comes as one of these.
#[expect(clippy::large_enum_variant, reason = "most messages are reports, the large variant")]
pub(super) enum Message {
    Worker(runtime::Event),
    /// With the time that the sinks took to publish.
    Committed(Result<Duration>),
    Wake,
}

/// Waits for a worker's next event, where nothing else matters.
pub(super) fn next_event(inbox: &mpsc::Receiver<Message>) -> Result<runtime::Event> {
    loop {
        match inbox.recv().expect("the alarm keeps the mailbox open") {
            Message::Worker(runtime::Event::Failed(error)) => return Err(error),
            Message::Worker(event) => return Ok(event),
            _ => {}
        }
    }
}

/// Wakes a query's thread, with at most one message however often it is called.
pub(super) struct Alarm {
    pub mailbox: mpsc::Sender<Message>,
    rung: AtomicBool,
}

impl Alarm {
    pub fn new() -> (Arc<Self>, mpsc::Receiver<Message>) {
        let (mailbox, inbox) = mpsc::channel();
        (Arc::new(Self { mailbox, rung: AtomicBool::new(false) }), inbox)
    }

    /// Whether it has rung since the last call. Call it before looking at what it announces.
    pub fn take(&self) -> bool {
        self.rung.swap(false, SeqCst)
    }

    pub fn has_rung(&self) -> bool {
        self.rung.load(SeqCst)
    }

    pub fn waker(self: &Arc<Self>) -> Waker {
        self.clone().into()
    }

    pub fn worker_events(&self) -> runtime::Events {
        let mailbox = self.mailbox.clone();
        Arc::new(move |event| drop(mailbox.send(Message::Worker(event))))
    }
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        if !self.rung.swap(true, SeqCst) {
            let _ = self.mailbox.send(Message::Wake);
        }
    }
}

#[derive(Default)]
pub(crate) struct Observed {
    pub status: Status,
    pub recent: VecDeque<Arc<Progress>>,
    /// How many progress reports there have been.
    pub reported: u64,
    /// The newest `process_all_available` request that has been met.
    pub answered: u64,
    pub started: bool,
    pub drained: bool,
    /// Whether it has come to its end by itself, having read all that it was to read.
    pub finished: bool,
    /// Whether it was asked to stop only because its session was dropped.
    pub abandoned: bool,
    /// Set together with the status.
    pub failure: Option<penstock_core::error::Error>,
    /// Set last of all, once the query has let go of everything.
    pub outcome: Option<Result<()>>,
}

pub(crate) struct Control {
    pub name: Option<String>,
    pub location: Option<String>,
    /// The ids and the plan as text, set before the query counts as started.
    pub identity: OnceLock<(QueryInfo, String)>,
    pub observed: Watch<Observed>,
    pub(super) alarm: Arc<Alarm>,
    pub(super) stopping: Arc<AtomicBool>,
    pub(super) activities: Arc<Activities>,
    names: Names,
    draining: AtomicBool,
    asked: AtomicU64,
}

impl Control {
    pub(super) fn new(
        name: Option<String>,
        location: Option<String>,
        plan: &Plan,
        alarm: Arc<Alarm>,
    ) -> Self {
        let (identity, observed, stopping, activities, draining, asked) = Default::default();
        let names = Names::of(plan);
        Self {
            name,
            location,
            identity,
            observed,
            alarm,
            stopping,
            activities,
            names,
            draining,
            asked,
        }
    }

    pub fn status(&self) -> Status {
        let mut status = self.observed.read(|seen| seen.status.clone());
        if let Some(delay) =
            self.activities.delay().filter(|_| status.state != QueryState::Terminated)
        {
            self.names.show(delay, &mut status);
        }
        status
    }

    /// Stops the query of a session that is being dropped.
    pub fn abandon(&self) {
        self.observed.update(|seen| seen.abandoned = !self.is_stopping());
        self.request_stop();
    }

    pub fn info(&self) -> &QueryInfo {
        &self.identity.get().expect("the query has started").0
    }

    /// Names the query in logs and errors.
    pub fn label(&self) -> &str {
        self.name.as_deref().unwrap_or(&self.info().id)
    }

    pub fn request_stop(&self) {
        self.stopping.store(true, SeqCst);
        self.alarm.clone().wake();
    }

    pub fn request_drain(&self) {
        self.draining.store(true, SeqCst);
        self.alarm.clone().wake();
    }

    /// Asks to be told when the input that exists now is done, and gives the request's number.
    pub fn request_catch_up(&self) -> u64 {
        let request = self.asked.fetch_add(1, SeqCst) + 1;
        self.alarm.clone().wake();
        request
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.stopping.load(SeqCst)
    }

    pub(super) fn is_draining(&self) -> bool {
        self.draining.load(SeqCst)
    }

    /// The newest request that has not been met.
    pub(super) fn open_request(&self) -> Option<u64> {
        Some(self.asked.load(SeqCst))
            .filter(|asked| self.observed.read(|seen| seen.answered < *asked))
    }

    pub(super) fn set_status(&self, change: impl FnOnce(&mut Status)) {
        self.observed.update(|seen| change(&mut seen.status));
    }

    pub(super) fn record(&self, progress: Arc<Progress>) {
        self.observed.update(|seen| {
            if seen.recent.len() == RECENT {
                seen.recent.pop_front();
            }
            seen.recent.push_back(progress);
            seen.reported += 1;
        });
    }

    pub async fn ended(&self) -> Result<()> {
        self.observed.wait(|seen| seen.outcome.clone()).await
    }
}
