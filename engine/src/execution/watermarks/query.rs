//! The watermarks of all a query's steps together, by lane.

use std::sync::Arc;
use std::time::Duration;

use penstock_core::connector::Backlog;
use penstock_core::plan::{Plan, Step};
use penstock_core::shape::OutputMode;
use penstock_core::time::{Boundaries, Timestamp};

use super::lanes::choose_lanes;
use super::resume::resume;
use super::step::{Limit, Silence, WatermarkStep};
use crate::checkpoint::SavedWatermarks;
use crate::config::Settings;
use crate::execution::peek::LARGE_BATCH_BYTES;
use crate::execution::sources::Sources;
use crate::monitor::{HoldReason, WatermarkHolder};
use crate::runtime::{Assignment, Report, StateSummary, StepWatermarks, Tick};

/// A processor whose rows wait for the unread input of their own stream.
struct Waiter {
    step: usize,
    /// The place of that stream's watermark among the watermark steps.
    watermark: usize,
    /// The hold that its last batch ran with.
    hold: i64,
}

pub(in crate::execution) struct Watermarks {
    plan: Arc<Plan>,
    boundaries: Boundaries,
    steps: Vec<WatermarkStep>,
    /// By lane, what the batch that began last runs with.
    current: Vec<i64>,
    /// By lane, what the next batch will run with. It never goes back.
    next: Vec<i64>,
    /// Whether rows, and not silence alone, have moved `next` past `current`.
    moved_by_rows: bool,
    waiters: Vec<Waiter>,
    /// How much of the sources' batches has been read. It is `None` if that is never to matter.
    batch_bytes: Option<u64>,
}

impl Watermarks {
    /// `has_state` says whether the step of an id carries on from the checkpoint.
    pub fn new(
        plan: &Arc<Plan>,
        saved: &SavedWatermarks,
        has_state: impl Fn(&str) -> bool,
        settings: &Settings,
    ) -> Self {
        let (initial, boundaries) = (settings.initial_watermark.as_micros(), settings.boundaries);
        let mut steps = resume(plan, saved, initial);
        let starts = choose_lanes(&mut steps, saved, has_state);
        let steps = Vec::from_iter(steps.into_iter().map(|(own, _)| own));
        let restore = |saved: &[i64]| {
            let value = |start: &Option<usize>| saved.get((*start)?).copied();
            starts.iter().map(|start| value(start).unwrap_or(initial)).collect()
        };
        let (current, next): (Vec<_>, Vec<_>) = (restore(&saved.current), restore(&saved.next));
        let waiter = |(step, planned): (usize, &Step)| {
            planned
                .node
                .exchange
                .as_ref()
                .filter(|own| own.needs_holds && boundaries.by_row_time)?;
            let feeds = |own: &WatermarkStep| plan.upstream_of(step).any(|other| other == own.step);
            let watermark = steps.iter().rposition(feeds)?;
            Some(Waiter { step, watermark, hold: current[steps[watermark].lane] })
        };
        Self {
            waiters: plan.steps.iter().enumerate().filter_map(waiter).collect(),
            batch_bytes: (settings.moves_watermarks_within_batches() && !steps.is_empty())
                .then_some(0),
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

    /// Makes `next` current, and gives what the batch's ticks are to run with. `leaves_unread` says
    /// whether the source at a step may have input beyond this batch.
    pub fn begin_batch(&mut self, leaves_unread: impl Fn(usize) -> bool) -> StepWatermarks {
        let previous = std::mem::replace(&mut self.current, self.next.clone());
        self.moved_by_rows = false;
        let mut holds = vec![i64::MAX; self.plan.steps.len()];
        for waiter in &mut self.waiters {
            let own = &self.steps[waiter.watermark];
            if own.sources.iter().any(|source| leaves_unread(*source)) {
                holds[waiter.step] = own.seen.value;
            }
            waiter.hold = holds[waiter.step];
        }
        let (current, previous) = (self.by_step(&self.current), self.by_step(&previous));
        StepWatermarks { current, previous, holds }
    }

    /// The same for a drain, which runs with a watermark after every time. That one is not kept.
    pub fn begin_drain(&mut self) -> StepWatermarks {
        let current = self.by_step(&vec![i64::MAX; self.next.len()]);
        StepWatermarks { current, ..self.begin_batch(|_| false) }
    }

    /// How much of the sources' batches has been read, or 0 if no watermark may move within them.
    pub fn batch_bytes(&self) -> u64 {
        self.batch_bytes.unwrap_or(0)
    }

    /// Whether the batch that is being read has turned out to be large enough for that.
    pub fn may_move_within_batch(&self) -> bool {
        self.batch_bytes() >= LARGE_BATCH_BYTES
    }

    /// Makes `next` current for the rest of a batch, and says whether that is a move.
    pub fn move_within_batch(&mut self, watermarks: &mut StepWatermarks) -> bool {
        let has_moved = self.next != self.current;
        self.current.clone_from(&self.next);
        self.moved_by_rows = false;
        watermarks.current = self.by_step(&self.current);
        has_moved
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
        // Where another stream holds the lane back, a processor's own may still have caught up.
        let has_caught_up = |waiter: &Waiter| {
            let own = &self.steps[waiter.watermark];
            own.seen.value > waiter.hold.max(self.next[own.lane])
        };
        if self.waiters.iter().any(has_caught_up) {
            return true;
        } else if self.next == self.current {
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
    pub fn observe(&mut self, tick: &Tick, report: &Report, sources: &Sources, horizon: i64) {
        self.batch_bytes = self.batch_bytes.map(|bytes| bytes + report.reading.bytes);
        self.steps.iter_mut().for_each(|own| own.observe(tick, report, sources, horizon));
    }

    /// Lets the times of rows from the future count, up to `horizon`.
    pub fn count_times_through(&mut self, horizon: i64) {
        self.steps.iter_mut().for_each(|own| own.count_times_through(horizon));
    }

    /// The earliest time of a row that does not count yet.
    pub fn next_future_time(&self) -> Option<i64> {
        self.steps.iter().filter_map(|own| own.seen.future.first().copied()).min()
    }

    /// Moves `next` by the times seen, as far as the unread input allows. That includes the splits of
    /// batches that the workers are still `reading`, or have yet to begin.
    pub fn advance(&mut self, sources: &Sources, reading: &[&Assignment]) {
        if reading.is_empty() {
            self.batch_bytes = self.batch_bytes.and(Some(0));
        }
        let is_large = self.may_move_within_batch();
        self.steps.iter_mut().for_each(|own| own.advance(sources, reading, is_large));
        self.moved_by_rows |= self.combine();
    }

    /// Moves `next` by silence: an idle watermark goes on at the speed of the clock. It is not silent
    /// while one of its sources is `busy`. One that is `behind` holds the other streams back again.
    pub fn advance_idle(
        &mut self,
        now: i64,
        busy: impl Fn(usize) -> bool,
        behind: impl Fn(usize) -> bool,
    ) {
        for own in &mut self.steps {
            let Some(idle_after) = own.spec.idle_after else { continue };
            if own.sources.iter().any(|&step| behind(step)) {
                own.silence.iter_mut().for_each(|silence| silence.is_idle = false);
                continue;
            } else if own.sources.iter().any(|&step| busy(step)) {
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

    /// Moves `next` by the time of day, for `arrival_time`.
    pub fn follow_clock(&mut self, now: i64) {
        for own in self.steps.iter_mut().filter(|own| own.spec.by_clock) {
            own.seen.value = own.seen.value.max(now);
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
        let Limit { source, partition, time, has_backlog } =
            own.limit(sources).filter(|_| !own.spec.by_clock)?;
        let reason = match time {
            _ if own.saw_future && (!has_backlog || time.is_none()) => HoldReason::FutureRows,
            _ if has_backlog => HoldReason::Backlog,
            Some(_) => HoldReason::CaughtUp,
            None => HoldReason::NoRows,
        };
        // A row that an earlier step made is of no source.
        let any = || own.sources.first().map(|step| sources.at(*step));
        Some(WatermarkHolder {
            source: sources.iter().find(|bound| bound.id == source).or_else(any)?.name.clone(),
            partition: Some(partition.to_owned()).filter(|name| !name.is_empty()),
            latest: time.map(Timestamp::from_micros),
            reason,
        })
    }

    /// How often to look at the clock, if any watermark has `idle after` or follows it.
    pub fn idle_check_interval(&self) -> Option<Duration> {
        let micros = |own: &WatermarkStep| match own.spec.idle_after {
            Some(idle_after) => Some((idle_after / 4).clamp(10_000, 250_000)),
            None => own.spec.by_clock.then_some(100_000),
        };
        self.steps
            .iter()
            .filter_map(micros)
            .min()
            .map(|micros| Duration::from_micros(micros as u64))
    }
}
