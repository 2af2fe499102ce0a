//! Asks the brokers which partitions there are, and where each starts and ends.
//!
//! It has consumers of its own, since a request would wait behind the long poll of a fetch.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use penstock_core::error::{Result, refused};
use penstock_core::record::Text;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::KafkaError;
use rdkafka::{Offset, TopicPartitionList};
use regex_automata::meta::Regex;
use regex_automata::util::syntax;

use super::offsets::{Offsets, Partition, PartitionEnd};
use super::subscription::{Subscription, Topics};
use crate::connectors::kafka::client::{self, Consumer, lacks};
use crate::connectors::kafka::retry::{Attempt, Failure};
use crate::connectors::kafka::{ffi, topics};

/// Where the subscribed partitions start and end. Both maps have all of them.
pub(super) struct PartitionBounds {
    /// Each one's oldest offset, as of the last search for partitions.
    pub starts: Offsets,
    pub ends: BTreeMap<Partition, PartitionEnd>,
    /// As of the last search too.
    pub topic_ids: BTreeMap<Text, String>,
}

/// [`Topics`], checked and compiled.
enum TopicFilter {
    Named(Vec<String>),
    Matching(Regex),
    Assigned(BTreeSet<Partition>),
}

impl TopicFilter {
    /// The topics that must exist, unless it is a pattern.
    fn names(&self) -> Option<BTreeSet<&str>> {
        match self {
            Self::Named(names) => Some(names.iter().map(String::as_str).collect()),
            Self::Matching(_) => None,
            Self::Assigned(all) => Some(all.iter().map(|it| it.topic.as_str()).collect()),
        }
    }
}

fn matches(pattern: &Regex, topic: &str) -> bool {
    !topic.starts_with("__") && pattern.is_match(topic)
}

/// The result of a search for partitions, which is reused for `discovery_interval`.
struct Discovery {
    at: Instant,
    /// The partitions that were found, and the oldest offset of each.
    starts: Offsets,
    topic_ids: BTreeMap<Text, String>,
}

pub(super) struct MetadataClient {
    consumer: Consumer,
    /// A consumer's isolation level decides which end it is told. This one is told the high watermark.
    uncommitted: Consumer,
    filter: TopicFilter,
    discovery_interval: Duration,
    discovered: Mutex<Option<Discovery>>,
}

impl MetadataClient {
    pub fn new(subscription: &Subscription) -> Result<Self> {
        let filter = match &subscription.topics {
            Topics::Named(names) => TopicFilter::Named(names.clone()),
            Topics::Matching(pattern) => TopicFilter::Matching(whole_name(pattern)?),
            Topics::Assigned(partitions) => TopicFilter::Assigned(partitions.clone()),
        };
        if let Some(names) = filter.names() {
            if names.is_empty() {
                return Err(refused("a Kafka source needs at least one topic"));
            }
            names.into_iter().try_for_each(topics::check_topic_name)?;
        }
        let consumer =
            |level| client::consumer(&subscription.settings, &[], &[("isolation.level", level)]);
        Ok(Self {
            consumer: consumer("read_committed")?,
            uncommitted: consumer("read_uncommitted")?,
            filter,
            discovery_interval: subscription.discovery_interval,
            discovered: Mutex::new(None),
        })
    }

    /// Whether this partition would be read.
    pub fn is_subscribed(&self, partition: &Partition) -> bool {
        match &self.filter {
            TopicFilter::Named(names) => names.iter().any(|name| partition.topic == *name),
            TopicFilter::Matching(pattern) => matches(pattern, &partition.topic),
            TopicFilter::Assigned(partitions) => partitions.contains(partition),
        }
    }

    /// Makes the next call of [`Self::bounds`] search for partitions.
    pub fn expire_discovery(&self) {
        *self.discovered.lock() = None;
    }

    /// Asks where the partitions end. If `discovery_interval` has passed, it first searches for
    /// partitions and asks where they start.
    pub fn bounds(&self, timeout: Duration) -> Attempt<PartitionBounds> {
        // The discovery is put back only on success, since a failure may be due to a deleted topic.
        let known = self.discovered.lock().take();
        let discovery = match known.filter(|known| known.at.elapsed() < self.discovery_interval) {
            Some(known) => known,
            None => self.discover(timeout)?,
        };
        let (starts, topic_ids) = (discovery.starts.clone(), discovery.topic_ids.clone());
        // The high watermarks come first, so that only an open transaction leaves one ahead.
        let written = offsets_at(&self.uncommitted, starts.keys(), Offset::End, timeout);
        let written = written.inspect_err(|_| self.relist(&starts, timeout))?;
        let stable = self.offsets_at(starts.keys(), Offset::End, timeout)?;
        let ends = stable.into_iter().map(|(partition, stable)| {
            let written = stable.max(written[&partition]);
            (partition, PartitionEnd { stable, written, held_until: 0 })
        });
        *self.discovered.lock() = Some(discovery);
        for consumer in [&self.consumer, &self.uncommitted] {
            client::poll_events(consumer);
            consumer.context().clear_last_error();
        }
        Ok(PartitionBounds { starts, ends: ends.collect(), topic_ids })
    }

    /// Has the second consumer learn of new partitions, which it would do only after minutes.
    fn relist(&self, partitions: &Offsets, timeout: Duration) {
        let topics = BTreeSet::from_iter(partitions.keys().map(|partition| &*partition.topic));
        let list = |topic| self.uncommitted.fetch_metadata(Some(topic), timeout).map(drop);
        let _ = topics.into_iter().try_for_each(list);
    }

    /// The first offset of this time or later, for each partition that has one.
    pub fn offsets_from_time(
        &self,
        bounds: &PartitionBounds,
        millis: i64,
        timeout: Duration,
    ) -> Attempt<Offsets> {
        let time = Offset::Offset(millis.max(0));
        let found = list_offsets(&self.consumer, bounds.ends.keys(), time, timeout)?;
        Ok(found.into_iter().filter_map(|(partition, offset)| Some((partition, offset?))).collect())
    }

    /// Where the partitions start or end, as `edge` is `Offset::Beginning` or `Offset::End`.
    pub fn offsets_at<'a>(
        &self,
        partitions: impl IntoIterator<Item = &'a Partition>,
        edge: Offset,
        timeout: Duration,
    ) -> Attempt<Offsets> {
        offsets_at(&self.consumer, partitions, edge, timeout)
    }

    /// Finds the subscribed partitions that exist now. It refuses a topic that may not be read.
    fn discover(&self, timeout: Duration) -> Attempt<Discovery> {
        let (at, (partitions, broker)) = (Instant::now(), self.partitions(timeout)?);
        let mut names = Vec::from_iter(partitions.iter().map(|partition| partition.topic.as_str()));
        names.dedup();
        let mut topic_ids = BTreeMap::new();
        if !names.is_empty() {
            let client = self.consumer.client().native_client();
            let described = ffi::describe_topics(client, broker, &names, timeout);
            for topic in described.map_err(|error| self.failed(&error))? {
                if !topic.can_read {
                    return Err(lacks("READ", format_args!("topic `{}`", topic.name)).into());
                }
                topic_ids.extend(topic.id.map(|id| (topic.name.as_str().into(), id)));
            }
        }
        let starts = self.offsets_at(&partitions, Offset::Beginning, timeout)?;
        Ok(Discovery { at, starts, topic_ids })
    }

    /// The subscribed partitions, and a broker that answers.
    fn partitions(&self, timeout: Duration) -> Attempt<(BTreeSet<Partition>, i32)> {
        let (mut found, mut broker) = (BTreeSet::new(), -1);
        let mut add = |topic: &str, numbers: Vec<i32>| {
            found.extend(numbers.into_iter().map(|number| Partition::new(topic, number)));
        };
        let failed = |error: &_| self.failed(error);
        for name in self.filter.names().unwrap_or_default() {
            let listing = topics::listing_of(self.consumer.client(), name, timeout, failed)?;
            broker = listing.broker;
            add(name, listing.partitions);
        }
        match &self.filter {
            TopicFilter::Named(_) => {}
            TopicFilter::Matching(pattern) => {
                let all = self.consumer.fetch_metadata(None, timeout).map_err(|it| failed(&it))?;
                broker = all.orig_broker_id();
                for topic in all.topics().iter().filter(|topic| matches(pattern, topic.name())) {
                    add(topic.name(), topics::listed_partitions(self.consumer.context(), topic)?);
                }
            }
            TopicFilter::Assigned(assigned) => {
                if let Some(absent) = assigned.difference(&found).next() {
                    return Err(Failure::UnknownTopic(format!("{absent} does not exist")));
                }
                found.clone_from(assigned);
            }
        }
        Ok((found, broker))
    }

    fn failed(&self, error: &KafkaError) -> Failure {
        client::failure(&self.consumer, error)
    }
}

fn offsets_at<'a>(
    consumer: &Consumer,
    partitions: impl IntoIterator<Item = &'a Partition>,
    edge: Offset,
    timeout: Duration,
) -> Attempt<Offsets> {
    let known = |(partition, offset): (Partition, Option<i64>)| match offset {
        Some(offset) => Ok((partition, offset)),
        None => Err(Failure::Transient(format!("{partition} has no leader"))),
    };
    list_offsets(consumer, partitions, edge, timeout)?.into_iter().map(known).collect()
}

/// Kafka's ListOffsets, in one request to each leader. It takes the start and the end as special times.
fn list_offsets<'a>(
    consumer: &Consumer,
    partitions: impl IntoIterator<Item = &'a Partition>,
    time: Offset,
    timeout: Duration,
) -> Attempt<Vec<(Partition, Option<i64>)>> {
    let failed = |error| client::failure(consumer, &error);
    let mut asked = TopicPartitionList::new();
    for Partition { topic, number } in partitions {
        asked.add_partition(topic, *number).set_offset(time).map_err(failed)?;
    }
    if asked.count() == 0 {
        return Ok(Vec::new());
    }
    let answers = consumer.offsets_for_times(asked, timeout).map_err(failed)?;
    let mut found = Vec::new();
    for answer in answers.elements() {
        answer.error().map_err(failed)?;
        let offset = answer.offset().to_raw().filter(|offset| *offset >= 0);
        found.push((Partition::new(answer.topic(), answer.partition()), offset));
    }
    Ok(found)
}

/// Compiles a pattern that must match a whole name. Topic names are ASCII, so it needs no Unicode
/// tables.
fn whole_name(pattern: &str) -> Result<Regex> {
    let config = syntax::Config::new().unicode(false).utf8(false);
    let wrong = |error: &dyn std::fmt::Display| refused(format!("the topic pattern: {error}"));
    // Alone first, so that an error shows the pattern as it was written.
    syntax::parse_with(pattern, &config).map_err(|error| wrong(&error))?;
    Regex::builder()
        .syntax(config)
        .build(&format!("^(?:{pattern})$"))
        .map_err(|error| wrong(&error))
}
