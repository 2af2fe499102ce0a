//! Tests a query with no files, servers or sleeps.
//!
//! A [`TestQuery`] runs on the real engine, with its checkpoint in memory and a clock that stands
//! still. Nothing happens until [`step`](TestQuery::step) is called, so a test has one outcome.
//!
//! ```
//! use penstock::prelude::*;
//! use penstock::testing::{TestInput, TestQuery};
//!
//! let words = TestInput::<String>::new();
//! let mut test = TestQuery::start(|session| {
//!     let counts = stream_query! {
//!         from word in session.read(words);
//!         group by word;
//!         aggregate n = count();
//!         select (word, n);
//!     };
//!     Ok(counts.write_stream().output_mode(Update))
//! })?;
//!
//! test.add(words, ["to".into(), "to".into()]);
//! assert_eq!(test.step()?, [("to".into(), 2)]);
//! test.crash_and_restart()?;
//! test.add(words, ["to".into()]);
//! assert_eq!(test.step()?, [("to".into(), 3)]);
//! test.check_crashes()?;
//! # Ok::<(), penstock::Error>(())
//! ```

mod crash;
mod output;
mod playthrough;
mod query;
mod replay;
mod session;

pub use query::{TestQuery, TestQueryBuilder};
pub use session::{TestInput, TestOutput, TestSession};

pub use crate::clock::ManualClock;
