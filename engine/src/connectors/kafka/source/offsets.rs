//! Partitions and offsets, and the checks that no record is skipped in silence.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use penstock_core::error::{Error, ErrorKind, Result};
use penstock_core::record::Text;
use serde::{Deserialize, Serialize};

use crate::terminal::warn_of_loss;

/// A partition of a topic.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(in crate::connectors::kafka) struct Partition {
    pub topic: Text,
    pub number: i32,
}

impl Partition {
    pub fn new(topic: &str, number: i32) -> Self {
        Self { topic: topic.into(), number }
    }

    /// Its name to the engine. The checkpoint keeps watermarks by it.
    pub fn name(&self) -> String {
        format!("{}-{}", self.topic, self.number)
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "topic `{}`, partition {}", self.topic, self.number)
    }
}

/// An offset for each partition.
pub(super) type Offsets = BTreeMap<Partition, i64>;

/// Offsets as the checkpoint and the progress hold them, and as Spark does: `{"topic": {"0": 23}}`.
pub(in crate::connectors::kafka) type ByTopic = BTreeMap<String, BTreeMap<i32, i64>>;

pub(super) fn by_topic(offsets: &Offsets) -> ByTopic {
    let mut topics = ByTopic::new();
    for (Partition { topic, number }, offset) in offsets {
        topics.entry(topic.to_string()).or_default().insert(*number, *offset);
    }
    topics
}

pub(in crate::connectors::kafka) fn by_partition(topics: &ByTopic) -> Offsets {
    let all = topics.iter().flat_map(|(topic, partitions)| {
        partitions.iter().map(|(number, offset)| (Partition::new(topic, *number), *offset))
    });
    all.collect()
}

/// What one split reads: some offsets of a partition, or all from one on.
#[derive(Serialize, Deserialize)]
pub(super) struct OffsetRange {
    /// The id of the planner's `FetchState`, by which a reader in the same process finds it.
    pub fetch_state: u64,
    pub partition: Partition,
    /// Where the partition's first split of the same batch starts. A process without the planner
    /// starts to fetch there, since a later split may be opened first.
    pub batch_from: i64,
    /// The first offset.
    pub from: i64,
    /// The offset after the last, or `None` for an endless split.
    pub until: Option<i64>,
}

/// The ranges of offsets that the user has agreed to lose.
#[derive(Clone, Debug, Default)]
pub(in crate::connectors::kafka) struct AcceptedGaps(Vec<(Partition, Range<i64>)>);

impl AcceptedGaps {
    pub fn add(&mut self, partition: Partition, offsets: Range<i64>) {
        self.0.push((partition, offsets));
    }

    /// Fails if the offsets `next..end` of a deleted partition were unread, unless the user has
    /// accepted that gap.
    pub fn check_deleted(&self, partition: &Partition, next: i64, end: i64) -> Result<()> {
        self.resume_at(partition, next, end).map(drop)
    }

    /// Where to read on from, when `wanted` is next and the oldest offset left is `first`. If
    /// offsets between them have been deleted, it fails unless the user has accepted that gap.
    pub fn resume_at(&self, partition: &Partition, wanted: i64, first: i64) -> Result<i64> {
        if wanted >= first {
            return Ok(wanted);
        }
        let covers = |(of, gap): &(Partition, Range<i64>)| {
            of == partition && gap.start <= wanted && first <= gap.end
        };
        if self.0.iter().any(covers) {
            warn_of_loss(
                &format!("a gap in the topic {}", partition.topic),
                format_args!(
                    "{partition}: skipping the deleted offsets {wanted}..{first}, as accepted"
                ),
            );
            return Ok(first);
        }
        let Partition { topic, number } = partition;
        let message = format!(
            "{partition}: the offsets {wanted}..{first} were deleted before they were read; to go on \
             without them, add `accept_gap(\"{topic}\", {number}, {wanted}..{first})` to the source, \
             or set the option `accept_gap` to `{topic}:{number}:{wanted}..{first}`"
        );
        Err(Error::new(ErrorKind::Data, message))
    }
}

/// Fails if the partition ends before `wanted`. Waiting there would skip, in silence, whatever is
/// written up to that offset.
pub(super) fn check_end(partition: &Partition, wanted: i64, end: i64) -> Result<()> {
    if wanted <= end {
        return Ok(());
    }
    let message = format!(
        "{partition} ends at offset {end}, and the query is to read from {wanted}: the topic has been \
         truncated or made anew, or the offset is from other brokers"
    );
    Err(Error::new(ErrorKind::Data, message))
}
