//! The sink that a user builds.

use std::fmt;
use std::sync::Arc;

use penstock_core::change::Change;
use penstock_core::connector::{ChangeSink, Delivery, Description, Sink};
use penstock_core::error::{BoxError, Result, refused};
use penstock_core::record::Data;
use penstock_core::shape::{AnyMode, AnyTrigger};

use super::encode::{PartFormat, RecordEncoder, RecordFormat};
use super::immediate::Immediate;
use super::publisher::Assumption;
use super::targets::Targets;
use super::transactional::{Transactional, row_check};
use crate::connectors::kafka::message::Outgoing;
use crate::connectors::kafka::settings::Settings;
use crate::format::{Encode, Json};

/// A sink that writes a record for each row: by default the row as JSON, without a key.
/// [`Kafka::sink`](crate::connectors::kafka::Kafka::sink) makes it.
///
/// Each commit's rows are written in one transaction, so a consumer that reads committed records
/// sees them exactly once. That needs a checkpoint location. Every mode and trigger is taken.
/// In changes mode each row needs a key, and a key that leaves the result gets a tombstone.
///
/// ```
/// use penstock::connectors::kafka::{Kafka, Outgoing};
/// use penstock::prelude::*;
///
/// #[derive(Clone, Serialize, Deserialize)]
/// struct Stock { item: String, left: u32 }
///
/// let kafka = Kafka::new("localhost:9092");
/// let as_json = kafka.sink("stock").key(|stock: &Stock| stock.item.clone());
/// let compacted = kafka.sink("stock").encode(|stock: &Stock| {
///     let record = match stock.left {
///         0 => Outgoing::tombstone(),
///         left => Outgoing::new(left.to_string()),
///     };
///     Ok(record.key(&*stock.item))
/// });
/// ```
#[must_use]
pub struct KafkaSink<T> {
    settings: Settings,
    topic: String,
    format: RecordFormat<T>,
    immediate: bool,
    assumption: Option<Assumption>,
}

impl<T: Data> KafkaSink<T> {
    pub(in crate::connectors::kafka) fn new(settings: &Settings, topic: String) -> Self {
        let format = RecordFormat { value: PartFormat::value(Json), key: None, topic: None };
        Self { settings: settings.clone(), topic, format, immediate: false, assumption: None }
    }

    /// Gives each record a key, in place of any from [`Self::encode`]. A key goes to the partition
    /// that the Java client picks for it.
    pub fn key<K: Into<Vec<u8>>>(mut self, key: impl Fn(&T) -> K + Send + Sync + 'static) -> Self {
        self.format.key = Some(PartFormat::key_bytes(move |row| key(row).into()));
        self
    }

    /// Like [`Self::key`], for a key of any type that `format` can write.
    pub fn key_as<K: 'static>(
        mut self,
        format: impl Encode<K>,
        key: impl Fn(&T) -> K + Send + Sync + 'static,
    ) -> Self {
        self.format.key = Some(PartFormat::key(format, key));
        self
    }

    /// Writes each row in this format, in place of [`Json`](struct@Json) or [`Self::encode`]. The
    /// record gets any headers that the format's encoder gives.
    ///
    /// ```
    /// use penstock::connectors::kafka::Kafka;
    /// use penstock::format::{Json, Utf8};
    ///
    /// let lines = Kafka::new("localhost:9092").sink::<String>("lines");
    /// let lines = lines.value(Utf8).key_as(Json, |line| line.len());
    /// ```
    pub fn value(mut self, format: impl Encode<T>) -> Self {
        self.format.value = PartFormat::value(format);
        self
    }

    /// Sends each row to the topic that this gives. If there is none such, it is a bad row. The sink's
    /// own topic must still exist, since its marker is kept there.
    ///
    /// ```
    /// use penstock::connectors::kafka::Kafka;
    ///
    /// let events = Kafka::new("localhost:9092").sink::<(String, i64)>("events");
    /// let by_tenant = events.topic(|(tenant, _)| format!("events-{tenant}"));
    /// ```
    pub fn topic<N: AsRef<str>>(mut self, topic: impl Fn(&T) -> N + Send + Sync + 'static) -> Self {
        self.format.topic = Some(Box::new(move |row| topic(row).as_ref().into()));
        self
    }

    /// Says whether this batch is in the topic, for the one case in which the sink cannot tell: a run
    /// has ended while writing it, and the brokers have since lost its marker. The error that refuses
    /// that start gives the batch. At any other time the call has no effect.
    pub fn assume_written(self, batch_id: u64, is_written: bool) -> Self {
        Self { assumption: Some(Assumption { batch_id, is_written }), ..self }
    }

    /// Makes each row's record, for headers, a partition, a time or a tombstone. An error
    /// makes it a bad row.
    ///
    /// Unless the sink is [immediate](Self::immediate), this and the key's function are called at least
    /// twice for each row: before the commit to check it, and afterwards to publish it.
    pub fn encode(
        mut self,
        encode: impl Fn(&T) -> Result<Outgoing, BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.format.value = PartFormat::record(encode);
        self
    }

    /// Sends rows as they come, before the commit and without a transaction. That has the lowest
    /// latency and needs no checkpoint location, but after a failure some rows are sent again.
    pub fn immediate(self) -> Self {
        Self { immediate: true, ..self }
    }
}

impl<T> fmt::Debug for KafkaSink<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KafkaSink")
            .field("kafka", &self.settings.redacted())
            .field("topic", &self.topic)
            .field("immediate", &self.immediate)
            .finish_non_exhaustive()
    }
}

impl<T: Data> Sink<T> for KafkaSink<T> {
    type Modes = AnyMode;
    type Triggers = AnyTrigger;

    fn delivery(self) -> Result<Delivery<T>> {
        let description = describe(&self.topic);
        let Self { settings, topic, format, immediate, assumption } = self;
        let (targets, format) = (Arc::new(Targets::new(settings, topic)?), Arc::new(format));
        Ok(if immediate {
            let sink = Immediate::connect(targets, format)?;
            Delivery::immediate(description, sink).checkpoint_optional().in_source_order()
        } else {
            let sink = Transactional::new(targets.clone(), format.clone(), assumption);
            Delivery::batches(description, sink).check_rows(move || row_check(&format, &targets))
        })
    }
}

impl<T: Data> ChangeSink<T> for KafkaSink<T> {
    type Triggers = AnyTrigger;

    fn change_delivery(self) -> Result<Delivery<Change<T>>> {
        let description = describe(&self.topic);
        let Self { settings, topic, format, immediate, assumption } = self;
        if immediate {
            return Err(refused(
                "an immediate sink cannot take changes, since nothing would take back a row that it has \
                 sent before a crash: remove `immediate()`",
            ));
        }
        let (targets, format) =
            (Arc::new(Targets::new(settings, topic)?), Arc::new(format.of_changes()));
        let sink = Transactional::new(targets.clone(), format.clone(), assumption);
        let (checked, checked_for) = (format.clone(), targets.clone());
        let delivery = Delivery::batches(description, sink)
            .check_rows(move || row_check(&checked, &checked_for));
        Ok(delivery.keyed_by_bytes(move || {
            let mut encoder = RecordEncoder::new(&format, &targets)?;
            Ok(move |row: &T| encoder.identity(row))
        }))
    }
}

/// The broker forgets a marker after a while, so its absence says nothing of a topic.
fn describe(topic: &str) -> Description {
    let mut description = Description::new("kafka", topic);
    description.is_known_by_place = true;
    description
}
