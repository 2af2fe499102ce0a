//! Writes each epoch's rows exactly once. The engine hands them over after their commit, and they
//! go into the table in one transaction with a marker that holds the epoch's number.
//!
//! | File | Holds |
//! | --- | --- |
//! | `typed` | [`TableSink`], as a user builds it |
//! | `publisher` | The transaction of each epoch, and its retries |
//! | `changes` | An upsert that also deletes |
//! | `marker` | Which epoch was published last, and by which run |
//! | `table` | Finds, creates and checks the target |
//! | `row_groups` | Which rows can share a statement |
//! | `encode`, `literal` | From rows to the text of their columns |
//! | `statement` | `COPY`, an upsert or a `DELETE`, and the search for a row that the server rejects |
//! | `quarantine` | Where rejected rows go |

mod changes;
mod encode;
mod literal;
mod marker;
mod publisher;
mod quarantine;
mod row_groups;
mod statement;
mod table;
mod typed;

pub use typed::TableSink;
