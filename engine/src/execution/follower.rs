//! A run in a process other than 0. Its workers take their commands from the leader, so this thread
//! only passes on what the query's handles want, and shows them what the leader answers.

use penstock_core::codec::decode;
use penstock_core::error::Result;

use super::control::{Completion, Control};
use super::definition::Definition;
use super::mailbox::{Mailbox, Message};
use crate::cluster::{Frame, Network};
use crate::runtime::{Notice, Request, RunIds, Runtime, RuntimeEvent};

/// Runs until the leader ends the run. It calls `announce` once the leader has recovered.
pub(super) fn follow(
    query: &Definition,
    network: &Network,
    control: &Control,
    mailbox: &Mailbox,
    announce: &mut dyn FnMut(),
) -> Result<()> {
    let leader = network.connections()[0].as_ref().expect("this is not process 0");
    let ids: RunIds = match leader.receive(&mut Vec::new()) {
        Frame::Message(bytes) => decode(&bytes)?,
        Frame::End(outcome) => return outcome.map(drop),
        Frame::Rows => unreachable!("the leader starts its workers after it has sent the ids"),
    };
    let job = query.job(&ids, control);
    let runtime = Runtime::start(job, Some(network), control.alarm.event_sender())?;
    let mut leader_has_started = false;
    loop {
        match mailbox.next() {
            Message::Runtime(RuntimeEvent::Failed(error)) => return Err(error),
            Message::Runtime(RuntimeEvent::Ended { drained }) => {
                if drained {
                    control.set_completion(Completion::Drained);
                } else if !control.is_stopping() {
                    control.set_completion(Completion::Finished);
                }
                return Ok(());
            }
            Message::Runtime(RuntimeEvent::Notified(notice)) => match notice {
                Notice::Started => {
                    query.identify(&ids, control);
                    announce();
                    leader_has_started = true;
                }
                Notice::Stopping => control.request_stop(),
                Notice::CaughtUp(request) => {
                    control.answer_catch_up(request);
                    // Any newer request has rung the alarm, and is passed on for that.
                    continue;
                }
            },
            _ => {}
        }
        control.alarm.reset();
        // While the leader loads the state it would discard a request.
        if leader_has_started {
            let requests = [
                control.is_stopping().then_some(Request::Stop),
                control.is_draining().then_some(Request::Drain),
                control.open_catch_up().map(Request::CatchUp),
            ];
            requests.into_iter().flatten().for_each(|request| runtime.request(request));
        }
    }
}
