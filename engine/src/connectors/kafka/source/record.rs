//! A fetched record, as the code that makes a row of it sees it.

use penstock_core::error::catch_panic;
use penstock_core::time::Timestamp;
use rdkafka::message::Headers;

use super::decode::Decode;
use super::offsets::Partition;
use crate::connectors::kafka::message::Header;

/// Makes a row of a record, or says why it is a bad row.
pub(in crate::connectors::kafka) trait ToRow<T>:
    Send + 'static
{
    fn to_row(&self, record: &RawRecord<'_>) -> Result<T, String>;
}

/// A record as the broker gave it. It borrows librdkafka's bytes.
pub(in crate::connectors::kafka) struct RawRecord<'a> {
    pub partition: &'a Partition,
    pub offset: i64,
    pub timestamp: Timestamp,
    pub key: Option<&'a [u8]>,
    /// `None` for a tombstone.
    pub value: Option<&'a [u8]>,
    /// Headers are parsed only if they are asked for.
    headers: &'a dyn CopyHeaders,
}

impl<'a> RawRecord<'a> {
    pub(super) fn new(partition: &'a Partition, record: &'a impl rdkafka::Message) -> Self {
        let timestamp = Timestamp::from_millis(record.timestamp().to_millis().unwrap_or(-1));
        let (key, value) = (record.key(), record.payload());
        Self { partition, offset: record.offset(), timestamp, key, value, headers: record }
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
        // rdkafka panics on a name that is not UTF-8, and has no other way to read one.
        catch_panic(|| Ok(self.headers.copy_headers()))
            .map_err(|_| "a header's name is not UTF-8".to_owned())
    }
}

/// The part of rdkafka's `Message` that is needed later. That trait cannot be `dyn`.
trait CopyHeaders {
    fn copy_headers(&self) -> Vec<Header>;
}

impl<M: rdkafka::Message> CopyHeaders for M {
    fn copy_headers(&self) -> Vec<Header> {
        let headers = self.headers().into_iter().flat_map(Headers::iter);
        headers
            .map(|header| Header {
                key: header.key.to_owned(),
                value: header.value.map(<[u8]>::to_vec),
            })
            .collect()
    }
}
