//! The rows that `over` aggregates for each row.

use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use crate::shape::{Bounded, Unbounded};
use crate::time::{show, to_micros};

/// For each row, some rows of its key that end with it. `State` says whether a key is ever forgotten.
#[derive(Debug)]
pub struct Frame<State> {
    pub(crate) reach: FrameReach,
    state: PhantomData<State>,
}

impl<State> Clone for Frame<State> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<State> Copy for Frame<State> {}

/// How far back a frame goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FrameReach {
    /// In microseconds.
    Time(i64),
    Rows(u64),
    All,
}

/// The rows from `length` before a row's time to that time, both included. Rows of one time have one frame.
pub fn preceding(length: Duration) -> Frame<Bounded> {
    Frame { reach: FrameReach::Time(to_micros(length)), state: PhantomData }
}

/// A row, and the `rows` before it. Rows of one time are taken in the order of their arrival.
pub fn preceding_rows(rows: u64) -> Frame<Unbounded> {
    Frame { reach: FrameReach::Rows(rows), state: PhantomData }
}

/// All rows up to a row's time. Rows of one time have one frame.
pub fn preceding_all() -> Frame<Unbounded> {
    Frame { reach: FrameReach::All, state: PhantomData }
}

/// Checkpoints hold this text.
impl fmt::Display for FrameReach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Time(length) => write!(f, "preceding({})", show(*length)),
            Self::Rows(rows) => write!(f, "preceding({rows} rows)"),
            Self::All => f.write_str("preceding(all)"),
        }
    }
}
