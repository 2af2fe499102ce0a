//! The query's watermarks. `docs/time.md` gives the rules.
//!
//! Each watermark step has a value of its own. The query's watermark is the least of them, taken
//! separately for each *lane*. There is a lane for each depth, because a watermark that lies after
//! another cannot move until that one has let rows through. An edit that adds a stream for new steps
//! adds a lane too, or all of that stream's backlog would be late.

use std::collections::{BTreeSet, HashMap};

use penstock_core::connector::Backlog;
use penstock_core::plan::{Plan, WatermarkSpec};
use penstock_core::time::Timestamp;

use super::sources::{BoundSource, Sources};
use super::ticks::{Flight, StepMarks};
use crate::checkpoint::{SavedMark, SavedWatermarks};
use crate::monitor::{HoldReason, WatermarkHolder};
use crate::runtime::StateSize;

struct Mark {
    step: usize,
    /// It is saved under the ids of its sources, so that it follows them when they are reordered.
    name: String,
    depth: usize,
    lane: usize,
    spec: WatermarkSpec,
    sources: Vec<usize>,
    seen: SavedMark,
    /// When the present silence began, and the value then.
    silence: Option<(i64, i64)>,
    idle: bool,
    /// The last tick with rows had some that were dated too far ahead.
    saw_future: bool,
    /// How far rows last moved it, or 0 for their first move. None while a backlog of unknown times holds it.
    stride: Option<i64>,
}

/// The source and partition that decide how far a watermark may go, and the greatest time there.
struct Limit<'a> {
    source: &'a str,
    partition: &'a str,
    time: Option<i64>,
    behind: bool,
}

impl Mark {
    /// The slowest partition with a backlog, or else the one that has come furthest. No unread
    /// input can be far behind its time.
    fn limit<'a>(&'a self, sources: &'a Sources) -> Option<Limit<'a>> {
        let own = || sources.0.iter().filter(|source| self.sources.contains(&source.step));
        let greatest = &self.seen.greatest;
        let backlog = own().flat_map(|BoundSource { id: source, backlog, .. }| {
            let (named, unordered) = match backlog {
                Backlog::None => (&[][..], false),
                Backlog::Partitions(behind) => (&behind[..], false),
                _ => (&[][..], true),
            };
            let times = named.iter().map(|partition| {
                (&**partition, greatest.get(source).and_then(|times| times.get(partition)).copied())
            });
            let times = times.chain(unordered.then_some(("", None)));
            times.map(|(partition, time)| Limit { source, partition, time, behind: true })
        });
        let seen = greatest.iter().flat_map(|(source, times)| {
            let limit = |(partition, time): (&'a String, &i64)| Limit {
                source,
                partition,
                time: Some(*time),
                behind: false,
            };
            times.iter().map(limit)
        });
        let silent =
            || Some(Limit { source: &own().next()?.id, partition: "", time: None, behind: false });
        let slowest = backlog.min_by_key(|limit| limit.time);
        slowest.or_else(|| seen.max_by_key(|limit| limit.time)).or_else(silent)
    }

    /// An idle stream that has never had a row has no time to move on from, and is left out.
    fn counts_in(&self, lane: usize) -> bool {
        self.lane == lane && !(self.idle && self.seen.greatest.is_empty())
    }
}

pub(super) struct Watermarks {
    marks: Vec<Mark>,
    /// By lane: what the last batch ran with, and what the next will.
    pub current: Vec<i64>,
    pub next: Vec<i64>,
    /// Whether rows, and not silence alone, have moved `next` past `current`.
    pub moved_by_rows: bool,
}

impl Watermarks {
    /// `has_state` says whether the step of an id carries on from the checkpoint.
    pub fn new(
        plan: &Plan,
        saved: &SavedWatermarks,
        has_state: impl Fn(&str) -> bool,
        initial: i64,
    ) -> Self {
        let mut alike = HashMap::<String, usize>::new();
        let mark = |(step, planned): (usize, &penstock_core::plan::Step)| {
            let (spec, sources) = (planned.watermark()?, plan.sources_of(step));
            let names: BTreeSet<_> = sources.iter().map(|&at| &*plan.steps[at].id).collect();
            let name = Vec::from_iter(names).join("+");
            let name = format!(
                "{name}#{}",
                alike.entry(name.clone()).and_modify(|n| *n += 1).or_default()
            );
            let fresh = || SavedMark { value: initial, lane: None, greatest: Default::default() };
            Some(Mark {
                step,
                spec,
                lane: saved.steps.get(&name).and_then(|seen| seen.lane).unwrap_or(planned.depth),
                seen: saved.steps.get(&name).cloned().unwrap_or_else(fresh),
                name,
                depth: planned.depth,
                sources,
                silence: None,
                idle: false,
                saw_future: false,
                stride: None,
            })
        };
        let mut marks: Vec<_> = plan.steps.iter().enumerate().filter_map(mark).collect();
        choose_lanes(&mut marks, plan, saved, has_state);
        let lanes = marks.iter().map(|mark| mark.lane + 1).max().unwrap_or(0);
        let restore = |saved: &[i64]| {
            (0..lanes).map(|at| saved.get(at).copied().unwrap_or(initial)).collect()
        };
        let (current, next): (Vec<_>, Vec<_>) = (restore(&saved.current), restore(&saved.next));
        Self { marks, moved_by_rows: current != next, current, next }
    }

    /// What to commit after a batch that ran with `current`.
    pub fn saved(&self, current: Vec<i64>) -> SavedWatermarks {
        let steps = self.marks.iter().map(|mark| (mark.name.clone(), mark.seen.clone())).collect();
        SavedWatermarks { current, next: self.next.clone(), steps }
    }

    /// Starts a batch. One that drains runs with a watermark after every time, which is not kept.
    pub fn begin(&mut self, plan: &Plan, draining: bool) -> StepMarks {
        let previous = std::mem::replace(&mut self.current, self.next.clone());
        self.moved_by_rows = false;
        let now = if draining { vec![i64::MAX; self.next.len()] } else { self.next.clone() };
        (self.by_step(plan, &now), self.by_step(plan, &previous))
    }

    /// The watermark of each step's input, given that of each lane.
    pub fn by_step(&self, plan: &Plan, by_lane: &[i64]) -> Vec<i64> {
        let lane = |step| self.marks.iter().find(|mark| mark.step == step).map(|mark| mark.lane);
        plan.watermarks(|step| lane(step).map_or(i64::MIN, |lane| by_lane[lane]))
    }

    /// The lane that the status and the progress show.
    fn first_lane(&self) -> usize {
        self.marks.iter().filter(|mark| mark.depth == 0).map(|mark| mark.lane).min().unwrap_or(0)
    }

    pub fn shown(&self, by_lane: &[i64]) -> Option<Timestamp> {
        by_lane
            .get(self.first_lane())
            .copied()
            .filter(|time| *time != i64::MIN)
            .map(Timestamp::from_micros)
    }

    /// Where the first of the query's watermarks must get to for a window to close.
    pub fn next_window_close(&self, plan: &Plan, state: &[StateSize]) -> Option<Timestamp> {
        // With that watermark at zero, a step's is how far it trails it.
        let zero: Vec<_> = (0..self.next.len())
            .map(|lane| if lane == self.first_lane() { 0 } else { i64::MIN })
            .collect();
        let steps = plan.steps.iter().zip(self.by_step(plan, &zero)).zip(state);
        let windowed = steps.filter(|((step, trail), _)| step.has_windows() && *trail != i64::MIN);
        let closes = windowed.filter_map(|((_, trail), size)| size.due?.checked_sub(trail));
        closes.min().map(Timestamp::from_micros)
    }

    /// Notes the times that a tick has seen.
    pub fn observe(&mut self, plan: &Plan, flight: &Flight) {
        for mark in &mut self.marks {
            let counts = flight.report.counts[mark.step];
            if counts.input > 0 {
                (mark.silence, mark.idle, mark.saw_future) = (None, false, counts.future > 0);
            }
            for &(_, split, time) in flight.report.times.iter().filter(|seen| seen.0 == mark.step) {
                let read = split.and_then(|id| flight.tick.read(id));
                let place = read.map(|read| (&*plan.steps[read.step].id, read.split.partition()));
                let (source, partition) = place.unwrap_or_default();
                let partitions = mark.seen.greatest.entry(source.to_owned()).or_default();
                let greatest = partitions.entry(partition.to_owned()).or_insert(time);
                *greatest = time.max(*greatest);
            }
        }
    }

    /// Moves `next` by the times seen. A watermark waits while one of its sources is `reading` a batch.
    pub fn advance(&mut self, sources: &Sources, reading: impl Fn(usize) -> bool) {
        for mark in
            self.marks.iter_mut().filter(|mark| !mark.sources.iter().any(|&step| reading(step)))
        {
            let Some(time) = mark.limit(sources).and_then(|limit| limit.time) else {
                mark.stride = None;
                continue;
            };
            let value = time.saturating_sub(mark.spec.delay);
            if value > mark.seen.value {
                let before = std::mem::replace(&mut mark.seen.value, value);
                mark.stride =
                    Some(if before == i64::MIN { 0 } else { value.saturating_sub(before) });
            }
        }
        self.moved_by_rows |= self.combine();
    }

    /// Moves `next` by silence. A watermark is not silent while one of its sources is `busy`.
    pub fn idle(&mut self, now: i64, busy: impl Fn(usize) -> bool) {
        for mark in &mut self.marks {
            let Some(idle_after) = mark.spec.idle_after else { continue };
            if mark.sources.iter().any(|&step| busy(step)) {
                continue;
            }
            let (since, value) = *mark.silence.get_or_insert((now, mark.seen.value));
            mark.idle = now - since >= idle_after;
            if mark.idle && !mark.seen.greatest.is_empty() {
                mark.seen.value = mark.seen.value.max(value.saturating_add(now - since));
            }
        }
        self.combine();
    }

    fn combine(&mut self) -> bool {
        let mut moved = false;
        for (lane, next) in self.next.iter_mut().enumerate() {
            let marks = self.marks.iter().filter(|mark| mark.counts_in(lane));
            let least = marks.map(|mark| mark.seen.value).min();
            if let Some(least) = least.filter(|least| least > next) {
                (*next, moved) = (least, true);
            }
        }
        moved
    }

    /// The sources that are reading their backlogs so far ahead of the slowest stream's that it will
    /// not catch up in its next two batches. Their rows could only wait in state.
    pub fn far_ahead(&self, sources: &Sources) -> Vec<usize> {
        let behind = || sources.0.iter().filter(|source| source.backlog != Backlog::None);
        let first = || self.marks.iter().filter(|mark| mark.counts_in(self.first_lane()));
        let slowest = first().min_by_key(|mark| mark.seen.value);
        let reach = slowest
            .filter(|mark| behind().any(|source| mark.sources.contains(&source.step)))
            .and_then(|mark| Some(mark.seen.value.saturating_add(mark.stride?.saturating_mul(2))));
        let is_ahead = |step: &usize| {
            let fed = first().filter(|mark| mark.sources.contains(step));
            fed.map(|mark| mark.seen.value).min().zip(reach).is_some_and(|(own, reach)| own > reach)
        };
        behind().map(|source| source.step).filter(is_ahead).collect()
    }

    /// What the first of the query's watermarks waits for.
    pub fn holder(&self, sources: &Sources) -> Option<WatermarkHolder> {
        let first = self.marks.iter().filter(|mark| mark.lane == self.first_lane());
        let mark = first.min_by_key(|mark| (!mark.counts_in(mark.lane), mark.seen.value))?;
        let Limit { source, partition, time, behind } = mark.limit(sources)?;
        let reason = match time {
            _ if mark.saw_future && (!behind || time.is_none()) => HoldReason::FutureRows,
            _ if behind => HoldReason::Backlog,
            Some(_) => HoldReason::CaughtUp,
            None => HoldReason::NoRows,
        };
        // A row that an earlier step made is of no source.
        let any = || sources.0.iter().find(|source| mark.sources.contains(&source.step));
        Some(WatermarkHolder {
            source: sources.0.iter().find(|bound| bound.id == source).or_else(any)?.name.clone(),
            partition: Some(partition.to_owned()).filter(|name| !name.is_empty()),
            latest: time.map(Timestamp::from_micros),
            reason,
        })
    }

    /// How often to look at the clock for silence, in microseconds.
    pub fn idle_period(&self) -> Option<i64> {
        let periods = self.marks.iter().filter_map(|mark| mark.spec.idle_after);
        periods.map(|idle_after| (idle_after / 4).clamp(10_000, 250_000)).min()
    }
}

/// Gives the watermarks that an edit has added lanes of their own, unless they feed saved state.
fn choose_lanes(
    marks: &mut [Mark],
    plan: &Plan,
    saved: &SavedWatermarks,
    has_state: impl Fn(&str) -> bool,
) {
    let reached = |lane: usize| saved.next.get(lane).copied().unwrap_or(i64::MIN);
    let unused =
        marks.iter().map(|mark| mark.lane + 1).chain([saved.next.len()]).max().unwrap_or(0);
    let lanes: Vec<_> = marks.iter().map(|mark| mark.lane).collect();
    for mark in marks.iter_mut().filter(|mark| !saved.steps.contains_key(&mark.name)) {
        mark.lane += if reached(mark.lane) == i64::MIN { 0 } else { unused };
    }
    // A step that has closed windows must not see its watermark go back.
    for (at, _) in plan
        .steps
        .iter()
        .enumerate()
        .filter(|(_, step)| step.node.meaning.is_some() && has_state(&step.id))
    {
        let feeding: Vec<_> = plan
            .upstream_of(at)
            .filter_map(|step| marks.iter().position(|mark| mark.step == step))
            .collect();
        for &own in &feeding {
            let alike = feeding.iter().filter(|other| marks[**other].depth == marks[own].depth);
            marks[own].lane = alike
                .map(|other| lanes[*other])
                .max_by_key(|lane| reached(*lane))
                .unwrap_or(lanes[own]);
        }
    }
    marks
        .iter_mut()
        .for_each(|mark| mark.seen.lane = Some(mark.lane).filter(|lane| *lane != mark.depth));
}
