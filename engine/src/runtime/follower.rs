//! The runtime of a process other than 0: commands come over the link, and events go back.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, mpsc};

use parking_lot::Mutex;
use penstock_core::codec::decode;
use penstock_core::connector::AnyWriter;
use penstock_core::error::{Result, catch_panic};
use serde_bytes::ByteBuf;

use super::pipe::Handler;
use super::wire::{Order, ToFollower, ToLeader};
use super::{Command, Event, Events, Inboxes, Job, Staged, Version, Versions};
use crate::cluster::{Frame, Link};
use crate::io::spawn;

/// A sink, the number that process 0 knows the writer by, and the writer.
type Unfinished = (usize, u64, Box<dyn AnyWriter>);

struct Obey {
    job: Arc<Job>,
    workers: Arc<OnceLock<Inboxes>>,
    tables: Mutex<Versions>,
    events: Events,
}

impl Obey {
    fn message(&self, bytes: &[u8]) -> Result<()> {
        let (workers, mut tables) = (self.workers.wait(), self.tables.lock());
        match decode(bytes)? {
            ToFollower::Load(worker, delta) => {
                workers.send_to(worker, &[Command::Load(Arc::new(delta.into_vec()))]);
            }
            ToFollower::Table(step, chunks) => {
                let input =
                    self.job.plan.steps[step].node.table.as_ref().expect("the plans are equal");
                let chunks = chunks.iter().map(|chunk| (input.wire.decode)(chunk));
                let table = (input.build)(chunks.collect::<Result<_>>()?);
                Arc::make_mut(&mut tables)[step] =
                    Some(Arc::new(Version { table, encoded: Vec::new() }));
            }
            ToFollower::Orders(orders) => {
                let command = |order| match order {
                    Order::Survey => Ok(Command::Survey),
                    Order::Open(tick) => tick.with(tables.clone()).map(Arc::new).map(Command::Open),
                    Order::Close(end) => Ok(Command::Close(end)),
                };
                workers.send(&orders.into_iter().map(command).collect::<Result<Vec<_>>>()?);
            }
            ToFollower::Notice(notice) => (self.events)(Event::Told(notice)),
        }
        Ok(())
    }
}

/// Takes the frames of any peer. Only process 0 sends messages, but any can bring the run's end.
pub(super) fn listen(job: Arc<Job>, workers: Arc<OnceLock<Inboxes>>, events: Events) -> Handler {
    let tables = Mutex::new(vec![None; job.plan.steps.len()].into());
    let obey = Obey { job, workers, tables, events };
    Arc::new(move |frame| match frame {
        Frame::Message(bytes) => {
            if let Err(error) = catch_panic(|| obey.message(&bytes)) {
                (obey.events)(Event::Failed(error));
            }
        }
        Frame::End(outcome) => (obey.events)(outcome.map_or_else(Event::Failed, Event::Ended)),
        Frame::Rows => {}
    })
}

/// Sends the workers' events to process 0, and a failure to `local`. Writers are finished on a
/// thread of their own, as they are in process 0, so that the next epoch can run meanwhile.
pub(super) fn report(
    job: Arc<Job>,
    leader: Arc<Link>,
    local: Events,
) -> Result<(Events, Finisher)> {
    let (finish, writers) = mpsc::channel::<Option<Unfinished>>();
    let (link, failed, stop) = (leader.clone(), local.clone(), finish.clone());
    let thread = spawn("finish".into(), move || {
        for (sink, number, writer) in writers.into_iter().map_while(|next| next) {
            let sink = job.sinks[sink].as_ref().expect("a writer has a sink");
            match sink.call(|| writer.finish()) {
                Ok(handles) => link.send(&ToLeader::Finished(number, handles)),
                Err(error) => return failed(Event::Failed(error)),
            }
        }
    })?;
    let numbers = AtomicU64::new(0);
    let events = move |event| match event {
        Event::Loaded => leader.send(&ToLeader::Loaded),
        Event::Ready(report) => leader.send(&ToLeader::Ready(report)),
        Event::Busy(tick) => leader.send(&ToLeader::Busy(tick)),
        Event::Report(tick, mut report) => {
            let numbered = |staged| match staged {
                Staged::Writer(sink, writer) => (sink, numbers.fetch_add(1, Relaxed), writer),
                Staged::Collected(_) => unreachable!("`collect` runs in one process"),
            };
            let staged: Vec<_> = report.staged.drain(..).map(numbered).collect();
            let writers = staged.iter().map(|(sink, number, _)| (*sink, *number)).collect();
            let deltas = report.deltas.drain(..).map(ByteBuf::from).collect();
            leader.send(&ToLeader::Report { tick, report, deltas, writers });
            staged.into_iter().for_each(|writer| drop(finish.send(Some(writer))));
        }
        other => local(other),
    };
    Ok((Arc::new(events), Finisher(stop, Some(thread))))
}

/// Waits for the thread that finishes writers when it is dropped, so that no write outlives the run.
pub(super) struct Finisher(mpsc::Sender<Option<Unfinished>>, Option<std::thread::JoinHandle<()>>);

impl Drop for Finisher {
    fn drop(&mut self) {
        let _ = self.0.send(None);
        let _ = self.1.take().map(std::thread::JoinHandle::join);
    }
}
