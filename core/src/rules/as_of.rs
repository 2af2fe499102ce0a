//! Which joins `as of` a time are possible.

use super::{CanOrderByTime, Decoy};
use crate::sealed::Sealed;
use crate::shape::{
    Allowed, Anti, Inner, Left, OutputFact, Semi, Static, Stream, TakenBack, Timed, Watermarked,
};

/// A join of this kind can give the rows of the shape `L` their versions from the shape `R`.
pub trait JoinsAsOf<L, R>: Sealed {}

impl<K: Sealed, L, R> JoinsAsOf<L, R> for K
where
    (K,): FindsVersions,
    (L, R): AsOfSides,
{
}

/// The kind keeps no rows but those of its left side.
#[diagnostic::on_unimplemented(
    message = "a join `as of` cannot keep the unmatched rows of its right side",
    label = "the right side holds versions, which are only looked up",
    note = "use `join`, `left join`, `semi join` or `anti join`"
)]
pub trait FindsVersions {}

/// The two shapes can be the sides of such a join.
#[diagnostic::on_unimplemented(
    message = "a table cannot be joined with a stream `as of` a time",
    label = "the left side is a table, and the right a stream",
    note = "read both with `read_stream()`, or both with `read()`"
)]
pub trait AsOfSides {}

/// The left rows have an event time.
#[diagnostic::on_unimplemented(
    message = "a join `as of` needs the rows' event time",
    label = "these rows have no event time",
    note = "add `watermark <time> delay <duration>;` or `event_time <time>;` before it"
)]
pub trait HasTime: Sealed {}

/// Rows with this time fact and this verdict on append mode are versions.
#[diagnostic::on_unimplemented(
    message = "the right side of `as of` needs a watermark, and rows that are final or those of a changing table",
    label = "nothing says which of its versions held at a time",
    note = "add `watermark <time> delay <duration>;` to it, before any `latest by`, and give any aggregate in it a window"
)]
pub trait AreVersions {}

meet!(FindsVersions: (Inner,), (Left,), (Semi,), (Anti,));
meet!(HasTime: Timed, Watermarked);
meet!(AreVersions: (Watermarked, Allowed), (Watermarked, TakenBack), (Timed, TakenBack));
meet!(AsOfSides: (Static, Static), (Static, Decoy));

impl<T: HasTime, S, O> AsOfSides for (Stream<T, S, O>, Static) {}
impl<T: CanOrderByTime, S, O, T2, S2, O2: OutputFact> AsOfSides
    for (Stream<T, S, O>, Stream<T2, S2, O2>)
where
    (T2, O2::Append): AreVersions,
{
}
