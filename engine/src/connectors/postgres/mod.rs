//! Postgres tables, as an exactly-once sink, as lookup tables and as streams of their changes. It needs
//! the feature `postgres`.
//!
//! Start from [`Postgres`], which says where the server is.
//!
//! ```no_run
//! use penstock::connectors::postgres::Postgres;
//! use penstock::prelude::*;
//!
//! #[derive(Clone, Serialize, Deserialize, Record)]
//! struct Sale { shop: String, cents: i64 }
//!
//! let db = Postgres::new("postgres://app@localhost/shop")?;
//! let session = Session::new()?;
//! let sales = session.read_stream().source(Files::json("in/")).load::<Sale>()?;
//! let writer = sales.write_stream().sink(db.append("sales").create_table());
//! writer.checkpoint_location("checkpoint/").start()?.await_termination()?;
//! # Ok::<(), penstock::Error>(())
//! ```

// | Where | Holds |
// | --- | --- |
// | `builder` | `Postgres`, from which a user makes sinks and sources |
// | `sink/` | Writing each epoch in one transaction, exactly once |
// | `source/` | Reading one snapshot of a table or a query |
// | `changes/` | Following tables, by logical replication |
// | `provider` | `format("postgres")` |
// | `server`, `connection_string`, `tls` | Where the server is, and how to reach it |
// | `connection`, `failure` | Blocking calls, and which of their failures are retried |
// | `catalog`, `types`, `name`, `time` | Column types, names and times, as both directions need them |
//
// Values travel in Postgres's text form in both directions. The server then does the parsing and
// the range checks, and enums, domains and the types of extensions need no code here.

mod builder;
mod catalog;
mod changes;
mod connection;
mod connection_string;
mod failure;
#[cfg(test)]
mod fuzz_tests;
mod name;
mod provider;
mod server;
mod sink;
mod source;
mod time;
mod tls;
mod types;

pub use builder::Postgres;
pub use changes::TableChanges;
pub(super) use provider::Provider as Format;
pub use sink::TableSink;
pub use source::TableSource;
pub use tls::SslMode;
