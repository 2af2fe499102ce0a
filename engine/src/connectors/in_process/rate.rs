//! A source of numbered rows at a steady rate.

use std::time::Duration;

use penstock_core::connector::{
    Backlog, Batch, Description, Ledger, Offset, Planner, Read, ReadContext, Reader, RowBuffer,
    Source, SourceContext, Split,
};
use penstock_core::error::{Error, ErrorKind, Result};
use penstock_core::record::{HasFields, Record, Schema};
use penstock_core::time::Timestamp;
use serde::{Deserialize, Serialize};

/// What a row counts as, against the size of a batch.
const ROW_BYTES: u64 = 16;
/// The most rows in one split.
const SPLIT_ROWS: u64 = 64 * 1024;

/// A row of [`Rate`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RateRow {
    /// When the row was due.
    pub timestamp: Timestamp,
    /// Its number, from 0.
    pub value: i64,
}

impl HasFields for RateRow {}

#[diagnostic::do_not_recommend]
impl Record for RateRow {
    fn schema() -> Schema {
        Schema::record([("timestamp", Schema::Timestamp), ("value", Schema::I64)])
    }
}

/// A source whose row `n` is due `n / rate` seconds after the query first started. Each row is
/// given as soon as it is due, and after a restart the rows that came due meanwhile are a backlog.
///
/// ```
/// use penstock::connectors::Rate;
/// use penstock::prelude::*;
/// use penstock::testing::ManualClock;
///
/// let clock = ManualClock::new(Timestamp::EPOCH);
/// let (session, output) = (Session::builder().clock(clock.clone()).build()?, MemorySink::new());
/// let rows = session.read_stream().source(Rate::per_second(2)).load()?;
/// let query = rows.map(|row| row.value).write_stream().sink(output.clone()).start()?;
/// clock.advance(millis(1200));
/// query.process_all_available()?;
/// assert_eq!(output.rows(), [0, 1, 2]);
/// # Ok::<(), BoxError>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Rate {
    rows_per_second: u64,
    partitions: u64,
}

impl Rate {
    /// This many rows a second, in one partition.
    pub fn per_second(rows: u64) -> Self {
        Self { rows_per_second: rows, partitions: 1 }
    }

    /// Deals the rows to this many partitions in turn.
    pub fn partitions(self, partitions: u64) -> Self {
        Self { partitions, ..self }
    }
}

/// A source's offset: its schedule, and how many rows each partition has given.
#[derive(Clone, Serialize, Deserialize)]
struct Position {
    start: Timestamp,
    rows_per_second: u64,
    given: Vec<u64>,
}

/// The rows of one partition from its `from`th on.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Range {
    start: Timestamp,
    partition: u64,
    from: u64,
    /// `None` under a continuous trigger, where the reader never ends.
    until: Option<u64>,
}

impl Rate {
    /// When the row numbered `value` is due.
    fn due(&self, start: Timestamp, value: u64) -> Timestamp {
        let micros = (u128::from(value) * 1_000_000).div_ceil(self.rows_per_second.into());
        start + Duration::from_micros(micros.try_into().unwrap_or(u64::MAX))
    }

    /// How many rows of `partition` are due by `now`.
    fn due_by(&self, start: Timestamp, now: Timestamp, partition: u64) -> u64 {
        let values = (now.since(start).as_micros() * u128::from(self.rows_per_second) / 1_000_000)
            as u64
            + 1;
        values.saturating_sub(partition).div_ceil(self.partitions)
    }
}

impl Source<RateRow> for Rate {
    fn describe(&self) -> Description {
        Description::new("rate", format!("{} rows a second", self.rows_per_second))
    }

    fn planner(&self, cx: &SourceContext) -> Result<Box<dyn Planner>> {
        let Self { rows_per_second, partitions } = *self;
        if rows_per_second == 0 || !(1..=4096).contains(&partitions) {
            return Err(Error::new(
                ErrorKind::Query,
                "a rate needs at least one row a second, and 1 to 4096 partitions",
            ));
        }
        let fresh =
            || Position { start: cx.now(), rows_per_second, given: vec![0; partitions as usize] };
        let position = cx.start()?.unwrap_or_else(fresh);
        if (position.rows_per_second, position.given.len() as u64) != (rows_per_second, partitions)
        {
            return Err(Error::new(
                ErrorKind::Query,
                "its rate or its partitions differ from the checkpoint's",
            ));
        }
        Ok(Box::new(RatePlanner { rate: *self, position, cx: cx.clone(), frozen: None }))
    }

    fn open(&self, split: &Split, _: &ReadContext<'_>) -> Result<Box<dyn Reader<RateRow>>> {
        let range: Range = split.spec()?;
        Ok(Box::new(RateReader { rate: *self, range, next: range.from }))
    }
}

struct RatePlanner {
    rate: Rate,
    position: Position,
    cx: SourceContext,
    /// Once the source is frozen, only the rows that were due by this time are given.
    frozen: Option<Timestamp>,
}

impl Planner for RatePlanner {
    fn plan(&mut self, _: &mut Ledger) -> Result<Option<Batch>> {
        let (now, start) = (self.frozen.unwrap_or_else(|| self.cx.now()), self.position.start);
        let cap = (self.cx.max_batch_bytes() / ROW_BYTES / self.rate.partitions).max(1);
        let (mut splits, mut behind) = (Vec::new(), Vec::new());
        for (partition, given) in (0..).zip(&mut self.position.given) {
            let due = self.rate.due_by(start, now, partition);
            let end = due.min(*given + cap).max(*given);
            for from in (*given..end).step_by(SPLIT_ROWS as usize) {
                let until = end.min(from + SPLIT_ROWS);
                let range = Range { start, partition, from, until: Some(until) };
                splits.push(
                    Split::new(partition.to_string(), &range)?.sized((until - from) * ROW_BYTES),
                );
            }
            behind.extend((end < due).then(|| partition.to_string()));
            *given = end;
        }
        let backlog = if behind.is_empty() { Backlog::None } else { Backlog::Partitions(behind) };
        Ok((!splits.is_empty()).then(|| Batch::new(splits, backlog)))
    }

    fn offset(&self) -> Result<Offset> {
        Offset::new(&self.position)
    }

    fn freeze(&mut self, _: &mut Ledger) -> Result<()> {
        self.frozen = Some(self.cx.now());
        Ok(())
    }

    fn poll_after(&self) -> Option<Duration> {
        let next = (0..)
            .zip(&self.position.given)
            .map(|(partition, given)| given * self.rate.partitions + partition);
        let wait = self.rate.due(self.position.start, next.min()?).since(self.cx.now());
        Some(wait.max(Duration::from_micros(100)))
    }

    fn partitions(&mut self) -> Result<Option<Vec<Split>>> {
        let split = |(partition, &from): (u64, &u64)| {
            Split::new(
                partition.to_string(),
                &Range { start: self.position.start, partition, from, until: None },
            )
        };
        (0..).zip(&self.position.given).map(split).collect::<Result<_>>().map(Some)
    }

    fn reached(&mut self, _: &str, position: &Offset) -> Result<()> {
        let (partition, given): (usize, u64) = position.read()?;
        self.position.given[partition] = given;
        Ok(())
    }
}

struct RateReader {
    rate: Rate,
    range: Range,
    /// The index of the next row within the partition.
    next: u64,
}

impl Reader<RateRow> for RateReader {
    fn read(&mut self, out: &mut RowBuffer<'_, RateRow>) -> Result<Read> {
        while !out.is_full() {
            let value = self.next * self.rate.partitions + self.range.partition;
            let timestamp = self.rate.due(self.range.start, value);
            match self.range.until {
                Some(until) if self.next == until => return Ok(Read::Done),
                None if timestamp > out.now() => {
                    return Ok(Read::Pending(Some(timestamp.since(out.now()))));
                }
                _ => out.push(
                    self.next - self.range.from,
                    ROW_BYTES as usize,
                    RateRow { timestamp, value: value as i64 },
                ),
            }
            self.next += 1;
        }
        Ok(Read::More)
    }

    fn position(&self) -> Result<Offset> {
        Offset::new(&(self.range.partition, self.next))
    }
}
