//! What the follower's thread and the planners tell each other.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::Waker;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use penstock_core::connector::edit::{Action, Edit, Encoded};
use penstock_core::error::{Error, Result};

use super::pgoutput::Lsn;
use super::table::Copied;

/// The follower reads no more while this much waits to be planned.
const QUEUE_BYTES: u64 = 32 << 20;

/// What an edit takes in memory, besides its key and its cells.
const EDIT_BYTES: u64 = 96;

/// One table's edits of a piece.
#[derive(Default)]
pub(super) struct Part {
    pub edits: Vec<Edit>,
    /// The places of the patches that have changed a row's key, each with the old key.
    pub moves: Vec<(usize, Encoded)>,
    pub bytes: u64,
}

impl Part {
    pub fn push(&mut self, edit: Edit) {
        let cells = match &edit.action {
            Action::Put(cells) | Action::Patch(cells) | Action::Add(cells) => cells.len(),
            _ => 0,
        };
        self.bytes += EDIT_BYTES + (edit.key.len() + cells) as u64;
        self.edits.push(edit);
    }

    /// Takes all of `later`, which keeps its room.
    fn append(&mut self, later: &mut Self) {
        let first = self.edits.len();
        self.moves.extend(later.moves.drain(..).map(|(at, from)| (first + at, from)));
        self.edits.append(&mut later.edits);
        self.bytes += std::mem::take(&mut later.bytes);
    }
}

/// A place where a batch may end.
#[derive(Default)]
pub(super) struct Boundary {
    pub lsn: Lsn,
    /// Each table as it is copied there, if a copy has just ended.
    pub copied: Option<Vec<Option<Copied>>>,
    /// The request to catch up that is met there.
    pub answers: Option<u64>,
}

/// Some input, with a part for each table.
pub(super) struct Piece {
    pub parts: Vec<Part>,
    /// `None` within a transaction or a copy.
    pub end: Option<Boundary>,
}

pub(super) fn bytes_of(parts: &[Part]) -> u64 {
    parts.iter().map(|part| part.bytes).sum()
}

/// What the query's status shows of the follower.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Trouble {
    pub outage: Option<String>,
    pub waits_for_transactions: bool,
}

#[derive(Default)]
struct Waiting {
    pieces: VecDeque<Piece>,
    bytes: u64,
    /// What the follower has ended with.
    error: Option<Error>,
    trouble: Trouble,
}

pub(super) struct Queue {
    waiting: Mutex<Waiting>,
    changed: Condvar,
    waker: Waker,
    /// About how large a piece is.
    pub piece_bytes: u64,
    /// The newest request to catch up.
    pub request: AtomicU64,
    /// The position of the newest commit, and the end of the server's log as it was last seen.
    pub committed: AtomicU64,
    pub end_of_log: AtomicU64,
    /// Whether the follower has lately read to the end of the log, so that a lack of rows means silence.
    pub has_caught_up: AtomicBool,
    pub stopping: Arc<AtomicBool>,
}

impl Queue {
    pub fn new(waker: Waker, piece_bytes: u64) -> Self {
        let (waiting, changed, request, committed, end_of_log) = Default::default();
        let (has_caught_up, stopping) = Default::default();
        Self {
            waiting,
            changed,
            waker,
            piece_bytes,
            request,
            committed,
            end_of_log,
            has_caught_up,
            stopping,
        }
    }

    /// Takes the edits of `parts`. Small transactions join the piece before them.
    pub fn push(&self, parts: &mut [Part], end: Option<Boundary>) {
        let (bytes, mut waiting) = (bytes_of(parts), self.waiting.lock());
        let is_news = bytes > 0 || end.as_ref().is_some_and(|end| end.copied.is_some());
        let was_empty = waiting.bytes == 0;
        waiting.bytes += bytes;
        let takes_more = |last: &&mut Piece| {
            let is_plain = |end: &Boundary| end.copied.is_none() && end.answers.is_none();
            end.is_some()
                && last.end.as_ref().is_some_and(is_plain)
                && bytes_of(&last.parts) < self.piece_bytes
        };
        match waiting.pieces.back_mut().filter(takes_more) {
            Some(last) => {
                last.parts.iter_mut().zip(parts).for_each(|(part, later)| part.append(later));
                last.end = end;
            }
            None => {
                let parts = parts.iter_mut().map(std::mem::take).collect();
                waiting.pieces.push_back(Piece { parts, end });
            }
        }
        drop(waiting);
        self.changed.notify_all();
        // A query that has left input here plans again after its batch.
        if is_news && was_empty {
            self.waker.wake_by_ref();
        }
    }

    /// Waits a while for room, and says whether there is any.
    pub fn wait_for_room(&self, limit: Duration) -> bool {
        let mut waiting = self.waiting.lock();
        self.changed.wait_while_for(&mut waiting, |waiting| waiting.bytes >= QUEUE_BYTES, limit);
        waiting.bytes < QUEUE_BYTES
    }

    /// The next piece if it is `wanted`, for which it waits a while. After the last comes the follower's error.
    pub fn pop(&self, limit: Duration, wanted: impl Fn(&Piece) -> bool) -> Result<Option<Piece>> {
        let mut waiting = self.waiting.lock();
        if !limit.is_zero() {
            let is_empty = |it: &mut Waiting| it.pieces.is_empty() && it.error.is_none();
            self.changed.wait_while_for(&mut waiting, is_empty, limit);
        }
        if let Some(error) = waiting.error.as_ref().filter(|_| waiting.pieces.is_empty()) {
            return Err(error.clone());
        }
        let piece = waiting.pieces.pop_front_if(|piece| wanted(piece));
        waiting.bytes -= piece.as_ref().map_or(0, |piece| bytes_of(&piece.parts));
        self.changed.notify_all();
        Ok(piece)
    }

    pub fn fail(&self, error: Error) {
        self.waiting.lock().error = Some(error);
        self.changed.notify_all();
        self.waker.wake_by_ref();
    }

    pub fn trouble(&self) -> Trouble {
        self.waiting.lock().trouble.clone()
    }

    pub fn set_trouble(&self, trouble: Trouble) {
        if std::mem::replace(&mut self.waiting.lock().trouble, trouble.clone()) != trouble {
            self.waker.wake_by_ref();
        }
    }
}
