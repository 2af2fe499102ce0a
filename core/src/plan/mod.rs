//! The logical plan, a graph of [`Node`]s that datasets share, and the [`Plan`] of one query.

mod aspect;
mod changes;
mod explain;
mod history;
mod kind;
mod label;
mod meaning;
mod node;
mod output;
mod ranking;
mod result;
mod steps;

pub use aspect::Aspect;
pub(crate) use history::with_history;
pub use kind::Kind;
pub use label::Label;
pub use meaning::{AggregateColumn, Aggregates, Meaning, Within};
pub use node::{
    Body, Exchange, Loaded, ModeUse, Node, State, TableInput, TimeEffect, Timing, WatermarkSpec,
};
pub use output::{Accepts, Output};
pub use steps::{Plan, SinkStep, Step};
