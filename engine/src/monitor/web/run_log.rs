//! What a session remembers of its queries for the monitor. It is kept from the session's start,
//! so a monitor that is served later still has every total.

use std::sync::Arc;

use parking_lot::Mutex;
use penstock_core::error::Error;
use penstock_core::plan::Plan;
use penstock_core::time::Timestamp;
use serde_json::json;

use super::history::History;
use super::plan_view::PlanView;
use super::prometheus::Exporter;
use crate::monitor::metrics::query_label;
use crate::monitor::{Progress, QueryEvent, QueryInfo, Status};

/// How many runs that have ended are remembered.
const MAX_ENDED_RUNS: usize = 50;

type GetStatus = Box<dyn Fn() -> Status + Send + Sync>;

/// One run of a query.
struct RunEntry {
    info: QueryInfo,
    status: GetStatus,
    started: Timestamp,
    ended: Option<Timestamp>,
    /// The kind and the message of its error, as the page shows them.
    error: Option<serde_json::Value>,
    batches: u64,
    plan_view: PlanView,
    history: History,
    /// The progress of its newest batch.
    last: Option<Arc<Progress>>,
}

#[derive(Default)]
struct State {
    /// In the order of their starts.
    runs: Vec<RunEntry>,
    exporter: Exporter,
}

/// A session's active runs, and the latest that have ended.
#[derive(Default)]
pub(crate) struct RunLog(Mutex<State>);

impl RunLog {
    /// The listener of one run, which is in the log from its `Started` event on.
    pub fn listener<S: Fn() -> Status + Send + Sync + 'static>(
        self: &Arc<Self>,
        plan: &Plan,
        status: S,
    ) -> impl Fn(&QueryEvent) + Send + Sync + use<S> {
        let run_log = self.clone();
        // Taken by the `Started` event, which brings the run's ids.
        let waiting = Mutex::new(Some((PlanView::of(plan), Box::new(status) as GetStatus)));
        move |event| {
            let mut state = run_log.0.lock();
            state.exporter.record(event);
            match event {
                QueryEvent::Started(info) => {
                    let parts = waiting.lock().take();
                    state.runs.extend(
                        parts.map(|(plan_view, status)| RunEntry::new(info, plan_view, status)),
                    );
                }
                QueryEvent::Progress(batch) => state.add(batch),
                QueryEvent::Terminated(info, error) => state.end(info, error.as_ref()),
                QueryEvent::Idle(_) => {}
            }
        }
    }

    /// The body of `/metrics`.
    pub(super) fn prometheus(&self) -> String {
        self.0.lock().exporter.text()
    }

    /// The body of `/progress`.
    pub(super) fn progress(&self) -> String {
        let now = Timestamp::now();
        let queries: Vec<_> = self.0.lock().runs.iter().map(|run| run.json(now)).collect();
        json!({ "now": now, "queries": queries }).to_string()
    }

    /// The body of `/history/RUN_ID`.
    pub(super) fn history(&self, run_id: &str) -> Option<String> {
        serde_json::to_string(&self.0.lock().find(run_id)?.history).ok()
    }
}

impl State {
    fn find(&mut self, run_id: &str) -> Option<&mut RunEntry> {
        self.runs.iter_mut().find(|run| run.info.run_id == run_id)
    }

    fn add(&mut self, batch: &Arc<Progress>) {
        let Some(run) = self.find(&batch.run_id) else { return };
        run.batches += 1;
        run.plan_view.add(batch);
        run.history.add(batch, Timestamp::now().as_millis());
        run.last = Some(batch.clone());
    }

    fn end(&mut self, info: &QueryInfo, error: Option<&Error>) {
        let Some(run) = self.find(&info.run_id) else { return };
        run.ended = Some(Timestamp::now());
        run.error = error.map(
            |error| json!({ "kind": format!("{:?}", error.kind()), "message": error.to_string() }),
        );
        // Beyond the limit, the run that ended first is dropped, and with its last run a query's series.
        let ended = self.runs.iter().enumerate().filter_map(|(at, run)| Some((run.ended?, at)));
        if let Some((_, oldest)) = ended.clone().min().filter(|_| ended.count() > MAX_ENDED_RUNS) {
            let gone = self.runs.remove(oldest).info;
            if self.runs.iter().all(|run| query_label(&run.info) != query_label(&gone)) {
                self.exporter.forget(query_label(&gone));
            }
        }
    }
}

impl RunEntry {
    fn new(info: &QueryInfo, plan_view: PlanView, status: GetStatus) -> Self {
        let started = Timestamp::now();
        let (info, history) = (info.clone(), History::since(started.as_millis()));
        let (ended, error, batches, last) = Default::default();
        Self { info, status, started, ended, error, batches, plan_view, history, last }
    }

    fn json(&self, now: Timestamp) -> serde_json::Value {
        let status = (self.status)();
        json!({
            "id": self.info.id,
            "runId": self.info.run_id,
            "name": self.info.name,
            "startedAt": self.started,
            "endedAt": self.ended,
            "error": self.error,
            "status": status,
            "statusText": status.to_string(),
            "batches": self.batches,
            "inputRowsPerSecond": self.history.rate(self.ended.unwrap_or(now).as_millis()),
            "plan": self.plan_view,
            "lastProgress": self.last,
        })
    }
}
