//! The at-least-once sink. Workers send rows as they come, and an epoch commits only when the brokers
//! have confirmed all its records. After a crash, the rows since the last commit are sent again.

use std::sync::Arc;

use penstock_core::connector::{Epoch, ImmediateSink, SinkContext, Writer};
use penstock_core::error::{Error, ErrorKind, Result};
use penstock_core::record::Data;

use super::encode::{RecordEncoder, RecordFormat};
use super::producer::{Deliveries, Producer, QUEUE_BYTES, Sizes, USUAL_BATCH_BYTES};
use super::targets::Targets;
use crate::connectors::kafka::retry::{Failure, RetryPolicy};
use crate::format::RowError;

/// The size of a batch where the topic's limit is not known. It is the Java client's.
const CAUTIOUS_BATCH_BYTES: usize = 16 << 10;
/// How much more than librdkafka the brokers count for a record that is alone in its batch.
const BATCH_OVERHEAD: usize = 40;

pub(super) struct Immediate<T> {
    targets: Arc<Targets>,
    format: Arc<RecordFormat<T>>,
    /// All workers share it, so records reach a partition in the order in which they were sent.
    producer: Arc<Producer>,
}

impl<T> Immediate<T> {
    pub fn connect(targets: Arc<Targets>, format: Arc<RecordFormat<T>>) -> Result<Self> {
        let Targets { settings, topic, .. } = &*targets;
        let limit = targets.check_own()?.filter(|_| format.topic.is_none());
        // A record that the client refuses is a bad row, where one that the brokers refuse fails the
        // query. But the limit is on compressed bytes, which only they see.
        let is_compressed = settings.properties.keys().any(|name| name.contains("compression."));
        let record = limit.filter(|_| !is_compressed).map(|it| it.saturating_sub(BATCH_OVERHEAD));
        let batch = limit.map_or(CAUTIOUS_BATCH_BYTES, |limit| limit.min(USUAL_BATCH_BYTES));
        let sizes = Sizes { record: record.unwrap_or(QUEUE_BYTES), batch };
        // Records never time out by themselves: `retry_for` decides when to give up.
        let defaults = [("linger.ms", "0"), ("message.timeout.ms", "0")];
        let producer = Producer::new(settings, topic, sizes, &defaults, &[])?;
        // A format may refuse the sink's rows.
        RecordEncoder::new(&format, &targets)?;
        Ok(Self { targets, format, producer: Arc::new(producer) })
    }
}

impl<T: Data> ImmediateSink<T> for Immediate<T> {
    fn writer(&self, cx: &SinkContext, _: Epoch, _: usize) -> Result<Box<dyn Writer<T>>> {
        self.targets.join_run(cx);
        Ok(Box::new(ImmediateWriter {
            encoder: RecordEncoder::new(&self.format, &self.targets)?,
            producer: self.producer.clone(),
            retry_policy: self.targets.retry_policy(),
            deliveries: Arc::default(),
        }))
    }
}

/// Writes one worker's rows of one epoch.
struct ImmediateWriter<T> {
    encoder: RecordEncoder<T>,
    producer: Arc<Producer>,
    retry_policy: RetryPolicy,
    deliveries: Arc<Deliveries>,
}

/// No failure is retried here: librdkafka has retried what it could, and the rows were not kept.
fn fatal(failure: Failure) -> Error {
    match failure {
        Failure::Permanent(error) => error,
        Failure::Transient(reason) | Failure::Handshake(reason) | Failure::UnknownTopic(reason) => {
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
        let (producer, mut refused) = (&self.producer, Vec::new());
        for (at, row) in rows.iter().enumerate() {
            let record = match self.encoder.encode(row) {
                Ok(record) => record,
                Err(RowError::Bad(reason)) => {
                    refused.push((at, reason));
                    continue;
                }
                Err(RowError::Fatal(error)) => return Err(error),
            };
            match producer.send(&record, &self.deliveries, &self.retry_policy) {
                Err(Failure::Permanent(error)) if error.kind() == ErrorKind::Data => {
                    refused.push((at, error.to_string()));
                }
                sent => sent.map_err(fatal)?,
            }
        }
        // `send` also fails when an earlier record could not be delivered. Then this fails the query,
        // so that a good row is not rejected for it.
        producer.poll_events();
        producer.check_deliveries(&self.deliveries).map_err(fatal)?;
        Ok(refused)
    }

    fn finish(self: Box<Self>) -> Result<Vec<String>> {
        self.producer.wait_for_deliveries(&self.deliveries, &self.retry_policy).map_err(fatal)?;
        Ok(Vec::new())
    }
}
