//! Works out the [`Identity`] of each step and output of a plan.

use std::collections::{BTreeMap, BTreeSet};

use penstock_core::codec::hash_key;
use penstock_core::connector::Description;
use penstock_core::plan::{Aspect, Body, Plan};
use penstock_core::record::without_paths;
use serde::Serialize;

use crate::checkpoint::identity::Identity;

/// A sink of a plan, once it has been taken from there.
pub(crate) struct Output {
    pub description: Description,
    /// See [`Identity::stages`].
    pub stages: bool,
}

fn hash(value: &impl Serialize) -> u64 {
    hash_key(&serde_json::to_vec(value).expect("text and lists of it can be written"))
}

fn sites_up_to(plan: &Plan, at: usize) -> u64 {
    let sites = plan.upstream_of(at).filter_map(|at| plan.steps[at].node.label.site);
    hash(&sites.map(ToString::to_string).collect::<BTreeSet<_>>())
}

fn clauses_up_to(plan: &Plan, at: usize) -> u64 {
    let words = plan.upstream_of(at).flat_map(|at| &plan.steps[at].node.label.words);
    let hints = words.filter(|(aspect, _)| aspect.is_hint()).map(|(_, text)| text);
    hash(&hints.collect::<BTreeSet<_>>())
}

fn times_up_to(plan: &Plan, at: usize) -> BTreeMap<String, String> {
    let mut times = BTreeMap::new();
    // Earlier steps come first, so the time that holds is the last.
    for step in plan.upstream_of(at) {
        if let Some(time) = plan.steps[step].node.label.words.get(&Aspect::EventTime) {
            let sources = plan.sources_of(step).into_iter();
            times.extend(sources.map(|source| (plan.steps[source].id.clone(), time.clone())));
        }
    }
    times
}

fn rows_of(plan: &Plan, at: usize) -> String {
    without_paths(plan.steps[at].node.label.rows)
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
        for step in later {
            // As a map, the aggregates are in no order of the query's.
            let aspects = step.meaning().map(|meaning| BTreeMap::from_iter(meaning.all_aspects()));
            all.extend(aspects.map(|aspects| hash(&(aspects, &step.node.label.words))));
        }
    }
    all
}

/// The ids or names of the steps nearest to `at`, itself included, that have state or a name.
fn nearest_known(plan: &Plan, at: usize) -> BTreeSet<String> {
    let (mut found, mut wanted) = (BTreeSet::new(), BTreeSet::from([at]));
    while let Some(at) = wanted.pop_last() {
        let step = &plan.steps[at];
        match (&step.node.state, &step.node.label.name) {
            (None, None) => wanted.extend(&step.inputs),
            _ => drop(found.insert(step.id.clone())),
        }
    }
    found
}

impl Identity {
    pub(super) fn of_step(plan: &Plan, outputs: &[Output], at: usize) -> Self {
        let step = &plan.steps[at];
        let (node, label) = (&step.node, &step.node.label);
        let (kind, place) = match &node.body {
            Body::Source { source, .. } => {
                let Description { kind, place, .. } = source.describe();
                (kind, place)
            }
            _ => (node.kind.to_string(), String::new()),
        };
        let sources = |input: &usize| {
            plan.sources_of(*input)
                .into_iter()
                .map(|source| plan.steps[source].id.clone())
                .collect()
        };
        let mut words = label.words.clone();
        let named = label.name.is_some();
        let is_overruled = |aspect: &Aspect| named && matches!(aspect, Aspect::ProcessorOf(_));
        words.retain(|aspect, _| !aspect.is_hint() && !is_overruled(aspect));
        let mut modes: Vec<_> = step.modes().filter(|_| node.depends_on_mode()).collect();
        modes.sort_by_key(ToString::to_string);
        let key_variants = node.state.iter().flat_map(|state| &state.key_variants);
        Self {
            name: step.name.clone(),
            index: at,
            named,
            was: label.was.clone(),
            aggregates_were: label.aggregates_were.clone(),
            kind,
            place,
            rows: rows_of(plan, at),
            inputs: step.inputs.iter().map(sources).collect(),
            modes,
            words,
            times: times_up_to(plan, at),
            key_variants: key_variants.map(ToString::to_string).collect(),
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
            modes: vec![sink.mode],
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
