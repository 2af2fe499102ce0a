//! A follower's runtime: commands come over the connection, and events go back.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::JoinHandle;

use parking_lot::Mutex;
use penstock_core::codec::decode;
use penstock_core::connector::AnyWriter;
use penstock_core::error::{Result, catch_panic};
use serde_bytes::ByteBuf;

use super::job::Job;
use super::messages::{Command, EventSender, RuntimeEvent, WorkerInbox};
use super::pipe::Handler;
use super::report::StagedWriter;
use super::tables::TableBuild;
use super::tick::LookupTables;
use super::wire::{SentCommand, SentWriter, ToFollower, ToLeader};
use crate::cluster::{Frame, PeerConnection};
use crate::io::spawn;

/// Turns the leader's messages into commands for the workers of this process.
struct Follower {
    job: Arc<Job>,
    workers: Arc<OnceLock<Vec<WorkerInbox>>>,
    /// The tables that are in use.
    tables: Mutex<LookupTables>,
    /// By step, the version that comes after that.
    next_tables: Mutex<HashMap<usize, TableBuild>>,
    leader: Arc<PeerConnection>,
    events: EventSender,
}

impl Follower {
    fn message(&self, bytes: &[u8]) -> Result<()> {
        let (workers, mut tables) = (self.workers.wait(), self.tables.lock());
        match decode(bytes)? {
            ToFollower::Load { worker, piece } => {
                workers[worker].send(&[Command::Load(Arc::new(piece.into_vec()))]);
            }
            ToFollower::TableChunk { step, chunk } => {
                let input = self.job.plan.steps[step].node.table().expect("the plans are equal");
                match self.next_tables.lock().entry(step) {
                    Entry::Occupied(build) => build.get().add(chunk),
                    Entry::Vacant(none) => {
                        none.insert(TableBuild::start(step, input, self.leader.clone())?).add(chunk)
                    }
                }
            }
            ToFollower::UseTable { step } => {
                let build = self.next_tables.lock().remove(&step).expect("its chunks come first");
                Arc::make_mut(&mut tables)[step] = Some(Arc::new(build.finish()?));
            }
            ToFollower::Commands(sent) => {
                let command = |sent| match sent {
                    SentCommand::FinishLoading => Ok(Command::FinishLoading),
                    SentCommand::Open(tick) => {
                        tick.into_tick(tables.clone()).map(Arc::new).map(Command::Open)
                    }
                    SentCommand::Close(end) => Ok(Command::Close(end)),
                };
                let commands = sent.into_iter().map(command).collect::<Result<Vec<_>>>()?;
                workers.iter().for_each(|worker| worker.send(&commands));
            }
            ToFollower::Notice(notice) => (self.events)(RuntimeEvent::Notified(notice)),
        }
        Ok(())
    }
}

/// Takes the frames of any peer. Only the leader sends messages, but any can bring the run's end.
pub(super) fn handler(
    job: Arc<Job>,
    workers: Arc<OnceLock<Vec<WorkerInbox>>>,
    leader: Arc<PeerConnection>,
    events: EventSender,
) -> Handler {
    let tables = Mutex::new(vec![None; job.plan.steps.len()].into());
    let follower = Follower { job, workers, tables, next_tables: Mutex::default(), leader, events };
    Arc::new(move |frame| match frame {
        Frame::Message(bytes) => {
            if let Err(error) = catch_panic(|| follower.message(&bytes)) {
                (follower.events)(RuntimeEvent::Failed(error));
            }
        }
        Frame::End(Ok(drained)) => (follower.events)(RuntimeEvent::Ended { drained }),
        Frame::End(Err(error)) => (follower.events)(RuntimeEvent::Failed(error)),
        Frame::Rows => {}
    })
}

/// Sends the workers' events to the leader, and a failure to `local`. Writers are finished on a
/// thread of their own, as they are in the leader, so that the next epoch can run meanwhile.
pub(super) fn forward_events(
    job: Arc<Job>,
    leader: Arc<PeerConnection>,
    local: EventSender,
) -> Result<(EventSender, Finisher)> {
    let finisher = Finisher::start(job, leader.clone(), local.clone())?;
    let (tasks, numbers) = (finisher.tasks.clone(), AtomicU64::new(0));
    let events = move |event| match event {
        RuntimeEvent::Loaded => leader.send(&ToLeader::Loaded),
        RuntimeEvent::Ready(state) => leader.send(&ToLeader::Ready(state)),
        RuntimeEvent::FirstRows { tick } => leader.send(&ToLeader::FirstRows { tick }),
        RuntimeEvent::Report { tick, mut report } => {
            let output = std::mem::take(&mut report.output);
            let number = |staged: &StagedWriter| SentWriter {
                sink: staged.sink,
                number: numbers.fetch_add(1, Relaxed),
            };
            let writers: Vec<_> = output.writers.iter().map(number).collect();
            let deltas =
                output.deltas.into_iter().map(Ok).chain(output.spilled.into_iter().flatten());
            let deltas = match deltas.map(|delta| delta.map(ByteBuf::from)).collect() {
                Ok(deltas) => deltas,
                Err(error) => return local(RuntimeEvent::Failed(error)),
            };
            // The report goes first, so that the leader knows a writer before it hears of its end.
            leader.send(&ToLeader::Report { tick, report, deltas, writers: writers.clone() });
            for (sent, staged) in writers.into_iter().zip(output.writers) {
                let _ = tasks.send(Task::Finish(sent, staged.writer));
            }
        }
        other => local(other),
    };
    Ok((Arc::new(events), finisher))
}

enum Task {
    Finish(SentWriter, Box<dyn AnyWriter>),
    Stop,
}

/// The thread that finishes writers. Dropping this waits for it, so that no write outlives the run.
pub(super) struct Finisher {
    tasks: mpsc::Sender<Task>,
    thread: Option<JoinHandle<()>>,
}

impl Finisher {
    fn start(job: Arc<Job>, leader: Arc<PeerConnection>, local: EventSender) -> Result<Self> {
        let (tasks, inbox) = mpsc::channel();
        let thread = spawn("finish".into(), move || {
            while let Ok(Task::Finish(SentWriter { sink, number }, writer)) = inbox.recv() {
                match job.sinks[sink].call(|| writer.finish()) {
                    Ok(handles) => leader.send(&ToLeader::WriterFinished { number, handles }),
                    Err(error) => return local(RuntimeEvent::Failed(error)),
                }
            }
        })?;
        Ok(Self { tasks, thread: Some(thread) })
    }
}

impl Drop for Finisher {
    fn drop(&mut self) {
        let _ = self.tasks.send(Task::Stop);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
