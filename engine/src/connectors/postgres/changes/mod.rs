//! Follows tables by logical replication. After each commit the query has them as they were after one
//! of the server's transactions.
//!
//! | File | Holds |
//! | --- | --- |
//! | `source` | [`TableChanges`], and the reader that hands a split's edits on |
//! | `planner`, `group` | A table's planner, and what the planners of one database share |
//! | `moved` | Keeps a row on its worker when its key changes |
//! | `queue` | The pieces of input on their way from the follower to the planners |
//! | `follower` | The thread that reads: it retries, and chooses between `copy` and `stream` |
//! | `feed` | How far it has read, and the piece that it is filling |
//! | `copy`, `stream` | A snapshot's rows, and the log's changes, as edits |
//! | `table`, `slot` | What the catalog says, and the checks of that |
//! | `stamp`, `watch` | What of that makes a copy out of date, and noticing it in time |
//! | `rows`, `tuple`, `pgoutput` | Rows as cells, and as the server sends them |
//! | `wire`, `login`, `socket` | A replication connection, which tokio-postgres does not make |
//!
//! # Why nothing is lost or repeated
//!
//! - **An offset is a position between two transactions,** and no batch ends anywhere else. The slot is
//!   confirmed only up to an offset that has been committed.
//! - **A copy has a position too.** Making a slot gives a snapshot that has exactly the transactions
//!   before some position. The tables that need no copy are first streamed up to there, and the
//!   batch stays open until the copy has ended.
//! - **What the log does not tell is copied.** Each table that holds rows, a *leaf*, has a *stamp* of
//!   all that could change its rows unseen, such as the attaching of a partition. A leaf is copied when
//!   it is new or its stamp has changed. The first snapshot is only the first case of that.
//! - **A broken connection loses no place.** The server sends a transaction again from its start, and
//!   the changes that have been passed on are skipped. A copy starts again by clearing its leaves.

mod copy;
mod feed;
mod follower;
#[cfg(test)]
mod fuzz_tests;
mod group;
mod login;
mod moved;
mod pgoutput;
mod planner;
mod queue;
mod rows;
mod slot;
mod socket;
mod source;
mod stamp;
mod stream;
mod table;
mod tuple;
mod watch;
mod wire;

pub(super) use slot::drop_slot;
pub use source::TableChanges;
