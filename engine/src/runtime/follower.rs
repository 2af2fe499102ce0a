//! A follower's runtime: commands come over the connection, and events go back.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, OnceLock, mpsc};

use parking_lot::Mutex;
use penstock_core::codec::decode;
use penstock_core::error::{Result, catch_panic};

use super::job::Job;
use super::messages::{Command, EventSender, RuntimeEvent, WorkerInbox};
use super::pipe::Handler;
use super::tables::TableBuild;
use super::tick::LookupTables;
use super::wire::{SentCommand, StoreAnswer, ToFollower, ToLeader};
use crate::cluster::{Frame, PeerConnection};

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
    /// Takes the answers for the job's `leader_store`, until the run ends.
    store_answers: Mutex<Option<mpsc::Sender<Result<StoreAnswer>>>>,
}

impl Follower {
    fn message(&self, bytes: &[u8]) -> Result<()> {
        let (workers, mut tables) = (self.workers.wait(), self.tables.lock());
        match decode(bytes)? {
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
                    SentCommand::Open(tick) => {
                        tick.into_tick(tables.clone()).map(Arc::new).map(Command::Open)
                    }
                    SentCommand::Close(end) => Ok(Command::Close(end)),
                };
                let commands = sent.into_iter().map(command).collect::<Result<Vec<_>>>()?;
                workers.iter().for_each(|worker| worker.send(&commands));
            }
            ToFollower::Notice(notice) => (self.events)(RuntimeEvent::Notified(notice)),
            ToFollower::Stage(task) => (self.events)(RuntimeEvent::Asked(task)),
            ToFollower::Store(answer) => {
                if let Some(answers) = &*self.store_answers.lock() {
                    let _ = answers.send(Ok(answer));
                }
            }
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
    let store_answers = Mutex::new(job.leader_store.as_ref().map(|it| it.connect(leader.clone())));
    let next_tables = Mutex::default();
    let follower = Follower { job, workers, tables, next_tables, leader, events, store_answers };
    Arc::new(move |frame| match frame {
        Frame::Message(bytes) => {
            if let Err(error) = catch_panic(|| follower.message(&bytes)) {
                (follower.events)(RuntimeEvent::Failed(error));
            }
        }
        Frame::End(outcome) => {
            let ended = |drained| RuntimeEvent::Ended { drained };
            (follower.events)(outcome.clone().map_or_else(RuntimeEvent::Failed, ended));
            if let (Some(answers), Err(error)) = (follower.store_answers.lock().take(), outcome) {
                let _ = answers.send(Err(error));
            }
        }
        Frame::Rows => {}
    })
}

/// Sends the workers' events to the leader, and to `local` those that are for this process.
pub(super) fn forward_events(leader: Arc<PeerConnection>, local: EventSender) -> EventSender {
    Arc::new(move |event| match event {
        RuntimeEvent::Ready(state) => leader.send(&ToLeader::Ready(state)),
        RuntimeEvent::FirstRows { tick } => leader.send(&ToLeader::FirstRows { tick }),
        RuntimeEvent::Report { tick, mut report } => {
            // The output goes first, so that it is there when the leader asks for it to be staged.
            if let Some(epoch) = report.ends_epoch {
                local(RuntimeEvent::Output { epoch, output: std::mem::take(&mut report.output) });
            }
            leader.send(&ToLeader::Report { tick, report });
        }
        other => local(other),
    })
}
