//! Runs the queries of Spark's recorded traces on the real engine, step by step.

mod queries;

use penstock::prelude::*;
use penstock::rules::{CanStream, Emits};
use penstock::shape::Shape;
use penstock::{Data, NoDataBatches, OutputMode, StreamingQuery};
use serde_json::Value;

/// A row of a trace. Its time is in milliseconds.
#[derive(Clone, Debug, Serialize, Deserialize, Record)]
pub struct Row {
    key: String,
    value: Option<i64>,
    time: i64,
}

/// The inputs in a trace file.
#[derive(Debug, Deserialize)]
pub struct TraceFile {
    query: String,
    traces: Vec<Trace>,
}

#[derive(Debug, Deserialize)]
struct Trace {
    name: String,
    #[serde(default)]
    table: Option<Vec<Row>>,
    steps: Vec<Step>,
}

#[derive(Debug, Deserialize)]
struct Step {
    source: Input,
    rows: Vec<Row>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Input {
    A,
    B,
}

/// What one step gave.
#[derive(Debug, Serialize)]
pub struct Outcome {
    /// The query's name.
    pub query: String,
    /// The trace's name.
    pub trace: String,
    /// The step's number, from 0.
    pub step: usize,
    /// The rows emitted during the step or, in complete mode, the whole table.
    pub output: Vec<Value>,
    /// The watermark after the step.
    pub watermark: Option<i64>,
    /// The rows in state after the step.
    #[serde(skip)]
    pub state_rows: u64,
}

/// How to run the traces.
#[derive(Clone, Copy, Debug, Default)]
pub struct Setup {
    /// The number of workers, if not the session's default.
    pub workers: Option<usize>,
    /// Whether to stop the query and restore it from its checkpoint between steps.
    pub restart: bool,
    /// Whether rows pass between workers encoded.
    pub serialize: bool,
}

/// What outlives the runs of one trace.
struct Rig {
    session: Session,
    a: MemoryStream<Row>,
    b: MemoryStream<Row>,
    table: Vec<Row>,
    sink: MemorySink<Value>,
    checkpoint: tempfile::TempDir,
}

impl Rig {
    fn start<T: Data, S: Shape + CanStream>(
        &self,
        mode: impl Emits<S>,
        rows: Dataset<T, S>,
    ) -> penstock::Result<(StreamingQuery, OutputMode)> {
        let mode: OutputMode = mode.into();
        let writer = rows.try_map(serde_json::to_value).write_stream().output_mode(mode);
        Ok((writer.sink(self.sink.clone()).checkpoint_location(&self.checkpoint).start()?, mode))
    }
}

/// Runs every trace of a file, and calls `report` after each step.
pub fn replay(
    file: &TraceFile,
    setup: Setup,
    mut report: impl FnMut(Outcome) -> Result<(), BoxError>,
) -> Result<(), BoxError> {
    // A query whose name starts with `busy_` is the one of the same name on a stream that never pauses.
    let (name, no_data_batches) = match file.query.strip_prefix("busy_") {
        Some(name) => (name, NoDataBatches::Never),
        None => (&*file.query, NoDataBatches::WhenIdle),
    };
    let mut builder = Session::builder()
        .initial_watermark(Timestamp::EPOCH)
        .future_guard(None)
        .spark_boundaries();
    builder = builder.no_data_batches(no_data_batches).serialize_exchanges(setup.serialize);
    let session =
        setup.workers.into_iter().fold(builder, penstock::SessionBuilder::workers).build()?;
    for trace in &file.traces {
        let (a, b, sink) = Default::default();
        let (table, checkpoint) = (trace.table.clone().unwrap_or_default(), tempfile::tempdir()?);
        let rig = Rig { session: session.clone(), a, b, table, sink, checkpoint };
        let (mut query, mode) = queries::start(name, &rig)?;
        for (step, Step { source, rows }) in trace.steps.iter().enumerate() {
            if setup.restart && step > 0 {
                query.stop()?;
                query = queries::start(name, &rig)?.0;
            }
            match source {
                Input::A => rig.a.add(rows.clone()),
                Input::B => rig.b.add(rows.clone()),
            }
            query.process_all_available()?;
            let state = query.last_progress().map(|progress| {
                progress.state_operators.iter().map(|step| step.num_rows_total).sum()
            });
            report(Outcome {
                query: file.query.clone(),
                trace: trace.name.clone(),
                step,
                output: if mode == OutputMode::Complete {
                    rig.sink.rows()
                } else {
                    rig.sink.take()
                },
                watermark: query.status().watermark.map(Timestamp::as_millis),
                state_rows: state.unwrap_or(0),
            })?;
        }
        query.stop()?;
    }
    Ok(())
}
