//! The rows that a query under test has written, and how they differ from another playthrough's.

use std::any::Any;
use std::fmt::Debug;

use penstock_core::record::Data;

use crate::connectors::MemorySink;

/// A sink, and every row that has been taken from it.
pub(super) struct RecordedOutput<T> {
    pub sink: MemorySink<T>,
    pub rows: Vec<T>,
    /// How many of the rows the test has been given.
    collected: usize,
}

impl<T: Data> RecordedOutput<T> {
    pub fn new() -> Self {
        Self { sink: MemorySink::new(), rows: Vec::new(), collected: 0 }
    }

    /// In complete mode the sink holds only the last result, so this is done after every step.
    pub fn record(&mut self) {
        self.rows.append(&mut self.sink.take());
    }

    pub fn collect(&mut self) -> Vec<T> {
        self.rows[std::mem::replace(&mut self.collected, self.rows.len())..].to_vec()
    }
}

impl<T: Data + PartialEq + Debug> Compare for RecordedOutput<T> {
    fn record(&mut self) {
        RecordedOutput::record(self);
    }

    fn difference(&self, undisturbed: &dyn Any) -> Option<String> {
        let undisturbed: &Self = undisturbed.downcast_ref().expect("an output has one type");
        difference(&self.rows, &undisturbed.rows)
    }
}

/// An output of any row type.
pub(super) trait Compare: Any {
    fn record(&mut self);
    fn difference(&self, undisturbed: &dyn Any) -> Option<String>;
}

/// In words, how `rows` differ from `expected`, whatever their order.
fn difference<T: PartialEq + Debug>(rows: &[T], expected: &[T]) -> Option<String> {
    const SHOWN: usize = 5;
    // A row with a NaN in it equals nothing, not even itself.
    #[expect(clippy::eq_op)]
    let same = |a: &T, b: &T| a == b || a != a && format!("{a:?}") == format!("{b:?}");
    let (mut missing, mut extra) = (expected.iter().rev().collect::<Vec<_>>(), Vec::new());
    for row in rows {
        match missing.iter().rposition(|other| same(row, other)) {
            Some(at) => drop(missing.remove(at)),
            None => extra.push(row),
        }
    }
    missing.reverse();
    let told = |(rows, what): (Vec<&T>, &str)| match rows.len() {
        0 => None,
        1..=SHOWN => Some(format!("{what} {rows:?}")),
        all => Some(format!("{what} {:?} and {} more", &rows[..SHOWN], all - SHOWN)),
    };
    let parts: Vec<_> = [(missing, "lacks"), (extra, "has in excess")].map(told).into();
    parts.into_iter().flatten().reduce(|first, second| format!("{first}, and {second}"))
}
