//! Carries a checkpoint over to a query that may have been edited, or refuses the edit.
//!
//! A source, a stateful step or an output is known by what it means, and not by its place in the
//! plan. `identity` says what is known of each, `pairing` finds which saved one each is, and `steps`
//! and `outputs` judge the pairs. Whatever is paired keeps the id that it is stored under, so state
//! follows a step that moves, and nothing has to be rewritten for that.

mod differences;
mod edit;
mod identity;
mod outputs;
mod pairing;
mod resume;
mod steps;

pub(crate) use identity::Output;
pub(crate) use resume::{Ids, Resumption, refusal, resume};
