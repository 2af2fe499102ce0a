//! Follows *logs*: files that grow, and that rotation may rename, copy, truncate or compress.

mod log;
mod nearby;
mod planner;
mod rotation;

pub(super) use planner::TailPlanner;
