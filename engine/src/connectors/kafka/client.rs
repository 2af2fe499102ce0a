//! Makes librdkafka clients, and hears what they report. All their text passes through
//! [`Events`], which blanks the secrets in it.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use penstock_core::error::Result;
use rdkafka::client::Client;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::metadata::MetadataTopic;
use rdkafka::{ClientConfig, ClientContext};

use super::patience::{Attempt, Failure};
use super::{Kafka, refused};

pub(super) type Consumer = BaseConsumer<Events>;

/// The settings that a user may not change, and why.
const RESERVED: &[(&[&str], &str)] = &[
    (&["bootstrap.servers", "metadata.broker.list"], "give the servers to `Kafka::new`"),
    (
        &["auto.offset.reset"],
        "choose where to start with `start`, and accept loss with `accept_gap`",
    ),
    (&["enable.auto.commit", "auto.commit.enable"], "offsets are kept in the checkpoint"),
    (&["isolation.level"], "the source reads committed records only"),
    (&["transactional.id"], "it is made from the query's id, and `id_prefix` sets its start"),
    (
        &["enable.partition.eof", "enable.idempotence", "delivery.report.only.error"],
        "the connector depends on it",
    ),
];

/// Two names of one setting. A default under one must not compete with a choice under the other.
const ALIASES: &[(&str, &str)] =
    &[("linger.ms", "queue.buffering.max.ms"), ("message.timeout.ms", "delivery.timeout.ms")];

/// A setting with one of these in its name has a secret value.
const SECRET_WORDS: &[&str] =
    &["password", "passphrase", "secret", "key.pem", "jaas", "oauthbearer.config", "token"];

/// A client with the user's settings over `defaults`, and `fixed` over both.
pub(super) fn create<C: FromClientConfigAndContext<Events>>(
    kafka: &Kafka,
    defaults: &[(&str, &str)],
    fixed: &[(&str, &str)],
) -> Result<C> {
    check(kafka)?;
    let mut config = ClientConfig::new();
    let common = [
        ("client.id", "penstock"),
        ("allow.auto.create.topics", "false"),
        ("reconnect.backoff.max.ms", "1000"),
    ];
    for &(name, value) in common.iter().chain(defaults) {
        if !ALIASES.iter().any(|(own, other)| *own == name && kafka.settings.contains_key(*other)) {
            config.set(name, value);
        }
    }
    config.extend(kafka.settings.clone());
    for &(name, value) in fixed {
        config.set(name, value);
    }
    config.set("bootstrap.servers", &kafka.servers).set_log_level(RDKafkaLogLevel::Debug);
    config.create_with_context(Events::new(kafka)).map_err(|error| {
        // rdkafka's own text for a bad setting quotes the value.
        refused(Events::new(kafka).blank(&match error {
            KafkaError::ClientConfig(_, why, name, _) => format!("the setting `{name}`: {why}"),
            other => format!("the Kafka settings: {other}"),
        }))
    })
}

fn check(kafka: &Kafka) -> Result<()> {
    if kafka.servers.trim().is_empty() || kafka.servers.contains('@') {
        return Err(refused(
            "the Kafka servers must be a list of `host:port`; credentials go in the settings \
             `sasl.username` and `sasl.password`",
        ));
    }
    for name in kafka.settings.keys() {
        // librdkafka takes a topic's setting with or without this prefix.
        let bare = name.strip_prefix("topic.").unwrap_or(name);
        if let Some((_, why)) = RESERVED.iter().find(|(names, _)| names.contains(&bare)) {
            return Err(refused(format!("the setting `{name}` cannot be changed: {why}")));
        }
    }
    Ok(())
}

thread_local!(static END_OF_PARTITION: Cell<Option<i64>> = const { Cell::new(None) });

/// The offset of the end-of-partition event that this thread has just polled. rdkafka leaves it
/// out of the event, and only the text that it gives to the context on the way has it.
pub(super) fn end_of_partition() -> Option<i64> {
    END_OF_PARTITION.take()
}

/// A client's context.
pub(super) struct Events {
    secrets: Vec<String>,
    /// The newest reason why a broker could not be used.
    trouble: Mutex<Option<(Code, String)>>,
    heard: AtomicU64,
}

impl Events {
    fn new(kafka: &Kafka) -> Self {
        let is_secret = |name: &str| SECRET_WORDS.iter().any(|word| name.contains(word));
        let secrets = kafka.settings.iter().filter(|(name, _)| is_secret(&name.to_lowercase()));
        let mut secrets: Vec<_> =
            secrets.map(|(_, value)| value.clone()).filter(|value| !value.is_empty()).collect();
        // One secret may be a part of another.
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Self { secrets, trouble: Mutex::new(None), heard: AtomicU64::new(0) }
    }

    fn blank(&self, text: &str) -> String {
        self.secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "***"))
    }

    /// Counts an event, for [`Events::drain`].
    pub fn count(&self) {
        self.heard.fetch_add(1, Ordering::Relaxed);
    }

    /// Calls `poll` until it finds no event. A poll that does not wait serves one, and does not say so.
    pub fn drain(&self, mut poll: impl FnMut()) {
        loop {
            let before = self.heard.load(Ordering::Relaxed);
            poll();
            if self.heard.load(Ordering::Relaxed) == before {
                return;
            }
        }
    }

    /// The brokers have answered, so what went wrong before explains nothing any more.
    pub fn recovered(&self) {
        *self.trouble.lock() = None;
    }

    /// `what` happened, with the reason that the client last gave, which usually says more.
    pub fn explain(&self, what: impl std::fmt::Display) -> String {
        let what = self.blank(&what.to_string());
        match &*self.trouble.lock() {
            Some((_, reason)) => format!("{what}; {reason}"),
            None => what,
        }
    }

    /// Says whether a failed request is worth another try.
    pub fn failure(&self, error: &KafkaError) -> Failure {
        let code = match error {
            KafkaError::Transaction(error) => Some(error.code()),
            other => other.rdkafka_error_code(),
        };
        let reason = self.explain(error);
        let trouble = self.trouble.lock().as_ref().map(|(code, _)| *code);
        match (code, trouble) {
            (Some(code), _) if is_denial(code) => Failure::Lasting(refused(reason)),
            (_, Some(Code::Authentication | Code::SSL)) => Failure::Handshake(reason),
            _ => Failure::Passing(reason),
        }
    }
}

/// Whether the cluster has understood a request, and will never grant it.
fn is_denial(code: Code) -> bool {
    matches!(
        code,
        Code::TopicAuthorizationFailed
            | Code::GroupAuthorizationFailed
            | Code::ClusterAuthorizationFailed
            | Code::TransactionalIdAuthorizationFailed
            | Code::InvalidTransactionTimeout
            | Code::InvalidTopic
            | Code::UnsupportedFeature
            | Code::UnsupportedVersion
    )
}

impl ClientContext for Events {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.count();
        tracing::debug!(target: "librdkafka", ?level, facility, "{}", self.blank(message));
    }

    fn stats_raw(&self, _: &[u8]) {
        self.count();
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.count();
        match error.rdkafka_error_code().unwrap_or(Code::Fail) {
            Code::PartitionEOF => {
                let rest = reason.split_once("at offset ").map(|(_, rest)| rest);
                END_OF_PARTITION.set(rest.and_then(|rest| rest.split(' ').next()?.parse().ok()));
            }
            // It follows the error of the last broker, which has the cause.
            Code::AllBrokersDown if self.trouble.lock().is_some() => {}
            code => *self.trouble.lock() = Some((code, self.blank(reason))),
        }
    }
}

impl ConsumerContext for Events {}

/// Serves the events of a consumer that has no records on its own queue, and says whether any was an error.
pub(super) fn serve(consumer: &Consumer) -> bool {
    let mut failed = false;
    consumer.context().drain(|| failed |= consumer.poll(Duration::ZERO).is_some());
    failed
}

/// The failure of a consumer's request.
pub(super) fn failure(consumer: &Consumer, error: &KafkaError) -> Failure {
    serve(consumer);
    consumer.context().failure(error)
}

/// The numbers of the partitions of a topic that must exist.
pub(super) fn partitions_of(
    client: &Client<Events>,
    topic: &str,
    timeout: Duration,
    failure: impl Fn(&KafkaError) -> Failure,
) -> Attempt<Vec<i32>> {
    let metadata = client.fetch_metadata(Some(topic), timeout).map_err(|error| failure(&error))?;
    match metadata.topics().iter().find(|found| found.name() == topic) {
        Some(found) => listed_partitions(client.context(), found),
        None => Err(Failure::Passing(format!("the broker said nothing of the topic `{topic}`"))),
    }
}

/// The numbers of the partitions in a topic's metadata.
pub(super) fn listed_partitions(events: &Events, topic: &MetadataTopic) -> Attempt<Vec<i32>> {
    let name = topic.name();
    match topic.error().map(Code::from) {
        None => Ok(topic.partitions().iter().map(|partition| partition.id()).collect()),
        // A broker that has just started may not have heard of it yet.
        Some(Code::UnknownTopicOrPartition | Code::UnknownTopic) => {
            Err(Failure::Missing(format!("the topic `{name}` does not exist")))
        }
        Some(code) if is_denial(code) => {
            Err(Failure::Lasting(refused(format!("topic `{name}`: {code}"))))
        }
        Some(code) => Err(Failure::Passing(events.explain(format_args!("topic `{name}`: {code}")))),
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
