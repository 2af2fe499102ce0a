//! Reads a split, and makes rows of its records.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use penstock_core::connector::{Offset, Read, Reader, RowBuffer};
use penstock_core::error::{Result, catch_panic};
use penstock_core::time::Timestamp;

use super::cursor::{Cursor, Pause};
use super::feed::Feed;
use super::offsets::Partition;
use super::patience::Wait;
use super::planner::Span;
use super::{Decode, Header};

/// How soon a waiting reader looks again, for the changes that wake nobody.
const RECHECK: Option<Duration> = Some(Duration::from_millis(100));

/// A record as the broker gave it.
pub(super) struct Fetched<'a> {
    pub partition: &'a Partition,
    pub offset: i64,
    pub timestamp: Timestamp,
    key: Option<&'a [u8]>,
    value: Option<&'a [u8]>,
    headers: &'a dyn Fn() -> Vec<Header>,
}

impl<'a> Fetched<'a> {
    pub fn new(
        partition: &'a Partition,
        record: &'a impl rdkafka::Message,
        headers: &'a dyn Fn() -> Vec<Header>,
    ) -> Self {
        let timestamp = Timestamp::from_millis(record.timestamp().to_millis().unwrap_or(-1));
        let (key, value) = (record.key(), record.payload());
        Self { partition, offset: record.offset(), timestamp, key, value, headers }
    }

    pub fn key<T>(&self, decoder: &impl Decode<T>) -> Result<Option<T>, String> {
        let key = self.key.map(|bytes| decoder.decode(bytes));
        key.transpose().map_err(|error| format!("the key: {error}"))
    }

    pub fn value<T>(&self, decoder: &impl Decode<T>) -> Result<Option<T>, String> {
        let value = self.value.map(|bytes| decoder.decode(bytes));
        value.transpose().map_err(|error| format!("the value: {error}"))
    }

    pub fn headers(&self) -> Result<Vec<Header>, String> {
        // rdkafka panics on such a name, and has no other way to read one.
        catch_panic(|| Ok((self.headers)())).map_err(|_| "a header's name is not UTF-8".to_owned())
    }
}

/// Makes a row of a record, or says why it is a bad one.
pub(super) trait Convert<T>: Send + 'static {
    fn convert(&self, record: &Fetched<'_>) -> Result<T, String>;
}

pub(super) struct KafkaReader<C> {
    cursor: Arc<Cursor>,
    feed: Arc<Feed>,
    span: Span,
    convert: C,
    /// For how long a split with an end has had nothing.
    starved: Option<Wait>,
    /// The offset at which an endless split has announced that it is caught up, while it still is.
    announced: Cell<Option<i64>>,
    /// The last answer was that there is nothing to read.
    resting: bool,
}

impl<C> KafkaReader<C> {
    pub fn open(feed: Arc<Feed>, span: Span, convert: C) -> Self {
        let cursor = feed.cursor(&span.partition);
        assert!(cursor.can_start_at(span.from), "a partition's splits do not overlap");
        Self {
            cursor,
            feed,
            span,
            convert,
            starved: None,
            announced: Cell::new(None),
            resting: false,
        }
    }

    fn after(&mut self, pause: &Pause) -> Result<Read> {
        let Self { feed, span, cursor, starved, announced, .. } = self;
        let caught_up = matches!(pause, Pause::CaughtUp).then(|| cursor.next());
        let is_news = announced.replace(caught_up) != caught_up;
        Ok(match pause {
            Pause::Full => Read::More,
            Pause::Done => Read::Done,
            // The engine looks at a quiet split only if it stirs. Catching up frees the watermark,
            // and a marker that has been passed must be committed, or its deletion would be a loss.
            Pause::CaughtUp if is_news => Read::More,
            Pause::NotItsTurn | Pause::CaughtUp => Read::Pending(RECHECK),
            // The scout times the outages of endless splits.
            Pause::Fetching if span.until.is_none() => Read::Behind(RECHECK),
            Pause::Fetching => {
                starved.get_or_insert_with(|| feed.patience.wait()).check(|| {
                    let (partition, next) = (&span.partition, cursor.next());
                    feed.explain(format_args!("{partition}, offset {next} has not arrived"))
                })?;
                Read::Behind(RECHECK)
            }
        })
    }
}

impl<T, C: Convert<T>> Reader<T> for KafkaReader<C> {
    fn read(&mut self, out: &mut RowBuffer<'_, T>) -> Result<Read> {
        let (waker, mut records, mut bytes) = (out.waker().clone(), 0, 0);
        let pause = self.cursor.read(&self.feed, &self.span, &waker, &mut |record| {
            let position = (record.offset - self.span.from) as u64;
            let value = record.value.unwrap_or_default();
            let size = record.key.map_or(0, <[u8]>::len) + value.len();
            (records, bytes) = (records + 1, bytes + size as u64);
            match self.convert.convert(&record) {
                Ok(row) => out.push(position, size, row),
                Err(error) => out.reject(position, value, error),
            }
            !out.is_full()
        })?;
        if records > 0 {
            self.feed.weigh(records, bytes);
            self.starved = None;
        }
        let left = self.after(&pause)?;
        self.resting = matches!(left, Read::Pending(_));
        Ok(left)
    }

    fn position(&self) -> Result<Offset> {
        if !self.resting {
            // The epoch has ended with this split counted as behind, so the next must hear again.
            self.announced.set(None);
        }
        Offset::new(&(&self.span.partition, self.cursor.next()))
    }
}
