//! The half of an aggregate that runs before the exchange. It folds a tick's rows into one
//! partial state for each key and slice, so a hot key costs its owner almost nothing.

use std::marker::PhantomData;
use std::sync::Arc;

use hashbrown::HashTable;
use serde::{Deserialize, Serialize};

use crate::aggregate::{Arrival, Columns};
use crate::chunk::{CHUNK_ROWS, Chunk, KeyRef, KeyedRows, Stamp};
use crate::error::Result;
use crate::operator::route::{Outbound, emit_late};
use crate::operator::stateless::reject;
use crate::operator::{Closing, LateRows, Operator, Setup, StepContext};
use crate::shape::OutputMode;
use crate::window::{Gap, Layout, OfValue, Slice, Slicer, Span, Zone, ZoneSlicers, check_time};

/// Partials are sent on once there are this many, which keeps the table in the cache.
const MAX_PARTIALS: usize = 16 * 1024;

/// Where nearly every row has a key of its own, combining only costs time. So after a table in which
/// few rows were folded together, this many times as many rows are sent on one by one.
const PAUSE: usize = 15;

/// The state of some of a key's rows in one slice or session, or in all time. It is a tuple so that
/// no field names cross the network.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Partial<S>(pub Span, pub S);

/// How rows are divided by their time.
enum Cut<V> {
    AllTime,
    Slices(Slicer),
    Sessions(Gap<V>),
    Zones(ZoneSlicers, Zone<V>),
}

pub(crate) struct Combine<V, G, C: Columns<V, G>> {
    columns: Arc<C>,
    cut: Cut<V>,
    /// Complete mode keeps every window, so no row is too late for one.
    keeps_windows: bool,
    /// Rows can be taken back, so each goes on alone.
    takes_changes: bool,
    workers: usize,
    late: Option<LateRows<V>>,
    /// The hash of each partial's key and slice, and its place in `partials`. Of a key's sessions,
    /// only the newest is listed.
    index: HashTable<(u64, u32)>,
    partials: KeyedRows<Partial<C::State>>,
    /// How many rows the partials hold.
    folded: usize,
    /// How many more rows to send on without looking for a partial.
    pause: usize,
    groups: PhantomData<fn(G)>,
}

impl<V, G, C: Columns<V, G>> Combine<V, G, C> {
    pub fn new(
        columns: Arc<C>,
        (layout, of_value): (Layout, OfValue<V>),
        setup: &Setup,
        late: Option<LateRows<V>>,
    ) -> Self {
        let cut = match (layout, of_value) {
            (_, OfValue::Gap(gap)) => Cut::Sessions(gap),
            (_, OfValue::Zone(period, zone)) => Cut::Zones(ZoneSlicers::new(period), zone),
            (Layout::Grid(grid), _) => Cut::Slices(Slicer::new(grid)),
            _ => Cut::AllTime,
        };
        let (index, partials, folded, pause, groups) = Default::default();
        let Setup { takes_changes, workers, .. } = *setup;
        let keeps_windows = setup.modes.contains(&OutputMode::Complete);
        Self {
            columns,
            cut,
            keeps_windows,
            takes_changes,
            workers,
            late,
            index,
            partials,
            folded,
            pause,
            groups,
        }
    }

    /// The partial state that a row of `key` in `span` belongs to.
    #[inline]
    fn partial(&mut self, key: KeyRef<'_>, stamp: Stamp, span: Span) -> &mut C::State {
        let sessions = matches!(self.cut, Cut::Sessions(_));
        let slice = if sessions { 0 } else { span.start as u64 };
        let hash = key.hash ^ slice.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(32);
        let KeyedRows { keys, rows } = &self.partials;
        let found = self.index.find_mut(hash, |&(other, at)| {
            let (other_key, _, Partial(other_span, _)) = &rows[at as usize];
            other == hash
                && (sessions || other_span.start == span.start)
                && key.is(other_key.of(keys).bytes)
        });
        let next = rows.len() as u32;
        let touches = |(_, _, Partial(other, _)): &(_, _, Partial<_>)| span.touches(*other);
        let at = match found {
            Some((_, at)) if !sessions || touches(&rows[*at as usize]) => *at,
            Some((_, at)) => {
                *at = next;
                next
            }
            None => self.index.insert_unique(hash, (hash, next), |entry| entry.0).get().1,
        };
        if at == next {
            self.partials.push(Some(key), stamp, Partial(span, C::State::default()));
        }
        let (_, _, Partial(own, state)) = &mut self.partials.rows[at as usize];
        *own = own.cover(span);
        state
    }

    /// Sends a row's own state to each of its open windows. A window is a key of its own then.
    #[inline(never)]
    fn send_alone(
        &self,
        (key, stamp, value): (KeyRef<'_>, Stamp, &V),
        slice: Span,
        out: &mut Outbound<Partial<C::State>>,
        cx: &StepContext,
    ) -> Result<()> {
        // A deletion must make the very state that the insertion made, in whichever epoch it comes.
        let epoch = if stamp.origin.place().is_some() { cx.epoch } else { u64::MAX };
        let mut state = C::State::default();
        self.columns.add(&mut state, value, Arrival::new(epoch, stamp))?;
        let windows = match &self.cut {
            Cut::Slices(slicer) => slicer.grid.windows_after(slice, cx.previous).collect(),
            _ => vec![slice],
        };
        for window in windows {
            let key = window.after_key(key.bytes);
            out.push(Some(KeyRef::new(&key)), stamp, Partial(window, state.clone()));
        }
        Ok(())
    }

    fn flush(&mut self, cx: &mut StepContext) {
        let KeyedRows { keys, rows } = &mut self.partials;
        if rows.is_empty() {
            return;
        }
        let folded = std::mem::take(&mut self.folded);
        if rows.len() >= CHUNK_ROWS && 4 * rows.len() > 3 * folded {
            self.pause = PAUSE * folded;
        }
        let mut out = Outbound::new(self.workers, rows.len(), keys.len());
        rows.drain(..).for_each(|(key, stamp, partial)| out.push(key.get(keys), stamp, partial));
        out.send(cx);
        keys.clear();
        self.index.clear();
    }
}

impl<V: 'static, G, C: Columns<V, G>> Operator for Combine<V, G, C> {
    fn push(&mut self, _: usize, chunk: Chunk, cx: &mut StepContext) -> Result<()> {
        let KeyedRows { keys, rows } = chunk.take::<KeyedRows<V>>();
        let (columns, mut late) = (self.columns.clone(), Vec::new());
        let mut direct = (self.pause > 0 || self.takes_changes)
            .then(|| Outbound::new(self.workers, rows.len(), keys.len()));
        self.pause = self.pause.saturating_sub(rows.len());
        for (key, stamp, value) in rows {
            let (mut key, zoned_key) = (key.of(&keys), &mut None);
            // A row is late once the last of its windows has closed.
            let (span, closes) = match &mut self.cut {
                Cut::AllTime => (Span::NO_WINDOW, None),
                Cut::Slices(slicer) => match slicer.slice(stamp.time) {
                    Ok(Slice { span, last_end }) => {
                        (span, (!self.keeps_windows).then_some(last_end))
                    }
                    Err(error) => {
                        reject(stamp.origin, error.into(), cx);
                        continue;
                    }
                },
                Cut::Zones(slicers, zone) => match slicers.slice(zone(&value), stamp.time) {
                    Ok(Slice { span, .. }) => {
                        // A key's windows overlap if its rows name several zones, and its panes
                        // must not. So each window is a key of its own. Decoding ignores the end.
                        key = KeyRef::new(zoned_key.insert(span.after_key(key.bytes)));
                        (span, (!self.keeps_windows).then_some(span.end))
                    }
                    Err(error) => {
                        reject(stamp.origin, error.into(), cx);
                        continue;
                    }
                },
                Cut::Sessions(gap) => {
                    let end = stamp.time.saturating_add(gap(&value));
                    if let Err(error) = check_time(stamp.time).and(check_time(end)) {
                        reject(stamp.origin, error.into(), cx);
                        continue;
                    }
                    if end == stamp.time {
                        cx.counts.filtered += 1;
                        continue;
                    }
                    (Span { start: stamp.time, end }, Some(end))
                }
            };
            if closes.is_some_and(|end| end <= cx.previous) {
                late.push((stamp, value));
            } else if let Some(direct) = &mut direct {
                if self.takes_changes {
                    self.send_alone((key, stamp, &value), span, direct, cx)?;
                    continue;
                }
                let mut state = C::State::default();
                columns.add(&mut state, &value, Arrival::new(cx.epoch, stamp))?;
                direct.push(Some(key), stamp, Partial(span, state));
            } else {
                self.folded += 1;
                let state = self.partial(key, stamp, span);
                columns.add(state, &value, Arrival::new(cx.epoch, stamp))?;
            }
        }
        direct.into_iter().for_each(|direct| direct.send(cx));
        emit_late(late, self.late.as_ref(), cx);
        if self.partials.rows.len() >= MAX_PARTIALS {
            self.flush(cx);
        }
        Ok(())
    }

    fn close(&mut self, _: &Closing, cx: &mut StepContext) -> Result<()> {
        self.flush(cx);
        Ok(())
    }
}
