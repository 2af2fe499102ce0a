//! The way of a chunk through one worker's instance of the plan.
//!
//! A chunk goes depth first, by plain calls, until it reaches a sink, an operator that keeps it, or
//! an exchange. Each level works on one tick at a time, and chunks of later ticks wait for it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use penstock_core::chunk::{self, Chunk};
use penstock_core::codec::{Cursor, renew_checks};
use penstock_core::error::{Context, Result, catch_panic};
use penstock_core::operator::{Operator, StepContext, Target, Until};
use penstock_core::plan::{Kind, SinkStep};
use penstock_core::shape::OutputMode;

use super::bad_rows::{self, RefusedBy};
use super::budget::Budget;
use super::exchange::{Exchange, Parcel, Payload, WorkerChannels};
use super::job::{Job, OnBadRow};
use super::operators::{Operators, context};
use super::report::{EventTimes, WorkerTick};
use super::tick::Tick;
use super::writers::Writers;
use crate::activity::{Callee, calling};

/// How far the steps between two exchanges have come.
#[derive(Clone, Default)]
struct Level {
    /// The first tick that it has not closed.
    tick: u64,
    /// How many rounds it has closed. See [`Position::batch`](penstock_core::connector::Position::batch).
    rounds: u64,
    /// The chunks that have been sent to it and that it has not run yet.
    waiting: VecDeque<Parcel>,
}

/// Routes chunks between one worker's operators, its writers and the other workers.
pub(super) struct Graph {
    /// The index of this worker among those of all processes.
    worker: usize,
    job: Arc<Job>,
    exchange: Exchange,
    levels: Vec<Level>,
    operators: Operators,
    budget: Budget,
    writers: Writers,
}

impl Graph {
    pub fn new(worker: usize, job: Arc<Job>, channels: WorkerChannels) -> Self {
        let exchanges = job.plan.steps.iter().map(|step| step.level).max().unwrap_or(0);
        Self {
            exchange: Exchange::new(channels, exchanges),
            levels: vec![Level::default(); exchanges + 1],
            operators: Operators::new(worker, job.clone()),
            budget: Budget::new(job.clone()),
            writers: Writers::new(worker, job.clone()),
            worker,
            job,
        }
    }

    pub fn operators(&mut self) -> &mut Operators {
        &mut self.operators
    }

    /// Loads a piece of this worker's saved state.
    pub fn load(&mut self, piece: &[u8]) -> Result<()> {
        self.operators.load(piece)?;
        let mut steps = 0..self.job.plan.steps.len();
        steps.try_for_each(|step| self.budget.keep_to(&mut self.operators, step))
    }

    pub fn levels(&self) -> usize {
        self.levels.len()
    }

    /// The number of the tick that a level is at.
    pub fn tick_of(&self, level: usize) -> u64 {
        self.levels[level].tick
    }

    /// See [`Exchange::step`].
    pub fn step_exchange(&mut self, idle: Duration) {
        self.exchange.step(idle);
    }

    /// Queues what other workers have sent, each parcel at its level.
    pub fn take_arrivals(&mut self) {
        while let Some(parcel) = self.exchange.next_arrival() {
            self.levels[self.job.plan.steps[parcel.step].level].waiting.push_back(parcel);
        }
    }

    /// Whether everything that any worker sends a level for this tick has arrived.
    pub fn has_received_all(&self, level: usize, tick: &Tick) -> bool {
        self.exchange.is_complete(level, tick.epoch.number, tick.number)
    }

    /// Runs the chunks that wait for a level and are of its tick. Says whether there were any.
    pub fn run_waiting(&mut self, level: usize, open: &mut WorkerTick) -> Result<bool> {
        let mut worked = false;
        for parcel in std::mem::take(&mut self.levels[level].waiting) {
            if parcel.tick == open.tick.number {
                self.unpack(parcel, open)?;
                worked = true;
            } else {
                self.levels[level].waiting.push_back(parcel);
            }
        }
        Ok(worked)
    }

    /// Gives a parcel's chunks to their step.
    fn unpack(&mut self, parcel: Parcel, open: &mut WorkerTick) -> Result<()> {
        let Parcel { step, port, .. } = parcel;
        if let Payload::Typed(chunk) = parcel.payload {
            return self.deliver(step, port, chunk, open);
        }
        let decode = self.job.plan.steps[step].node.wire(port).decode;
        let mut input = Cursor::new(parcel.encoded());
        while !input.rest().is_empty() {
            let chunk = catch_panic(|| {
                let len = u64::from_le_bytes(input.array()?);
                decode(input.take(len as usize)?)
            });
            let name = &self.job.plan.steps[step].name;
            let chunk =
                chunk.context(|| format!("step `{name}` cannot read a row that it was sent"))?;
            self.deliver(step, port, chunk, open)?;
        }
        Ok(())
    }

    /// Gives a step's input a chunk, or holds the chunk if the step's level is at an earlier tick.
    fn deliver(
        &mut self,
        step: usize,
        port: usize,
        chunk: Chunk,
        open: &mut WorkerTick,
    ) -> Result<()> {
        let (level, tick) = (&mut self.levels[self.job.plan.steps[step].level], open.tick.number);
        if level.tick != tick {
            let payload = Payload::Typed(chunk);
            level.waiting.push_back(Parcel { tick, worker: self.worker, step, port, payload });
            return Ok(());
        }
        open.report.rows.by_step[step].input += chunk.len() as u64;
        if self.operators.has(step) {
            self.run(step, open, |operator, cx| {
                cx.retracting = chunk.retracts;
                operator.push(port, chunk, cx)
            })?;
            self.await_calls(step, Until::Room, open)
        } else {
            self.pass_on(step, None, chunk, open)
        }
    }

    /// If the step makes calls, passes on the rows of those that end `until` then.
    pub fn await_calls(&mut self, step: usize, until: Until, open: &mut WorkerTick) -> Result<()> {
        let mut waits = self.job.plan.steps[step].node.kind == Kind::Call;
        while std::mem::take(&mut waits) {
            self.run(step, open, |operator, cx| {
                operator.await_calls(until, cx).map(|more| waits = more)
            })?;
        }
        Ok(())
    }

    /// Calls a step's operator, if it has one, and routes all that it emits.
    fn run(
        &mut self,
        step: usize,
        open: &mut WorkerTick,
        call: impl FnOnce(&mut dyn Operator, &mut StepContext) -> Result<()>,
    ) -> Result<()> {
        let Some(mut operator) = self.operators.check_out(step) else { return Ok(()) };
        let (job, mut routed) = (self.job.clone(), Ok(()));
        let mut cx = context(&job, step, &open.tick);
        cx.ends_epoch = open.end.is_some_and(|end| end.ends_epoch);
        cx.shows_bad_rows = job.keeps_dead_letters() && open.originals.is_empty();
        // An operator cannot be told of a later step's failure, so the rest of its chunks are dropped.
        let mut pass_on = |target, chunk| {
            if routed.is_ok() {
                routed = self.route(step, target, chunk, open);
            }
        };
        cx.pass_on = Some(&mut pass_on);
        let outcome = calling(Callee::Step(step), || catch_panic(|| call(&mut *operator, &mut cx)));
        let StepContext { counts, times, future_times, mut rejected, retracting, .. } = cx;
        self.operators.put_back(step, operator);
        outcome.context(|| format!("step `{}`", job.plan.steps[step].name))?;
        open.report.rows.by_step[step] += counts;
        for (split, times) in times {
            // Merging only keeps the report short, so it is enough to search the last few entries.
            let mut recent = open.report.event_times.iter_mut().rev().take(8);
            match recent.find(|seen| seen.step == step && seen.split == split) {
                Some(seen) => seen.times = seen.times.then(times),
                None => open.report.event_times.push(EventTimes { step, split, times }),
            }
        }
        open.report.future_times.extend(future_times.into_iter().map(|time| (step, time)));
        // A bad row was skipped or kept as a dead letter when it came, and has left nothing to take back.
        if retracting && !matches!(job.on_bad_row, OnBadRow::Fail) {
            rejected.clear();
        }
        bad_rows::handle(&self.job, step, RefusedBy::Step, rejected, open)?;
        routed
    }

    fn route(
        &mut self,
        step: usize,
        target: Target,
        chunk: Chunk,
        open: &mut WorkerTick,
    ) -> Result<()> {
        match target {
            Target::Local => self.pass_on(step, None, chunk, open),
            Target::Mode(mode) => self.pass_on(step, Some(mode), chunk, open),
            Target::Late => {
                let sinks = self.sinks_of(step, |sink| sink.late);
                self.write_all(&sinks, chunk, open)
            }
            Target::Worker(worker) => self.send(step, worker, chunk, open),
        }
    }

    /// Gives a step's output to every step and sink that takes it, or only to those in `mode`.
    /// The last of them gets the chunk itself, and the others get copies.
    pub fn pass_on(
        &mut self,
        step: usize,
        mode: Option<OutputMode>,
        chunk: Chunk,
        open: &mut WorkerTick,
    ) -> Result<()> {
        let counts = &mut open.report.rows.by_step[step];
        counts.output += chunk.len() as u64;
        if chunk.retracts {
            counts.taken_back += chunk.len() as u64;
        }
        let job = self.job.clone();
        let is_wanted = |of: OutputMode| mode.is_none_or(|mode| mode == of);
        let sinks = self.sinks_of(step, |sink| !sink.late && is_wanted(sink.mode));
        let consumers = job.plan.steps[step].consumers.iter();
        let mut consumers = consumers.filter(|(next, _)| is_wanted(job.plan.steps[*next].mode));
        let Some(&(last, port)) = consumers.next_back() else {
            return self.write_all(&sinks, chunk, open);
        };
        if !sinks.is_empty() {
            self.write_all(&sinks, chunk.clone(), open)?;
        }
        consumers.try_for_each(|&(next, port)| self.deliver(next, port, chunk.clone(), open))?;
        self.deliver(last, port, chunk, open)
    }

    /// Gives a step's output to the steps that take it on `worker`, which may be this one.
    fn send(
        &mut self,
        step: usize,
        worker: usize,
        chunk: Chunk,
        open: &mut WorkerTick,
    ) -> Result<()> {
        let job = self.job.clone();
        let leaves_process = worker / job.settings.workers != job.process();
        for (&(step, port), chunk) in with_copies(&job.plan.steps[step].consumers, chunk) {
            let next = &job.plan.steps[step];
            let empty = Parcel { tick: open.tick.number, worker, step, port, ..Parcel::default() };
            if leaves_process || job.settings.serialize_exchanges {
                let encode =
                    |bytes: &mut _| catch_panic(|| (next.node.wire(port).encode)(&chunk, bytes));
                self.exchange
                    .pack(next.level, empty, encode)
                    .context(|| format!("step `{}`", next.name))?;
            } else if worker == self.worker {
                self.deliver(step, port, chunk, open)?;
            } else {
                self.exchange.send(next.level, Parcel { payload: Payload::Typed(chunk), ..empty });
            }
        }
        Ok(())
    }

    fn sinks_of(&self, step: usize, wanted: impl Fn(&SinkStep) -> bool) -> Vec<usize> {
        let sinks = self.job.plan.sinks.iter().enumerate();
        sinks
            .filter(|(_, sink)| sink.step == Some(step) && wanted(sink))
            .map(|(at, _)| at)
            .collect()
    }

    /// The level that writes to a sink. Bad rows come from any level, so the last writes them.
    fn level_of_sink(&self, sink: usize) -> usize {
        let plan = &self.job.plan;
        plan.sinks[sink].step.map_or(self.levels.len() - 1, |step| plan.steps[step].level)
    }

    fn write_all(&mut self, sinks: &[usize], chunk: Chunk, open: &mut WorkerTick) -> Result<()> {
        with_copies(sinks, chunk).try_for_each(|(&sink, chunk)| {
            let batch = self.levels[self.level_of_sink(sink)].rounds;
            self.writers.write(sink, chunk, batch, open)
        })
    }

    /// Keeps a step to the budget within an epoch.
    fn spill_if_over_budget(&mut self, step: usize, open: &mut WorkerTick) -> Result<()> {
        if self.budget.must_spill_early(&mut self.operators, step)? {
            self.run(step, open, |operator, cx| operator.prepare_to_spill(cx))?;
            self.budget.spill_early(&mut self.operators, step)?;
        }
        Ok(())
    }

    /// Closes a tick in each step of a level, upstream first, and moves the level on to the next.
    pub fn close(&mut self, level: usize, open: &mut WorkerTick) -> Result<()> {
        let end = open.end.expect("the first level closes a tick only once it has its end");
        let (job, is_last) = (self.job.clone(), level + 1 == self.levels.len());
        for (at, step) in job.plan.steps.iter().enumerate().filter(|(_, step)| step.level == level)
        {
            let has_state = step.has_state();
            self.await_calls(at, Until::Done, open)?;
            self.run(at, open, |operator, cx| operator.close(&end.closing, cx))?;
            let rows = open.report.rows.by_step[at].input;
            // The end of an epoch keeps to the budget anyway, unless it brings spilled entries back.
            if has_state && !end.ends_epoch && self.budget.is_worth_weighing(at, rows, &end.closing)
            {
                self.spill_if_over_budget(at, open)?;
            }
            // Spilled entries that are due come back a part at a time, to keep memory bounded.
            let mut more = end.closing.evicts && has_state;
            while std::mem::take(&mut more) {
                self.run(at, open, |operator, cx| {
                    operator.close_further(cx).map(|did| more = did)
                })?;
                if more && self.operators.has_spilled(at) {
                    self.spill_if_over_budget(at, open)?;
                }
            }
            if end.ends_epoch && has_state {
                self.budget.end_epoch(&mut self.operators, at, &mut open.report.output)?;
            }
            self.operators.measure(at, &mut open.report.state);
        }
        if let OnBadRow::Keep(sink) = job.on_bad_row
            && is_last
            && !open.dead_letters.is_empty()
        {
            let rows = chunk::unstamped(std::mem::take(&mut open.dead_letters));
            self.write_all(&[sink], rows, open)?;
        }
        if end.ends_epoch {
            open.report.ends_epoch = Some(open.tick.epoch.number);
            for sink in 0..job.sinks.len() {
                if self.level_of_sink(sink) == level {
                    self.writers.end_epoch(sink, &mut open.report.output)?;
                }
            }
            if is_last {
                renew_checks();
            }
        }
        self.levels[level].tick += 1;
        // A processor gets its rows tick by tick, whatever their origins, and so must a sink after it.
        let is_by_tick = job.plan.steps.iter().any(|step| step.node.needs_source_order());
        self.levels[level].rounds += u64::from(end.closing.ends_batch || is_by_tick);
        if !is_last {
            self.exchange.advance(level + 1, open.tick.epoch.number, open.tick.number);
        }
        Ok(())
    }
}

/// Pairs each taker with a copy of the chunk, and the last with the chunk itself.
fn with_copies<T>(takers: &[T], chunk: Chunk) -> impl Iterator<Item = (&T, Chunk)> {
    takers.iter().zip(std::iter::repeat_n(chunk, takers.len()))
}
