//! A run in a process other than 0, which lends its workers and decides nothing.

use std::sync::mpsc;

use penstock_core::codec::decode;
use penstock_core::error::Result;

use super::control::{Control, Message};
use super::definition::Definition;
use crate::cluster::{Frame, Network};
use crate::monitor::QueryInfo;
use crate::runtime::{Ask, Event, Notice, RunIds, Runtime};

/// Calls `started` once process 0 has recovered.
pub(super) fn follow(
    query: &Definition,
    network: &Network,
    control: &Control,
    inbox: &mpsc::Receiver<Message>,
    started: &mut dyn FnMut(),
) -> Result<()> {
    let leader = network.links[0].as_ref().expect("this is not process 0");
    let ids: RunIds = match leader.receive(&mut Vec::new()) {
        Frame::Message(bytes) => decode(&bytes)?,
        Frame::End(outcome) => return outcome.map(drop),
        Frame::Rows => unreachable!("process 0 starts its workers after it has sent the ids"),
    };
    let job = query.job(&ids, control);
    let runtime = Runtime::start(job, Some(network), control.alarm.worker_events())?;
    let mut running = false;
    loop {
        match inbox.recv().expect("the alarm keeps the mailbox open") {
            Message::Worker(Event::Failed(error)) => return Err(error),
            Message::Worker(Event::Ended(drained)) => {
                let finished = !control.is_stopping();
                control.observed.update(|seen| (seen.drained, seen.finished) = (drained, finished));
                return Ok(());
            }
            Message::Worker(Event::Told(Notice::Started)) => {
                let RunIds { query_id: id, run_id, .. } = ids.clone();
                let info = QueryInfo { id, run_id, name: query.spec.name.clone() };
                control.identity.get_or_init(|| (info, query.explain()));
                started();
                running = true;
            }
            Message::Worker(Event::Told(Notice::Stopping)) => control.request_stop(),
            Message::Worker(Event::Told(Notice::Answered(request))) => {
                control.observed.update(|seen| seen.answered = seen.answered.max(request));
                continue;
            }
            _ => {}
        }
        control.alarm.take();
        let wanted = [
            control.is_stopping().then_some(Ask::Stop),
            control.is_draining().then_some(Ask::Drain),
            control.open_request().map(Ask::CatchUp),
        ];
        wanted.into_iter().flatten().filter(|_| running).for_each(|ask| runtime.ask(ask));
    }
}
