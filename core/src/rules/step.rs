//! Which steps a stream allows.

use super::Decoy;
use crate::sealed::Sealed;
use crate::shape::{
    Aggregated, Allowed, Bounded, Chained, Finite, Limited, Merged, NoWatermark, NoWindow,
    OuterJoin, Outlets, Ranked, Raw, Sessions, Sorted, Stateless, Static, Stream, StreamJoin,
    TakenBack, Timed, Unbounded, Untimed, Watermarked, Weakened, Whole,
};

/// Declares a rule that the listed facts meet.
macro_rules! rule {
    ($name:ident: $($fact:ty),+; $message:literal, $label:literal, $note:literal) => {
        #[doc = concat!("Unless this is met, ", $message, ".")]
        #[diagnostic::on_unimplemented(message = $message, label = $label, note = $note)]
        pub trait $name: Sealed {}

        $(#[diagnostic::do_not_recommend] impl $name for $fact {})+
    };
}

rule!(CanWatermark: Untimed, Timed, Finite;
    "this stream already has a watermark",
    "a second watermark",
    "a watermark holds through `select`, joins and `process`: remove this one, or use `event_time` for rows that change");

rule!(CanWindow: Timed, Watermarked, Finite;
    "a window needs the rows' event time",
    "these rows have no event time",
    "add `watermark <time> delay <duration>;` before it, or `event_time <time>;` if its windows need never close");

rule!(CanForgetKeys: Watermarked, Finite;
    "`distinct .. within` needs a watermark",
    "no watermark says when a key may be forgotten",
    "add `watermark <time> delay <duration>;` before it, or drop `within` to remember every key");

// `CanWindow` has already refused `Untimed`.
rule!(CanRank: Watermarked, Finite, Untimed;
    "`top` needs a watermark",
    "no watermark closes these windows",
    "add `watermark <time> delay <duration>;` before the window");

rule!(CanSetEventTimers: Watermarked, Finite;
    "event-time timers need a watermark",
    "no watermark would fire this processor's timers",
    "add `watermark <time> delay <duration>;` before `process`, or use `ClockTimers`");

rule!(CanOrderByTime: Watermarked, Finite;
    "`over`, `as of` and `in time order` need a watermark",
    "nothing says when the rows before a time have all come",
    "add `watermark <time> delay <duration>;` before it, or `arrival_time;` to go by the clock");

rule!(CanSort: Aggregated, Whole;
    "a stream cannot be sorted unless it is aggregated",
    "more rows may always come",
    "put `order by` after an `aggregate` and use `Complete` mode, or use `top N by ..` in a window");

rule!(CanCollect: Static;
    "a stream cannot be collected, because it has no end",
    "this is a stream",
    "use `.write_stream()` with a `MemorySink`, or read the input as a table with `session.read()`");

/// Unless this is met, a table cannot be written as a stream.
#[diagnostic::on_unimplemented(
    message = "a table cannot be written as a stream",
    label = "this dataset was read with `read()`, or its type hides its shape",
    note = "use `.collect()` for a table's rows, or read the input with `session.read_stream()`",
    note = "a generic shape or `impl Shape` may be a table's: name it, as in `Stream<Watermarked, Bounded, FinalRows>`"
)]
pub trait CanStream: Sealed {}

#[diagnostic::do_not_recommend]
impl<T, S, O> CanStream for Stream<T, S, O> {}

/// Unless this is met, a stream and a table cannot be merged.
#[diagnostic::on_unimplemented(
    message = "a stream and a table cannot be merged by `union`",
    label = "one side is a stream and the other a table",
    note = "read both with `read_stream()`, or use `join` to look rows up in the table"
)]
pub trait CanUnion<R>: Sealed {}

#[diagnostic::do_not_recommend]
impl<T, S, O, T2, S2, O2> CanUnion<Stream<T2, S2, O2>> for Stream<T, S, O> {}
#[diagnostic::do_not_recommend]
impl CanUnion<Static> for Static {}
#[diagnostic::do_not_recommend]
impl<S: Sealed> CanUnion<Decoy> for S {}

/// Everything that `To` promises holds for this shape or fact too.
#[diagnostic::on_unimplemented(
    message = "`weaken` cannot turn `{Self}` into `{To}`",
    label = "the new type would promise more than this stream keeps",
    note = "facts weaken from `Watermarked` to `Timed` to `Untimed`, from `Stateless` to `Bounded` to `Unbounded`, and by giving up output modes"
)]
pub trait Implies<To>: Sealed {}

#[diagnostic::do_not_recommend]
impl<T: Implies<T2>, S: Implies<S2>, O: Implies<O2>, T2, S2, O2> Implies<Stream<T2, S2, O2>>
    for Stream<T, S, O>
{
}

#[diagnostic::do_not_recommend]
impl<F, A: Implies<A2>, U: Implies<U2>, C: Implies<C2>, A2, U2, C2> Implies<Outlets<F, A2, U2, C2>>
    for Outlets<F, A, U, C>
{
}

// Complete mode needs an aggregate, so a `Raw` stream may pass for aggregated only without it.
#[diagnostic::do_not_recommend]
impl<A: Implies<A2>, U: Implies<U2>, C, A2, U2> Implies<Outlets<Aggregated, A2, U2, Weakened>>
    for Outlets<Raw, A, U, C>
{
}

#[diagnostic::do_not_recommend]
impl<A: Implies<A2>, U: Implies<U2>, C, A2, U2> Implies<Outlets<Aggregated, A2, U2, TakenBack>>
    for Outlets<Raw, A, U, C>
{
}

macro_rules! implies {
    ($($($from:ty),+ => $to:tt;)*) => {$($(implies!(@each $from => $to);)+)*};
    (@each $from:ty => [$($to:ty),+]) => {$(#[diagnostic::do_not_recommend] impl Implies<$to> for $from {})+};
}

macro_rules! reasons_imply {
    ($($reason:ident),+) => {
        implies!($($reason => [$reason, Weakened, TakenBack]; Allowed => [$reason];)+);
    };
}

implies! {
    Watermarked => [Watermarked, Timed, Untimed];
    Timed => [Timed, Untimed];
    Untimed => [Untimed];
    Stateless => [Stateless, Bounded, Unbounded];
    Bounded => [Bounded, Unbounded];
    Unbounded => [Unbounded];
    Allowed => [Allowed, Weakened, Limited, TakenBack];
    Limited => [Limited];
    Weakened => [Weakened, TakenBack];
    TakenBack => [TakenBack];
}

reasons_imply!(
    NoWatermark,
    NoWindow,
    Sessions,
    Chained,
    Merged,
    Sorted,
    Ranked,
    StreamJoin,
    OuterJoin
);
