//! What a query is doing now, and what it is waiting for.

use std::fmt;

use penstock_core::time::Timestamp;
use serde::Serialize;

/// Where a query is in its life.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub enum QueryState {
    /// It is recovering from its checkpoint.
    #[default]
    Initializing,
    /// It is running.
    Active,
    /// It is reopening the readers of a source whose partitions have changed.
    Reconfiguring,
    /// It has stopped or failed.
    Terminated,
}

/// What a query is doing now. It displays as an answer to "why is nothing coming out?".
///
/// ```
/// use penstock::prelude::*;
///
/// let (session, input) = (Session::new()?, MemoryStream::new());
/// let query = stream_query! {
///     from second in session.read_stream().source(input.clone()).load::<i64>()?;
///     watermark Timestamp::from_secs(second) delay 5s;
///     window tumbling(1min);
///     aggregate n = count();
///     into MemorySink::new();
/// }
/// .start()?;
/// input.add([10, 62]);
/// query.process_all_available()?;
///
/// let status = query.status();
/// assert_eq!(status.watermark, Some(Timestamp::from_secs(57)));
/// assert_eq!(status.next_window_close, Some(Timestamp::from_secs(60)));
/// assert_eq!(status.watermark_holder.unwrap().source, "source-0");
/// # Ok::<(), penstock::Error>(())
/// ```
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Status {
    /// Where it is in its life.
    pub state: QueryState,
    /// That in words.
    pub message: &'static str,
    /// What holds it up, in words and by name: a source that cannot reach its server; a source,
    /// step, sink or listener whose call has lasted for more than a second; or input that cannot be
    /// read yet, such as a file that is being written.
    pub waiting_for: Option<String>,
    /// Whether it found input when it last looked.
    pub is_data_available: bool,
    /// Whether it is running a batch.
    pub is_trigger_active: bool,
    /// The watermark that the next batch will run with, if there is one yet. Where one watermark
    /// lies after another, this is the earlier step's.
    pub watermark: Option<Timestamp>,
    /// What keeps that watermark from moving on, if the query has one.
    pub watermark_holder: Option<WatermarkHolder>,
    /// The watermark at which the first of the open windows closes. A session that later rows have
    /// extended may still show the end that it had before.
    pub next_window_close: Option<Timestamp>,
}

/// The input that a query's watermark waits for. Part of a [`Status`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct WatermarkHolder {
    /// The source's name in the plan.
    pub source: String,
    /// The partition, if the source names its partitions and one of them decides.
    pub partition: Option<String>,
    /// The greatest event time that has come from there and has counted for the watermark.
    pub latest: Option<Timestamp>,
    /// Why it holds the watermark.
    pub reason: HoldReason,
}

/// Why a [`WatermarkHolder`] holds the watermark.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub enum HoldReason {
    /// No row of it has reached the watermark step.
    NoRows,
    /// It has input that is still to be read.
    Backlog,
    /// All its input has been read, and the watermark waits for a later row.
    CaughtUp,
    /// Its last rows included some that are dated too far ahead of the clock to count.
    FutureRows,
    /// It does not answer. [`Status::waiting_for`] says more.
    Outage,
}

impl fmt::Display for WatermarkHolder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(partition) = &self.partition {
            write!(f, "partition `{partition}` of ")?;
        }
        let reason = match self.reason {
            HoldReason::NoRows => "has given it no row",
            HoldReason::Backlog => "has input still to be read",
            HoldReason::CaughtUp => "has been read to its end",
            HoldReason::FutureRows => "gives rows that are dated ahead of the clock",
            HoldReason::Outage => "does not answer",
        };
        write!(f, "source `{}`, which {reason}", self.source)?;
        self.latest.map_or(Ok(()), |latest| write!(f, " and has reached {latest}"))
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.waiting_for {
            Some(what) => write!(f, "Waiting for {what}.")?,
            None => write!(f, "{}.", self.message)?,
        }
        let Some(holder) = &self.watermark_holder else { return Ok(()) };
        match self.watermark {
            Some(watermark) => write!(f, " The watermark is at {watermark}")?,
            None => f.write_str(" The watermark has not started")?,
        }
        write!(f, ". It waits for {holder}.")?;
        match self.next_window_close {
            Some(close) => write!(f, " The next window closes when the watermark reaches {close}."),
            None => Ok(()),
        }
    }
}
