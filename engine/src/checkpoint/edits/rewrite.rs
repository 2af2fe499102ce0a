//! The changes that an edit makes to the saved state itself.

use std::collections::BTreeMap;

use penstock_core::error::Result;
use penstock_core::operator::with_aggregates_renamed;
use penstock_core::state::Entry;

/// State that nothing claims is deleted, or a later edit that brings one of its names back would
/// take it for its own. An aggregate's name is in each of its entries, so a rename rewrites them.
#[derive(Default)]
pub(crate) struct Rewrite {
    pub(super) dropped: Vec<String>,
    /// By step, the new name of each aggregate that has one, and `None` for each that is dropped.
    pub(super) aggregates: BTreeMap<String, BTreeMap<String, Option<String>>>,
}

impl Rewrite {
    pub fn is_empty(&self) -> bool {
        self.dropped.is_empty() && self.aggregates.is_empty()
    }

    pub fn drops(&self, step: &str) -> bool {
        self.dropped.iter().any(|dropped| dropped == step)
    }

    /// Calls `take` with what becomes of an entry of `step`.
    pub fn entry(
        &self,
        step: &str,
        entry: Entry<'_>,
        take: impl FnOnce(Entry<'_>) -> Result<()>,
    ) -> Result<()> {
        match self.aggregates.get(step).zip(entry.value) {
            None => take(entry),
            Some((renames, group)) => {
                take(Entry { value: Some(&with_aggregates_renamed(group, renames)?), ..entry })
            }
        }
    }
}
