//! One worker's open splits, and how much of each it may still read in the current tick.
//!
//! A split of known size is read to its end within its tick. One of unknown size gives about
//! [`TICK_BYTES`] in each tick until it ends. An endless one is read until the tick is closed.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use penstock_core::connector::engine::read_context;
use penstock_core::connector::{AnyReader, Read};
use penstock_core::error::{Context, Result, catch_panic};
use penstock_core::plan::Body;

use super::bad_rows::{self, RefusedBy};
use super::graph::Graph;
use super::job::Job;
use super::report::WorkerTick;
use super::tick::{Assignment, Tick};
use crate::activity::{Callee, calling};
use crate::io::thread_waker;

/// About how much a worker reads in one tick of splits whose size is not known beforehand.
const TICK_BYTES: u64 = 1 << 20;

/// How long a worker sleeps if it expects nothing. A command or a reader wakes it sooner.
pub(super) const LONGEST_SLEEP: Duration = Duration::from_secs(60);

struct OpenSplit {
    read: Assignment,
    /// `None` before the first read, and after the split's end.
    reader: Option<Box<dyn AnyReader>>,
    /// What it has given in this tick, or `None` before it has been asked.
    bytes: Option<u64>,
    has_more: bool,
    is_blocked: bool,
    /// The last tick has reported it as behind, and it has not caught up since.
    was_behind: bool,
}

pub(super) enum ReadOutcome {
    /// Rows were read, from an endless split or not.
    Rows { endless: bool },
    /// Nothing can be read now, and perhaps not for this long.
    Idle(Duration),
    /// The tick is closed, and has had its share of every split.
    Done,
}

pub(super) struct Readers {
    worker: usize,
    job: Arc<Job>,
    /// The tick that `splits` are of.
    tick: Option<u64>,
    /// The endless ones come first.
    splits: Vec<OpenSplit>,
    /// The endless split that is asked first. They take turns, so that a busy one starves no other.
    turn: usize,
    /// See [`Job::buffers_rows`]. Otherwise a tick takes no memory, and may read any amount.
    buffers_rows: bool,
    /// Wakes this worker's thread.
    waker: Waker,
}

impl Readers {
    /// It must be made on the worker's own thread.
    pub fn new(worker: usize, job: Arc<Job>) -> Self {
        let (buffers_rows, waker) = (job.buffers_rows(), thread_waker());
        Self { worker, job, tick: None, splits: Vec::new(), turn: 0, buffers_rows, waker }
    }

    /// Takes this worker's splits of a new tick, with the readers of those that go on.
    fn enter(&mut self, tick: &Tick) {
        let mut before = std::mem::take(&mut self.splits);
        for read in tick.reads.iter().filter(|read| read.worker == self.worker) {
            let same = before.iter_mut().find(|split| !read.is_new && split.read.id == read.id);
            let was_behind = read.endless && same.as_ref().is_some_and(|split| split.has_more);
            let reader = same.and_then(|split| split.reader.take());
            // An old split with no reader has ended, which the query's thread had not heard yet.
            if read.is_new || reader.is_some() {
                let read = read.clone();
                let (bytes, has_more, is_blocked) = (None, true, false);
                self.splits.push(OpenSplit {
                    read,
                    reader,
                    bytes,
                    has_more,
                    is_blocked,
                    was_behind,
                });
            }
        }
        self.tick = Some(tick.number);
    }

    /// Reads at most one chunk, and pushes it as far as it goes.
    pub fn read(&mut self, graph: &mut Graph, open: &mut WorkerTick) -> Result<ReadOutcome> {
        if self.tick != Some(open.tick.number) {
            self.enter(&open.tick);
        }
        let (mut idle, mut unfinished) = (LONGEST_SLEEP, open.end.is_none());
        let endless = self.splits.iter().take_while(|split| split.read.endless).count();
        self.turn = (self.turn + 1) % endless.max(1);
        // The splits with an end are read in order, and then the endless ones from `turn` round.
        for at in (endless..self.splits.len()).chain(self.turn..endless).chain(0..self.turn) {
            let split = &mut self.splits[at];
            // Each split is asked at least once, so a tick without rows shows that there were none.
            let has_had_its_share = split.bytes.is_some_and(|bytes| {
                if split.read.endless {
                    open.end.is_some() || self.buffers_rows && bytes >= TICK_BYTES / endless as u64
                } else {
                    !split.has_more || split.read.split.bytes().is_none() && bytes >= TICK_BYTES
                }
            });
            if has_had_its_share {
                continue;
            }
            match split.pull(&self.job, graph, open, &self.waker)? {
                None => return Ok(ReadOutcome::Rows { endless: split.read.endless }),
                Some(wait) => idle = idle.min(wait),
            }
            // The splits after one that is waiting may be of its partition, and must not overtake it.
            if !split.read.endless {
                unfinished = true;
                break;
            }
        }
        if unfinished {
            return Ok(ReadOutcome::Idle(idle));
        }
        self.report_endless(open)?;
        Ok(ReadOutcome::Done)
    }

    /// Notes which endless splits have more to give and, at the end of an epoch, where they stand.
    fn report_endless(&self, open: &mut WorkerTick) -> Result<()> {
        let ends_epoch = open.end.is_some_and(|end| end.ends_epoch);
        for split in self.splits.iter().filter(|split| split.read.endless) {
            if split.has_more {
                open.report.reading.behind.push(split.read.id);
            } else if split.is_blocked {
                open.report.reading.blocked.push(split.read.id);
            }
            if ends_epoch && let Some(reader) = &split.reader {
                open.report.reading.positions.push((split.read.id, reader.position()?));
            }
        }
        Ok(())
    }
}

impl OpenSplit {
    /// Reads a chunk into the graph, or gives how long to wait if there was nothing to read.
    fn pull(
        &mut self,
        job: &Job,
        graph: &mut Graph,
        open: &mut WorkerTick,
        waker: &Waker,
    ) -> Result<Option<Duration>> {
        let Assignment { id, step, ref split, endless, .. } = self.read;
        let planned = &job.plan.steps[step];
        let Body::Source { source, .. } = &planned.node.body else {
            unreachable!("only sources have splits")
        };
        let pull = || {
            let reader = match &mut self.reader {
                Some(reader) => reader,
                none => {
                    let Job { plan, shares, stopping, .. } = job;
                    let cx = read_context(plan.used_fields(step), &shares[step], stopping);
                    let reader = none.insert(source.open(split, &cx)?);
                    if job.keeps_dead_letters() {
                        reader.keep_originals();
                    }
                    reader
                }
            };
            reader.pull(id, TICK_BYTES, waker, job.settings.clock.now())
        };
        let pulled = calling(Callee::Source(step), || catch_panic(pull))
            .context(|| format!("source `{}`", planned.name))?;
        let rows = (pulled.chunk.len() + pulled.rejected.len()) as u64;
        open.report.reading.bytes += pulled.bytes;
        // A row costs memory even where it took no input.
        *self.bytes.get_or_insert(0) += pulled.bytes.max(rows * 16);
        self.has_more = matches!(pulled.next, Read::More | Read::Behind(_))
            || !endless && pulled.next != Read::Done;
        self.is_blocked = matches!(pulled.next, Read::Blocked(_));
        if let Some(reader) = self.reader.take_if(|_| pulled.next == Read::Done && !endless) {
            let summary = catch_panic(|| reader.summary())?;
            open.report.reading.summaries.extend(summary.map(|summary| (step, summary)));
            open.report.reading.finished.push(id);
        }
        open.report.rows.by_step[step].input += rows;
        bad_rows::handle(job, step, RefusedBy::Step, pulled.rejected, open)?;
        if !pulled.chunk.is_empty() {
            open.originals = pulled.originals;
            graph.pass_on(step, None, pulled.chunk, open)?;
            let originals = std::mem::take(&mut open.originals);
            if !originals.is_empty() && job.plan.calls().next().is_some() {
                open.earlier_originals.push(originals);
            }
        }
        Ok(match pulled.next {
            // That is news, as rows are: the watermark may move once this tick is closed.
            _ if !self.has_more && std::mem::take(&mut self.was_behind) => None,
            Read::Pending(wait) | Read::Behind(wait) | Read::Blocked(wait) if rows == 0 => {
                Some(wait.unwrap_or(Duration::MAX))
            }
            Read::Done if endless && rows == 0 => Some(Duration::MAX),
            _ => None,
        })
    }
}
