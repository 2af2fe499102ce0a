//! A worker's loop. It finishes old ticks before it reads for new ones, and sleeps when it can do neither.

use std::collections::VecDeque;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use penstock_core::codec::Cursor;
use penstock_core::error::{Context, Result, catch_panic};

use super::exchange::{Exchange, Link, Load, Parcel};
use super::graph::{Graph, OpenTick};
use super::readers::{Outcome, Readers};
use super::{Command, Event, Job, Report};
use crate::io::thread_waker;

pub(super) fn run(
    index: usize,
    job: Arc<Job>,
    link: Link,
    inbox: &mpsc::Receiver<Command>,
    events: &dyn Fn(Event),
) -> Result<()> {
    let exchanges = job.plan.steps.iter().map(|step| step.level).max().unwrap_or(0);
    let graph = Graph::new(index, job, Exchange::new(link, exchanges), exchanges + 1);
    let readers = Readers::new(graph.job.buffers(), thread_waker());
    let mut worker = Worker { graph, readers, ticks: VecDeque::new(), announced: None, events };
    loop {
        for command in inbox.try_iter() {
            match command {
                Command::Load(delta) => {
                    catch_panic(|| worker.graph.load(&delta)).map(|()| events(Event::Loaded))?
                }
                Command::Survey => {
                    let mut report = Report::new(&worker.graph.job.plan);
                    (0..report.state.len()).for_each(|step| worker.graph.survey(step, &mut report));
                    events(Event::Ready(report));
                }
                Command::Open(tick) => {
                    worker.ticks.push_back(OpenTick::new(tick, &worker.graph.job))
                }
                Command::Close(end) => {
                    worker.ticks.back_mut().expect("a tick is open").end = Some(end)
                }
                Command::Stop => return Ok(()),
            }
        }
        let closed = worker.receive()?;
        let idle = worker.read()?;
        worker.graph.exchange.step(if closed { Duration::ZERO } else { idle });
    }
}

/// Gives a parcel's chunks to their step.
fn unpack(graph: &mut Graph, parcel: Parcel, open: &mut OpenTick) -> Result<()> {
    let Parcel { step, port, .. } = parcel;
    if let Load::Typed(chunk) = parcel.load {
        return graph.deliver(step, port, chunk, open);
    }
    let (mut input, decode) =
        (Cursor::new(parcel.encoded()), graph.job.plan.steps[step].node.wires[port].decode);
    while !input.rest().is_empty() {
        let chunk = catch_panic(|| {
            let len = u64::from_le_bytes(input.array()?);
            decode(input.take(len as usize)?)
        });
        let name = &graph.job.plan.steps[step].name;
        let chunk =
            chunk.context(|| format!("step `{name}` cannot read a row that it was sent"))?;
        graph.deliver(step, port, chunk, open)?;
    }
    Ok(())
}

struct Worker<'a> {
    graph: Graph,
    readers: Readers,
    ticks: VecDeque<OpenTick>,
    /// The last tick that was announced as busy.
    announced: Option<u64>,
    events: &'a dyn Fn(Event),
}

impl Worker<'_> {
    /// The place in `ticks` of the tick that a level is at, if that has been opened.
    fn place(&self, level: usize) -> Option<usize> {
        self.ticks.iter().position(|open| open.tick.number == self.graph.cursors[level])
    }

    /// Runs what has arrived for the levels after the first, and says whether anything was done.
    fn receive(&mut self) -> Result<bool> {
        let (job, mut worked) = (self.graph.job.clone(), false);
        while let Some(parcel) = self.graph.exchange.next_arrival() {
            self.graph.waiting[job.plan.steps[parcel.step].level].push_back(parcel);
        }
        for level in 1..self.graph.cursors.len() {
            let Some(at) = self.place(level) else { continue };
            let (graph, open) = (&mut self.graph, &mut self.ticks[at]);
            for parcel in std::mem::take(&mut graph.waiting[level]) {
                if parcel.tick != open.tick.number {
                    graph.waiting[level].push_back(parcel);
                    continue;
                }
                unpack(graph, parcel, open)?;
                worked = true;
            }
            if graph.exchange.is_complete(level, open.tick.epoch.number, open.tick.number) {
                self.close(level, at)?;
                worked = true;
            }
        }
        Ok(worked)
    }

    /// Reads a chunk or closes the first level, and gives how long there will be nothing to do.
    fn read(&mut self) -> Result<Duration> {
        let Some(at) = self.place(0) else { return Ok(Duration::from_secs(60)) };
        let open = &mut self.ticks[at];
        match self.readers.read(&mut self.graph, open)? {
            Outcome::Idle(wait) => return Ok(wait),
            Outcome::Rows { endless } => {
                let tick = open.tick.number;
                if endless && self.announced.replace(tick) != Some(tick) {
                    (self.events)(Event::Busy(tick));
                }
            }
            Outcome::Done => self.close(0, at)?,
        }
        Ok(Duration::ZERO)
    }

    fn close(&mut self, level: usize, at: usize) -> Result<()> {
        let open = &mut self.ticks[at];
        self.graph.close(level, open.end.expect("the first level closed it"), open)?;
        if let Some(open) = self.ticks.pop_front_if(|_| level + 1 == self.graph.cursors.len()) {
            (self.events)(Event::Report(open.tick.number, open.report));
        }
        Ok(())
    }
}
