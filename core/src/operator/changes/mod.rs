//! The steps of a query in changes mode, which take rows back.
//!
//! A deletion travels as the row itself, in a chunk that [retracts](crate::chunk::Chunk::retracts).
//! Stateless steps need know nothing of that. The steps here keep three promises to each other:
//!
//! - **A tick's changes add up in any order.** A deletion can overtake its insertion on the way between
//!   workers, so a step nets what it gets, and acts only when a tick closes. Most wait for one that
//!   [applies changes](super::Closing::applies_changes). That is the same tick on every worker, so no
//!   step sees half of an update.
//! - **A deletion is the stored row,** with the time and origin that its insertion had. Where it matches
//!   nothing, a closure has given two answers for one row, and the query fails.
//! - **No change is late.** Where the watermark holds for a step's rows, it takes back none that the
//!   watermark has passed, so later steps can forget those. Elsewhere the plan gives them no watermark.
//!
//! Rows are held as [`Encoded`](crate::codec::Encoded) bytes. That gives them equality, and these steps are
//! compiled once and not for each row type.
//!
//! | File | Job |
//! | --- | --- |
//! | `incoming`, `outgoing`, `inner` | Net a tick's input, gather output by sign, and run another operator within a step |
//! | `latest`, `latest_history`, `edited` | `latest by`, its form for a join `as of` a time, and a table that a source edits |
//! | `united` | A union of such forms |
//! | `replacing` | An aggregate or `top` over rows that stay |
//! | `groups`, `folds`, `tree` | An aggregate, `top` or `distinct` over rows that change |
//! | `join`, `lookup` | A join of two streams, and of one with a table |
//! | `send`, `result`, `updates` | The last step before a sink, in changes mode and in update mode |

mod edited;
mod folds;
mod groups;
mod incoming;
mod inner;
mod join;
mod latest;
mod latest_history;
mod lookup;
mod outgoing;
mod replacing;
mod result;
mod send;
mod tree;
mod united;
mod updates;

pub(crate) use edited::{DecodeCells, EditedTable, SendEdits};
pub(crate) use folds::{ColumnFolds, FirstRow, Folds};
pub(crate) use groups::ChangingGroups;
pub(crate) use incoming::{EncodeKeyed, encode_keyed};
pub(crate) use join::{ChangingJoin, JoinRows};
pub(crate) use latest::{Latest, LatestRules};
pub(crate) use latest_history::LatestHistory;
pub(crate) use lookup::{LookupRows, Remembered, SendByRow};
pub(crate) use outgoing::{Decode, decode_rows};
pub(crate) use replacing::Replacing;
pub(crate) use result::Netted;
pub use result::saved_result;
pub(crate) use send::{Inserted, SendToResult};
pub(crate) use united::UnitedHistories;
pub(crate) use updates::{SendGroups, SendUpdates, Updates, stamps_of};
