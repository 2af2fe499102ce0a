//! Keeps a run's offsets, and cuts what lies beyond them into splits.
//!
//! The engine calls `plan` for each micro-batch. Under a continuous trigger it calls `partitions` and
//! `reached` after each epoch instead. Either way it saves `offset` with each commit.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use penstock_core::connector::{
    Backlog, Batch, Ledger, Offset, Placement, Planner, Purpose, SourceContext, Split,
};
use penstock_core::error::{Result, refused};

use super::fetch_state::FetchState;
use super::group::GroupReporter;
use super::limits;
use super::metadata::PartitionBounds;
use super::metadata_poller::MetadataPoller;
use super::offsets::{
    Loss, OffsetRange, Offsets, Partition, PartitionEnd, QueueStart, by_topic, check_end,
};
use super::read_state::ReadState;
use super::subscription::Subscription;
use crate::connectors::kafka::retry::RetryPolicy;
use crate::terminal::warn_of_loss;

/// About how large a split is.
const SPLIT_BYTES: u64 = 1 << 20;

pub(super) struct KafkaPlanner {
    /// Only under a continuous trigger.
    poller: Option<MetadataPoller>,
    fetch_state: Arc<FetchState>,
    state: ReadState,
    /// The partitions that this run has found, and reads from their oldest records.
    from_earliest: BTreeSet<Partition>,
    /// The partitions that are read, and where they ended when they were last seen.
    ends: BTreeMap<Partition, PartitionEnd>,
    /// Where the user has said that a table's partitions end.
    last_offsets: Offsets,
    group: Option<GroupReporter>,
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
        let has_end = !subscription.end_offsets.is_empty() || subscription.end_time.is_some();
        if has_end && cx.purpose() == Purpose::Stream {
            return Err(refused("a stream has no end offset or time: use `session.read()`"));
        }
        let retry_policy = RetryPolicy::of_source(&subscription.settings, cx);
        let group = subscription.group.as_ref();
        let group = group.map(|it| GroupReporter::new(&subscription.settings, it, &retry_policy));
        let fetch_state = Arc::new(FetchState::new(subscription, retry_policy)?);
        let fetcher = &fetch_state.fetcher;
        let first_contact = fetcher.retry_policy.at_start();
        let bounds = first_contact.retry(|timeout| fetch_state.refresh_bounds(timeout))?;
        let mut state = match cx.start::<Offset>()? {
            Some(saved) => ReadState::load(&saved)?,
            None => {
                let offsets = limits::first_offsets(subscription, fetcher, &bounds)?;
                ReadState { offsets, topic_ids: bounds.topic_ids.clone(), ..ReadState::default() }
            }
        };
        limits::resume(&mut state, subscription, fetcher, &bounds)?;
        for (partition, next) in &state.offsets {
            if !bounds.ends.contains_key(partition) && fetcher.metadata.is_subscribed(partition) {
                warn_of_deletion(partition, *next);
            }
        }
        let mut planner = Self {
            poller: None,
            last_offsets: limits::last_offsets(subscription, fetcher, &bounds)?,
            fetch_state,
            state,
            from_earliest: BTreeSet::new(),
            ends: BTreeMap::new(),
            group: group.transpose()?,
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

    /// Applies bounds that were read after the offsets last moved. An end before an offset then means
    /// that the topic has been truncated.
    fn check_and_apply(&mut self, bounds: PartitionBounds) -> Result<()> {
        for (partition, end) in &bounds.ends {
            let next = self.state.offsets.get(partition);
            next.map_or(Ok(()), |next| check_end(partition, *next, end.written))?;
        }
        self.apply(bounds)
    }

    /// Takes in new ends, new partitions and deleted ones.
    fn apply(&mut self, bounds: PartitionBounds) -> Result<()> {
        limits::check_topic_ids(&self.state, &bounds)?;
        let PartitionBounds { starts, ends, topic_ids } = bounds;
        self.state.topic_ids.extend(topic_ids);
        self.drop_deleted(&starts)?;
        for (partition, &first) in &starts {
            // A new partition is read from its oldest record.
            let next = *self.state.offsets.entry(partition.clone()).or_insert_with(|| {
                self.from_earliest.insert(partition.clone());
                first
            });
            self.ends.entry(partition.clone()).or_default().update(ends[partition], next);
        }
        let is_kept = |partition: &_, until| starts.get(partition).is_none_or(|it| *it <= until);
        self.state.last_read.retain(|partition, last| is_kept(partition, last.until));
        self.fetch_state.add_new_partitions(starts.keys().map(|it| (it, self.queue_start(it))))
    }

    /// Stops reading the partitions that `starts` lacks, which is a loss if they had unread records.
    fn drop_deleted(&mut self, starts: &Offsets) -> Result<()> {
        let mut losses = Vec::new();
        for (partition, end) in self.ends.extract_if(.., |it, _| !starts.contains_key(it)) {
            // The reader of an endless split is ahead of the offsets, which move once an epoch.
            let taken = self.fetch_state.queue(&partition).next_offset();
            let next = self.state.offsets[&partition].max(taken);
            warn_of_deletion(&partition, next);
            losses.push(Loss::deleted(&partition, next..end.stable));
        }
        self.fetch_state.fetcher.gaps.check(losses)
    }

    fn queue_start(&self, partition: &Partition) -> QueueStart {
        let last_read = self.state.last_read.get(partition).copied();
        QueueStart {
            next: self.state.offsets[partition],
            last_read,
            is_earliest: last_read.is_none() && self.from_earliest.contains(partition),
            end: self.ends[partition],
        }
    }

    /// How many offsets each partition has left that can be read.
    fn unread(&self) -> impl Iterator<Item = (&Partition, u64)> {
        self.ends.iter().map(|(partition, end)| {
            let end = self.last_offsets.get(partition).map_or(end.stable, |it| end.stable.min(*it));
            (partition, u64::try_from(end - self.state.offsets[partition]).unwrap_or(0))
        })
    }

    /// A split that stays with its partition's process, where the queue is.
    fn split(&self, partition: &Partition, from: i64, until: Option<i64>) -> Result<Split> {
        let (fetch_state, batch_start) = (self.fetch_state.id, self.queue_start(partition));
        let is_sibling = |other: &Partition| other.topic == partition.topic && other != partition;
        // The partitions are in order, so only its neighbours can be of its topic.
        let before = self.ends.range(..partition).next_back();
        let mut near = before.into_iter().chain(self.ends.range(partition..).take(2));
        let is_whole_topic = !near.any(|(other, _)| is_sibling(other));
        let range = OffsetRange {
            fetch_state,
            partition: partition.clone(),
            batch_start,
            from,
            until,
            is_whole_topic,
        };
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
            let start = self.state.offsets[&partition];
            let end = start + share as i64;
            for from in (start..end).step_by(offsets_per_split as usize) {
                let until = end.min(from + offsets_per_split as i64);
                let bytes = (until - from) as u64 * record_bytes;
                // The engine reads a split that states its size in one go. It could set one of unknown
                // size aside half read, and the partition's next split would wait for it for ever.
                splits.push(self.split(&partition, from, Some(until))?.sized(bytes));
            }
            self.state.offsets.insert(partition, end);
        }
        let behind = self.unread().filter(|(_, unread)| *unread > 0);
        let behind: Vec<_> = behind.map(|(partition, _)| partition.name()).collect();
        let backlog = if behind.is_empty() { Backlog::None } else { Backlog::Partitions(behind) };
        Ok((!splits.is_empty()).then(|| Batch::new(splits, backlog)))
    }

    fn offset(&self) -> Result<Offset> {
        self.state.save()
    }

    fn shown(&self, offset: &Offset) -> Result<Offset> {
        Offset::new(&by_topic(&ReadState::load(offset)?.offsets))
    }

    fn committed(&mut self, offset: &Offset) -> Result<()> {
        let Some(group) = &mut self.group else { return Ok(()) };
        let mut offsets = ReadState::load(offset)?.offsets;
        offsets.retain(|partition, _| self.ends.contains_key(partition));
        group.report(offsets)
    }

    fn blocked_partitions(&self) -> Vec<String> {
        let held = self.ends.iter().filter(|(of, end)| self.state.offsets[*of] < end.held_until);
        held.map(|(partition, _)| partition.name()).collect()
    }

    fn freeze(&mut self, _: &mut Ledger) -> Result<()> {
        self.poller = None;
        self.frozen = true;
        self.fetch_state.fetcher.metadata.expire_discovery();
        self.refresh()
    }

    fn lag_unit(&self) -> Option<&'static str> {
        Some("records")
    }

    fn lag(&self) -> Option<u64> {
        let lags = self.ends.iter().map(|(of, end)| end.written - self.state.offsets[of]);
        Some(lags.map(|lag| u64::try_from(lag).unwrap_or(0)).sum())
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
        let endless = |partition| self.split(partition, self.state.offsets[partition], None);
        self.ends.keys().map(endless).collect::<Result<_>>().map(Some)
    }

    fn reached(&mut self, _: &str, position: &Offset) -> Result<()> {
        let (partition, next, last): (Partition, _, _) = position.read()?;
        self.state.offsets.insert(partition.clone(), next);
        self.state.note_read(partition, last);
        Ok(())
    }

    fn finished(&mut self, summary: &Offset) -> Result<()> {
        summary.read().map(|(partition, last)| self.state.note_read(partition, last))
    }
}
