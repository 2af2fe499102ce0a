//! The half of an aggregate that holds the state: for each key, its panes in order of time.
//!
//! A key is due at the end of its first open window. Windows that end by the previous watermark
//! have been emitted and are never looked at again, so no key needs to remember which of its
//! windows are done.

use std::collections::HashMap;
use std::marker::PhantomData;
use std::sync::Arc;

use super::leaders::Leaders;
use super::pane::{Pane, PaneCodec};
use super::results::{MakeRows, Results};
use crate::aggregate::Columns;
use crate::chunk::{KeyRef, KeyedRows};
use crate::codec::worker_of;
use crate::operator::Setup;
use crate::shape::OutputMode;
use crate::state::{Collection, Id, Items, Notes, Pages, Scan, StateMap};
use crate::window::{Layout, Span};

/// Each key's panes.
pub(super) struct Groups<S: Send + 'static> {
    pub roots: StateMap<Collection<Pane<S>>>,
    pub pages: Pages<Collection<Pane<S>>>,
}

impl<S: Send + 'static> Groups<S> {
    /// A key's panes. See [`StateMap::edit_unsaved`] on saving what is changed.
    #[inline(always)]
    pub fn edit_unsaved(&mut self, id: Id) -> Items<'_, Pane<S>> {
        let (key, root) = self.roots.edit_unsaved(id);
        Items { key, root, pages: &mut self.pages }
    }

    /// A key's panes, which will be saved.
    #[inline(always)]
    pub fn edit(&mut self, id: Id) -> Items<'_, Pane<S>> {
        let (key, root) = self.roots.edit(id);
        Items { key, root, pages: &mut self.pages }
    }
}

/// The modes that an aggregate is written in, all from the one state.
pub(super) struct Modes {
    pub append: bool,
    pub update: bool,
    pub complete: bool,
}

/// A pane that has got a row in this batch.
#[derive(Clone, Copy)]
pub(super) struct Touched {
    pub group: Id,
    pub span: Span,
}

/// A pass over every key, under way.
#[derive(Clone, Copy)]
pub(super) struct FullResult {
    pub mode: OutputMode,
    pub from: Scan,
}

pub(crate) struct Aggregate<V, G, C: Columns<V, G>, F, U> {
    pub(super) groups: Groups<C::State>,
    pub(super) results: Results<V, G, C, F, U>,
    pub(super) modes: Modes,
    /// See [`Setup::owes_updates`].
    pub(super) owes_updates: bool,
    /// Whether this worker owns the one group of an aggregate with no key and no window.
    pub(super) owns_overall: bool,
    /// The number of this batch in the run, counted from 1.
    pub(super) batch: u64,
    /// `None` if nothing needs to know: update mode does, leaders do, and aggregates that set values aside.
    pub(super) touched: Option<Vec<Touched>>,
    /// The spans of the panes that were touched before a spill within this batch.
    pub(super) noted: Notes<Vec<Span>>,
    /// Whether the batch has ended, and the noted keys are to be written.
    pub(super) noted_are_due: bool,
    /// Whether a window that closes within the batch may have a noted update to write first.
    pub(super) noted_may_close: bool,
    /// `None` unless complete mode needs only some keys.
    pub(super) leaders: Option<Leaders<U>>,
    /// Whether they are yet to be written for the batch that has ended.
    pub(super) leaders_are_due: bool,
    pub(super) full_result: Option<FullResult>,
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
                keyed: setup.emits_keys.then(KeyedRows::default),
                salt: setup.salt,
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
}
