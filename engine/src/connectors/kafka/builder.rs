//! Where a user starts: the brokers' settings, and the sources and sinks that are made from them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use penstock_core::error::BoxError;
use penstock_core::record::Data;
use penstock_core::time::{Timestamp, mins};

use super::settings::Settings;
use super::sink::KafkaSink;
use super::source::{KafkaSource, Partition, Subscription, Topics};

/// A set of Kafka brokers, from which sources and sinks are made. It connects when a query starts.
///
/// The values of its settings stay out of plans, checkpoints and `Debug`, and passwords and keys
/// are blanked in errors and logs.
///
/// ```
/// use penstock::connectors::kafka::Kafka;
///
/// let kafka = Kafka::new("a.example:9093,b.example:9093")
///     .set("security.protocol", "SASL_SSL")
///     .set("sasl.mechanism", "SCRAM-SHA-512")
///     .set("sasl.username", "billing")
///     .set("sasl.password", "hunter2");
/// let source = kafka.subscribe(["orders"]);
/// assert!(!format!("{source:?}").contains("hunter2"));
/// ```
#[derive(Clone)]
#[must_use]
pub struct Kafka {
    pub(super) settings: Settings,
}

impl Kafka {
    /// The brokers behind these bootstrap servers: `host:port`, separated by commas.
    pub fn new(servers: impl Into<String>) -> Self {
        let settings = Settings {
            servers: servers.into(),
            properties: BTreeMap::new(),
            id_prefix: "penstock".to_owned(),
            retry_for: mins(10),
            oauth_token: None,
        };
        Self { settings }
    }

    /// Passes a setting to librdkafka. `start` refuses one that is unknown, and one that the
    /// guarantees rest on, such as `isolation.level`.
    pub fn set(mut self, name: impl Into<String>, value: impl ToString) -> Self {
        self.settings.properties.insert(name.into(), value.to_string());
        self
    }

    /// Signs in with OAuth, over TLS unless `security.protocol` says otherwise. `token` gives a token
    /// and the time when it expires. Each of a query's clients calls it when it starts, and again
    /// before that time. An error refuses a start, and later is retried like an outage.
    ///
    /// ```
    /// use penstock::connectors::kafka::Kafka;
    /// use penstock::prelude::*;
    ///
    /// let kafka = Kafka::new("a.example:9093").oauth_token(|| {
    ///     let token = std::fs::read_to_string("/var/run/secrets/kafka/token")?;
    ///     Ok((token.trim().to_owned(), Timestamp::now() + mins(10)))
    /// });
    /// ```
    pub fn oauth_token(
        mut self,
        token: impl Fn() -> Result<(String, Timestamp), BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.settings.oauth_token = Some(Arc::new(token));
        self
    }

    /// What the group ids and transactional ids start with, for brokers that grant access by
    /// prefix. The default is `penstock`. Change it only after a clean stop, since a sink finds its
    /// marker by its id.
    pub fn id_prefix(mut self, prefix: impl Into<String>) -> Self {
        self.settings.id_prefix = prefix.into();
        self
    }

    /// How long an outage is retried before the query fails. The default is 10 minutes. `start`
    /// waits 30 seconds at most for its first answer.
    pub fn retry_for(mut self, limit: Duration) -> Self {
        self.settings.retry_for = limit;
        self
    }

    /// A source of these topics, which must exist.
    pub fn subscribe(&self, topics: impl IntoIterator<Item: Into<String>>) -> KafkaSource {
        let topics = Topics::Named(topics.into_iter().map(Into::into).collect());
        KafkaSource::new(Subscription::new(&self.settings, topics))
    }

    /// A source of the topics whose whole name matches a regular expression, now or later.
    /// Names that start with `__`, as Kafka's own do, never match.
    pub fn subscribe_pattern(&self, pattern: impl Into<String>) -> KafkaSource {
        KafkaSource::new(Subscription::new(&self.settings, Topics::Matching(pattern.into())))
    }

    /// A source of these partitions only, each given as its topic and its number. They must exist.
    pub fn assign(
        &self,
        partitions: impl IntoIterator<Item = (impl AsRef<str>, i32)>,
    ) -> KafkaSource {
        let partitions = partitions.into_iter().map(|(of, at)| Partition::new(of.as_ref(), at));
        KafkaSource::new(Subscription::new(&self.settings, Topics::Assigned(partitions.collect())))
    }

    /// A sink that writes to this topic, which must exist.
    pub fn sink<T: Data>(&self, topic: impl Into<String>) -> KafkaSink<T> {
        KafkaSink::new(&self.settings, topic.into())
    }
}

impl fmt::Debug for Kafka {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.settings.redacted().fmt(f)
    }
}
