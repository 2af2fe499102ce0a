//! The source that a user builds, whose rows are [`Message`]s.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use penstock_core::connector::{
    Description, Planner, ReadContext, Reader, Source, SourceContext, Split,
};
use penstock_core::error::Result;
use penstock_core::record::Schema;
use penstock_core::time::Timestamp;

use super::debezium::Debezium;
use super::offsets::{OffsetRange, Partition};
use super::raw::RawSource;
use super::record::{RawRecord, ToRow};
use super::subscription::{Start, Subscription};
use crate::connectors::kafka::message::Message;
use crate::format::{Decode, Decoder, FormatContext, Json, RowError, Utf8};

/// A source of the committed records of some topics, as [`Message`]s.
/// [`Kafka::subscribe`](crate::connectors::kafka::Kafka::subscribe) makes it.
///
/// `K` and `V` are the [formats](Decode) of keys and values. A record that one of them cannot read is
/// a bad row. A missing key and a tombstone are not decoded. Partitions that appear after the
/// query's first start are read from their beginning.
///
/// ```
/// use penstock::connectors::kafka::{Kafka, Message, Raw, Start};
/// use penstock::prelude::*;
///
/// #[derive(Clone, Serialize, Deserialize)]
/// struct Click { url: String }
///
/// let source = Kafka::new("localhost:9092")
///     .subscribe_pattern("clicks-.*")
///     .key(Raw)
///     .start(Start::Latest)
///     .max_offsets_per_trigger(100_000);
/// let clicks = Session::new()?.read_stream().source(source).load::<Message<Vec<u8>, Click>>()?;
/// # Ok::<(), penstock::Error>(())
/// ```
#[must_use]
pub struct KafkaSource<K = Utf8, V = Json> {
    raw: RawSource,
    key: Arc<K>,
    value: Arc<V>,
}

impl KafkaSource {
    pub(in crate::connectors::kafka) fn new(subscription: Subscription) -> Self {
        Self { raw: RawSource::new(subscription), key: Arc::new(Utf8), value: Arc::new(Json) }
    }

    /// Reads the records as Debezium's JSON envelopes, and gives the rows of their table as they change.
    pub fn debezium(self) -> Debezium {
        Debezium::new(self.raw)
    }
}

impl<K, V> KafkaSource<K, V> {
    /// Decodes keys with this, in place of [`Utf8`].
    pub fn key<D>(self, format: D) -> KafkaSource<D, V> {
        KafkaSource { raw: self.raw, key: Arc::new(format), value: self.value }
    }

    /// Decodes values with this, in place of [`Json`](struct@Json).
    pub fn value<D>(self, format: D) -> KafkaSource<K, D> {
        KafkaSource { raw: self.raw, key: self.key, value: Arc::new(format) }
    }

    /// Where the first run starts. The default is [`Start::Earliest`].
    pub fn start(mut self, start: Start) -> Self {
        self.raw.subscription.start = start;
        self
    }

    /// Has the first run start one partition at this offset. The others follow [`Self::start`].
    pub fn start_offset(mut self, topic: &str, partition: i32, offset: i64) -> Self {
        self.raw.subscription.start_offsets.insert(Partition::new(topic, partition), offset);
        self
    }

    /// Ends one partition of a table before this offset. A stream refuses it.
    pub fn end_offset(mut self, topic: &str, partition: i32, offset: i64) -> Self {
        self.raw.subscription.end_offsets.insert(Partition::new(topic, partition), offset);
        self
    }

    /// Ends a table's other partitions before their first record of this time or later.
    pub fn end_time(mut self, time: Timestamp) -> Self {
        self.raw.subscription.end_time = Some(time);
        self
    }

    /// Also writes each commit's offsets to this consumer group, for tools that show lag. The query
    /// never reads them, and the group must have no consumers.
    pub fn report_to_group(mut self, group: impl Into<String>) -> Self {
        self.raw.subscription.group = Some(group.into());
        self
    }

    /// Reads at most this many offsets in a micro-batch, shared among the partitions by their
    /// backlog. Otherwise a batch keeps to about the session's `max_batch_bytes`.
    pub fn max_offsets_per_trigger(mut self, offsets: u64) -> Self {
        self.raw.subscription.max_offsets = Some(offsets);
        self
    }

    /// How often to look for new partitions and topics. The default is 5 seconds.
    pub fn discovery_interval(mut self, interval: Duration) -> Self {
        self.raw.subscription.discovery_interval = interval;
        self
    }

    /// Goes on if the brokers have lost records of this partition, provided that all of them are
    /// within `offsets`. Any other loss still fails the query, so the call can stay in the program.
    pub fn accept_gap(mut self, topic: &str, partition: i32, offsets: Range<i64>) -> Self {
        self.raw.subscription.gaps.add(Partition::new(topic, partition), offsets);
        self
    }

    /// Reads a topic that has been made anew from its start, provided that it has this id. The
    /// error that refuses such a topic gives its id.
    pub fn accept_new_topic(mut self, topic: impl Into<String>, id: impl Into<String>) -> Self {
        self.raw.subscription.new_topics.push((topic.into(), id.into()));
        self
    }
}

impl<K, V> Clone for KafkaSource<K, V> {
    fn clone(&self) -> Self {
        let Self { raw, key, value } = self;
        Self { raw: raw.clone(), key: key.clone(), value: value.clone() }
    }
}

impl<K, V> fmt::Debug for KafkaSource<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Subscription { settings, topics, start, .. } = &self.raw.subscription;
        f.debug_struct("KafkaSource")
            .field("kafka", &settings.redacted())
            .field("topics", topics)
            .field("start", start)
            .finish_non_exhaustive()
    }
}

impl<Key: 'static, Value: 'static, K: Decode<Key>, V: Decode<Value>> Source<Message<Key, Value>>
    for KafkaSource<K, V>
{
    fn describe(&self) -> Description {
        self.raw.describe()
    }

    fn planner(&self, cx: &SourceContext) -> Result<Box<dyn Planner>> {
        self.raw.planner(cx)
    }

    fn open(
        &self,
        split: &Split,
        cx: &ReadContext<'_>,
    ) -> Result<Box<dyn Reader<Message<Key, Value>>>> {
        // Keys and values need not be records, so they have no schema here. And the query says only
        // which fields of a `Message` it uses, and not which fields of those.
        let topic = split.spec::<OffsetRange>()?.partition.topic;
        let format_cx = FormatContext::new(&Schema::Any).stopped_by(cx.stopping());
        let decoder = MessageDecoder {
            key: self.key.clone().decoder(&format_cx.clone().of_keys(&topic))?,
            value: self.value.clone().decoder(&format_cx.of_values(&topic))?,
            uses_headers: cx.uses("headers"),
        };
        self.raw.open(split, decoder, cx)
    }

    fn locate(&self, split: &Split, position: u64) -> String {
        RawSource::locate(split, position)
    }
}

/// One reader's decoders of keys and values.
struct MessageDecoder<K, V> {
    key: K,
    value: V,
    /// If the query never reads `headers`, they are not copied. The decoders still see them.
    uses_headers: bool,
}

impl<Key, Value, K: Decoder<Key>, V: Decoder<Value>> ToRow<Message<Key, Value>>
    for MessageDecoder<K, V>
{
    fn to_row(&mut self, record: &RawRecord<'_>) -> Result<Option<Message<Key, Value>>, RowError> {
        Ok(Some(Message {
            key: record.decode_key(&mut self.key)?,
            value: record.decode_value(&mut self.value)?,
            topic: record.partition.topic.clone(),
            partition: record.partition.number,
            offset: record.offset,
            timestamp: record.timestamp,
            headers: if self.uses_headers { record.headers()? } else { Vec::new() },
        }))
    }
}
