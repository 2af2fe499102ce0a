//! Changes mode.

mod cases;
mod edits;
mod large;
mod property;
mod sinks;
mod steps;

use std::collections::BTreeMap;
use std::fmt::Debug;

use penstock::prelude::*;

/// A result, as the changes so far make it.
#[derive(Debug)]
pub struct Applied<T>(BTreeMap<T, usize>);

impl<T: Ord + Clone + Debug> Applied<T> {
    pub fn new() -> Self {
        Self(BTreeMap::new())
    }

    /// Applies changes in order, and gives the rows, sorted. No deletion may be of a row that it lacks.
    #[track_caller]
    pub fn apply(&mut self, changes: Vec<Change<T>>) -> Vec<T> {
        for change in changes {
            let copies = self.0.entry(change.row().clone()).or_default();
            let changed = copies.checked_add_signed(change.sign() as isize);
            *copies = changed.unwrap_or_else(|| panic!("it lacks the row of {change:?}"));
        }
        self.0.iter().flat_map(|(row, copies)| vec![row.clone(); *copies]).collect()
    }
}
