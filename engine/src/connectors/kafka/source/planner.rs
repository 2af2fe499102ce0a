//! Keeps a run's offsets, and cuts what lies beyond them into splits.
//!
//! The engine calls `plan` for each micro-batch. Under a continuous trigger it calls `partitions` and
//! `reached` after each epoch instead. Either way it saves `offset` with each commit.

use std::sync::Arc;
use std::time::Duration;

use penstock_core::connector::{
    Backlog, Batch, Ledger, Offset, Placement, Planner, SourceContext, Split,
};
use penstock_core::error::{Result, refused};

use super::fetch_state::FetchState;
use super::metadata::PartitionBounds;
use super::metadata_poller::MetadataPoller;
use super::offsets::{ByTopic, OffsetRange, Offsets, Partition, by_partition, by_topic, check_end};
use super::subscription::{Start, Subscription};
use crate::connectors::kafka::retry::RetryPolicy;
use crate::terminal::warn_of_loss;

/// About how large a split is.
const SPLIT_BYTES: u64 = 1 << 20;

pub(super) struct KafkaPlanner {
    /// Only under a continuous trigger.
    poller: Option<MetadataPoller>,
    fetch_state: Arc<FetchState>,
    /// The next offset of each partition. Partitions that are no longer read stay, so that one that
    /// comes back is not read twice.
    offsets: Offsets,
    /// The partitions that are read, and where they ended when they were last seen.
    ends: Offsets,
    /// The engine has asked to finish the input that exists, so `ends` no longer move.
    frozen: bool,
    /// The most offsets in a batch, if the user has said.
    max_offsets: Option<u64>,
    /// Otherwise, about the most bytes in a batch.
    max_batch_bytes: u64,
    discovery_interval: Duration,
    /// The last partition to be read by a batch that was too small to read them all.
    last_turn: Option<Partition>,
}

impl KafkaPlanner {
    /// Takes the offsets from the checkpoint or, in a query's first run, from the subscription, and
    /// starts to fetch.
    pub fn start(subscription: &Subscription, cx: &SourceContext) -> Result<Self> {
        if subscription.max_offsets == Some(0) {
            return Err(refused("`max_offsets_per_trigger` must be at least 1"));
        }
        let retry_policy = RetryPolicy::of_source(&subscription.settings, cx);
        let fetch_state = Arc::new(FetchState::new(subscription, retry_policy)?);
        let first_contact = fetch_state.fetcher.retry_policy.at_start();
        let bounds = first_contact.retry(|timeout| fetch_state.refresh_bounds(timeout))?;
        let mut offsets = match cx.start::<ByTopic>()? {
            Some(saved) => by_partition(&saved),
            None => first_offsets(subscription, &fetch_state, &bounds)?,
        };
        // Retention may have deleted records while the query was not running.
        for (partition, first) in &bounds.starts {
            if let Some(offset) = offsets.get_mut(partition) {
                *offset = fetch_state.fetcher.gaps.resume_at(partition, *offset, *first)?;
            }
        }
        for (partition, next) in &offsets {
            if !bounds.ends.contains_key(partition)
                && fetch_state.fetcher.metadata.is_subscribed(&partition.topic)
            {
                warn_of_deletion(partition, *next);
            }
        }
        let mut planner = Self {
            poller: None,
            fetch_state,
            offsets,
            ends: Offsets::new(),
            frozen: false,
            max_offsets: subscription.max_offsets,
            max_batch_bytes: cx.max_batch_bytes(),
            discovery_interval: subscription.discovery_interval,
            last_turn: None,
        };
        planner.check_and_apply(bounds)?;
        Ok(planner)
    }

    pub fn fetch_state(&self) -> &Arc<FetchState> {
        &self.fetch_state
    }

    /// Asks the brokers where the partitions end, and waits for the answer.
    fn refresh(&mut self) -> Result<()> {
        let retry_policy = &self.fetch_state.fetcher.retry_policy;
        let bounds = retry_policy.retry(|timeout| self.fetch_state.refresh_bounds(timeout))?;
        self.check_and_apply(bounds)
    }

    /// Applies bounds that were read after `offsets` last moved. An end before an offset then means
    /// that the topic has been truncated.
    fn check_and_apply(&mut self, bounds: PartitionBounds) -> Result<()> {
        for (partition, end) in &bounds.ends {
            self.offsets.get(partition).map_or(Ok(()), |next| check_end(partition, *next, *end))?;
        }
        self.apply(bounds)
    }

    /// Takes in new ends, new partitions and deleted ones.
    fn apply(&mut self, bounds: PartitionBounds) -> Result<()> {
        for (partition, end) in self.ends.iter().filter(|(p, _)| !bounds.ends.contains_key(p)) {
            // The partition has been deleted, which is a loss if it had records that were not read.
            // The reader of an endless split is ahead of `offsets`, which move once an epoch.
            let next = self.offsets[partition].max(self.fetch_state.queue(partition).next_offset());
            self.fetch_state.fetcher.gaps.check_deleted(partition, next, *end)?;
            warn_of_deletion(partition, next);
        }
        // A new partition is read from its oldest record.
        for (partition, first) in &bounds.starts {
            self.offsets.entry(partition.clone()).or_insert(*first);
        }
        self.fetch_state.add_new_partitions(&bounds.ends, &self.offsets)?;
        self.ends = bounds.ends;
        Ok(())
    }

    /// How many offsets each partition has left.
    fn unread(&self) -> impl Iterator<Item = (&Partition, u64)> {
        let left = |partition, end: i64| u64::try_from(end - self.offsets[partition]).unwrap_or(0);
        self.ends.iter().map(move |(partition, end)| (partition, left(partition, *end)))
    }

    /// A split that stays with its partition's process, where the queue is.
    fn split(&self, partition: &Partition, from: i64, until: Option<i64>) -> Result<Split> {
        let (fetch_state, batch_from) = (self.fetch_state.id, self.offsets[partition]);
        let range =
            OffsetRange { fetch_state, partition: partition.clone(), batch_from, from, until };
        Ok(Split::new(partition.name(), &range)?.placed(Placement::WithPartition))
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

/// Where a query's first run starts.
fn first_offsets(
    subscription: &Subscription,
    fetch_state: &FetchState,
    bounds: &PartitionBounds,
) -> Result<Offsets> {
    let mut offsets = match subscription.start {
        Start::Earliest => bounds.starts.clone(),
        Start::Latest => bounds.ends.clone(),
        Start::Time(time) => {
            // Kafka's times are whole milliseconds, and none may be before the one asked for.
            let millis = time.as_micros().saturating_add(999).div_euclid(1000);
            let found = fetch_state.fetcher.retry_policy.retry(|timeout| {
                fetch_state.fetcher.metadata.offsets_from_time(bounds, millis, timeout)
            })?;
            let start = |(partition, &end): (&Partition, &i64)| {
                (partition.clone(), found.get(partition).map_or(end, |found| end.min(*found)))
            };
            bounds.ends.iter().map(start).collect()
        }
    };
    let given = subscription.start_offsets.iter().map(|(partition, at)| (partition, Some(*at)));
    for (partition, offset) in given.chain(subscription.start_at_end.iter().map(|p| (p, None))) {
        let end = bounds.ends.get(partition).ok_or_else(|| {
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

/// If there are more partitions with a backlog than `cap` has offsets, keeps the next `cap` of them
/// after `last_turn`. They take turns, since one that was never read would hold the watermark back.
/// `backlogs` is in the partitions' order.
fn take_turns(backlogs: &mut Vec<(Partition, u64)>, cap: u64, last_turn: &mut Option<Partition>) {
    if backlogs.len() as u64 <= cap {
        return;
    }
    if let Some(last) = last_turn {
        let served = backlogs.partition_point(|(partition, _)| partition <= last);
        backlogs.rotate_left(served);
    }
    backlogs.truncate(cap as usize);
    *last_turn = backlogs.last().map(|(partition, _)| partition.clone());
}

/// Shares `cap` offsets among at most `cap` partitions, in proportion to their backlogs, none of
/// which is 0. The small ones go first and are rounded up, so each gets at least one offset.
fn share_out<P>(mut backlogs: Vec<(P, u64)>, mut cap: u64) -> Vec<(P, u64)> {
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
            self.refresh()?;
        }
        let record_bytes = self.fetch_state.bytes_per_record();
        let cap = self.max_offsets.unwrap_or((self.max_batch_bytes / record_bytes).max(1));
        let backlogs = self.unread().filter(|(_, unread)| *unread > 0);
        let mut backlogs: Vec<_> =
            backlogs.map(|(partition, unread)| (partition.clone(), unread)).collect();
        take_turns(&mut backlogs, cap, &mut self.last_turn);
        let (offsets_per_split, mut splits) = ((SPLIT_BYTES / record_bytes).max(1), Vec::new());
        for (partition, share) in share_out(backlogs, cap) {
            let start = self.offsets[&partition];
            let end = start + share as i64;
            for from in (start..end).step_by(offsets_per_split as usize) {
                let until = end.min(from + offsets_per_split as i64);
                let bytes = (until - from) as u64 * record_bytes;
                // The engine reads a split that states its size in one go. It could set one of unknown
                // size aside half read, and the partition's next split would wait for it for ever.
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
        self.poller = None;
        self.frozen = true;
        self.fetch_state.fetcher.metadata.expire_discovery();
        self.refresh()
    }

    fn lag(&self) -> Option<u64> {
        Some(self.unread().map(|(_, unread)| unread).sum())
    }

    fn partitions(&mut self) -> Result<Option<Vec<Split>>> {
        let poller = match self.poller.take() {
            Some(poller) => poller,
            None => MetadataPoller::start(self.fetch_state.clone(), self.discovery_interval)?,
        };
        // Readers may have passed these ends since they were read, so they are not checked.
        if let Some(bounds) = self.poller.insert(poller).take_latest()? {
            self.apply(bounds)?;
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
