//! A query's nodes in running order, each with a name.
//!
//! A step that the user has not named is called after its kind and its number among the steps of
//! that kind, counted from the sources of the first output on. An edit can change such a name, so
//! a checkpoint files a step under an id, which the engine finds by what the step means.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::changes::{ChangingNodes, address};
use super::kind::Kind;
use super::meaning::Meaning;
use super::node::{Body, ModeUse, Node, TimeEffect, WatermarkSpec};
use super::output::Output;
use super::result::{netted, with_deletions};
use crate::error::{Error, ErrorKind, Result};
use crate::shape::OutputMode;
use crate::time::Boundaries;
use crate::window::WindowSpec;

/// A node as part of one query.
#[derive(Clone)]
pub struct Step {
    /// The node.
    pub node: Arc<Node>,
    /// Its name. A helper has the name of the step that it is a part of.
    pub name: String,
    /// What its state and offsets are stored under. That is its name, unless an edit has changed the name.
    pub id: String,
    /// The mode of the first output that it leads to.
    pub mode: OutputMode,
    /// For an aggregate, each further mode that it is written in, with the name that it would have
    /// as a step of its own. Format 1 has a second state under that name.
    pub other_modes: Vec<(OutputMode, String)>,
    /// Whether an edit has put it in update mode with windows open, which it must then write.
    pub owes_updates: bool,
    /// The steps that feed it, by port.
    pub inputs: Vec<usize>,
    /// The steps that it feeds, with the port.
    pub consumers: Vec<(usize, usize)>,
    /// The step that it is a part of, or itself.
    pub owner: usize,
    /// The most exchanges on any path to it.
    pub level: usize,
    /// The most watermarks on any path to it, not counting its own.
    pub depth: usize,
}

/// A sink as part of one query.
#[derive(Clone)]
pub struct SinkStep {
    /// Its name.
    pub name: String,
    /// What the checkpoint and the sink's target know it by. See [`Step::id`].
    pub id: String,
    /// The names that the user says it had before.
    pub was: Vec<String>,
    /// The step whose rows it takes, unless it takes bad rows.
    pub step: Option<usize>,
    /// Whether it takes that step's late rows, and not its results.
    pub late: bool,
    /// The output mode.
    pub mode: OutputMode,
    /// The sink, unless the rows are collected.
    pub output: Option<Arc<Output>>,
}

/// The steps of a query, each after its inputs, and its sinks.
#[derive(Clone, Default)]
pub struct Plan {
    /// The steps.
    pub steps: Vec<Step>,
    /// The sinks.
    pub sinks: Vec<SinkStep>,
    /// The step of each node's address, and of the mode for a node that runs once for each.
    seen: HashMap<(usize, Option<OutputMode>), usize>,
    changing: ChangingNodes,
    /// The first copy that a history has made of each node, by the node's address. Later joins share it.
    histories: HashMap<usize, Arc<Node>>,
    /// How many names have been made of each word.
    counted: HashMap<&'static str, usize>,
}

impl SinkStep {
    fn new(
        name: String,
        step: Option<usize>,
        mode: OutputMode,
        output: Option<Arc<Output>>,
    ) -> Self {
        Self { id: name.clone(), name, was: Vec::new(), step, late: false, mode, output }
    }
}

impl Plan {
    /// Adds the steps that `node` needs, and a sink for its rows.
    pub fn add_output(&mut self, node: &Arc<Node>, mode: OutputMode, output: Option<Arc<Output>>) {
        let is_updated = mode == OutputMode::Update && node.depends_on_mode();
        let by_key = output.as_ref().and_then(|output| output.by_key.clone());
        let output = by_key.filter(|_| is_updated || mode == OutputMode::Changes).or(output);
        let step = Some(match output.as_ref().and_then(|output| output.changes.as_ref()) {
            Some(rows) if is_updated => self.add(&Arc::new(with_deletions(node, rows)), mode),
            Some(rows) => {
                // The steps that are left as they were give final rows, as they do in append mode.
                let last = netted(self.changing.of(node), rows);
                self.add(&Arc::new(last), OutputMode::Append)
            }
            None => self.add(node, mode),
        });
        let name = self.next_name("sink");
        self.sinks.push(SinkStep::new(name, step, mode, output));
    }

    /// Adds the sink for bad rows.
    pub fn add_dead_letters(&mut self, output: Arc<Output>) {
        let (name, mode) = ("dead-letters".to_owned(), OutputMode::Append);
        self.sinks.push(SinkStep::new(name, None, mode, Some(output)));
    }

    fn next_name(&mut self, kind: &'static str) -> String {
        let count = self.counted.entry(kind).or_default();
        *count += 1;
        format!("{kind}-{}", *count - 1)
    }

    /// `again` says that the node is in the plan already, for another mode.
    fn name_of(&mut self, node: &Node, mode: OutputMode, again: bool) -> String {
        match &node.label.name {
            _ if node.is_helper() => String::new(),
            Some(name) if again && node.is_changing => format!("{name}-changes"),
            Some(name) if again => format!("{name}-{mode}"),
            Some(name) => name.clone(),
            None => self.next_name(node.kind.word()),
        }
    }

    /// The steps after an aggregate run once for each mode that it is written in.
    fn add(&mut self, node: &Arc<Node>, mode: OutputMode) -> usize {
        let node = &match &node.history_of {
            Some(of) => self.histories.entry(address(of)).or_insert_with(|| node.clone()).clone(),
            None => node.clone(),
        };
        let address = address(node);
        let own_mode = match node.modes {
            ModeUse::None | ModeUse::AllShare => None,
            ModeUse::EvictingShare => Some(mode).filter(|mode| *mode == OutputMode::Complete),
            ModeUse::Each => Some(mode),
        };
        let identity = (address, own_mode);
        if let Some(&index) = self.seen.get(&identity) {
            if node.depends_on_mode() && !self.steps[index].modes().any(|known| known == mode) {
                let name = self.name_of(node, mode, true);
                self.steps[index].other_modes.push((mode, name));
            }
            return index;
        }
        // The types have seen to the left side of a join `as of` a time, but not to its versions.
        let mode_of =
            |port| if node.kind == Kind::AsOf && port == 1 { OutputMode::Append } else { mode };
        let inputs = node.inputs.iter().enumerate();
        let inputs: Vec<_> = inputs.map(|(port, input)| self.add(input, mode_of(port))).collect();
        let original = self.changing.original(address);
        let again = self.seen.keys().any(|(other, _)| self.changing.original(*other) == original);
        let index = self.steps.len();
        let upstream = |of: fn(&Step) -> usize| inputs.iter().map(|&i| of(&self.steps[i])).max();
        let level = upstream(|step| step.level).unwrap_or(0) + usize::from(node.exchange.is_some());
        let declares = |step: &Step| step.depth + usize::from(step.watermark().is_some());
        let depth = upstream(declares).unwrap_or(0);
        let name = self.name_of(node, mode, again);
        for (port, &input) in inputs.iter().enumerate() {
            self.steps[input].consumers.push((index, port));
        }
        self.steps.push(Step {
            node: node.clone(),
            id: name.clone(),
            name,
            mode,
            other_modes: Vec::new(),
            owes_updates: false,
            inputs,
            consumers: Vec::new(),
            owner: index,
            level,
            depth,
        });
        self.seen.insert(identity, index);
        if !self.steps[index].node.is_helper() {
            self.adopt_helpers(index, again);
        }
        index
    }

    /// Gives the helpers before a step its name, and adds their sinks for late rows, once.
    fn adopt_helpers(&mut self, owner: usize, again: bool) {
        let name = self.steps[owner].name.clone();
        for (port, mut index) in self.steps[owner].inputs.clone().into_iter().enumerate() {
            while self.steps[index].node.is_helper() && self.steps[index].owner == index {
                let step = &mut self.steps[index];
                (step.owner, step.name) = (owner, name.clone());
                let (late, input) = (step.node.late().cloned(), step.inputs[0]);
                match late {
                    Some(output) if again => self.take_over_late_rows(index, &output),
                    Some(output) => {
                        let name = format!("{name}-late{}", if port == 0 { "" } else { "-right" });
                        let sink =
                            SinkStep::new(name, Some(index), OutputMode::Append, Some(output));
                        self.sinks.push(SinkStep { late: true, ..sink });
                    }
                    None => {}
                }
                index = input;
            }
        }
    }

    /// Has the helper `step` feed `output`, if the step's earlier form is one for which no row is late.
    fn take_over_late_rows(&mut self, step: usize, output: &Arc<Output>) {
        for sink in &mut self.sinks {
            let finds_none = |at: usize| {
                let owner = &self.steps[self.steps[at].owner];
                owner.keeps_closed_windows() || !owner.node.inputs_have_watermark()
            };
            if sink.output.as_ref().is_some_and(|own| Arc::ptr_eq(own, output))
                && sink.step.is_some_and(finds_none)
            {
                sink.step = Some(step);
            }
        }
    }

    /// Refuses what only run-time values show to be wrong.
    pub fn check(&self) -> Result<()> {
        let mut names = HashSet::new();
        for Step { node, name, .. } in self.steps.iter().filter(|step| !step.node.is_helper()) {
            let plain = |c: char| c.is_alphanumeric() || "-_. ".contains(c);
            let fault = match &node.fault {
                Some(fault) => fault,
                None if name.is_empty() || !name.chars().all(plain) => {
                    "a name is made of letters, digits, spaces, `-`, `_` and `.`"
                }
                None if !names.insert(name) => "two steps of the query have this name",
                None => continue,
            };
            return Err(Error::new(ErrorKind::Query, format!("step `{name}`: {fault}")));
        }
        Ok(())
    }

    /// Whether two steps are one step of the query, in the forms that two modes or a history give it.
    pub fn are_forms_of_one(&self, a: usize, b: usize) -> bool {
        let [a, b] = [a, b].map(|at| {
            let node = &self.steps[at].node;
            self.changing.original(address(node.history_of.as_ref().unwrap_or(node)))
        });
        a == b
    }

    /// The stateful steps whose changes reach `step` through stateless ones alone.
    pub fn changing_inputs(&self, step: usize) -> Vec<usize> {
        let changing =
            self.steps[step].inputs.iter().filter(|at| self.steps[**at].node.is_changing);
        let nearest = |&at: &usize| match self.steps[at].has_state() {
            true => vec![at],
            false => self.changing_inputs(at),
        };
        changing.flat_map(nearest).collect()
    }

    /// The steps that make calls, by index.
    pub fn calls(&self) -> impl Iterator<Item = (usize, &Step)> {
        self.steps.iter().enumerate().filter(|(_, step)| step.node.kind == Kind::Call)
    }

    /// The steps whose state can grow for ever.
    pub fn unbounded(&self) -> impl Iterator<Item = &Step> {
        let grows = |step: &Step| step.node.state.as_ref().is_some_and(|state| state.unbounded);
        self.steps.iter().filter(move |step| grows(step) || step.keeps_closed_windows())
    }

    /// The watermark of each step's input, given what each watermark step declares, by its index.
    pub fn watermarks(&self, boundaries: Boundaries, declared: impl Fn(usize) -> i64) -> Vec<i64> {
        let (mut inputs, mut outputs) = (Vec::new(), Vec::<i64>::new());
        for (index, step) in self.steps.iter().enumerate() {
            let input = step.inputs.iter().map(|&index| outputs[index]).min().unwrap_or(i64::MIN);
            // A row dated at the watermark would extend a session that ends there. Under any
            // boundaries, an earlier step may still make such a row.
            let has_sessions = matches!(step.windows(), Some(WindowSpec::Sessions { .. }));
            let waits = (boundaries.tie > 0 || step.level > 1) && has_sessions && input != i64::MAX;
            let input = input.saturating_sub(i64::from(waits));
            // `arrival_time` gives no row a time that its own watermark has passed.
            let is_by_clock = step.watermark().is_some_and(|spec| spec.by_clock);
            inputs.push(if is_by_clock { declared(index) } else { input });
            outputs.push(match step.node.time.effect {
                TimeEffect::Lag(_) if input == i64::MAX => input,
                TimeEffect::Lag(lag) => input.saturating_sub(lag),
                TimeEffect::Declare(_) => declared(index),
                TimeEffect::Lose => i64::MIN,
            });
        }
        // Both sides of a join are late by the watermark of the join as a whole.
        self.steps.iter().map(|step| inputs[step.owner]).collect()
    }

    /// The fields of a step's rows that the query reads, if it is known to read no others.
    pub fn used_fields(&self, step: usize) -> Option<Vec<&str>> {
        if self.sinks.iter().any(|sink| sink.step == Some(step)) {
            return None;
        }
        let fields = |&(next, _): &(usize, usize)| match &self.steps[next].node.body {
            Body::Fields(fields) => Some(fields),
            _ => None,
        };
        let hints = self.steps[step].consumers.iter().map(fields);
        Some(hints.collect::<Option<Vec<_>>>()?.into_iter().flatten().map(String::as_str).collect())
    }

    /// The steps whose rows can reach `step`, and itself.
    pub fn upstream_of(&self, step: usize) -> impl Iterator<Item = usize> + use<> {
        let mut reaches = vec![false; step + 1];
        reaches[step] = true;
        for index in (0..=step).rev() {
            if reaches[index] {
                self.steps[index].inputs.iter().for_each(|&input| reaches[input] = true);
            }
        }
        (0..=step).filter(move |&index| reaches[index])
    }

    /// The sources among those.
    pub fn sources_of(&self, step: usize) -> Vec<usize> {
        self.upstream_of(step).filter(|&index| self.steps[index].is_source()).collect()
    }
}

impl Step {
    /// The modes that it is written in.
    pub fn modes(&self) -> impl Iterator<Item = OutputMode> {
        [self.mode].into_iter().chain(self.other_modes.iter().map(|(mode, _)| *mode))
    }

    /// Whether it reads a source.
    pub fn is_source(&self) -> bool {
        matches!(self.node.body, Body::Source { .. })
    }

    /// Whether it is an aggregate over windows in complete mode, which evicts none.
    pub fn keeps_closed_windows(&self) -> bool {
        self.mode == OutputMode::Complete && self.windows().is_some()
    }

    /// The windows of an aggregate.
    pub fn windows(&self) -> Option<&WindowSpec> {
        self.node.state.as_ref()?.meaning.aggregates()?.windows.as_ref()
    }

    /// Whether it has offsets or state in the checkpoint.
    pub fn has_state(&self) -> bool {
        self.node.state.is_some()
    }

    /// What those mean, in its mode.
    pub fn meaning(&self) -> Option<Meaning> {
        let mut meaning = self.node.state.as_ref()?.meaning.clone();
        if let Meaning::Aggregate(aggregates) | Meaning::Top(aggregates) = &mut meaning {
            aggregates.keeps_closed_windows = self.keeps_closed_windows();
        }
        Some(meaning)
    }

    /// The watermark that it declares.
    pub fn watermark(&self) -> Option<WatermarkSpec> {
        match self.node.time.effect {
            TimeEffect::Declare(spec) => Some(spec),
            _ => None,
        }
    }
}
