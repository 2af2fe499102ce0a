//! The half of an aggregate that holds the state: for each key, its panes in order of time.
//!
//! Windows that end by the previous watermark have been emitted and are never looked at again, so
//! no group needs to remember which of its windows are done.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{Closing, Operator, Pane, Setup, StepContext};
use crate::aggregate::{Columns, split_saved};
use crate::chunk::{Chunk, KeyRef, KeyedRows, Origin, Rows, Stamp};
use crate::codec::{Cursor, hash_key, put_bytes, put_signed, worker_of};
use crate::error::Result;
use crate::shape::OutputMode;
use crate::state::{Codec, Id, NEVER, StateMap, Table};
use crate::window::Layout;

type Span = (i64, i64);

/// Each pane has a flag that says whether it received a row in this batch.
type Group<S> = SmallVec<[(Pane<S>, bool); 1]>;

struct ByName<V, G, C>(Arc<C>, PhantomData<fn(V, G)>);

impl<V, G, C: Columns<V, G>> Codec<Group<C::State>> for ByName<V, G, C> {
    fn encode(&self, group: &Group<C::State>, out: &mut Vec<u8>) -> Result<()> {
        let mut saved = Vec::new();
        for (Pane((start, end), state), _) in group {
            saved.clear();
            self.0.save(state, &mut saved)?;
            put_pane(out, (*start, *end), &saved);
        }
        Ok(())
    }

    fn rows(&self, group: &Group<C::State>) -> usize {
        group.len()
    }

    fn decode(&self, bytes: &[u8]) -> Result<Group<C::State>> {
        saved_panes(bytes, |span, columns| Ok((Pane(span, self.0.load(columns)?), false)))
    }
}

#[inline]
fn put_pane(out: &mut Vec<u8>, (start, end): Span, columns: &[u8]) {
    put_signed(out, start);
    put_signed(out, end - start);
    put_bytes(out, columns);
}

/// A saved group in which each aggregate that is in `renames` has its new name, or is left out if it has none.
pub fn with_aggregates_renamed(
    group: &[u8],
    renames: &BTreeMap<String, Option<String>>,
) -> Result<Vec<u8>> {
    let panes: Vec<_> = saved_panes(group, |span, columns| {
        let mut kept = Vec::new();
        for (name, state) in columns {
            if let Some(name) = renames.get(*name).map_or(Some(*name), Option::as_deref) {
                put_bytes(&mut kept, name.as_bytes());
                kept.extend_from_slice(state);
            }
        }
        Ok((span, kept))
    })?;
    let mut out = Vec::new();
    panes.iter().for_each(|(span, kept)| put_pane(&mut out, *span, kept));
    Ok(out)
}

/// What `pane` makes of each pane of a saved group, given its aggregates' names and states.
pub(super) fn saved_panes<T, All: Default + Extend<T>>(
    bytes: &[u8],
    pane: impl Fn(Span, &[(&str, &[u8])]) -> Result<T>,
) -> Result<All> {
    let (mut input, mut all) = (Cursor::new(bytes), All::default());
    while !input.rest().is_empty() {
        let start = input.signed()?;
        let span = (start, start.saturating_add(input.signed()?));
        all.extend([pane(span, &split_saved(input.bytes()?)?)?]);
    }
    Ok(all)
}

/// Makes the output rows of one key and window.
struct Results<V, G, C, F> {
    columns: Arc<C>,
    layout: Layout,
    rows: Arc<F>,
    types: PhantomData<fn(V, G)>,
}

pub(crate) struct Aggregate<V, G, C: Columns<V, G>, F, U> {
    results: Results<V, G, C, F>,
    /// The modes that it is written in, all from the one state.
    appends: bool,
    updates: bool,
    completes: bool,
    /// See [`Setup::owes_updates`].
    owes_updates: bool,
    groups: StateMap<Group<C::State>>,
    touched: Vec<Id>,
    /// While all groups are being emitted in some mode, how far the spilled ones have been.
    scanned: Option<(OutputMode, usize)>,
    /// This worker owns the one group of an aggregate with no key and no window.
    owns_whole: bool,
    output: PhantomData<fn() -> U>,
}

impl<V: 'static, G: 'static, C: Columns<V, G>, F, U> Aggregate<V, G, C, F, U> {
    pub fn new(columns: Arc<C>, layout: Layout, whole: bool, rows: Arc<F>, setup: &Setup) -> Self {
        Self {
            groups: StateMap::with_codec(Arc::new(ByName(columns.clone(), PhantomData))),
            results: Results { columns, layout, rows, types: PhantomData },
            appends: setup.modes.contains(&OutputMode::Append),
            updates: setup.modes.contains(&OutputMode::Update),
            completes: setup.modes.contains(&OutputMode::Complete),
            owes_updates: setup.owes_updates,
            touched: Vec::new(),
            scanned: None,
            owns_whole: whole && worker_of(KeyRef::new(&[]).hash, setup.workers) == setup.worker,
            output: PhantomData,
        }
    }

    fn add(&mut self, key: KeyRef<'_>, pane: Pane<C::State>, previous: i64) -> Result<()> {
        let Results { columns, layout, .. } = &self.results;
        let id = self.groups.find_or_insert(key, Group::new);
        let (_, group) = self.groups.edit(id);
        let updating = self.updates;
        if updating && !group.iter().rev().any(|(_, touched)| *touched) {
            self.touched.push(id);
        }
        let Pane(mut span, mut state) = pane;
        let sessions = matches!(layout, Layout::Sessions);
        let is_before = |(Pane(other, _), _): &(Pane<_>, _)| {
            if sessions { other.1 < span.0 } else { other.0 < span.0 }
        };
        // Rows come roughly in order, so their place is mostly at the end.
        let at = match &group[..] {
            [.., last] if is_before(last) => group.len(),
            [.., earlier, _] if !is_before(earlier) => group.partition_point(is_before),
            _ => group.len().saturating_sub(1),
        };
        let joins =
            |other: Span, span: Span| if sessions { other.0 <= span.1 } else { other == span };
        if group.get(at).is_some_and(|(Pane(other, _), _)| joins(*other, span)) {
            while sessions && group.get(at + 1).is_some_and(|(pane, _)| joins(pane.0, span)) {
                let (Pane(bridged, other), _) = group.remove(at + 1);
                span.1 = span.1.max(bridged.1);
                columns.merge(&mut state, other)?;
            }
            let (Pane(into_span, into), touched) = &mut group[at];
            *into_span = (span.0.min(into_span.0), span.1.max(into_span.1));
            *touched = updating;
            columns.merge(into, state)?;
        } else {
            group.insert(at, (Pane(span, state), updating));
        }
        if at == 0 && !self.completes {
            let due = self.results.next_end(group[0].0.0, previous);
            self.groups.set_due(id, due.unwrap_or(NEVER));
        }
        Ok(())
    }

    /// Emits and forgets the windows of these groups that the watermark has closed.
    fn close_windows(&mut self, due: Vec<Id>, cx: &mut StepContext) -> Result<()>
    where
        F: Fn(&[u8], Span, C::Output, &mut dyn FnMut(U)) -> Result<()>,
        U: Clone + Send + 'static,
    {
        let (results, watermark, mut out) = (&self.results, cx.watermark, Vec::new());
        cx.mode = Some(OutputMode::Append);
        for id in due {
            if self.appends {
                results.emit(self.groups.get(id), false, (cx.previous, watermark), &mut out, cx)?;
            }
            let open = |(pane, _): &(Pane<_>, _)| results.next_end(pane.0, watermark);
            let (_, group) = self.groups.get(id);
            match group.iter().enumerate().find_map(|(at, pane)| Some((at, open(pane)?))) {
                Some((first_open, due)) => {
                    self.groups.edit(id).1.drain(..first_open);
                    self.groups.set_due(id, due);
                }
                None => drop(self.groups.remove(id)),
            }
        }
        cx.emit_rows(out);
        Ok(())
    }
}

/// The ends of the windows that a whole result in `mode` has, as [`Results::emit`] takes them.
fn all_windows(mode: OutputMode, cx: &StepContext) -> Span {
    (if mode == OutputMode::Complete { i64::MIN } else { cx.previous }, i64::MAX)
}

impl<V, G, C: Columns<V, G>, F> Results<V, G, C, F> {
    /// The first window that holds the pane over `span` and ends after `after`.
    fn window_after(&self, span: Span, after: i64) -> Option<Span> {
        match &self.layout {
            Layout::Grid(grid) => grid.window_after(span, after),
            Layout::Sessions | Layout::AllTime => (span.1 > after).then_some(span),
        }
    }

    fn next_end(&self, span: Span, after: i64) -> Option<i64> {
        let windowed = !matches!(self.layout, Layout::AllTime);
        self.window_after(span, after).filter(|_| windowed).map(|(_, end)| end)
    }

    /// Emits each window that ends in `(after, through]` and holds a wanted pane.
    fn emit<U: Clone + Send + 'static>(
        &self,
        (key, group): (&[u8], &Group<C::State>),
        only_touched: bool,
        (mut after, through): (i64, i64),
        out: &mut Rows<U>,
        cx: &mut StepContext,
    ) -> Result<()>
    where
        F: Fn(&[u8], Span, C::Output, &mut dyn FnMut(U)) -> Result<()>,
    {
        let windowed = !matches!(self.layout, Layout::AllTime);
        if !windowed {
            after = i64::MIN;
        }
        for (Pane(span, _), _) in group.iter().filter(|(_, touched)| *touched || !only_touched) {
            while let Some(window) = self.window_after(*span, after) {
                if window.1 > through {
                    return Ok(());
                }
                after = window.1;
                let first = group.partition_point(|(pane, _)| pane.0.0 < window.0);
                let last = group.partition_point(|(pane, _)| pane.0.1 <= window.1);
                let output = self.finish(&group[first..last])?;
                let time = if windowed { window.1 - 1 } else { cx.previous };
                let stamp = Stamp { time, origin: Origin::made(hash_key(key)) };
                (self.rows)(key, window, output, &mut |row| cx.emit_row(out, stamp, row))?;
            }
        }
        Ok(())
    }

    fn finish(&self, panes: &[(Pane<C::State>, bool)]) -> Result<C::Output> {
        if let [(Pane(_, only), _)] = panes {
            return self.columns.finish(only);
        }
        let mut all = C::State::default();
        panes.iter().try_for_each(|(pane, _)| self.columns.merge(&mut all, pane.1.clone()))?;
        self.columns.finish(&all)
    }
}

impl<V: 'static, G: 'static, C, F, U> Operator for Aggregate<V, G, C, F, U>
where
    C: Columns<V, G>,
    F: Fn(&[u8], Span, C::Output, &mut dyn FnMut(U)) -> Result<()>,
    U: Clone + Send + 'static,
{
    fn push(&mut self, _: usize, chunk: Chunk, cx: &mut StepContext) -> Result<()> {
        let chunk = chunk.take::<KeyedRows<Pane<C::State>>>();
        self.groups.fetch(&chunk)?;
        let mut rows = chunk.rows.into_iter();
        while let Some((key, _, pane)) = self.groups.next_row(&mut rows) {
            self.add(key.of(&chunk.keys), pane, cx.previous)?;
        }
        Ok(())
    }

    fn close(&mut self, closing: &Closing, cx: &mut StepContext) -> Result<()> {
        if !closing.ends_batch {
            return Ok(());
        }
        if self.owns_whole && (closing.had_input || self.completes) {
            let whole = KeyRef::new(&[]);
            self.groups.fetch_keys([whole])?;
            if closing.had_input || self.groups.find(whole).is_none() {
                self.add(whole, Pane((0, 0), C::State::default()), cx.previous)?;
            }
        }
        let (results, mut out) = (&self.results, Vec::new());
        // Only an aggregate over windows owes updates, and that shares no state with complete mode.
        let owes_updates = std::mem::take(&mut self.owes_updates);
        let in_full = if owes_updates {
            Some(OutputMode::Update)
        } else {
            self.completes.then_some(OutputMode::Complete)
        };
        if let Some(mode) = in_full {
            cx.mode = Some(mode);
            for id in self.groups.ids() {
                results.emit(self.groups.get(id), false, all_windows(mode, cx), &mut out, cx)?;
            }
            cx.emit_rows(std::mem::take(&mut out));
            self.scanned = Some((mode, 0));
        }
        cx.mode = Some(OutputMode::Update);
        for id in self.touched.drain(..) {
            if !owes_updates {
                results.emit(self.groups.get(id), true, (cx.previous, i64::MAX), &mut out, cx)?;
            }
            self.groups.edit(id).1.iter_mut().for_each(|(_, touched)| *touched = false);
        }
        cx.emit_rows(out);
        let due = self.groups.take_due(cx.watermark);
        self.close_windows(due, cx)
    }

    fn close_further(&mut self, cx: &mut StepContext) -> Result<bool> {
        if let Some((mode, from)) = self.scanned {
            let (windows, mut out) = (all_windows(mode, cx), Vec::new());
            cx.mode = Some(mode);
            let next = self.groups.scan_spilled(from, |key, group| {
                self.results.emit((key, group), false, windows, &mut out, cx)
            })?;
            self.scanned = next.map(|from| (mode, from));
            cx.emit_rows(out);
            return Ok(true);
        }
        let Some(due) = self.groups.take_spilled_due(cx.watermark)? else { return Ok(false) };
        self.close_windows(due, cx).map(|()| true)
    }

    fn tables(&mut self) -> Vec<(&'static str, &mut dyn Table)> {
        vec![("groups", &mut self.groups)]
    }
}
