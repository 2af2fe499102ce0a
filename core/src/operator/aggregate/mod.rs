//! An aggregate is two operators. [`Combine`] runs before the exchange and folds rows into partial
//! states. [`Aggregate`] runs on each key's worker, merges them into the key's *panes*, and emits
//! the results. A pane is the state of one slice of time, of one session, or of all time.

mod adding;
mod blocks;
mod combine;
mod groups;
mod leaders;
mod pane;
mod results;
mod run;
mod saved;
mod touched;

pub(crate) use combine::{Combine, Partial};
pub(crate) use groups::Aggregate;
pub(crate) use leaders::BoardOf;
pub(super) use results::MakeRows;
pub use saved::{rename_aggregates, saved_panes};
