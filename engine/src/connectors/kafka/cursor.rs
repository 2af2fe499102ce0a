//! One partition's queue of fetched records, which its splits read in turn.
//!
//! Offsets have holes, where there are transaction markers, aborted records or compacted ones. So
//! a range is over when the consumer is known to have passed its end, and never by counting.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::task::Waker;

use parking_lot::Mutex;
use penstock_core::error::{Error, ErrorKind, Result};
use rdkafka::Message;
use rdkafka::consumer::base_consumer::PartitionQueue;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::OwnedMessage;

use super::client::{Events, end_of_partition};
use super::feed::Feed;
use super::offsets::Partition;
use super::planner::Span;
use super::reader::Fetched;

pub(super) struct Cursor {
    place: Mutex<Place>,
    /// The partition's end in the newest survey.
    end: AtomicI64,
    /// The readers that wait for records, or for their turn.
    waiting: Arc<Mutex<Vec<Waker>>>,
}

struct Place {
    queue: PartitionQueue<Events>,
    /// Every record before this offset has been given.
    next: i64,
    /// No record from this offset on has been given.
    given: i64,
    /// The record that showed a range to be over. It is the first of a later one.
    held: Option<OwnedMessage>,
    /// The broker has said that there is no more, and has given nothing since.
    at_end: bool,
}

/// Why [`Cursor::read`] returned.
pub(super) enum Pause {
    /// The taker wants no more.
    Full,
    /// An earlier split of the partition is still being read.
    NotItsTurn,
    /// There are records that have not arrived, or there may be.
    Fetching,
    /// An endless split has had all that there is.
    CaughtUp,
    Done,
}

impl Cursor {
    pub fn new(mut queue: PartitionQueue<Events>, next: i64, end: i64) -> Self {
        let waiting = Arc::<Mutex<Vec<Waker>>>::default();
        let woken = waiting.clone();
        queue.set_nonempty_callback(move || wake(&woken));
        let place = Place { queue, next, given: next, held: None, at_end: false };
        Self { place: Mutex::new(place), end: AtomicI64::new(end), waiting }
    }

    pub fn saw_end(&self, end: i64) {
        self.end.store(end, Ordering::Relaxed);
    }

    /// The offset that the records given so far reach.
    pub fn next(&self) -> i64 {
        self.place.lock().next
    }

    /// Whether a split that starts at `from` would get all its records. The queue cannot go back.
    pub fn can_start_at(&self, from: i64) -> bool {
        self.place.lock().given <= from
    }

    /// Gives `take` the records of `span` that have arrived, for as long as it returns `true`.
    pub fn read(
        &self,
        feed: &Feed,
        span: &Span,
        waker: &Waker,
        take: &mut dyn FnMut(Fetched<'_>) -> bool,
    ) -> Result<Pause> {
        let mut waiting = self.waiting.lock();
        if !waiting.iter().any(|other| other.will_wake(waker)) {
            waiting.push(waker.clone());
        }
        drop(waiting);
        let mut place = self.place.lock();
        if place.next < span.from {
            return Ok(Pause::NotItsTurn);
        }
        let until = span.until.unwrap_or(i64::MAX);
        let full = place.give(feed, &span.partition, until, take)?;
        if !full && span.until.is_some() && place.next < until {
            // A trailing marker is passed in silence, and the end is only reported a fetch later.
            place.next = place.next.max(feed.position(&span.partition).unwrap_or(0));
        }
        Ok(if place.next >= until {
            wake(&self.waiting);
            Pause::Done
        } else if full {
            Pause::Full
        } else {
            feed.serve();
            let is_current = place.at_end && !feed.is_in_doubt();
            match span.until {
                None if is_current && place.next >= self.end.load(Ordering::Relaxed) => {
                    Pause::CaughtUp
                }
                _ => Pause::Fetching,
            }
        })
    }
}

fn wake(waiting: &Mutex<Vec<Waker>>) {
    let wakers = std::mem::take(&mut *waiting.lock());
    wakers.into_iter().for_each(Waker::wake);
}

impl Place {
    /// Gives records before `until`, and says whether it was the taker that ended it.
    fn give(
        &mut self,
        feed: &Feed,
        partition: &Partition,
        until: i64,
        take: &mut dyn FnMut(Fetched<'_>) -> bool,
    ) -> Result<bool> {
        let Self { queue, next, given, held, at_end } = self;
        while *next < until {
            let (offset, wants_more) = if let Some(record) = held.take() {
                (record.offset(), take(Fetched::new(partition, &record, &|| headers_of(&record))))
            } else {
                match queue.poll(std::time::Duration::ZERO) {
                    None => break,
                    Some(Ok(record)) if record.offset() >= until => {
                        (*next, *held, *at_end) = (record.offset(), Some(record.detach()), false);
                        break;
                    }
                    Some(Ok(record)) => {
                        let headers = || headers_of(&record);
                        (record.offset(), take(Fetched::new(partition, &record, &headers)))
                    }
                    Some(Err(KafkaError::PartitionEOF(_))) => {
                        let end = end_of_partition().or_else(|| feed.position(partition));
                        (*next, *at_end) = (end.unwrap_or(0).max(*next), true);
                        continue;
                    }
                    Some(Err(error)) => {
                        (*next, *at_end) = (recover(feed, partition, *next, &error)?, false);
                        continue;
                    }
                }
            };
            (*next, *given, *at_end) = (offset + 1, offset + 1, false);
            if !wants_more {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn headers_of(record: &impl Message) -> Vec<super::Header> {
    use rdkafka::message::Headers;
    let headers = record.headers().into_iter().flat_map(Headers::iter);
    headers
        .map(|header| super::Header {
            key: header.key.to_owned(),
            value: header.value.map(<[u8]>::to_vec),
        })
        .collect()
}

/// Where to go on after a fetch has failed at `next`. Only errors that lose nothing are passed over:
/// after some, such as a batch that does not decompress, librdkafka skips records.
fn recover(feed: &Feed, partition: &Partition, next: i64, error: &KafkaError) -> Result<i64> {
    match error.rdkafka_error_code() {
        Some(Code::AutoOffsetReset) => feed.skip_gap(partition, next),
        Some(
            Code::BrokerTransportFailure
            | Code::NetworkException
            | Code::OperationTimedOut
            | Code::RequestTimedOut
            | Code::UnknownPartition
            | Code::UnknownTopic
            | Code::UnknownTopicOrPartition,
        ) => Ok(next),
        _ => {
            let message = feed.explain(format_args!("{partition}, offset {next}: {error}"));
            Err(Error::new(ErrorKind::Io, message))
        }
    }
}
