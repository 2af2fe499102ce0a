//! A fetched record, as the code that makes a row of it sees it.

use penstock_core::error::catch_panic;
use penstock_core::time::Timestamp;
use rdkafka::message::Headers;

use super::offsets::Partition;
use crate::connectors::kafka::message::Header;
use crate::format::{Decoder, Frame, RowError};

/// Makes rows of records. Each reader has its own, which holds its decoders.
pub(in crate::connectors::kafka) trait ToRow<T>:
    Send + 'static
{
    fn to_row(&mut self, record: &RawRecord<'_>) -> Result<T, RowError>;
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
    headers: &'a dyn HasHeaders,
}

impl<'a> RawRecord<'a> {
    pub(super) fn new(partition: &'a Partition, record: &'a impl rdkafka::Message) -> Self {
        let timestamp = Timestamp::from_millis(record.timestamp().to_millis().unwrap_or(-1));
        let (key, value) = (record.key(), record.payload());
        Self { partition, offset: record.offset(), timestamp, key, value, headers: record }
    }

    pub fn decode_key<T>(&self, decoder: &mut impl Decoder<T>) -> Result<Option<T>, RowError> {
        self.decode("the key", self.key, decoder)
    }

    pub fn decode_value<T>(&self, decoder: &mut impl Decoder<T>) -> Result<Option<T>, RowError> {
        self.decode("the value", self.value, decoder)
    }

    /// A missing key and a tombstone do not reach the decoder. `part` names them in errors.
    #[inline]
    fn decode<T>(
        &self,
        part: &str,
        bytes: Option<&[u8]>,
        decoder: &mut impl Decoder<T>,
    ) -> Result<Option<T>, RowError> {
        let Some(bytes) = bytes else { return Ok(None) };
        let find_header = |name: &str| self.headers.find_header(name);
        match decoder.decode(Frame::new(bytes).with_headers(&find_header)) {
            Ok(decoded) => Ok(Some(decoded)),
            Err(RowError::Bad(reason)) => Err(RowError::Bad(format!("{part}: {reason}"))),
            Err(RowError::Fatal(error)) => {
                let Self { partition, offset, .. } = self;
                Err(error.context(format!("{partition}, offset {offset}: {part}")).into())
            }
        }
    }

    pub fn headers(&self) -> Result<Vec<Header>, RowError> {
        self.headers.copy_headers().ok_or_else(|| RowError::bad("a header's name is not UTF-8"))
    }
}

/// The headers of rdkafka's `Message`, which cannot itself be `dyn`.
///
/// rdkafka panics on a name that is not UTF-8, and has no other way to read a header. So both
/// methods catch that panic.
trait HasHeaders {
    /// `None` if a name is not UTF-8.
    fn copy_headers(&self) -> Option<Vec<Header>>;

    /// The value of the last header of this name.
    fn find_header(&self, name: &str) -> Option<&[u8]>;
}

impl<M: rdkafka::Message> HasHeaders for M {
    fn copy_headers(&self) -> Option<Vec<Header>> {
        let headers = self.headers().into_iter().flat_map(Headers::iter);
        let copies = headers.map(|header| Header {
            key: header.key.to_owned(),
            value: header.value.map(<[u8]>::to_vec),
        });
        catch_panic(|| Ok(copies.collect())).ok()
    }

    fn find_header(&self, name: &str) -> Option<&[u8]> {
        let headers = self.headers()?;
        let readable = |at| catch_panic(|| Ok(headers.get(at))).ok();
        (0..headers.count()).rev().filter_map(readable).find(|header| header.key == name)?.value
    }
}
