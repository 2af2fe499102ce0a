use serde::{Deserialize, Serialize};

/// What is known of the times of some rows that came one after another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SeenTimes {
    /// The earliest.
    pub least: i64,
    /// The latest.
    pub greatest: i64,
    /// The furthest that a row was before one that came sooner. Input that keeps its watermark's
    /// promise has no more than the delay.
    pub disorder: i64,
    /// How many rows there were.
    pub rows: u64,
}

impl SeenTimes {
    /// Those of one row.
    #[inline]
    pub fn of(time: i64) -> Self {
        Self { least: time, greatest: time, disorder: 0, rows: 1 }
    }

    /// Those of these rows, followed by `later` ones.
    #[inline]
    #[must_use]
    pub fn then(self, later: Self) -> Self {
        let step_back = self.greatest.saturating_sub(later.least);
        Self {
            least: self.least.min(later.least),
            greatest: self.greatest.max(later.greatest),
            disorder: self.disorder.max(later.disorder).max(step_back),
            rows: self.rows + later.rows,
        }
    }
}
