//! The typed sink, and its two ways of delivery.

use std::fmt;
use std::sync::Arc;

use penstock_core::connector::{
    BatchSink, Delivery, Description, Epoch, ImmediateSink, Sink, SinkContext, Writer,
};
use penstock_core::error::{BoxError, Context, Error, ErrorKind, Result, catch_panic};
use penstock_core::record::Data;
use penstock_core::shape::{AnyMode, AnyTrigger};

use super::patience::{Failure, Patience};
use super::producer::{Producer, Tally};
use super::transaction::Transactions;
use super::{Kafka, Outgoing};

type Encode<T> = Box<dyn Fn(&T) -> Result<Outgoing, BoxError> + Send + Sync>;
type Key<T> = Box<dyn Fn(&T) -> Vec<u8> + Send + Sync>;

/// A sink that writes a record for each row: by default the row as JSON, without a key.
/// [`Kafka::sink`] makes it.
///
/// Each commit's rows are written in one transaction, so a consumer that reads committed records
/// sees them exactly once. That needs a checkpoint location. Every mode and trigger is taken.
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
    kafka: Kafka,
    topic: String,
    encode: Encode<T>,
    key: Option<Key<T>>,
    immediate: bool,
}

impl<T: Data> KafkaSink<T> {
    pub(super) fn new(kafka: &Kafka, topic: String) -> Self {
        let encode: Encode<T> = Box::new(|row| Ok(Outgoing::json(row)?));
        Self { kafka: kafka.clone(), topic, encode, key: None, immediate: false }
    }

    /// Gives each record a key, in place of any from [`Self::encode`]. A key goes to the partition
    /// that the Java client picks for it.
    pub fn key<K: Into<Vec<u8>>>(self, key: impl Fn(&T) -> K + Send + Sync + 'static) -> Self {
        Self { key: Some(Box::new(move |row| key(row).into())), ..self }
    }

    /// Makes each row's record, for another encoding, headers, a time or a tombstone. An error
    /// makes it a bad row of an [immediate](Self::immediate) sink, and otherwise fails the query.
    pub fn encode(
        self,
        encode: impl Fn(&T) -> Result<Outgoing, BoxError> + Send + Sync + 'static,
    ) -> Self {
        Self { encode: Box::new(encode), ..self }
    }

    /// Sends rows as they come, before the commit and without a transaction. That has the lowest
    /// latency and needs no checkpoint location, but after a failure some rows are sent again.
    pub fn immediate(self) -> Self {
        Self { immediate: true, ..self }
    }

    fn record(&self, row: &T) -> Result<Outgoing> {
        let record = (self.encode)(row).map_err(|error| Error::wrap(ErrorKind::User, error));
        let record = record.context(|| "cannot encode a row")?;
        Ok(match &self.key {
            Some(key) => record.key(key(row)),
            None => record,
        })
    }
}

impl<T> fmt::Debug for KafkaSink<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KafkaSink")
            .field("kafka", &self.kafka)
            .field("topic", &self.topic)
            .field("immediate", &self.immediate)
            .finish_non_exhaustive()
    }
}

impl<T: Data> Sink<T> for KafkaSink<T> {
    type Modes = AnyMode;
    type Triggers = AnyTrigger;

    fn delivery(self) -> Result<Delivery<T>> {
        let description = Description::new("kafka", &self.topic);
        if !self.immediate {
            return Ok(Delivery::batches(description, Transactional { sink: self, open: None }));
        }
        // Records never time out by themselves: `retry_for` decides when to give up.
        let defaults = [("linger.ms", "0"), ("message.timeout.ms", "0")];
        let producer = Producer::new(&self.kafka, &self.topic, &defaults, &[])?;
        producer.check_topic(&Patience::new(&self.kafka, || false))?;
        let sink = Immediate(Arc::new((self, producer)));
        Ok(Delivery::immediate(description, sink).checkpoint_optional().in_source_order())
    }
}

struct Transactional<T> {
    sink: KafkaSink<T>,
    open: Option<Transactions>,
}

impl<T: Data> BatchSink<T> for Transactional<T> {
    fn keeps_marker(&self) -> bool {
        true
    }

    fn open(&mut self, cx: &SinkContext) -> Result<Option<u64>> {
        let (transactions, marker) = Transactions::open(&self.sink.kafka, &self.sink.topic, cx)?;
        self.open = Some(transactions);
        Ok(marker)
    }

    fn publish(
        &mut self,
        _: &SinkContext,
        epoch: Epoch,
        rows: &mut dyn Iterator<Item = Result<T>>,
    ) -> Result<()> {
        // The rows come once, and a transaction that an outage aborts has to be written again.
        let mut records = Vec::new();
        for row in rows {
            let row = row?;
            let record = catch_panic(|| self.sink.record(&row)).context(|| {
                format!(
                    "row {} of batch {} is kept in the checkpoint until `key` and `encode` take it",
                    records.len() + 1,
                    epoch.batch_id
                )
            })?;
            records.push(record);
        }
        if records.is_empty() {
            return Ok(());
        }
        self.open.as_mut().expect("a sink is opened first").publish(epoch.number, &records)
    }
}

struct Immediate<T>(Arc<(KafkaSink<T>, Producer)>);

impl<T: Data> ImmediateSink<T> for Immediate<T> {
    fn writer(&self, cx: &SinkContext, _: Epoch, _: usize) -> Result<Box<dyn Writer<T>>> {
        let (shared, run) = (self.0.clone(), cx.clone());
        let patience = Patience::new(&shared.0.kafka, move || run.is_stopping());
        Ok(Box::new(ImmediateWriter { shared, patience, tally: Arc::default() }))
    }
}

struct ImmediateWriter<T> {
    shared: Arc<(KafkaSink<T>, Producer)>,
    patience: Patience,
    tally: Arc<Tally>,
}

/// librdkafka has already retried what it could, and the rows are gone from here.
fn fatal(failure: Failure) -> Error {
    match failure {
        Failure::Lasting(error) => error,
        Failure::Passing(reason) | Failure::Handshake(reason) | Failure::Missing(reason) => {
            Error::new(ErrorKind::Io, reason)
        }
    }
}

impl<T: Data> Writer<T> for ImmediateWriter<T> {
    fn write(&mut self, rows: Vec<T>) -> Result<()> {
        let refused = self.write_or_reject(rows)?.into_iter().next();
        refused.map_or(Ok(()), |(_, cause)| Err(Error::new(ErrorKind::Data, cause)))
    }

    fn write_or_reject(&mut self, rows: Vec<T>) -> Result<Vec<(usize, String)>> {
        let ((sink, producer), mut refused) = (&*self.shared, Vec::new());
        for (at, row) in rows.iter().enumerate() {
            let record = sink.record(row).map_err(Failure::from);
            match record.and_then(|record| producer.send(&record, &self.tally, &self.patience)) {
                Err(Failure::Lasting(error))
                    if matches!(error.kind(), ErrorKind::Data | ErrorKind::User) =>
                {
                    refused.push((at, error.to_string()));
                }
                sent => sent.map_err(fatal)?,
            }
        }
        // Where the fault was that of an earlier record, this fails, and no row is blamed for it.
        producer.serve();
        producer.check(&self.tally).map_err(fatal)?;
        Ok(refused)
    }

    fn finish(self: Box<Self>) -> Result<Vec<String>> {
        self.shared.1.confirm(&self.tally, &self.patience).map_err(fatal)?;
        Ok(Vec::new())
    }
}
