//! Process 0's view of another process: commands go out, and events come back as if its workers were here.

use std::collections::HashMap;
use std::sync::{Arc, mpsc};

use parking_lot::Mutex;
use penstock_core::chunk::Chunk;
use penstock_core::codec::decode;
use penstock_core::connector::{AnyWriter, Rejected};
use penstock_core::error::Result;
use serde_bytes::ByteBuf;

use super::pipe::Handler;
use super::wire::{Order, SentTick, ToFollower, ToLeader};
use super::{Command, Event, Events, Staged, Versions};
use crate::cluster::{Frame, Link};

type Handles = Result<Vec<String>>;

/// A writer that another process is finishing.
struct RemoteWriter(mpsc::Receiver<Handles>);

impl AnyWriter for RemoteWriter {
    fn write(&mut self, _: Chunk, _: u64) -> Result<Vec<Rejected>> {
        unreachable!("a writer is reported only once it has all its rows")
    }

    fn finish(self: Box<Self>) -> Handles {
        self.0.recv().expect("a writer is told of its link's end")
    }
}

/// Turns the frames of `process` into events.
pub(super) fn listen(process: usize, link: Arc<Link>, events: Events) -> Handler {
    let unfinished = Mutex::new(HashMap::<u64, mpsc::Sender<Handles>>::new());
    Arc::new(move |frame| {
        let message = match frame {
            Frame::Message(bytes) => decode(&bytes),
            Frame::End(outcome) => outcome.and_then(|_| Err(link.lost("it has left"))),
            Frame::Rows => return,
        };
        events(match message {
            Ok(ToLeader::Loaded) => Event::Loaded,
            Ok(ToLeader::Ready(report)) => Event::Ready(report),
            Ok(ToLeader::Busy(tick)) => Event::Busy(tick),
            Ok(ToLeader::Ask(ask)) => Event::Asked(process, ask),
            Ok(ToLeader::Report { tick, mut report, deltas, writers }) => {
                report.deltas = deltas.into_iter().map(ByteBuf::into_vec).collect();
                for (sink, number) in writers {
                    let (done, is_done) = mpsc::channel();
                    unfinished.lock().insert(number, done);
                    report.staged.push(Staged::Writer(sink, Box::new(RemoteWriter(is_done))));
                }
                Event::Report(tick, report)
            }
            Ok(ToLeader::Finished(number, handles)) => {
                return drop(unfinished.lock().remove(&number).map(|done| done.send(Ok(handles))));
            }
            Err(error) => {
                unfinished.lock().drain().for_each(|(_, done)| drop(done.send(Err(error.clone()))));
                Event::Failed(error)
            }
        });
    })
}

/// The messages that give a follower `commands`. `sent` are the tables that it has.
pub(super) fn orders(commands: &[Command], sent: &mut Versions) -> Vec<ToFollower> {
    let (mut messages, mut orders) = (Vec::new(), Vec::new());
    for command in commands {
        match command {
            Command::Survey => orders.push(Order::Survey),
            Command::Close(end) => orders.push(Order::Close(*end)),
            Command::Open(tick) => {
                if !Arc::ptr_eq(sent, &tick.tables) {
                    messages.push(ToFollower::Orders(std::mem::take(&mut orders)));
                    for (step, version) in tick.tables.iter().enumerate() {
                        let Some(version) = version else { continue };
                        let had = sent.get(step).and_then(Option::as_ref);
                        if !had.is_some_and(|had| Arc::ptr_eq(had, version)) {
                            messages.push(ToFollower::Table(step, version.encoded.clone()));
                        }
                    }
                    *sent = tick.tables.clone();
                }
                orders.push(Order::Open(SentTick::of(tick)));
            }
            Command::Load(_) | Command::Stop => unreachable!("these go to one worker or process"),
        }
    }
    messages.push(ToFollower::Orders(orders));
    messages
}
