//! Loads the tables that a query looks rows up in, and loads them again when a refresh is due.
//!
//! A new version is read and built on a thread of its own, while the query runs on with the old one.
//! An execution takes it between two epochs, and only then does the wait for the next begin. So
//! there are at most two versions of a table.
//!
//! Under a clock that is moved by hand, a batch waits for a version that is due. What it sees then
//! depends on the clock alone, and not on how long the reading takes.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::task::Waker;
use std::thread::{self, Thread};
use std::time::Duration;

use penstock_core::connector::Purpose;
use penstock_core::error::{ErrorKind, Result, catch_panic};
use penstock_core::time::Timestamp;
use serde_bytes::ByteBuf;

use super::collect::load_table;
use crate::activity::{Callee, calling};
use crate::clock::Clock;
use crate::io::spawn;
use crate::runtime::{Job, LookupTable, LookupTables, TableSender};
use crate::terminal::warn_of_loss;

/// How often a wait looks whether the followers are done, or the query is stopping.
const CHECK_INTERVAL: Duration = Duration::from_millis(10);

/// A version of a step's table.
struct Version {
    step: usize,
    table: LookupTable,
    /// Its chunks, if there are followers to send them to.
    encoded: Vec<ByteBuf>,
}

fn load(job: &Job, step: usize, cancelled: &Arc<AtomicBool>) -> Result<Version> {
    let (planned, mut encoded) = (&job.plan.steps[step], Vec::new());
    let copies = job.settings.cluster.is_some().then_some(&mut encoded);
    let table = load_table(planned, &job.settings, Purpose::Lookup, cancelled, copies)?;
    Ok(Version { step, table, encoded })
}

/// The first version of each table, which the followers have not been sent yet.
pub(super) struct FirstVersions {
    versions: Vec<Version>,
    /// When their loading began, by the steady clock.
    started: Timestamp,
}

impl FirstVersions {
    pub fn load(job: &Job) -> Result<Self> {
        let (started, steps) = (job.steady.now(), &job.plan.steps);
        let lookups = (0..steps.len()).filter(|step| steps[*step].node.table().is_some());
        let load = |step| calling(Callee::Step(step), || load(job, step, &Arc::default()));
        Ok(Self { versions: lookups.map(load).collect::<Result<_>>()?, started })
    }
}

/// A table that is refreshed.
struct Refresh {
    step: usize,
    every: Duration,
    /// When its next load is to start, by the steady clock.
    due: Timestamp,
    loading: Option<Loading>,
}

/// A thread that waits until a refresh is due, and then loads the table. Dropping this has the
/// thread give up, and does not wait for it.
struct Loading {
    outcome: mpsc::Receiver<Result<LookupTable>>,
    cancelled: Arc<AtomicBool>,
    thread: Thread,
}

impl Drop for Loading {
    fn drop(&mut self) {
        self.cancelled.store(true, Relaxed);
        self.thread.unpark();
    }
}

/// What every load needs.
#[derive(Clone)]
struct Shared {
    job: Arc<Job>,
    followers: Arc<TableSender>,
    /// Tells the query's thread that a load has ended.
    waker: Waker,
    is_clock_manual: bool,
}

impl Shared {
    fn start_loading(&self, step: usize, due: Timestamp) -> Result<Loading> {
        let ((done, outcome), cancelled) = (mpsc::channel(), Arc::new(AtomicBool::new(false)));
        let (shared, flag) = (self.clone(), cancelled.clone());
        let thread = spawn("refresh".into(), move || {
            if let Some(loaded) = catch_panic(|| shared.load_when(step, due, &flag)).transpose() {
                let _ = done.send(loaded);
                shared.waker.wake();
            }
        })?;
        Ok(Loading { outcome, cancelled, thread: thread.thread().clone() })
    }

    /// Gives `None` if it is cancelled while it waits.
    fn load_when(
        &self,
        step: usize,
        due: Timestamp,
        cancelled: &Arc<AtomicBool>,
    ) -> Result<Option<LookupTable>> {
        let Self { job, followers, waker, is_clock_manual } = self;
        while job.steady.now() < due && !cancelled.load(Relaxed) {
            thread::park_timeout(job.steady.sleep_for(due, waker).unwrap_or(CHECK_INTERVAL));
        }
        if cancelled.load(Relaxed) {
            return Ok(None);
        }
        let Version { table, encoded, .. } = load(job, step, cancelled)?;
        followers.send(step, encoded);
        // A batch that waits for this thread would not notice the loss of a follower.
        while !is_clock_manual && !followers.is_built(step) && !cancelled.load(Relaxed) {
            thread::park_timeout(CHECK_INTERVAL);
        }
        Ok(Some(table))
    }
}

pub(super) struct TableLoader {
    shared: Shared,
    current: LookupTables,
    refreshes: Vec<Refresh>,
}

impl TableLoader {
    /// Puts the first versions in use, in every process.
    pub fn start(
        job: &Arc<Job>,
        FirstVersions { versions, started }: FirstVersions,
        followers: Arc<TableSender>,
        waker: Waker,
    ) -> Self {
        let (mut current, mut refreshes) = (vec![None; job.plan.steps.len()], Vec::new());
        for Version { step, table, encoded } in versions {
            followers.send(step, encoded);
            followers.switch(step);
            current[step] = Some(Arc::new(table));
            let every = job.plan.steps[step].node.table().and_then(|table| table.rows.refresh);
            let refresh = |every| Refresh { step, every, due: started + every, loading: None };
            refreshes.extend(every.map(refresh));
        }
        // Only a clock that does not move by itself has no sleep for a later time.
        let (clock, later) = (&job.settings.clock, Duration::from_secs(3600));
        let is_clock_manual =
            !refreshes.is_empty() && clock.sleep_for(clock.now() + later, Waker::noop()).is_none();
        let shared = Shared { job: job.clone(), followers, waker, is_clock_manual };
        Self { shared, current: current.into(), refreshes }
    }

    /// What the ticks that are opened now look rows up in.
    pub fn current(&self) -> &LookupTables {
        &self.current
    }

    /// Takes the versions that are ready, and has the next ones loaded when they are due. Says
    /// whether there is a new version. Every tick that has been opened must have been sent.
    pub fn refresh(&mut self) -> Result<bool> {
        self.refresh_waiting(false)
    }

    /// The same just before a batch, which under a manual clock waits for what is due.
    pub fn refresh_for_batch(&mut self) -> Result<()> {
        self.refresh_waiting(self.shared.is_clock_manual).map(drop)
    }

    /// The same while no batch runs, so that the next one finds a fresh version.
    pub fn refresh_while_idle(&mut self) -> Result<()> {
        if self.shared.is_clock_manual { Ok(()) } else { self.refresh().map(drop) }
    }

    fn refresh_waiting(&mut self, waits: bool) -> Result<bool> {
        let (shared, mut changed) = (&self.shared, false);
        let job = &shared.job;
        for refresh in &mut self.refreshes {
            refresh.schedule(shared)?;
            let (step, Some(Loading { outcome, .. })) = (refresh.step, &refresh.loading) else {
                continue;
            };
            let mut loaded = outcome.try_recv().ok();
            calling(Callee::Step(step), || {
                while waits && loaded.is_none() && !job.stopping.load(Relaxed) {
                    loaded = outcome.recv_timeout(CHECK_INTERVAL).ok();
                }
            });
            match loaded {
                None => continue,
                Some(Err(error)) if error.kind() == ErrorKind::Io => warn_of_loss(
                    &format!("refresh of {}", job.plan.steps[step].name),
                    format_args!("{error}; the last version stays in use until the next refresh"),
                ),
                Some(loaded) => {
                    Arc::make_mut(&mut self.current)[step] = Some(Arc::new(loaded?));
                    shared.followers.switch(step);
                    changed = true;
                }
            }
            refresh.loading = None;
            if !shared.is_clock_manual {
                refresh.schedule(shared)?;
            }
        }
        Ok(changed)
    }
}

impl Refresh {
    /// Starts the thread of the next load, if there is none. Under a manual clock it must be due.
    fn schedule(&mut self, shared: &Shared) -> Result<()> {
        let now = shared.job.steady.now();
        if self.loading.is_none() && (!shared.is_clock_manual || self.due <= now) {
            self.loading = Some(shared.start_loading(self.step, self.due)?);
            self.due = self.due.max(now) + self.every;
        }
        Ok(())
    }
}
