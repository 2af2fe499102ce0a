//! One worker's operators and writers, and the way of a chunk through them.

use std::collections::VecDeque;
use std::sync::Arc;

use penstock_core::chunk::{self, Chunk};
use penstock_core::codec::renew_checks;
use penstock_core::connector::{AnyWriter, BadRow, Rejected};
use penstock_core::error::{Context, Error, ErrorKind, Result, catch_panic};
use penstock_core::operator::{Operator, Setup, StepContext, Target};
use penstock_core::plan::{Body, SinkStep};
use penstock_core::shape::OutputMode;

use super::exchange::{Exchange, Load, Parcel};
use super::{Job, OnBadRow, Report, Staged, Tick, TickEnd};
use crate::activity::{Callee, calling};

/// A tick that this worker has not reported yet.
pub(super) struct OpenTick {
    pub tick: Arc<Tick>,
    pub end: Option<TickEnd>,
    pub report: Report,
    dead_letters: Vec<BadRow>,
}

impl OpenTick {
    pub fn new(tick: Arc<Tick>, job: &Job) -> Self {
        Self { tick, end: None, report: Report::new(&job.plan), dead_letters: Vec::new() }
    }
}

pub(super) struct Graph {
    pub index: usize,
    pub job: Arc<Job>,
    pub exchange: Exchange,
    /// By level, the first tick that it has not closed.
    pub cursors: Vec<u64>,
    /// By level, how many batches it has closed.
    batches: Vec<u64>,
    /// By level, chunks that wait for it to reach their tick.
    pub waiting: Vec<VecDeque<Parcel>>,
    pub operators: Vec<Option<Box<dyn Operator>>>,
    writers: Vec<Option<Box<dyn AnyWriter>>>,
}

impl Graph {
    pub fn new(index: usize, job: Arc<Job>, exchange: Exchange, levels: usize) -> Self {
        let operator = |step: &penstock_core::plan::Step| {
            let Body::Operator(make) = &step.node.body else { return None };
            Some(make(&Setup {
                worker: index,
                workers: job.workers(),
                modes: step.modes().collect(),
                owes_updates: step.owes_updates,
            }))
        };
        Self {
            operators: job.plan.steps.iter().map(operator).collect(),
            writers: job.sinks.iter().map(|_| None).collect(),
            cursors: vec![0; levels],
            batches: vec![0; levels],
            waiting: vec![VecDeque::new(); levels],
            index,
            job,
            exchange,
        }
    }

    /// Gives a step's input a chunk, or holds the chunk if the step's level is at an earlier tick.
    pub fn deliver(
        &mut self,
        step: usize,
        port: usize,
        chunk: Chunk,
        open: &mut OpenTick,
    ) -> Result<()> {
        let (level, tick) = (self.job.plan.steps[step].level, open.tick.number);
        if self.cursors[level] != tick {
            let load = Load::Typed(chunk);
            self.waiting[level].push_back(Parcel { tick, worker: self.index, step, port, load });
            return Ok(());
        }
        open.report.counts[step].input += chunk.len() as u64;
        match self.operators[step] {
            Some(_) => self.run(step, open, |operator, cx| operator.push(port, chunk, cx)),
            None => self.pass_on(step, chunk, open),
        }
    }

    fn run(
        &mut self,
        step: usize,
        open: &mut OpenTick,
        call: impl FnOnce(&mut dyn Operator, &mut StepContext) -> Result<()>,
    ) -> Result<()> {
        let Some(operator) = &mut self.operators[step] else { return Ok(()) };
        let (settings, planned) = (&self.job.settings, &self.job.plan.steps[step]);
        let guard = settings.future_guard.filter(|_| planned.watermark().is_some());
        let mut cx = StepContext {
            epoch: open.tick.epoch.number,
            watermark: open.tick.watermarks[step],
            previous: open.tick.previous[step],
            table: open
                .tick
                .tables
                .get(step)
                .and_then(|version| Some(version.as_ref()?.table.clone())),
            horizon: guard.map_or(i64::MAX, |guard| (settings.clock.now() + guard).as_micros()),
            ..StepContext::default()
        };
        calling(Callee::Step(step), || catch_panic(|| call(&mut **operator, &mut cx)))
            .context(|| format!("step `{}`", planned.name))?;
        open.report.counts[step] += cx.counts;
        for (split, time) in cx.times {
            let mut times = open.report.times.iter_mut().rev().take(8);
            match times.find(|seen| (seen.0, seen.1) == (step, split)) {
                Some(seen) => seen.2 = seen.2.max(time),
                None => open.report.times.push((step, split, time)),
            }
        }
        self.reject(step, cx.rejected, open)?;
        cx.emitted.into_iter().try_for_each(|(target, chunk)| match target {
            Target::Local => self.pass_on(step, chunk, open),
            Target::Mode(mode) => self.pass_on_in(Some(mode), step, chunk, open),
            Target::Late => {
                let sinks = self.sinks_of(step, |sink| sink.late);
                self.write_all(&sinks, chunk, open)
            }
            Target::Worker(worker) => self.send(step, worker, chunk, open),
        })
    }

    /// Gives a step's output to every step and sink that takes it.
    pub fn pass_on(&mut self, step: usize, chunk: Chunk, open: &mut OpenTick) -> Result<()> {
        self.pass_on_in(None, step, chunk, open)
    }

    /// The same for those in `mode`, if one is given. Only the last one takes no copy.
    fn pass_on_in(
        &mut self,
        mode: Option<OutputMode>,
        step: usize,
        chunk: Chunk,
        open: &mut OpenTick,
    ) -> Result<()> {
        open.report.counts[step].output += chunk.len() as u64;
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

    fn send(
        &mut self,
        step: usize,
        worker: usize,
        chunk: Chunk,
        open: &mut OpenTick,
    ) -> Result<()> {
        let job = self.job.clone();
        for (&(step, port), chunk) in with_copies(&job.plan.steps[step].consumers, chunk) {
            let next = &job.plan.steps[step];
            let leaves = worker / job.settings.workers != job.process();
            let (tick, load) = (open.tick.number, Load::Empty);
            let parcel = Parcel { tick, worker, step, port, load };
            if leaves || job.settings.serialize_exchanges {
                let encode =
                    |bytes: &mut _| catch_panic(|| (next.node.wires[port].encode)(&chunk, bytes));
                self.exchange
                    .pack(next.level, parcel, encode)
                    .context(|| format!("step `{}`", next.name))?;
            } else if worker == self.index {
                self.deliver(step, port, chunk, open)?;
            } else {
                self.exchange.send(next.level, Parcel { load: Load::Typed(chunk), ..parcel });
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

    fn write_all(&mut self, sinks: &[usize], chunk: Chunk, open: &mut OpenTick) -> Result<()> {
        with_copies(sinks, chunk).try_for_each(|(&sink, chunk)| self.write(sink, chunk, open))
    }

    fn write(&mut self, sink: usize, chunk: Chunk, open: &mut OpenTick) -> Result<()> {
        open.report.written[sink] += chunk.len() as u64;
        let job = self.job.clone();
        let planned = &job.plan.sinks[sink];
        let level = planned.step.map_or(self.batches.len() - 1, |step| job.plan.steps[step].level);
        let batch = self.batches[level];
        let Some(binding) = &job.sinks[sink] else {
            open.report.staged.push(Staged::Collected(chunk));
            return Ok(());
        };
        if let Some(outbox) = binding.outbox.as_ref().filter(|_| self.job.process() > 0) {
            let piece = binding.call(|| outbox.piece(&chunk, batch))?;
            open.report.gathered.push((sink, piece.into()));
            return Ok(());
        }
        let rejected = binding.call(|| match &mut self.writers[sink] {
            Some(writer) => writer.write(chunk, batch),
            none => none
                .insert(binding.sink.writer(&binding.cx, open.tick.epoch, self.index)?)
                .write(chunk, batch),
        })?;
        open.report.written[sink] -= rejected.len() as u64;
        match (planned.step, rejected.first()) {
            (_, None) => Ok(()),
            (Some(step), _) => self.apply_policy(step, Some(&planned.name), rejected, open),
            // A dead letter that its own sink refuses has nowhere left to go.
            (None, Some(row)) => {
                Err(Error::new(ErrorKind::Data, &row.error).context(binding.label()))
            }
        }
    }

    /// Applies the bad-row policy to the rows that a step has refused.
    pub fn reject(
        &mut self,
        step: usize,
        rejected: Vec<Rejected>,
        open: &mut OpenTick,
    ) -> Result<()> {
        self.apply_policy(step, None, rejected, open)
    }

    /// The rows count as the step's, also where its `sink` has refused them.
    fn apply_policy(
        &self,
        step: usize,
        sink: Option<&str>,
        rejected: Vec<Rejected>,
        open: &mut OpenTick,
    ) -> Result<()> {
        let steps = &self.job.plan.steps;
        open.report.counts[step].rejected += rejected.len() as u64;
        for row in rejected {
            if matches!(self.job.on_bad_row, OnBadRow::Skip) && open.report.bad_row.is_some() {
                break;
            }
            let place = row.origin.place().and_then(|(id, position)| {
                let read = open.tick.read(id)?;
                let Body::Source(source, _) = &steps[read.step].node.body else { return None };
                Some(source.locate(&read.split, position))
            });
            let place = place.unwrap_or_else(|| "a row that an earlier step made".to_owned());
            let row = row.located(place, sink.unwrap_or(&steps[step].name));
            open.report.bad_row.get_or_insert_with(|| row.clone());
            match self.job.on_bad_row {
                OnBadRow::Fail if sink.is_some() => {
                    return Err(Error::new(ErrorKind::Data, format!("sink `{}`: {row}", row.step)));
                }
                OnBadRow::Fail if steps[step].inputs.is_empty() => {
                    return Err(Error::new(ErrorKind::Data, row));
                }
                OnBadRow::Fail => {
                    return Err(Error::new(ErrorKind::Data, format!("step `{}`: {row}", row.step)));
                }
                OnBadRow::Skip => {}
                OnBadRow::Keep(_) => open.dead_letters.push(row),
            }
        }
        Ok(())
    }

    /// Closes a tick in each step of a level, upstream first, and moves the level on.
    pub fn close(&mut self, level: usize, end: TickEnd, open: &mut OpenTick) -> Result<()> {
        let (job, last) = (self.job.clone(), level + 1 == self.cursors.len());
        for (at, step) in job.plan.steps.iter().enumerate().filter(|(_, step)| step.level == level)
        {
            self.run(at, open, |operator, cx| operator.close(&end.closing, cx))?;
            let mut more = end.closing.ends_batch && step.node.meaning.is_some();
            while std::mem::take(&mut more) {
                self.run(at, open, |operator, cx| {
                    operator.close_further(cx).map(|did| more = did)
                })?;
            }
            if end.seals && step.node.meaning.is_some() {
                self.save(at, &mut open.report)?;
            }
            self.survey(at, &mut open.report);
        }
        if let (OnBadRow::Keep(sink), true) =
            (job.on_bad_row, last && !open.dead_letters.is_empty())
        {
            self.write(sink, chunk::unstamped(std::mem::take(&mut open.dead_letters)), open)?;
        }
        for (at, sink) in job.plan.sinks.iter().enumerate().filter(|_| end.seals) {
            let here = sink.step.map_or(last, |step| job.plan.steps[step].level == level);
            match (self.writers[at].take_if(|_| here), &job.sinks[at]) {
                // It is finished here so that its rows leave before those of the next epoch.
                (Some(writer), Some(binding)) if binding.immediate => {
                    binding.call(|| writer.finish())?;
                }
                (writer, _) => {
                    open.report.staged.extend(writer.map(|writer| Staged::Writer(at, writer)))
                }
            }
        }
        if end.seals && last {
            renew_checks();
        }
        self.cursors[level] += 1;
        self.batches[level] += u64::from(end.closing.ends_batch);
        if !last {
            self.exchange.advance(level + 1, open.tick.epoch.number, open.tick.number);
        }
        Ok(())
    }
}

/// Pairs each taker with a copy of the chunk, and the last with the chunk itself.
fn with_copies<T>(takers: &[T], chunk: Chunk) -> impl Iterator<Item = (&T, Chunk)> {
    takers.iter().zip(std::iter::repeat_n(chunk, takers.len()))
}
