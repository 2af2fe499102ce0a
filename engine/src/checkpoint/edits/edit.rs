use penstock_core::plan::Plan;

use super::identity::Output;
use crate::checkpoint::{Commit, Rewrite};

/// An edited plan on its way to a [`Resumption`](super::Resumption).
pub(super) struct Edit<'a> {
    /// The newest commit.
    pub saved: &'a Commit,
    /// Its steps and sinks get their ids as they are paired.
    pub plan: Plan,
    pub outputs: &'a [Output],
    /// Whether the user has agreed to lose state that nothing claims.
    pub drop_unclaimed: bool,
    /// The commit that will start the run.
    pub fence: Commit,
    pub rewrite: Rewrite,
    /// Each is a reason to refuse, with what to do about it.
    pub faults: Vec<String>,
}

/// An id for something new: its name, unless that is `taken`.
pub(super) fn new_id(name: &str, taken: impl Fn(&str) -> bool) -> String {
    let numbered = (2..).map(|number| format!("{name}-{number}"));
    [name.to_owned()]
        .into_iter()
        .chain(numbered)
        .find(|id| !taken(id))
        .expect("the numbers never end")
}
