//! Which joins are possible.

use super::Decoy;
use crate::codec::OwnedKey;
use crate::sealed::Sealed;
use crate::shape::{
    Anti, AnyTime, Full, InRange, InWindow, Inner, JoinKind, Left, Right, Semi, Static, Stream,
    Timed, Watermarked,
};

/// A join of this kind, with the bound `B`, can have the shapes `L` and `R` as its sides.
pub trait Joins<L, R, B>: Sealed {}

impl<K: JoinKind, B> Joins<Static, Static, B> for K {}
impl<K: JoinKind, T, S, O, B: TableBound> Joins<Stream<T, S, O>, Static, B> for K where
    (K, Static): LooksUpRight
{
}
impl<K: JoinKind, T, S, O, B: TableBound> Joins<Static, Stream<T, S, O>, B> for K where
    (Static, K): LooksUpLeft
{
}
impl<K: JoinsStreams<B, T, T2>, T, S, O, T2, S2, O2, B>
    Joins<Stream<T, S, O>, Stream<T2, S2, O2>, B> for K
{
}

/// The kind keeps no unmatched rows of a table on its right.
#[diagnostic::on_unimplemented(
    message = "a join with a stream cannot keep the unmatched rows of a table",
    label = "a match for any row of the table may still come",
    note = "use `join`, `left join`, `semi join` or `anti join`"
)]
pub trait LooksUpRight {}

/// The kind keeps no rows of a table on its left but those in pairs.
#[diagnostic::on_unimplemented(
    message = "a join with a stream cannot keep the unmatched rows of a table",
    label = "the table is on the side that this join preserves",
    note = "start the query `from` the stream and join the table to it, or use `join` or `right join`"
)]
pub trait LooksUpLeft {}

/// The bound makes sense with a table.
#[diagnostic::on_unimplemented(
    message = "a join with a table cannot have `within`",
    label = "a table's rows are there at all times",
    note = "compare times in the join's `if` instead"
)]
pub trait TableBound: Sealed {}

/// Two streams with the time facts `L` and `R` can be joined so.
pub trait JoinsStreams<B, L, R>: Sealed {}

/// Both streams have event time.
#[diagnostic::on_unimplemented(
    message = "a join `within` a time needs event time on both streams",
    label = "one of these streams has no event time",
    note = "add `watermark <time> delay <duration>;` to each stream"
)]
pub trait BothTimed {}

/// Both streams have a watermark.
#[diagnostic::on_unimplemented(
    message = "an outer, semi or anti join of two streams needs a watermark on both",
    label = "one of these streams has no watermark",
    note = "add `watermark <time> delay <duration>;` to each stream"
)]
pub trait BothWatermarked {}

meet!(TableBound: AnyTime);
meet!(LooksUpRight: (Inner, Static), (Left, Static), (Semi, Static), (Anti, Static));
meet!(LooksUpLeft: (Static, Inner), (Static, Right));
meet!(BothTimed: (Timed, Timed), (Timed, Watermarked), (Watermarked, Timed), (Watermarked, Watermarked));
meet!(BothWatermarked: (Watermarked, Watermarked));

impl<L, R> JoinsStreams<AnyTime, L, R> for Inner {}
impl<L, R> JoinsStreams<InRange, L, R> for Inner where (L, R): BothTimed {}
impl<L, R> JoinsStreams<InWindow, L, R> for Inner where (L, R): BothTimed {}

macro_rules! preserving {
    ($($kind:ty),+) => {$(
        impl<L, R> JoinsStreams<AnyTime, L, R> for $kind {}
        impl<L, R> JoinsStreams<InRange, L, R> for $kind where (L, R): BothWatermarked {}
        impl<L, R> JoinsStreams<InWindow, L, R> for $kind where (L, R): BothWatermarked {}
    )+};
}

preserving!(Left, Right, Full, Semi, Anti);

/// The crate's own seal cannot be given to every key, since users' types are keys too.
mod sealed {
    pub trait Sealed<R> {}

    impl<K: super::OwnedKey> Sealed<K> for K {}
    impl<K: super::OwnedKey> Sealed<super::Decoy> for K {}
}

/// The two sides of a join have the same key.
#[diagnostic::on_unimplemented(
    message = "the two sides of this join have different keys: `{Self}` and `{R}`",
    label = "these keys can never be equal",
    note = "convert one side, as in `i64::from(a.id) == b.id`; `Option` and the kind of string may differ"
)]
pub trait SameKey<R>: sealed::Sealed<R> {}

#[diagnostic::do_not_recommend]
impl<K: OwnedKey> SameKey<K> for K {}
#[diagnostic::do_not_recommend]
impl<K: OwnedKey> SameKey<Decoy> for K {}
