//! Whether an edited query may resume from a checkpoint.

use std::collections::BTreeMap;

use penstock_core::error::{Error, ErrorKind, Result};
use penstock_core::plan::{Plan, Step};
use penstock_core::state::Meaning;

type Steps = BTreeMap<String, Meaning>;

/// The start of the aspect that says what an aggregate computes. Its name follows.
const AGGREGATE: &str = "aggregate ";

/// The meaning of each step of `plan` that has something in the checkpoint.
pub(crate) fn saved_steps(plan: &Plan) -> Steps {
    let saved = |step: &Step| {
        let mut meaning = step.node.meaning.clone()?;
        meaning.insert("step".to_owned(), step.node.kind.to_owned());
        if step.keeps_closed_windows() {
            meaning.insert("mode".to_owned(), "complete".to_owned());
        }
        Some((step.name.clone(), meaning))
    };
    plan.steps.iter().filter_map(saved).collect()
}

/// Refuses an edit that would misread the saved state, and lists every difference.
pub(crate) fn compare(saved: &Steps, edited: &Steps, drop_unclaimed: bool) -> Result<()> {
    let mut differences = Vec::new();
    for (name, before) in saved {
        let Some(now) = edited.get(name) else {
            if !drop_unclaimed {
                differences.push(format!(
                    "no step claims the state of `{name}`: give that name to the step that it \
                     belongs to, or agree to lose it with `drop_unclaimed_state()`"
                ));
            }
            continue;
        };
        let added = now.keys().filter(|aspect| !before.contains_key(*aspect));
        for aspect in before.keys().chain(added) {
            let (before, now) = (before.get(aspect), now.get(aspect));
            let came_or_went = aspect.starts_with(AGGREGATE) && (before.is_none() || now.is_none());
            if before != now && !came_or_went {
                let [before, now] =
                    [before, now].map(|value| value.map_or("not set", String::as_str));
                differences.push(format!("step `{name}`: {aspect} was {before}, and is now {now}"));
            }
        }
    }
    if differences.is_empty() {
        return Ok(());
    }
    let message = format!(
        "this query cannot resume from its checkpoint:\n- {}\nUndo the edit, or use a new checkpoint location.",
        differences.join("\n- ")
    );
    Err(Error::new(ErrorKind::Query, message))
}

/// The saved state that an edited query has no use for. It must be deleted, or a later edit that
/// brings one of its names back would take it for its own.
#[derive(Default)]
pub(crate) struct Unclaimed<'a> {
    pub steps: Vec<&'a str>,
    /// The aggregates that each remaining step has lost.
    pub aggregates: BTreeMap<&'a str, Vec<&'a str>>,
}

impl<'a> Unclaimed<'a> {
    pub fn of(saved: &'a Steps, edited: &Steps) -> Option<Self> {
        let mut all = Self::default();
        for (step, before) in saved {
            let Some(now) = edited.get(step) else {
                all.steps.push(step);
                continue;
            };
            let gone = before.keys().filter(|aspect| !now.contains_key(*aspect));
            for name in gone.filter_map(|aspect| aspect.strip_prefix(AGGREGATE)) {
                all.aggregates.entry(step).or_default().push(name);
            }
        }
        (!all.steps.is_empty() || !all.aggregates.is_empty()).then_some(all)
    }
}
