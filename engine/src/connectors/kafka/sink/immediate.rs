//! The at-least-once sink. Workers send rows as they come, and an epoch commits only when the brokers
//! have confirmed all its records. After a crash, the rows since the last commit are sent again.

use std::sync::Arc;

use penstock_core::connector::{Epoch, ImmediateSink, SinkContext, Writer};
use penstock_core::error::{Error, ErrorKind, Result};
use penstock_core::record::Data;

use super::encode::{RecordEncoder, RecordFormat};
use super::producer::{Deliveries, Producer};
use crate::connectors::kafka::retry::{Failure, RetryPolicy};
use crate::connectors::kafka::settings::Settings;
use crate::format::RowError;

pub(super) struct Immediate<T> {
    settings: Settings,
    format: RecordFormat<T>,
    /// All workers share it, so records reach a partition in the order in which they were sent.
    producer: Arc<Producer>,
}

impl<T> Immediate<T> {
    pub fn connect(settings: Settings, topic: &str, format: RecordFormat<T>) -> Result<Self> {
        // Records never time out by themselves: `retry_for` decides when to give up.
        let defaults = [("linger.ms", "0"), ("message.timeout.ms", "0")];
        let producer = Producer::new(&settings, topic, &defaults, &[])?;
        producer.check_topic(&RetryPolicy::new(&settings, || false))?;
        Ok(Self { settings, format, producer: Arc::new(producer) })
    }
}

impl<T: Data> ImmediateSink<T> for Immediate<T> {
    fn writer(&self, cx: &SinkContext, _: Epoch, _: usize) -> Result<Box<dyn Writer<T>>> {
        let cx = cx.clone();
        Ok(Box::new(ImmediateWriter {
            encoder: self.format.encoder()?,
            producer: self.producer.clone(),
            retry_policy: RetryPolicy::new(&self.settings, move || cx.is_stopping()),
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
