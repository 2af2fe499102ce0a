//! The changes that an edit makes to the saved state itself.

use std::collections::BTreeMap;

use penstock_core::error::Result;
use penstock_core::operator::rename_aggregates;
use penstock_core::state::Entry;
use serde::{Deserialize, Serialize};

/// A table's name in a checkpoint: the id of its step, a slash, and its name within the step.
pub(crate) struct TableName<'a> {
    pub step: &'a str,
    pub table: &'a str,
}

impl<'a> TableName<'a> {
    pub fn of(name: &'a str) -> Self {
        let (step, table) = name.split_once('/').unwrap_or((name, ""));
        Self { step, table }
    }
}

/// State that nothing claims is deleted, or a later edit that brings one of its names back would
/// take it for its own. An aggregate's name is in each of its entries, so a rename rewrites them.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Rewrite {
    /// The ids of the steps whose state goes.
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

    /// Calls `take` with what becomes of an entry of a table.
    pub fn entry(
        &self,
        name: &TableName<'_>,
        entry: Entry<'_>,
        take: impl FnOnce(Entry<'_>) -> Result<()>,
    ) -> Result<()> {
        match self.aggregates.get(name.step).zip(entry.value) {
            None => take(entry),
            Some((renames, value)) => take(Entry {
                value: Some(&rename_aggregates(name.table, value, renames)?),
                ..entry
            }),
        }
    }
}
