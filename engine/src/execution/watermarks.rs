//! The query's watermarks. `docs/time.md` gives the rules.
//!
//! Each watermark step has a value of its own. The query's watermark is the least of them, taken
//! separately for each *lane*. A new query has a lane for each depth, because a watermark that lies after
//! another cannot move until that one has let rows through. An edit that adds a stream for new steps
//! adds a lane too, or all of that stream's backlog would be late. Say that lane 0 has reached noon,
//! and an edit adds a count over last week's files: their watermark starts from nothing, in lane 1.
//!
//! A batch runs with fixed watermarks, `current`. What its rows show moves `next`, which the batch
//! after it runs with. Times are in microseconds, and `i64::MIN` is a watermark that has not started.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use penstock_core::connector::Backlog;
use penstock_core::plan::{Plan, Step, WatermarkSpec};
use penstock_core::shape::OutputMode;
use penstock_core::time::{Boundaries, Timestamp, thin_out};

use super::sources::{BoundSource, Sources};
use crate::checkpoint::{SavedWatermark, SavedWatermarks};
use crate::monitor::{HoldReason, WatermarkHolder};
use crate::runtime::{EventTime, RowCounts, StateSummary, StepWatermarks, Tick};

/// A `watermark` step of the plan, and what it has seen.
struct WatermarkStep {
    step: usize,
    /// It is saved under the ids of its sources, so that it follows them when they are reordered.
    name: String,
    /// How many watermark steps lie before it.
    depth: usize,
    lane: usize,
    spec: WatermarkSpec,
    /// The steps of the sources whose rows reach it.
    sources: Vec<usize>,
    /// Its value, and the greatest time of each partition. This is what a commit keeps.
    seen: SavedWatermark,
    /// `None` from its last rows until its sources are found to have nothing.
    silence: Option<Silence>,
    /// The last tick with rows had some that were dated too far ahead.
    saw_future: bool,
    /// How far its last batch of rows has moved it, which is a guess at how far the next will. It is
    /// 0 after its first batch, and `None` while a backlog of unknown times holds it.
    stride: Option<i64>,
}

/// A time in which a watermark step gets no rows.
#[derive(Clone, Copy)]
struct Silence {
    /// When it began, by the steady clock.
    since: i64,
    /// The step's value then.
    value: i64,
    /// It has lasted for the step's `idle after`.
    is_idle: bool,
}

/// The input that decides how far a watermark may go.
struct Limit<'a> {
    /// The id of its source. It is empty for rows that an earlier step made.
    source: &'a str,
    /// It is empty if no one partition decides, or the source does not name its partitions.
    partition: &'a str,
    /// The greatest time that has come from there, or the time of its next rows. With `None` the watermark cannot move.
    time: Option<i64>,
    has_backlog: bool,
}

impl WatermarkStep {
    /// The slowest partition with a backlog, or else the one that has come furthest. Each partition
    /// is roughly in order of time, so no unread row is much earlier than this one's greatest time.
    fn limit<'a>(&'a self, sources: &'a Sources) -> Option<Limit<'a>> {
        self.slowest_backlog(sources).or_else(|| self.furthest_partition()).or_else(|| {
            let source = &self.own_sources(sources).next()?.id;
            Some(Limit { source, partition: "", time: None, has_backlog: false })
        })
    }

    fn own_sources<'a>(&self, sources: &'a Sources) -> impl Iterator<Item = &'a BoundSource> {
        sources.iter().filter(|source| self.sources.contains(&source.step))
    }

    fn slowest_backlog<'a>(&'a self, sources: &'a Sources) -> Option<Limit<'a>> {
        let mut limits = Vec::new();
        for BoundSource { id: source, backlog, waiting_hold, .. } in self.own_sources(sources) {
            match backlog {
                Backlog::None => {}
                Backlog::Partitions(behind) => limits.extend(behind.iter().map(|partition| {
                    let times = self.seen.greatest.get(source);
                    let time = times.and_then(|times| times.get(partition)).copied();
                    Limit { source, partition, time, has_backlog: true }
                })),
                Backlog::HeldAt(hold) => limits.push(self.held_at(source, *hold)),
                // A backlog in no order may hold any time.
                _ => limits.push(self.held_at(source, Timestamp::MIN)),
            }
            limits.extend(waiting_hold.map(|hold| self.held_at(source, hold)));
        }
        // `None` is less than any time.
        limits.into_iter().min_by_key(|limit| limit.time)
    }

    /// The limit that unread input of `source` sets, whose hold a peek has found.
    fn held_at<'a>(&'a self, source: &'a str, hold: Timestamp) -> Limit<'a> {
        // A peek reaches only the first watermark step on a row's way.
        let furthest =
            self.furthest_partition().filter(|_| self.depth == 0 && hold != Timestamp::MIN);
        let unread = hold.as_micros().saturating_add(self.spec.delay);
        let time = furthest.as_ref().and_then(|limit| limit.time).map(|time| time.min(unread));
        let partition = furthest.filter(|limit| limit.source == source);
        Limit {
            source,
            partition: partition.map_or("", |limit| limit.partition),
            time,
            has_backlog: true,
        }
    }

    fn furthest_partition(&self) -> Option<Limit<'_>> {
        let limits = self.seen.greatest.iter().flat_map(|(source, times)| {
            times.iter().map(move |(partition, &time)| Limit {
                source,
                partition,
                time: Some(time),
                has_backlog: false,
            })
        });
        limits.max_by_key(|limit| limit.time)
    }

    fn is_idle(&self) -> bool {
        self.silence.is_some_and(|silence| silence.is_idle)
    }

    /// Notes a time of a row of this source and partition.
    fn note(&mut self, (source, partition): (&str, &str), time: i64) {
        let partitions = self.seen.greatest.entry(source.to_owned()).or_default();
        let greatest = partitions.entry(partition.to_owned()).or_insert(time);
        *greatest = time.max(*greatest);
    }
}

pub(super) struct Watermarks {
    plan: Arc<Plan>,
    boundaries: Boundaries,
    steps: Vec<WatermarkStep>,
    /// By lane, what the batch that began last runs with.
    current: Vec<i64>,
    /// By lane, what the next batch will run with. It never goes back.
    next: Vec<i64>,
    /// Whether rows, and not silence alone, have moved `next` past `current`.
    moved_by_rows: bool,
}

impl Watermarks {
    /// `has_state` says whether the step of an id carries on from the checkpoint.
    pub fn new(
        plan: &Arc<Plan>,
        saved: &SavedWatermarks,
        has_state: impl Fn(&str) -> bool,
        initial: i64,
        boundaries: Boundaries,
    ) -> Self {
        // A step is saved as `SOURCE+SOURCE#N`, where N counts the steps with the same sources.
        let mut alike = HashMap::<String, usize>::new();
        let restore_step = |(step, planned): (usize, &Step)| {
            let (spec, sources) = (planned.watermark()?, plan.sources_of(step));
            let names: BTreeSet<_> = sources.iter().map(|&at| &*plan.steps[at].id).collect();
            let name = Vec::from_iter(names).join("+");
            let name = format!(
                "{name}#{}",
                alike.entry(name.clone()).and_modify(|n| *n += 1).or_default()
            );
            let fresh = || SavedWatermark {
                value: initial,
                lane: None,
                greatest: Default::default(),
                future: Vec::new(),
            };
            Some(WatermarkStep {
                step,
                spec,
                lane: saved.steps.get(&name).and_then(|seen| seen.lane).unwrap_or(planned.depth),
                seen: saved.steps.get(&name).cloned().unwrap_or_else(fresh),
                name,
                depth: planned.depth,
                sources,
                silence: None,
                saw_future: false,
                stride: None,
            })
        };
        let mut steps: Vec<_> = plan.steps.iter().enumerate().filter_map(restore_step).collect();
        choose_lanes(&mut steps, plan, saved, has_state);
        let lanes = steps.iter().map(|own| own.lane + 1).max().unwrap_or(0);
        let restore = |saved: &[i64]| {
            (0..lanes).map(|at| saved.get(at).copied().unwrap_or(initial)).collect()
        };
        let (current, next): (Vec<_>, Vec<_>) = (restore(&saved.current), restore(&saved.next));
        Self {
            plan: plan.clone(),
            boundaries,
            steps,
            moved_by_rows: current != next,
            current,
            next,
        }
    }

    /// Whether the query has any.
    pub fn exist(&self) -> bool {
        !self.steps.is_empty()
    }

    /// The steps whose least value is the watermark of a lane. An idle stream holds back no active
    /// one, and one that has never had a row has no time to move on from.
    fn deciding(&self, lane: usize) -> impl Iterator<Item = &WatermarkStep> + Clone {
        let in_lane = self.steps.iter().filter(move |own| own.lane == lane);
        let all_are_idle = in_lane.clone().all(WatermarkStep::is_idle);
        in_lane.filter(move |own| !own.is_idle() || all_are_idle && !own.seen.greatest.is_empty())
    }

    /// What to commit after a batch that ran with `current`.
    pub fn saved(&self, current: Vec<i64>) -> SavedWatermarks {
        let steps = self.steps.iter().map(|own| (own.name.clone(), own.seen.clone())).collect();
        SavedWatermarks { current, next: self.next.clone(), steps }
    }

    pub fn current(&self) -> &[i64] {
        &self.current
    }

    /// Makes `next` current, and gives what the batch's ticks are to run with.
    pub fn begin_batch(&mut self) -> StepWatermarks {
        let previous = std::mem::replace(&mut self.current, self.next.clone());
        self.moved_by_rows = false;
        StepWatermarks { current: self.by_step(&self.current), previous: self.by_step(&previous) }
    }

    /// The same for a drain, which runs with a watermark after every time. That one is not kept.
    pub fn begin_drain(&mut self) -> StepWatermarks {
        let current = self.by_step(&vec![i64::MAX; self.next.len()]);
        StepWatermarks { current, ..self.begin_batch() }
    }

    /// The watermark of each step's input, given that of each lane.
    fn by_step(&self, by_lane: &[i64]) -> Vec<i64> {
        let lane = |step| self.steps.iter().find(|own| own.step == step).map(|own| own.lane);
        self.plan
            .watermarks(self.boundaries, |step| lane(step).map_or(i64::MIN, |lane| by_lane[lane]))
    }

    /// Whether a batch that ran with `next` would make a difference to a keyed step, even without rows.
    ///
    /// A move by rows always does if the step evicts, since it changes which rows are late. An idle
    /// watermark moves all the time, and needs a batch only if it has passed a window's end or a timer.
    pub fn next_affects(&self, state: &StateSummary) -> bool {
        if self.next == self.current {
            return false;
        }
        let steps = self.plan.steps.iter().zip(self.by_step(&self.next)).zip(&state.by_step);
        let mut keyed = steps.filter(|((step, _), _)| step.node.exchange.is_some());
        keyed.any(|((step, watermark), size)| {
            let evicts =
                watermark != i64::MIN && step.modes().any(|mode| mode != OutputMode::Complete);
            evicts && self.moved_by_rows || size.due.is_some_and(|due| due <= watermark)
        })
    }

    /// The lane that the status and the progress show.
    fn first_lane(&self) -> usize {
        self.steps.iter().filter(|own| own.depth == 0).map(|own| own.lane).min().unwrap_or(0)
    }

    /// The watermark that users are shown for the next batch.
    pub fn next_shown(&self) -> Option<Timestamp> {
        self.shown(&self.next)
    }

    /// The one of these watermarks that users are shown, if it has started.
    pub fn shown(&self, by_lane: &[i64]) -> Option<Timestamp> {
        by_lane
            .get(self.first_lane())
            .copied()
            .filter(|time| *time != i64::MIN)
            .map(Timestamp::from_micros)
    }

    /// Where the first of the query's watermarks must get to for a window to close.
    pub fn next_window_close(&self, state: &StateSummary) -> Option<Timestamp> {
        // With that watermark at zero, a step's is how far it trails it.
        let zero: Vec<_> = (0..self.next.len())
            .map(|lane| if lane == self.first_lane() { 0 } else { i64::MIN })
            .collect();
        let steps = self.plan.steps.iter().zip(self.by_step(&zero)).zip(&state.by_step);
        let windowed =
            steps.filter(|((step, trail), _)| step.windows().is_some() && *trail != i64::MIN);
        let closes = windowed.filter_map(|((_, trail), size)| size.due?.checked_sub(trail));
        closes.min().map(Timestamp::from_micros)
    }

    /// Notes the times that a reported tick has seen. It moves no watermark.
    pub fn observe(&mut self, tick: &Tick, rows: &RowCounts, times: &[EventTime], horizon: i64) {
        for own in &mut self.steps {
            let counts = rows.by_step[own.step];
            if counts.input > 0 {
                own.silence = None;
                own.saw_future = counts.future > 0;
            }
            let mut has_future = false;
            let step = own.step;
            for seen in times.iter().filter(|seen| seen.step == step) {
                if seen.is_future {
                    own.seen.future.push(seen.time);
                    has_future = true;
                    continue;
                }
                let read = seen.split.and_then(|id| tick.read(id));
                let place =
                    read.map(|read| (&*self.plan.steps[read.step].id, read.split.partition()));
                own.note(place.unwrap_or_default(), seen.time);
            }
            if has_future {
                thin_out(&mut own.seen.future, horizon);
            }
        }
    }

    /// Lets the times of rows from the future count, up to `horizon`.
    pub fn count_times_through(&mut self, horizon: i64) {
        for own in &mut self.steps {
            let reached = own.seen.future.partition_point(|time| *time <= horizon);
            if let Some(time) = { own.seen.future.drain(..reached).next_back() } {
                own.note(("", ""), time);
                // The stream is silent only from when its last row has had its effect.
                (own.silence, own.saw_future) =
                    (None, own.saw_future && !own.seen.future.is_empty());
            }
        }
    }

    /// The earliest time of a row that does not count yet.
    pub fn next_future_time(&self) -> Option<i64> {
        self.steps.iter().filter_map(|own| own.seen.future.first().copied()).min()
    }

    /// Moves `next` by the times seen. A watermark waits while one of its sources is `reading`
    /// a batch, since the unread splits of that batch may have earlier times.
    pub fn advance(&mut self, sources: &Sources, reading: impl Fn(usize) -> bool) {
        for own in
            self.steps.iter_mut().filter(|own| !own.sources.iter().any(|&step| reading(step)))
        {
            let Some(time) = own.limit(sources).and_then(|limit| limit.time) else {
                own.stride = None;
                continue;
            };
            let value = time.saturating_sub(own.spec.delay);
            if value > own.seen.value {
                let before = std::mem::replace(&mut own.seen.value, value);
                own.stride =
                    Some(if before == i64::MIN { 0 } else { value.saturating_sub(before) });
            }
        }
        self.moved_by_rows |= self.combine();
    }

    /// Moves `next` by silence: an idle watermark goes on at the speed of the clock. It is not silent
    /// while one of its sources is `busy`.
    pub fn advance_idle(&mut self, now: i64, busy: impl Fn(usize) -> bool) {
        for own in &mut self.steps {
            let Some(idle_after) = own.spec.idle_after else { continue };
            if own.sources.iter().any(|&step| busy(step)) {
                continue;
            }
            let new = Silence { since: now, value: own.seen.value, is_idle: false };
            let silence = own.silence.get_or_insert(new);
            let lasted = now - silence.since;
            silence.is_idle = lasted >= idle_after;
            if silence.is_idle && !own.seen.greatest.is_empty() {
                own.seen.value = own.seen.value.max(silence.value.saturating_add(lasted));
            }
        }
        self.combine();
    }

    /// Raises each lane of `next` to the least of its steps, and says whether any has moved.
    fn combine(&mut self) -> bool {
        let mut moved = false;
        for lane in 0..self.next.len() {
            let least = self.deciding(lane).map(|own| own.seen.value).min();
            if let Some(least) = least.filter(|least| *least > self.next[lane]) {
                (self.next[lane], moved) = (least, true);
            }
        }
        // An idle stream that has been passed goes on from there, or it would hold the others
        // back again as soon as they fell idle too.
        for own in &mut self.steps {
            let behind = self.next[own.lane].saturating_sub(own.seen.value);
            if let Some(silence) =
                own.silence.as_mut().filter(|silence| silence.is_idle && behind > 0)
            {
                silence.value = silence.value.saturating_add(behind);
                own.seen.value = self.next[own.lane];
            }
        }
        moved
    }

    /// The sources that are reading their backlogs so far ahead of the slowest stream's that it will
    /// not catch up in its next two batches. Their rows could only wait in state.
    pub fn far_ahead(&self, sources: &Sources) -> Vec<usize> {
        let behind = || sources.iter().filter(|source| source.backlog != Backlog::None);
        let first = || self.deciding(self.first_lane());
        let slowest = first().min_by_key(|own| own.seen.value);
        // Where the slowest will be after two more batches, if it is reading a backlog too.
        let reach = slowest
            .filter(|own| behind().any(|source| own.sources.contains(&source.step)))
            .and_then(|own| Some(own.seen.value.saturating_add(own.stride?.saturating_mul(2))));
        let is_ahead = |step: &usize| {
            let fed = first().filter(|own| own.sources.contains(step));
            fed.map(|own| own.seen.value)
                .min()
                .zip(reach)
                .is_some_and(|(value, reach)| value > reach)
        };
        behind().map(|source| source.step).filter(is_ahead).collect()
    }

    /// What the first of the query's watermarks waits for.
    pub fn holder(&self, sources: &Sources) -> Option<WatermarkHolder> {
        let any = || self.steps.iter().find(|own| own.lane == self.first_lane());
        let own = self.deciding(self.first_lane()).min_by_key(|own| own.seen.value).or_else(any)?;
        let Limit { source, partition, time, has_backlog } = own.limit(sources)?;
        let reason = match time {
            _ if own.saw_future && (!has_backlog || time.is_none()) => HoldReason::FutureRows,
            _ if has_backlog => HoldReason::Backlog,
            Some(_) => HoldReason::CaughtUp,
            None => HoldReason::NoRows,
        };
        // A row that an earlier step made is of no source.
        let any = || own.own_sources(sources).next();
        Some(WatermarkHolder {
            source: sources.iter().find(|bound| bound.id == source).or_else(any)?.name.clone(),
            partition: Some(partition.to_owned()).filter(|name| !name.is_empty()),
            latest: time.map(Timestamp::from_micros),
            reason,
        })
    }

    /// How often to look at the clock for silence, if any watermark has `idle after`.
    pub fn idle_check_interval(&self) -> Option<Duration> {
        let periods = self.steps.iter().filter_map(|own| own.spec.idle_after);
        let micros = periods.min().map(|idle_after| (idle_after / 4).clamp(10_000, 250_000))?;
        Some(Duration::from_micros(micros as u64))
    }
}

/// Gives the watermarks that an edit has added lanes of their own, unless they feed saved state.
fn choose_lanes(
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
