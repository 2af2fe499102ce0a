//! The query's watermarks. `docs/time.md` gives the rules.
//!
//! Each watermark step has a value of its own. The query's watermark is the least of them, taken
//! separately for each depth, because a watermark that lies after another cannot move until that
//! one has let rows through.

use std::collections::{BTreeSet, HashMap};

use penstock_core::connector::Backlog;
use penstock_core::plan::{Plan, WatermarkSpec};

use super::sources::{BoundSource, Sources};
use super::ticks::{Flight, StepMarks};
use crate::checkpoint::{SavedMark, SavedWatermarks};

struct Mark {
    step: usize,
    /// It is saved under the names of its sources, so that it follows them when they are reordered.
    name: String,
    depth: usize,
    spec: WatermarkSpec,
    sources: Vec<usize>,
    seen: SavedMark,
    /// When the present silence began, and the value then.
    silence: Option<(i64, i64)>,
    idle: bool,
}

impl Mark {
    /// The greatest time that no unread backlog can be far behind.
    fn settled_time(&self, sources: &[&BoundSource]) -> Option<i64> {
        let greatest = &self.seen.greatest;
        let mut settled =
            greatest.values().flat_map(|partitions| partitions.values()).copied().max()?;
        for source in sources {
            match &source.backlog {
                Backlog::None => {}
                Backlog::Partitions(behind) => {
                    for partition in behind {
                        settled = settled.min(*greatest.get(&source.name)?.get(partition)?);
                    }
                }
                _ => return None,
            }
        }
        Some(settled)
    }
}

pub(super) struct Watermarks {
    marks: Vec<Mark>,
    /// By depth: what the last batch ran with, and what the next will.
    pub current: Vec<i64>,
    pub next: Vec<i64>,
    /// Whether rows, and not silence alone, have moved `next` past `current`.
    pub moved_by_rows: bool,
}

impl Watermarks {
    pub fn new(plan: &Plan, saved: &SavedWatermarks, initial: i64) -> Self {
        let mut alike = HashMap::<String, usize>::new();
        let mark = |(step, planned): (usize, &penstock_core::plan::Step)| {
            let (spec, sources) = (planned.watermark()?, plan.sources_of(step));
            let names: BTreeSet<_> = sources.iter().map(|&at| &*plan.steps[at].name).collect();
            let name = Vec::from_iter(names).join("+");
            let name = format!(
                "{name}#{}",
                alike.entry(name.clone()).and_modify(|n| *n += 1).or_default()
            );
            let fresh = || SavedMark { value: initial, greatest: Default::default() };
            Some(Mark {
                step,
                spec,
                seen: saved.steps.get(&name).cloned().unwrap_or_else(fresh),
                name,
                depth: planned.depth,
                sources,
                silence: None,
                idle: false,
            })
        };
        let marks: Vec<_> = plan.steps.iter().enumerate().filter_map(mark).collect();
        let depths = marks.iter().map(|mark| mark.depth + 1).max().unwrap_or(0);
        let restore = |saved: &[i64]| {
            (0..depths).map(|at| saved.get(at).copied().unwrap_or(initial)).collect()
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
        (plan.watermarks(&now), plan.watermarks(&previous))
    }

    /// Notes the times that a tick has seen.
    pub fn observe(&mut self, plan: &Plan, flight: &Flight) {
        for mark in &mut self.marks {
            if flight.report.counts[mark.step].input > 0 {
                (mark.silence, mark.idle) = (None, false);
            }
            for &(_, split, time) in flight.report.times.iter().filter(|seen| seen.0 == mark.step) {
                let read = split.and_then(|id| flight.tick.read(id));
                let place = read.map(|read| (&*plan.steps[read.step].name, read.split.partition()));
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
            let own: Vec<_> =
                sources.0.iter().filter(|source| mark.sources.contains(&source.step)).collect();
            if let Some(time) = mark.settled_time(&own) {
                mark.seen.value = mark.seen.value.max(time.saturating_sub(mark.spec.delay));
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

    /// An idle stream that has never had a row has no time to move on from, and is left out.
    fn combine(&mut self) -> bool {
        let mut moved = false;
        for (depth, next) in self.next.iter_mut().enumerate() {
            let counts =
                |mark: &&Mark| mark.depth == depth && !(mark.idle && mark.seen.greatest.is_empty());
            let least = self.marks.iter().filter(counts).map(|mark| mark.seen.value).min();
            if let Some(least) = least.filter(|least| least > next) {
                (*next, moved) = (least, true);
            }
        }
        moved
    }

    /// How often to look at the clock for silence, in microseconds.
    pub fn idle_period(&self) -> Option<i64> {
        let periods = self.marks.iter().filter_map(|mark| mark.spec.idle_after);
        periods.map(|idle_after| (idle_after / 4).clamp(10_000, 250_000)).min()
    }
}
