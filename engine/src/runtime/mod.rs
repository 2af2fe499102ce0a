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
//!
//! In a cluster, workers are numbered through all processes, and only process 0's query thread
//! commands them.

mod exchange;
mod follower;
mod graph;
mod leader;
mod messages;
mod pipe;
mod readers;
mod tables;
mod wire;
mod worker;

use std::sync::{Arc, OnceLock, mpsc};
use std::thread::Thread;

pub(crate) use messages::{
    Assignment, Command, Event, Job, OnBadRow, Report, SinkBinding, Staged, StateSize, Tick,
    TickEnd, Version, Versions,
};
use parking_lot::Mutex;
use penstock_core::error::{Result, catch_panic};
use timely::communication::WorkerGuards;
pub(crate) use wire::{Ask, Notice, RunIds};
use wire::{ToFollower, ToLeader};

use crate::activity::{self, Activities};
use crate::cluster::{Link, Network};
use crate::io::mark_engine_thread;

/// Takes events, on any thread.
pub(crate) type Events = Arc<dyn Fn(Event) + Send + Sync>;

/// The ways to the workers of this process.
#[derive(Clone)]
struct Inboxes(Vec<(mpsc::Sender<Command>, Thread)>);

impl Inboxes {
    fn send(&self, commands: &[Command]) {
        (0..self.0.len()).for_each(|worker| self.send_to(worker, commands));
    }

    fn send_to(&self, worker: usize, commands: &[Command]) {
        let (inbox, thread) = &self.0[worker];
        // A worker that is gone has reported why.
        commands.iter().for_each(|command| drop(inbox.send(command.clone())));
        thread.unpark();
    }
}

/// The workers of one run. Dropping it ends those of this process, and waits for all that are not stuck.
pub(crate) struct Runtime {
    local: Inboxes,
    /// By process, or empty outside a cluster.
    links: Vec<Option<Arc<Link>>>,
    /// The tables that the other processes have been sent.
    sent: Versions,
    threads: Option<WorkerGuards<()>>,
    /// Each worker holds a sender until it ends.
    running: mpsc::Receiver<()>,
    activities: Arc<Activities>,
    _finisher: Option<follower::Finisher>,
}

impl Runtime {
    pub fn start(job: Arc<Job>, network: Option<&Network>, events: Events) -> Result<Self> {
        let links = network.map(|network| network.links.clone()).unwrap_or_default();
        let (workers, mut finisher, mut reports) =
            (Arc::new(OnceLock::new()), None, events.clone());
        let obey = follower::listen(job.clone(), workers.clone(), events.clone());
        if let Some(Some(leader)) = links.first() {
            let (to_leader, thread) = follower::report(job.clone(), leader.clone(), reports)?;
            (reports, finisher) = (to_leader, Some(thread));
        }
        let handler = |process: usize, link: &Arc<Link>| match job.process() {
            0 => leader::listen(process, link.clone(), events.clone()),
            _ => obey.clone(),
        };
        let (inboxes, receivers): (Vec<_>, Vec<_>) =
            (0..job.settings.workers).map(|_| mpsc::channel()).unzip();
        let (runs, running) = mpsc::channel();
        let receivers: Vec<_> = receivers
            .into_iter()
            .map(move |inbox| Mutex::new(Some((inbox, runs.clone()))))
            .collect();
        let shared = job.clone();
        let threads = exchange::spawn_workers(&job, network, handler, move |index, link| {
            mark_engine_thread();
            shared.activities.watch_this(activity::Thread::Worker);
            // By default Linux wakes a sleeper up to 50 µs late, which would be most of a row's latency.
            #[cfg(target_os = "linux")]
            let _ = rustix::thread::set_current_timer_slack(std::num::NonZeroU64::new(1_000));
            let (inbox, _runs) =
                receivers[index % receivers.len()].lock().take().expect("it starts once");
            // A panic that left the thread would hang the other workers.
            let run = || worker::run(index, shared.clone(), link, &inbox, &*reports);
            if let Err(error) = catch_panic(run) {
                reports(Event::Failed(error));
            }
        })?;
        let handles = threads.guards().iter().map(|guard| guard.thread().clone());
        let local = workers.get_or_init(|| Inboxes(inboxes.into_iter().zip(handles).collect()));
        let (local, sent) = (local.clone(), Versions::default());
        let (threads, activities) = (Some(threads), job.activities.clone());
        Ok(Self { local, links, sent, threads, running, activities, _finisher: finisher })
    }

    /// Sends every worker of every process the commands, and wakes it.
    pub fn send(&mut self, commands: &[Command]) {
        self.local.send(commands);
        if !self.links.is_empty() {
            for message in leader::orders(commands, &mut self.sent) {
                self.links.iter().flatten().for_each(|link| link.send(&message));
            }
        }
    }

    /// Sends one worker of any process a delta of its saved state.
    pub fn load(&self, worker: usize, delta: Vec<u8>) {
        let (process, worker) = (worker / self.local.0.len(), worker % self.local.0.len());
        match self.links.get(process) {
            Some(Some(link)) => link.send(&ToFollower::Load(worker, delta.into())),
            _ => self.local.send_to(worker, &[Command::Load(Arc::new(delta))]),
        }
    }

    /// From process 0 to another, or with `None` to all.
    pub fn tell(&self, process: Option<usize>, notice: Notice) {
        let links =
            self.links.iter().enumerate().filter(|(at, _)| process.is_none_or(|p| p == *at));
        links.flat_map(|(_, link)| link).for_each(|link| link.send(&ToFollower::Notice(notice)));
    }

    /// From another process to process 0.
    pub fn ask(&self, ask: Ask) {
        self.links.iter().take(1).flatten().for_each(|link| link.send(&ToLeader::Ask(ask)));
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        self.local.send(&[Command::Stop]);
        let glance = std::time::Duration::from_millis(100);
        while self.running.recv_timeout(glance) == Err(mpsc::RecvTimeoutError::Timeout) {
            // A worker cannot commit, and stages only under its own run's names, so it can be left.
            if self.activities.is_stuck(activity::Thread::Worker) {
                self.activities.leave_a_worker();
                return std::mem::forget(self.threads.take());
            }
        }
    }
}
