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
use super::tick::LookupTables;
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

/// The messages that give a follower `commands`. `sent` are the tables that it has.
pub(super) fn to_messages(commands: &[Command], sent: &mut LookupTables) -> Vec<ToFollower> {
    let (mut messages, mut pending) = (Vec::new(), Vec::new());
    for command in commands {
        match command {
            Command::FinishLoading => pending.push(SentCommand::FinishLoading),
            Command::Close(end) => pending.push(SentCommand::Close(*end)),
            Command::Open(tick) => {
                if !Arc::ptr_eq(sent, &tick.tables) {
                    // Earlier ticks must be opened with the old tables.
                    messages.push(ToFollower::Commands(std::mem::take(&mut pending)));
                    for (step, version) in tick.tables.iter().enumerate() {
                        let Some(version) = version else { continue };
                        let had = sent.get(step).and_then(Option::as_ref);
                        if !had.is_some_and(|had| Arc::ptr_eq(had, version)) {
                            let chunks = version.encoded.clone();
                            messages.push(ToFollower::Table { step, chunks });
                        }
                    }
                    *sent = tick.tables.clone();
                }
                pending.push(SentCommand::Open(SentTick::of(tick)));
            }
            Command::Load(_) | Command::Stop => unreachable!("these go to one worker or process"),
        }
    }
    messages.push(ToFollower::Commands(pending));
    messages
}
