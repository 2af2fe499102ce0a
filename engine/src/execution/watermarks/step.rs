//! One `watermark` step: what it has seen, and how far the unread input lets it go.

use std::collections::{BTreeMap, HashMap};

use penstock_core::connector::{Backlog, Placement, TimeOrder};
use penstock_core::plan::{Plan, WatermarkSpec};
use penstock_core::time::{SeenTimes, Timestamp, thin_out};

use super::recent::Recent;
use crate::checkpoint::SavedWatermark;
use crate::execution::sources::{BoundSource, Sources};
use crate::runtime::{Assignment, Report, Tick};

pub(super) struct WatermarkStep {
    pub step: usize,
    /// It is saved under the ids of its sources, so that it follows them when they are reordered.
    pub name: String,
    /// How many watermark steps lie before it.
    pub depth: usize,
    pub lane: usize,
    pub spec: WatermarkSpec,
    /// The steps of the sources whose rows reach it.
    pub sources: Vec<usize>,
    /// Its value, and the greatest time of each partition. This is what a commit keeps.
    pub seen: SavedWatermark,
    /// The last times of each partition, by the step of its source and its name.
    partitions: HashMap<usize, HashMap<String, Recent>>,
    /// The same for each of the batch's splits of unknown size, by its id.
    long_splits: HashMap<u32, Recent>,
    /// `None` from its last rows until its sources are found to have nothing.
    pub silence: Option<Silence>,
    /// The last tick with rows had some that were dated too far ahead.
    pub saw_future: bool,
    /// How far its last batch of rows has moved it, which is a guess at how far the next will. It is
    /// 0 after its first batch, and `None` while a backlog of unknown times holds it.
    pub stride: Option<i64>,
    /// How far the batch that is being read has moved it so far.
    moved_in_batch: Option<i64>,
}

/// A time in which a watermark step gets no rows.
#[derive(Clone, Copy)]
pub(super) struct Silence {
    /// When it began, by the steady clock.
    pub since: i64,
    /// The step's value then.
    pub value: i64,
    /// It has lasted for the step's `idle after`.
    pub is_idle: bool,
}

/// The input that decides how far a watermark may go.
pub(super) struct Limit<'a> {
    /// The id of its source. It is empty for rows that an earlier step made.
    pub source: &'a str,
    /// It is empty if no one partition decides, or the source does not name its partitions.
    pub partition: &'a str,
    /// The time that has come from there, or the time of its next rows. With `None` the watermark cannot move.
    pub time: Option<i64>,
    pub has_backlog: bool,
}

impl WatermarkStep {
    pub fn new(
        plan: &Plan,
        (step, spec): (usize, WatermarkSpec),
        name: String,
        seen: SavedWatermark,
    ) -> Self {
        let depth = plan.steps[step].depth;
        Self {
            step,
            name,
            depth,
            lane: depth,
            spec,
            sources: plan.sources_of(step),
            seen,
            partitions: HashMap::new(),
            long_splits: HashMap::new(),
            silence: None,
            saw_future: false,
            stride: None,
            moved_in_batch: None,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.silence.is_some_and(|silence| silence.is_idle)
    }

    /// Notes the times that a reported tick has seen. It does not move the step's value.
    pub fn observe(&mut self, tick: &Tick, report: &Report, sources: &Sources, horizon: i64) {
        let (step, counts) = (self.step, report.rows.by_step[self.step]);
        if counts.input > 0 {
            (self.silence, self.saw_future) = (None, counts.future > 0);
        }
        let mut by_split = BTreeMap::<_, SeenTimes>::new();
        for seen in report.event_times.iter().filter(|seen| seen.step == step) {
            let times = by_split.get(&seen.split).map_or(seen.times, |all| all.then(seen.times));
            by_split.insert(seen.split, times);
        }
        let mut by_partition = HashMap::<_, SeenTimes>::new();
        for (split, times) in by_split {
            let Some(read) = split.and_then(|id| tick.read(id)) else {
                self.note(("", ""), times.greatest);
                continue;
            };
            let (source, partition) = (sources.at(read.step), read.split.partition());
            self.note((&source.id, partition), times.greatest);
            self.seen.saw_disorder |= times.disorder > self.spec.delay;
            if read.split.bytes().is_none() && !read.endless {
                let recent = self.long_splits.entry(read.id);
                let add = |recent: &mut Recent| {
                    self.seen.saw_disorder |= recent.add(times, self.spec.delay);
                };
                recent.and_modify(add).or_insert(Recent::new(times));
            }
            let all = by_partition.entry((read.step, partition));
            all.and_modify(|all| *all = all.then(times)).or_insert(times);
        }
        for ((source, partition), times) in by_partition {
            let partitions = self.partitions.entry(source).or_default();
            let is_in_order = sources.at(source).time_order == TimeOrder::ByPartition;
            match partitions.get_mut(partition) {
                Some(recent) => {
                    self.seen.saw_disorder |= recent.add(times, self.spec.delay) && is_in_order;
                }
                None => drop(partitions.insert(partition.to_owned(), Recent::new(times))),
            }
        }
        let (known, future) = (self.seen.future.len(), report.future_times.iter());
        self.seen.future.extend(future.filter(|(of, _)| *of == step).map(|(_, time)| time));
        if self.seen.future.len() > known {
            thin_out(&mut self.seen.future, horizon);
        }
    }

    /// Notes a time of a row of this source and partition.
    fn note(&mut self, (source, partition): (&str, &str), time: i64) {
        let partitions = self.seen.greatest.entry(source.to_owned()).or_default();
        let greatest = partitions.entry(partition.to_owned()).or_insert(time);
        *greatest = time.max(*greatest);
    }

    /// Lets the times of rows from the future count, up to `horizon`.
    pub fn count_times_through(&mut self, horizon: i64) {
        let reached = self.seen.future.partition_point(|time| *time <= horizon);
        if let Some(time) = { self.seen.future.drain(..reached).next_back() } {
            self.note(("", ""), time);
            // The stream is silent only from when its last row has had its effect.
            self.silence = None;
            self.saw_future &= !self.seen.future.is_empty();
        }
    }

    /// Moves the value by the times seen. `reading` has the splits of batches that are not yet
    /// reported. Unless the batch `is_large`, the step waits for them all.
    pub fn advance(&mut self, sources: &Sources, reading: &[&Assignment], is_large: bool) {
        if !self.sources.iter().all(|source| sources.is_backlog_known(*source)) {
            return;
        }
        let mut time = self.limit(sources).and_then(|limit| limit.time);
        let is_reading = reading.iter().any(|read| self.sources.contains(&read.step));
        if is_reading && !is_large {
            return;
        }
        for read in reading.iter().filter(|read| self.sources.contains(&read.step)) {
            // `None` is less than any time.
            time = time.min(self.time_allowed_by(read, sources.at(read.step)));
        }
        // Rows that have broken the promise may break it again, and by more. They make no others of
        // their batch or their file late.
        let is_inside = |source: &usize| {
            sources.at(*source).is_inside || reading.iter().any(|read| read.step == *source)
        };
        self.seen.saw_disorder &= self.sources.iter().any(is_inside);
        let time = time.filter(|_| !self.seen.saw_disorder);
        let value = time.map_or(i64::MIN, |time| time.saturating_sub(self.spec.delay));
        if value > self.seen.value {
            let before = std::mem::replace(&mut self.seen.value, value);
            let moved = if before == i64::MIN { 0 } else { value.saturating_sub(before) };
            self.moved_in_batch = Some(moved.saturating_add(self.moved_in_batch.unwrap_or(0)));
        }
        if !is_reading {
            self.long_splits.clear();
            self.stride = time.and(self.moved_in_batch.take().or(self.stride));
        }
    }

    /// The latest time that the watermark may follow while a split is unread, and those queued after it.
    fn time_allowed_by(&self, read: &Assignment, source: &BoundSource) -> Option<i64> {
        let own = self.long_splits.get(&read.id).map(|recent| recent.time_within_batch());
        match source.time_order {
            TimeOrder::BySplit => {
                let later = self.time_of_hold(read.holds.later);
                later.min(own.unwrap_or(self.time_of_hold(read.holds.own)))
            }
            // What the program has handed over in memory, it may have put together in any order.
            _ if read.split.placement() == Placement::WithPlanner => None,
            // Later splits may have overtaken one that was begun in an earlier tick.
            TimeOrder::ByPartition if !read.is_new => own.flatten(),
            TimeOrder::ByPartition => {
                self.partitions.get(&read.step)?.get(read.split.partition())?.time_within_batch()
            }
            _ => None,
        }
    }

    /// The time of the unread rows whose hold a peek has found.
    fn time_of_hold(&self, hold: i64) -> Option<i64> {
        // A peek reaches only the first watermark step on a row's way.
        (self.depth == 0 && hold != i64::MIN).then(|| hold.saturating_add(self.spec.delay))
    }

    /// The slowest partition with a backlog, or else the one that has come furthest. Each partition
    /// is roughly in order of time, so no unread row is much earlier than this one's last rows.
    pub fn limit<'a>(&'a self, sources: &'a Sources) -> Option<Limit<'a>> {
        self.slowest_backlog(sources).or_else(|| self.furthest_partition()).or_else(|| {
            let source = &sources.at(*self.sources.first()?).id;
            Some(Limit { source, partition: "", time: None, has_backlog: false })
        })
    }

    fn slowest_backlog<'a>(&'a self, sources: &'a Sources) -> Option<Limit<'a>> {
        let mut limits = Vec::new();
        for step in &self.sources {
            let BoundSource { id: source, backlog, waiting_hold, .. } = sources.at(*step);
            match backlog {
                Backlog::None => {}
                Backlog::Partitions(behind) => limits.extend(behind.iter().map(|partition| {
                    let recent = self.partitions.get(step).and_then(|all| all.get(partition));
                    let time = recent.map(|recent| recent.time());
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
        let unread = self.time_of_hold(hold.as_micros());
        let furthest = self.furthest_partition().filter(|_| unread.is_some());
        let time = furthest.as_ref().and_then(|limit| limit.time).min(unread);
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
}
