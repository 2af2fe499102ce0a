//! Reading one split: the reader, the buffer that it fills, and the rows that it rejects.

use std::task::Waker;
use std::time::Duration;

use super::letter::{Originals, Rejected, text_of};
use super::offset::Offset;
use crate::chunk::{Origin, Rows, Stamp, rows_per_chunk};
use crate::error::Result;
use crate::time::Timestamp;

/// Reads one split, on a worker's thread.
pub trait Reader<T>: Send {
    /// Adds rows to `out` until it is full or there are none to add.
    fn read(&mut self, out: &mut RowBuffer<'_, T>) -> Result<Read>;

    /// For an endless split, how far the rows given so far reach.
    fn position(&self) -> Result<Offset> {
        Ok(Offset::default())
    }

    /// For a split that has been read to its end, what [`Planner::finished`](super::Planner::finished)
    /// should learn of it.
    #[doc(hidden)]
    fn summary(&self) -> Result<Option<Offset>> {
        Ok(None)
    }
}

/// What is left of a split.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Read {
    /// There may be more at once.
    More,
    /// Nothing for now. Ask again when [`RowBuffer::waker`] is woken, or after this long.
    Pending(Option<Duration>),
    /// Like [`Read::Pending`], but there is unread input that has not arrived yet. An endless split
    /// holds the watermark back meanwhile.
    Behind(Option<Duration>),
    /// Like [`Read::Pending`], but there is input that cannot be read for now, as behind an open
    /// transaction. An endless split holds the watermark back meanwhile, but counts as caught up.
    #[doc(hidden)]
    Blocked(Option<Duration>),
    /// The split has been read to its end.
    Done,
}

/// Takes a reader's rows. A position is any number that grows through the split, such as a line's.
pub struct RowBuffer<'a, T> {
    /// The number that stands for the split in the rows' origins.
    pub(super) split: u32,
    pub(super) rows: Rows<T>,
    pub(super) rejected: Vec<Rejected>,
    /// There are none unless the query keeps dead letters.
    pub(super) originals: Option<Originals>,
    /// How much input the good and the bad rows took.
    pub(super) bytes: u64,
    /// It is full once they have taken this much.
    pub(super) max_bytes: u64,
    pub(super) waker: &'a Waker,
    pub(super) now: Timestamp,
}

opaque_debug!(RowBuffer<'a, T>);

impl<T> RowBuffer<'_, T> {
    /// Adds the row at `position`, which took `bytes` of input.
    #[inline]
    pub fn push(&mut self, position: u64, bytes: usize, row: T) {
        self.bytes += bytes as u64;
        let origin = Origin::read(self.split, position);
        // `push` would put the pair together on the stack first, and so copy a large row twice.
        self.rows.extend(std::iter::once_with(|| (Stamp { time: Stamp::UNTIMED, origin }, row)));
    }

    /// Shows what the row at `position` was read from, for its dead letter if a step refuses it.
    /// It costs nothing in a query that keeps none.
    #[inline]
    pub fn keep_original(&mut self, position: u64, text: &[u8]) {
        if let Some(originals) = &mut self.originals {
            originals.add(Origin::read(self.split, position), text);
        }
    }

    /// Hands the row at `position`, which reads `text`, to the query's bad-row policy.
    pub fn reject(&mut self, position: u64, text: &[u8], error: impl std::fmt::Display) {
        self.bytes += text.len() as u64;
        self.rejected.push(Rejected {
            origin: Origin::read(self.split, position),
            error: error.to_string(),
            text: Some(text_of(text)),
        });
    }

    /// Whether the reader should return.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.rows.len() + self.rejected.len() >= rows_per_chunk::<T>()
            || self.bytes >= self.max_bytes
    }

    /// The time by the session's clock.
    pub fn now(&self) -> Timestamp {
        self.now
    }

    /// Wakes the worker after [`Read::Pending`].
    pub fn waker(&self) -> &Waker {
        self.waker
    }
}
