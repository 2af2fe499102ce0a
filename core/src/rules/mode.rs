//! Which output modes can write a stream.

use super::{RunsUnder, WritesTo};
use crate::sealed::Sealed;
use crate::shape::{
    Allowed, AnyMode, Append, Chained, Changes, Complete, IntoArrivalOrder, IntoCall, IntoLimit,
    IntoProcess, IntoSessions, IntoTimeOrder, Limited, Merged, MicroBatch, Mode, NoAggregate,
    NoWatermark, NoWindow, OuterJoin, OutputMode, Plain, Ranked, Sessions, Shape, Sorted,
    StreamJoin, TakenBack, Update, Verdict, Weakened,
};

/// The output mode can write a stream of shape `S`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an output mode",
    label = "expected `Append`, `Update`, `Complete` or `Changes`",
    note = "for a mode that is chosen at run time, pass `text.parse::<penstock::OutputMode>()?`"
)]
pub trait CanWrite<S>: Mode<Checked = Self> + RunsUnder<MicroBatch> {}

// The last bound holds for every mode. As a supertrait, it lets a function that is generic in the
// mode start a query.
impl<M: Mode<Checked = M>, S: Shape> CanWrite<S> for M
where
    M::Verdict<S>: Passes,
    M::Checked: RunsUnder<MicroBatch>,
{
}

/// The same, for a mode that gives a sink plain rows: any but [`Changes`].
pub trait Emits<S>: CanWrite<S> + Mode<Form = Plain> + WritesTo<AnyMode> {}

impl<M: CanWrite<S> + Mode<Form = Plain> + WritesTo<AnyMode>, S> Emits<S> for M {}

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

        /// Why the verdict refuses its mode, if it does.
        pub(crate) fn words<V: Verdict>() -> Option<&'static str> {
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
    "add a `watermark` and a `window` before the aggregate, or use `Changes` mode, or `Update` or `Complete` mode if the aggregate is the last stateful step";

    NoAggregate => CompleteNeedsAggregate, NO_AGGREGATE,
    "complete mode needs an aggregate",
    "it would have to keep every row for ever",
    "use `Append` mode, or add an `aggregate`";

    Sessions => SessionsCannotUpdate, SESSIONS,
    "update mode cannot emit session windows",
    "sessions merge, so an update could not name the rows that it replaces",
    "use `Append` mode with a watermark, or `Complete` mode";

    Chained => ChainNeedsAppend, CHAINED,
    "a stateful step can follow an aggregate only in append or changes mode",
    "in this mode the aggregate's rows change, and the next step would take each version for a new row",
    "use `Changes` mode, or `Append` mode with a `watermark` and a `window` before the aggregate";

    Merged => UnionCannotComplete, MERGED,
    "complete mode cannot emit a union with an aggregate's rows",
    "the other rows would vanish at the next batch",
    "put the `union` before the aggregate, or use `Update` or `Append` mode";

    Sorted => SortNeedsComplete, SORTED,
    "`order by` needs complete mode",
    "a later row could sort before one already written",
    "use `Complete` mode, or `top N by ..` for the best rows of each window or, in `Changes` mode, of all time";

    Ranked => TopNeedsAppend, RANKED,
    "`top` needs append or changes mode",
    "the best rows are known only once their window closes",
    "use `Append` or `Changes` mode, or `order by` and `limit` in `Complete` mode";

    Limited => LimitCannotUpdate, LIMITED,
    "update mode cannot have a `limit`",
    "each update of a row would count against the limit",
    "use `Append` or `Complete` mode, or remove the `limit`";

    StreamJoin => JoinCannotComplete, STREAM_JOIN,
    "complete mode cannot emit a join of two streams",
    "this query joins two streams",
    "use `Append` or `Update` mode";

    OuterJoin => OuterJoinNeedsAppend, OUTER_JOIN,
    "an outer or anti join of two streams needs append or changes mode",
    "a row is known to have no match only once the watermark has passed it",
    "use `Append` or `Changes` mode";

    TakenBack => NeedsChanges, TAKEN_BACK,
    "this output mode cannot take a row back",
    "rows change in a table that is followed, and after `latest by`, a `top` with no window, and an outer, semi or anti join with no `within`",
    "use `Changes` mode, or give the `top` a window, or the join a `within` and watermarks";

    IntoProcess => ProcessCannotRetract, INTO_PROCESS,
    "`process` cannot take a row back",
    "the rows before it change, and a processor would take each version for a new row",
    "put `process` before the step that makes them change, or give that step a watermark and a window";

    IntoSessions => SessionsCannotRetract, INTO_SESSIONS,
    "session windows cannot take a row back",
    "in changes mode they need final rows and a watermark",
    "put the sessions before the step that makes rows change, with a `watermark`, or use `tumbling` windows";

    IntoLimit => LimitCannotRetract, INTO_LIMIT,
    "`limit` cannot take a row back",
    "the rows of this query change",
    "use `top N by ..`, which replaces a row that leaves";

    IntoArrivalOrder => ArrivalOrderCannotRetract, INTO_ARRIVAL_ORDER,
    "`latest by` and `distinct .. within` cannot take a row back",
    "they go by the order in which rows arrive, and the rows before them change",
    "use `top 1 by .. per ..` to pick a row for each key, or `distinct` with no `within`";

    IntoTimeOrder => TimeOrderCannotRetract, INTO_TIME_ORDER,
    "`over`, `arrival_time` and the left side of `as of` cannot take a row back",
    "the rows before them change, and what they make of a row is final",
    "put the step before the one that makes rows change, or give that one a watermark and a window";

    IntoCall => CallCannotRetract, INTO_CALL,
    "a call cannot take a row back",
    "the rows before this `.await` change, and a second call could give another answer",
    "make the call before the step that makes rows change, or in a sink";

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
        OutputMode::Changes => words::<<Changes as Mode>::Verdict<S>>(),
    }
}
