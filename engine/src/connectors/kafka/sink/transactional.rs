//! The exactly-once sink, as the engine sees it. The engine keeps each epoch's rows in the outbox,
//! and hands them over after the commit, again in a later run if need be.

use penstock_core::connector::{BatchSink, Epoch, SinkContext};
use penstock_core::error::{Context, Result, catch_panic};
use penstock_core::record::Data;

use super::encode::RowEncoder;
use super::transaction::EpochPublisher;
use crate::connectors::kafka::settings::Settings;

pub(super) struct Transactional<T> {
    settings: Settings,
    topic: String,
    encoder: RowEncoder<T>,
    /// `None` until the engine opens the sink.
    publisher: Option<EpochPublisher>,
}

impl<T> Transactional<T> {
    pub fn new(settings: Settings, topic: String, encoder: RowEncoder<T>) -> Self {
        Self { settings, topic, encoder, publisher: None }
    }
}

impl<T: Data> BatchSink<T> for Transactional<T> {
    fn keeps_marker(&self) -> bool {
        true
    }

    fn open(&mut self, cx: &SinkContext) -> Result<Option<u64>> {
        let (publisher, marker) = EpochPublisher::open(&self.settings, &self.topic, cx)?;
        self.publisher = Some(publisher);
        Ok(marker)
    }

    fn publish(
        &mut self,
        _: &SinkContext,
        epoch: Epoch,
        rows: &mut dyn Iterator<Item = Result<T>>,
    ) -> Result<()> {
        // All records are kept in memory, since `rows` can be read only once and a transaction that
        // an outage aborts has to be written again.
        let mut records = Vec::new();
        for row in rows {
            let row = row?;
            let record = catch_panic(|| self.encoder.encode(&row)).context(|| {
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
        self.publisher.as_mut().expect("a sink is opened first").publish(epoch.number, &records)
    }
}
