//! Kafka's records, as they are read and as they are written.

use penstock_core::error::{Error, ErrorKind, Result};
use penstock_core::record::{HasFields, Record, Schema, Text};
use penstock_core::time::Timestamp;
use serde::{Deserialize, Serialize};

use crate::format::{Encode, Json};

/// The room that is made for an encoded key or value, which spares most of them a reallocation.
pub(super) const INITIAL_CAPACITY: usize = 128;

/// A row of a [`KafkaSource`](super::KafkaSource): a record with its key and value decoded.
///
/// ```
/// use penstock::connectors::kafka::{Header, Message};
///
/// let mut message = Message::new(Some("north"), Some(250));
/// message.headers.push(Header::new("version", "2"));
/// assert_eq!(message.header("version"), Some(&b"2"[..]));
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Message<K, V> {
    /// The key, if the record has one.
    pub key: Option<K>,
    /// The value, or `None` for a tombstone. An empty value is no tombstone: it goes to the decoder.
    pub value: Option<V>,
    /// The topic that it was read from.
    pub topic: Text,
    /// Its partition.
    pub partition: i32,
    /// Its offset in the partition.
    pub offset: i64,
    /// The producer's time or the broker's, as the topic is set up. A record that has neither
    /// gets Kafka's stand-in, a millisecond before 1970.
    pub timestamp: Timestamp,
    /// The headers, in order. A name may repeat.
    pub headers: Vec<Header>,
}

impl<K, V> Message<K, V> {
    /// A message to test a query with. It has no topic or headers, and its numbers and time are
    /// zero, until you set those fields.
    pub fn new(key: Option<K>, value: Option<V>) -> Self {
        let (topic, timestamp, headers) = Default::default();
        Self { key, value, topic, partition: 0, offset: 0, timestamp, headers }
    }

    /// The value of the last header of this name.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.headers.iter().rfind(|header| header.key == name)?.value.as_deref()
    }
}

impl<K, V> HasFields for Message<K, V> {}

#[diagnostic::do_not_recommend]
impl<K: Record, V: Record> Record for Message<K, V> {
    fn schema() -> Schema {
        Schema::record([
            ("key", Option::<K>::schema()),
            ("value", Option::<V>::schema()),
            ("topic", Schema::String),
            ("partition", Schema::I32),
            ("offset", Schema::I64),
            ("timestamp", Schema::Timestamp),
            ("headers", Vec::<Header>::schema()),
        ])
    }
}

/// A header of a [`Message`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Header {
    /// Its name.
    pub key: String,
    /// Its value, which Kafka allows to be null.
    pub value: Option<Vec<u8>>,
}

impl Header {
    /// A header that has a value.
    pub fn new(key: impl Into<String>, value: impl Into<Vec<u8>>) -> Self {
        Self { key: key.into(), value: Some(value.into()) }
    }
}

impl HasFields for Header {}

#[diagnostic::do_not_recommend]
impl Record for Header {
    fn schema() -> Schema {
        Schema::record([("key", Schema::String), ("value", Option::<Vec<u8>>::schema())])
    }
}

/// A record to write, as [`KafkaSink::encode`](super::KafkaSink::encode) makes it from a row.
///
/// ```
/// use penstock::connectors::kafka::Outgoing;
///
/// let update = Outgoing::json(&[1, 2])?.key("north").header("version", "2");
/// assert_eq!(update, Outgoing::new("[1,2]").key("north").header("version", "2"));
/// assert_ne!(Outgoing::tombstone(), Outgoing::new(""));
/// # Ok::<(), penstock::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Outgoing {
    pub(super) key: Option<Vec<u8>>,
    pub(super) value: Option<Vec<u8>>,
    pub(super) headers: Vec<Header>,
    pub(super) partition: Option<i32>,
    pub(super) timestamp: Option<Timestamp>,
    /// `None` stands for the sink's own.
    pub(super) topic: Option<Text>,
}

impl Outgoing {
    /// A record whose value is this text or these bytes.
    pub fn new(value: impl Into<Vec<u8>>) -> Self {
        Self { value: Some(value.into()), ..Self::tombstone() }
    }

    /// A record whose value is this JSON.
    pub fn json(value: &impl Serialize) -> Result<Self> {
        let mut bytes = Vec::with_capacity(INITIAL_CAPACITY);
        Json.encode(value, &mut bytes).map_err(|error| Error::wrap(ErrorKind::Data, error))?;
        Ok(Self::new(bytes))
    }

    /// A record without a value, which deletes its key from a compacted topic.
    pub fn tombstone() -> Self {
        let (key, value, headers, partition, timestamp, topic) = Default::default();
        Self { key, value, headers, partition, timestamp, topic }
    }

    /// Sets the key, which chooses the partition as it does in the Java client.
    pub fn key(self, key: impl Into<Vec<u8>>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// Adds a header.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<Vec<u8>>) -> Self {
        self.headers.push(Header { key: name.into(), value: Some(value.into()) });
        self
    }

    /// Sends it to this topic, in place of the sink's. If there is none such, it is a bad row.
    pub fn topic(self, topic: impl AsRef<str>) -> Self {
        Self { topic: Some(topic.as_ref().into()), ..self }
    }

    /// About how many bytes it has.
    pub(super) fn size(&self) -> usize {
        let len = |part: &Option<Vec<u8>>| part.as_ref().map_or(0, Vec::len);
        let headers = self.headers.iter().map(|header| header.key.len() + len(&header.value));
        len(&self.key) + len(&self.value) + headers.sum::<usize>()
    }

    /// Chooses the partition, whatever the key.
    pub fn partition(self, partition: i32) -> Self {
        Self { partition: Some(partition), ..self }
    }

    /// Sets the record's time, which is otherwise when it is sent. Kafka keeps whole milliseconds,
    /// and it must be after the start of 1970.
    pub fn timestamp(self, time: Timestamp) -> Self {
        Self { timestamp: Some(time), ..self }
    }
}
