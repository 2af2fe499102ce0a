//! The logical plan, a graph of [`Node`]s that datasets share, and the [`Plan`] of one query.

mod explain;
mod node;
mod steps;

pub use node::{Body, Clues, Loaded, Node, Output, Sharing, TableInput, TimeEffect, WatermarkSpec};
pub use steps::{Plan, SinkStep, Step};
