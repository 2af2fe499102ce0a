//! Where a run starts to read, and where a table ends.

use std::collections::BTreeSet;

use penstock_core::error::{Error, ErrorKind, Result, refused};
use penstock_core::time::Timestamp;

use super::fetcher::Fetcher;
use super::metadata::PartitionBounds;
use super::offsets::{Loss, Offsets, Partition};
use super::read_state::ReadState;
use super::subscription::{Start, Subscription};
use super::truncation;

/// Where a query's first run starts. It leaves out the partitions that start at their oldest record.
pub(super) fn first_offsets(
    subscription: &Subscription,
    fetcher: &Fetcher,
    bounds: &PartitionBounds,
) -> Result<Offsets> {
    let mut offsets = match subscription.start {
        Start::Earliest => Offsets::new(),
        Start::Latest => bounds.ends.iter().map(|(of, end)| (of.clone(), end.stable)).collect(),
        Start::Time(time) => offsets_from_time(fetcher, bounds, time)?,
    };
    for partition in &subscription.start_at_end {
        offsets.insert(partition.clone(), end_of(bounds, partition, "a start")?);
    }
    for (partition, &offset) in &subscription.start_offsets {
        end_of(bounds, partition, "a start")?;
        if offset < 0 {
            return Err(refused(format!("{partition} cannot start at the offset {offset}")));
        }
        offsets.insert(partition.clone(), offset);
    }
    Ok(offsets)
}

/// Where the user has said that a table's partitions end.
pub(super) fn last_offsets(
    subscription: &Subscription,
    fetcher: &Fetcher,
    bounds: &PartitionBounds,
) -> Result<Offsets> {
    let by_time = subscription.end_time.map(|time| offsets_from_time(fetcher, bounds, time));
    let mut offsets = by_time.transpose()?.unwrap_or_default();
    for (partition, &offset) in &subscription.end_offsets {
        let start = subscription.start_offsets.get(partition).copied().unwrap_or(0);
        let end = end_of(bounds, partition, "an end")?;
        if !(start..=end).contains(&offset) {
            return Err(refused(format!(
                "{partition} cannot end at the offset {offset}: it is read from {start} at the \
                 earliest, and its committed records end at {end}"
            )));
        }
        offsets.insert(partition.clone(), offset);
    }
    Ok(offsets)
}

fn end_of(bounds: &PartitionBounds, partition: &Partition, edge: &str) -> Result<i64> {
    bounds.ends.get(partition).map(|end| end.stable).ok_or_else(|| {
        refused(format!("there is {edge} offset for {partition}, which the source does not have"))
    })
}

/// Each partition's first offset of this time or later, or its end.
fn offsets_from_time(
    fetcher: &Fetcher,
    bounds: &PartitionBounds,
    time: Timestamp,
) -> Result<Offsets> {
    // Kafka's times are whole milliseconds, and none may be before the one asked for.
    let millis = time.as_micros().saturating_add(999).div_euclid(1000);
    let ask = |timeout| fetcher.metadata.offsets_from_time(bounds, millis, timeout);
    let found = fetcher.retry_policy.retry(ask)?;
    let offsets = bounds.ends.iter().map(|(partition, end)| {
        (partition.clone(), found.get(partition).map_or(end.stable, |at| end.stable.min(*at)))
    });
    Ok(offsets.collect())
}

/// Fails if a topic is not the one that has been read under its name.
pub(super) fn check_topic_ids(state: &ReadState, bounds: &PartitionBounds) -> Result<()> {
    let changed = bounds.topic_ids.iter().filter_map(|(topic, id)| {
        state.topic_ids.get(topic).filter(|known| *known != id).map(|_| {
            format!(
                "the topic `{topic}` has been made anew, or these are other brokers, so the \
                 checkpoint's offsets are not of its records; to read it from its start, add \
                 `accept_new_topic(\"{topic}\", \"{id}\")` to the source, or set the option \
                 `accept_new_topic` to `{topic}:{id}`"
            )
        })
    });
    match Vec::from_iter(changed) {
        none if none.is_empty() => Ok(()),
        messages => Err(Error::new(ErrorKind::Data, messages.join("; "))),
    }
}

/// Checks the offsets against what has happened to the topics while the query was not running, and
/// moves them where the user has accepted a loss.
pub(super) fn resume(
    state: &mut ReadState,
    subscription: &Subscription,
    fetcher: &Fetcher,
    bounds: &PartitionBounds,
) -> Result<()> {
    let accepted: BTreeSet<_> = subscription.new_topics.iter().collect();
    for (topic, id) in &bounds.topic_ids {
        if accepted.contains(&(topic.to_string(), id.clone()))
            && state.topic_ids.get(topic) != Some(id)
        {
            state.forget(topic);
        }
    }
    check_topic_ids(state, bounds)?;

    let mut losses = Vec::new();
    let retry_policy = &fetcher.retry_policy;
    for (partition, cut) in truncation::cuts(&subscription.settings, retry_policy, state, bounds)? {
        losses.push(Loss::truncated(&partition, cut..state.offsets[&partition]));
        state.last_read.remove(&partition);
        state.offsets.insert(partition, cut);
    }
    for (partition, &first) in &bounds.starts {
        if let Some(next) = state.offsets.get_mut(partition) {
            losses.push(Loss::deleted(partition, *next..first));
            *next = first.max(*next);
        }
    }
    fetcher.gaps.check(losses)
}
