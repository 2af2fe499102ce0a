//! The leader's view of a follower: commands go out, and events come back as if its workers were here.

use std::collections::HashMap;
use std::sync::{Arc, mpsc};

use parking_lot::Mutex;
use penstock_core::chunk::Chunk;
use penstock_core::codec::decode;
use penstock_core::connector::{AnyWriter, Rejected};
use penstock_core::error::Result;
use serde_bytes::ByteBuf;

use super::messages::{Command, EventSender, RuntimeEvent};
use super::pipe::Handler;
use super::report::StagedWriter;
use super::tables::TableSender;
use super::wire::{SentCommand, SentTick, SentWriter, ToFollower, ToLeader};
use crate::cluster::{Frame, PeerConnection};

/// What finishing a writer gives.
type Handles = Result<Vec<String>>;

/// A writer that a follower is finishing. To finish it here is to wait for that.
struct RemoteWriter(mpsc::Receiver<Handles>);

impl AnyWriter for RemoteWriter {
    fn write(&mut self, _: Chunk, _: u64) -> Result<Vec<Rejected>> {
        unreachable!("a writer is reported only once it has all its rows")
    }

    fn finish(self: Box<Self>) -> Handles {
        self.0.recv().expect("a writer is told of its connection's end")
    }
}

/// Turns the frames of `process` into events.
pub(super) fn handler(
    process: usize,
    connection: Arc<PeerConnection>,
    tables: Arc<TableSender>,
    events: EventSender,
) -> Handler {
    let unfinished = Mutex::new(HashMap::<u64, mpsc::Sender<Handles>>::new());
    Arc::new(move |frame| {
        let message = match frame {
            Frame::Message(bytes) => decode(&bytes),
            Frame::End(outcome) => outcome.and_then(|_| Err(connection.lost("it has left"))),
            Frame::Rows => return,
        };
        events(match message {
            Ok(ToLeader::Loaded) => RuntimeEvent::Loaded,
            Ok(ToLeader::Ready(state)) => RuntimeEvent::Ready(state),
            Ok(ToLeader::FirstRows { tick }) => RuntimeEvent::FirstRows { tick },
            Ok(ToLeader::Request(request)) => RuntimeEvent::Requested { process, request },
            Ok(ToLeader::Report { tick, mut report, deltas, writers }) => {
                report.output.deltas = deltas.into_iter().map(ByteBuf::into_vec).collect();
                for SentWriter { sink, number } in writers {
                    let (done, is_done) = mpsc::channel();
                    unfinished.lock().insert(number, done);
                    let writer = Box::new(RemoteWriter(is_done));
                    report.output.writers.push(StagedWriter { sink, writer });
                }
                RuntimeEvent::Report { tick, report }
            }
            Ok(ToLeader::WriterFinished { number, handles }) => {
                if let Some(done) = unfinished.lock().remove(&number) {
                    let _ = done.send(Ok(handles));
                }
                return;
            }
            Ok(ToLeader::TableBuilt { step }) => return tables.note_built(step),
            Err(error) => {
                // The commit thread may be waiting for one of these.
                for (_, done) in unfinished.lock().drain() {
                    let _ = done.send(Err(error.clone()));
                }
                RuntimeEvent::Failed(error)
            }
        });
    })
}

/// The message that gives a follower `commands`.
pub(super) fn to_message(commands: &[Command]) -> ToFollower {
    let sent = |command: &Command| match command {
        Command::FinishLoading => SentCommand::FinishLoading,
        Command::Open(tick) => SentCommand::Open(SentTick::of(tick)),
        Command::Close(end) => SentCommand::Close(*end),
        Command::Load(_) | Command::Stop => unreachable!("these go to one worker or process"),
    };
    ToFollower::Commands(commands.iter().map(sent).collect())
}
