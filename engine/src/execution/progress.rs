//! Turns the workers' counts into a [`Progress`], and logs what deserves a warning.

use std::sync::Arc;
use std::time::{Duration, Instant};

use penstock_core::connector::Epoch;
use penstock_core::operator::Counts;
use penstock_core::plan::{Body, Plan};
use penstock_core::time::Timestamp;

use super::sources::{Offsets, Sources};
use crate::monitor::{
    EventTimeProgress, Progress, QueryInfo, SinkProgress, SourceProgress, StateProgress,
    StepProgress,
};
use crate::runtime::{Job, Report};
use crate::terminal::print_once;

/// When each phase of a batch ended.
#[derive(Clone, Copy)]
pub(super) struct Timing {
    pub timestamp: Timestamp,
    pub started: Instant,
    pub planned: Instant,
    pub ran: Instant,
}

impl Timing {
    pub fn start(timestamp: Timestamp) -> Self {
        let now = Instant::now();
        Self { timestamp, started: now, planned: now, ran: now }
    }
}

pub(super) struct Reporter {
    job: Arc<Job>,
    info: QueryInfo,
    offsets: Offsets,
    last_start: Instant,
}

/// A step's counts as users see them: with its helpers', and with the rows that entered the first of those.
fn counts_of(plan: &Plan, counts: &[Counts], owner: usize) -> Counts {
    let mut sum = Counts::default();
    for (step, counts) in plan.steps.iter().zip(counts).filter(|(step, _)| step.owner == owner) {
        let first = step.inputs.iter().all(|&input| plan.steps[input].owner != owner);
        sum += Counts { input: if first { counts.input } else { 0 }, ..*counts };
    }
    Counts { output: counts[owner].output, ..sum }
}

impl Reporter {
    pub fn new(job: Arc<Job>, info: QueryInfo, offsets: Offsets) -> Self {
        Self { job, info, offsets, last_start: Instant::now() }
    }

    pub fn progress(
        &mut self,
        epoch: Epoch,
        watermark: Option<Timestamp>,
        totals: &Report,
        sources: &Sources,
        offsets: &Offsets,
    ) -> Progress {
        let (plan, QueryInfo { id, run_id, name }) = (&self.job.plan, self.info.clone());
        let event_time = EventTimeProgress { watermark };
        let mut progress = Progress {
            id,
            run_id,
            name,
            batch_id: epoch.batch_id,
            event_time,
            ..Progress::default()
        };
        for (at, step) in plan.steps.iter().enumerate().filter(|(_, step)| !step.node.helper) {
            let Counts { input, output, filtered, duplicate, late, rejected, future } =
                counts_of(plan, &totals.counts, at);
            let name = step.name.clone();
            if let Body::Source(source, _) = &step.node.body {
                progress.num_input_rows += input;
                progress.sources.push(SourceProgress {
                    name: name.clone(),
                    description: source.describe().to_string(),
                    start_offset: self.offsets[&step.id].clone(),
                    end_offset: offsets[&step.id].clone(),
                    num_input_rows: input,
                    lag: sources.lag(at),
                });
            } else if step.node.meaning.is_some() {
                progress.state_operators.push(StateProgress {
                    operator_name: name.clone(),
                    num_rows_total: totals.state[at].rows,
                    memory_used_bytes: totals.state[at].memory,
                    spilled_bytes: totals.state[at].spilled,
                    num_rows_dropped_by_watermark: late,
                });
            }
            progress.steps.push(StepProgress {
                name,
                kind: step.node.kind.to_owned(),
                inputs: plan.input_names(step).into_iter().map(str::to_owned).collect(),
                input,
                output,
                filtered,
                duplicate,
                late,
                rejected,
                future,
            });
        }
        let sinks = self.job.sinks.iter().flatten().zip(&plan.sinks);
        for ((sink, planned), &num_output_rows) in sinks.zip(&totals.written) {
            let input = planned.step.map(|step| plan.steps[step].name.clone());
            let (name, description) = (sink.name.clone(), sink.description.to_string());
            progress.sinks.push(SinkProgress { name, description, input, num_output_rows });
        }
        progress.sink =
            progress.sinks.iter().find(|sink| sink.name == "sink-0").cloned().unwrap_or_default();
        self.offsets.clone_from(offsets);
        warn(&progress, totals);
        progress
    }

    pub fn timed(&mut self, progress: Progress, timing: Timing, publishing: Duration) -> Progress {
        let (Timing { timestamp, started, planned, ran }, now) = (timing, Instant::now());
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

fn warn(progress: &Progress, totals: &Report) {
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
                "{future} rows are dated ahead of the clock, and did not move the watermark"
            );
            tracing::warn!(query, batch, step, "{message}");
            print("future", step, &message);
        }
    }
    if let Some(first) = &totals.bad_row {
        let rows: u64 = progress.steps.iter().map(|step| step.rejected).sum();
        let message = format!("{rows} bad rows, such as {}: {}", first.origin, first.error);
        tracing::warn!(query, batch, "{message}");
        print("bad", &first.step, &message);
    }
}
