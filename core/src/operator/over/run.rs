//! The operator. It takes each key's rows from a [`TimeBuffer`], and moves the key's frame along with them.

use std::sync::Arc;

use super::frame::{FramePages, KeptFrame, KeyFrame};
use crate::aggregate::FrameColumns;
use crate::chunk::{Chunk, KeyRef, Rows};
use crate::error::Result;
use crate::operator::time_buffer::{TimeBuffer, Timed, past, released, ties};
use crate::operator::{Closing, NamedTable, Operator, StepContext};
use crate::record::Data;
use crate::state::StateMap;
use crate::window::FrameReach;

pub(crate) struct RunOver<V: Data, C: FrameColumns<V>, F, U> {
    buffer: TimeBuffer<V>,
    frames: Frames<V, C, F, U>,
}

struct Frames<V, C: FrameColumns<V>, F, U> {
    reach: FrameReach,
    columns: Arc<C>,
    make_row: Arc<F>,
    /// In a frame of time, a key is due when no later row can have its last one in its frame.
    kept: StateMap<KeptFrame<C::State>>,
    pages: FramePages<C::State>,
    out: Rows<U>,
}

impl<V: Data, C: FrameColumns<V>, F, U> RunOver<V, C, F, U> {
    pub fn new(reach: FrameReach, columns: Arc<C>, make_row: Arc<F>) -> Self {
        let (kept, pages, out) = (KeptFrame::table(), FramePages::new(), Vec::new());
        Self {
            buffer: TimeBuffer::new(),
            frames: Frames { reach, columns, make_row, kept, pages, out },
        }
    }
}

impl<V: Data, C: FrameColumns<V>, F: Fn(V, C::Output) -> U, U: Data> Frames<V, C, F, U> {
    /// Emits a key's next rows, which are in order of time.
    fn take(
        &mut self,
        key: KeyRef<'_>,
        rows: &mut Vec<Timed<V>>,
        cx: &mut StepContext,
    ) -> Result<()> {
        let found = self.kept.find(key)?;
        let id = found.unwrap_or_else(|| self.kept.insert(key, KeptFrame::default()));
        if let (FrameReach::Time(length), Some(last)) = (self.reach, rows.last()) {
            self.kept.set_due(id, past(last.place.saturating_add(length)));
        }
        let (columns, mut frame) =
            (&*self.columns, KeyFrame::new(self.kept.edit(id), &mut self.pages));
        let (mut rows, mut last_time, mut nth) = (rows.drain(..), None, 0);
        while let rest @ [first, ..] = rows.as_slice() {
            let (time, number) = (first.place, frame.next_number());
            // The rows that share a frame, their place in it, and how far back it goes.
            let (peers, place, length) = match self.reach {
                FrameReach::Time(length) => (ties(rest), Some(time), length),
                FrameReach::Rows(rows) => {
                    (1, Some(number as i64), rows.try_into().unwrap_or(i64::MAX))
                }
                FrameReach::All => (ties(rest), None, 0),
            };
            if let Some(place) = place {
                frame.start_at(columns, place.saturating_sub(length))?;
            }
            rest[..peers].iter().try_for_each(|row| frame.add(columns, &row.value, place))?;
            let total = frame.total(columns)?;
            for (number, row) in (number..).zip(rows.by_ref().take(peers)) {
                let results = columns.finish(&total, number, &mut frame.values)?;
                nth = if last_time.replace(time) == Some(time) { nth + 1 } else { 0 };
                let row = (self.make_row)(row.value, results);
                cx.emit_row(&mut self.out, released(key, time, nth), row);
            }
        }
        Ok(())
    }
}

impl<V: Data, C: FrameColumns<V>, F: Fn(V, C::Output) -> U, U: Data> Operator
    for RunOver<V, C, F, U>
{
    fn push(&mut self, _: usize, chunk: Chunk, _: &mut StepContext) -> Result<()> {
        self.buffer.push(chunk);
        Ok(())
    }

    fn close(&mut self, closing: &Closing, cx: &mut StepContext) -> Result<()> {
        if closing.evicts {
            // No frame is looked at for this until the buffer has given all its rows.
            self.frames.kept.start_expiry(cx.watermark);
        }
        self.buffer.close(closing, cx)
    }

    fn close_further(&mut self, cx: &mut StepContext) -> Result<bool> {
        let Self { buffer, frames } = self;
        if let Some(due) = buffer.next_due()? {
            frames.kept.bring_back(due.iter().map(|id| buffer.key(*id)))?;
            let mut rows = Vec::new();
            for id in due {
                buffer.take(id, cx.watermark, &mut rows, |key, rows| frames.take(key, rows, cx))?;
            }
            cx.emit_rows(std::mem::take(&mut frames.out));
        } else if let Some(due) = frames.kept.next_expired()? {
            for id in due {
                KeyFrame::new(frames.kept.edit_unsaved(id), &mut frames.pages).clear()?;
                frames.kept.remove(id);
            }
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn tables(&mut self) -> Vec<NamedTable<'_>> {
        let Frames { kept, pages, .. } = &mut self.frames;
        let mut tables = Vec::from(self.buffer.tables());
        tables.push(NamedTable { asks_for_batch: false, ..NamedTable::new("frames", kept) });
        tables.push(NamedTable::new("frame-pages", pages.queue.table()));
        tables.push(NamedTable::new("value-pages", pages.values.table()));
        tables
    }
}
