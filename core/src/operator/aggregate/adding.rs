//! Merges partial states into an aggregate's panes.

use super::groups::{Aggregate, Touched};
use super::pane::Pane;
use super::results::{MakeRows, Results};
use crate::aggregate::Columns;
use crate::chunk::KeyRef;
use crate::error::Result;
use crate::state::{Collection, Id};
use crate::window::Span;

impl<V: 'static, G: 'static, C: Columns<V, G>, F: MakeRows<C::Output, U>, U: Clone + Send + 'static>
    Aggregate<V, G, C, F, U>
{
    /// Merges a partial state into the pane of its slice, or into the key's only pane.
    #[inline]
    pub(super) fn add_to_slice(
        &mut self,
        id: Id,
        mut pane: Pane<C::State>,
        previous: i64,
    ) -> Result<()> {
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
    pub(super) fn add_to_session(&mut self, id: Id, mut new: Pane<C::State>) -> Result<()> {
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
    pub(super) fn touch_overall(&mut self, had_input: bool, previous: i64) -> Result<()> {
        let key = KeyRef::new(&[]);
        let id = match self.groups.roots.find(key)? {
            Some(_) if !had_input => return Ok(()),
            Some(id) => id,
            None => self.groups.roots.insert(key, Collection::default()),
        };
        self.add_to_slice(id, Pane::new(Span::NO_WINDOW, C::State::default()), previous)
    }
}
