//! Starts a run's workers, and is the query thread's way to them.

use std::sync::{Arc, OnceLock, mpsc};

use parking_lot::Mutex;
use penstock_core::error::{Result, catch_panic};
use timely::communication::WorkerGuards;

use super::job::Job;
use super::leader::Followers;
use super::messages::{Command, EventSender, Notice, Request, RuntimeEvent, Staged, WorkerInbox};
use super::tables::TableSender;
use super::wire::{ToFollower, ToLeader};
use super::{exchange, follower, leader, worker};
use crate::activity::{Activities, STUCK_CHECK_INTERVAL, Thread};
use crate::cluster::{Network, PeerConnection};
use crate::io::mark_engine_thread;

/// The workers of one run. Dropping it ends those of this process, and waits for all that are not stuck.
pub(crate) struct Runtime {
    /// The workers of this process.
    local: Vec<WorkerInbox>,
    /// By process, with `None` for this one. It is empty outside a cluster.
    connections: Vec<Option<Arc<PeerConnection>>>,
    tables: Arc<TableSender>,
    followers: Arc<Followers>,
    /// Dropping these joins the threads.
    threads: Option<WorkerGuards<()>>,
    /// Nothing is sent on this. Each worker holds a sender, so it disconnects when all have ended.
    running: mpsc::Receiver<()>,
    activities: Arc<Activities>,
}

impl Runtime {
    /// Starts this process's workers. `events` gets all that the query's thread is to hear.
    pub fn start(job: Arc<Job>, network: Option<&Network>, events: EventSender) -> Result<Self> {
        let connections = network.map(|network| network.connections().to_vec()).unwrap_or_default();
        // A follower's workers report to the leader, and not to their own query's thread.
        let worker_events = match connections.first() {
            Some(Some(leader)) => follower::forward_events(leader.clone(), events.clone()),
            _ => events.clone(),
        };
        // The connections are read before the workers exist, so a follower's handler waits for this.
        let started = Arc::new(OnceLock::new());
        let follower_handler =
            connections.first().cloned().flatten().map(|leader| {
                follower::handler(job.clone(), started.clone(), leader, events.clone())
            });
        let peers: Vec<_> = connections.iter().flatten().cloned().collect();
        let tables = Arc::new(TableSender::new(peers.clone(), job.plan.steps.len()));
        let followers = Arc::new(Followers::new(peers));
        let handler = |process: usize| {
            follower_handler.clone().unwrap_or_else(|| {
                leader::handler(job.clone(), process, &followers, tables.clone(), events.clone())
            })
        };

        let (senders, receivers): (Vec<_>, Vec<_>) =
            (0..job.settings.workers).map(|_| mpsc::channel()).unzip();
        let (alive, running) = mpsc::channel();
        // Timely runs one closure on every thread, so each takes its own ends out of a slot.
        let slots: Vec<_> = receivers
            .into_iter()
            .map(move |inbox| Mutex::new(Some((inbox, alive.clone()))))
            .collect();
        let (shared, subscriber) = (job.clone(), tracing::dispatcher::get_default(Clone::clone));
        let threads = exchange::spawn_workers(&job, network, handler, move |index, channels| {
            mark_engine_thread();
            let _logging = tracing::dispatcher::set_default(&subscriber);
            shared.activities.watch_this(Thread::Worker);
            // By default Linux wakes a sleeper up to 50 µs late, which would be most of a row's latency.
            #[cfg(target_os = "linux")]
            let _ = rustix::thread::set_current_timer_slack(std::num::NonZeroU64::new(1_000));
            let (inbox, _alive) = slots[index % slots.len()].lock().take().expect("it starts once");
            // A panic that left the thread would hang the other workers.
            let run = || worker::run(index, shared.clone(), channels, &inbox, &*worker_events);
            if let Err(error) = catch_panic(run) {
                worker_events(RuntimeEvent::Failed(error));
            }
        })?;
        let local: Vec<_> = (senders.into_iter().zip(threads.guards()))
            .map(|(commands, guard)| WorkerInbox { commands, thread: guard.thread().clone() })
            .collect();
        started.get_or_init(|| local.clone());
        Ok(Self {
            local,
            connections,
            tables,
            followers,
            threads: Some(threads),
            running,
            activities: job.activities.clone(),
        })
    }

    /// Sends the commands to every worker of every process.
    pub fn send(&self, commands: &[Command]) {
        self.local.iter().for_each(|worker| worker.send(commands));
        if !self.connections.is_empty() {
            let message = leader::to_message(commands);
            self.connections.iter().flatten().for_each(|connection| connection.send(&message));
        }
    }

    /// The leader's way to send lookup tables to its followers.
    pub fn table_sender(&self) -> Arc<TableSender> {
        self.tables.clone()
    }

    /// The leader's way to have its followers stage.
    pub fn followers(&self) -> Arc<Followers> {
        self.followers.clone()
    }

    /// A follower's way to answer that.
    pub fn answer_sender(&self) -> impl Fn(Staged) + use<> {
        let leader = self.connections[0].clone().expect("this is not process 0");
        move |staged| leader.send(&ToLeader::Staged(staged))
    }

    /// Sends a piece of its saved state to the worker of this index in this process.
    pub fn load(&self, worker: usize, piece: Vec<u8>) {
        self.local[worker].send(&[Command::Load(Arc::new(piece))]);
    }

    /// Tells the workers of this process that they have all their state.
    pub fn finish_loading(&self) {
        self.local.iter().for_each(|worker| worker.send(&[Command::FinishLoading]));
    }

    /// From the leader to one follower.
    pub fn notify(&self, process: usize, notice: Notice) {
        if let Some(connection) = self.connection(process) {
            connection.send(&ToFollower::Notice(notice));
        }
    }

    /// From the leader to all followers, if there are any.
    pub fn notify_all(&self, notice: Notice) {
        (0..self.connections.len()).for_each(|process| self.notify(process, notice));
    }

    /// From a follower to the leader.
    pub fn request(&self, request: Request) {
        if let Some(leader) = self.connection(0) {
            leader.send(&ToLeader::Request(request));
        }
    }

    fn connection(&self, process: usize) -> Option<&PeerConnection> {
        self.connections.get(process)?.as_deref()
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        self.local.iter().for_each(|worker| worker.send(&[Command::Stop]));
        while self.running.recv_timeout(STUCK_CHECK_INTERVAL)
            == Err(mpsc::RecvTimeoutError::Timeout)
        {
            // A worker cannot commit, and stages only under its own run's names, so it is safe to
            // leave one running.
            if self.activities.is_stuck(Thread::Worker) {
                self.activities.abandon_a_worker();
                return std::mem::forget(self.threads.take());
            }
        }
    }
}
