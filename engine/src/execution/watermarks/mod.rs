//! The query's watermarks. `docs/time.md` gives the rules.
//!
//! Each watermark step has a value of its own. The query's watermark is the least of them, taken
//! separately for each *lane*. A new query has a lane for each depth, because a watermark that lies after
//! another cannot move until that one has let rows through. An edit that adds a stream for new steps
//! adds a lane too, or all of that stream's backlog would be late. Say that lane 0 has reached noon,
//! and an edit adds a count over last week's files: their watermark starts from nothing, in lane 1.
//!
//! A batch runs with the watermarks `current`. What its rows show moves `next`, which the batch after
//! it runs with, or the rest of it if it is large. Times are in microseconds, and `i64::MIN` is a
//! watermark that has not started.

mod lanes;
mod query;
mod recent;
mod resume;
mod step;

pub(super) use query::Watermarks;
