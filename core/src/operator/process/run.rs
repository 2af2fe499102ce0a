//! The operator that calls a [`Process`]: rows in source order, then `after_rows`, then the timers
//! of the watermark, and then those of the clock.
//!
//! A batch of a backlog spans more time than a timer is set for. So that it gives what the same
//! rows would have given one by one, a key's timers also fire before any row that shows them to be due.
//! Where unread input is earlier than that row, the row [waits](super::ahead).

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::ahead::{RowsAhead, Waiting};
use super::kept::{Kept, KeptPages, KeyState, Timeline};
use super::processor::{Context, Process, Timer};
use super::timers::Timers;
use crate::chunk::{CHUNK_ROWS, Chunk, KeyRef, KeyedRows, Origin, Rows, Stamp};
use crate::error::{BoxError, Error, ErrorKind, Result};
use crate::operator::route::InOrder;
use crate::operator::time_buffer::released;
use crate::operator::{Closing, NamedTable, Operator, StepContext};
use crate::state::{BySerde, Found, Id, NEVER, Notes, StateMap, Visit};
use crate::time::{Boundaries, Timestamp};

/// The table of what is kept for each key.
pub(in crate::operator) const KEYS: &str = "keys";

/// When a processor gets a row.
enum Turn {
    /// Now, once its key's event-time timers before this time have fired.
    AfterTimersBefore(i64),
    /// When the unread input has caught up with it.
    Later,
}

/// A tick that ends its keys' rows: those that have waited are given, and `after_rows` is called.
#[derive(Clone, Copy)]
struct Ending {
    /// The rows that are given would have moved the watermark no further than this.
    hold: i64,
    ends_batch: bool,
}

pub(crate) struct RunProcess<P: Process> {
    process: Arc<P>,
    /// See [`Node::delay_in_source_order`](crate::plan::Node::delay_in_source_order).
    delay: Option<i64>,
    boundaries: Boundaries,
    waiting: InOrder<P::In>,
    ahead: RowsAhead<P::In>,
    /// A key is due when the watermark passes its first event-time timer or its expiry.
    pub(super) keys: StateMap<Kept<P::State>>,
    pages: KeptPages,
    /// An entry has one due time, so the keys that are due by the clock are listed again here.
    clock: StateMap<()>,
    /// The keys that had rows in this batch, with their greatest time and last origin.
    touched: HashMap<Id, Stamp>,
    /// The same time and origin, for the rows before a spill within the batch.
    noted: Notes<(i64, u64)>,
    /// What is to be done before the timers of the closing tick fire.
    ending: Option<Ending>,
    pub(super) out: Rows<P::Out>,
    /// The watermark of the tick that is closing.
    watermark: i64,
    /// The clock's time for that tick.
    now: i64,
    is_in_time_order: bool,
}

impl<P: Process> RunProcess<P> {
    pub fn new(process: Arc<P>, delay: Option<i64>, boundaries: Boundaries) -> Self {
        Self {
            process,
            delay,
            boundaries,
            waiting: InOrder::default(),
            ahead: RowsAhead::new(delay.unwrap_or(0)),
            keys: StateMap::with_codec(Arc::new(BySerde { rows: |_| 1, heap: Kept::heap })),
            pages: KeptPages::new(),
            clock: StateMap::default(),
            touched: HashMap::new(),
            noted: Notes::default(),
            ending: None,
            out: Vec::new(),
            watermark: i64::MIN,
            now: i64::MIN,
            is_in_time_order: false,
        }
    }

    /// Has each call see its own time as the watermark, and what a timer emits follow the rows of its time.
    pub(super) fn in_time_order(self) -> Self {
        Self { is_in_time_order: true, ..self }
    }

    /// A key's state, which will be saved.
    pub(super) fn edit(&mut self, id: Id) -> KeyState<'_, P::State> {
        let (key, kept) = self.keys.edit(id);
        KeyState { key, kept, pages: &mut self.pages }
    }

    pub(super) fn call(
        &mut self,
        id: Id,
        stamp: Stamp,
        call: impl FnOnce(&P, &mut Context<'_, P>) -> Result<(), BoxError>,
    ) -> Result<()> {
        let (key, kept) = self.keys.edit(id);
        let mut cx = Context {
            state: KeyState { key, kept, pages: &mut self.pages },
            key: OnceCell::new(),
            stamp,
            watermark: if self.is_in_time_order { stamp.time } else { self.watermark },
            now: self.now,
            out: RefCell::new(&mut self.out),
        };
        let outcome = call(&self.process, &mut cx);
        drop(cx);
        self.pages.check()?;
        outcome.map_err(|error| Error::wrap(ErrorKind::User, error))
    }

    pub(super) fn emit_if_full(&mut self, cx: &mut StepContext) {
        if self.out.len() >= CHUNK_ROWS {
            cx.emit_rows(std::mem::take(&mut self.out));
        }
    }

    /// Makes the key due at its next timers, or drops it if nothing is kept for it.
    pub(super) fn reschedule(&mut self, id: Id) -> Result<()> {
        let mut state = self.edit(id);
        let is_empty = state.drop_empty();
        let by_watermark = state.next_due(Timeline::Watermark)?;
        let by_clock = state.next_due(Timeline::Clock)?.filter(|_| !is_empty);
        let key = KeyRef::new(self.keys.key(id));
        match (by_clock, self.clock.find(key)?) {
            (Some(due), found) => {
                let entry = found.unwrap_or_else(|| self.clock.insert(key, ()));
                self.clock.set_due(entry, due);
            }
            (None, Some(entry)) => self.clock.remove(entry),
            (None, None) => {}
        }
        if is_empty {
            self.keys.remove(id);
        } else {
            // A timer fires once the watermark is past it, since a row at its time may still come.
            self.keys.set_due(id, by_watermark.map_or(NEVER, |time| time.saturating_add(1)));
        }
        Ok(())
    }

    /// Fires a key's timers up to `through`, in order, unless its expiry comes first.
    ///
    /// A timer that a timer sets fires in the same pass only if it is later, and under a drain
    /// not at all, so that a repeating timer cannot hold the query for ever.
    ///
    /// What timers emit `before` a row takes that row's origin, and so stays before what it emits.
    pub(super) fn fire(
        &mut self,
        id: Id,
        (timeline, through): (Timeline, i64),
        before: Option<Origin>,
        previous: i64,
    ) -> Result<()> {
        let nth = if self.is_in_time_order { u32::MAX } else { 0 };
        let origin =
            before.unwrap_or_else(|| released(KeyRef::new(self.keys.key(id)), 0, nth).origin);
        let is_drain = through >= NEVER - 1;
        let mut set_before_drain = BTreeSet::new();
        if is_drain {
            self.edit(id).timers(timeline).scan(
                |_| false,
                |time| {
                    set_before_drain.insert(*time);
                    Ok(Visit::Next)
                },
            )?;
        }
        let mut from = i64::MIN;
        loop {
            let mut state = self.edit(id);
            let expiry = state.expiry(timeline).filter(|expiry| *expiry <= through);
            let next = state.timers(timeline).first(|time| *time < from, |time| *time)?;
            let Some(time) = next.filter(|time| *time <= expiry.unwrap_or(through)) else {
                return match expiry {
                    Some(_) => state.clear(),
                    None if is_drain => state.timers(timeline).clear(),
                    None => Ok(()),
                };
            };
            state.timers(timeline).remove(&time)?;
            from = time.saturating_add(1);
            if !is_drain || set_before_drain.remove(&time) {
                let by_clock = timeline == Timeline::Clock;
                // What the clock fires is dated at the watermark, so as not to be late. Where there
                // is none, nothing can be late.
                let at =
                    if by_clock && previous != i64::MIN { previous } else { time.max(previous) };
                let stamp = Stamp { time: at, origin };
                let timer = Timer { time: Timestamp::from_micros(time), by_clock };
                self.call(id, stamp, |process, cx| process.on_timer(timer, cx))?;
            }
        }
    }

    /// A key that the clock has expired must be cleared before it gets another row.
    #[inline]
    pub(super) fn clear_if_expired(&mut self, id: Id, row: Origin, previous: i64) -> Result<()> {
        if self.keys.get(id).clock.expiry.is_some_and(|expiry| expiry <= self.now) {
            self.fire(id, (Timeline::Clock, self.now), Some(row), previous)?;
        }
        Ok(())
    }

    /// Says when a row's turn is, if its processor has event-time timers.
    fn turn_of(
        &mut self,
        (key, entry): (KeyRef<'_>, Option<Id>),
        stamp: Stamp,
        closing: &Closing,
        cx: &StepContext,
    ) -> Result<Turn> {
        let split = stamp.origin.place().map(|(split, _)| split);
        // A table is read under a watermark after all its rows, which says nothing until the end.
        // By then its made rows have all come, and they are given in order of time.
        let says_nothing = cx.watermark == i64::MAX && (split.is_some() || !closing.ends_batch);
        let watermark = if says_nothing { cx.previous } else { cx.watermark };
        let by_watermark = Turn::AfterTimersBefore(watermark.min(stamp.time));
        let Some(delay) = self.delay else { return Ok(by_watermark) };
        if self.ahead.keys.find(key)?.is_some() {
            return Ok(Turn::Later);
        }
        // Live, this row would have moved the watermark here. One from the future would not have.
        let shown = stamp.time.saturating_sub(delay);
        if shown <= watermark || stamp.time > cx.horizon {
            return Ok(by_watermark);
        }
        let place =
            split.and_then(|split| cx.holds.binary_search_by_key(&split, |(id, _)| *id).ok());
        let hold = place.map_or(watermark, |place| cx.holds[place].1.max(watermark));
        if shown <= hold {
            return Ok(Turn::AfterTimersBefore(shown));
        }
        // The next unread rows are the delay after the hold. This one may go before them if they are
        // within the delay of it, but not if that would take a timer past one of them.
        let next_timer = entry.map(|id| self.edit(id).next_due(Timeline::Watermark)).transpose()?;
        let passes_timer = next_timer.flatten().is_some_and(|timer| timer < shown);
        let waits = passes_timer || shown > hold.saturating_add(delay);
        Ok(if waits { Turn::Later } else { Turn::AfterTimersBefore(shown) })
    }

    /// Gives the processor a row. First the key's timers before `timers_before` fire, as if a batch
    /// had ended there.
    #[inline]
    fn take_row(
        &mut self,
        id: Id,
        (stamp, row): (Stamp, P::In),
        timers_before: i64,
        cx: &mut StepContext,
    ) -> Result<()> {
        let before = Some(stamp.origin);
        self.clear_if_expired(id, stamp.origin, cx.previous)?;
        if P::Timers::EVENT
            && self.edit(id).next_due(Timeline::Watermark)?.is_some_and(|next| next < timers_before)
        {
            self.recall(id)?;
            if let Some(last) = self.touched.remove(&id) {
                self.call(id, last, P::after_rows)?;
            }
            self.fire(id, (Timeline::Watermark, timers_before - 1), before, cx.previous)?;
        }
        let last = self.touched.entry(id).or_insert(stamp);
        *last = Stamp { time: last.time.max(stamp.time), ..stamp };
        self.call(id, stamp, |process, cx| process.on_row(row, cx))?;
        self.emit_if_full(cx);
        Ok(())
    }

    fn take_rows(
        &mut self,
        chunk: KeyedRows<P::In>,
        closing: &Closing,
        cx: &mut StepContext,
    ) -> Result<()> {
        let mut rows = self.keys.look_up(&chunk.keys, chunk.rows)?;
        while let Some(Found { key, entry, stamp, value }) = rows.next(&self.keys) {
            let key = key.of(&chunk.keys);
            let turn = match P::Timers::EVENT && self.boundaries.by_row_time {
                true => self.turn_of((key, entry), stamp, closing, cx)?,
                false => Turn::AfterTimersBefore(i64::MIN),
            };
            match turn {
                Turn::Later => self.ahead.add(key, (stamp, value), cx.epoch, cx.horizon)?,
                Turn::AfterTimersBefore(time) => {
                    let id = entry.unwrap_or_else(|| self.keys.insert(key, Kept::default()));
                    self.take_row(id, (stamp, value), time, cx)?;
                }
            }
        }
        Ok(())
    }

    /// Gives the processor those waiting rows of a key that would have moved the watermark no further
    /// than `hold`.
    fn take_waiting_of(&mut self, entry: Id, hold: i64, cx: &mut StepContext) -> Result<()> {
        let key = KeyRef::new(self.ahead.keys.key(entry));
        let id = self.keys.find(key)?.unwrap_or_else(|| self.keys.insert(key, Kept::default()));
        let (made, mut origin) = (Origin::made(key.hash), Origin::read(0, 0));
        while let rows = self.ahead.take_due(entry, hold)?
            && !rows.is_empty()
        {
            for Waiting { turn, time, read, row } in rows {
                // Sinks put a key's rows in order of origin, so that must not go back.
                let own = read.filter(|(epoch, _)| *epoch == cx.epoch);
                origin = origin.max(own.map_or(made, |(_, own)| own));
                let shown =
                    self.delay.map_or(i64::MIN, |delay| time.min(turn).saturating_sub(delay));
                self.take_row(id, (Stamp { time, origin }, row), shown, cx)?;
            }
        }
        // A key that got no row is not looked at again, and may have nothing to keep.
        self.recall(id)?;
        if self.touched.contains_key(&id) { Ok(()) } else { self.reschedule(id) }
    }

    /// Counts a key as touched again, if it has a note.
    #[inline]
    fn recall(&mut self, id: Id) -> Result<()> {
        if !self.noted.is_empty()
            && let Some((time, origin)) = self.noted.take(self.keys.key(id))?
        {
            let last = self.touched.entry(id).or_insert(Stamp { time, origin: Origin(origin) });
            last.time = last.time.max(time);
        }
        Ok(())
    }

    fn note_touched(&mut self) -> Result<()> {
        for (id, Stamp { time, origin }) in std::mem::take(&mut self.touched) {
            let merge = |old: &mut (i64, u64), _| *old = (old.0.max(time), origin.0);
            self.noted.add(self.keys.key(id), (time, origin.0), merge)?;
        }
        Ok(())
    }

    fn end_rows_of(&mut self, id: Id, last: Stamp, cx: &mut StepContext) -> Result<()> {
        self.call(id, last, P::after_rows)?;
        self.reschedule(id)?;
        self.emit_if_full(cx);
        Ok(())
    }

    /// Does some more of an [`Ending`]. The state may spill between two calls.
    fn end_further(
        &mut self,
        Ending { hold, ends_batch }: Ending,
        cx: &mut StepContext,
    ) -> Result<()> {
        if let Some(due) = self.ahead.keys.next_expired()? {
            return due.into_iter().try_for_each(|entry| self.take_waiting_of(entry, hold, cx));
        } else if !self.noted.is_empty() {
            // A key may be both noted and touched, and gets one call.
            self.note_touched()?;
            for (key, (time, origin)) in self.noted.take_some(&mut self.keys)? {
                let id =
                    self.keys.find(KeyRef::new(&key))?.expect("a key stays while it has a note");
                self.end_rows_of(id, Stamp { time, origin: Origin(origin) }, cx)?;
            }
            return Ok(());
        }
        for (id, last) in std::mem::take(&mut self.touched) {
            self.end_rows_of(id, last, cx)?;
        }
        self.ending = None;
        self.keys.start_expiry(self.watermark);
        if ends_batch {
            self.clock.start_expiry(self.now);
        }
        Ok(())
    }

    fn fire_by_clock(&mut self, entry: Id, previous: i64) -> Result<()> {
        let Some(id) = self.keys.find(KeyRef::new(self.clock.key(entry)))? else {
            self.clock.remove(entry);
            return Ok(());
        };
        self.fire(id, (Timeline::Clock, self.now), None, previous)?;
        self.reschedule(id)
    }
}

impl<P: Process> Operator for RunProcess<P> {
    fn push(&mut self, _: usize, chunk: Chunk, _: &mut StepContext) -> Result<()> {
        self.waiting.push(chunk);
        Ok(())
    }

    fn close(&mut self, closing: &Closing, cx: &mut StepContext) -> Result<()> {
        (self.watermark, self.now) = (cx.watermark, closing.now);
        for chunk in self.waiting.take() {
            self.take_rows(chunk, closing, cx)?;
            cx.emit_rows(std::mem::take(&mut self.out));
        }
        if closing.ends_batch || closing.evicts && cx.watermark > cx.previous {
            let hold = if closing.ends_batch { cx.hold_after_batch } else { i64::MIN };
            let hold = hold.max(cx.watermark);
            self.ahead.keys.start_expiry(hold);
            self.ending = Some(Ending { hold, ends_batch: closing.ends_batch });
        }
        Ok(())
    }

    fn close_further(&mut self, cx: &mut StepContext) -> Result<bool> {
        if let Some(ending) = self.ending {
            self.end_further(ending, cx)?;
        } else if let Some(due) = self.keys.next_expired()? {
            for id in due {
                self.fire(id, (Timeline::Watermark, self.watermark - 1), None, cx.previous)?;
                self.reschedule(id)?;
                self.emit_if_full(cx);
            }
        } else if let Some(due) = self.clock.next_expired()? {
            for entry in due {
                self.fire_by_clock(entry, cx.previous)?;
                self.emit_if_full(cx);
            }
        } else {
            return Ok(false);
        }
        cx.emit_rows(std::mem::take(&mut self.out));
        Ok(true)
    }

    fn start_from(&mut self, chunk: Chunk, now: i64) -> Result<()> {
        let KeyedRows { keys, rows } = chunk.take::<KeyedRows<(String, P::State)>>();
        let refused = |message| Err(Error::new(ErrorKind::Query, message));
        self.now = now;
        for (key, stamp, (shown, value)) in rows {
            if self.keys.find(key.of(&keys))?.is_some() {
                return refused(format!("the table has two rows with the key {shown}"));
            }
            let id =
                self.keys.insert(key.of(&keys), Kept { value: Some(value), ..Kept::default() });
            self.call(id, stamp, P::on_first_state)?;
            if !self.out.is_empty() {
                return refused(
                    "`on_first_state` cannot emit a row: set a timer that does".to_owned(),
                );
            }
            self.reschedule(id)?;
        }
        Ok(())
    }

    fn prepare_to_spill(&mut self, _: &mut StepContext) -> Result<()> {
        self.note_touched()
    }

    fn tables(&mut self) -> Vec<NamedTable<'_>> {
        let [ahead, ahead_pages] = self.ahead.tables();
        vec![
            ahead,
            ahead_pages,
            NamedTable::new(KEYS, &mut self.keys),
            NamedTable { by_clock: true, ..NamedTable::new("clock", &mut self.clock) },
            NamedTable::new("noted", &mut self.noted),
            NamedTable::new("maps", self.pages.maps.table()),
            NamedTable::new("lists", self.pages.lists.table()),
            NamedTable::new("timers", self.pages.timers.table()),
        ]
    }
}
