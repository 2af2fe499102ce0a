//! The source. `actions` reads the log as lists of files, the `follower` keeps those that are unread,
//! the `planner` cuts them into batches, and a `reader` makes rows of one row group.

mod actions;
mod columns;
mod follower;
mod planner;
mod reader;
mod start;
mod table;
