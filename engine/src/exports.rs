//! The public API, gathered from the three crates.

pub use penstock_core::change::Change;
pub use penstock_core::codec::{AsKey, Key, OwnedKey};
pub use penstock_core::dataset::{Dataset, Delay};
pub use penstock_core::error::{BoxError, Error, ErrorKind, Result};
pub use penstock_core::operator::Calls;
pub use penstock_core::record::{Data, Field, Record, Schema, Text};
pub use penstock_core::row::{Row, Value};
pub use penstock_core::shape::{Append, Changes, Complete, OutputMode, Update};
pub use penstock_core::time::Timestamp;
pub use penstock_macros::Record;

pub use crate::clock::Clock;
pub use crate::cluster::Cluster;
pub use crate::collect::Collect;
pub use crate::config::NoDataBatches;
pub use crate::manager::StreamingQueryManager;
pub use crate::options::Options;
pub use crate::query::StreamingQuery;
pub use crate::reader::DataStreamReader;
pub use crate::session::{Session, SessionBuilder};
pub use crate::trigger::Trigger;
pub use crate::writer::{DataStreamWriter, WriteStream};

/// A dataset whose columns are known only at run time.
pub type DataFrame<S = shape::Stream> = Dataset<Row, S>;

/// Writes a query as clauses, and expands to the methods of [`Dataset`].
///
#[doc = include_str!("stream_query.md")]
#[macro_export]
macro_rules! stream_query {
    ($($clauses:tt)*) => { $crate::__private::stream_query!($crate; $($clauses)*) };
}

/// What most programs need.
pub mod prelude {
    pub use serde::{Deserialize, Serialize};

    pub use super::aggregate::{asc, desc};
    pub use super::process::{ClockTimers, Context, EventTimers, NoTimers, Process, Timer};
    pub use super::shape::{
        Bounded, Stateless, Static, Stream, Timed, Unbounded, Untimed, Watermarked,
    };
    pub use super::time::{days, hours, micros, millis, mins, secs};
    pub use super::window::{
        Window, calendar, preceding, preceding_all, preceding_rows, session_window, sliding,
        tumbling,
    };
    pub use super::{
        Append, AsKey, BoxError, Change, Changes, Collect, Complete, Dataset, Record, Session,
        Text, Timestamp, Trigger, Update, WriteStream,
    };
    pub use crate::connectors::{
        Console, Files, MemorySink, MemoryStream, View, foreach, foreach_batch,
    };
    pub use crate::stream_query;
}

/// Aggregators, and sort orders.
pub mod aggregate {
    pub use penstock_core::aggregate::{
        Aggregator, Always, Arg, Argument, Arrival, Asc, Column, Desc, Maybe, Number, Presence,
        Rank, Total, asc, desc, functions,
    };
}

/// The steps between two datasets, and between a dataset and its query.
pub mod builder {
    pub use penstock_core::aggregate::{Columns, FrameColumns, Lag, Named};
    pub use penstock_core::dataset::{
        Aggregation, ByKey, BySession, ByWindow, Grouping, Joined, JoinedAsOf, Keyed, LatestBy,
        Over, Overall, StartingFrom, Windowed,
    };
    pub use penstock_core::operator::{Emitter, KeyedEmitter, KeyedSlot};

    pub use crate::reader::{ByFormat, FromSource};
    pub use crate::writer::{NoSink, SinkFor};
}

/// The traits that a source or a sink of your own implements.
pub mod connector {
    pub use penstock_core::connector::{
        Backlog, BadRow, Batch, BatchSink, ChangeSink, Delivery, Description, Epoch, ImmediateSink,
        Ledger, Offset, Placement, Planner, Purpose, Read, ReadContext, Reader, RowBuffer, Simple,
        SimpleSource, Sink, SinkContext, Source, SourceContext, Split, StagedSink, TimeOrder,
        Writer,
    };
    pub use penstock_core::rules::{SinkModes, SinkTriggers};
    pub use penstock_core::shape::{
        AnyMode, AnyTrigger, AppendOnly, AppendOrUpdate, MicroBatchOnly,
    };
}

/// The kinds and bounds of joins.
pub mod join {
    pub use penstock_core::shape::{
        Anti, AnyTime, Full, InRange, InWindow, Inner, JoinBound, JoinKind, Left, Right, Semi,
    };
    pub use penstock_core::time::Shift;
}

/// Your own keyed state and timers.
pub mod process {
    pub use penstock_core::operator::process::{
        ClockTimers, Context, EventTimers, ListState, MapState, NoTimers, Process, Timer, Timers,
    };
}

/// The rules that the compiler checks, for the bounds of a function that is generic in a shape or a mode.
pub mod rules {
    pub use penstock_core::operator::process::{FiresOn, UsesClock, UsesEventTime};
    pub use penstock_core::rules::{
        CanCollect, CanForgetKeys, CanOrderByTime, CanRank, CanSetEventTimers, CanSort, CanStream,
        CanUnion, CanWatermark, CanWindow, CanWrite, DefaultMode, Emits, HasBoundedState, Implies,
        Joins, JoinsAsOf, Runs, SameKey, Starts, TriggerKind,
    };

    pub use crate::writer::Takes;
}

/// The facts that a dataset's type holds about its rows.
pub mod shape {
    pub use penstock_core::dataset::ChangingTable;
    pub use penstock_core::shape::{
        Aggregated, Allowed, Bounded, Chained, Changing, ClosingWindows, Continuous, FinalRows,
        Finite, IntoArrivalOrder, IntoCall, IntoLimit, IntoProcess, IntoSessions, IntoTimeOrder,
        JoinedRows, Limited, Merged, MicroBatch, Mode, NoWatermark, NoWindow, OpenWindows, Origin,
        OuterJoin, Outlets, OutputFact, Ranked, Raw, RealTime, Rows, RunningTotals, Sessions,
        Shape, Sorted, StateFact, Stateless, Static, Stream, StreamJoin, TakenBack, TimeFact,
        Timed, Unbounded, Untimed, UpdatingRows, Verdict, Watermarked, Weakened, Whole,
    };
}

/// Instants and durations.
pub mod time {
    pub use penstock_core::time::{
        FromInstant, ParseTimestampError, Timestamp, days, hours, micros, millis, mins, secs,
    };
}

/// The kinds of windows.
pub mod window {
    pub use penstock_core::window::{
        AlignedWindows, CalendarWindows, FixedWindows, Frame, Period, SessionWindows, Window,
        WindowKind, calendar, preceding, preceding_all, preceding_rows, session_window, sliding,
        tumbling,
    };
}

/// What the macros expand to besides the public API. It is not stable.
#[doc(hidden)]
pub mod __private {
    pub use penstock_core::codec::{Cursor, KeyWriter, derived, field};
    pub use penstock_core::expansion::*;
    pub use penstock_core::inventory;
    pub use penstock_core::record::{
        HasFields, flattened, guarded, is_read_by_derive, stated_for, tagged,
    };
    pub use penstock_macros::stream_query;
    pub use serde;
}
