//! The last step before a sink that deletes by key, in update mode.
//!
//! An update says what a group is now, and the clauses after the aggregate may make no row of that, or
//! one with another key. So this step is also told of each group that has been updated. It keeps the
//! keys that the group's last update wrote, and deletes those that the new one does not write. Rows are
//! traced to their group by their origin, which is a hash of the step, the key and the window.

use std::sync::Arc;

use super::incoming::{Incoming, Keyed};
use super::outgoing::Outgoing;
use super::send::SinkKeys;
use crate::chunk::{Chunk, KeyRef, Rows, Stamp};
use crate::codec::{Cursor, Encoded, put_bytes};
use crate::connector::engine::ChangeRows;
use crate::error::Result;
use crate::operator::route::Outbound;
use crate::operator::{Closing, NamedTable, Operator, StepContext};
use crate::state::{BySerde, StateMap, heap_of};

pub(crate) fn stamps_of<T: 'static>(chunk: &Chunk) -> Vec<Stamp> {
    chunk.get::<Rows<T>>().iter().map(|(stamp, _)| *stamp).collect()
}

/// Takes an aggregate's rows, and sends word of their groups.
pub(crate) struct SendGroups {
    pub stamps: fn(&Chunk) -> Vec<Stamp>,
    pub has_windows: bool,
    pub workers: usize,
}

impl Operator for SendGroups {
    fn push(&mut self, _: usize, chunk: Chunk, cx: &mut StepContext) -> Result<()> {
        let (mut out, nothing) = (Outbound::new(self.workers, chunk.len(), 0), Encoded::default());
        for Stamp { time, origin } in (self.stamps)(&chunk) {
            let stamp =
                Stamp { time: if self.has_windows { time } else { Stamp::UNTIMED }, origin };
            out.push(Some(KeyRef::new(&origin.0.to_le_bytes())), stamp, nothing.clone());
        }
        out.send(cx);
        Ok(())
    }
}

/// Sends each of the output's rows to its group, after its key in the sink.
pub(crate) struct SendUpdates {
    keys: SinkKeys,
    workers: usize,
}

impl SendUpdates {
    pub fn new(rows: ChangeRows, workers: usize) -> Self {
        Self { keys: SinkKeys::new(rows), workers }
    }
}

impl Operator for SendUpdates {
    fn push(&mut self, _: usize, chunk: Chunk, cx: &mut StepContext) -> Result<()> {
        let (mut out, mut place) = (Outbound::<Encoded>::new(self.workers, chunk.len(), 0), 0_u64);
        self.keys.each(&chunk, cx, |stamp, key, row| {
            // Of a group's rows with one key the last wins, so they must stay in order.
            let mut keyed = place.to_be_bytes().to_vec();
            place += 1;
            put_bytes(&mut keyed, key.unwrap_or_default());
            keyed.extend_from_slice(&row);
            out.push(Some(KeyRef::new(&stamp.origin.0.to_le_bytes())), stamp, keyed[..].into());
        })?;
        out.send(cx);
        Ok(())
    }
}

/// The rows come by port 0, and word of the groups by the others.
pub(crate) struct Updates {
    incoming: Incoming,
    /// The keys that each group has written, each with its row. A group is due when its window closes.
    written: StateMap<Vec<(Encoded, Encoded)>>,
    rows: Vec<(Stamp, Encoded)>,
    out: Outgoing,
}

impl Updates {
    pub fn new(rows: &ChangeRows) -> Self {
        // The aggregates count their groups already.
        let written = StateMap::with_codec(Arc::new(BySerde { rows: |_| 0, heap: heap_of }));
        let (incoming, out) = (Incoming::default(), Outgoing::new(Arc::new(rows.changes)));
        Self { incoming, written, rows: Vec::new(), out }
    }

    fn update(&mut self, group: KeyRef<'_>, changes: &[Keyed], cx: &mut StepContext) -> Result<()> {
        let (rows, updates) = changes.split_at(changes.partition_point(|(.., it)| it.port == 0));
        let mut new = Vec::new();
        for (_, stamp, delta) in rows {
            let mut keyed = Cursor::new(&delta.row[size_of::<u64>()..]);
            let (key, row) = (Encoded::from(keyed.bytes()?), Encoded::from(keyed.rest()));
            self.rows.push((*stamp, row.clone()));
            new.push((key, row));
        }
        // Rows that have come by way of a union are of no group, and stay.
        let Some((_, stamp, _)) = updates.first() else { return Ok(()) };
        new.sort_unstable();
        let old = self.written.find_in_memory(group).map(|id| self.written.remove(id));
        for (key, row) in old.unwrap_or_default() {
            if new.binary_search_by(|(other, _)| other.cmp(&key)).is_err() {
                self.out.push(*stamp, row, -1, cx)?;
            }
        }
        if !new.is_empty() {
            let id = self.written.insert(group, new);
            if stamp.time != Stamp::UNTIMED {
                self.written.set_due(id, stamp.time + 1);
            }
        }
        Ok(())
    }
}

impl Operator for Updates {
    fn push(&mut self, port: usize, chunk: Chunk, _: &mut StepContext) -> Result<()> {
        self.incoming.add(port, chunk.take(), false);
        Ok(())
    }

    fn close(&mut self, closing: &Closing, cx: &mut StepContext) -> Result<()> {
        for (group, changes) in self.incoming.take(&mut self.written)?.by_some_key() {
            self.update(group, changes, cx)?;
        }
        // Where several windows write one key, the latest wins.
        self.rows.sort_by_key(|(stamp, _)| stamp.order());
        std::mem::take(&mut self.rows)
            .into_iter()
            .try_for_each(|(stamp, row)| self.out.push(stamp, row, 1, cx))?;
        if closing.evicts {
            self.written.remove_expired(cx.watermark)?;
        }
        self.out.flush(cx)
    }

    fn tables(&mut self) -> Vec<NamedTable<'_>> {
        vec![NamedTable::new("written", &mut self.written)]
    }
}
