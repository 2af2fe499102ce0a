//! One step of a logical plan, in parts that each answer one question about it.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use super::kind::Kind;
use super::label::Label;
use super::meaning::Meaning;
use super::output::Output;
use crate::chunk::{Chunk, Stamp, Wire};
use crate::connector::AnySource;
use crate::operator::{MakeBoard, MakeOperator, Operator, Setup, TableBuilder};

/// The engine's session, which this crate only carries.
type AnySession = Arc<dyn Any + Send + Sync>;

/// A table that rows are looked up in.
pub type Loaded = Arc<dyn Any + Send + Sync>;

/// One step of a logical plan. It is immutable, and bound to no run.
#[derive(Clone)]
pub struct Node {
    /// What sort of step it is.
    pub kind: Kind,
    /// What it is called and known by.
    pub label: Label,
    /// The steps that feed it, by port.
    pub inputs: Vec<Arc<Node>>,
    /// How their rows reach it, if they must first go to the workers of their keys.
    pub exchange: Option<Exchange>,
    /// What it does.
    pub body: Body,
    /// What it keeps in the checkpoint.
    pub state: Option<State>,
    /// What it does to event time.
    pub time: Timing,
    /// How it depends on the output mode.
    pub modes: ModeUse,
    /// Why it cannot run, where only a run-time value shows that.
    pub fault: Option<String>,
    /// For a table's rows, how often a stream that joins them reads them again.
    pub refresh: Option<Duration>,
    /// For a sort, what an aggregate before it can rank its keys with.
    pub board: Option<MakeBoard>,
    /// For a `limit`, its number of rows.
    pub limit: Option<u64>,
    /// Whether it takes rows back.
    pub is_changing: bool,
    /// What becomes of it in changes mode.
    pub(crate) in_changes: InChanges,
    /// What becomes of it in a [history](super::with_history), if that is more than a copy.
    pub(crate) in_history: Option<ToChanges>,
    /// For a step of a history, the step that it is a copy of.
    pub(crate) history_of: Option<Arc<Node>>,
    /// For a processor, the keyed rows of the table that it starts from if the checkpoint does not know it.
    pub first_state: Option<Arc<Node>>,
    /// For an aggregate, how to read the stamps of its rows.
    pub(crate) stamps: Option<fn(&Chunk) -> Vec<Stamp>>,
}

/// Turns a copy of a step, whose inputs are already in changes mode, into what it is there.
pub(crate) type ToChanges = Arc<dyn Fn(Node) -> Node + Send + Sync>;

/// What becomes of a step in changes mode.
#[derive(Clone)]
pub(crate) enum InChanges {
    /// It treats a deletion as any other row.
    Passes,
    /// It takes final rows, as append mode gives them. If its input has none, this says why not.
    NeedsFinalRows(Option<&'static str>),
    /// It has a form of its own.
    Becomes(ToChanges),
}

/// What a [`Node`] does.
#[derive(Clone)]
pub enum Body {
    /// It reads a source.
    Source {
        /// The source.
        source: Arc<dyn AnySource>,
        /// The session that loaded it.
        session: AnySession,
    },
    /// It passes on the rows of all its inputs.
    Pass,
    /// It passes on its input, of which later steps read only these fields.
    Fields(Vec<String>),
    /// It runs an operator on each worker.
    Operator {
        /// Makes one worker's operator.
        make: MakeOperator,
        /// The table that the operator looks rows up in.
        table: Option<TableInput>,
        /// Where the operator's late rows go.
        late: Option<Arc<Output>>,
    },
}

/// The table side of a join with a stream.
#[derive(Clone)]
pub struct TableInput {
    /// Gives the keyed rows.
    pub rows: Arc<Node>,
    /// Encodes them for other processes.
    pub wire: Wire,
    /// Starts to build the table of them.
    pub builder: fn() -> Box<dyn TableBuilder>,
}

/// How rows get to the workers of their keys.
#[derive(Clone)]
pub struct Exchange {
    /// How each port's chunks are encoded for another process.
    pub wires: Vec<Wire>,
    /// Whether the step needs each partition's rows in source order.
    pub ordered: bool,
    /// Whether it needs to know, for each split, how early the input after that split can be.
    pub needs_holds: bool,
}

/// What a source or a stateful step keeps.
#[derive(Clone)]
pub struct State {
    /// What that means.
    pub meaning: Meaning,
    /// The names that the enums in its key are written under.
    pub key_variants: Vec<&'static str>,
    /// Whether it can grow for ever, in a mode that evicts.
    pub unbounded: bool,
}

/// What a step does to event time.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// Whether its rows have an event time.
    pub timed: bool,
    /// What it does to the watermark.
    pub effect: TimeEffect,
}

/// What a step does to the watermark.
#[derive(Clone, Copy, Debug)]
pub enum TimeEffect {
    /// It passes on the least watermark of its inputs, less this many microseconds.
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
    /// It follows the clock, and not its rows.
    pub by_clock: bool,
}

/// How many times a step runs, in a query that has outputs in several modes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ModeUse {
    /// Once. No aggregate lies here or upstream, so its rows are the same in every mode.
    None,
    /// Once, and it emits for each mode. It is the first aggregate on its way, and has no windows.
    AllShare,
    /// Once for append and update mode, and once for complete mode, which keeps the windows that
    /// those forget. It is the first aggregate on its way.
    EvictingShare,
    /// Once for each mode, since it follows an aggregate.
    Each,
}

impl Exchange {
    pub(crate) fn new(wires: Vec<Wire>) -> Self {
        Self { wires, ordered: false, needs_holds: false }
    }

    pub(crate) fn in_source_order(wires: Vec<Wire>) -> Self {
        Self { ordered: true, ..Self::new(wires) }
    }
}

impl State {
    pub(crate) fn bounded(meaning: Meaning) -> Self {
        Self { meaning, key_variants: Vec::new(), unbounded: false }
    }
}

impl Body {
    /// A body that only runs the operators that `make` gives.
    pub(crate) fn running<O: Operator + 'static>(
        make: impl Fn(&Setup) -> O + Send + Sync + 'static,
    ) -> Self {
        Self::running_with(None, None, make)
    }

    pub(crate) fn running_with<O: Operator + 'static>(
        table: Option<TableInput>,
        late: Option<Arc<Output>>,
        make: impl Fn(&Setup) -> O + Send + Sync + 'static,
    ) -> Self {
        Self::Operator { make: Arc::new(move |setup| Box::new(make(setup))), table, late }
    }
}

impl Node {
    /// A stateless step that leaves event time as it is.
    pub(crate) fn new(kind: Kind, inputs: Vec<Arc<Node>>, body: Body) -> Self {
        let timed = !inputs.is_empty() && inputs.iter().all(|input| input.time.timed);
        let follows_aggregate = inputs.iter().any(|input| input.depends_on_mode());
        Self {
            kind,
            label: Label::default(),
            exchange: None,
            body,
            state: None,
            time: Timing { timed, effect: TimeEffect::Lag(0) },
            modes: if follows_aggregate { ModeUse::Each } else { ModeUse::None },
            fault: None,
            board: None,
            limit: None,
            is_changing: inputs.iter().any(|input| input.is_changing),
            in_changes: InChanges::Passes,
            in_history: None,
            history_of: None,
            first_state: None,
            stamps: None,
            refresh: inputs.iter().filter_map(|input| input.refresh).min(),
            inputs,
        }
    }

    /// A step that keeps `state` after an exchange, and shows its meaning as its parameters.
    pub(crate) fn stateful(
        state: State,
        inputs: Vec<Arc<Node>>,
        exchange: Exchange,
        body: Body,
    ) -> Self {
        let node = Self::new(state.meaning.kind(), inputs, body).with_detail(&state.meaning);
        Self { state: Some(state), exchange: Some(exchange), ..node }
    }

    pub(crate) fn with_detail(mut self, detail: impl ToString) -> Self {
        self.label.detail = detail.to_string();
        self
    }

    /// Gives it a fault, unless it has one.
    pub(crate) fn or_fault(self, fault: Option<String>) -> Self {
        Self { fault: self.fault.or(fault), ..self }
    }

    /// Gives it a form of its own in changes mode.
    pub(crate) fn in_changes(self, to: impl Fn(Self) -> Self + Send + Sync + 'static) -> Self {
        Self { in_changes: InChanges::Becomes(Arc::new(to)), ..self }
    }

    /// Gives it a form of its own in a history.
    pub(crate) fn in_history(self, to: impl Fn(Self) -> Self + Send + Sync + 'static) -> Self {
        Self { in_history: Some(Arc::new(to)), ..self }
    }

    /// Says that it can take no row back, and why its input must, if it does.
    pub(crate) fn needing_final_rows(self, refusal: Option<&'static str>) -> Self {
        Self { in_changes: InChanges::NeedsFinalRows(refusal), ..self }
    }

    /// Whether any of its inputs takes rows back.
    pub fn takes_changes(&self) -> bool {
        self.inputs.iter().any(|input| input.is_changing)
    }

    /// Whether a watermark holds for its rows.
    pub(crate) fn has_watermark(&self) -> bool {
        match self.time.effect {
            TimeEffect::Lag(_) => self.inputs_have_watermark(),
            TimeEffect::Declare(_) => true,
            TimeEffect::Lose => false,
        }
    }

    pub(crate) fn inputs_have_watermark(&self) -> bool {
        !self.inputs.is_empty() && self.inputs.iter().all(|input| input.has_watermark())
    }

    /// Whether it is a part of the step that it feeds, as users see it.
    pub fn is_helper(&self) -> bool {
        matches!(self.kind, Kind::Fields | Kind::Keys | Kind::Send) && self.label.name.is_none()
    }

    /// Whether an aggregate lies here or upstream, so that its rows depend on the output mode.
    pub fn depends_on_mode(&self) -> bool {
        self.modes != ModeUse::None
    }

    /// Whether it needs each partition's rows in source order.
    pub fn needs_source_order(&self) -> bool {
        self.exchange.as_ref().is_some_and(|exchange| exchange.ordered)
    }

    /// How the chunks for one of its ports are encoded.
    pub fn wire(&self, port: usize) -> Wire {
        self.exchange.as_ref().expect("chunks are sent only to a step with an exchange").wires[port]
    }

    /// The table that it looks rows up in.
    pub fn table(&self) -> Option<&TableInput> {
        match &self.body {
            Body::Operator { table, .. } => table.as_ref(),
            _ => None,
        }
    }

    /// Where its late rows go.
    pub(crate) fn late(&self) -> Option<&Arc<Output>> {
        match &self.body {
            Body::Operator { late, .. } => late.as_ref(),
            _ => None,
        }
    }

    /// The greatest delay of the nearest watermarks upstream.
    pub(crate) fn delay(&self) -> i64 {
        match self.time.effect {
            TimeEffect::Declare(spec) => spec.delay,
            _ => self.inputs.iter().map(|input| input.delay()).max().unwrap_or(0),
        }
    }

    /// The delay of its rows' watermark, if they come from one source and have kept its order and
    /// their time. A row then shows that no later row of its input is more than that delay before it.
    pub(crate) fn delay_in_source_order(&self) -> Option<i64> {
        let upstream =
            || std::iter::successors(Some(self), |node| node.inputs.first().map(|input| &**input));
        let keeps_order = |node: &Self| {
            use Kind::{
                Call, Distinct, EventTime, Fields, Keys, Limit, Lookup, Map, Send, Source,
                Watermark,
            };
            [Source, Fields, Map, Call, Lookup, Keys, Send, Distinct, Limit, Watermark, EventTime]
                .contains(&node.kind)
        };
        let timing =
            upstream().find(|node| matches!(node.kind, Kind::Watermark | Kind::EventTime))?;
        let follows_rows =
            matches!(timing.time.effect, TimeEffect::Declare(spec) if !spec.by_clock);
        (follows_rows && upstream().all(keeps_order)).then(|| timing.delay())
    }

    /// The session of its first source.
    pub fn session(&self) -> &AnySession {
        match &self.body {
            Body::Source { session, .. } => session,
            _ => self.inputs[0].session(),
        }
    }
}
