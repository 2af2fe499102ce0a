//! Postgres tables, as an exactly-once sink and as lookup tables. It needs the feature `postgres`.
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

// Values travel in Postgres's text form in both directions. The server then does the parsing and
// the range checks, and enums, domains and the types of extensions need no code here.
mod catalog;
mod decode;
mod encode;
mod fault;
mod format;
mod link;
mod literal;
mod marker;
mod name;
mod publisher;
mod quarantine;
mod renames;
mod runs;
mod scan;
mod server;
mod sink;
mod source;
mod table;
mod time;
mod tls;
mod types;
mod url;
mod write;

pub(super) use format::Format;
pub use server::Postgres;
pub use sink::TableSink;
pub use source::TableSource;
pub use tls::SslMode;
