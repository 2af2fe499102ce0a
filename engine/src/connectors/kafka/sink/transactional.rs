//! The exactly-once sink, as the engine sees it. The engine keeps each epoch's rows in the outbox,
//! and hands them over after the commit, again in a later run if need be.
//!
//! Each row is encoded twice. A worker encodes it before the commit, only to see whether it is a bad
//! row, and it is encoded again to be published. The outbox holds rows and not records so that, if
//! Kafka refuses a record, a new run can publish the same rows with a corrected encoder.

use std::sync::Arc;

use penstock_core::connector::{BatchSink, Epoch, SinkContext};
use penstock_core::error::{Context, Error, ErrorKind, Result, catch_panic};
use penstock_core::record::Data;

use super::encode::{RecordEncoder, RecordFormat};
use super::publisher::{Assumption, EpochPublisher};
use super::targets::Targets;
use crate::connectors::kafka::message::Outgoing;
use crate::format::RowError;

pub(super) struct Transactional<T> {
    targets: Arc<Targets>,
    format: Arc<RecordFormat<T>>,
    assumption: Option<Assumption>,
    /// `None` until the engine opens the sink.
    opened: Option<(RecordEncoder<T>, EpochPublisher)>,
}

/// A worker's check before the commit. It gives the reason why a row is a bad row, if it is one.
pub(super) fn row_check<T>(
    format: &Arc<RecordFormat<T>>,
    targets: &Arc<Targets>,
) -> Result<impl FnMut(&T) -> Result<Option<String>> + use<T>> {
    let mut encoder = RecordEncoder::new(format, targets)?;
    Ok(move |row: &T| match encoder.encode(row) {
        Ok(_) => Ok(None),
        Err(RowError::Bad(reason)) => Ok(Some(reason)),
        Err(RowError::Fatal(error)) => Err(error),
    })
}

impl<T> Transactional<T> {
    pub fn new(
        targets: Arc<Targets>,
        format: Arc<RecordFormat<T>>,
        assumption: Option<Assumption>,
    ) -> Self {
        Self { targets, format, assumption, opened: None }
    }
}

/// The row is committed by now, so it cannot be a bad row any more. It has passed its check, but
/// perhaps in an earlier run, with another encoder.
fn encode_committed<T>(encoder: &mut RecordEncoder<T>, row: &T) -> Result<Outgoing> {
    encoder.encode(row).map_err(|error| match error {
        RowError::Bad(reason) => Error::new(ErrorKind::User, reason),
        RowError::Fatal(error) => error,
    })
}

impl<T: Data> BatchSink<T> for Transactional<T> {
    fn keeps_marker(&self) -> bool {
        true
    }

    fn open(&mut self, cx: &SinkContext) -> Result<Option<u64>> {
        self.targets.join_run(cx);
        let (publisher, marker) = EpochPublisher::open(&self.targets, cx, self.assumption)?;
        self.opened = Some((RecordEncoder::new(&self.format, &self.targets)?, publisher));
        Ok(marker)
    }

    fn settle(&mut self, _: &SinkContext) -> Result<()> {
        self.opened.as_mut().expect("a sink is opened first").1.renew_marker()
    }

    fn publish(
        &mut self,
        _: &SinkContext,
        epoch: Epoch,
        rows: &mut dyn Iterator<Item = Result<T>>,
    ) -> Result<()> {
        let (encoder, publisher) = self.opened.as_mut().expect("a sink is opened first");
        // All records are kept in memory, since `rows` can be read only once and a transaction that
        // an outage aborts has to be written again.
        let mut records = Vec::new();
        for row in rows {
            let row = row?;
            let record = catch_panic(|| encode_committed(encoder, &row)).context(|| {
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
        publisher.publish(epoch, &records)
    }
}
