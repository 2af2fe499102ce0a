//! The half of an aggregate that holds the state: for each key, its panes in order of time.
//!
//! A key is due at the end of its first open window. Windows that end by the previous watermark
//! have been emitted and are never looked at again, so no key needs to remember which of its
//! windows are done.

use std::collections::HashMap;
use std::marker::PhantomData;
use std::sync::Arc;

use super::combine::Partial;
use super::leaders::Leaders;
use super::pane::{GROUPS, PANES, PARTS, Pane, PaneCodec};
use super::results::{MakeRows, Results};
use crate::aggregate::Columns;
use crate::chunk::{Chunk, KeyRef, KeyedRows};
use crate::codec::worker_of;
use crate::error::Result;
use crate::operator::{Closing, NamedTable, Operator, Setup, StepContext};
use crate::shape::OutputMode;
use crate::state::{Collection, Found, Id, Items, Notes, Pages, Scan, StateMap, Table, Visit};
use crate::window::{Layout, Span};

/// Each key's panes.
struct Groups<S: Send + 'static> {
    roots: StateMap<Collection<Pane<S>>>,
    pages: Pages<Collection<Pane<S>>>,
}

impl<S: Send + 'static> Groups<S> {
    /// A key's panes. See [`StateMap::edit_unsaved`] on saving what is changed.
    #[inline(always)]
    fn edit_unsaved(&mut self, id: Id) -> Items<'_, Pane<S>> {
        let (key, root) = self.roots.edit_unsaved(id);
        Items { key, root, pages: &mut self.pages }
    }

    /// A key's panes, which will be saved.
    #[inline(always)]
    fn edit(&mut self, id: Id) -> Items<'_, Pane<S>> {
        let (key, root) = self.roots.edit(id);
        Items { key, root, pages: &mut self.pages }
    }
}

/// The modes that an aggregate is written in, all from the one state.
struct Modes {
    append: bool,
    update: bool,
    complete: bool,
}

/// A pane that has got a row in this batch.
#[derive(Clone, Copy)]
struct Touched {
    group: Id,
    span: Span,
}

/// A pass over every key, under way.
#[derive(Clone, Copy)]
struct FullResult {
    mode: OutputMode,
    from: Scan,
}

pub(crate) struct Aggregate<V, G, C: Columns<V, G>, F, U> {
    groups: Groups<C::State>,
    results: Results<V, G, C, F, U>,
    modes: Modes,
    /// See [`Setup::owes_updates`].
    owes_updates: bool,
    /// Whether this worker owns the one group of an aggregate with no key and no window.
    owns_overall: bool,
    /// The number of this batch in the run, counted from 1.
    batch: u64,
    /// `None` if nothing needs to know: update mode does, leaders do, and aggregates that set values aside.
    touched: Option<Vec<Touched>>,
    /// The spans of the panes that were touched before a spill within this batch.
    noted: Notes<Vec<Span>>,
    /// Whether the batch has ended, and the noted keys are to be written.
    noted_are_due: bool,
    /// Whether a window that closes within the batch may have a noted update to write first.
    noted_may_close: bool,
    /// `None` unless complete mode needs only some keys.
    leaders: Option<Leaders<U>>,
    /// Whether they are yet to be written for the batch that has ended.
    leaders_are_due: bool,
    full_result: Option<FullResult>,
}

impl<V: 'static, G: 'static, C: Columns<V, G>, F: MakeRows<C::Output, U>, U: Clone + Send + 'static>
    Aggregate<V, G, C, F, U>
{
    pub fn new(
        columns: Arc<C>,
        layout: Layout,
        overall: bool,
        make_rows: Arc<F>,
        setup: &Setup,
    ) -> Self {
        let codec = Arc::new(PaneCodec::new(columns.clone()));
        let is_in = |mode| setup.modes.contains(&mode);
        let modes = Modes {
            append: is_in(OutputMode::Append),
            update: is_in(OutputMode::Update),
            complete: is_in(OutputMode::Complete),
        };
        let owner = worker_of(KeyRef::new(&[]).hash, setup.workers);
        Self {
            groups: Groups {
                roots: StateMap::with_codec(codec.clone()),
                pages: Pages::new(codec.clone()),
            },
            touched: (modes.update || columns.sets_aside() || setup.ranking.is_some())
                .then(Vec::new),
            noted: Notes::default(),
            noted_are_due: false,
            noted_may_close: false,
            leaders: setup.ranking.as_ref().map(|ranking| Leaders::new(ranking, setup)),
            leaders_are_due: false,
            results: Results {
                columns,
                layout,
                parts: Pages::new(codec),
                blocks: HashMap::new(),
                make_rows,
                out: Vec::new(),
                has_large_row: false,
                types: PhantomData,
            },
            modes,
            owes_updates: setup.owes_updates,
            owns_overall: overall && owner == setup.worker,
            batch: 1,
            full_result: None,
        }
    }

    /// Merges a partial state into the pane of its slice, or into the key's only pane.
    #[inline]
    fn add_to_slice(&mut self, id: Id, mut pane: Pane<C::State>, previous: i64) -> Result<()> {
        let Results { columns, layout, parts, .. } = &mut self.results;
        let (span, mut touched_before) = (pane.span, None);
        pane.touched_in = self.batch;
        let mut panes = self.groups.edit(id);
        let key = panes.key;
        panes.insert_or_merge(pane, |old, new| {
            touched_before = Some(std::mem::replace(&mut old.touched_in, new.touched_in));
            old.merge(key, &**columns, parts, new.state)
        })?;
        let is_new = touched_before.is_none();
        if is_new
            && !self.modes.complete
            && let Some(window) = layout.window_after(span, previous)
        {
            self.groups.roots.set_due_by(id, window.end);
        }
        if let Some(blocks) = self.results.blocks_of(self.groups.roots.key(id)) {
            blocks.forget_around(span);
        }
        self.note_touched(id, span, touched_before);
        Ok(())
    }

    /// Makes one session of a partial one and all the key's sessions that it touches.
    #[inline]
    fn add_to_session(&mut self, id: Id, mut new: Pane<C::State>) -> Result<()> {
        let Results { columns, parts, .. } = &mut self.results;
        let (due, mut panes) = (self.groups.roots.due(id), self.groups.edit(id));
        let (is_empty, mut span, mut touched_before) = (panes.root.is_empty(), new.span, None);
        new.touched_in = self.batch;
        // Mostly it is the key's first, or extends or follows the last. No earlier session is then touched.
        let was_first = match panes.root.own_last_mut() {
            Some(last) if last.span.start <= span.start && last.span.touches(span) => {
                let was_first = last.span.end == due;
                last.merge(panes.key, &**columns, parts, new.state)?;
                span = last.span.cover(span);
                last.span = span;
                touched_before = Some(std::mem::replace(&mut last.touched_in, new.touched_in));
                was_first
            }
            Some(last) if last.span.end < span.start => panes.insert(new).map(|()| false)?,
            None if is_empty => panes.insert(new).map(|()| false)?,
            _ => return self.merge_sessions(id, new),
        };
        self.note_session(id, span, was_first, touched_before);
        Ok(())
    }

    /// The general case of [`Self::add_to_session`].
    fn merge_sessions(&mut self, id: Id, new: Pane<C::State>) -> Result<()> {
        let Results { columns, parts, .. } = &mut self.results;
        let (due, mut panes) = (self.groups.roots.due(id), self.groups.edit(id));
        let (key, span) = (panes.key, new.span);
        // The earliest session takes in the others, so that it can keep its parts.
        let mut earliest = None::<Pane<_>>;
        let mut was_first = false;
        let join = |mut other: Pane<_>| {
            was_first |= other.span.end == due;
            other.load_parts(key, &**columns, parts)?;
            match &mut earliest {
                Some(session) => {
                    session.span = session.span.cover(other.span);
                    columns.merge(&mut session.state, other.into_state(key, parts)?)?;
                }
                None => earliest = Some(other),
            }
            Ok(())
        };
        panes.remove_while(|end| *end < span.start, |other| other.span.touches(span), join)?;
        let touched_before = earliest.as_ref().map(|session| session.touched_in);
        let mut session = match earliest {
            Some(mut session) => {
                session.span = session.span.cover(span);
                columns.merge(&mut session.state, new.state)?;
                session
            }
            None => new,
        };
        session.touched_in = self.batch;
        let span = session.span;
        panes.insert(session)?;
        self.note_session(id, span, was_first, touched_before);
        Ok(())
    }

    /// Notes a session that has got a row. `was_first` says that the key was due at its old end.
    #[inline]
    fn note_session(&mut self, id: Id, span: Span, was_first: bool, touched_before: Option<u64>) {
        if !self.modes.complete && (was_first || span.end < self.groups.roots.due(id)) {
            self.groups.roots.set_due(id, span.end);
        }
        self.note_touched(id, span, touched_before);
    }

    #[inline]
    fn note_touched(&mut self, group: Id, span: Span, touched_before: Option<u64>) {
        if let Some(touched) = self.touched.as_mut().filter(|_| touched_before != Some(self.batch))
        {
            touched.push(Touched { group, span });
        }
    }

    /// Makes the group of an aggregate over all rows exist, and counts it as changed by any input.
    fn touch_overall(&mut self, had_input: bool, previous: i64) -> Result<()> {
        let key = KeyRef::new(&[]);
        let id = match self.groups.roots.find(key)? {
            Some(_) if !had_input => return Ok(()),
            Some(id) => id,
            None => self.groups.roots.insert(key, Collection::default()),
        };
        self.add_to_slice(id, Pane::new(Span::NO_WINDOW, C::State::default()), previous)
    }

    /// Emits each open window that holds a touched pane and ends by `last_end`, once.
    fn emit_updates(
        &mut self,
        touched: &mut [Touched],
        last_end: i64,
        cx: &mut StepContext,
    ) -> Result<()> {
        cx.mode = Some(OutputMode::Update);
        if !self.results.layout.has_windows() {
            for Touched { group, span } in touched {
                self.results.emit(&mut self.groups.edit_unsaved(*group), *span, cx)?;
            }
            return Ok(());
        }
        sort_by_group_and_time(touched);
        for of_group in touched.chunk_by(|a, b| a.group == b.group) {
            let (mut panes, mut after) = (self.groups.edit_unsaved(of_group[0].group), cx.previous);
            for Touched { span, .. } in of_group {
                while let Some(window) = self.results.layout.window_after(*span, after)
                    && window.end <= last_end
                {
                    self.results.emit(&mut panes, window, cx)?;
                    after = window.end;
                }
            }
        }
        Ok(())
    }

    /// Sets values aside in the touched panes, but for those that are about to go anyway.
    fn set_aside(&mut self, touched: &[Touched], watermark: i64) -> Result<()> {
        let Results { columns, layout, parts, .. } = &mut self.results;
        for &Touched { group, span } in touched {
            let (mut panes, mut is_first) = (self.groups.edit(group), true);
            let key = panes.key;
            // A session may have grown since. It is still the first pane from that end on.
            panes.scan(
                |end| *end < span.end,
                |pane| {
                    let closes = !self.modes.complete && layout.is_closed(pane.span.end, watermark);
                    if !std::mem::take(&mut is_first) || closes {
                        return Ok(Visit::Stop);
                    }
                    pane.set_aside(key, &**columns, parts).map(|()| Visit::Changed)
                },
            )?;
        }
        Ok(())
    }

    /// Prepares to close windows before the batch has ended. A window's update is still written only
    /// once in the batch: now if it closes, and else at the end.
    fn start_eviction_within_batch(&mut self, cx: &mut StepContext) -> Result<()> {
        if self.groups.roots.next_due().is_none_or(|due| due > cx.watermark) {
            return Ok(());
        }
        // No pane that goes may stay listed, since its key's id can be given to another.
        self.noted_may_close = !self.noted.is_empty();
        if self.noted_may_close {
            self.note_touched_by_key(cx.watermark)?;
        } else if let Some(mut touched) = self.touched.take() {
            if self.modes.update {
                self.emit_updates(&mut touched, cx.watermark, cx)?;
                self.results.flush(cx);
                touched.retain(|pane| !self.results.layout.is_closed(pane.span.end, cx.watermark));
            } else {
                self.set_aside(&touched, cx.watermark)?;
                touched.clear();
                self.batch += 1;
            }
            self.touched = Some(touched);
        }
        self.groups.roots.start_expiry(cx.watermark);
        Ok(())
    }

    /// Moves what the batch's end needs of the touched panes to the notes, which hold no ids.
    fn note_touched_by_key(&mut self, watermark: i64) -> Result<()> {
        let Some(mut touched) = self.touched.as_mut().map(std::mem::take) else { return Ok(()) };
        if self.results.columns.sets_aside() {
            self.set_aside(&touched, watermark)?;
        }
        // A pane's next row lists it again.
        self.batch += 1;
        let writes_updates = self.modes.update && !self.owes_updates;
        if !writes_updates && !self.leaders.as_ref().is_some_and(Leaders::has_ranked_all) {
            return Ok(());
        }
        sort_by_group_and_time(&mut touched);
        for of_group in touched.chunk_by(|a, b| a.group == b.group) {
            let spans = of_group.iter().map(|touched| touched.span).collect();
            self.noted.add(self.groups.roots.key(of_group[0].group), spans, |spans, more| {
                spans.extend(more);
                spans.sort_by_key(|span| span.end);
                spans.dedup();
            })?;
        }
        Ok(())
    }

    /// Ranks the keys of these panes anew.
    fn rank_touched(&mut self, touched: &mut [Touched], cx: &mut StepContext) -> Result<()> {
        let Some(leaders) = self.leaders.as_mut().filter(|leaders| leaders.has_ranked_all()) else {
            return Ok(());
        };
        sort_by_group_and_time(touched);
        for of_group in touched.chunk_by(|a, b| a.group == b.group) {
            let mut panes = self.groups.edit_unsaved(of_group[0].group);
            let key = panes.key;
            leaders.rank(
                key,
                |origin, rows| self.results.make_all(&mut panes, origin, rows),
                cx,
            )?;
        }
        Ok(())
    }

    /// Does for some of the noted keys what the end of a batch does for touched ones.
    fn write_noted(&mut self, cx: &mut StepContext) -> Result<()> {
        let mut touched = Vec::new();
        for (key, spans) in self.noted.take_some(&mut self.groups.roots)? {
            let group = self.groups.roots.find(KeyRef::new(&key))?;
            let group = group.expect("a key loses its note with its last open window");
            touched.extend(spans.into_iter().map(|span| Touched { group, span }));
        }
        if self.modes.update {
            self.emit_updates(&mut touched, i64::MAX, cx)?;
        }
        self.rank_touched(&mut touched, cx)
    }

    /// Writes the noted updates of those windows of a key that close within the batch.
    fn write_noted_before_closing(&mut self, group: Id, cx: &mut StepContext) -> Result<()> {
        let Some(mut spans) = self.noted.take(self.groups.roots.key(group))? else { return Ok(()) };
        let mut touched: Vec<_> = spans.iter().map(|&span| Touched { group, span }).collect();
        // The rows that wait are of the windows that have just closed, in append mode.
        self.results.flush(cx);
        self.emit_updates(&mut touched, cx.watermark, cx)?;
        self.results.flush(cx);
        cx.mode = Some(OutputMode::Append);
        spans.retain(|span| !self.results.layout.is_closed(span.end, cx.watermark));
        if spans.is_empty() {
            Ok(())
        } else {
            self.noted.add(self.groups.roots.key(group), spans, |_, _| {})
        }
    }

    /// Emits the leaders, or starts to rank every key if they are not known.
    fn emit_leaders(&mut self, cx: &mut StepContext) -> Result<()> {
        let Some(leaders) = &mut self.leaders else { return Ok(()) };
        let Some(keys) = leaders.leaders(cx)? else {
            leaders.start_again();
            self.full_result = Some(FullResult { mode: OutputMode::Complete, from: Scan::Start });
            return Ok(());
        };
        (self.leaders_are_due, cx.mode) = (false, Some(OutputMode::Complete));
        for key in keys {
            let id =
                self.groups.roots.find(KeyRef::new(&key))?.expect("complete mode drops no key");
            self.results.emit_all(&mut self.groups.edit_unsaved(id), i64::MIN..=i64::MAX, cx)?;
        }
        Ok(())
    }

    /// Emits some more keys of a full result, or ranks them if only the leaders are emitted.
    fn emit_in_full(
        &mut self,
        FullResult { mode, from }: FullResult,
        cx: &mut StepContext,
    ) -> Result<()> {
        let (Groups { roots, pages }, results) = (&mut self.groups, &mut self.results);
        let first_end = match mode {
            OutputMode::Complete => i64::MIN,
            _ => cx.previous.saturating_add(1),
        };
        cx.mode = Some(mode);
        let next = roots.scan(from, |key, root| {
            let panes = &mut Items { key, root, pages };
            match &mut self.leaders {
                Some(leaders) => {
                    leaders.rank(key, |at, rows| results.make_all(panes, at, rows), cx)
                }
                None => results.emit_all(panes, first_end..=i64::MAX, cx),
            }
        })?;
        self.full_result = next.map(|from| FullResult { mode, from });
        Ok(())
    }

    /// Emits the windows of a key that the watermark has closed, and forgets their panes.
    fn close_windows(&mut self, id: Id, cx: &mut StepContext) -> Result<()> {
        if self.noted_may_close && !self.noted.is_empty() {
            self.write_noted_before_closing(id, cx)?;
        }
        let (mut panes, watermark) = (self.groups.edit_unsaved(id), cx.watermark);
        if self.modes.append {
            self.results.emit_all(&mut panes, cx.previous.saturating_add(1)..=watermark, cx)?;
        }
        let (key, Results { layout, parts, .. }) = (panes.key, &mut self.results);
        let last_closed = layout.last_closed(watermark);
        let is_closed = |pane: &Pane<_>| pane.span.end <= last_closed;
        panes.remove_while(|_| false, is_closed, |pane| pane.into_state(key, parts).map(drop))?;
        let open = self.results.next_window(&mut panes, watermark)?;
        if let Some(blocks) = self.results.blocks_of(key) {
            match open {
                Some(open) => blocks.forget_before(open.start),
                None => drop(self.results.blocks.remove(key)),
            }
        }
        match open {
            Some(open) => self.groups.roots.set_due(id, open.end),
            None => drop(self.groups.roots.remove(id)),
        }
        Ok(())
    }
}

fn sort_by_group_and_time(touched: &mut [Touched]) {
    touched.sort_unstable_by_key(|touched| (touched.group, touched.span.end));
}

impl<V: 'static, G: 'static, C: Columns<V, G>, F: MakeRows<C::Output, U>, U: Clone + Send + 'static>
    Operator for Aggregate<V, G, C, F, U>
{
    fn push(&mut self, _: usize, chunk: Chunk, cx: &mut StepContext) -> Result<()> {
        let KeyedRows { keys, rows } = chunk.take::<KeyedRows<Partial<C::State>>>();
        let sessions = matches!(self.results.layout, Layout::Sessions);
        let mut rows = self.groups.roots.look_up(&keys, rows)?;
        while let Some(Found { key, entry, value, .. }) =
            rows.next_prefetching(&self.groups.roots, Collection::prefetch_end)
        {
            let roots = &mut self.groups.roots;
            let id = entry.unwrap_or_else(|| roots.insert(key.of(&keys), Collection::default()));
            let Partial(span, state) = value;
            if sessions {
                self.add_to_session(id, Pane::new(span, state))?;
            } else {
                self.add_to_slice(id, Pane::new(span, state), cx.previous)?;
            }
        }
        Ok(())
    }

    fn close(&mut self, closing: &Closing, cx: &mut StepContext) -> Result<()> {
        if !closing.evicts {
            return Ok(());
        } else if !closing.ends_batch && !self.owes_updates {
            return self.start_eviction_within_batch(cx);
        }
        // Blocks are no part of the state's budget, so they do not outlast a batch once it has spilled.
        if self.groups.roots.cold().is_some() {
            self.results.blocks.clear();
        }
        if self.owns_overall && (closing.had_input || self.modes.complete) {
            self.touch_overall(closing.had_input, cx.previous)?;
        }
        // Only an aggregate over windows owes updates, and that shares no state with complete mode.
        let owes_updates = std::mem::take(&mut self.owes_updates);
        let in_full = match owes_updates {
            true => Some(OutputMode::Update),
            false if self.leaders.is_some() => None,
            false => self.modes.complete.then_some(OutputMode::Complete),
        };
        (self.noted_are_due, self.leaders_are_due) =
            (!self.noted.is_empty(), self.leaders.is_some());
        if self.noted_are_due {
            // A pane may be both noted and touched, and must be written once.
            self.note_touched_by_key(cx.watermark)?;
        }
        self.full_result = in_full.map(|mode| FullResult { mode, from: Scan::Start });
        if let Some(mut touched) = self.touched.take() {
            if self.modes.update && !owes_updates {
                self.emit_updates(&mut touched, i64::MAX, cx)?;
                self.results.flush(cx);
            }
            self.rank_touched(&mut touched, cx)?;
            // At the end of the input, as of a table, no more values will come.
            if self.results.columns.sets_aside() && cx.watermark != i64::MAX {
                self.set_aside(&touched, cx.watermark)?;
            }
            touched.clear();
            self.touched = Some(touched);
        }
        self.batch += 1;
        self.groups.roots.start_expiry(cx.watermark);
        Ok(())
    }

    fn close_further(&mut self, cx: &mut StepContext) -> Result<bool> {
        if let Some(full_result) = self.full_result {
            self.emit_in_full(full_result, cx)?;
        } else if self.noted_are_due {
            self.write_noted(cx)?;
            self.noted_are_due = !self.noted.is_empty();
        } else if self.leaders_are_due {
            self.emit_leaders(cx)?;
        } else if let Some(mut due) = self.groups.roots.next_expired()? {
            cx.mode = Some(OutputMode::Append);
            while let Some(id) = due.next(&self.groups.roots, Collection::prefetch_start) {
                self.close_windows(id, cx)?;
            }
        } else {
            return Ok(false);
        }
        self.results.flush(cx);
        Ok(true)
    }

    fn prepare_to_spill(&mut self, cx: &mut StepContext) -> Result<()> {
        self.results.blocks.clear();
        self.note_touched_by_key(cx.watermark)
    }

    fn tables(&mut self) -> Vec<NamedTable<'_>> {
        vec![
            NamedTable::new(GROUPS, &mut self.groups.roots),
            NamedTable::new(PANES, self.groups.pages.table()),
            NamedTable::new(PARTS, self.results.parts.table()),
            NamedTable::new("noted", &mut self.noted),
        ]
    }
}
