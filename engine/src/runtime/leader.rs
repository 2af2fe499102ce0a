//! The leader's view of its followers: commands go out, and events come back as if their workers were here.

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};

use parking_lot::Mutex;
use penstock_core::codec::decode;
use penstock_core::error::{Result, catch_panic};

use super::job::Job;
use super::leader_store::serve;
use super::messages::{Command, EventSender, RuntimeEvent, Staged, StagingTask};
use super::pipe::Handler;
use super::tables::TableSender;
use super::wire::{SentCommand, SentTick, ToFollower, ToLeader};
use crate::activity::{Callee, calling};
use crate::cluster::{Frame, PeerConnection};

/// What a process has staged, or the end of any connection.
type Answer = Result<(usize, Staged)>;

/// The followers, as they are asked to stage their parts of a commit. Outside a cluster there are none.
pub(crate) struct Followers {
    connections: Vec<Arc<PeerConnection>>,
    /// One queue for all, so that a wait for one follower ends when another is lost.
    answer: mpsc::Sender<Answer>,
    answers: Mutex<mpsc::Receiver<Answer>>,
}

impl Followers {
    pub(super) fn new(connections: Vec<Arc<PeerConnection>>) -> Self {
        let (answer, answers) = mpsc::channel();
        Self { connections, answer, answers: Mutex::new(answers) }
    }

    pub fn ask(&self, task: StagingTask) {
        self.connections.iter().for_each(|follower| follower.send(&ToFollower::Stage(task)));
    }

    /// Waits for what each was last asked for, and gives that in the order of the processes.
    pub fn answers(&self) -> Result<impl Iterator<Item = Staged> + use<>> {
        let (answers, mut staged) = (self.answers.lock(), BTreeMap::new());
        while let Some(missing) = (1..=self.connections.len()).find(|it| !staged.contains_key(it)) {
            let answer = calling(Callee::Process(missing), || answers.recv());
            staged.extend([answer.expect("this holds a sender")?]);
        }
        Ok(staged.into_values())
    }
}

/// Turns the frames of `process` into events.
pub(super) fn handler(
    job: Arc<Job>,
    process: usize,
    followers: &Followers,
    tables: Arc<TableSender>,
    events: EventSender,
) -> Handler {
    let (connection, answer) =
        (followers.connections[process - 1].clone(), followers.answer.clone());
    let failures = (answer.clone(), events.clone());
    let take = move |frame| {
        let message = match frame {
            Frame::Message(bytes) => decode(&bytes)?,
            Frame::End(outcome) => {
                return outcome.and_then(|_| Err(connection.lost("it has left")));
            }
            Frame::Rows => return Ok(()),
        };
        match message {
            ToLeader::Ready(state) => events(RuntimeEvent::Ready(state)),
            ToLeader::FirstRows { tick } => events(RuntimeEvent::FirstRows { tick }),
            ToLeader::Request(request) => events(RuntimeEvent::Requested { process, request }),
            ToLeader::Report { tick, report } => events(RuntimeEvent::Report { tick, report }),
            ToLeader::Staged(staged) => drop(answer.send(Ok((process, staged)))),
            ToLeader::TableBuilt { step } => tables.note_built(step),
            ToLeader::Store(call) => {
                let store = job.store.as_deref().expect("a cluster's query has a checkpoint");
                connection.send(&ToFollower::Store(serve(store, call)?));
            }
        }
        Ok(())
    };
    Arc::new(move |frame| {
        if let Err(error) = catch_panic(|| take(frame)) {
            let (answer, events) = &failures;
            // The commit thread may be waiting for an answer.
            let _ = answer.send(Err(error.clone()));
            events(RuntimeEvent::Failed(error));
        }
    })
}

/// The message that gives a follower `commands`.
pub(super) fn to_message(commands: &[Command]) -> ToFollower {
    let sent = |command: &Command| match command {
        Command::Open(tick) => SentCommand::Open(SentTick::of(tick)),
        Command::Close(end) => SentCommand::Close(*end),
        Command::Load(_) | Command::FinishLoading | Command::Stop => {
            unreachable!("each process gives these to its own workers")
        }
    };
    ToFollower::Commands(commands.iter().map(sent).collect())
}
