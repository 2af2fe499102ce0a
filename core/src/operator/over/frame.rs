//! One key's frame: a queue of states, whose total costs a few merges however long it is.
//!
//! An aggregator cannot subtract. So the queue has two parts. A row of the *older* part holds the merge
//! of itself and all later rows of that part, and a row of the *newer* part only its own state. The
//! frame's total is the first older row's state, merged with the total of the newer part. When a row
//! of the newer part has to leave, all that are left become the older part, which happens to each once.
//!
//! Rows leave only as others come, so the order of merges is the same however rows are batched, and so
//! is the rounding of a sum of floats.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::aggregate::{FrameColumns, FrameValue, FrameValues, ValueCopies};
use crate::error::Result;
use crate::record::Data;
use crate::state::{At, BySerde, Collection, Items, Pages, StateMap, Visit, heap_of, room_of};

/// A row in a frame. Its place is its time, or in a frame of rows its number.
type Queued<S> = At<i64, (S, Vec<FrameValue>)>;

/// What is kept for a key, with the merged states `S`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct KeptFrame<S: Send + 'static> {
    /// How many rows the key has had.
    count: u64,
    queue: Collection<Queued<S>>,
    /// How many rows the older part has.
    older: usize,
    /// The total of the newer part.
    newer: S,
    values: Vec<Collection<ValueCopies>>,
}

impl<S: Data + Default> KeptFrame<S> {
    pub fn table() -> StateMap<Self> {
        let heap = |kept: &Self| {
            let values = kept.values.iter().map(Collection::heap).sum::<usize>();
            kept.queue.heap() + heap_of(&kept.newer) + room_of(&kept.values) + values
        };
        StateMap::with_codec(Arc::new(BySerde::<Self> {
            rows: |kept| kept.queue.len().max(1),
            heap,
        }))
    }
}

/// The pages of the frames of all keys.
pub(super) struct FramePages<S: Data> {
    pub queue: Pages<Collection<Queued<S>>>,
    pub values: Pages<Collection<ValueCopies>>,
}

impl<S: Data> FramePages<S> {
    pub fn new() -> Self {
        Self { queue: Collection::pages(), values: Collection::pages() }
    }
}

/// A key's frame, with all that it takes to change it.
pub(super) struct KeyFrame<'a, S: Data> {
    count: &'a mut u64,
    queue: Items<'a, Queued<S>>,
    older: &'a mut usize,
    newer: &'a mut S,
    pub values: FrameValues<'a>,
}

impl<'a, S: Data + Default> KeyFrame<'a, S> {
    pub fn new(
        (key, kept): (&'a [u8], &'a mut KeptFrame<S>),
        pages: &'a mut FramePages<S>,
    ) -> Self {
        let KeptFrame { count, queue, older, newer, values } = kept;
        let queue = Items { key, root: queue, pages: &mut pages.queue };
        let values =
            FrameValues { key, columns: values, pages: &mut pages.values, added: Vec::new() };
        Self { count, queue, older, newer, values }
    }

    /// The number of the next row.
    pub fn next_number(&self) -> u64 {
        *self.count
    }

    /// Adds a row. One without a place never leaves.
    #[inline]
    pub fn add<V>(
        &mut self,
        columns: &impl FrameColumns<V, State = S>,
        row: &V,
        place: Option<i64>,
    ) -> Result<()> {
        let state = columns.state_of(row, *self.count, &mut self.values)?;
        let values = std::mem::take(&mut self.values.added);
        *self.count += 1;
        if let Some(place) = place {
            self.queue.insert(At { place, value: (state.clone(), values) })?;
        }
        columns.merge(self.newer, state)
    }

    /// Has the rows before a place leave.
    #[inline]
    pub fn start_at<V>(
        &mut self,
        columns: &impl FrameColumns<V, State = S>,
        start: i64,
    ) -> Result<()> {
        let mut left = 0;
        let leave = |At { value: (_, values), .. }: Queued<S>| {
            left += 1;
            values.into_iter().try_for_each(|value| self.values.remove(value))
        };
        self.queue.remove_while(|_| false, |row| row.place < start, leave)?;
        if left <= *self.older {
            *self.older -= left;
            return Ok(());
        }
        self.make_all_older(columns)
    }

    /// Every row must be of the newer part.
    fn make_all_older<V>(&mut self, columns: &impl FrameColumns<V, State = S>) -> Result<()> {
        let mut states = Vec::with_capacity(self.queue.root.len());
        self.queue.scan(
            |_| false,
            |At { value: (state, _), .. }| {
                states.push(std::mem::take(state));
                Ok(Visit::Next)
            },
        )?;
        for at in (1..states.len()).rev() {
            let later = states[at].clone();
            columns.merge(&mut states[at - 1], later)?;
        }
        (*self.older, *self.newer) = (states.len(), S::default());
        let mut states = states.into_iter();
        self.queue.scan(
            |_| false,
            |At { value: (state, _), .. }| {
                *state = states.next().expect("the queue has not changed");
                Ok(Visit::Changed)
            },
        )
    }

    #[inline]
    pub fn total<V>(&mut self, columns: &impl FrameColumns<V, State = S>) -> Result<S> {
        if *self.older == 0 {
            return Ok(self.newer.clone());
        }
        let first = self.queue.first(|_| false, |At { value: (state, _), .. }| state.clone())?;
        let mut total = first.expect("the older part has a row");
        columns.merge(&mut total, self.newer.clone()).map(|()| total)
    }

    /// Removes its pages.
    pub fn clear(&mut self) -> Result<()> {
        self.queue.clear()?;
        self.values.clear()
    }
}
