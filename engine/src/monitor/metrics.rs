//! Every metric, and what each event of a query does to it.
//!
//! [`measure`] is the one definition. The application's recorder and the web monitor's Prometheus
//! text are both fed from it, so they cannot disagree. Dashboards depend on the names and labels.

use metrics::{Label, Unit};
use penstock_core::time::Timestamp;

use super::{Progress, QueryEvent, QueryInfo, StepProgress};

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Counter,
    Gauge,
    Histogram,
}

pub(super) struct Metric {
    pub name: &'static str,
    pub kind: Kind,
    pub help: &'static str,
}

macro_rules! define {
    ($($constant:ident: $kind:ident $name:literal $help:literal;)*) => {
        $(const $constant: &Metric = &Metric { name: $name, kind: Kind::$kind, help: $help };)*
        const ALL: &[&Metric] = &[$($constant),*];
    };
}

define! {
    ACTIVE: Gauge "penstock_query_active" "1 while the query runs, and 0 once it has ended.";
    FAILURES: Counter "penstock_query_failures_total" "Runs that ended with an error.";
    BATCHES: Counter "penstock_batches_total" "Batches or epochs committed and published.";
    LAST_BATCH: Gauge "penstock_last_batch_timestamp_seconds" "When the last batch started.";
    BATCH_TIME: Histogram "penstock_batch_duration_seconds"
        "The time from the start of a batch until it was published.";
    PHASE_TIME: Histogram "penstock_batch_phase_duration_seconds"
        "The time that a batch took to plan, to run, to commit and to publish.";
    SOURCE_ROWS: Counter "penstock_source_rows_total" "Rows read, bad ones included.";
    SOURCE_LAG: Gauge "penstock_source_lag"
        "Input left unread, in the source's own unit: records for Kafka, bytes for files and Postgres.";
    STEP_INPUT: Counter "penstock_step_input_rows_total" "Rows that a step was given or read.";
    STEP_ROWS: Counter "penstock_step_rows_total" "Rows that a step emitted or dropped, by outcome.";
    STEP_FUTURE: Counter "penstock_step_future_rows_total"
        "Rows passed on, but dated too far ahead to move the watermark.";
    STEP_TAKEN_BACK: Counter "penstock_step_taken_back_rows_total"
        "Rows emitted that take an earlier row back.";
    SINK_ROWS: Counter "penstock_sink_rows_total" "Rows written.";
    STATE_ROWS: Gauge "penstock_state_rows" "Entries in a step's state.";
    STATE_BYTES: Gauge "penstock_state_bytes" "The size of a step's state, in memory and on disk.";
    WATERMARK: Gauge "penstock_watermark_timestamp_seconds"
        "The watermark that the last batch ran with.";
    WATERMARK_LAG: Gauge "penstock_watermark_lag_seconds"
        "How far that watermark was behind the clock when the batch started.";
}

/// The label of each phase, and its key in [`Progress::duration_ms`].
const PHASES: [(&str, &str); 4] = [
    ("plan", "latestOffset"),
    ("run", "addBatch"),
    ("commit", "commitOffsets"),
    ("publish", "publish"),
];

/// What an event does to one series.
#[derive(Clone, Copy)]
pub(super) enum Change {
    Count(u64),
    Set(f64),
    /// Adds to a gauge. `ACTIVE` is moved and not set, since one run's end can be announced after
    /// the next run's start.
    Move(f64),
    Observe(f64),
}

/// The first label is always `query`.
pub(super) type Labels = Vec<(&'static str, String)>;

/// The values of the label `outcome`, each with its number of rows.
pub(super) fn outcomes(step: &StepProgress) -> [(&'static str, u64); 5] {
    [
        ("emitted", step.output),
        ("filtered", step.filtered),
        ("duplicate", step.duplicate),
        ("late", step.late),
        ("rejected", step.rejected),
    ]
}

/// The watermark of a drain is the end of time, which would only spoil a chart.
fn watermark(batch: &Progress) -> Option<Timestamp> {
    batch.event_time.watermark.filter(|time| *time != Timestamp::MAX)
}

/// In seconds. It is negative if the watermark is ahead of the clock.
pub(super) fn watermark_lag(batch: &Progress) -> Option<f64> {
    Some(batch.timestamp.as_micros().saturating_sub(watermark(batch)?.as_micros()) as f64 / 1e6)
}

/// The value of the label `query`.
pub(super) fn query_label(info: &QueryInfo) -> &str {
    info.name.as_deref().unwrap_or(&info.id)
}

/// Calls `apply` with each change that `event` makes.
pub(super) fn measure(event: &QueryEvent, mut apply: impl FnMut(&'static Metric, Labels, Change)) {
    let query = match event {
        QueryEvent::Started(info) | QueryEvent::Terminated(info, _) => query_label(info),
        QueryEvent::Progress(batch) => batch.name.as_deref().unwrap_or(&batch.id),
        QueryEvent::Idle(_) => return,
    };
    let mut put = |metric, labels: &[(&'static str, &str)], change| {
        let labels = [("query", query)].into_iter().chain(labels.iter().copied());
        apply(metric, labels.map(|(name, value)| (name, value.to_owned())).collect(), change);
    };
    match event {
        QueryEvent::Started(_) => {
            put(ACTIVE, &[], Change::Move(1.0));
            // A counter that first appears at 1 shows no increase.
            put(FAILURES, &[], Change::Count(0));
            put(BATCHES, &[], Change::Count(0));
        }
        QueryEvent::Terminated(_, error) => {
            put(ACTIVE, &[], Change::Move(-1.0));
            put(FAILURES, &[], Change::Count(error.is_some().into()));
        }
        QueryEvent::Progress(batch) => measure_batch(batch, put),
        QueryEvent::Idle(_) => {}
    }
}

fn measure_batch(
    batch: &Progress,
    mut put: impl FnMut(&'static Metric, &[(&'static str, &str)], Change),
) {
    let took = |millis: u64| Change::Observe(millis as f64 / 1e3);
    let at = |time: Timestamp| Change::Set(time.as_micros() as f64 / 1e6);
    let size = |size: u64| Change::Set(size as f64);
    put(BATCHES, &[], Change::Count(1));
    put(LAST_BATCH, &[], at(batch.timestamp));
    put(BATCH_TIME, &[], took(batch.batch_duration));
    for (phase, key) in PHASES {
        if let Some(&millis) = batch.duration_ms.get(key) {
            put(PHASE_TIME, &[("phase", phase)], took(millis));
        }
    }
    for source in &batch.sources {
        let labels = [("source", &*source.name)];
        put(SOURCE_ROWS, &labels, Change::Count(source.num_input_rows));
        if let Some(lag) = source.lag {
            put(SOURCE_LAG, &labels, size(lag));
        }
    }
    for step in &batch.steps {
        let name = ("step", &*step.name);
        put(STEP_INPUT, &[name], Change::Count(step.input));
        put(STEP_FUTURE, &[name], Change::Count(step.future));
        put(STEP_TAKEN_BACK, &[name], Change::Count(step.taken_back));
        for (outcome, rows) in outcomes(step) {
            put(STEP_ROWS, &[name, ("outcome", outcome)], Change::Count(rows));
        }
    }
    for sink in &batch.sinks {
        put(SINK_ROWS, &[("sink", &sink.name)], Change::Count(sink.num_output_rows));
    }
    for state in &batch.state_operators {
        let name = ("step", &*state.operator_name);
        put(STATE_ROWS, &[name], size(state.num_rows_total));
        put(STATE_BYTES, &[name, ("location", "memory")], size(state.memory_used_bytes));
        put(STATE_BYTES, &[name, ("location", "disk")], size(state.spilled_bytes));
    }
    if let Some((time, lag)) = watermark(batch).zip(watermark_lag(batch)) {
        put(WATERMARK, &[], at(time));
        put(WATERMARK_LAG, &[], Change::Set(lag));
    }
}

/// Tells the application's recorder, if it has installed one.
pub(super) fn record_metrics(event: &QueryEvent) {
    if let QueryEvent::Started(_) = event {
        ALL.iter().copied().for_each(describe);
    }
    measure(event, |&Metric { name, .. }, labels, change| {
        let labels: Vec<_> =
            labels.into_iter().map(|(key, value)| Label::new(key, value)).collect();
        match change {
            Change::Count(by) => metrics::counter!(name, labels).increment(by),
            Change::Set(to) => metrics::gauge!(name, labels).set(to),
            Change::Move(by) => metrics::gauge!(name, labels).increment(by),
            Change::Observe(value) => metrics::histogram!(name, labels).record(value),
        }
    });
}

fn describe(&Metric { name, kind, help }: &Metric) {
    let unit = match name.rsplit('_').next() {
        Some("seconds") => Unit::Seconds,
        Some("bytes") => Unit::Bytes,
        _ => Unit::Count,
    };
    match kind {
        Kind::Counter => metrics::describe_counter!(name, unit, help),
        Kind::Gauge => metrics::describe_gauge!(name, unit, help),
        Kind::Histogram => metrics::describe_histogram!(name, unit, help),
    }
}
