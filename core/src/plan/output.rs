use std::sync::{Arc, Mutex};

use crate::connector::engine::{ChangeRows, ErasedDelivery, erase};
use crate::connector::{ChangeSink, ErasedChanges, Sink};
use crate::error::Result;
use crate::record::Data;
use crate::rules::{SinkTriggers, sink_refusal};
use crate::sealed::Sealed;
use crate::shape::{AnyMode, ChangesOnly, Execution, OutputMode, Plain, Signed};

type MakeDelivery = Box<dyn FnOnce() -> Result<ErasedDelivery> + Send>;

/// A sink that is not yet part of a run.
pub struct Output {
    /// Taken by the query that starts with it.
    pub delivery: Mutex<Option<MakeDelivery>>,
    /// Why the sink cannot be written in a mode and under a trigger.
    pub refusal: fn(OutputMode, Execution) -> Option<&'static str>,
    /// Its rows, if it takes them as changes.
    pub changes: Option<ChangeRows>,
    /// The same sink as one that takes changes, if it deletes by key.
    pub(super) by_key: Option<Arc<Output>>,
}

impl Output {
    /// Erases a sink's types.
    pub fn new<T, K: Sink<T>>(sink: K) -> Self {
        // It is taken only for update and changes mode.
        let refusal =
            |_, execution| sink_refusal::<AnyMode, K::Triggers>(OutputMode::Update, execution);
        let by_key = sink.by_key().map(|changes| Arc::new(Self::of_changes(changes, refusal)));
        let make: MakeDelivery = Box::new(|| sink.delivery().map(erase));
        let refusal = sink_refusal::<K::Modes, K::Triggers>;
        Self { delivery: Mutex::new(Some(make)), refusal, changes: None, by_key }
    }

    fn of_changes(
        ErasedChanges { delivery, rows }: ErasedChanges,
        refusal: fn(OutputMode, Execution) -> Option<&'static str>,
    ) -> Self {
        let make: MakeDelivery = Box::new(|| delivery);
        Self { delivery: Mutex::new(Some(make)), refusal, changes: Some(rows), by_key: None }
    }
}

/// A mode that gives rows in this form can write rows of `T` to the sink `P`. That is a [`Sink`], or in
/// changes mode a [`ChangeSink`].
pub trait Accepts<T, P>: Sealed {
    /// The output modes that the sink then takes.
    type Modes;
    /// The triggers that it runs under.
    type Triggers: SinkTriggers;
    #[doc(hidden)]
    fn output(sink: P) -> Output;
}

impl<T, P: Sink<T>> Accepts<T, P> for Plain {
    type Modes = P::Modes;
    type Triggers = P::Triggers;

    fn output(sink: P) -> Output {
        Output::new(sink)
    }
}

impl<T: Data, P: ChangeSink<T>> Accepts<T, P> for Signed {
    type Modes = ChangesOnly;
    type Triggers = P::Triggers;

    fn output(sink: P) -> Output {
        let refusal = sink_refusal::<ChangesOnly, P::Triggers>;
        Output::of_changes(sink.change_delivery().into(), refusal)
    }
}
