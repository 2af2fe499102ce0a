//! Places in topics, and what it means when one is no longer there.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use penstock_core::error::{Error, ErrorKind, Result};
use penstock_core::record::Text;
use serde::{Deserialize, Serialize};

use crate::terminal::warn_of_loss;

/// A partition of a topic.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Partition {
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

pub(super) type Offsets = BTreeMap<Partition, i64>;

/// Offsets as the checkpoint and the progress hold them, and as Spark does: `{"topic": {"0": 23}}`.
pub(super) type ByTopic = BTreeMap<String, BTreeMap<i32, i64>>;

pub(super) fn by_topic(offsets: &Offsets) -> ByTopic {
    let mut topics = ByTopic::new();
    for (Partition { topic, number }, offset) in offsets {
        topics.entry(topic.to_string()).or_default().insert(*number, *offset);
    }
    topics
}

pub(super) fn by_partition(topics: &ByTopic) -> Offsets {
    let all = topics.iter().flat_map(|(topic, partitions)| {
        partitions.iter().map(|(number, offset)| (Partition::new(topic, *number), *offset))
    });
    all.collect()
}

/// The ranges of offsets that the user has agreed to lose.
#[derive(Clone, Debug, Default)]
pub(super) struct Gaps(pub Vec<(Partition, Range<i64>)>);

impl Gaps {
    /// Where to read on from, when `wanted` is next and the partition starts at `first`.
    pub fn resume(&self, partition: &Partition, wanted: i64, first: i64) -> Result<i64> {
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

/// Refuses to wait at `wanted` in a partition that ends before it, which would skip what is
/// written up to there.
pub(super) fn check_end(partition: &Partition, wanted: i64, end: i64) -> Result<()> {
    if wanted <= end {
        return Ok(());
    }
    let message = format!(
        "{partition} ends at offset {end}, and the query is to read from {wanted}: the topic has been \
         truncated or made anew, or the offset is of another cluster"
    );
    Err(Error::new(ErrorKind::Data, message))
}
