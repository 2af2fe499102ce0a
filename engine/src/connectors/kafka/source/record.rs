//! A fetched record, as the code that makes a row of it sees it.

use std::ops::Range;

use penstock_core::time::Timestamp;

use super::offsets::Partition;
use crate::connectors::kafka::message::Header;
use crate::format::{Decoder, Frame, RowError};

/// Makes rows of records. Each reader has its own, which holds its decoders.
pub(in crate::connectors::kafka) trait ToRow<T>:
    Send + 'static
{
    /// `None` passes over the record.
    fn to_row(&mut self, record: &RawRecord<'_>) -> Result<Option<T>, RowError>;
}

/// A record as the broker gave it.
pub(in crate::connectors::kafka) struct RawRecord<'a> {
    pub partition: &'a Partition,
    pub offset: i64,
    pub timestamp: Timestamp,
    pub key: Option<&'a [u8]>,
    /// `None` for a tombstone.
    pub value: Option<&'a [u8]>,
    pub(super) header_spans: &'a [HeaderSpan],
    pub(super) header_bytes: &'a [u8],
}

/// Where a header is among some bytes.
pub(super) struct HeaderSpan {
    /// `None` if it is not UTF-8.
    pub name: Option<Range<usize>>,
    pub value: Option<Range<usize>>,
}

impl<'a> RawRecord<'a> {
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
        let find_header = |name: &str| self.header(name);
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
        let header = |HeaderSpan { name, value }: &HeaderSpan| {
            let key = String::from_utf8(self.span(name)?.to_vec()).ok()?;
            Some(Header { key, value: self.span(value).map(<[u8]>::to_vec) })
        };
        let headers: Option<_> = self.header_spans.iter().map(header).collect();
        headers.ok_or_else(|| RowError::bad("a header's name is not UTF-8"))
    }

    /// The value of the last header of this name.
    fn header(&self, name: &str) -> Option<&'a [u8]> {
        let is_named = |header: &&HeaderSpan| self.span(&header.name) == Some(name.as_bytes());
        self.span(&self.header_spans.iter().rfind(is_named)?.value)
    }

    fn span(&self, span: &Option<Range<usize>>) -> Option<&'a [u8]> {
        span.clone().map(|span| &self.header_bytes[span])
    }
}
