//! What a query's thread shares with its handles. The handles make requests, by setting a flag and
//! ringing the alarm. The thread writes what they can observe.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::task::Wake;

use penstock_core::error::{Error, Result};
use penstock_core::plan::Plan;

use super::delay::PlanNames;
use super::mailbox::Alarm;
use crate::activity::Activities;
use crate::io::Watch;
use crate::monitor::{Progress, QueryInfo, QueryState, Status};

/// How many batches' progress a query remembers.
const RECENT: usize = 100;

/// How much of its work a query has done.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Completion {
    /// It is still running, or was stopped, or has failed.
    #[default]
    Incomplete,
    /// It has read all that its trigger was to read, and left its windows open.
    Finished,
    /// It has read all its input, and closed every window.
    Drained,
}

/// What is known of a query once it has recovered.
pub(crate) struct Identity {
    pub info: QueryInfo,
    /// The text of `explain`.
    pub plan: String,
}

/// What the handles can read, and wait for.
#[derive(Default)]
pub(crate) struct Observed {
    pub status: Status,
    /// The last [`RECENT`] progress reports, oldest first.
    pub recent: VecDeque<Arc<Progress>>,
    /// How many progress reports there have been.
    pub reported: u64,
    /// The newest catch-up request that has been met.
    pub answered: u64,
    /// It has recovered and the listeners have been told, so `start()` may return.
    pub started: bool,
    pub completion: Completion,
    /// Whether it was asked to stop only because its session was dropped.
    pub abandoned: bool,
    /// Set together with the status.
    pub failure: Option<Error>,
    /// Set last of all, once the query has let go of everything.
    pub outcome: Option<Result<()>>,
}

pub(crate) struct Control {
    pub name: Option<String>,
    /// Where the checkpoint is, unless it is temporary.
    pub location: Option<String>,
    /// Set before the query counts as started.
    pub identity: OnceLock<Identity>,
    pub observed: Watch<Observed>,
    pub(super) alarm: Arc<Alarm>,
    pub(super) activities: Arc<Activities>,
    names: PlanNames,
    /// It has been asked to stop. The connectors see this too.
    pub(super) stopping: Arc<AtomicBool>,
    /// It has been asked to drain.
    draining: AtomicBool,
    /// How many catch-up requests there have been, which is the number of the newest.
    catch_ups: AtomicU64,
}

impl Control {
    pub(super) fn new(
        name: Option<String>,
        location: Option<String>,
        plan: &Plan,
        alarm: Arc<Alarm>,
    ) -> Self {
        Self {
            name,
            location,
            identity: OnceLock::new(),
            observed: Watch::default(),
            alarm,
            activities: Arc::default(),
            names: PlanNames::of(plan),
            stopping: Arc::default(),
            draining: AtomicBool::new(false),
            catch_ups: AtomicU64::new(0),
        }
    }

    /// The status that the thread last set, with whatever has held it up since.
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
        &self.identity.get().expect("the query has started").info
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
        let request = self.catch_ups.fetch_add(1, SeqCst) + 1;
        self.alarm.clone().wake();
        request
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.stopping.load(SeqCst)
    }

    pub(super) fn is_draining(&self) -> bool {
        self.draining.load(SeqCst)
    }

    /// The newest catch-up request, if it has not been met.
    pub(super) fn open_catch_up(&self) -> Option<u64> {
        Some(self.catch_ups.load(SeqCst))
            .filter(|asked| self.observed.read(|seen| seen.answered < *asked))
    }

    pub(super) fn set_status(&self, change: impl FnOnce(&mut Status)) {
        self.observed.update(|seen| change(&mut seen.status));
    }

    pub(super) fn set_state(&self, state: QueryState, message: &'static str) {
        self.set_status(|status| (status.state, status.message) = (state, message));
    }

    pub(super) fn set_completion(&self, completion: Completion) {
        self.observed.update(|seen| seen.completion = completion);
    }

    /// Answers the catch-up requests up to this one.
    pub(super) fn answer_catch_up(&self, request: u64) {
        self.observed.update(|seen| seen.answered = seen.answered.max(request));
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

    /// Waits until the query has ended and let go of everything.
    pub async fn ended(&self) -> Result<()> {
        self.observed.wait(|seen| seen.outcome.clone()).await
    }
}
