//! What is known of a source, a stateful step or an output, to find it again after an edit.

use std::collections::{BTreeMap, BTreeSet};

use penstock_core::codec::hash_key;
use penstock_core::connector::Description;
use penstock_core::plan::{Body, Plan, Step};
use penstock_core::record::without_paths;
use penstock_core::state::Meaning;
use serde::{Deserialize, Serialize};

/// The aspects of a step's words that an edit may change. They only tell steps apart.
const HINTS: [&str; 2] = ["clauses", "processor"];

/// The aspect of a step that gives rows their time. It has no state, so the steps after it answer for it.
const EVENT_TIME: &str = "event time";

/// The start of the aspect that names a processor, which a step's own name overrules.
const PROCESSOR: &str = "the processor";

/// What a commit records of each, beside a step's [`Meaning`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Identity {
    /// As `explain()` shows it.
    pub name: String,
    /// Its place in the plan, which decides only between those that one call has made.
    pub index: usize,
    /// Whether the user chose that name.
    pub named: bool,
    pub was: Vec<String>,
    pub aggregates_were: BTreeMap<String, Vec<String>>,
    /// The kind of step or connector. An output's also says whether it takes late or bad rows.
    pub kind: String,
    /// Where it reads or writes.
    pub place: String,
    /// The type of its rows.
    pub rows: String,
    /// For a step, the ids of the sources of each input. For an output, the ids or names of the
    /// nearest steps that have one.
    pub inputs: Vec<BTreeSet<String>>,
    pub modes: BTreeSet<String>,
    /// What its closures compute, by aspect.
    pub words: BTreeMap<String, String>,
    /// The words for the event time of its rows, by the id of their source.
    pub times: BTreeMap<String, String>,
    /// The names that the enums in its key are written under.
    pub key_variants: BTreeSet<String>,
    /// Whether an output keeps rows in its own target until they are published.
    pub stages: bool,
    /// The rest are hashes, since they are only compared: of the clauses that lead to it, of the
    /// places that it writes to, of each thing that it feeds, and of the calls that made it and its inputs.
    pub clauses: u64,
    pub targets: BTreeSet<u64>,
    pub feeds: BTreeSet<u64>,
    pub site: u64,
}

/// A sink of a plan, once it has been taken from there.
pub(crate) struct Output {
    pub description: Description,
    /// See [`Identity::stages`].
    pub stages: bool,
}

fn hash(value: &impl Serialize) -> u64 {
    hash_key(&serde_json::to_vec(value).expect("text and lists of it can be written"))
}

/// The meaning of a source's offsets or of a step's state.
pub(super) fn meaning(step: &Step) -> Option<Meaning> {
    let mut meaning = step.node.meaning.clone()?;
    meaning.insert("step".to_owned(), step.node.kind.to_owned());
    if step.keeps_closed_windows() {
        meaning.insert("mode".to_owned(), "complete".to_owned());
    }
    Some(meaning)
}

fn sites_up_to(plan: &Plan, at: usize) -> u64 {
    let sites = plan.upstream_of(at).filter_map(|at| plan.steps[at].node.clues.site);
    hash(&sites.map(ToString::to_string).collect::<BTreeSet<_>>())
}

fn clauses_up_to(plan: &Plan, at: usize) -> u64 {
    let words = plan.upstream_of(at).map(|at| &plan.steps[at].node.clues.words);
    hash(
        &words
            .flat_map(|words| HINTS.map(|aspect| words.get(aspect)))
            .flatten()
            .collect::<BTreeSet<_>>(),
    )
}

fn times_up_to(plan: &Plan, at: usize) -> BTreeMap<String, String> {
    let mut times = BTreeMap::new();
    // Earlier steps come first, so the time that holds is the last.
    for step in plan.upstream_of(at) {
        if let Some(time) = plan.steps[step].node.clues.words.get(EVENT_TIME) {
            let sources = plan.sources_of(step).into_iter();
            times.extend(sources.map(|source| (plan.steps[source].id.clone(), time.clone())));
        }
    }
    times
}

fn rows_of(plan: &Plan, at: usize) -> String {
    without_paths(plan.steps[at].node.clues.rows)
}

fn is_fed_by(plan: &Plan, step: usize, feeder: usize) -> bool {
    plan.upstream_of(step).any(|upstream| upstream == feeder)
}

/// The outputs that a step feeds, of those that have a place.
fn targets(plan: &Plan, outputs: &[Output], at: usize) -> BTreeSet<u64> {
    let is_fed = |step| is_fed_by(plan, step, at);
    let fed = plan.sinks.iter().zip(outputs).filter(|(sink, _)| sink.step.is_some_and(is_fed));
    let placed = fed.map(|(_, output)| &output.description).filter(|fed| !fed.place.is_empty());
    placed.map(|fed| hash(&(&fed.kind, &fed.place))).collect()
}

/// The kinds of output that a step feeds and, for a source, the stateful steps. For a step those would only
/// say where it stands among its like, which is what an edit changes.
fn feeds(plan: &Plan, outputs: &[Output], at: usize) -> BTreeSet<u64> {
    let is_fed = |step| is_fed_by(plan, step, at);
    let mut all = BTreeSet::new();
    for (sink, Output { description, .. }) in plan.sinks.iter().zip(outputs) {
        if let Some(step) = sink.step.filter(|step| is_fed(*step)) {
            all.insert(hash(&description.kind));
            all.insert(hash(&(&description.kind, sink.mode.to_string(), rows_of(plan, step))));
        }
    }
    if plan.steps[at].is_source() {
        let later =
            (at + 1..plan.steps.len()).filter(|step| is_fed(*step)).map(|step| &plan.steps[step]);
        all.extend(later.filter_map(|step| Some(hash(&(meaning(step)?, &step.node.clues.words)))));
    }
    all
}

/// The ids or names of the steps nearest to `at`, itself included, that have state or a name.
fn nearest_known(plan: &Plan, at: usize) -> BTreeSet<String> {
    let (mut found, mut wanted) = (BTreeSet::new(), BTreeSet::from([at]));
    while let Some(at) = wanted.pop_last() {
        let step = &plan.steps[at];
        match (&step.node.meaning, &step.node.name) {
            (None, None) => wanted.extend(&step.inputs),
            _ => drop(found.insert(step.id.clone())),
        }
    }
    found
}

impl Identity {
    pub(super) fn of_step(plan: &Plan, outputs: &[Output], at: usize) -> Self {
        let step = &plan.steps[at];
        let (node, clues) = (&step.node, &step.node.clues);
        let (kind, place) = match &node.body {
            Body::Source(source, _) => {
                let Description { kind, place, .. } = source.describe();
                (kind, place)
            }
            _ => (node.kind.to_owned(), String::new()),
        };
        let sources = |input: &usize| {
            plan.sources_of(*input)
                .into_iter()
                .map(|source| plan.steps[source].id.clone())
                .collect()
        };
        let mut words = clues.words.clone();
        let is_overruled = |aspect: &str| node.name.is_some() && aspect.starts_with(PROCESSOR);
        words.retain(|aspect, _| !HINTS.contains(&&**aspect) && !is_overruled(aspect));
        Self {
            name: step.name.clone(),
            index: at,
            named: node.name.is_some(),
            was: clues.was.clone(),
            aggregates_were: clues.aggregates_were.clone(),
            kind,
            place,
            rows: rows_of(plan, at),
            inputs: step.inputs.iter().map(sources).collect(),
            modes: step.modes().filter(|_| node.by_mode).map(|mode| mode.to_string()).collect(),
            words,
            times: times_up_to(plan, at),
            key_variants: clues.key_variants.iter().map(ToString::to_string).collect(),
            stages: false,
            clauses: clauses_up_to(plan, at),
            targets: targets(plan, outputs, at),
            feeds: feeds(plan, outputs, at),
            site: sites_up_to(plan, at),
        }
    }

    pub(super) fn of_output(
        plan: &Plan,
        Output { description, stages }: &Output,
        at: usize,
    ) -> Self {
        let sink = &plan.sinks[at];
        let takes = match sink.step {
            None => " for bad rows",
            Some(_) if sink.late => " for late rows",
            Some(_) => "",
        };
        let own = Self {
            name: sink.name.clone(),
            index: at,
            was: sink.was.clone(),
            kind: format!("{} sink{takes}", description.kind),
            place: description.place.clone(),
            modes: [sink.mode.to_string()].into(),
            stages: *stages,
            ..Self::default()
        };
        let Some(step) = sink.step else { return own };
        Self {
            rows: rows_of(plan, step),
            // Late rows come from a part of their step, on one of its sides.
            inputs: [plan.steps[step].owner, step].map(|at| nearest_known(plan, at)).into(),
            clauses: clauses_up_to(plan, step),
            site: sites_up_to(plan, step),
            ..own
        }
    }
}
