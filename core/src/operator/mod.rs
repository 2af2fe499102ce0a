//! What each step does to its chunks. Operators are plain structs that know no dataflow: the
//! runtime pushes them a tick's chunks, closes the tick, and passes on each chunk as they emit it.
//!
//! A keyed step is three operators: one finds the keys, one drops late rows and picks each row's
//! worker, and one, on that worker, holds the state.

mod aggregate;
mod as_of;
mod call;
pub(crate) mod changes;
mod dedup;
mod join;
mod lookup;
mod lookup_table;
mod matcher;
mod order;
mod over;
pub mod process;
mod route;
pub mod saved;
mod stateless;
mod step;
mod time_buffer;
mod watermark;

pub use aggregate::rename_aggregates;
pub(crate) use aggregate::{Aggregate, BoardOf, Combine, Partial};
pub(crate) use as_of::{AsOf, AsOfTable, DateVersions};
pub use call::Calls;
pub(crate) use call::RunCalls;
pub(crate) use dedup::{Dedup, Reach};
pub(crate) use join::{Bound, Join};
pub(crate) use lookup::Lookup;
pub(crate) use lookup_table::LookupTable;
pub use lookup_table::TableBuilder;
pub(crate) use matcher::Matcher;
pub(crate) use order::{Limit, Sort};
pub(crate) use over::RunOver;
pub(crate) use route::{Gate, LateRows, Route};
pub use stateless::{Emitter, KeyedEmitter, KeyedSlot};
pub(crate) use stateless::{KeyBy, Transform};
pub use step::{
    AsyncRuntime, Board, Closing, Counts, MakeBoard, MakeFuture, MakeOperator, NamedTable,
    Operator, Ranking, Setup, StepContext, Target, Until,
};
pub(crate) use watermark::{ArrivalTime, EventTime};
