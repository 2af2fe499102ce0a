//! What a query's thread and its runtime say to each other.

use std::sync::{Arc, mpsc};
use std::thread::Thread;

use penstock_core::error::Error;
use serde::{Deserialize, Serialize};

use super::report::{EpochOutput, Report, StateSummary};
use super::tick::{Tick, TickEnd};
use crate::checkpoint::Layer;

/// From the query's thread to a worker.
#[derive(Clone)]
pub(crate) enum Command {
    /// Before any tick: a piece of the worker's saved state. [`RuntimeEvent::Loaded`] answers it.
    Load(Arc<Vec<u8>>),
    /// There is no more to load. [`RuntimeEvent::Ready`] answers it.
    FinishLoading,
    Open(Arc<Tick>),
    /// Ends the open tick, once its splits have been read. [`RuntimeEvent::Report`] answers it.
    Close(TickEnd),
    Stop,
}

/// From a worker, or from another process, to the query's thread.
pub(crate) enum RuntimeEvent {
    Loaded,
    /// A worker has loaded all its state.
    Ready(StateSummary),
    /// An endless split has given a worker its first rows of this tick.
    FirstRows {
        tick: u64,
    },
    /// A worker has finished this tick.
    Report {
        tick: u64,
        report: Box<Report>,
    },
    Failed(Error),
    /// In the leader: a follower passes on what its query's handles want.
    Requested {
        process: usize,
        request: Request,
    },
    /// In a follower: what a worker has for the commit of this epoch.
    Output {
        epoch: u64,
        output: EpochOutput,
    },
    /// In a follower: the leader waits for the answer to this.
    Asked(StagingTask),
    /// In a follower: news from the leader.
    Notified(Notice),
    /// In a follower: the run has ended cleanly.
    Ended {
        drained: bool,
    },
}

/// Takes events, on any thread.
pub(crate) type EventSender = Arc<dyn Fn(RuntimeEvent) + Send + Sync>;

/// What the handles of a follower's query want.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Request {
    Stop,
    Drain,
    /// A call of `process_all_available`, with the number that it has in the follower.
    CatchUp(u64),
}

/// News for the handles of a follower's query.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Notice {
    Started,
    /// Sources and sinks that wait for a server may give up.
    Stopping,
    /// The follower's [`Request::CatchUp`] of this number has been met.
    CaughtUp(u64),
}

/// What every process must do with the shared storage before the leader goes on.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum StagingTask {
    /// Take its share of the saved state, for the run's first commit.
    TakeOver { epoch: u64 },
    /// Say what it sees of the inputs and outputs.
    Look,
    /// Make the state and the output of this epoch durable.
    Epoch { epoch: u64 },
    /// Finish its compactions, since the run is ending.
    Finish,
}

/// The answer to a [`StagingTask`].
#[derive(Serialize, Deserialize)]
pub(crate) struct Staged {
    /// All the layers of the state.
    pub layers: Vec<Layer>,
    /// What each writer gave when it finished, after the index of its sink.
    pub handles: Vec<(usize, Vec<String>)>,
    /// The answer to [`StagingTask::Look`].
    pub seen: Vec<Seen>,
}

/// What a process sees of an input or an output.
#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) enum Seen {
    NoInput,
    EmptyInput,
    Input,
    Output { is_claimed: bool, has_probe: bool },
}

/// The way to one worker of this process.
#[derive(Clone)]
pub(super) struct WorkerInbox {
    pub commands: mpsc::Sender<Command>,
    pub thread: Thread,
}

impl WorkerInbox {
    /// Sends the commands, and then wakes the worker.
    pub fn send(&self, commands: &[Command]) {
        for command in commands {
            // A worker that is gone has already reported why.
            let _ = self.commands.send(command.clone());
        }
        self.thread.unpark();
    }
}
