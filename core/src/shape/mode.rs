//! Output modes and trigger kinds, as types and as values.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, ErrorKind};
use crate::sealed::Sealed;

/// An output mode chosen at run time. `start()` checks it as the compiler checks
/// [`Append`], [`Update`] and [`Complete`], and in the same words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OutputMode {
    /// See [`Append`].
    Append,
    /// See [`Update`].
    Update,
    /// See [`Complete`].
    Complete,
}

impl fmt::Display for OutputMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Append => "append",
            Self::Update => "update",
            Self::Complete => "complete",
        })
    }
}

impl FromStr for OutputMode {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut modes = [Self::Append, Self::Update, Self::Complete].into_iter();
        modes.find(|mode| text.eq_ignore_ascii_case(&mode.to_string())).ok_or_else(|| {
            let known = "the modes are append, update and complete";
            Error::new(ErrorKind::Query, format!("unknown output mode {text:?}: {known}"))
        })
    }
}

/// [`Append`], [`Update`], [`Complete`], or an [`OutputMode`] value.
pub trait Mode: Sealed + Copy + Into<OutputMode> + 'static {}

impl Sealed for OutputMode {}
impl Mode for OutputMode {}

macro_rules! modes {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        pub struct $name;

        impl Sealed for $name {}
        impl Mode for $name {}

        impl From<$name> for OutputMode {
            fn from(_: $name) -> Self {
                Self::$name
            }
        }
    )*};
}

modes! {
    /// The output mode that writes each row once, when it is final.
    Append;
    /// The output mode that writes every group that received a row in the batch.
    Update;
    /// The output mode that writes the whole result after every batch.
    Complete;
}

/// Which execution a trigger asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Execution {
    /// See [`MicroBatch`].
    MicroBatch,
    /// See [`Continuous`].
    Continuous,
    /// See [`RealTime`].
    RealTime,
}

markers! {
    /// The kind of the triggers that run a query batch by batch.
    MicroBatch;
    /// The kind of the trigger that passes rows on as they come, with no state.
    Continuous;
    /// The kind of the trigger that passes rows on as they come, and keeps keyed state.
    RealTime;
    /// A sink that takes append mode alone.
    AppendOnly;
    /// A sink that takes append and update mode.
    AppendOrUpdate;
    /// A sink that takes every output mode.
    AnyMode;
    /// A sink that runs under micro-batch triggers alone.
    MicroBatchOnly;
    /// A sink that runs under every trigger.
    AnyTrigger;
}
