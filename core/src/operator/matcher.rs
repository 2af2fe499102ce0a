//! What a join of any sort does with rows whose keys are equal.

use std::sync::Arc;

use super::StepContext;
use super::stateless::reject;
use crate::chunk::Origin;
use crate::error::{BoxError, Result};
use crate::shape::Keeps;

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
