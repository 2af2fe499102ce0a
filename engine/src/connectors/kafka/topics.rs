//! What the brokers say of topics: their partitions, their ids, and this account's rights.

use std::time::Duration;

use penstock_core::error::{Result, refused};
use rdkafka::client::Client;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::metadata::MetadataTopic;

use super::client::{ClientEvents, is_permanent, lacks};
use super::retry::{Attempt, Failure};

/// A topic's metadata.
pub(super) struct Listing {
    /// The numbers of its partitions.
    pub partitions: Vec<i32>,
    /// The broker that has answered, and so is a good one to ask next.
    pub broker: i32,
}

/// Asks about a topic that must exist.
pub(super) fn listing_of(
    client: &Client<ClientEvents>,
    topic: &str,
    timeout: Duration,
    failure: impl Fn(&KafkaError) -> Failure,
) -> Attempt<Listing> {
    let metadata = client.fetch_metadata(Some(topic), timeout).map_err(|error| failure(&error))?;
    match metadata.topics().iter().find(|found| found.name() == topic) {
        Some(found) => {
            let partitions = listed_partitions(client.context(), found)?;
            Ok(Listing { partitions, broker: metadata.orig_broker_id() })
        }
        None => Err(Failure::Transient(format!("the broker said nothing of the topic `{topic}`"))),
    }
}

/// The numbers of the partitions in a topic's metadata.
pub(super) fn listed_partitions(events: &ClientEvents, topic: &MetadataTopic) -> Attempt<Vec<i32>> {
    let name = topic.name();
    match topic.error().map(Code::from) {
        None => Ok(topic.partitions().iter().map(|partition| partition.id()).collect()),
        // A broker that has just started may not have heard of it yet.
        Some(Code::UnknownTopicOrPartition | Code::UnknownTopic) => {
            Err(Failure::UnknownTopic(format!("the topic `{name}` does not exist")))
        }
        Some(Code::TopicAuthorizationFailed) => {
            let error = lacks("DESCRIBE", format_args!("topic `{name}`"));
            Err(refused(format!("{error}, which comes with READ and with WRITE")).into())
        }
        Some(code) if is_permanent(code) => {
            Err(Failure::Permanent(refused(format!("topic `{name}`: {code}"))))
        }
        Some(code) => {
            Err(Failure::Transient(events.explain(format_args!("topic `{name}`: {code}"))))
        }
    }
}

/// Refuses what Kafka would not take as a topic's name.
pub(super) fn check_topic_name(name: &str) -> Result<()> {
    let legal = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    if (1..=249).contains(&name.len()) && name.chars().all(legal) {
        return Ok(());
    }
    Err(refused(format!(
        "{name:?} is not a topic's name, which is 1 to 249 letters, digits, `.`, `_` and `-`"
    )))
}
