//! The facts that a dataset's type holds about its rows.
//!
//! The traits here only compute: they are total, and refuse nothing. [`crate::rules`] refuses.
//! Where a step is refused, the facts after it are the most lenient ones, so that one mistake
//! gives one error.

mod after;
mod facts;
mod join;
mod mode;
mod output;

use std::marker::PhantomData;

pub use after::*;
pub use facts::*;
pub use join::*;
pub use mode::*;
pub use output::*;

use crate::sealed::Sealed;

/// The shape of a stream: what is known about its [time](TimeFact), its [state](StateFact) and
/// its [output](OutputFact).
///
/// ```
/// use penstock::prelude::*;
///
/// fn long_words(words: Dataset<String, Stream<Watermarked>>) -> Dataset<String, Stream<Watermarked>> {
///     words.filter(|word| word.len() > 8)
/// }
/// ```
#[derive(Debug)]
pub struct Stream<Time = Untimed, State = Stateless, Output = Rows>(
    PhantomData<(Time, State, Output)>,
);

/// The shape of a table: all its rows are there, so every step is allowed on it.
#[derive(Debug)]
pub enum Static {}

/// A [`Stream`] or [`Static`].
pub trait Shape: Sealed + Send + Sync + 'static {
    /// Whether rows have an event time and a watermark.
    type Time: TimeFact;
    /// Whether state is kept upstream, and whether it stops growing.
    type State: StateFact;
    /// Which output modes can write the rows.
    type Output: OutputFact;
    #[doc(hidden)]
    type With<T: TimeFact, S: StateFact, O: OutputFact>: Shape;
    #[doc(hidden)]
    type IfStream<A: Shape, B: Shape>: Shape;
    #[doc(hidden)]
    const STREAMING: bool;
}

impl<T, S, O> Sealed for Stream<T, S, O> {}

impl<Time: TimeFact, State: StateFact, Output: OutputFact> Shape for Stream<Time, State, Output> {
    type Time = Time;
    type State = State;
    type Output = Output;
    type With<T: TimeFact, S: StateFact, O: OutputFact> = Stream<T, S, O>;
    type IfStream<A: Shape, B: Shape> = A;
    const STREAMING: bool = true;
}

impl Sealed for Static {}

impl Shape for Static {
    type Time = Finite;
    type State = Stateless;
    type Output = Outlets<Whole>;
    type With<T: TimeFact, S: StateFact, O: OutputFact> = Static;
    type IfStream<A: Shape, B: Shape> = B;
    const STREAMING: bool = false;
}
