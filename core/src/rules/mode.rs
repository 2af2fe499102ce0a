//! Which output modes can write a stream.

use super::{RunsUnder, WritesTo};
use crate::sealed::Sealed;
use crate::shape::{
    Allowed, AnyMode, Append, Chained, Complete, Limited, Merged, MicroBatch, Mode, NoAggregate,
    NoWatermark, NoWindow, OuterJoin, OutputMode, Ranked, Sessions, Shape, Sorted, StreamJoin,
    Update, Verdict, Weakened,
};

/// The output mode can write a stream of shape `S`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an output mode",
    label = "expected `Append`, `Update` or `Complete`",
    note = "for a mode that is chosen at run time, pass `text.parse::<penstock::OutputMode>()?`"
)]
pub trait Emits<S>: Mode<Checked = Self> + WritesTo<AnyMode> + RunsUnder<MicroBatch> {}

// The last two bounds hold for every mode. As supertraits, they let a function that is generic in
// the mode start a query.
impl<M: Mode<Checked = M>, S: Shape> Emits<S> for M
where
    M::Verdict<S>: Passes,
    M::Checked: WritesTo<AnyMode> + RunsUnder<MicroBatch>,
{
}

/// The verdict lets its mode through.
#[diagnostic::on_unimplemented(
    message = "this output mode may not fit the stream, whose shape or mode is generic here",
    label = "some streams cannot be written in this mode",
    note = "leave the check to the caller with a bound such as `where Append: penstock::rules::Emits<S>`"
)]
pub trait Passes: Sealed {}

#[diagnostic::do_not_recommend]
impl Passes for Allowed {}

macro_rules! verdicts {
    ($($verdict:ident => $name:ident, $words:ident, $message:literal, $label:literal, $note:literal;)*) => {
        $(
            refusal!($name, $words, $message, $label, $note);
            impl Passes for $verdict where for<'a> $verdict: $name {}
        )*

        fn words<V: Verdict>() -> Option<&'static str> {
            use std::any::TypeId;
            let all = [$((TypeId::of::<$verdict>(), $words)),*];
            all.into_iter().find(|(id, _)| *id == TypeId::of::<V>()).map(|(_, words)| words)
        }
    };
}

verdicts! {
    NoWatermark => AppendNeedsWatermark, NO_WATERMARK,
    "append mode cannot emit a window without a watermark",
    "no watermark closes these windows",
    "add `watermark <time> delay <duration>;` before the window, or use `Update` mode";

    NoWindow => AppendNeedsWindow, NO_WINDOW,
    "append mode cannot emit a running total, which is never final",
    "an aggregate in this query has no window",
    "add a `watermark` and a `window` before the aggregate, or use `Update` or `Complete` mode";

    NoAggregate => CompleteNeedsAggregate, NO_AGGREGATE,
    "complete mode needs an aggregate",
    "it would have to keep every row for ever",
    "use `Append` mode, or add an `aggregate`";

    Sessions => SessionsCannotUpdate, SESSIONS,
    "update mode cannot emit session windows",
    "sessions merge, so an update could not name the rows that it replaces",
    "use `Append` mode with a watermark, or `Complete` mode";

    Chained => ChainNeedsAppend, CHAINED,
    "a stateful step can follow an aggregate only in append mode",
    "in this mode the aggregate's rows change, and the next step would take each version for a new row",
    "use `Append` mode, with a `watermark` and a `window` before the aggregate";

    Merged => UnionCannotComplete, MERGED,
    "complete mode cannot emit a union with an aggregate's rows",
    "the other rows would vanish at the next batch",
    "put the `union` before the aggregate, or use `Update` or `Append` mode";

    Sorted => SortNeedsComplete, SORTED,
    "`order by` needs complete mode",
    "a later row could sort before one already written",
    "use `Complete` mode, or `top N by ..` for the best rows of each window";

    Ranked => TopNeedsAppend, RANKED,
    "`top` needs append mode",
    "the best rows are known only once their window closes",
    "use `Append` mode, or `order by` and `limit` in `Complete` mode";

    Limited => LimitCannotUpdate, LIMITED,
    "update mode cannot have a `limit`",
    "each update of a row would count against the limit",
    "use `Append` or `Complete` mode, or remove the `limit`";

    StreamJoin => JoinCannotComplete, STREAM_JOIN,
    "complete mode cannot emit a join of two streams",
    "this query joins two streams",
    "use `Append` or `Update` mode";

    OuterJoin => OuterJoinNeedsAppend, OUTER_JOIN,
    "an outer or anti join of two streams needs append mode",
    "a row is known to have no match only once the watermark has passed it",
    "use `Append` mode";

    Weakened => ModeWasGivenUp, WEAKENED,
    "this stream's type does not allow this output mode",
    "the mode was given up by `weaken`",
    "use the mode that the type names: `Append` for `FinalRows`, `Update` for `UpdatingRows`";
}

/// Why `mode` cannot write a stream of shape `S`, in the compiler's words.
pub fn mode_refusal<S: Shape>(mode: OutputMode) -> Option<&'static str> {
    match mode {
        OutputMode::Append => words::<<Append as Mode>::Verdict<S>>(),
        OutputMode::Update => words::<<Update as Mode>::Verdict<S>>(),
        OutputMode::Complete => words::<<Complete as Mode>::Verdict<S>>(),
    }
}
