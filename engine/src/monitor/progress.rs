//! What each batch did, under the names that Spark gives it.

use std::collections::BTreeMap;

use penstock_core::connector::Offset;
use penstock_core::time::Timestamp;
use serde::Serialize;

/// What one batch, or one epoch of a continuous query, did. It serializes with Spark's field names,
/// and displays as that JSON.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Progress {
    /// The query's id.
    pub id: String,
    /// The run's id.
    pub run_id: String,
    /// The query's name.
    pub name: Option<String>,
    /// When the batch started.
    pub timestamp: Timestamp,
    /// The batch's number, from 0.
    pub batch_id: u64,
    /// Milliseconds from its start until it was published.
    pub batch_duration: u64,
    /// Rows read, bad ones included.
    pub num_input_rows: u64,
    /// Those rows over the time since the start of the batch before.
    pub input_rows_per_second: f64,
    /// Those rows over the batch's duration.
    pub processed_rows_per_second: f64,
    /// Milliseconds for each phase: `latestOffset` (planning), `addBatch` (running),
    /// `commitOffsets` (committing), `publish` (the sinks showing their rows) and
    /// `triggerExecution` (all).
    pub duration_ms: BTreeMap<&'static str, u64>,
    /// The watermark.
    pub event_time: EventTimeProgress,
    /// Each stateful step.
    pub state_operators: Vec<StateProgress>,
    /// Each source.
    pub sources: Vec<SourceProgress>,
    /// The query's first sink.
    pub sink: SinkProgress,
    /// All its sinks, with those for late and bad rows.
    pub sinks: Vec<SinkProgress>,
    /// What became of the rows at each step.
    pub steps: Vec<StepProgress>,
}

impl std::fmt::Display for Progress {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| std::fmt::Error)?)
    }
}

/// Part of a [`Progress`].
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct EventTimeProgress {
    /// The watermark that the batch ran with, if there was one yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watermark: Option<Timestamp>,
}

/// Part of a [`Progress`].
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct StateProgress {
    /// The step's name.
    pub operator_name: String,
    /// The groups, window slices, sessions, keys or join rows that it holds.
    pub num_rows_total: u64,
    /// An estimate of the memory that they take, which is what counts against the budget.
    pub memory_used_bytes: u64,
    /// The size of the files that hold those which have spilled.
    pub spilled_bytes: u64,
    /// The rows that it refused as late.
    pub num_rows_dropped_by_watermark: u64,
}

/// Part of a [`Progress`].
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct SourceProgress {
    /// The source's name in the plan.
    pub name: String,
    /// What it is.
    pub description: String,
    /// Where the batch started.
    pub start_offset: Offset,
    /// Where it ended.
    pub end_offset: Offset,
    /// Rows read, bad ones included.
    pub num_input_rows: u64,
    /// The input that was left unread, if the source knows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lag: Option<u64>,
    /// What the lag counts: `records` for Kafka, `bytes` for files and for Postgres's log, and `files`
    /// for a Delta table.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lag_unit: Option<&'static str>,
}

/// Part of a [`Progress`].
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct SinkProgress {
    /// The sink's name in the plan.
    pub name: String,
    /// What it is.
    pub description: String,
    /// The step whose results or late rows it takes, unless it takes bad rows.
    pub input: Option<String>,
    /// Rows written.
    pub num_output_rows: u64,
}

/// Part of a [`Progress`]: what became of the rows at one step.
///
/// Where a step gives at most one row for each, `input` is the sum of `output`, `filtered`,
/// `duplicate`, `late` and `rejected`. An aggregate, a join of streams or a processor takes in the
/// rows that it does not drop, and its `output` counts results.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct StepProgress {
    /// The step's name in the plan.
    pub name: String,
    /// What sort of step it is, such as `source`, `aggregate` or `join`.
    pub kind: String,
    /// The names of the steps that feed it.
    pub inputs: Vec<String>,
    /// Rows that it was given or, for a source, that it read.
    pub input: u64,
    /// Rows that it passed on.
    pub output: u64,
    /// Those of them that take an earlier row back, in changes mode.
    pub taken_back: u64,
    /// Rows that a condition dropped.
    pub filtered: u64,
    /// Rows dropped as duplicates.
    pub duplicate: u64,
    /// Rows refused as late.
    pub late: u64,
    /// Rows that did not parse, or on which a `?` failed.
    pub rejected: u64,
    /// Rows passed on, but dated too far ahead to move the watermark.
    pub future: u64,
}
