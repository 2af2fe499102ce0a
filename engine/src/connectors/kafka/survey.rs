//! Asks the brokers which partitions there are, and where each starts and ends.
//!
//! It has a client of its own, since a request would wait behind the long poll of a fetch.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use penstock_core::error::Result;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::KafkaError;
use rdkafka::{Offset, TopicPartitionList};
use regex_automata::meta::Regex;
use regex_automata::util::syntax;

use super::client::{self, Consumer};
use super::offsets::{Offsets, Partition};
use super::patience::{Attempt, Failure};
use super::refused;
use super::subscription::{Subscription, Topics};

/// The subscribed partitions. Both maps have them all.
#[derive(Default)]
pub(super) struct Survey {
    /// Each one's first offset when partitions were last looked for.
    pub starts: Offsets,
    /// Each one's last stable offset, which is before any open transaction.
    pub ends: Offsets,
}

enum Wanted {
    Named(Vec<String>),
    Matching(Regex),
}

pub(super) struct Surveyor {
    consumer: Consumer,
    wanted: Wanted,
    interval: Duration,
    discovered: Mutex<Option<(Instant, Offsets)>>,
}

impl Surveyor {
    pub fn new(subscription: &Subscription) -> Result<Self> {
        let wanted = match &subscription.topics {
            Topics::Named(names) if names.is_empty() => {
                return Err(refused("a Kafka source needs at least one topic"));
            }
            Topics::Named(names) => {
                names.iter().try_for_each(|name| client::check_topic_name(name))?;
                Wanted::Named(names.clone())
            }
            Topics::Matching(pattern) => Wanted::Matching(whole_name(pattern)?),
        };
        let fixed = [("isolation.level", "read_committed"), ("enable.auto.commit", "false")];
        let consumer = client::create(&subscription.kafka, &[], &fixed)?;
        let interval = subscription.discovery_interval;
        Ok(Self { consumer, wanted, interval, discovered: Mutex::new(None) })
    }

    /// Whether a topic of this name would be read.
    pub fn wants(&self, topic: &str) -> bool {
        match &self.wanted {
            Wanted::Named(names) => names.iter().any(|name| name == topic),
            Wanted::Matching(pattern) => !topic.starts_with("__") && pattern.is_match(topic),
        }
    }

    /// Makes the next look search for partitions.
    pub fn forget(&self) {
        *self.discovered.lock() = None;
    }

    pub fn look(&self, timeout: Duration) -> Attempt<Survey> {
        // It is put back only on success, since the cause of a failure may be a deleted topic.
        let known = self.discovered.lock().take().filter(|(at, _)| at.elapsed() < self.interval);
        let (at, starts) = match known {
            Some(known) => known,
            None => {
                (Instant::now(), self.edges(&self.discover(timeout)?, Offset::Beginning, timeout)?)
            }
        };
        let ends = self.edges(starts.keys(), Offset::End, timeout)?;
        *self.discovered.lock() = Some((at, starts.clone()));
        client::serve(&self.consumer);
        self.consumer.context().recovered();
        Ok(Survey { starts, ends })
    }

    /// The first offset of this time or later, for each partition that has one.
    pub fn at_time(&self, survey: &Survey, millis: i64, timeout: Duration) -> Attempt<Offsets> {
        let found = self.list(survey.ends.keys(), Offset::Offset(millis.max(0)), timeout)?;
        Ok(found.into_iter().filter_map(|(partition, offset)| Some((partition, offset?))).collect())
    }

    /// Where the partitions begin or end.
    pub fn edges<'a>(
        &self,
        partitions: impl IntoIterator<Item = &'a Partition>,
        edge: Offset,
        timeout: Duration,
    ) -> Attempt<Offsets> {
        let known = |(partition, offset): (Partition, Option<i64>)| match offset {
            Some(offset) => Ok((partition, offset)),
            None => Err(Failure::Passing(format!("{partition} has no leader"))),
        };
        self.list(partitions, edge, timeout)?.into_iter().map(known).collect()
    }

    /// One request to each leader. Kafka takes the two edges as special times.
    fn list<'a>(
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

    fn discover(&self, timeout: Duration) -> Attempt<Vec<Partition>> {
        let mut found = std::collections::BTreeSet::new();
        let mut add = |topic: &str, numbers: Vec<i32>| {
            found.extend(numbers.into_iter().map(|number| Partition::new(topic, number)));
        };
        match &self.wanted {
            Wanted::Named(names) => {
                for name in names {
                    let failed = |error: &_| self.failed(error);
                    add(
                        name,
                        client::partitions_of(self.consumer.client(), name, timeout, failed)?,
                    );
                }
            }
            Wanted::Matching(_) => {
                let all = self.consumer.fetch_metadata(None, timeout);
                for topic in all.map_err(|error| self.failed(&error))?.topics() {
                    if self.wants(topic.name()) {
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

/// Topic names are ASCII, so the pattern needs no Unicode tables.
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
