//! What the last rows of a partition or a long split say of its unread ones.
//!
//! No unread row is more than the delay before *any* row that came sooner, so any of those would do.
//! The earliest of the last few is taken, because a wrong date among them then does no harm.

use penstock_core::time::SeenTimes;

#[derive(Clone, Copy)]
pub(super) struct Recent {
    /// The times of the last tick that had rows.
    last: SeenTimes,
    /// The earliest time of the one before.
    least_before: Option<i64>,
}

impl Recent {
    pub fn new(times: SeenTimes) -> Self {
        Self { last: times, least_before: None }
    }

    /// Takes another tick's times, and says whether they go back: by more than `delay`, or as a
    /// whole, as those of a file with its newest rows first do.
    pub fn add(&mut self, times: SeenTimes, delay: i64) -> bool {
        let before = std::mem::replace(&mut self.last, times);
        self.least_before = Some(before.least);
        before.then(times).disorder > delay
            || times.least < before.least && times.greatest < before.greatest
    }

    /// The time that the watermark may follow between batches.
    pub fn time(self) -> i64 {
        let is_alone = self.last.rows == 1;
        self.time_within_batch().filter(|_| is_alone).unwrap_or(self.last.least)
    }

    /// The same within a batch, where it takes two ticks to show which way the times go.
    pub fn time_within_batch(self) -> Option<i64> {
        self.least_before.map(|before| before.min(self.last.least))
    }
}
