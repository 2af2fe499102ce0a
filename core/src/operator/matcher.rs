//! What a join of any sort does with rows whose keys are equal.

use std::sync::Arc;

use super::StepContext;
use super::stateless::reject;
use crate::chunk::{Origin, Rows, Stamp};
use crate::error::{BoxError, Result};
use crate::shape::Keeps;
use crate::window::Span;

type Condition<L, R> = dyn Fn(&L, &R) -> Result<bool, BoxError> + Send + Sync;

pub(crate) struct Matcher<L, R, F> {
    pub keeps: Keeps,
    pub condition: Option<Arc<Condition<L, R>>>,
    /// Makes the output row, of the window and whichever sides are present.
    pub row: F,
}

impl<L, R, F> Matcher<L, R, F> {
    /// A pair on which the condition fails is a bad row, and no match.
    #[inline]
    pub(super) fn accepts(
        &self,
        left: &L,
        right: &R,
        origin: Origin,
        cx: &mut StepContext,
    ) -> bool {
        self.condition.as_ref().is_none_or(|condition| {
            condition(left, right).unwrap_or_else(|error| {
                reject(origin, error, cx);
                false
            })
        })
    }
}

impl<L, R, U: Clone + Send + 'static, F: Fn(Span, Option<L>, Option<R>) -> U> Matcher<L, R, F> {
    /// Emits what the join keeps of a left row, which only its `version` can match.
    #[inline]
    pub(super) fn emit_with_version(
        &self,
        (stamp, left): (Stamp, L),
        version: Option<R>,
        out: &mut Rows<U>,
        cx: &mut StepContext,
    ) {
        let Keeps { pairs, matched_left, unmatched_left, .. } = self.keeps;
        let version = version.filter(|right| self.accepts(&left, right, stamp.origin, cx));
        let is_kept = if version.is_some() { pairs || matched_left } else { unmatched_left };
        if is_kept {
            let row = (self.row)(Span::NO_WINDOW, Some(left), version.filter(|_| pairs));
            cx.emit_row(out, stamp, row);
        } else {
            cx.counts.filtered += 1;
        }
    }
}
