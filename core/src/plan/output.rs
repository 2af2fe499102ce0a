use std::sync::Mutex;

use crate::connector::Sink;
use crate::connector::engine::{ErasedDelivery, erase};
use crate::error::Result;
use crate::rules::sink_refusal;
use crate::shape::{Execution, OutputMode};

type MakeDelivery = Box<dyn FnOnce() -> Result<ErasedDelivery> + Send>;

/// A sink that is not yet part of a run.
pub struct Output {
    /// Taken by the query that starts with it.
    pub delivery: Mutex<Option<MakeDelivery>>,
    /// Why the sink cannot be written in a mode and under a trigger.
    pub refusal: fn(OutputMode, Execution) -> Option<&'static str>,
}

impl Output {
    /// Erases a sink's types.
    pub fn new<T, K: Sink<T>>(sink: K) -> Self {
        let make: MakeDelivery = Box::new(|| sink.delivery().map(erase));
        Self { delivery: Mutex::new(Some(make)), refusal: sink_refusal::<K::Modes, K::Triggers> }
    }
}
