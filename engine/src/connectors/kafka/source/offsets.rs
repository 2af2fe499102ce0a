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

/// The last record that has been read of a partition. No other record, in any replica's log, has both
/// its offset and its leader epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct LastRead {
    /// The offset after it.
    pub until: i64,
    pub leader_epoch: i32,
}

/// How a partition's queue starts.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct QueueStart {
    /// The next offset to read.
    pub next: i64,
    pub last_read: Option<LastRead>,
    /// It is to be read from its oldest record, whichever that is by the time of the first fetch.
    pub is_earliest: bool,
    pub end: PartitionEnd,
}

/// Where a partition ends, and how long an open transaction in it holds the watermark.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct PartitionEnd {
    /// The last stable offset: the end of its records, or the start of its oldest open transaction.
    pub stable: i64,
    /// The high watermark: the end of its records, whether they are committed or not.
    pub written: i64,
    /// Where its records ended when an open transaction was first seen. It stays there until it has
    /// been reached, or a partition that always has one open would hold the watermark for ever.
    pub held_until: i64,
}

impl PartitionEnd {
    /// Takes in a `newer` answer of the brokers, when the partition has been read up to `next`.
    pub fn update(&mut self, newer: Self, next: i64) {
        let begins_to_hold = newer.written > newer.stable && next >= self.held_until;
        let held_until = if begins_to_hold { newer.written } else { self.held_until };
        *self = Self { held_until: held_until.min(newer.written), ..newer };
    }
}

/// What one split reads: some offsets of a partition, or all from one on.
#[derive(Serialize, Deserialize)]
pub(super) struct OffsetRange {
    /// The id of the planner's `FetchState`, by which a reader in the same process finds it.
    pub fetch_state: u64,
    pub partition: Partition,
    /// Where the partition's first split of the same batch starts. A process without the planner
    /// starts to fetch there, since a later split may be opened first.
    pub batch_start: QueueStart,
    /// The first offset.
    pub from: i64,
    /// The offset after the last, or `None` for an endless split.
    pub until: Option<i64>,
    /// Whether no other partition of its topic is read.
    pub is_whole_topic: bool,
}

/// The ranges of offsets that the user has agreed to lose.
#[derive(Clone, Debug, Default)]
pub(in crate::connectors::kafka) struct AcceptedGaps(Vec<(Partition, Range<i64>)>);

impl AcceptedGaps {
    pub fn add(&mut self, partition: Partition, offsets: Range<i64>) {
        self.0.push((partition, offsets));
    }

    /// Whether the user has accepted a loss of offsets. If so, it warns of that.
    fn accepts(&self, Loss { partition, offsets, cause }: &Loss) -> bool {
        let covers = |(of, gap): &(Partition, Range<i64>)| {
            of == partition && gap.start <= offsets.start && offsets.end <= gap.end
        };
        let is_accepted = self.0.iter().any(covers);
        if is_accepted {
            warn_of_loss(
                &format!("a gap in the topic {}", partition.topic),
                format_args!("{partition}: the offsets {offsets:?} {cause}, as accepted"),
            );
        }
        is_accepted
    }

    /// Fails with all those of `losses` that the user has not accepted.
    pub(super) fn check(&self, losses: impl IntoIterator<Item = Loss>) -> Result<()> {
        let is_refused = |loss: &Loss| !loss.offsets.is_empty() && !self.accepts(loss);
        let losses: Vec<_> = losses.into_iter().filter(is_refused).collect();
        if losses.is_empty() {
            return Ok(());
        }
        let each = |text: fn(&Partition, &Loss) -> String, separator| {
            Vec::from_iter(losses.iter().map(|loss| text(&loss.partition, loss))).join(separator)
        };
        let message = format!(
            "{}; to go on, add `{}` to the source, or set the option `accept_gap` to `{}`",
            each(|of, loss| format!("{of}: the offsets {:?} {}", loss.offsets, loss.cause), "; "),
            each(
                |of, loss| format!(
                    "accept_gap(\"{}\", {}, {:?})",
                    of.topic, of.number, loss.offsets
                ),
                "."
            ),
            each(|of, loss| format!("{}:{}:{:?}", of.topic, of.number, loss.offsets), ","),
        );
        Err(Error::new(ErrorKind::Data, message))
    }
}

/// Offsets whose records the brokers no longer have. If there are none, it is no loss.
pub(super) struct Loss {
    partition: Partition,
    offsets: Range<i64>,
    cause: &'static str,
}

impl Loss {
    pub fn deleted(partition: &Partition, offsets: Range<i64>) -> Self {
        Self { partition: partition.clone(), offsets, cause: "were deleted before they were read" }
    }

    pub fn truncated(partition: &Partition, offsets: Range<i64>) -> Self {
        let cause = "were read and then lost by the brokers, as in an unclean election, so the \
                     records that take their place are still to be read";
        Self { partition: partition.clone(), offsets, cause }
    }
}

/// For a running query, whose next start finds out more.
pub(super) fn rewritten(partition: &Partition, next: i64) -> Error {
    let message = format!(
        "{partition} no longer has the records that were read up to offset {next}: the topic has been \
         truncated or made anew. Start the query again to learn which, and how to go on"
    );
    Error::new(ErrorKind::Data, message)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn open_transactions_hold_only_up_to_the_end_first_seen() {
        let mut end = PartitionEnd::default();
        let mut is_held_after = |stable, written| {
            end.update(PartitionEnd { stable, written, held_until: 0 }, end.stable);
            stable < end.held_until
        };
        assert!(!is_held_after(5, 5));
        assert!(is_held_after(5, 9));
        assert!(is_held_after(7, 20));
        assert!(!is_held_after(10, 30));
        assert!(is_held_after(10, 30));
    }
}
