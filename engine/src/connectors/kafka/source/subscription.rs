//! What the user has asked a source to read.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use penstock_core::time::Timestamp;

use super::offsets::{AcceptedGaps, Offsets, Partition};
use crate::connectors::kafka::settings::Settings;

/// Where a query's first run starts to read. The offsets are saved before `start` returns, and
/// later runs go on from the checkpoint.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// At the oldest record.
    #[default]
    Earliest,
    /// After the newest committed record.
    Latest,
    /// At each partition's first record of this time or later, or at its end if it has none.
    Time(Timestamp),
}

#[derive(Clone, Debug)]
pub(in crate::connectors::kafka) enum Topics {
    Named(Vec<String>),
    /// Those whose whole name matches this regular expression.
    Matching(String),
    /// Only these partitions of theirs.
    Assigned(BTreeSet<Partition>),
}

impl fmt::Display for Topics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(names) => f.write_str(&names.join(", ")),
            Self::Matching(pattern) => write!(f, "topics matching {pattern}"),
            Self::Assigned(partitions) => {
                f.write_str(&Vec::from_iter(partitions.iter().map(Partition::name)).join(", "))
            }
        }
    }
}

/// A source's settings. [`KafkaSource`](super::KafkaSource)'s methods document them.
#[derive(Clone)]
pub(in crate::connectors::kafka) struct Subscription {
    pub settings: Settings,
    pub topics: Topics,
    /// Where the first run starts the partitions that the next two fields do not name.
    pub start: Start,
    /// Partitions that start at an offset of their own.
    pub start_offsets: Offsets,
    /// Partitions that start at their end, which Spark's option can say of each.
    pub start_at_end: Vec<Partition>,
    /// Where a table ends: at a partition's own offset, or else at this time.
    pub end_offsets: Offsets,
    pub end_time: Option<Timestamp>,
    /// The most offsets in one micro-batch.
    pub max_offsets: Option<u64>,
    /// How often to look for new partitions and topics.
    pub discovery_interval: Duration,
    pub gaps: AcceptedGaps,
    /// The names and ids of topics that have been made anew, and are to be read from their start.
    pub new_topics: Vec<(String, String)>,
    /// The consumer group that is told the committed offsets.
    pub group: Option<String>,
}

impl Subscription {
    pub fn new(settings: &Settings, topics: Topics) -> Self {
        Self {
            settings: settings.clone(),
            topics,
            start: Start::Earliest,
            start_offsets: Offsets::new(),
            start_at_end: Vec::new(),
            end_offsets: Offsets::new(),
            end_time: None,
            max_offsets: None,
            discovery_interval: Duration::from_secs(5),
            gaps: AcceptedGaps::default(),
            new_topics: Vec::new(),
            group: None,
        }
    }
}
