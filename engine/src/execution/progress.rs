//! Turns the workers' counts into a [`Progress`], and logs what deserves a warning.

use std::sync::Arc;
use std::time::{Duration, Instant};

use penstock_core::connector::Epoch;
use penstock_core::connector::Planner;
use penstock_core::operator::Counts;
use penstock_core::plan::{Body, Plan};
use penstock_core::time::Timestamp;

use super::sources::{Offsets, Sources};
use crate::monitor::{
    EventTimeProgress, Progress, QueryInfo, SinkProgress, SourceProgress, StateProgress,
    StepProgress,
};
use crate::runtime::{Job, RowCounts, StateSummary};
use crate::terminal::print_once;

/// When an epoch began, and when it had been planned.
#[derive(Clone, Copy)]
pub(super) struct Timing {
    /// Its beginning by the session's clock.
    pub timestamp: Timestamp,
    pub started: Instant,
    pub planned: Instant,
}

impl Timing {
    pub fn start(timestamp: Timestamp) -> Self {
        let now = Instant::now();
        Self { timestamp, started: now, planned: now }
    }
}

/// An epoch's progress, which lacks its durations until the commit is done.
pub(super) struct PendingProgress {
    progress: Progress,
    timing: Timing,
    /// When the workers had finished the epoch.
    ran: Instant,
}

impl PendingProgress {
    pub fn set_watermark(&mut self, watermark: Option<Timestamp>) {
        self.progress.event_time = EventTimeProgress { watermark };
    }
}

pub(super) struct ProgressBuilder {
    job: Arc<Job>,
    info: QueryInfo,
    /// Where the last epoch ended, and so the next begins.
    offsets: Offsets,
    /// When the last epoch began.
    last_start: Instant,
}

/// A step's counts as users see them: with its helpers', and with the rows that entered the first of those.
fn counts_of(plan: &Plan, counts: &[Counts], owner: usize) -> Counts {
    let mut sum = Counts::default();
    for (step, counts) in plan.steps.iter().zip(counts).filter(|(step, _)| step.owner == owner) {
        let first = step.inputs.iter().all(|&input| plan.steps[input].owner != owner);
        sum += Counts { input: if first { counts.input } else { 0 }, ..*counts };
    }
    Counts { output: counts[owner].output, taken_back: counts[owner].taken_back, ..sum }
}

impl ProgressBuilder {
    pub fn new(job: Arc<Job>, info: QueryInfo, offsets: Offsets) -> Self {
        Self { job, info, offsets, last_start: Instant::now() }
    }

    /// The progress of an epoch that ends at `offsets`. It also logs the warnings.
    pub fn build(
        &mut self,
        epoch: Epoch,
        timing: Timing,
        rows: &RowCounts,
        state: &StateSummary,
        sources: &Sources,
        offsets: &Offsets,
    ) -> PendingProgress {
        let ran = Instant::now();
        let (plan, QueryInfo { id, run_id, name }) = (&self.job.plan, self.info.clone());
        let mut progress =
            Progress { id, run_id, name, batch_id: epoch.batch_id, ..Progress::default() };
        for (at, step) in plan.steps.iter().enumerate().filter(|(_, step)| !step.node.is_helper()) {
            let Counts { input, output, taken_back, filtered, duplicate, late, rejected, future } =
                counts_of(plan, &rows.by_step, at);
            let name = step.name.clone();
            if let Body::Source { source, .. } = &step.node.body {
                let planner = sources.planner(at);
                progress.num_input_rows += input;
                progress.sources.push(SourceProgress {
                    name: name.clone(),
                    description: source.describe().to_string(),
                    start_offset: sources.shown(at, &self.offsets[&step.id]),
                    end_offset: sources.shown(at, &offsets[&step.id]),
                    num_input_rows: input,
                    lag: planner.and_then(Planner::lag),
                    lag_unit: planner.and_then(Planner::lag_unit),
                });
            } else if step.has_state() {
                progress.state_operators.push(StateProgress {
                    operator_name: name.clone(),
                    num_rows_total: state.by_step[at].rows,
                    memory_used_bytes: state.by_step[at].memory,
                    spilled_bytes: state.by_step[at].spilled,
                    num_rows_dropped_by_watermark: late,
                });
            }
            progress.steps.push(StepProgress {
                name,
                kind: step.node.kind.to_string(),
                inputs: plan.input_names(step).into_iter().map(str::to_owned).collect(),
                input,
                output,
                taken_back,
                filtered,
                duplicate,
                late,
                rejected,
                future,
            });
        }
        let sinks = self.job.sinks.iter().zip(&plan.sinks);
        for ((sink, planned), &num_output_rows) in sinks.zip(&rows.by_sink) {
            let input = planned.step.map(|step| plan.steps[step].name.clone());
            let (name, description) = (sink.name.clone(), sink.description.to_string());
            progress.sinks.push(SinkProgress { name, description, input, num_output_rows });
        }
        // Spark has one sink. That is the writer's own output: the first that is not for late or bad rows.
        let main = plan.sinks.iter().position(|sink| sink.step.is_some() && !sink.late);
        progress.sink = main.map(|at| progress.sinks[at].clone()).unwrap_or_default();
        self.offsets.clone_from(offsets);
        warn(&progress, rows);
        PendingProgress { progress, timing, ran }
    }

    /// Adds the durations, under Spark's names, once the epoch is committed and published.
    pub fn finish(&mut self, pending: PendingProgress, publishing: Duration) -> Progress {
        let PendingProgress { progress, timing, ran } = pending;
        let (Timing { timestamp, started, planned }, now) = (timing, Instant::now());
        let millis = |from: Instant, to: Instant| to.duration_since(from).as_millis() as u64;
        let rate = |from: Instant, to: Instant| {
            progress.num_input_rows as f64 / (to - from).as_secs_f64().max(1e-6)
        };
        let phases = [
            ("latestOffset", millis(started, planned)),
            ("addBatch", millis(planned, ran)),
            ("commitOffsets", millis(ran + publishing, now)),
            ("publish", publishing.as_millis() as u64),
            ("triggerExecution", millis(started, now)),
        ];
        Progress {
            timestamp,
            batch_duration: millis(started, now),
            input_rows_per_second: rate(std::mem::replace(&mut self.last_start, started), started),
            processed_rows_per_second: rate(started, now),
            duration_ms: phases.into(),
            ..progress
        }
    }
}

fn warn(progress: &Progress, rows: &RowCounts) {
    let (query, batch) = (progress.name.as_deref().unwrap_or(&progress.id), progress.batch_id);
    // A log gets every batch's warning, and a program without one the first of each cause.
    let print = |cause: &str, step: &str, message: &str| {
        let cause = format!("{cause} rows of {step} in {}", progress.run_id);
        print_once(&cause, format_args!("query `{query}`, step `{step}`: {message}"));
    };
    for StepProgress { name: step, late, future, .. } in &progress.steps {
        if *late > 0 {
            let message = format!("{late} rows came too late for the watermark");
            tracing::warn!(query, batch, step, "{message}");
            print("late", step, &message);
        }
        if *future > 0 {
            let message = format!(
                "{future} rows are dated ahead of the clock, and move the watermark only when it reaches them"
            );
            tracing::warn!(query, batch, step, "{message}");
            print("future", step, &message);
        }
    }
    if let Some(first) = &rows.first_bad_row {
        let rows: u64 = progress.steps.iter().map(|step| step.rejected).sum();
        let count =
            if rows == 1 { "a bad row,".into() } else { format!("{rows} bad rows, such as") };
        let message = format!("{count} {}: {}", first.origin, first.error);
        tracing::warn!(query, batch, "{message}");
        print("bad", &first.step, &message);
    }
}
