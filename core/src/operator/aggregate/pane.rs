//! A pane, and the form in which it is saved.
//!
//! Some aggregates keep every value: `collect`, `percentile` and `count_distinct`. So that one more
//! value does not save them all again, those that have been saved once are *set aside* in pages of
//! their own, called parts, which never change. Each part names the one before it, and the pane
//! names the newest. A pane reads its parts back when it gives a result. Only one with a
//! `count_distinct` needs them for a merge too, and so keeps their values while it is in memory.

use std::marker::PhantomData;
use std::sync::Arc;

use crate::aggregate::{Columns, SavedColumn, split_saved};
use crate::codec::{self, Cursor, put_bytes, put_signed, put_varint};
use crate::error::Result;
use crate::state::{Child, Codec, Collection, Item, PageNumber, Pages, allocation};
use crate::window::Span;

/// The table of each key's panes, or of their root where they are many.
pub(super) const GROUPS: &str = "groups";
/// The table of the pages of keys that have many panes.
pub(super) const PANES: &str = "panes";
/// The table of parts. Tables are read in order of name, and a reader needs this one first.
pub(super) const PARTS: &str = "collected";

/// The state of one key's aggregates over one span.
#[derive(Clone)]
pub(super) struct Pane<S> {
    pub span: Span,
    pub state: S,
    /// The batch of this run in which it last got a row, counted from 1.
    pub touched_in: u64,
    /// `None` if no values have been set aside.
    parts: Option<Box<Parts>>,
}

#[derive(Clone)]
struct Parts {
    newest: PageNumber,
    /// Whether the pane's state has their values.
    are_loaded: bool,
}

/// The panes of a key never overlap, so their ends put them in order.
impl<S: Send + 'static> Item for Pane<S> {
    type SubKey = i64;

    #[inline]
    fn sub_key(&self) -> &i64 {
        &self.span.end
    }
}

/// Values that have been set aside.
pub(super) struct Part {
    pub previous: Option<PageNumber>,
    /// As [`Columns::save`] writes them.
    pub columns: Box<[u8]>,
}

impl<S> Pane<S> {
    #[inline]
    pub fn new(span: Span, state: S) -> Self {
        Self { span, state, touched_in: 0, parts: None }
    }

    pub fn has_parts(&self) -> bool {
        self.parts.is_some()
    }

    /// Merges a state that has no parts into this pane's.
    #[inline]
    pub fn merge<V, G>(
        &mut self,
        key: &[u8],
        columns: &impl Columns<V, G, State = S>,
        pages: &mut Pages<Part>,
        other: S,
    ) -> Result<()> {
        if columns.merge_needs_parts() {
            self.load_parts(key, columns, pages)?;
        }
        columns.merge(&mut self.state, other)
    }

    /// Completes the state, as it must be before it gives a result or is merged into another.
    #[inline]
    pub fn load_parts<V, G>(
        &mut self,
        key: &[u8],
        columns: &impl Columns<V, G, State = S>,
        pages: &mut Pages<Part>,
    ) -> Result<()> {
        let Some(parts) = self.parts.as_mut().filter(|parts| !parts.are_loaded) else {
            return Ok(());
        };
        for part in read_parts(key, parts.newest, pages)? {
            columns.restore_part(&mut self.state, &split_saved(&part)?)?;
        }
        parts.are_loaded = true;
        Ok(())
    }

    /// Sets values aside, if there are enough for a part.
    pub fn set_aside<V, G>(
        &mut self,
        key: &[u8],
        columns: &impl Columns<V, G, State = S>,
        pages: &mut Pages<Part>,
    ) -> Result<()> {
        let mut saved = Vec::new();
        let are_loaded =
            self.parts.as_ref().map_or(columns.merge_needs_parts(), |parts| parts.are_loaded);
        columns.set_aside(&mut self.state, are_loaded, &mut saved)?;
        if !saved.is_empty() {
            let previous = self.parts.as_ref().map(|parts| parts.newest);
            let newest = pages.add(key, Part { previous, columns: saved.into() });
            self.parts = Some(Box::new(Parts { newest, are_loaded }));
        }
        Ok(())
    }

    /// Ends the pane: removes its parts, and gives its state.
    #[inline]
    pub fn into_state(self, key: &[u8], pages: &mut Pages<Part>) -> Result<S> {
        self.parts.map_or(Ok(()), |parts| remove_parts(key, parts.newest, pages))?;
        Ok(self.state)
    }
}

/// The columns of each part of a pane, oldest first.
fn read_parts(key: &[u8], newest: PageNumber, pages: &mut Pages<Part>) -> Result<Vec<Box<[u8]>>> {
    let (mut next, mut all) = (Some(newest), Vec::new());
    while let Some(number) = next {
        let part = pages.check_out(key, number)?;
        all.push(part.page.columns.clone());
        next = part.page.previous;
        pages.put_back(part, false);
    }
    all.reverse();
    Ok(all)
}

fn remove_parts(key: &[u8], newest: PageNumber, pages: &mut Pages<Part>) -> Result<()> {
    let mut next = Some(newest);
    while let Some(number) = next {
        let part = pages.check_out(key, number)?;
        next = pages.remove(part).previous;
    }
    Ok(())
}

/// A saved branch starts with these bytes, which as the start of a pane would give it a length of -1.
const BRANCH: [u8; 2] = [0, 1];

/// The name under which a pane's newest part is saved among its aggregates. None of those can have it.
const NEWEST_PART: &str = "\0";

/// A pane as it is saved, with each aggregate's state under its name. So aggregates can be added,
/// renamed and reordered, and a checkpoint can be read without its query.
pub(super) struct SavedPane<'a> {
    pub span: Span,
    pub columns: Vec<SavedColumn<'a>>,
    pub newest_part: Option<PageNumber>,
}

impl<'a> SavedPane<'a> {
    /// The panes of a saved leaf, or `None` for a branch.
    pub fn read_all(bytes: &'a [u8]) -> Option<impl Iterator<Item = Result<Self>>> {
        let mut input = Cursor::new(bytes);
        let next = move || (!input.rest().is_empty()).then(|| Self::read(&mut input));
        (!bytes.starts_with(&BRANCH)).then(|| std::iter::from_fn(next))
    }

    fn read(input: &mut Cursor<'a>) -> Result<Self> {
        let start = input.signed()?;
        let span = Span { start, end: start.saturating_add(input.signed()?) };
        let mut columns = split_saved(input.bytes()?)?;
        let newest_part = columns.pop_if(|column| column.name == NEWEST_PART);
        let newest_part = newest_part.map(|column| codec::decode(column.state)).transpose()?;
        Ok(Self { span, columns, newest_part })
    }

    /// Appends a pane, whose aggregates' names and states are in `columns`.
    #[inline]
    pub fn write(
        span: Span,
        columns: &mut Vec<u8>,
        newest_part: Option<PageNumber>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        if let Some(newest_part) = newest_part {
            put_bytes(columns, NEWEST_PART.as_bytes());
            codec::encode(&newest_part, columns)?;
        }
        put_signed(out, span.start);
        put_signed(out, span.end - span.start);
        put_bytes(out, columns);
        Ok(())
    }
}

impl Part {
    pub fn read(bytes: &[u8]) -> Result<Self> {
        let mut input = Cursor::new(bytes);
        Ok(Self { previous: input.varint()?.checked_sub(1), columns: input.rest().into() })
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        put_varint(out, self.previous.map_or(0, |previous| previous + 1));
        out.extend_from_slice(&self.columns);
    }
}

/// The codec of the panes and the parts of the aggregates `C`.
pub(super) struct PaneCodec<V, G, C>(Arc<C>, PhantomData<fn(V, G)>);

impl<V, G, C> PaneCodec<V, G, C> {
    pub fn new(columns: Arc<C>) -> Self {
        Self(columns, PhantomData)
    }
}

impl<V, G, C: Columns<V, G>> Codec<Collection<Pane<C::State>>> for PaneCodec<V, G, C> {
    fn encode(&self, panes: &Collection<Pane<C::State>>, out: &mut Vec<u8>) -> Result<()> {
        let panes = match panes {
            Collection::Leaf(panes) => panes,
            Collection::Branch(children) => {
                out.extend_from_slice(&BRANCH);
                return codec::encode(children, out);
            }
        };
        let mut columns = Vec::new();
        for pane in panes {
            columns.clear();
            self.0.save(&pane.state, &mut columns)?;
            let newest_part = pane.parts.as_ref().map(|parts| parts.newest);
            SavedPane::write(pane.span, &mut columns, newest_part, out)?;
        }
        Ok(())
    }

    fn decode(&self, bytes: &[u8]) -> Result<Collection<Pane<C::State>>> {
        let Some(saved) = SavedPane::read_all(bytes) else {
            return codec::decode::<Vec<Child<i64>>>(&bytes[BRANCH.len()..])
                .map(Collection::Branch);
        };
        let load = |saved: Result<SavedPane<'_>>| {
            let SavedPane { span, columns, newest_part } = saved?;
            let parts = newest_part.map(|newest| Box::new(Parts { newest, are_loaded: false }));
            Ok(Pane { span, state: self.0.load(&columns)?, touched_in: 0, parts })
        };
        saved.map(load).collect::<Result<_>>().map(Collection::Leaf)
    }

    fn rows(&self, panes: &Collection<Pane<C::State>>) -> usize {
        panes.len()
    }

    fn heap(&self, panes: &Collection<Pane<C::State>>) -> usize {
        panes.heap_by(|pane| self.0.heap(&pane.state))
    }
}

impl<V, G, C: Columns<V, G>> Codec<Part> for PaneCodec<V, G, C> {
    fn encode(&self, part: &Part, out: &mut Vec<u8>) -> Result<()> {
        part.write(out);
        Ok(())
    }

    fn decode(&self, bytes: &[u8]) -> Result<Part> {
        let part = Part::read(bytes)?;
        // Values that an edited query cannot read must refuse its start, and not fail it later.
        self.0.restore_part(&mut C::State::default(), &split_saved(&part.columns)?)?;
        Ok(part)
    }

    fn rows(&self, _: &Part) -> usize {
        0
    }

    fn heap(&self, part: &Part) -> usize {
        allocation(part.columns.len())
    }
}
