//! Which saved watermark each watermark step carries on from, after an edit.
//!
//! One source can have several watermarks, on other columns or with other delays. A step that took
//! over the value of another would be ahead of its own rows, and drop them as late.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use penstock_core::plan::{Aspect, Plan, WatermarkSpec};

use super::step::WatermarkStep;
use crate::checkpoint::{SavedWatermark, SavedWatermarks, WatermarkIdentity};

/// A watermark step of the plan.
struct Planned {
    step: usize,
    spec: WatermarkSpec,
    /// The ids of its sources, as `A+B`. It is saved as `A+B#PLACE`.
    sources: String,
    /// How many before it have the same sources.
    place: usize,
    identity: WatermarkIdentity,
}

/// How well a saved watermark fits a step. Earlier fields count for more.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Fit {
    same_name: bool,
    shares_state: bool,
    same_time: bool,
    feeds_the_same: bool,
    same_delay: bool,
    same_place: bool,
}

fn identity_of(plan: &Plan, step: usize, spec: WatermarkSpec) -> WatermarkIdentity {
    let (mut reached, mut feeds) = (BTreeSet::from([step]), BTreeSet::new());
    for (at, later) in plan.steps.iter().enumerate().filter(|(_, it)| it.watermark().is_none()) {
        for (port, input) in later.inputs.iter().enumerate() {
            if reached.contains(input) {
                reached.insert(at);
                feeds.extend(later.has_state().then(|| (later.id.clone(), port)));
            }
        }
    }
    let label = &plan.steps[step].node.label;
    let time = label.words.get(&Aspect::EventTime).cloned().unwrap_or_default();
    WatermarkIdentity { name: label.name.clone(), time, delay: spec.delay, feeds }
}

fn planned(plan: &Plan) -> Vec<Planned> {
    let (mut all, mut alike) = (Vec::new(), HashMap::<String, usize>::new());
    for step in 0..plan.steps.len() {
        let Some(spec) = plan.steps[step].watermark() else { continue };
        let ids = plan.sources_of(step).into_iter().map(|at| &*plan.steps[at].id);
        let sources = Vec::from_iter(BTreeSet::from_iter(ids)).join("+");
        let place = *alike.entry(sources.clone()).and_modify(|n| *n += 1).or_default();
        all.push(Planned { step, spec, sources, place, identity: identity_of(plan, step, spec) });
    }
    all
}

/// `None` if the watermark that is saved under `name` cannot be this step's.
fn fit(new: &Planned, name: &str, saved: &SavedWatermark) -> Option<Fit> {
    let (_, place) = name.rsplit_once('#').filter(|(sources, _)| *sources == new.sources)?;
    let (same_place, now) = (place.parse() == Ok(new.place), &new.identity);
    // Format 1 knows a watermark only by its place.
    let before = saved.identity.as_ref().or(same_place.then_some(now))?;
    let fit = Fit {
        same_name: now.name.is_some() && before.name == now.name,
        shares_state: !before.feeds.is_disjoint(&now.feeds),
        same_time: before.time == now.time,
        feeds_the_same: before.feeds == now.feeds,
        same_delay: before.delay == now.delay,
        same_place,
    };
    (fit.shares_state || fit.same_time).then_some(fit)
}

/// The plan's watermark steps, each with the saved one that it is. A new one starts at `initial`.
pub(super) fn resume<'a>(
    plan: &Plan,
    saved: &'a SavedWatermarks,
    initial: i64,
) -> Vec<(WatermarkStep, Option<&'a SavedWatermark>)> {
    let planned = planned(plan);
    let mut fits = Vec::new();
    for (at, new) in planned.iter().enumerate() {
        let fitting = |(name, old)| Some((Reverse(fit(new, name, old)?), at, name));
        fits.extend(saved.steps.iter().map(|(name, old)| (name.as_str(), old)).filter_map(fitting));
    }
    fits.sort_unstable();
    let mut claimed = vec![None; planned.len()];
    for (_, at, name) in fits {
        if claimed[at].is_none() && !claimed.contains(&Some(name)) {
            claimed[at] = Some(name);
        }
    }

    let resume_step = |(new, name): (Planned, Option<&str>)| {
        let Planned { step, spec, sources, place, identity } = new;
        let before = name.map(|name| &saved.steps[name]);
        let fresh = || SavedWatermark { value: initial, ..SavedWatermark::default() };
        let seen =
            SavedWatermark { identity: Some(identity), ..before.cloned().unwrap_or_else(fresh) };
        (WatermarkStep::new(plan, (step, spec), format!("{sources}#{place}"), seen), before)
    };
    planned.into_iter().zip(claimed).map(resume_step).collect()
}
