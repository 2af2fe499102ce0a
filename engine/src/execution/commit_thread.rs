//! The commit protocol: make an epoch's files durable, write its commit, publish, clean up.
//!
//! Writing the commit is the one step that counts. A crash before it loses only staged files, and
//! after it the next run publishes the same epoch again. So a sink must make a second publishing
//! harmless: it skips what is no longer staged, or what its marker shows that it has.
//!
//! It runs on a thread of its own, so the next epoch runs meanwhile. Epochs pass through here one
//! at a time, so none commits before the one before it is published.

use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use penstock_core::connector::Epoch;
use penstock_core::connector::engine::epoch;
use penstock_core::error::{Result, catch_panic};
use penstock_core::shape::OutputMode;
use penstock_core::time::Timestamp;

use super::lock::CheckpointLock;
use super::mailbox::Message;
use super::sources::Offsets;
use super::staging::Staging;
use crate::activity::{Activities, STUCK_CHECK_INTERVAL, Thread};
use crate::checkpoint::{Commit, Log, SavedSink, SavedWatermarks};
use crate::clock::Clock;
use crate::io::spawn;
use crate::runtime::{EpochOutput, Job, Staged, StagingTask};

/// While a sink keeps rows for later, the clock is read this often, since it may be moved by hand.
const RELEASE_CHECK_INTERVAL: Duration = Duration::from_millis(100);

pub(super) enum Task {
    Commit(Box<EpochCommit>),
    /// Record the clean end of the run.
    Close,
}

/// An epoch that every worker has finished, with all that its commit is to hold.
pub(super) struct EpochCommit {
    pub epoch: Epoch,
    pub offsets: Offsets,
    pub watermarks: SavedWatermarks,
    /// It has closed every window.
    pub drained: bool,
    pub output: EpochOutput,
}

/// Which run publishes a commit.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Publisher {
    /// The one that wrote it.
    SameRun,
    /// A later one, which cannot know how far the first came.
    Recovery,
}

/// Has each sink publish its part of `commit`. A recovery skips a part with no rows, unless its sink
/// replaces its whole content, and so must be emptied.
pub(super) fn publish(job: &Job, commit: &Commit, by: Publisher) -> Result<()> {
    job.each_sink(|binding| {
        let Some(saved) = commit.sinks.get(&binding.cx.name) else { return Ok(()) };
        let changes_nothing = saved.staged.is_empty() && binding.cx.mode != OutputMode::Complete;
        if by == Publisher::Recovery && changes_nothing {
            return Ok(());
        }
        binding.sink.publish(&binding.cx, epoch(commit.epoch, commit.batches - 1), &saved.staged)
    })
}

/// The state of the commit thread.
struct Protocol {
    job: Arc<Job>,
    log: Log,
    /// The newest commit. It has been published.
    last: Commit,
    staging: Staging,
    /// When a sink next has rows to release.
    release_due: Option<Timestamp>,
}

impl Protocol {
    /// Commits an epoch, and gives the time that publishing took.
    fn commit(&mut self, finished: EpochCommit) -> Result<Duration> {
        let EpochCommit { epoch, offsets, watermarks, drained, output } = finished;
        let batches = epoch.batch_id + 1;
        // An aggregate that an edit has put in update mode has written all its open windows by now.
        let (owing_updates, before) = (Vec::new(), self.last.empty_successor());
        let mut commit = Commit { batches, offsets, watermarks, drained, owing_updates, ..before };
        assert_eq!(commit.epoch, epoch.number, "epochs commit in order");
        for sink in &self.job.sinks {
            let saved = SavedSink { kind: sink.description.kind.clone(), staged: Vec::new() };
            commit.sinks.insert(sink.cx.name.clone(), saved);
        }
        let Staged { layers, handles, .. } =
            self.staging.run(StagingTask::Epoch { epoch: commit.epoch }, output)?;
        commit.state = layers;
        for (sink, handles) in handles {
            let saved = commit.sinks.get_mut(&self.job.sinks[sink].cx.name);
            saved.expect("it was just added").staged.extend(handles);
        }
        let publishing = self.write_and_publish(commit)?;
        self.release(self.job.steady.now())?;
        Ok(publishing)
    }

    /// A sink may keep committed rows back, as one does that fills a file over several epochs.
    /// This has the sinks show those that are due at `now`.
    fn release(&mut self, now: Timestamp) -> Result<()> {
        self.release_due = None;
        self.job.each_sink(|binding| {
            self.release_due =
                self.release_due.into_iter().chain(binding.sink.release(&binding.cx, now)?).min();
            Ok(())
        })
    }

    /// Waits for a task, and meanwhile has the sinks release what falls due.
    fn next_task(&mut self, inbox: &mpsc::Receiver<Task>) -> Result<Option<Task>> {
        while let Some(due) = self.release_due {
            match (inbox.recv_timeout(RELEASE_CHECK_INTERVAL), self.job.steady.now()) {
                (Err(mpsc::RecvTimeoutError::Timeout), now) if now >= due => self.release(now)?,
                (Err(mpsc::RecvTimeoutError::Timeout), _) => {}
                (task, _) => return Ok(task.ok()),
            }
        }
        Ok(inbox.recv().ok())
    }

    fn write_and_publish(&mut self, commit: Commit) -> Result<Duration> {
        self.log.commit(&commit)?;
        let started = Instant::now();
        publish(&self.job, &commit, Publisher::SameRun)?;
        let publishing = started.elapsed();
        self.log.retire(&self.last, &commit)?;
        self.last = commit;
        Ok(publishing)
    }

    /// Records that nothing is left to publish, so that the next run may have other sinks.
    fn close(&mut self) -> Result<Duration> {
        let (drained, now) = (self.last.drained, self.job.steady.now());
        self.job.each_sink(|binding| binding.release_between_runs(drained, now))?;
        self.release_due = None;
        let mut commit = self.last.empty_successor();
        commit.state = self.staging.run(StagingTask::Finish, EpochOutput::default())?.layers;
        if self.last.sinks.is_empty() && commit.state == self.last.state {
            Ok(Duration::ZERO)
        } else {
            self.write_and_publish(commit)
        }
    }
}

/// The handle of the commit thread, which answers each task with [`Message::CommitThread`] and ends at
/// its first error. Dropping the handle waits for the thread, unless a sink is stuck.
pub(super) struct CommitThread {
    /// The thread ends when this is dropped.
    tasks: Option<mpsc::Sender<Task>>,
    thread: Option<JoinHandle<()>>,
    /// Nothing is sent on this. The thread holds the sender, so it disconnects when the thread ends.
    running: mpsc::Receiver<()>,
    activities: Arc<Activities>,
    lock: Arc<CheckpointLock>,
}

impl CommitThread {
    pub fn start(
        query_name: &str,
        job: Arc<Job>,
        log: Log,
        last: Commit,
        staging: Staging,
        lock: Arc<CheckpointLock>,
        answers: mpsc::Sender<Message>,
    ) -> Result<Self> {
        let (tasks, inbox) = mpsc::channel();
        let (alive, running) = mpsc::channel();
        let (held, activities) = (lock.clone(), job.activities.clone());
        let thread = spawn(format!("{query_name}-commit"), move || {
            // These are dropped last, once the compactions have ended too.
            let _until_the_end = (held, alive);
            job.activities.watch_this(Thread::Commit);
            let mut protocol = Protocol { job, log, last, staging, release_due: None };
            while let Some(task) = protocol.next_task(&inbox).transpose() {
                let outcome = catch_panic(|| match task? {
                    Task::Commit(epoch) => protocol.commit(*epoch),
                    Task::Close => protocol.close(),
                });
                let failed = outcome.is_err();
                if answers.send(Message::CommitThread(outcome)).is_err() || failed {
                    return;
                }
            }
        })?;
        Ok(Self { tasks: Some(tasks), thread: Some(thread), running, activities, lock })
    }

    pub fn send(&self, task: Task) {
        if let Some(tasks) = &self.tasks {
            // A thread that has ended has already sent its error.
            let _ = tasks.send(task);
        }
    }
}

impl Drop for CommitThread {
    fn drop(&mut self) {
        self.tasks = None;
        while self.running.recv_timeout(STUCK_CHECK_INTERVAL)
            == Err(mpsc::RecvTimeoutError::Timeout)
        {
            // The thread keeps the lock, so no new run starts while it may still publish.
            if self.activities.is_stuck(Thread::Commit) {
                return self.lock.leave_behind();
            }
        }
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
