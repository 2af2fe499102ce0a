//! Keeps a run's offsets, and cuts what lies beyond them into splits.

use std::sync::Arc;
use std::time::Duration;

use penstock_core::connector::{
    Backlog, Batch, Ledger, Offset, Placement, Planner, SourceContext, Split,
};
use penstock_core::error::Result;
use serde::{Deserialize, Serialize};

use super::feed::Feed;
use super::offsets::{ByTopic, Offsets, Partition, by_partition, by_topic, check_end};
use super::patience::Patience;
use super::scout::Scout;
use super::subscription::Subscription;
use super::survey::Survey;
use super::{Start, refused};
use crate::terminal::warn_of_loss;

/// Splits state their size, so that each is read in one go. One of unknown size could be left
/// half read at the end of a tick, which the next of its partition would wait for in vain.
const SPLIT_BYTES: u64 = 1 << 20;

/// A split: some offsets of a partition, or all from one on.
#[derive(Serialize, Deserialize)]
pub(super) struct Span {
    pub feed: u64,
    pub partition: Partition,
    /// Where the partition's first split of the same batch starts.
    pub batch_from: i64,
    pub from: i64,
    pub until: Option<i64>,
}

pub(super) struct KafkaPlanner {
    scout: Option<Scout>,
    feed: Arc<Feed>,
    /// Partitions that are no longer read stay, so that one that comes back is not read twice.
    offsets: Offsets,
    /// The partitions that are read, and where they ended when they were last seen.
    ends: Offsets,
    frozen: bool,
    max_offsets: Option<u64>,
    max_batch_bytes: u64,
    discovery_interval: Duration,
}

impl KafkaPlanner {
    pub fn start(subscription: &Subscription, cx: &SourceContext) -> Result<Self> {
        if subscription.max_offsets == Some(0) {
            return Err(refused("`max_offsets_per_trigger` must be at least 1"));
        }
        let patience = Patience::of_source(&subscription.kafka, cx);
        let feed = Arc::new(Feed::new(subscription, patience)?);
        let survey = feed.patience.at_start().retry(|timeout| feed.look(timeout))?;
        let mut offsets = match cx.start::<ByTopic>()? {
            Some(saved) => by_partition(&saved),
            None => first_offsets(subscription, &feed, &survey)?,
        };
        for (partition, first) in &survey.starts {
            if let Some(offset) = offsets.get_mut(partition) {
                *offset = feed.gaps.resume(partition, *offset, *first)?;
            }
        }
        for (partition, next) in &offsets {
            if !survey.ends.contains_key(partition) && feed.surveyor.wants(&partition.topic) {
                warn_of_deletion(partition, *next);
            }
        }
        let mut planner = Self {
            scout: None,
            feed,
            offsets,
            ends: Offsets::new(),
            frozen: false,
            max_offsets: subscription.max_offsets,
            max_batch_bytes: cx.max_batch_bytes(),
            discovery_interval: subscription.discovery_interval,
        };
        planner.adopt_current(survey)?;
        Ok(planner)
    }

    pub fn feed(&self) -> &Arc<Feed> {
        &self.feed
    }

    fn look(&mut self) -> Result<()> {
        let survey = self.feed.patience.retry(|timeout| self.feed.look(timeout))?;
        self.adopt_current(survey)
    }

    /// Adopts a survey that was made after the offsets last moved, and so cannot end before them.
    fn adopt_current(&mut self, survey: Survey) -> Result<()> {
        for (partition, end) in &survey.ends {
            self.offsets.get(partition).map_or(Ok(()), |next| check_end(partition, *next, *end))?;
        }
        self.adopt(survey)
    }

    fn adopt(&mut self, survey: Survey) -> Result<()> {
        for (partition, end) in self.ends.iter().filter(|(p, _)| !survey.ends.contains_key(p)) {
            // The reader of an endless split is ahead of the offsets, which move with the commits.
            let next = self.offsets[partition].max(self.feed.cursor(partition).next());
            self.feed.gaps.resume(partition, next, *end)?;
            warn_of_deletion(partition, next);
        }
        for (partition, first) in &survey.starts {
            self.offsets.entry(partition.clone()).or_insert(*first);
        }
        self.feed.follow(&survey.ends, &self.offsets)?;
        self.ends = survey.ends;
        Ok(())
    }

    /// How many offsets each partition has left.
    fn unread(&self) -> impl Iterator<Item = (&Partition, u64)> {
        let left = |partition, end: i64| u64::try_from(end - self.offsets[partition]).unwrap_or(0);
        self.ends.iter().map(move |(partition, end)| (partition, left(partition, *end)))
    }

    fn split(&self, partition: &Partition, from: i64, until: Option<i64>) -> Result<Split> {
        let (feed, batch_from) = (self.feed.id, self.offsets[partition]);
        let span = Span { feed, partition: partition.clone(), batch_from, from, until };
        Ok(Split::new(partition.name(), &span)?.placed(Placement::WithPartition))
    }
}

/// Nobody can tell what was written to a partition between the last look at it and its deletion.
fn warn_of_deletion(partition: &Partition, next: i64) {
    warn_of_loss(
        &format!("the deleted topic {}", partition.topic),
        format_args!(
            "{partition} has been deleted; any records from offset {next} on were not read"
        ),
    );
}

fn first_offsets(subscription: &Subscription, feed: &Feed, survey: &Survey) -> Result<Offsets> {
    let mut offsets = match subscription.start {
        Start::Earliest => survey.starts.clone(),
        Start::Latest => survey.ends.clone(),
        Start::Time(time) => {
            // Kafka's times are whole milliseconds, and none may be before the one asked for.
            let millis = time.as_micros().saturating_add(999).div_euclid(1000);
            let found =
                feed.patience.retry(|timeout| feed.surveyor.at_time(survey, millis, timeout))?;
            let start = |(partition, &end): (&Partition, &i64)| {
                (partition.clone(), found.get(partition).map_or(end, |found| end.min(*found)))
            };
            survey.ends.iter().map(start).collect()
        }
    };
    let given = subscription.start_offsets.iter().map(|(partition, at)| (partition, Some(*at)));
    for (partition, offset) in given.chain(subscription.start_at_end.iter().map(|p| (p, None))) {
        let end = survey.ends.get(partition).ok_or_else(|| {
            refused(format!(
                "there is a start offset for {partition}, which the source does not have"
            ))
        })?;
        if let Some(offset @ ..0) = offset {
            return Err(refused(format!("{partition} cannot start at the offset {offset}")));
        }
        offsets.insert(partition.clone(), offset.unwrap_or(*end));
    }
    Ok(offsets)
}

/// Shares `cap` in proportion to the backlogs. The small ones go first and are rounded up, since a
/// partition that got nothing would hold the watermark.
fn shares<P>(mut backlogs: Vec<(P, u64)>, mut cap: u64) -> Vec<(P, u64)> {
    backlogs.retain(|(_, unread)| *unread > 0);
    backlogs.sort_by_key(|(_, unread)| *unread);
    let mut total: u128 = backlogs.iter().map(|(_, unread)| u128::from(*unread)).sum();
    for (_, unread) in &mut backlogs {
        let whole = u128::from(*unread);
        *unread = (whole * u128::from(cap)).div_ceil(total).min(whole) as u64;
        (cap, total) = (cap - *unread, total - whole);
    }
    backlogs
}

impl Planner for KafkaPlanner {
    fn plan(&mut self, _: &mut Ledger) -> Result<Option<Batch>> {
        if !self.frozen {
            self.look()?;
        }
        let record_bytes = self.feed.record_bytes();
        let cap = self.max_offsets.unwrap_or((self.max_batch_bytes / record_bytes).max(1));
        let backlogs = self.unread().map(|(partition, unread)| (partition.clone(), unread));
        let (step, mut splits) = ((SPLIT_BYTES / record_bytes).max(1), Vec::new());
        for (partition, share) in shares(backlogs.collect(), cap) {
            let start = self.offsets[&partition];
            let end = start + share as i64;
            for from in (start..end).step_by(step as usize) {
                let until = end.min(from + step as i64);
                let bytes = (until - from) as u64 * record_bytes;
                splits.push(self.split(&partition, from, Some(until))?.sized(bytes));
            }
            self.offsets.insert(partition, end);
        }
        let behind = self.unread().filter(|(_, unread)| *unread > 0);
        let behind: Vec<_> = behind.map(|(partition, _)| partition.name()).collect();
        let backlog = if behind.is_empty() { Backlog::None } else { Backlog::Partitions(behind) };
        Ok((!splits.is_empty()).then(|| Batch::new(splits, backlog)))
    }

    fn offset(&self) -> Result<Offset> {
        Offset::new(&by_topic(&self.offsets))
    }

    fn freeze(&mut self, _: &mut Ledger) -> Result<()> {
        (self.scout, self.frozen) = (None, true);
        self.feed.surveyor.forget();
        self.look()
    }

    fn lag(&self) -> Option<u64> {
        Some(self.unread().map(|(_, unread)| unread).sum())
    }

    fn partitions(&mut self) -> Result<Option<Vec<Split>>> {
        let scout = match &mut self.scout {
            Some(scout) => scout,
            none => none.insert(Scout::start(self.feed.clone(), self.discovery_interval)?),
        };
        if let Some(survey) = scout.take()? {
            self.adopt(survey)?;
        }
        let endless = |partition| self.split(partition, self.offsets[partition], None);
        self.ends.keys().map(endless).collect::<Result<_>>().map(Some)
    }

    fn reached(&mut self, _: &str, position: &Offset) -> Result<()> {
        let (partition, next) = position.read()?;
        self.offsets.insert(partition, next);
        Ok(())
    }
}
