//! Spark Structured Streaming's model as a Rust library.
//!
//! Derive [`Record`](macro@Record) for your rows, write a [`stream_query!`] or chain the methods
//! of [`Dataset`], and start it with [`write_stream`](WriteStream::write_stream). What Spark
//! refuses when a query starts does not compile. The query runs inside your own program, exactly once.
//!
//! ```
//! use penstock::prelude::*;
//!
//! #[derive(Clone, Serialize, Deserialize, Record)]
//! struct Click { url: String, at: Timestamp }
//!
//! let session = Session::new()?;
//! let (input, output) = (MemoryStream::new(), MemorySink::new());
//! let clicks = session.read_stream().source(input.clone()).load::<Click>()?;
//!
//! let query = stream_query! {
//!     from c in clicks;
//!     watermark c.at delay 5s;
//!     window tumbling(1min);
//!     group by url = c.url;
//!     aggregate n = count();
//!     select (url, window.start.as_secs(), n);
//!     into output.clone();
//! }
//! .start()?;
//!
//! input.add([10, 20, 70].map(|s| Click { url: "/".into(), at: Timestamp::from_secs(s) }));
//! query.process_all_available()?;
//! assert_eq!(output.rows(), [("/".to_owned(), 0, 2)]);
//! # Ok::<(), penstock::Error>(())
//! ```

// Each module uses only those declared above it.
mod sealed {
    pub trait Sealed {}
}

#[cfg(test)]
mod fuzz;

mod activity;

mod clock;

mod io;

mod terminal;

mod cluster;

mod options;

mod config;

pub mod storage;

mod checkpoint;

mod spill;

pub mod monitor;

mod runtime;

pub mod format;

pub mod connectors;

mod trigger;

mod execution;

mod signals;

mod query;

mod manager;

mod session_state;

mod collect;

mod reader;

mod session;

mod writer;

pub mod inspect;

pub mod testing;

mod exports;

pub use exports::*;

#[cfg(doctest)]
mod manual;
