//! How long to wait for brokers that do not answer.

use std::sync::Arc;
use std::time::{Duration, Instant};

use penstock_core::connector::SourceContext;
use penstock_core::error::{Error, ErrorKind, Result};

use super::outage::{Notice, Outages};
use super::{Kafka, refused};

/// A wait this long is an outage: it is logged and shown, and a query that is stopping gives up.
const OUTAGE: Duration = Duration::from_secs(3);
const FIRST_CONTACT: Duration = Duration::from_secs(30);
/// How long a topic that has just been created may take to be known to every broker.
const PROPAGATION: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(100);

/// Why one try failed.
pub(super) enum Failure {
    /// Another try may work.
    Passing(String),
    /// TLS or SASL failed. That is a wrong setting at the start, and later a broker going down.
    Handshake(String),
    /// A topic is unknown. That is a wrong name at the start, and later perhaps a broker coming up.
    Missing(String),
    /// No other try will work.
    Lasting(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Lasting(error)
    }
}

pub(super) type Attempt<T> = Result<T, Failure>;

/// The rules of waiting, for one source or sink.
#[derive(Clone)]
pub(super) struct Patience {
    servers: Arc<str>,
    limit: Duration,
    starting: bool,
    is_stopping: Arc<dyn Fn() -> bool + Send + Sync>,
    outages: Option<Arc<Outages>>,
}

impl Patience {
    pub fn new(kafka: &Kafka, is_stopping: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        let (servers, is_stopping) = (kafka.servers.as_str().into(), Arc::new(is_stopping));
        Self { servers, limit: kafka.retry_for, starting: false, is_stopping, outages: None }
    }

    /// For a source, whose outages show in the query's status.
    pub fn of_source(kafka: &Kafka, cx: &SourceContext) -> Self {
        let (run, outages) = (cx.clone(), Some(Arc::new(Outages::new(cx))));
        Self { outages, ..Self::new(kafka, move || run.is_stopping()) }
    }

    /// For the first contact, where a failure is more likely a mistake than an outage.
    pub fn at_start(&self) -> Self {
        Self { limit: self.limit.min(FIRST_CONTACT), starting: true, ..self.clone() }
    }

    /// Begins a wait.
    pub fn wait(&self) -> Wait {
        Wait { rules: self.clone(), since: Instant::now(), logged: false, notice: None }
    }

    /// Calls `attempt`, with a timeout for it, until it works or the wait has been too long.
    pub fn retry<T>(&self, mut attempt: impl FnMut(Duration) -> Attempt<T>) -> Result<T> {
        let mut wait = self.wait();
        loop {
            // A short timeout keeps `stop` quick, and a growing one lets a slow cluster answer.
            let timeout =
                wait.since.elapsed().clamp(Duration::from_secs(1), Duration::from_secs(10));
            match attempt(timeout) {
                Ok(value) => return Ok(value),
                Err(failure) => wait.pause_after(failure)?,
            }
        }
    }
}

/// A stretch of time without an answer.
pub(super) struct Wait {
    rules: Patience,
    since: Instant,
    logged: bool,
    notice: Option<Notice>,
}

impl Wait {
    /// Something has got through, so the wait begins again.
    pub fn reset(&mut self) {
        (self.since, self.logged, self.notice) = (Instant::now(), false, None);
    }

    /// Fails if it is time to give up.
    pub fn check(&mut self, reason: impl Fn() -> String) -> Result<()> {
        let Patience { servers, limit, is_stopping, outages, .. } = &self.rules;
        let waited = self.since.elapsed();
        // A fetch that is merely on its way is no outage, however short the limit.
        if waited >= (*limit).max(Duration::from_secs(1)) {
            let message = format!("gave up on Kafka at {servers} after {waited:.0?}: {}", reason());
            return Err(Error::new(ErrorKind::Io, message));
        }
        if waited >= OUTAGE && is_stopping() {
            let message = format!("stopped while waiting for Kafka at {servers}: {}", reason());
            return Err(Error::new(ErrorKind::Stopped, message));
        }
        if waited >= OUTAGE && !std::mem::replace(&mut self.logged, true) {
            tracing::warn!("retrying Kafka at {servers} for up to {limit:?}: {}", reason());
            let cause = format!("Kafka at {servers} does not answer: {}", reason());
            self.notice = outages.as_ref().map(|outages| outages.notice(cause));
        }
        Ok(())
    }

    /// Sleeps before the next try, or fails if there is to be none.
    pub fn pause_after(&mut self, failure: Failure) -> Result<()> {
        match failure {
            Failure::Lasting(error) => return Err(error),
            Failure::Missing(_) if self.since.elapsed() < PROPAGATION => {}
            Failure::Handshake(reason) | Failure::Missing(reason) if self.rules.starting => {
                return Err(refused(format!("Kafka at {}: {reason}", self.rules.servers)));
            }
            Failure::Passing(reason) | Failure::Handshake(reason) | Failure::Missing(reason) => {
                self.check(|| reason.clone())?;
            }
        }
        std::thread::sleep(PAUSE);
        Ok(())
    }
}
