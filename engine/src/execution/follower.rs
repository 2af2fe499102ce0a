//! A run in a process other than 0. Its workers take their commands from the leader. This thread loads
//! their state, and then passes on what the query's handles want and what the leader answers.

use std::collections::HashMap;
use std::sync::mpsc;

use penstock_core::codec::decode;
use penstock_core::error::{Result, catch_panic};

use super::control::{Completion, Control};
use super::definition::Definition;
use super::mailbox::{Mailbox, Message};
use super::restore::load_state;
use super::staging::Stager;
use crate::checkpoint::Probe;
use crate::cluster::{Frame, Network};
use crate::runtime::{EpochOutput, Notice, Opening, Request, Runtime, RuntimeEvent, StagingTask};

/// Runs until the leader ends the run. It calls `announce` once the leader has recovered.
pub(super) fn follow(
    query: &Definition,
    network: &Network,
    control: &Control,
    mailbox: &Mailbox,
    announce: &mut dyn FnMut(),
) -> Result<()> {
    let leader = network.connections()[0].as_ref().expect("this is not process 0");
    let Opening { ids, fence, saved } = match leader.receive(&mut Vec::new()) {
        Frame::Message(bytes) => decode(&bytes)?,
        Frame::End(outcome) => return outcome.map(drop),
        Frame::Rows => unreachable!("the leader starts its workers after it has sent the opening"),
    };
    let (job, store) = (query.job(&ids, control), &query.checkpoint.store);
    let runtime = Runtime::start(job.clone(), Some(network), control.alarm.event_sender())?;
    let probe = Probe::new(store, fence, &ids.run_id);
    if probe.is_written(0)? {
        probe.write(job.process())?;
        let own = saved.parts(store, &job.share());
        load_state(&runtime, &job, own, &saved.rewrite, &control.alarm, mailbox)?;
    } else {
        // Either the leader has given up already and says why, or it misses this process's probe.
        runtime.finish_loading();
    }

    // Staging has a thread of its own, as it has in the leader. No write outlives the run.
    let (mut stager, (tasks, inbox)) =
        (Stager::new(job, store, &ids.run_id, saved), mpsc::channel());
    let (answer, events) = (runtime.answer_sender(), control.alarm.event_sender());
    let stage = move || {
        let outcome = inbox
            .into_iter()
            .try_for_each(|(task, output)| catch_panic(|| stager.run(task, output)).map(&answer));
        outcome.unwrap_or_else(|error| events(RuntimeEvent::Failed(error)));
    };
    let thread = crate::io::spawn("stage".to_owned(), stage)?;
    let started = &mut || {
        query.identify(&ids, control);
        announce();
    };
    let outcome = pass_on(&runtime, &tasks, control, mailbox, started);
    drop((runtime, tasks));
    let _ = thread.join();
    outcome
}

/// Passes on requests, notices and tasks until the run ends.
fn pass_on(
    runtime: &Runtime,
    tasks: &mpsc::Sender<(StagingTask, EpochOutput)>,
    control: &Control,
    mailbox: &Mailbox,
    started: &mut dyn FnMut(),
) -> Result<()> {
    // By epoch. The leader asks for one only after all its reports, and each comes after its output.
    let mut outputs = HashMap::<u64, EpochOutput>::new();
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
            Message::Runtime(RuntimeEvent::Output { epoch, output }) => {
                outputs.entry(epoch).or_default().add(output);
                continue;
            }
            Message::Runtime(RuntimeEvent::Asked(task)) => {
                let output = match task {
                    StagingTask::Epoch { epoch } => outputs.remove(&epoch),
                    _ => None,
                };
                // A thread that has ended has already sent its error.
                let _ = tasks.send((task, output.unwrap_or_default()));
                continue;
            }
            Message::Runtime(RuntimeEvent::Notified(notice)) => match notice {
                Notice::Started => {
                    started();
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
