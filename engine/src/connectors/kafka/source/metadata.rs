//! Asks the brokers which partitions there are, and where each starts and ends.
//!
//! It has a consumer of its own, since a request would wait behind the long poll of a fetch.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use penstock_core::error::{Result, refused};
use rdkafka::consumer::Consumer as _;
use rdkafka::error::KafkaError;
use rdkafka::{Offset, TopicPartitionList};
use regex_automata::meta::Regex;
use regex_automata::util::syntax;

use super::offsets::{Offsets, Partition};
use super::subscription::{Subscription, Topics};
use crate::connectors::kafka::client::{self, Consumer};
use crate::connectors::kafka::retry::{Attempt, Failure};

/// Where the subscribed partitions start and end. Both maps have all of them.
pub(super) struct PartitionBounds {
    /// Each one's oldest offset, as of the last search for partitions.
    pub starts: Offsets,
    /// Each one's last stable offset: the end of its records, or the start of its oldest open
    /// transaction.
    pub ends: Offsets,
}

/// [`Topics`], checked and compiled.
enum TopicFilter {
    Named(Vec<String>),
    Matching(Regex),
}

/// The result of a search for partitions, which is reused for `discovery_interval`.
struct Discovery {
    at: Instant,
    /// The partitions that were found, and the oldest offset of each.
    starts: Offsets,
}

pub(super) struct MetadataClient {
    consumer: Consumer,
    filter: TopicFilter,
    discovery_interval: Duration,
    discovered: Mutex<Option<Discovery>>,
}

impl MetadataClient {
    pub fn new(subscription: &Subscription) -> Result<Self> {
        let filter = match &subscription.topics {
            Topics::Named(names) if names.is_empty() => {
                return Err(refused("a Kafka source needs at least one topic"));
            }
            Topics::Named(names) => {
                names.iter().try_for_each(|name| client::check_topic_name(name))?;
                TopicFilter::Named(names.clone())
            }
            Topics::Matching(pattern) => TopicFilter::Matching(whole_name(pattern)?),
        };
        let fixed = [("isolation.level", "read_committed"), ("enable.auto.commit", "false")];
        let consumer = client::create(&subscription.settings, &[], &fixed)?;
        let discovery_interval = subscription.discovery_interval;
        Ok(Self { consumer, filter, discovery_interval, discovered: Mutex::new(None) })
    }

    /// Whether a topic of this name would be read.
    pub fn is_subscribed(&self, topic: &str) -> bool {
        match &self.filter {
            TopicFilter::Named(names) => names.iter().any(|name| name == topic),
            TopicFilter::Matching(pattern) => !topic.starts_with("__") && pattern.is_match(topic),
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
            None => Discovery {
                at: Instant::now(),
                starts: self.offsets_at(&self.discover(timeout)?, Offset::Beginning, timeout)?,
            },
        };
        let starts = discovery.starts.clone();
        let ends = self.offsets_at(starts.keys(), Offset::End, timeout)?;
        *self.discovered.lock() = Some(discovery);
        client::poll_events(&self.consumer);
        self.consumer.context().clear_last_error();
        Ok(PartitionBounds { starts, ends })
    }

    /// The first offset of this time or later, for each partition that has one.
    pub fn offsets_from_time(
        &self,
        bounds: &PartitionBounds,
        millis: i64,
        timeout: Duration,
    ) -> Attempt<Offsets> {
        let found =
            self.list_offsets(bounds.ends.keys(), Offset::Offset(millis.max(0)), timeout)?;
        Ok(found.into_iter().filter_map(|(partition, offset)| Some((partition, offset?))).collect())
    }

    /// Where the partitions start or end, as `edge` is `Offset::Beginning` or `Offset::End`.
    pub fn offsets_at<'a>(
        &self,
        partitions: impl IntoIterator<Item = &'a Partition>,
        edge: Offset,
        timeout: Duration,
    ) -> Attempt<Offsets> {
        let known = |(partition, offset): (Partition, Option<i64>)| match offset {
            Some(offset) => Ok((partition, offset)),
            None => Err(Failure::Transient(format!("{partition} has no leader"))),
        };
        self.list_offsets(partitions, edge, timeout)?.into_iter().map(known).collect()
    }

    /// Kafka's ListOffsets, in one request to each leader. It takes the start and the end as
    /// special times.
    fn list_offsets<'a>(
        &self,
        partitions: impl IntoIterator<Item = &'a Partition>,
        time: Offset,
        timeout: Duration,
    ) -> Attempt<Vec<(Partition, Option<i64>)>> {
        let failed = |error| self.failed(&error);
        let mut asked = TopicPartitionList::new();
        for Partition { topic, number } in partitions {
            asked.add_partition(topic, *number).set_offset(time).map_err(failed)?;
        }
        if asked.count() == 0 {
            return Ok(Vec::new());
        }
        let answers = self.consumer.offsets_for_times(asked, timeout).map_err(failed)?;
        let mut found = Vec::new();
        for answer in answers.elements() {
            answer.error().map_err(failed)?;
            let offset = answer.offset().to_raw().filter(|offset| *offset >= 0);
            found.push((Partition::new(answer.topic(), answer.partition()), offset));
        }
        Ok(found)
    }

    /// The subscribed partitions that exist now.
    fn discover(&self, timeout: Duration) -> Attempt<Vec<Partition>> {
        let mut found = std::collections::BTreeSet::new();
        let mut add = |topic: &str, numbers: Vec<i32>| {
            found.extend(numbers.into_iter().map(|number| Partition::new(topic, number)));
        };
        match &self.filter {
            TopicFilter::Named(names) => {
                for name in names {
                    let failed = |error: &_| self.failed(error);
                    add(
                        name,
                        client::partitions_of(self.consumer.client(), name, timeout, failed)?,
                    );
                }
            }
            TopicFilter::Matching(_) => {
                let all = self.consumer.fetch_metadata(None, timeout);
                for topic in all.map_err(|error| self.failed(&error))?.topics() {
                    if self.is_subscribed(topic.name()) {
                        add(
                            topic.name(),
                            client::listed_partitions(self.consumer.context(), topic)?,
                        );
                    }
                }
            }
        }
        Ok(found.into_iter().collect())
    }

    fn failed(&self, error: &KafkaError) -> Failure {
        client::failure(&self.consumer, error)
    }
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
