//! Output modes and trigger kinds, as types and as values.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Allowed, NoAggregate, Origin, OutputFact, Shape, Verdict};
use crate::error::{Error, ErrorKind};
use crate::sealed::Sealed;

/// An output mode chosen at run time. `start()` checks it as the compiler checks
/// [`Append`], [`Update`], [`Complete`] and [`Changes`], and in the same words.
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
    /// See [`Changes`]. Of the built-in sinks, only an upsert into Postgres takes it as a value.
    Changes,
}

impl fmt::Display for OutputMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Append => "append",
            Self::Update => "update",
            Self::Complete => "complete",
            Self::Changes => "changes",
        })
    }
}

impl FromStr for OutputMode {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut modes = [Self::Append, Self::Update, Self::Complete, Self::Changes].into_iter();
        modes.find(|mode| text.eq_ignore_ascii_case(&mode.to_string())).ok_or_else(|| {
            let known = "the modes are append, update, complete and changes";
            Error::new(ErrorKind::Query, format!("unknown output mode {text:?}: {known}"))
        })
    }
}

/// [`Append`], [`Update`], [`Complete`], [`Changes`], or an [`OutputMode`] value.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an output mode",
    label = "expected `Append`, `Update`, `Complete` or `Changes`",
    note = "for a mode that is chosen at run time, pass `text.parse::<penstock::OutputMode>()?`"
)]
pub trait Mode: Sealed + Copy + Into<OutputMode> + 'static {
    /// Whether it can write a stream of shape `S`.
    #[doc(hidden)]
    type Verdict<S: Shape>: Verdict;
    /// `Self`. A writer's type holds this, so that what is no mode is refused only once.
    #[doc(hidden)]
    type Checked;
    /// What it gives a sink: [`Plain`] rows, or [`Signed`] ones.
    #[doc(hidden)]
    type Form;
}

impl Sealed for OutputMode {}

#[diagnostic::do_not_recommend]
impl Mode for OutputMode {
    type Verdict<S: Shape> = Allowed;
    type Checked = Self;
    type Form = Plain;
}

/// The verdict on complete mode, which also needs an aggregate upstream.
type CompleteOf<O> = <<O as OutputFact>::From as Origin>::IfAggregated<
    <O as OutputFact>::Complete,
    <<O as OutputFact>::Complete as Verdict>::And<NoAggregate>,
>;

/// The verdict on changes mode. The types of streams that only complete mode writes say nothing
/// of it, so their verdicts on the other modes decide.
type ChangesOf<O> = <<O as OutputFact>::Changes as Verdict>::And<
    <<O as OutputFact>::Append as Verdict>::IfAllowed<
        Allowed,
        <<O as OutputFact>::Update as Verdict>::OnChanges<<O as OutputFact>::Append>,
    >,
>;

macro_rules! modes {
    ($($(#[$doc:meta])* $name:ident: $verdict:ty, $form:ty;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        pub struct $name;

        impl Sealed for $name {}

        #[diagnostic::do_not_recommend]
        impl Mode for $name {
            type Verdict<S: Shape> = $verdict;
            type Checked = Self;
            type Form = $form;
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
    Append: <S::Output as OutputFact>::Append, Plain;
    /// The output mode that writes every group that received a row in the batch.
    Update: <S::Output as OutputFact>::Update, Plain;
    /// The output mode that writes the whole result after every batch.
    Complete: CompleteOf<S::Output>, Plain;
    /// The output mode that writes the rows which enter and leave the result, so that after each
    /// commit the sink holds the answer over the input so far.
    Changes: ChangesOf<S::Output>, Signed;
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
    /// A sink that has been given to a writer in changes mode.
    ChangesOnly;
    /// Rows as they are.
    Plain;
    /// Rows that enter or leave.
    Signed;
    /// A sink that runs under micro-batch triggers alone.
    MicroBatchOnly;
    /// A sink that runs under every trigger.
    AnyTrigger;
}
