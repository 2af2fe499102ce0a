//! Which lane each watermark step counts in, after an edit.

use penstock_core::plan::Plan;

use super::step::WatermarkStep;
use crate::checkpoint::SavedWatermarks;

/// Gives the watermarks that an edit has added lanes of their own, unless they feed saved state.
pub(super) fn choose_lanes(
    steps: &mut [WatermarkStep],
    plan: &Plan,
    saved: &SavedWatermarks,
    has_state: impl Fn(&str) -> bool,
) {
    let reached = |lane: usize| saved.next.get(lane).copied().unwrap_or(i64::MIN);
    // A new step moves to a lane beyond all those in use, if its own lane has already started.
    let unused = steps.iter().map(|own| own.lane + 1).chain([saved.next.len()]).max().unwrap_or(0);
    // These are the lanes before that move, which the steps that feed saved state go back to.
    let lanes: Vec<_> = steps.iter().map(|own| own.lane).collect();
    for own in steps.iter_mut().filter(|own| !saved.steps.contains_key(&own.name)) {
        own.lane += if reached(own.lane) == i64::MIN { 0 } else { unused };
    }
    // A step that has closed windows must not see its watermark go back. So the watermarks of one
    // depth that feed saved state all count in the lane that has come furthest.
    for (at, _) in
        plan.steps.iter().enumerate().filter(|(_, step)| step.has_state() && has_state(&step.id))
    {
        let feeding: Vec<_> = plan
            .upstream_of(at)
            .filter_map(|step| steps.iter().position(|own| own.step == step))
            .collect();
        for &own in &feeding {
            let alike = feeding.iter().filter(|other| steps[**other].depth == steps[own].depth);
            steps[own].lane = alike
                .map(|other| lanes[*other])
                .max_by_key(|lane| reached(*lane))
                .unwrap_or(lanes[own]);
        }
    }
    steps
        .iter_mut()
        .for_each(|own| own.seen.lane = Some(own.lane).filter(|lane| *lane != own.depth));
}
