//! What a session remembers of its queries for the monitor. It is kept from the session's start,
//! so a monitor that is served later still has every total.

use std::sync::Arc;

use parking_lot::Mutex;
use penstock_core::error::Error;
use penstock_core::plan::Plan;
use penstock_core::time::Timestamp;
use serde_json::json;

use super::history::History;
use super::outline::Outline;
use super::prometheus::Series;
use crate::monitor::metrics::query_label;
use crate::monitor::{Progress, QueryEvent, QueryInfo, Status};

/// How many runs that have ended are remembered.
const ENDED: usize = 50;

type StatusOf = Box<dyn Fn() -> Status + Send + Sync>;

struct Run {
    info: QueryInfo,
    status: StatusOf,
    started: Timestamp,
    ended: Option<Timestamp>,
    error: Option<serde_json::Value>,
    batches: u64,
    outline: Outline,
    history: History,
    last: Option<Arc<Progress>>,
}

#[derive(Default)]
struct State {
    /// In the order of their starts.
    runs: Vec<Run>,
    series: Series,
}

#[derive(Default)]
pub(crate) struct Board(Mutex<State>);

impl Board {
    /// The listener of one run, which is on the board from its `Started` event on.
    pub fn listener<S: Fn() -> Status + Send + Sync + 'static>(
        self: &Arc<Self>,
        plan: &Plan,
        status: S,
    ) -> impl Fn(&QueryEvent) + Send + Sync + use<S> {
        let board = self.clone();
        let waiting = Mutex::new(Some((Outline::of(plan), Box::new(status) as StatusOf)));
        move |event| {
            let mut state = board.0.lock();
            state.series.record(event);
            match event {
                QueryEvent::Started(info) => {
                    let parts = waiting.lock().take();
                    state
                        .runs
                        .extend(parts.map(|(outline, status)| Run::new(info, outline, status)));
                }
                QueryEvent::Progress(batch) => state.add(batch),
                QueryEvent::Terminated(info, error) => state.end(info, error.as_ref()),
                QueryEvent::Idle(_) => {}
            }
        }
    }

    pub(super) fn prometheus(&self) -> String {
        self.0.lock().series.to_string()
    }

    pub(super) fn progress(&self) -> String {
        let now = Timestamp::now();
        let queries: Vec<_> = self.0.lock().runs.iter().map(|run| run.json(now)).collect();
        json!({ "now": now, "queries": queries }).to_string()
    }

    pub(super) fn history(&self, run_id: &str) -> Option<String> {
        serde_json::to_string(&self.0.lock().run(run_id)?.history).ok()
    }
}

impl State {
    fn run(&mut self, run_id: &str) -> Option<&mut Run> {
        self.runs.iter_mut().find(|run| run.info.run_id == run_id)
    }

    fn add(&mut self, batch: &Arc<Progress>) {
        let Some(run) = self.run(&batch.run_id) else { return };
        run.batches += 1;
        run.outline.add(batch);
        run.history.add(batch, Timestamp::now().as_millis());
        run.last = Some(batch.clone());
    }

    fn end(&mut self, info: &QueryInfo, error: Option<&Error>) {
        let Some(run) = self.run(&info.run_id) else { return };
        run.ended = Some(Timestamp::now());
        run.error = error.map(
            |error| json!({ "kind": format!("{:?}", error.kind()), "message": error.to_string() }),
        );
        let ended = self.runs.iter().enumerate().filter_map(|(at, run)| Some((run.ended?, at)));
        if let Some((_, oldest)) = ended.clone().min().filter(|_| ended.count() > ENDED) {
            let gone = self.runs.remove(oldest).info;
            if self.runs.iter().all(|run| query_label(&run.info) != query_label(&gone)) {
                self.series.forget(query_label(&gone));
            }
        }
    }
}

impl Run {
    fn new(info: &QueryInfo, outline: Outline, status: StatusOf) -> Self {
        let started = Timestamp::now();
        let (info, history) = (info.clone(), History::since(started.as_millis()));
        let (ended, error, batches, last) = Default::default();
        Self { info, status, started, ended, error, batches, outline, history, last }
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
            "plan": self.outline,
            "lastProgress": self.last,
        })
    }
}
