use std::any::Any;
use std::collections::BTreeMap;
use std::panic::Location;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::chunk::{Chunk, Wire};
use crate::connector::AnySource;
use crate::connector::engine::ErasedDelivery;
use crate::error::Result;
use crate::operator::{Operator, Setup};
use crate::shape::{Execution, OutputMode};
use crate::state::Meaning;

type MakeOperator = Arc<dyn Fn(&Setup) -> Box<dyn Operator> + Send + Sync>;
type Shared = Arc<dyn Any + Send + Sync>;

/// A table that rows are looked up in.
pub type Loaded = Arc<dyn Any + Send + Sync>;

/// One step of a logical plan. It is immutable, and bound to no run.
#[derive(Clone)]
pub struct Node {
    /// What sort of step it is. Derived names start with this.
    pub kind: &'static str,
    /// Its parameters, for `explain`.
    pub detail: String,
    /// The name that the user gave.
    pub name: Option<String>,
    /// What tells it from other steps after an edit.
    pub clues: Clues,
    /// The steps that feed it, by port.
    pub inputs: Vec<Arc<Node>>,
    /// What it does.
    pub body: Body,
    /// If its inputs come through an exchange, how each port's chunks are encoded.
    pub wires: Vec<Wire>,
    /// What it does to event time.
    pub time: TimeEffect,
    /// The meaning of its state, if it has any.
    pub meaning: Option<Meaning>,
    /// Whether it is a part of the step that it feeds, as users see it.
    pub helper: bool,
    /// Whether it needs each partition's rows in source order.
    pub ordered: bool,
    /// Whether its state can grow for ever, in a mode that evicts.
    pub unbounded: bool,
    /// Whether an aggregate lies here or upstream, so that it runs differently in each mode.
    pub by_mode: bool,
    /// Whether it is a part of the first aggregate on its way, whose modes can share one state.
    pub shares_modes: Option<Sharing>,
    /// Whether its rows have an event time.
    pub timed: bool,
    /// Why it cannot run, where only a run-time value shows that.
    pub fault: Option<String>,
    /// The only fields that the steps after it read.
    pub fields: Option<Vec<String>>,
    /// Where its late rows go.
    pub late: Option<Arc<Output>>,
    /// The table that it looks rows up in.
    pub table: Option<TableInput>,
    /// For a table's rows, how often a stream that joins them reads them again.
    pub refresh: Option<Duration>,
}

/// What is known of a step besides its name and the meaning of its state.
#[derive(Clone, Default)]
pub struct Clues {
    /// The names and words that the user says it had before.
    pub was: Vec<String>,
    /// The same for its aggregates, by their present names.
    pub aggregates_were: BTreeMap<String, Vec<String>>,
    /// What its closures compute, in words, by aspect.
    pub words: BTreeMap<String, String>,
    /// The names that the enums in its key are written under.
    pub key_variants: Vec<&'static str>,
    /// The name of its rows' type.
    pub rows: &'static str,
    /// The call that made it.
    pub site: Option<&'static Location<'static>>,
}

/// Which output modes one state of an aggregate can serve.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sharing {
    /// All of them, since it has no windows.
    AllModes,
    /// Append and update. Complete mode keeps the windows that those forget, and so has its own.
    EvictingModes,
}

/// What a [`Node`] does.
#[derive(Clone)]
pub enum Body {
    /// It reads a source, for the session given.
    Source(Arc<dyn AnySource>, Shared),
    /// It passes on the rows of all its inputs.
    Pass,
    /// It runs an operator on each worker.
    Operator(MakeOperator),
}

/// The table side of a join with a stream.
#[derive(Clone)]
pub struct TableInput {
    /// Gives the keyed rows.
    pub rows: Arc<Node>,
    /// Encodes them for other processes.
    pub wire: Wire,
    /// Builds the table of them.
    pub build: fn(Vec<Chunk>) -> Loaded,
}

/// What a step does to the watermark.
#[derive(Clone, Copy, Debug)]
pub enum TimeEffect {
    /// It passes on the least watermark of its inputs, this much later.
    Lag(i64),
    /// It declares one.
    Declare(WatermarkSpec),
    /// No watermark holds for its rows.
    Lose,
}

/// The parameters of a watermark, in microseconds.
#[derive(Clone, Copy, Debug)]
pub struct WatermarkSpec {
    /// How far it stays behind the greatest time.
    pub delay: i64,
    /// After this much silence it moves on by itself.
    pub idle_after: Option<i64>,
}

type MakeDelivery = Box<dyn FnOnce() -> Result<ErasedDelivery> + Send>;

/// A sink that is not yet part of a run.
pub struct Output {
    /// Taken by the query that starts with it.
    pub delivery: Mutex<Option<MakeDelivery>>,
    /// Why the sink cannot be written in a mode and under a trigger.
    pub refusal: fn(OutputMode, Execution) -> Option<&'static str>,
}

impl Output {
    /// Erases a sink.
    pub fn new<T, K: crate::connector::Sink<T>>(sink: K) -> Self {
        let make: MakeDelivery = Box::new(|| sink.delivery().map(crate::connector::engine::erase));
        let refusal = crate::rules::sink_refusal::<K::Modes, K::Triggers>;
        Self { delivery: Mutex::new(Some(make)), refusal }
    }
}

impl Node {
    pub(crate) fn new(kind: &'static str, inputs: Vec<Arc<Node>>, body: Body) -> Self {
        Self {
            kind,
            detail: String::new(),
            name: None,
            clues: Clues::default(),
            body,
            wires: Vec::new(),
            time: TimeEffect::Lag(0),
            meaning: None,
            helper: false,
            ordered: false,
            unbounded: false,
            by_mode: inputs.iter().any(|input| input.by_mode),
            shares_modes: None,
            timed: !inputs.is_empty() && inputs.iter().all(|input| input.timed),
            fault: None,
            fields: None,
            late: None,
            table: None,
            refresh: inputs.iter().filter_map(|input| input.refresh).min(),
            inputs,
        }
    }

    pub(crate) fn running<O: Operator + 'static>(
        kind: &'static str,
        inputs: Vec<Arc<Node>>,
        make: impl Fn(&Setup) -> O + Send + Sync + 'static,
    ) -> Self {
        Self::new(kind, inputs, Body::Operator(Arc::new(move |setup| Box::new(make(setup)))))
    }

    /// Makes it stateful, and shows the meaning as its parameters.
    pub(crate) fn meaning(self, aspects: Vec<(String, String)>) -> Self {
        let shown = aspects.iter().map(|(aspect, value)| format!("{aspect}: {value}"));
        let detail = shown.collect::<Vec<_>>().join("; ");
        Self { detail, meaning: Some(aspects.into_iter().collect()), ..self }
    }

    /// The greatest delay of the nearest watermarks upstream.
    pub(crate) fn delay(&self) -> i64 {
        match self.time {
            TimeEffect::Declare(spec) => spec.delay,
            _ => self.inputs.iter().map(|input| input.delay()).max().unwrap_or(0),
        }
    }

    /// The session of its first source.
    pub fn session(&self) -> &Shared {
        match &self.body {
            Body::Source(_, session) => session,
            _ => self.inputs[0].session(),
        }
    }
}
