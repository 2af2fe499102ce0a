//! What the checkpoint keeps of a source: its offsets, and what shows that they still stand for the
//! same records.

use std::collections::BTreeMap;

use penstock_core::connector::Offset;
use penstock_core::error::Result;
use penstock_core::record::Text;
use serde::{Deserialize, Serialize};

use super::offsets::{ByTopic, LastRead, Offsets, Partition, by_partition, by_topic};

/// The key that stands beside the topics in the saved offset. No topic can have this name.
const CHECKS: &str = "#checks";

#[derive(Default)]
pub(super) struct ReadState {
    /// The next offset of each partition. Partitions that are no longer read stay, so that one that
    /// comes back is not read twice.
    pub offsets: Offsets,
    pub topic_ids: BTreeMap<Text, String>,
    pub last_read: BTreeMap<Partition, LastRead>,
}

#[derive(Default, Serialize, Deserialize)]
struct Checks {
    topic_ids: BTreeMap<Text, String>,
    /// By topic and partition, the offset after the last record read, and its leader epoch.
    last_read: BTreeMap<Text, BTreeMap<i32, (i64, i32)>>,
}

impl ReadState {
    pub fn load(saved: &Offset) -> Result<Self> {
        let mut entries: BTreeMap<String, Offset> = saved.read()?;
        let checks = entries.remove(CHECKS).map(|checks| checks.read()).transpose()?;
        let Checks { topic_ids, last_read } = checks.unwrap_or_default();
        let offsets = by_partition(&Offset::new(&entries)?.read::<ByTopic>()?);
        let last_read = last_read.iter().flat_map(|(topic, partitions)| {
            partitions.iter().map(|(&number, &(until, leader_epoch))| {
                (Partition::new(topic, number), LastRead { until, leader_epoch })
            })
        });
        Ok(Self { offsets, topic_ids, last_read: last_read.collect() })
    }

    pub fn save(&self) -> Result<Offset> {
        let mut checks = Checks { topic_ids: self.topic_ids.clone(), ..Checks::default() };
        for (Partition { topic, number }, last) in &self.last_read {
            let of_topic = checks.last_read.entry(topic.clone()).or_default();
            of_topic.insert(*number, (last.until, last.leader_epoch));
        }
        let mut entries: BTreeMap<String, Offset> =
            Offset::new(&by_topic(&self.offsets))?.read()?;
        entries.insert(CHECKS.to_owned(), Offset::new(&checks)?);
        Offset::new(&entries)
    }

    /// The splits of a partition may report in any order.
    pub fn note_read(&mut self, partition: Partition, last: Option<LastRead>) {
        if let Some(last) = last.max(self.last_read.get(&partition).copied()) {
            self.last_read.insert(partition, last);
        }
    }

    /// Forgets all that has been read of a topic.
    pub fn forget(&mut self, topic: &str) {
        self.offsets.retain(|partition, _| partition.topic != topic);
        self.last_read.retain(|partition, _| partition.topic != topic);
        self.topic_ids.remove(topic);
    }
}
