//! The commit protocol: make an epoch's files durable, write its commit, publish, clean up.
//! It runs on a thread of its own, so the next epoch runs meanwhile; but epochs pass through here
//! one at a time, so none commits before the one before it is published.

use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use penstock_core::connector::Epoch;
use penstock_core::connector::engine::epoch;
use penstock_core::error::{Result, catch_panic};
use penstock_core::shape::OutputMode;
use penstock_core::time::Timestamp;

use super::control::Message;
use super::lock::Lock;
use super::sources::Offsets;
use crate::activity::{Activities, Thread};
use crate::checkpoint::{Commit, Compactor, Layer, Log, SavedSink, SavedWatermarks};
use crate::clock::Clock;
use crate::io::spawn;
use crate::runtime::{Job, SinkBinding, Staged};

/// While a sink keeps rows for later, the session's clock is looked at this often. It may be set by hand.
pub(super) const GLANCE: Duration = Duration::from_millis(100);

/// An epoch that every worker has finished.
pub(super) struct Sealed {
    pub epoch: Epoch,
    pub offsets: Offsets,
    pub watermarks: SavedWatermarks,
    pub drained: bool,
    pub deltas: Vec<Vec<u8>>,
    pub staged: Vec<Staged>,
}

pub(super) fn each_sink(job: &Job, mut call: impl FnMut(&SinkBinding) -> Result<()>) -> Result<()> {
    job.sinks.iter().flatten().try_for_each(|sink| sink.call(|| call(sink)))
}

/// Has each sink publish its part of `commit`. In a recovery, a part with no rows is news only to
/// a sink that replaces its whole content.
pub(super) fn publish(job: &Job, commit: &Commit, recovering: bool) -> Result<()> {
    each_sink(job, |binding| match commit.sinks.get(&binding.cx.name) {
        Some(saved)
            if !recovering
                || !saved.staged.is_empty()
                || binding.cx.mode == OutputMode::Complete =>
        {
            binding.sink.publish(
                &binding.cx,
                epoch(commit.epoch, commit.batches - 1),
                &saved.staged,
            )
        }
        _ => Ok(()),
    })
}

struct Protocol {
    job: Arc<Job>,
    log: Log,
    last: Commit,
    compactor: Compactor,
    /// When a sink next has rows to release.
    due: Option<Timestamp>,
}

impl Protocol {
    /// Gives the time that publishing took, as `advance` and `close` do.
    fn commit(&mut self, sealed: Sealed) -> Result<Duration> {
        let Sealed { epoch, offsets, watermarks, drained, deltas, staged } = sealed;
        let batches = epoch.batch_id + 1;
        let (owing_updates, before) = (Vec::new(), self.last.empty_successor());
        let mut commit = Commit { batches, offsets, watermarks, drained, owing_updates, ..before };
        assert_eq!(commit.epoch, epoch.number, "epochs commit in order");
        for sink in self.job.sinks.iter().flatten() {
            let saved = SavedSink { kind: sink.description.kind.clone(), staged: Vec::new() };
            commit.sinks.insert(sink.cx.name.clone(), saved);
        }
        for staged in staged {
            let Staged::Writer(at, writer) = staged else { continue };
            let sink = self.job.sinks[at].as_ref().expect("a writer has a sink");
            let handles = sink.call(|| writer.finish())?;
            commit.sinks.get_mut(&sink.cx.name).expect("it was just added").staged.extend(handles);
        }
        self.compactor.adopt(&mut commit.state, false)?;
        if deltas.iter().any(|delta| !delta.is_empty()) {
            let layer = Layer::named(commit.epoch, &commit.run_id, "delta");
            commit.state.push(layer.of_deltas(&*self.log.store, &deltas)?);
        }
        drop(deltas);
        let publishing = self.advance(commit)?;
        self.release(self.job.steady.now())?;
        self.compactor.start(&self.log.store, &self.last)?;
        Ok(publishing)
    }

    fn release(&mut self, now: Timestamp) -> Result<()> {
        self.due = None;
        each_sink(&self.job, |binding| {
            self.due = self.due.into_iter().chain(binding.sink.release(&binding.cx, now)?).min();
            Ok(())
        })
    }

    /// Waits for a request, and meanwhile has the sinks release what falls due.
    fn next<T>(&mut self, inbox: &mpsc::Receiver<T>) -> Result<Option<T>> {
        while let Some(due) = self.due {
            match (inbox.recv_timeout(GLANCE), self.job.steady.now()) {
                (Err(mpsc::RecvTimeoutError::Timeout), now) if now >= due => self.release(now)?,
                (Err(mpsc::RecvTimeoutError::Timeout), _) => {}
                (request, _) => return Ok(request.ok()),
            }
        }
        Ok(inbox.recv().ok())
    }

    fn advance(&mut self, commit: Commit) -> Result<Duration> {
        self.log.commit(&commit)?;
        let started = Instant::now();
        publish(&self.job, &commit, false)?;
        let publishing = started.elapsed();
        self.log.retire(&self.last, &commit)?;
        self.last = commit;
        Ok(publishing)
    }

    /// Records that nothing is left to publish, so that the next run may have other sinks.
    fn close(&mut self) -> Result<Duration> {
        self.release(Timestamp::MAX)?;
        let mut commit = self.last.empty_successor();
        self.compactor.adopt(&mut commit.state, true)?;
        if self.last.sinks.is_empty() && commit.state == self.last.state {
            Ok(Duration::ZERO)
        } else {
            self.advance(commit)
        }
    }
}

/// The commit thread. It answers each request with [`Message::Committed`], and ends at its first error.
pub(super) struct Committer {
    requests: Option<mpsc::Sender<Option<Sealed>>>,
    thread: Option<JoinHandle<()>>,
    /// The thread holds the sender until it ends.
    running: mpsc::Receiver<()>,
    activities: Arc<Activities>,
    lock: Arc<Lock>,
}

impl Committer {
    pub fn start(
        name: &str,
        job: Arc<Job>,
        log: Log,
        last: Commit,
        lock: Arc<Lock>,
        mailbox: mpsc::Sender<Message>,
    ) -> Result<Self> {
        let (requests, inbox) = mpsc::channel();
        let ((runs, running), held, activities) =
            (mpsc::channel(), lock.clone(), job.activities.clone());
        let thread = spawn(format!("{name}-commit"), move || {
            // These are dropped last, once the compactor has ended too.
            let _until_the_end = (held, runs);
            job.activities.watch_this(Thread::Commit);
            let mut protocol =
                Protocol { job, log, last, compactor: Compactor::default(), due: None };
            while let Some(request) = protocol.next(&inbox).transpose() {
                let outcome = catch_panic(|| match request? {
                    Some(sealed) => protocol.commit(sealed),
                    None => protocol.close(),
                });
                let failed = outcome.is_err();
                if mailbox.send(Message::Committed(outcome)).is_err() || failed {
                    return;
                }
            }
        })?;
        Ok(Self { requests: Some(requests), thread: Some(thread), running, activities, lock })
    }

    /// Commits an epoch, or with `None` the clean end of the run.
    pub fn request(&self, sealed: Option<Sealed>) {
        if let Some(requests) = &self.requests {
            drop(requests.send(sealed));
        }
    }
}

impl Drop for Committer {
    fn drop(&mut self) {
        self.requests = None;
        while self.running.recv_timeout(GLANCE) == Err(mpsc::RecvTimeoutError::Timeout) {
            if self.activities.is_stuck(Thread::Commit) {
                return self.lock.leave_behind();
            }
        }
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
