//! Records that have been copied out of librdkafka's queue, and are still to be decoded.
//!
//! Copying takes far less time than decoding. So a reader soon leaves its partition's queue to the
//! next split, and several workers decode one partition at once.

use std::ops::Range;

use penstock_core::error::catch_panic;
use penstock_core::time::Timestamp;
use rdkafka::Message;
use rdkafka::message::{BorrowedMessage, Headers};

use super::offsets::{LastRead, Partition};
use super::record::{HeaderSpan, RawRecord};
use crate::connectors::kafka::ffi;

#[derive(Default)]
pub(super) struct Taken {
    /// The keys, values and headers of all the records.
    bytes: Vec<u8>,
    headers: Vec<HeaderSpan>,
    records: Vec<Entry>,
    /// How many of `records` have been given out.
    given: usize,
    /// The newest record that it has ever held.
    pub last: Option<LastRead>,
}

struct Entry {
    offset: i64,
    timestamp: Timestamp,
    key: Option<Range<usize>>,
    value: Option<Range<usize>>,
    headers: Range<usize>,
}

impl Taken {
    #[inline]
    pub fn push(&mut self, record: &BorrowedMessage<'_>) {
        let first_header = self.headers.len();
        if let Some(headers) = record.headers() {
            for at in 0..headers.count() {
                // rdkafka panics on a name that is not UTF-8, and has no other way to read a header.
                let header = catch_panic(|| Ok(headers.get(at))).ok();
                let name = self.copy(header.as_ref().map(|header| header.key.as_bytes()));
                let value = self.copy(header.and_then(|header| header.value));
                self.headers.push(HeaderSpan { name, value });
            }
        }
        let entry = Entry {
            offset: record.offset(),
            timestamp: Timestamp::from_millis(record.timestamp().to_millis().unwrap_or(-1)),
            key: self.copy(record.key()),
            value: self.copy(record.payload()),
            headers: first_header..self.headers.len(),
        };
        let last = LastRead { until: entry.offset + 1, leader_epoch: ffi::leader_epoch(record) };
        self.last = Some(last).filter(|last| last.leader_epoch >= 0);
        self.records.push(entry);
    }

    #[inline]
    fn copy(&mut self, part: Option<&[u8]>) -> Option<Range<usize>> {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(part?);
        Some(start..self.bytes.len())
    }

    /// About how much memory its records take.
    #[inline]
    pub fn size(&self) -> usize {
        self.bytes.len() + self.records.len() * size_of::<Entry>()
    }

    pub fn is_empty(&self) -> bool {
        self.given == self.records.len()
    }

    /// Makes room, once all its records have been given out.
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.headers.clear();
        self.records.clear();
        self.given = 0;
    }

    #[inline]
    pub fn next<'a>(&'a mut self, partition: &'a Partition) -> Option<RawRecord<'a>> {
        let Entry { offset, timestamp, key, value, headers } = self.records.get(self.given)?;
        self.given += 1;
        let part = |range: &Option<Range<usize>>| range.clone().map(|range| &self.bytes[range]);
        Some(RawRecord {
            partition,
            offset: *offset,
            timestamp: *timestamp,
            key: part(key),
            value: part(value),
            header_spans: &self.headers[headers.clone()],
            header_bytes: &self.bytes,
        })
    }
}
