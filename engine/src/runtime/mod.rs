//! The workers. This is the only module that knows timely.
//!
//! A query's thread opens and closes numbered *ticks*. In a tick each worker reads the splits that
//! it was given and pushes their chunks through its own instance of the plan. The plan is cut into
//! *levels* at its exchanges, and a level closes a tick once timely says that no worker can still
//! send it anything for that tick. A worker reports a tick when its last level has closed it.
//!
//! Timely's queues are unbounded. What bounds memory is that a tick holds a few MiB of input for
//! each worker, and that only a few ticks are unreported at a time. Sinks write on the worker's
//! thread, so a slow sink holds back the reports, and with them the sources.

mod exchange;
mod graph;
mod messages;
mod readers;
mod tables;
mod worker;

use std::sync::{Arc, mpsc};

pub(crate) use messages::{
    Assignment, Command, Event, Job, OnBadRow, Report, SinkBinding, Staged, StateSize, TICK_BYTES,
    Tick, TickEnd, Versions,
};
use penstock_core::error::{Result, catch_panic};

use parking_lot::Mutex;
use timely::communication::WorkerGuards;

use crate::io::mark_engine_thread;

/// The worker threads of one run. Dropping it ends them.
pub(crate) struct Runtime {
    inboxes: Vec<mpsc::Sender<Command>>,
    threads: WorkerGuards<()>,
}

impl Runtime {
    pub fn start(job: Arc<Job>, events: impl Fn(Event) + Send + Sync + 'static) -> Result<Self> {
        let (inboxes, receivers): (Vec<_>, Vec<_>) =
            (0..job.settings.workers).map(|_| mpsc::channel()).unzip();
        let shares: Vec<_> = receivers.into_iter().map(|inbox| Mutex::new(Some(inbox))).collect();
        let threads = exchange::spawn_workers(&job.settings.clone(), move |index, link| {
            mark_engine_thread();
            // By default Linux wakes a sleeper up to 50 µs late, which would be most of a row's latency.
            #[cfg(target_os = "linux")]
            let _ = rustix::thread::set_current_timer_slack(std::num::NonZeroU64::new(1_000));
            let inbox = shares[index].lock().take().expect("each worker starts once");
            // A panic that left the thread would hang the other workers.
            if let Err(error) =
                catch_panic(|| worker::run(index, job.clone(), link, &inbox, &events))
            {
                events(Event::Failed(error));
            }
        })?;
        Ok(Self { inboxes, threads })
    }

    /// Sends every worker the commands, and wakes it.
    pub fn send(&self, commands: &[Command]) {
        (0..self.inboxes.len()).for_each(|worker| self.send_to(worker, commands));
    }

    pub fn send_to(&self, worker: usize, commands: &[Command]) {
        // A worker that is gone has reported why.
        commands.iter().for_each(|command| drop(self.inboxes[worker].send(command.clone())));
        self.threads.guards()[worker].thread().unpark();
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        self.send(&[Command::Stop]);
    }
}
