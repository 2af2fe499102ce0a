//! A worker's loop. It finishes old ticks before it reads for new ones, and sleeps when it can do neither.

use std::collections::VecDeque;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use penstock_core::error::{Result, catch_panic};
use penstock_core::operator::Until;

use super::exchange::WorkerChannels;
use super::graph::Graph;
use super::job::Job;
use super::messages::{Command, RuntimeEvent};
use super::readers::{LONGEST_SLEEP, ReadOutcome, Readers};
use super::report::WorkerTick;

/// Runs the worker of this index, among those of all processes, until it is told to stop.
pub(super) fn run(
    index: usize,
    job: Arc<Job>,
    channels: WorkerChannels,
    inbox: &mpsc::Receiver<Command>,
    events: &dyn Fn(RuntimeEvent),
) -> Result<()> {
    let mut worker = Worker {
        graph: Graph::new(index, job.clone(), channels),
        readers: Readers::new(index, job.clone()),
        ticks: VecDeque::new(),
        announced: None,
        calls: job.plan.calls().map(|(at, step)| (at, step.level)).collect(),
        events,
    };
    loop {
        for command in inbox.try_iter() {
            match command {
                Command::Load(piece) => {
                    catch_panic(|| worker.graph.load(&piece))?;
                    events(RuntimeEvent::Loaded);
                }
                Command::FinishLoading => {
                    events(RuntimeEvent::Ready(worker.graph.operators().measure_all()));
                }
                Command::Open(tick) => worker.ticks.push_back(WorkerTick::new(tick, &job.plan)),
                Command::Close(end) => {
                    worker.ticks.back_mut().expect("a tick is open").end = Some(end);
                }
                Command::Stop => return Ok(()),
            }
        }
        worker.pass_on_answers()?;
        let worked = worker.run_later_levels()?;
        let idle = worker.run_first_level()?;
        worker.graph.step_exchange(if worked { Duration::ZERO } else { idle });
    }
}

struct Worker<'a> {
    graph: Graph,
    readers: Readers,
    /// The ticks that it has not reported, oldest first. Each level may be at a different one.
    ticks: VecDeque<WorkerTick>,
    /// The last tick for which it has sent [`RuntimeEvent::FirstRows`].
    announced: Option<u64>,
    /// Each step that makes calls, and its level.
    calls: Vec<(usize, usize)>,
    events: &'a dyn Fn(RuntimeEvent),
}

impl Worker<'_> {
    /// The place in `ticks` of the tick that a level is at, if that has been opened.
    fn tick_of(&self, level: usize) -> Option<usize> {
        self.ticks.iter().position(|open| open.tick.number == self.graph.tick_of(level))
    }

    /// Passes on the rows of the calls that have ended, so that they need not wait for the next rows.
    fn pass_on_answers(&mut self) -> Result<()> {
        for &(step, level) in &self.calls {
            let Some(at) = self.tick_of(level) else { continue };
            self.graph.await_calls(step, Until::Now, &mut self.ticks[at])?;
        }
        Ok(())
    }

    /// Runs the chunks that have come through an exchange, and closes the levels that have had all
    /// of their tick. Says whether there was anything to do.
    fn run_later_levels(&mut self) -> Result<bool> {
        self.graph.take_arrivals();
        let mut worked = false;
        for level in 1..self.graph.levels() {
            let Some(at) = self.tick_of(level) else { continue };
            worked |= self.graph.run_waiting(level, &mut self.ticks[at])?;
            if self.graph.has_received_all(level, &self.ticks[at].tick) {
                self.close(level, at)?;
                worked = true;
            }
        }
        Ok(worked)
    }

    /// Reads a chunk or closes the first level, and gives how long there will be nothing to read.
    fn run_first_level(&mut self) -> Result<Duration> {
        let Some(at) = self.tick_of(0) else { return Ok(LONGEST_SLEEP) };
        let open = &mut self.ticks[at];
        match self.readers.read(&mut self.graph, open)? {
            ReadOutcome::Idle(wait) => return Ok(wait),
            ReadOutcome::Rows { endless } => {
                let tick = open.tick.number;
                if endless && self.announced.replace(tick) != Some(tick) {
                    (self.events)(RuntimeEvent::FirstRows { tick });
                }
            }
            ReadOutcome::Done => self.close(0, at)?,
        }
        Ok(Duration::ZERO)
    }

    /// Closes a level's tick, and reports the tick if that was the last level.
    fn close(&mut self, level: usize, at: usize) -> Result<()> {
        self.graph.close(level, &mut self.ticks[at])?;
        // No level is behind the last, so its tick is the oldest.
        if let Some(open) = self.ticks.pop_front_if(|_| level + 1 == self.graph.levels()) {
            let (tick, report) = (open.tick.number, Box::new(open.report));
            (self.events)(RuntimeEvent::Report { tick, report });
        }
        Ok(())
    }
}
