//! What the runtime and an operator ask of each other.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::task::Waker;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use serde::{Deserialize, Serialize};

use crate::chunk::{CHUNK_ROWS, Chunk, Rows, Stamp};
use crate::connector::Rejected;
use crate::error::Result;
use crate::shape::OutputMode;
use crate::state::Table;
use crate::time::{Boundaries, SeenTimes};

/// One worker's instance of a step.
pub trait Operator {
    /// Takes a chunk of the open tick from the input `port`.
    fn push(&mut self, port: usize, chunk: Chunk, cx: &mut StepContext) -> Result<()>;

    /// Every chunk of the tick has been pushed.
    fn close(&mut self, closing: &Closing, cx: &mut StepContext) -> Result<()> {
        let _ = (closing, cx);
        Ok(())
    }

    /// Does some more of what a stateful step has to do in a tick that evicts: emitting results,
    /// firing timers and evicting state. It is called until it says that it had nothing to do. It
    /// takes spilled state a part at a time, so that need not fit in memory.
    fn close_further(&mut self, cx: &mut StepContext) -> Result<bool> {
        let _ = cx;
        Ok(false)
    }

    /// Its tables are about to spill, though the epoch has not ended. It must forget the ids of their
    /// entries. This comes after a `close`, or between two calls of `close_further`.
    fn prepare_to_spill(&mut self, cx: &mut StepContext) -> Result<()> {
        let _ = cx;
        Ok(())
    }

    /// For a step of calls: emits the rows of those that have ended, after a wait for one if that is needed.
    /// It is called until it says that it need wait no more.
    fn await_calls(&mut self, until: Until, cx: &mut StepContext) -> Result<bool> {
        let _ = (until, cx);
        Ok(false)
    }

    /// Takes keyed rows of the step's [first state](crate::plan::Node::first_state), at the clock's time `now`.
    fn start_from(&mut self, chunk: Chunk, now: i64) -> Result<()> {
        let _ = (chunk, now);
        Ok(())
    }

    /// The tables of its state.
    fn tables(&mut self) -> Vec<NamedTable<'_>> {
        Vec::new()
    }
}

/// For how long a step waits for its calls.
#[derive(Clone, Copy)]
pub enum Until {
    /// Not at all.
    Now,
    /// Until it can take another chunk.
    Room,
    /// Until all have ended.
    Done,
}

/// Makes a future on the thread that is to run it.
pub type MakeFuture = Box<dyn FnOnce() -> LocalBoxFuture<'static, ()> + Send>;

/// What the engine runs futures with.
#[derive(Clone, Copy)]
pub struct AsyncRuntime {
    /// Runs a future to its end on a new thread.
    pub run: fn(MakeFuture) -> Result<()>,
    /// Gives such a future a timer.
    pub sleep: fn(Duration) -> LocalBoxFuture<'static, ()>,
    /// Gives what wakes the calling thread.
    pub waker: fn() -> Waker,
}

/// What an operator is told when it is made.
#[derive(Clone)]
pub struct Setup {
    /// This worker's index.
    pub worker: usize,
    /// The number of workers.
    pub workers: usize,
    /// The modes of the outputs that the step leads to. A batch over tables runs in complete mode.
    pub modes: Vec<OutputMode>,
    /// Whether the first batch must write every open window in update mode, changed or not.
    pub owes_updates: bool,
    /// The session's boundaries.
    pub boundaries: Boundaries,
    /// For an aggregate, how its complete result is sorted, if only the first rows are written.
    pub ranking: Option<Ranking>,
    /// Whether its input can take rows back.
    pub takes_changes: bool,
    /// A hash of the step's id, which tells its groups from those of another aggregate.
    pub salt: u64,
    /// Whether an aggregate is to emit each row with its group's key.
    pub emits_keys: bool,
    /// What runs calls.
    pub runtime: AsyncRuntime,
    /// Set when the query is asked to stop.
    pub stopping: Arc<AtomicBool>,
}

/// Makes one worker's operator.
pub type MakeOperator = Arc<dyn Fn(&Setup) -> Box<dyn Operator> + Send + Sync>;

/// Makes a board for this many leaders.
pub type MakeBoard = Arc<dyn Fn(usize) -> Box<dyn Board> + Send + Sync>;

/// The way from an aggregate's rows to a `limit`.
#[derive(Clone)]
pub struct Ranking {
    /// The stateless steps before the sort.
    pub steps: Vec<MakeOperator>,
    /// The sort's board.
    pub board: MakeBoard,
    /// How many rows are written.
    pub limit: usize,
}

/// The keys of an aggregate whose rows come first in a sort. Those of the first few are its *leaders*.
pub trait Board {
    /// Forgets every key.
    fn clear(&mut self);
    /// Forgets a key, whose rows have changed.
    fn remove(&mut self, key: &[u8]);
    /// Takes rows of the sort's type. The low half of each one's origin is its key's place in `keys`.
    fn add(&mut self, keys: &[Arc<[u8]>], rows: Chunk);
    /// `None` if keys that it has let go may be among them.
    fn leaders(&self) -> Option<Vec<Arc<[u8]>>>;
}

/// One table of an operator's state.
pub struct NamedTable<'a> {
    /// What it is saved under, after the id of its step.
    pub name: &'static str,
    /// Whether its entries are due by the clock, and not by the watermark.
    pub by_clock: bool,
    /// Whether an entry that is due needs a batch. Otherwise it waits for the next.
    pub asks_for_batch: bool,
    /// The table.
    pub table: &'a mut dyn Table,
}

impl<'a> NamedTable<'a> {
    pub(super) fn new(name: &'static str, table: &'a mut dyn Table) -> Self {
        Self { name, by_clock: false, asks_for_batch: true, table }
    }
}

/// How a tick ends. It is the same on every worker.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Closing {
    /// Windows close, event-time timers fire and state is evicted, up to the watermark. That is so
    /// in the last tick of every batch, and in those of a large batch that the watermark has moved for.
    pub evicts: bool,
    /// A batch ends with this tick: updates and complete results are emitted, and clock timers fire.
    pub ends_batch: bool,
    /// Steps whose rows change act on what has come since the last such tick. Every tick that evicts
    /// is one. In a large batch the others lie some way apart, so that more changes cancel out.
    pub applies_changes: bool,
    /// Whether the batch had any input.
    pub had_input: bool,
    /// The clock's time.
    pub now: i64,
}

/// Where an emitted chunk goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// To the next steps on this worker.
    Local,
    /// To those of them that lead to an output in this mode.
    Mode(OutputMode),
    /// To the step's sink for late rows.
    Late,
    /// To the next step on this other worker.
    Worker(usize),
}

/// What became of a step's rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    /// Rows pushed.
    pub input: u64,
    /// Rows emitted.
    pub output: u64,
    /// Those of them that take an earlier row back.
    pub taken_back: u64,
    /// Rows that gave no output, in a stateless step.
    pub filtered: u64,
    /// Rows dropped as duplicates.
    pub duplicate: u64,
    /// Rows dropped as late.
    pub late: u64,
    /// Rows handed to the bad-row policy.
    pub rejected: u64,
    /// Rows dated well ahead of the clock, which did not move the watermark when they came.
    pub future: u64,
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.input += other.input;
        self.output += other.output;
        self.taken_back += other.taken_back;
        self.filtered += other.filtered;
        self.duplicate += other.duplicate;
        self.late += other.late;
        self.rejected += other.rejected;
        self.future += other.future;
    }
}

/// What an operator is told of its tick, and where it leaves its results.
#[derive(Default)]
pub struct StepContext<'a> {
    /// The tick's epoch.
    pub epoch: u64,
    /// State is evicted up to this time.
    pub watermark: i64,
    /// The watermark of the last eviction. Rows are late by this one.
    pub previous: i64,
    /// The clock's time, if the step needs it to tell rows from the future.
    pub now: i64,
    /// Rows dated after this move no watermark and fire no timer, until the clock catches up.
    pub horizon: i64,
    /// For a step that [asks](crate::plan::Exchange::needs_holds), the ids of the tick's splits, in
    /// order, each with how far the watermark could go once its rows have been read.
    pub holds: Vec<(u32, i64)>,
    /// For the same steps, how far the input that this batch leaves unread lets their own stream's
    /// watermark go. It is `i64::MAX` if there is none.
    pub hold_after_batch: i64,
    /// For a join with a table, this epoch's version of it.
    pub table: Option<Arc<dyn std::any::Any + Send + Sync>>,
    /// The chunk that is being pushed takes rows back, and so does all that is made of it.
    pub retracting: bool,
    /// The tick that is being closed is the last of its epoch.
    pub ends_epoch: bool,
    /// The mode that the rows now being emitted are for, if they are not for all.
    pub mode: Option<OutputMode>,
    /// Takes each chunk as it is emitted, so that no result is ever held whole.
    pub pass_on: Option<&'a mut dyn FnMut(Target, Chunk)>,
    /// The state has keys of format 1, where an `AsKey` is just what serde writes.
    pub keys_as_written: bool,
    /// A row on which a `?` fails becomes a dead letter, and only the step can say what it was.
    pub shows_bad_rows: bool,
    /// Rows on which a `?` failed.
    pub rejected: Vec<Rejected>,
    /// For a watermark step, the times of each run of rows from one split, or from none.
    pub times: Vec<(Option<u32>, SeenTimes)>,
    /// For a watermark step, some of the times after the horizon. See [`thin_out`](crate::time::thin_out).
    pub future_times: Vec<i64>,
    /// What became of the rows.
    pub counts: Counts,
}

impl StepContext<'_> {
    pub(super) fn emit(&mut self, target: Target, chunk: Chunk) {
        if let Some(pass_on) = self.pass_on.as_mut().filter(|_| !chunk.is_empty()) {
            let retracts = chunk.retracts || self.retracting;
            pass_on(target, chunk.signed(retracts));
        }
    }

    pub(super) fn emit_rows<T: Clone + Send + 'static>(&mut self, rows: Rows<T>) {
        self.emit(self.mode.map_or(Target::Local, Target::Mode), Chunk::of(rows));
    }

    /// Adds a row to `out`, and emits `out` once it is a full chunk.
    #[inline]
    pub(super) fn emit_row<T: Clone + Send + 'static>(
        &mut self,
        out: &mut Rows<T>,
        stamp: Stamp,
        row: T,
    ) {
        out.push((stamp, row));
        if out.len() >= CHUNK_ROWS {
            self.emit_rows(std::mem::replace(out, Vec::with_capacity(CHUNK_ROWS)));
        }
    }
}
