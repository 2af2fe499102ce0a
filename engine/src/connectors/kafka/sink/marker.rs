//! The sink's note of what it has published.
//!
//! Apart from records, the only thing that a Kafka transaction can write is a consumer group's
//! offsets. So the marker is stored as a group's offset for the topic's partition 0. Nobody consumes
//! with that group. It is named after the query and the sink, so no other query sees the marker, and
//! every run of this one does.
//!
//! | Published | The "offset" | Its metadata |
//! | --- | --- | --- |
//! | Nothing yet | 0 | The run's id |
//! | All of epoch 7 | 7 | The run's id |
//! | 500 records of epoch 7 | 6 | The run's id, a space, and 500 |

use penstock_core::error::Result;
use rdkafka::consumer::Consumer as _;
use rdkafka::{Offset, TopicPartitionList};

use crate::connectors::kafka::client::{self, Consumer};
use crate::connectors::kafka::retry::RetryPolicy;

#[derive(Clone)]
pub(super) struct Marker {
    /// Every epoch up to this one has been published.
    pub epoch: u64,
    /// So have this many records of the next.
    pub records: usize,
    /// The run that has published the newest of them.
    pub run_id: String,
}

impl Marker {
    /// The newest epoch of which anything has been published.
    pub fn newest_epoch(&self) -> u64 {
        self.epoch + u64::from(self.records > 0)
    }

    /// How many of the `count` records of `epoch` have been published.
    pub fn records_of(&self, epoch: u64, count: usize) -> usize {
        match epoch.checked_sub(self.epoch) {
            None | Some(0) => count,
            Some(1) => self.records.min(count),
            Some(_) => 0,
        }
    }

    pub fn as_offsets(&self, topic: &str) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        let mut entry = list.add_partition(topic, 0);
        match self.records {
            0 => entry.set_metadata(&self.run_id),
            records => entry.set_metadata(format!("{} {records}", self.run_id)),
        }
        entry
            .set_offset(Offset::Offset(self.epoch as i64))
            .expect("an epoch's number is an offset");
        list
    }

    /// Reads it with a consumer of its `group`.
    pub fn read(
        consumer: &Consumer,
        (group, topic): (&str, &str),
        retry_policy: &RetryPolicy,
    ) -> Result<Option<Self>> {
        retry_policy.retry(|timeout| {
            let failed = |error| client::group_failure(consumer, group, &error);
            let mut asked = TopicPartitionList::new();
            asked.add_partition(topic, 0);
            client::poll_events(consumer);
            let answer = consumer.committed_offsets(asked, timeout).map_err(failed)?;
            let Some(entry) = answer.find_partition(topic, 0) else { return Ok(None) };
            entry.error().map_err(failed)?;
            let epoch = entry.offset().to_raw().and_then(|offset| u64::try_from(offset).ok());
            let (run_id, records) =
                entry.metadata().split_once(' ').unwrap_or((entry.metadata(), ""));
            let (run_id, records) = (run_id.to_owned(), records.parse().unwrap_or(0));
            Ok(epoch.map(|epoch| Self { epoch, records, run_id }))
        })
    }
}
