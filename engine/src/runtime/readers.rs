//! One worker's open splits, and how much of each it may still read in the current tick.

use std::task::Waker;
use std::time::Duration;

use penstock_core::connector::engine::read_context;
use penstock_core::connector::{AnyReader, Read};
use penstock_core::error::{Context, Result, catch_panic};
use penstock_core::plan::Body;

use super::graph::{Graph, OpenTick};
use super::{Assignment, Job};
use crate::activity::{Callee, calling};

/// About how much a worker reads in one tick of splits whose size is not known beforehand.
const TICK_BYTES: u64 = 1 << 20;

struct OpenSplit {
    read: Assignment,
    reader: Option<Box<dyn AnyReader>>,
    /// What it has given in this tick, or `None` before it has been asked.
    bytes: Option<u64>,
    has_more: bool,
}

pub(super) enum Outcome {
    /// Rows were read, from an endless split or not.
    Rows { endless: bool },
    /// Nothing can be read now, and perhaps not for this long.
    Idle(Duration),
    /// The tick is closed, and has had its share of every split.
    Done,
}

pub(super) struct Readers {
    tick: Option<u64>,
    splits: Vec<OpenSplit>,
    /// Endless splits take turns.
    turn: usize,
    /// A tick that sends nothing on buffers nothing, and so needs no credit.
    buffers: bool,
    waker: Waker,
}

impl Readers {
    pub fn new(buffers: bool, waker: Waker) -> Self {
        Self { tick: None, splits: Vec::new(), turn: 0, buffers, waker }
    }

    fn enter(&mut self, worker: usize, open: &OpenTick) {
        let mut before = std::mem::take(&mut self.splits);
        for read in open.tick.reads.iter().filter(|read| read.worker == worker) {
            let going_on = before.iter_mut().find(|split| !read.fresh && split.read.id == read.id);
            let reader = going_on.and_then(|split| split.reader.take());
            if read.fresh || reader.is_some() {
                self.splits.push(OpenSplit {
                    read: read.clone(),
                    reader,
                    bytes: None,
                    has_more: true,
                });
            }
        }
        self.tick = Some(open.tick.number);
    }

    /// Reads at most one chunk, and pushes it as far as it goes.
    pub fn read(&mut self, graph: &mut Graph, open: &mut OpenTick) -> Result<Outcome> {
        if self.tick != Some(open.tick.number) {
            self.enter(graph.index, open);
        }
        let (mut idle, mut unfinished) = (Duration::from_secs(60), open.end.is_none());
        let endless = self.splits.iter().take_while(|split| split.read.endless).count();
        self.turn = (self.turn + 1) % endless.max(1);
        for at in
            (endless..self.splits.len()).chain(self.turn..endless).chain(0..self.turn.min(endless))
        {
            let split = &mut self.splits[at];
            let spent = split.bytes.is_some_and(|bytes| match split.read.endless {
                true => open.end.is_some() || self.buffers && bytes >= TICK_BYTES / endless as u64,
                false => {
                    !split.has_more || split.read.split.bytes().is_none() && bytes >= TICK_BYTES
                }
            });
            if spent {
                continue;
            }
            match split.pull(graph, open, &self.waker)? {
                None => return Ok(Outcome::Rows { endless: split.read.endless }),
                Some(wait) => idle = idle.min(wait),
            }
            // The splits after one that is waiting may be of its partition.
            if !split.read.endless {
                unfinished = true;
                break;
            }
        }
        if unfinished {
            return Ok(Outcome::Idle(idle));
        }
        for split in self.splits.iter().filter(|split| split.read.endless) {
            open.report.behind.extend(split.has_more.then_some(split.read.id));
            if let Some(reader) =
                split.reader.as_ref().filter(|_| open.end.is_some_and(|end| end.seals))
            {
                open.report.positions.push((split.read.id, reader.position()?));
            }
        }
        Ok(Outcome::Done)
    }
}

impl OpenSplit {
    /// Gives how long to wait if there was nothing to read.
    fn pull(
        &mut self,
        graph: &mut Graph,
        open: &mut OpenTick,
        waker: &Waker,
    ) -> Result<Option<Duration>> {
        let Assignment { id, step, ref split, endless, .. } = self.read;
        let planned = &graph.job.plan.steps[step];
        let Body::Source(source, _) = &planned.node.body else {
            unreachable!("only sources have splits")
        };
        let pull = || {
            let reader = match &mut self.reader {
                Some(reader) => reader,
                none => {
                    let Job { plan, shares, stopping, .. } = &*graph.job;
                    none.insert(source.open(
                        split,
                        &read_context(plan.used_fields(step), &shares[step], stopping),
                    )?)
                }
            };
            reader.pull(id, waker, graph.job.settings.clock.now())
        };
        let pulled = calling(Callee::Source(step), || catch_panic(pull))
            .context(|| format!("source `{}`", planned.name))?;
        let rows = (pulled.chunk.len() + pulled.rejected.len()) as u64;
        // A row costs memory even where it took no input.
        *self.bytes.get_or_insert(0) += pulled.bytes.max(rows * 16);
        self.has_more = matches!(pulled.next, Read::More | Read::Behind(_))
            || !endless && pulled.next != Read::Done;
        if pulled.next == Read::Done && !endless {
            self.reader = None;
            open.report.finished.push(id);
        }
        open.report.counts[step].input += rows;
        graph.reject(step, pulled.rejected, open)?;
        if !pulled.chunk.is_empty() {
            graph.pass_on(step, pulled.chunk, open)?;
        }
        Ok(match pulled.next {
            Read::Pending(wait) | Read::Behind(wait) if rows == 0 => {
                Some(wait.unwrap_or(Duration::MAX))
            }
            Read::Done if endless && rows == 0 => Some(Duration::MAX),
            _ => None,
        })
    }
}
