//! Which triggers and sinks fit a stream and its mode.

use std::any::TypeId;

use super::CanWrite;
use crate::sealed::Sealed;
use crate::shape::{
    Allowed, AnyMode, AnyTrigger, Append, AppendOnly, AppendOrUpdate, Bounded, Changes,
    ChangesOnly, Complete, Continuous, Execution, MicroBatch, MicroBatchOnly, Mode, OutputFact,
    OutputMode, Plain, RealTime, Shape, Stateless, Update, Verdict,
};

/// The kind of a trigger: [`MicroBatch`], [`Continuous`] or [`RealTime`].
pub trait TriggerKind: Sealed + 'static {
    #[doc(hidden)]
    const EXECUTION: Execution;
    /// The state of `S`, if this kind minds state.
    #[doc(hidden)]
    type State<S: Shape>;
    /// Whether `S` has a `limit`, if this kind minds one.
    #[doc(hidden)]
    type Limit<S: Shape>;
}

impl TriggerKind for MicroBatch {
    const EXECUTION: Execution = Execution::MicroBatch;
    type State<S: Shape> = Stateless;
    type Limit<S: Shape> = Allowed;
}

impl TriggerKind for Continuous {
    const EXECUTION: Execution = Execution::Continuous;
    type State<S: Shape> = S::State;
    type Limit<S: Shape> = Allowed;
}

impl TriggerKind for RealTime {
    const EXECUTION: Execution = Execution::RealTime;
    type State<S: Shape> = Stateless;
    type Limit<S: Shape> = <<S::Output as OutputFact>::Update as Verdict>::LimitOr<Allowed>;
}

/// The trigger kind can run a stream of shape `S`.
pub trait Runs<S>: TriggerKind {}

impl<K: TriggerKind, S: Shape> Runs<S> for K
where
    K::State<S>: KeepsNoState,
    K::Limit<S>: HasNoLimit,
{
}

/// Unless this is met, the continuous trigger cannot run a stateful query.
#[diagnostic::on_unimplemented(
    message = "the continuous trigger cannot run a stateful query",
    label = "this query aggregates, joins streams, takes rows back or keeps other state",
    note = "use `Trigger::real_time`, which runs keyed state at low latency"
)]
pub trait KeepsNoState: Sealed {}

#[diagnostic::do_not_recommend]
impl KeepsNoState for Stateless {}

/// Unless this is met, the real-time trigger cannot run a `limit`.
#[diagnostic::on_unimplemented(
    message = "the real-time trigger cannot run a `limit`",
    label = "without batches, rows have no order across partitions",
    note = "use `Trigger::processing_time`, or remove the `limit`"
)]
pub trait HasNoLimit: Sealed {}

#[diagnostic::do_not_recommend]
impl HasNoLimit for Allowed {}

/// Unless this is met, a query's state can grow for ever.
#[diagnostic::on_unimplemented(
    message = "this query's state can grow for ever",
    label = "bounded state is required here",
    note = "give each aggregate a watermark and a window, each `distinct` and join of streams a `within`, and each processor timers"
)]
pub trait HasBoundedState: Sealed {}

#[diagnostic::do_not_recommend]
impl HasBoundedState for Stateless {}
#[diagnostic::do_not_recommend]
impl HasBoundedState for Bounded {}

markers! {
    /// The mode of a writer that has not been given one: append.
    DefaultMode;
}

/// A [`Mode`], or [`DefaultMode`].
pub trait WriterMode: Sealed {
    #[doc(hidden)]
    type Mode;
    /// The mode that is still to be checked. A given mode was checked when it was given.
    #[doc(hidden)]
    type Unchecked;
    #[doc(hidden)]
    type Form;
}

impl WriterMode for DefaultMode {
    type Mode = Append;
    type Unchecked = Append;
    type Form = Plain;
}

impl<M: Mode> WriterMode for M {
    type Mode = M;
    type Unchecked = OutputMode;
    type Form = M::Form;
}

/// A writer's mode, given or not, fits the shape `S`.
pub trait Starts<S>: WriterMode {}

impl<M: WriterMode<Unchecked: CanWrite<S>>, S> Starts<S> for M {}

refusal!(
    CompleteNeedsBatches,
    COMPLETE_NEEDS_BATCHES,
    "complete mode needs a micro-batch trigger",
    "the whole result would be written again for every row",
    "use `Update` mode, or `Trigger::processing_time`"
);

refusal!(
    SinkOnlyAppends,
    SINK_ONLY_APPENDS,
    "this sink takes only append mode",
    "it cannot replace rows that it has written",
    "use `Append` mode, with a watermark and a window before any aggregate, or another sink"
);

refusal!(
    SinkCannotComplete,
    SINK_CANNOT_COMPLETE,
    "this sink does not take complete mode",
    "it cannot replace its whole content",
    "use `Append` or `Update` mode, or another sink"
);

refusal!(
    SinkCameFirst,
    "changes mode needs a typed sink that is given after the mode",
    "this sink expects plain rows, and changes mode gives deletions too",
    "call `.output_mode(Changes)` and then `.sink(..)`; a format that is chosen by name takes no changes"
);

const SINK_CANNOT_RETRACT: &str = "this sink takes plain rows, and cannot take one back: call \
    `.output_mode(Changes)` and then `.sink(..)`, with a typed sink that takes changes";

refusal!(
    SinkNeedsBatches,
    SINK_NEEDS_BATCHES,
    "this sink needs a micro-batch trigger",
    "a continuous or real-time trigger makes no batches to hand it",
    "use `Trigger::processing_time`, or a sink that takes rows one by one, such as `foreach`"
);

/// The mode can be written under the trigger kind `K`.
pub trait RunsUnder<K>: Sealed {}

impl<K> RunsUnder<K> for Append {}
impl<K> RunsUnder<K> for Update {}
impl<K> RunsUnder<K> for Changes {}
impl<K> RunsUnder<K> for OutputMode {}
impl<K: WritesWholeResults> RunsUnder<K> for Complete {}

/// The trigger kind can write in complete mode.
pub trait WritesWholeResults: Sealed {}

impl WritesWholeResults for MicroBatch {}
// Complete mode needs an aggregate, for which this trigger has been refused already.
impl WritesWholeResults for Continuous {}
impl WritesWholeResults for RealTime where for<'a> RealTime: CompleteNeedsBatches {}

/// The output modes that a sink takes: [`AppendOnly`], [`AppendOrUpdate`] or [`AnyMode`].
pub trait SinkModes: Sealed + 'static {
    #[doc(hidden)]
    fn refusal(mode: OutputMode) -> Option<&'static str>;
}

impl SinkModes for AppendOnly {
    fn refusal(mode: OutputMode) -> Option<&'static str> {
        (mode != OutputMode::Append).then_some(SINK_ONLY_APPENDS)
    }
}

impl SinkModes for AppendOrUpdate {
    fn refusal(mode: OutputMode) -> Option<&'static str> {
        (mode == OutputMode::Complete).then_some(SINK_CANNOT_COMPLETE)
    }
}

impl SinkModes for AnyMode {
    fn refusal(_: OutputMode) -> Option<&'static str> {
        None
    }
}

impl SinkModes for ChangesOnly {
    fn refusal(mode: OutputMode) -> Option<&'static str> {
        (mode != OutputMode::Changes).then_some("this sink was given to a writer in changes mode")
    }
}

/// The mode is one of a sink's `Modes`.
pub trait WritesTo<Modes>: Sealed {}

impl<Modes> WritesTo<Modes> for Append {}
impl<Modes> WritesTo<Modes> for OutputMode {}
impl WritesTo<AnyMode> for Update {}
impl WritesTo<AnyMode> for Complete {}
impl WritesTo<AppendOrUpdate> for Update {}
impl WritesTo<AppendOnly> for Update where for<'a> Update: SinkOnlyAppends {}
impl WritesTo<AppendOnly> for Complete where for<'a> Complete: SinkOnlyAppends {}
impl WritesTo<AppendOrUpdate> for Complete where for<'a> Complete: SinkCannotComplete {}

impl WritesTo<ChangesOnly> for Changes {}
impl WritesTo<AnyMode> for Changes where for<'a> Changes: SinkCameFirst {}
impl WritesTo<AppendOnly> for Changes where for<'a> Changes: SinkCameFirst {}
impl WritesTo<AppendOrUpdate> for Changes where for<'a> Changes: SinkCameFirst {}

/// The triggers that a sink runs under: [`MicroBatchOnly`] or [`AnyTrigger`].
pub trait SinkTriggers: Sealed + 'static {}

impl SinkTriggers for MicroBatchOnly {}
impl SinkTriggers for AnyTrigger {}

/// The trigger kind is one of a sink's `Triggers`.
pub trait Feeds<Triggers>: Sealed {}

impl<K: TriggerKind> Feeds<AnyTrigger> for K {}
impl Feeds<MicroBatchOnly> for MicroBatch {}
impl Feeds<MicroBatchOnly> for Continuous where for<'a> Continuous: SinkNeedsBatches {}
impl Feeds<MicroBatchOnly> for RealTime where for<'a> RealTime: SinkNeedsBatches {}

/// Why a sink cannot be written so, in the compiler's words.
pub fn sink_refusal<Modes: SinkModes, Triggers: SinkTriggers>(
    mode: OutputMode,
    execution: Execution,
) -> Option<&'static str> {
    let unbatched = execution != Execution::MicroBatch;
    if unbatched && mode == OutputMode::Complete {
        Some(COMPLETE_NEEDS_BATCHES)
    } else if unbatched && TypeId::of::<Triggers>() == TypeId::of::<MicroBatchOnly>() {
        Some(SINK_NEEDS_BATCHES)
    } else if mode == OutputMode::Changes && TypeId::of::<Modes>() != TypeId::of::<ChangesOnly>() {
        Some(SINK_CANNOT_RETRACT)
    } else {
        Modes::refusal(mode)
    }
}
