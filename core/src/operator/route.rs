//! The half of a keyed step that runs before the exchange, when rows are sent on one by one.

use std::sync::Arc;

use super::stateless::reject;
use super::{Operator, StepContext, Target};
use crate::chunk::{Chunk, KeyRef, KeyedRows, Rows, Stamp};
use crate::codec::worker_of;
use crate::error::Result;
use crate::time::Boundaries;
use crate::window::{Slice, Slicer, Span};

/// Turns late values into rows for the step's `late into` sink.
pub(crate) type LateRows<V> = Arc<dyn Fn(Rows<V>) -> Chunk + Send + Sync>;

pub(super) fn emit_late<V>(rows: Rows<V>, into: Option<&LateRows<V>>, cx: &mut StepContext) {
    cx.counts.late += rows.len() as u64;
    if let Some(into) = into.filter(|_| !rows.is_empty()) {
        cx.emit(Target::Late, into(rows));
    }
}

/// One chunk under construction for each worker.
pub(super) struct Outbound<V>(Vec<KeyedRows<V>>);

impl<V: Clone + Send + 'static> Outbound<V> {
    pub fn new(workers: usize, rows: usize, key_bytes: usize) -> Self {
        let share = |total: usize| total / workers + total / (workers * 8);
        let new = |_| KeyedRows {
            keys: Vec::with_capacity(share(key_bytes)),
            rows: Vec::with_capacity(share(rows)),
        };
        Self((0..workers).map(new).collect())
    }

    #[inline(always)]
    pub fn push(&mut self, key: Option<KeyRef<'_>>, stamp: Stamp, value: V) {
        let worker = key.map_or(0, |key| worker_of(key.hash, self.0.len()));
        self.0[worker].push(key, stamp, value);
    }

    pub fn push_to_all(&mut self, key: Option<KeyRef<'_>>, stamp: Stamp, value: V) {
        self.0.iter_mut().for_each(|rows| rows.push(key, stamp, value.clone()));
    }

    pub fn send(self, cx: &mut StepContext) {
        for (worker, rows) in self.0.into_iter().enumerate() {
            cx.emit(Target::Worker(worker), Chunk::keyed(rows));
        }
    }
}

/// Which rows get through.
pub(crate) enum Gate {
    /// All.
    Open,
    /// Those that are not late.
    ByTime,
    /// The same, and those whose join key equals nothing get [`NO_KEY`], under which they can wait.
    ByTimeWithKey,
    /// All, though those that are late are reported too. A late version still holds for the rows to come.
    ReportingLate,
    /// Each row once for each of its open windows, with the window at the end of its key.
    ByWindow(Slicer),
}

/// A key that no row has of its own.
const NO_KEY: &[u8] = b"\xff\xff the rows whose join key has a `None` in it \xff\xff";

pub(crate) struct Route<V> {
    pub gate: Gate,
    pub workers: usize,
    pub boundaries: Boundaries,
    pub late: Option<LateRows<V>>,
}

impl<V: Clone + Send + 'static> Operator for Route<V> {
    fn push(&mut self, _: usize, chunk: Chunk, cx: &mut StepContext) -> Result<()> {
        let KeyedRows { keys, rows } = chunk.take::<KeyedRows<V>>();
        let mut out = Outbound::new(self.workers, rows.len(), keys.len());
        let (mut late, mut windowed) = (Vec::new(), Vec::new());
        for (key, stamp, value) in rows {
            let key = key.get(&keys);
            match &mut self.gate {
                Gate::ByTime | Gate::ByTimeWithKey
                    if stamp.is_late(cx.previous, self.boundaries) =>
                {
                    late.push((stamp, value))
                }
                Gate::ReportingLate
                    if !cx.retracting && stamp.is_late(cx.previous, self.boundaries) =>
                {
                    late.push((stamp, value.clone()));
                    out.push(key, stamp, value);
                }
                Gate::Open | Gate::ByTime | Gate::ReportingLate => out.push(key, stamp, value),
                Gate::ByTimeWithKey => {
                    out.push(key.or_else(|| Some(KeyRef::new(NO_KEY))), stamp, value)
                }
                Gate::ByWindow(slicer) => {
                    let Slice { span, last_end } = match slicer.slice(stamp.time) {
                        Ok(found) => found,
                        Err(error) => {
                            reject(stamp.origin, error.into(), cx);
                            continue;
                        }
                    };
                    for window in slicer.grid.windows_after(span, cx.previous) {
                        WindowedKey { key: key.map(|key| key.bytes), window }.write(&mut windowed);
                        out.push(Some(KeyRef::new(&windowed)), stamp, value.clone());
                    }
                    if last_end <= cx.previous {
                        late.push((stamp, value));
                    }
                }
            }
        }
        out.send(cx);
        emit_late(late, self.late.as_ref(), cx);
        Ok(())
    }
}

/// The key that [`Gate::ByWindow`] gives a row: a byte that says whether its own key can equal
/// another, that key, and the window. A row that can match none still needs its window, for an
/// outer join to emit it with.
pub(super) struct WindowedKey<'a> {
    pub key: Option<&'a [u8]>,
    pub window: Span,
}

impl<'a> WindowedKey<'a> {
    #[inline]
    fn write(self, out: &mut Vec<u8>) {
        out.clear();
        out.push(self.key.is_some().into());
        out.extend_from_slice(self.key.unwrap_or_default());
        out.extend_from_slice(&self.window.start.to_le_bytes());
        out.extend_from_slice(&self.window.end.to_le_bytes());
    }

    #[inline(always)]
    pub fn read(bytes: &'a [u8]) -> Self {
        let (rest, window) = Span::split_off(bytes);
        let (has_key, key) = rest.split_first().expect("a join within windows has such keys");
        Self { key: (*has_key != 0).then_some(key), window }
    }
}

/// Holds a tick's chunks, to give their rows in source order.
pub(super) struct InOrder<V>(Vec<KeyedRows<V>>);

impl<V> Default for InOrder<V> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<V: 'static> InOrder<V> {
    pub fn push(&mut self, chunk: Chunk) {
        self.0.push(chunk.take());
    }

    /// Chunks that come straight from a source need only be put in order; rows are merged one by
    /// one only after an earlier exchange has mixed them.
    pub fn take(&mut self) -> Vec<KeyedRows<V>> {
        let mut chunks = std::mem::take(&mut self.0);
        chunks.sort_by_key(|chunk| chunk.rows.first().map(|(_, stamp, _)| stamp.order()));
        if chunks
            .iter()
            .flat_map(|chunk| &chunk.rows)
            .map(|row| row.1.order())
            .is_sorted_by(|a, b| a.cmp(b).is_le())
        {
            return chunks;
        }
        let mut all = KeyedRows::default();
        for KeyedRows { keys, rows } in chunks {
            rows.into_iter()
                .for_each(|(span, stamp, value)| all.push(span.get(&keys), stamp, value));
        }
        all.rows.sort_by_key(|(_, stamp, _)| stamp.order());
        vec![all]
    }
}
