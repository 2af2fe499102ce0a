//! Which lane each watermark step counts in, after an edit.

use std::collections::BTreeMap;

use super::step::WatermarkStep;
use crate::checkpoint::{SavedWatermark, SavedWatermarks};

/// The stateful steps that go by a watermark.
fn fed_by(watermark: &SavedWatermark) -> impl Iterator<Item = &str> {
    watermark.identity.iter().flat_map(|identity| &identity.feeds).map(|(id, _)| id.as_str())
}

/// Leaves each step in its lane, and gives the watermarks that an edit has added lanes of their own.
///
/// But a step that has closed windows must not see its watermark go back. So a watermark that now
/// feeds saved state counts in the lane that this state went by, unless its own is further.
pub(super) fn choose_lanes(
    steps: &mut [WatermarkStep],
    saved: &SavedWatermarks,
    has_state: impl Fn(&str) -> bool,
) {
    let reached = |lane: &usize| saved.next.get(*lane).copied().unwrap_or(i64::MIN);
    let lane_of_state = |id: &str| {
        let feeding = saved.steps.values().filter(|old| fed_by(old).any(|fed| fed == id));
        feeding.filter_map(|old| old.lane).min_by_key(reached)
    };
    let unused = steps.iter().map(|own| own.depth + 1).fold(saved.next.len(), usize::max);
    let mut depths = BTreeMap::new();
    let mut in_order = Vec::from_iter(steps);
    in_order.sort_by_key(|own| (!saved.steps.contains_key(&own.name), own.depth));
    for own in in_order {
        let (before, depth) = (saved.steps.get(&own.name), own.depth);
        let is_newly_fed = |id: &&str| before.into_iter().flat_map(fed_by).all(|fed| fed != *id);
        let newly_fed = fed_by(&own.seen).filter(|id| has_state(id)).filter(is_newly_fed);
        let needed = newly_fed.map(|id| lane_of_state(id).unwrap_or(depth));
        let kept = before.map(|old| old.lane.unwrap_or(depth));
        let unstarted = Some(depth).filter(|lane| reached(lane) == i64::MIN);
        // Watermarks of two depths in one lane would wait for each other.
        let is_open = |lane: &usize| depths.get(lane).is_none_or(|other| *other == depth);
        // Of lanes that are equally far, this gives the last.
        let lanes = unstarted.into_iter().chain(needed).chain(kept);
        own.lane = lanes.filter(is_open).max_by_key(reached).unwrap_or(unused + depth);
        own.seen.lane = Some(own.lane);
        depths.insert(own.lane, depth);
    }
}
