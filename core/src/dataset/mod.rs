//! The typed builders of plans. `stream_query!` expands to these methods and to nothing else.

mod aggregate;
mod as_of;
mod base;
mod call;
mod edited;
mod join;
mod keyed;
mod latest;
mod over;
mod process;
mod rows;
mod time;
mod top;

pub use aggregate::{Aggregation, ByKey, BySession, ByWindow, Grouping, Overall, Windowed};
pub use as_of::JoinedAsOf;
pub use base::{Dataset, from_source, node_of};
pub use edited::{ChangingTable, from_edits, from_row_edits};
pub use join::Joined;
pub use keyed::Keyed;
pub use latest::LatestBy;
pub use over::Over;
pub use process::StartingFrom;
pub use time::Delay;
