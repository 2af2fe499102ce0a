//! Output modes and trigger kinds, as types and as values.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Allowed, NoAggregate, Origin, OutputFact, Shape, Verdict};
use crate::error::{Error, ErrorKind};
use crate::sealed::Sealed;

/// An output mode chosen at run time. `start()` checks it as the compiler checks
/// [`Append`], [`Update`] and [`Complete`], and in the same words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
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
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an output mode",
    label = "expected `Append`, `Update` or `Complete`",
    note = "for a mode that is chosen at run time, pass `text.parse::<penstock::OutputMode>()?`"
)]
pub trait Mode: Sealed + Copy + Into<OutputMode> + 'static {
    /// Whether it can write a stream of shape `S`.
    #[doc(hidden)]
    type Verdict<S: Shape>: Verdict;
    /// `Self`. A writer's type holds this, so that what is no mode is refused only once.
    #[doc(hidden)]
    type Checked;
}

impl Sealed for OutputMode {}

#[diagnostic::do_not_recommend]
impl Mode for OutputMode {
    type Verdict<S: Shape> = Allowed;
    type Checked = Self;
}

/// The verdict on complete mode, which also needs an aggregate upstream.
type CompleteOf<O> = <<O as OutputFact>::From as Origin>::IfAggregated<
    <O as OutputFact>::Complete,
    <<O as OutputFact>::Complete as Verdict>::And<NoAggregate>,
>;

macro_rules! modes {
    ($($(#[$doc:meta])* $name:ident: $verdict:ty;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        pub struct $name;

        impl Sealed for $name {}

        #[diagnostic::do_not_recommend]
        impl Mode for $name {
            type Verdict<S: Shape> = $verdict;
            type Checked = Self;
        }

        impl From<$name> for OutputMode {
            fn from(_: $name) -> Self {
                Self::$name
            }
        }
    )*};
}

modes! {
    /// The output mode that writes each row once, when it is final.
    Append: <S::Output as OutputFact>::Append;
    /// The output mode that writes every group that received a row in the batch.
    Update: <S::Output as OutputFact>::Update;
    /// The output mode that writes the whole result after every batch.
    Complete: CompleteOf<S::Output>;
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
    /// A sink that takes append, update and complete mode.
    AnyMode;
    /// A sink that runs under micro-batch triggers alone.
    MicroBatchOnly;
    /// A sink that runs under every trigger.
    AnyTrigger;
}
