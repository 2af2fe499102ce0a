//! How long to wait for brokers that do not answer.
//!
//! Every wait in the connector is timed by a [`RetryTimer`], so all of them end after `retry_for`, or
//! within seconds once the query is stopping. An immediate sink's first contact is the exception: it
//! comes before there is a run to stop, and may take its 30 seconds.

use std::sync::Arc;
use std::time::{Duration, Instant};

use penstock_core::connector::SourceContext;
use penstock_core::error::{Error, ErrorKind, Result, refused};

use super::outage::{OutageGuard, OutageReporter};
use super::settings::Settings;

/// A wait this long is an outage: it is logged and shown, and a query that is stopping gives up.
const OUTAGE_AFTER: Duration = Duration::from_secs(3);
/// The longest that `start` waits for its first answer.
const FIRST_CONTACT_LIMIT: Duration = Duration::from_secs(30);
/// How long a topic that has just been created may take to be known to every broker.
pub(super) const TOPIC_PROPAGATION: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Why one try failed.
pub(super) enum Failure {
    /// Another try may work.
    Transient(String),
    /// TLS or SASL failed. That is a wrong setting at the start, and later a broker going down.
    Handshake(String),
    /// A topic is unknown. That is a wrong name at the start, and later perhaps a broker coming up.
    UnknownTopic(String),
    /// No other try will work.
    Permanent(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Permanent(error)
    }
}

/// The outcome of one try.
pub(super) type Attempt<T> = Result<T, Failure>;

/// When to give up, for one source or sink.
#[derive(Clone)]
pub(super) struct RetryPolicy {
    /// The bootstrap servers, for messages.
    servers: Arc<str>,
    /// How long one wait may last.
    limit: Duration,
    /// A failed handshake or an unknown topic is then a mistake, and is not retried.
    is_first_contact: bool,
    /// Whether the query has been asked to stop.
    is_stopping: Arc<dyn Fn() -> bool + Send + Sync>,
    /// Only a source's planner has one.
    outages: Option<Arc<OutageReporter>>,
}

impl RetryPolicy {
    pub fn new(
        settings: &Settings,
        is_stopping: impl Fn() -> bool + Send + Sync + 'static,
    ) -> Self {
        let (servers, is_stopping) = (settings.servers.as_str().into(), Arc::new(is_stopping));
        Self {
            servers,
            limit: settings.retry_for,
            is_first_contact: false,
            is_stopping,
            outages: None,
        }
    }

    /// For a source, whose outages show in the query's status.
    pub fn of_source(settings: &Settings, cx: &SourceContext) -> Self {
        let (run, outages) = (cx.clone(), Some(Arc::new(OutageReporter::new(cx))));
        Self { outages, ..Self::new(settings, move || run.is_stopping()) }
    }

    /// For the first contact, where a failure is more likely a mistake than an outage.
    pub fn at_start(&self) -> Self {
        Self { limit: self.limit.min(FIRST_CONTACT_LIMIT), is_first_contact: true, ..self.clone() }
    }

    /// Begins to time a wait.
    pub fn timer(&self) -> RetryTimer {
        RetryTimer { policy: self.clone(), since: Instant::now(), logged: false, outage: None }
    }

    /// Calls `attempt`, with a timeout for it, until it works or the wait has been too long.
    pub fn retry<T>(&self, mut attempt: impl FnMut(Duration) -> Attempt<T>) -> Result<T> {
        let mut timer = self.timer();
        loop {
            // A short timeout keeps `stop` quick, and a growing one lets slow brokers answer.
            let timeout =
                timer.since.elapsed().clamp(Duration::from_secs(1), Duration::from_secs(10));
            match attempt(timeout) {
                Ok(value) => return Ok(value),
                Err(failure) => timer.pause_after(failure)?,
            }
        }
    }
}

/// Times one stretch without an answer.
pub(super) struct RetryTimer {
    policy: RetryPolicy,
    since: Instant,
    /// Whether this wait has been logged as an outage.
    logged: bool,
    /// Keeps the outage in the query's status until the timer is reset or dropped.
    outage: Option<OutageGuard>,
}

impl RetryTimer {
    /// Something has got through, so the wait begins again.
    pub fn reset(&mut self) {
        (self.since, self.logged, self.outage) = (Instant::now(), false, None);
    }

    /// Fails if it is time to give up, and reports an outage if the wait has become one.
    pub fn check(&mut self, reason: impl Fn() -> String) -> Result<()> {
        let RetryPolicy { servers, limit, is_stopping, outages, .. } = &self.policy;
        let waited = self.since.elapsed();
        // A fetch that is merely on its way is no outage, however short the limit.
        if waited >= (*limit).max(Duration::from_secs(1)) {
            let message = format!("gave up on Kafka at {servers} after {waited:.0?}: {}", reason());
            return Err(Error::new(ErrorKind::Io, message));
        }
        if waited >= OUTAGE_AFTER && is_stopping() {
            let message = format!("stopped while waiting for Kafka at {servers}: {}", reason());
            return Err(Error::new(ErrorKind::Stopped, message));
        }
        if waited >= OUTAGE_AFTER && !std::mem::replace(&mut self.logged, true) {
            tracing::warn!("retrying Kafka at {servers} for up to {limit:?}: {}", reason());
            let cause = format!("Kafka at {servers} does not answer: {}", reason());
            self.outage = outages.as_ref().map(|outages| outages.report(cause));
        }
        Ok(())
    }

    /// Sleeps before the next try, or fails if there is to be none.
    pub fn pause_after(&mut self, failure: Failure) -> Result<()> {
        match failure {
            Failure::Permanent(error) => return Err(error),
            Failure::UnknownTopic(_) if self.since.elapsed() < TOPIC_PROPAGATION => {}
            Failure::Handshake(reason) | Failure::UnknownTopic(reason)
                if self.policy.is_first_contact =>
            {
                return Err(refused(format!("Kafka at {}: {reason}", self.policy.servers)));
            }
            Failure::Transient(reason)
            | Failure::Handshake(reason)
            | Failure::UnknownTopic(reason) => {
                self.check(|| reason.clone())?;
            }
        }
        std::thread::sleep(RETRY_PAUSE);
        Ok(())
    }
}
