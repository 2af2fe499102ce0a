//! Fails a query whose recent rows are bad too often.

use std::collections::VecDeque;

use penstock_core::error::{Error, ErrorKind, Result};

use crate::runtime::{Job, RowCounts};

/// Ticks are counted back until they have this many rows, so that a small one cannot decide alone.
const RECENT_ROWS: u64 = 10_000;

#[derive(Clone, Copy, Default)]
struct Tally {
    read: u64,
    bad: u64,
}

#[derive(Default)]
pub(super) struct BadShare {
    /// Oldest first.
    recent: VecDeque<Tally>,
    sum: Tally,
}

impl BadShare {
    /// Counts a tick, so that the many good rows of a large batch hide no run of bad ones.
    pub fn add_tick(&mut self, job: &Job, rows: &RowCounts) -> Result<()> {
        if job.max_bad_share.is_none() {
            return Ok(());
        }
        let sources =
            job.plan.steps.iter().zip(&rows.by_step).filter(|(it, _)| it.inputs.is_empty());
        let read = sources.map(|(_, counts)| counts.input).sum();
        let bad = rows.by_step.iter().map(|counts| counts.rejected).sum();
        self.add(Tally { read, bad });
        if self.sum.read >= RECENT_ROWS { self.check(job, rows) } else { Ok(()) }
    }

    /// Fails if `rows` has a bad row, and the recent ones have too many.
    pub fn check(&self, job: &Job, rows: &RowCounts) -> Result<()> {
        let Tally { read, bad } = self.sum;
        let (Some(share), Some(first)) = (job.max_bad_share, &rows.first_bad_row) else {
            return Ok(());
        };
        if bad as f64 <= (share * read as f64).ceil() {
            return Ok(());
        }
        let message = format!(
            "{bad} of the last {read} rows are bad, which is more than the `max_bad_share` of \
             {share}. One of them is {first}"
        );
        Err(Error::new(ErrorKind::Data, message))
    }

    fn add(&mut self, tick: Tally) {
        if tick.read + tick.bad > 0 {
            self.recent.push_back(tick);
            self.sum = Tally { read: self.sum.read + tick.read, bad: self.sum.bad + tick.bad };
        }
        while let Some(old) =
            self.recent.pop_front_if(|old| self.sum.read - old.read >= RECENT_ROWS)
        {
            self.sum = Tally { read: self.sum.read - old.read, bad: self.sum.bad - old.bad };
        }
    }
}
