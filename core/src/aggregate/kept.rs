//! An aggregate over rows that change. It keeps the state of each value alone, so that one can leave.

use super::Aggregator;
use crate::codec::{self, Encoded};
use crate::error::BoxError;

/// How an aggregate gets its result from the states that it keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keeping {
    /// It also keeps merged states, so that a change costs the logarithm of the number of values.
    Merged,
    /// It merges them all each time, since a merged state would be as large as its values.
    Listed,
    /// It only needs their number.
    Counted,
}

impl Keeping {
    pub(super) fn of(aggregator: &impl Aggregator) -> Self {
        match (aggregator.of_distinct(0), aggregator.in_parts()) {
            (Some(_), _) => Self::Counted,
            (_, Some(_)) => Self::Listed,
            _ => Self::Merged,
        }
    }
}

/// Encoded states, each with the number of its copies.
pub type States<'a> = &'a mut dyn Iterator<Item = (&'a [u8], u64)>;

/// What a group has of one aggregate.
#[derive(Debug)]
pub struct Folded {
    /// The merged state, unless there is no value or it is [`Keeping::Counted`].
    pub(crate) state: Option<Encoded>,
    /// The number of distinct states.
    pub(crate) distinct: u64,
}

/// Merges one or more states.
pub(super) fn fold<A: Aggregator>(aggregator: &A, states: States<'_>) -> Result<Encoded, BoxError> {
    let mut all = None;
    let mut add = |state| match &mut all {
        Some(all) => aggregator.merge(all, state),
        none => {
            *none = Some(state);
            Ok(())
        }
    };
    for (state, mut copies) in states {
        let mut state: A::State = codec::decode(state)?;
        // Doubling merges a million copies in twenty steps.
        while copies > 1 {
            if copies % 2 == 1 {
                add(state.clone())?;
            }
            let twin = state.clone();
            aggregator.merge(&mut state, twin)?;
            copies /= 2;
        }
        add(state)?;
    }
    Ok(Encoded::of(&all.expect("there is a state to merge"))?)
}
