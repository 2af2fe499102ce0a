//! Makes librdkafka clients, and receives what they report.
//!
//! librdkafka queues its logs, errors and delivery reports as *events*, and runs their callbacks only
//! when a client is polled. All their text passes through [`ClientEvents`], which redacts secrets.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use penstock_core::error::{Error, ErrorKind, Result, catch_panic, refused};
use rdkafka::client::OAuthToken;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{ClientConfig, ClientContext, TopicPartitionList};

use super::retry::Failure;
use super::settings::{Settings, TokenSource};

pub(super) type Consumer = BaseConsumer<ClientEvents>;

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

/// Two names of one setting. Our default under the first is left out if the user has set the
/// second.
const ALIASES: &[(&str, &str)] = &[
    ("linger.ms", "queue.buffering.max.ms"),
    ("message.timeout.ms", "delivery.timeout.ms"),
    ("sasl.mechanism", "sasl.mechanisms"),
];

/// A setting with one of these in its name has a secret value.
const SECRET_WORDS: &[&str] =
    &["password", "passphrase", "secret", "key.pem", "jaas", "oauthbearer.config", "token"];

/// A consumer, as [`create`] makes it.
pub(super) fn consumer(
    settings: &Settings,
    defaults: &[(&str, &str)],
    fixed: &[(&str, &str)],
) -> Result<Consumer> {
    let fixed = [fixed, &[("enable.auto.commit", "false")]].concat();
    let consumer = create(settings, defaults, &fixed)?;
    poll_events(&consumer);
    Ok(consumer)
}

/// A client with the user's settings over `defaults`, and `fixed` over both. With OAuth, it
/// connects only once it has been polled, since it asks for its token by an event.
pub(super) fn create<C: FromClientConfigAndContext<ClientEvents>>(
    settings: &Settings,
    defaults: &[(&str, &str)],
    fixed: &[(&str, &str)],
) -> Result<C> {
    check(settings)?;
    let mut config = ClientConfig::new();
    let common = [
        ("client.id", "penstock"),
        ("allow.auto.create.topics", "false"),
        ("reconnect.backoff.max.ms", "1000"),
    ];
    let oauth = [("sasl.mechanism", "OAUTHBEARER"), ("security.protocol", "SASL_SSL")];
    let oauth = oauth.iter().filter(|_| settings.oauth_token.is_some());
    for &(name, value) in common.iter().chain(oauth).chain(defaults) {
        if !ALIASES
            .iter()
            .any(|(own, other)| *own == name && settings.properties.contains_key(*other))
        {
            config.set(name, value);
        }
    }
    config.extend(settings.properties.clone());
    for &(name, value) in fixed {
        config.set(name, value);
    }
    config.set("bootstrap.servers", &settings.servers).set_log_level(RDKafkaLogLevel::Debug);
    config.create_with_context(ClientEvents::new(settings)).map_err(|error| {
        // rdkafka's own text for a bad setting quotes the value.
        refused(ClientEvents::new(settings).redact(&match error {
            KafkaError::ClientConfig(_, why, name, _) => format!("the setting `{name}`: {why}"),
            other => format!("the Kafka settings: {other}"),
        }))
    })
}

/// Refuses servers that hold credentials, and the settings in [`RESERVED`].
fn check(settings: &Settings) -> Result<()> {
    if settings.servers.trim().is_empty() || settings.servers.contains('@') {
        return Err(refused(
            "the Kafka servers must be a list of `host:port`; credentials go in the settings \
             `sasl.username` and `sasl.password`",
        ));
    }
    for name in settings.properties.keys() {
        // librdkafka takes a topic's setting with or without this prefix.
        let bare = name.strip_prefix("topic.").unwrap_or(name);
        if let Some((_, why)) = RESERVED.iter().find(|(names, _)| names.contains(&bare)) {
            return Err(refused(format!("the setting `{name}` cannot be changed: {why}")));
        }
    }
    Ok(())
}

thread_local!(static END_OF_PARTITION: Cell<Option<i64>> = const { Cell::new(None) });

/// The offset of the end-of-partition event that this thread has just polled. rdkafka's error for
/// that event lacks the offset. But during the poll, on the same thread, it passes a text that has
/// it to [`ClientEvents::error`], which leaves it here.
pub(super) fn end_of_partition() -> Option<i64> {
    END_OF_PARTITION.take()
}

struct BrokerError {
    code: Code,
    /// librdkafka's text, redacted.
    reason: String,
}

/// Receives one client's events. rdkafka calls this the client's context.
pub(super) struct ClientEvents {
    /// The values to redact.
    secrets: Vec<String>,
    /// The newest reason why a broker could not be used.
    last_error: Mutex<Option<BrokerError>>,
    /// How many events have come. Only its changes matter.
    events_seen: AtomicU64,
    oauth_token: Option<TokenSource>,
    /// Why the last offsets that were committed without waiting have been refused.
    commit_error: Mutex<Option<KafkaError>>,
}

impl ClientEvents {
    fn new(settings: &Settings) -> Self {
        let is_secret = |name: &str| SECRET_WORDS.iter().any(|word| name.contains(word));
        let secrets =
            settings.properties.iter().filter(|(name, _)| is_secret(&name.to_lowercase()));
        let mut secrets: Vec<_> =
            secrets.map(|(_, value)| value.clone()).filter(|value| !value.is_empty()).collect();
        // The longest is replaced first, since one secret may be a part of another.
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Self {
            secrets,
            last_error: Mutex::new(None),
            events_seen: AtomicU64::new(0),
            oauth_token: settings.oauth_token.clone(),
            commit_error: Mutex::new(None),
        }
    }

    fn redact(&self, text: &str) -> String {
        self.secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "***"))
    }

    /// Counts an event, for [`ClientEvents::drain`].
    pub fn count_event(&self) {
        self.events_seen.fetch_add(1, Ordering::Relaxed);
    }

    /// Calls `poll` until no event is left. A poll with no timeout handles at most one event and
    /// does not say whether it did, so the events are counted.
    pub fn drain(&self, mut poll: impl FnMut()) {
        loop {
            let before = self.events_seen.load(Ordering::Relaxed);
            poll();
            if self.events_seen.load(Ordering::Relaxed) == before {
                return;
            }
        }
    }

    /// Forgets the last error. It is called when the brokers have answered, since that error would
    /// no longer explain anything.
    pub fn clear_last_error(&self) {
        *self.last_error.lock() = None;
    }

    fn last_code(&self) -> Option<Code> {
        self.last_error.lock().as_ref().map(|error| error.code)
    }

    pub fn take_commit_error(&self) -> Option<KafkaError> {
        self.commit_error.lock().take()
    }

    /// A redacted message: `what`, and then the last error of a broker, which usually has the
    /// cause.
    pub fn explain(&self, what: impl std::fmt::Display) -> String {
        let what = self.redact(&what.to_string());
        match &*self.last_error.lock() {
            Some(BrokerError { reason, .. }) => format!("{what}; {reason}"),
            None => what,
        }
    }

    /// Says whether a failed request is worth another try.
    pub fn failure(&self, error: &KafkaError) -> Failure {
        let (code, reason) = (code_of(error), self.explain(error));
        match (code, self.last_code()) {
            (Some(Code::InvalidTransactionTimeout), _) => Failure::Permanent(refused(format!(
                "{reason}; set `transaction.timeout.ms` to no more than the brokers' \
                 `transaction.max.timeout.ms`"
            ))),
            (Some(code), _) if is_permanent(code) => Failure::Permanent(refused(reason)),
            (_, Some(Code::Authentication | Code::SSL)) => Failure::Handshake(reason),
            _ => Failure::Transient(reason),
        }
    }
}

pub(super) fn code_of(error: &KafkaError) -> Option<Code> {
    match error {
        KafkaError::Transaction(error) => Some(error.code()),
        KafkaError::AdminOp(code) => Some(*code),
        other => other.rdkafka_error_code(),
    }
}

/// The refusal for a missing ACL. `resource` is such as "topic `orders`".
pub(super) fn lacks(right: &str, resource: impl std::fmt::Display) -> Error {
    refused(format!("the Kafka account lacks the right {right} on the {resource}"))
}

/// Whether the brokers have understood a request, and will never grant it.
pub(super) fn is_permanent(code: Code) -> bool {
    matches!(
        code,
        Code::TopicAuthorizationFailed
            | Code::GroupAuthorizationFailed
            | Code::ClusterAuthorizationFailed
            | Code::TransactionalIdAuthorizationFailed
            | Code::InvalidTopic
            | Code::UnsupportedFeature
            | Code::UnsupportedVersion
    )
}

impl ClientContext for ClientEvents {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn generate_oauth_token(
        &self,
        _: Option<&str>,
    ) -> Result<OAuthToken, Box<dyn std::error::Error>> {
        self.count_event();
        let source = self.oauth_token.as_ref().ok_or("OAuth needs a call of `oauth_token`")?;
        let (token, expiry) =
            catch_panic(|| source().map_err(|error| Error::wrap(ErrorKind::User, error)))?;
        // The brokers take the principal from the token. librdkafka only logs this one.
        let principal_name = "penstock".to_owned();
        Ok(OAuthToken { token, principal_name, lifetime_ms: expiry.as_millis() })
    }

    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.count_event();
        tracing::debug!(target: "librdkafka", ?level, facility, "{}", self.redact(message));
    }

    fn stats_raw(&self, _: &[u8]) {
        self.count_event();
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.count_event();
        match error.rdkafka_error_code().unwrap_or(Code::Fail) {
            Code::PartitionEOF => {
                let rest = reason.split_once("at offset ").map(|(_, rest)| rest);
                END_OF_PARTITION.set(rest.and_then(|rest| rest.split(' ').next()?.parse().ok()));
            }
            // This follows the last broker's own error, which says more and so is kept.
            Code::AllBrokersDown if self.last_error.lock().is_some() => {}
            code => {
                // Under TLS 1.3 a certificate is refused after the handshake, by an alert.
                let code = if reason.contains("SSL alert") { Code::SSL } else { code };
                *self.last_error.lock() = Some(BrokerError { code, reason: self.redact(reason) })
            }
        }
    }
}

impl ConsumerContext for ClientEvents {
    fn commit_callback(&self, result: KafkaResult<()>, _: &TopicPartitionList) {
        self.count_event();
        *self.commit_error.lock() = result.err();
    }
}

/// Handles a consumer's events, and says whether any was an error. No record is lost by this, since
/// records go to their partitions' own queues.
pub(super) fn poll_events(consumer: &Consumer) -> bool {
    let mut failed = false;
    consumer.context().drain(|| failed |= consumer.poll(Duration::ZERO).is_some());
    failed
}

/// Like [`failure`], for a request about the consumer's `group`. A consumer that may not find its
/// coordinator only says so in an event, and then times out.
pub(super) fn group_failure(consumer: &Consumer, group: &str, error: &KafkaError) -> Failure {
    let failure = failure(consumer, error);
    match [code_of(error), consumer.context().last_code()]
        .contains(&Some(Code::GroupAuthorizationFailed))
    {
        true => lacks("READ", format_args!("group `{group}`")).into(),
        false => failure,
    }
}

/// Classifies the error of a consumer's request, after handling the events that may explain it.
pub(super) fn failure(consumer: &Consumer, error: &KafkaError) -> Failure {
    poll_events(consumer);
    consumer.context().failure(error)
}
