//! Which lane each watermark step counts in, after an edit.

use std::collections::BTreeMap;

use super::step::WatermarkStep;
use crate::checkpoint::{SavedWatermark, SavedWatermarks};

/// The stateful steps that go by a watermark.
fn fed_by(watermark: &SavedWatermark) -> impl Iterator<Item = &str> {
    watermark.identity.iter().flat_map(|identity| &identity.feeds).map(|(id, _)| id.as_str())
}

/// The saved lane that a step carries on from, if any. `before` is what was saved of the step.
///
/// A step that has closed windows must not see its watermark go back. So a watermark that now feeds saved
/// state takes the lane that this state went by, unless its own is further.
fn saved_lane(
    own: &WatermarkStep,
    before: Option<&SavedWatermark>,
    saved: &SavedWatermarks,
    has_state: &impl Fn(&str) -> bool,
) -> Option<usize> {
    let reached = |lane: &usize| saved.next.get(*lane).copied().unwrap_or(i64::MIN);
    let lane_of_state = |id: &str| {
        let feeding = saved.steps.values().filter(|old| fed_by(old).any(|fed| fed == id));
        feeding.filter_map(|old| old.lane).min_by_key(reached).unwrap_or(own.depth)
    };
    let is_newly_fed = |id: &&str| before.into_iter().flat_map(fed_by).all(|fed| fed != *id);
    let needed =
        fed_by(&own.seen).filter(|id| has_state(id)).filter(is_newly_fed).map(lane_of_state);
    let kept = before.map(|old| old.lane.unwrap_or(own.depth));
    let unstarted = Some(own.depth).filter(|lane| reached(lane) == i64::MIN);
    // Of lanes that are equally far, this gives the last.
    unstarted.into_iter().chain(needed).chain(kept).max_by_key(reached)
}

/// Leaves each step in its lane, and gives the watermarks that an edit has added lanes of their own.
/// For each lane, it gives the saved one whose value it starts with.
pub(super) fn choose_lanes(
    steps: &mut [(WatermarkStep, Option<&SavedWatermark>)],
    saved: &SavedWatermarks,
    has_state: impl Fn(&str) -> bool,
) -> Vec<Option<usize>> {
    let in_use = steps.iter().map(|(own, _)| own.depth + 1).fold(saved.next.len(), usize::max);
    let mut starts = Vec::from_iter((0..in_use).map(Some));
    // Watermarks of two depths in one lane would wait for each other, so the second depth gets a copy of it.
    let mut lanes = BTreeMap::<(Option<usize>, usize), usize>::new();
    let mut in_order = Vec::from_iter(steps);
    in_order.sort_by_key(|(own, before)| (before.is_none(), own.depth));
    for (own, before) in in_order {
        let start = saved_lane(own, *before, saved, &has_state);
        let free = start.filter(|lane| lanes.values().all(|taken| taken != lane));
        own.lane = *lanes.entry((start, own.depth)).or_insert_with(|| {
            free.unwrap_or_else(|| {
                starts.push(start);
                starts.len() - 1
            })
        });
        own.seen.lane = Some(own.lane);
    }
    starts.truncate(lanes.into_values().max().map_or(0, |last| last + 1));
    starts
}
