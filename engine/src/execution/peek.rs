//! Finds how far unread input holds the watermark, by running its first rows as far as the
//! watermark steps.
//!
//! Input that keeps its watermark's promise has no row more than the delay before one that came
//! earlier in the same file or log. So nothing in a split is more than the delay before the
//! earliest of its first rows, and the watermark may go that far while the split is unread. A source
//! whose rows are in no order makes no such promise, and so has all the split's rows run.
//!
//! Each step on the way is made afresh, so a peek changes no state. A bad row is skipped here, and
//! meets the query's policy when it is really read.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Waker;

use parking_lot::Mutex;
use penstock_core::chunk::Chunk;
use penstock_core::connector::engine::read_context;
use penstock_core::connector::{Backlog, Purpose, Read, Split, TimeOrder};
use penstock_core::error::{Result, catch_panic};
use penstock_core::operator::{Closing, Setup, StepContext};
use penstock_core::plan::{Body, Kind, Node, Plan};
use penstock_core::time::SeenTimes;

use crate::runtime::{Holds, Job, LookupTables, setup};
use crate::storage::side_by_side;

/// If none of this much input reaches a watermark step, the rest is not searched, and its times
/// count as unknown.
const MAX_BYTES: u64 = 8 << 20;

/// A peek reads this much at a time, until it has enough rows that one wrong date cannot mislead it.
const STEP_BYTES: u64 = 16 << 10;
const ENOUGH_ROWS: u64 = 2;

/// The watermark moves within a batch only once this much of it has been read. A smaller batch adds
/// too little state for that to matter.
pub(super) const LARGE_BATCH_BYTES: u64 = 4 << 20;

/// A hold that keeps the watermark where it is, and one that lets it go anywhere.
const UNKNOWN: i64 = i64::MIN;
const FREE: i64 = i64::MAX;

/// Peeks at the splits of one source.
pub(super) struct Peeker {
    job: Arc<Job>,
    source: usize,
    order: TimeOrder,
    /// The first watermark step on each way from the source.
    watermarks: Vec<usize>,
    /// By step, whether it lies on the way to one of those.
    is_on_the_way: Vec<bool>,
    /// Whether a step needs the hold of each split that it is given.
    needs_holds: bool,
    /// The tables that rows are looked up in, while the source plans. They are not kept for longer,
    /// or a refresh would not free them.
    pub tables: Mutex<LookupTables>,
}

fn is_fed_by(plan: &Plan, step: usize, feeder: usize) -> bool {
    plan.upstream_of(step).any(|upstream| upstream == feeder)
}

impl Peeker {
    /// `None` if nothing depends on the times of the source's unread rows.
    pub fn new(job: &Arc<Job>, source: usize, order: TimeOrder, purpose: Purpose) -> Option<Self> {
        let plan = &job.plan;
        let fed = || (0..plan.steps.len()).filter(|step| is_fed_by(plan, *step, source));
        let is_first = |step: &usize| {
            let step = &plan.steps[*step];
            step.watermark().is_some_and(|spec| !spec.by_clock) && step.depth == 0
        };
        let watermarks: Vec<_> = fed().filter(is_first).collect();
        let mut exchanges = fed().filter_map(|step| plan.steps[step].node.exchange.as_ref());
        let needs_holds =
            job.settings.boundaries.by_row_time && exchanges.any(|exchange| exchange.needs_holds);
        let leads_to_one = |step| watermarks.iter().any(|last| is_fed_by(plan, *last, step));
        let is_on_the_way = (0..plan.steps.len()).map(leads_to_one).collect();
        let is_needed = needs_holds || purpose == Purpose::Stream && !watermarks.is_empty();
        let (job, tables) = (job.clone(), Mutex::default());
        is_needed.then_some(Self {
            job,
            source,
            order,
            watermarks,
            is_on_the_way,
            needs_holds,
            tables,
        })
    }

    /// How far the watermark may go while `split` is unread.
    pub fn hold(&self, split: &Split) -> i64 {
        // Without their state, `distinct` and `limit` only let more rows by. Of other steps that have
        // state, nothing is known, and a call must not be made twice.
        let on_the_way = self.job.plan.steps.iter().zip(&self.is_on_the_way).filter(|(_, is)| **is);
        let hides_times = |node: &Node| match node.kind {
            Kind::Distinct | Kind::Limit => false,
            kind => kind == Kind::Call || node.exchange.is_some(),
        };
        if on_the_way.map(|(step, _)| &*step.node).any(hides_times) {
            return UNKNOWN;
        }
        // Whatever is wrong with the split is reported when it is read.
        catch_panic(|| self.read_first_rows(split)).unwrap_or(UNKNOWN)
    }

    /// The holds of each split of a batch, as far as anything needs them. They are found by peeks if
    /// the source allows those, and else are known only where all is one partition.
    pub fn holds_of(&self, splits: &[Split], backlog: &Backlog) -> Vec<Holds> {
        let bytes = splits.iter().map(|split| split.bytes().unwrap_or(LARGE_BATCH_BYTES));
        let is_large = self.job.settings.moves_watermarks_within_batches()
            && bytes.fold(0, u64::saturating_add) >= LARGE_BATCH_BYTES;
        let mut holds = vec![Holds::UNKNOWN; splits.len()];
        let (Some((first, others)), true) = (splits.split_first(), self.needs_holds || is_large)
        else {
            return holds;
        };
        let is_same = |partition: &str| partition == first.partition();
        let mut later = match backlog {
            Backlog::None => FREE,
            Backlog::HeldAt(time) => time.as_micros(),
            Backlog::Partitions(behind) if behind.iter().all(|name| is_same(name)) => FREE,
            _ => UNKNOWN,
        };
        match self.order {
            TimeOrder::BySplit => {
                let peeked = side_by_side(others, |split| Ok(self.hold(split))).unwrap_or_default();
                holds[1..].iter_mut().zip(peeked).for_each(|(holds, own)| holds.own = own);
                for holds in holds.iter_mut().rev() {
                    holds.later = later;
                    later = later.min(holds.own);
                }
            }
            TimeOrder::ByPartition if others.iter().all(|split| is_same(split.partition())) => {
                holds.iter_mut().for_each(|holds| holds.later = later);
            }
            _ => {}
        }
        holds
    }

    fn read_first_rows(&self, split: &Split) -> Result<i64> {
        let Job { plan, shares, stopping, settings, .. } = &*self.job;
        let Body::Source { source, .. } = &plan.steps[self.source].node.body else {
            unreachable!("only sources have splits")
        };
        let cx = read_context(plan.used_fields(self.source), &shares[self.source], stopping);
        let (mut reader, mut bytes) = (source.open(split, &cx)?, 0);
        let (mut seen, mut next) = (vec![None; plan.steps.len()], Read::More);
        let is_enough = |seen: Option<SeenTimes>| seen.is_some_and(|seen| seen.rows >= ENOUGH_ROWS);
        let is_whole = self.order == TimeOrder::None;
        let step_bytes = if is_whole { MAX_BYTES } else { STEP_BYTES };
        while next == Read::More
            && !stopping.load(Ordering::Relaxed)
            && (is_whole
                || bytes < MAX_BYTES && !self.watermarks.iter().all(|step| is_enough(seen[*step])))
        {
            let pulled = reader.pull(0, step_bytes, Waker::noop(), settings.clock.now())?;
            (bytes, next) = (bytes + pulled.bytes.max(1), pulled.next);
            self.pass_on(self.source, &pulled.chunk, &mut seen)?;
        }
        if is_whole && next != Read::Done {
            return Ok(UNKNOWN);
        }
        let hold = |step: &usize| match seen[*step].zip(plan.steps[*step].watermark()) {
            Some((seen, spec)) => seen.least.saturating_sub(spec.delay),
            None if next == Read::Done => FREE,
            None => UNKNOWN,
        };
        Ok(self.watermarks.iter().map(hold).min().unwrap_or(FREE))
    }

    /// Runs a step's output through the steps after it, and notes what each watermark step has `seen`.
    fn pass_on(&self, from: usize, chunk: &Chunk, seen: &mut [Option<SeenTimes>]) -> Result<()> {
        let plan = &self.job.plan;
        let on_the_way =
            plan.steps[from].consumers.iter().filter(|(step, _)| self.is_on_the_way[*step]);
        for &(step, port) in on_the_way.filter(|_| !chunk.is_empty()) {
            let Body::Operator { make, .. } = &plan.steps[step].node.body else {
                self.pass_on(step, chunk, seen)?;
                continue;
            };
            let setup = Setup { workers: 1, takes_changes: false, ..setup(&self.job, step, 0) };
            let table =
                self.tables.lock().get(step).and_then(|table| Some(table.as_ref()?.loaded.clone()));
            let mut emitted = Vec::new();
            let mut keep = |_, chunk| emitted.push(chunk);
            let keys_as_written = self.job.settings.keys_as_written;
            let mut cx = StepContext {
                table,
                keys_as_written,
                horizon: FREE,
                previous: i64::MIN,
                ..StepContext::default()
            };
            cx.pass_on = Some(&mut keep);
            let mut operator = make(&setup);
            operator.push(port, chunk.clone(), &mut cx)?;
            operator.close(&Closing::default(), &mut cx)?;
            for (_, times) in std::mem::take(&mut cx.times) {
                seen[step] = Some(seen[step].map_or(times, |earlier| earlier.then(times)));
            }
            drop(cx);
            if plan.steps[step].watermark().is_none() {
                emitted.iter().try_for_each(|chunk| self.pass_on(step, chunk, seen))?;
            }
        }
        Ok(())
    }
}
