//! Checks the topics that a sink writes to, before any row for them is committed.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use penstock_core::connector::SinkContext;
use penstock_core::error::Result;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::RDKafkaErrorCode as Code;

use crate::connectors::kafka::client::{self, Consumer, code_of, lacks};
use crate::connectors::kafka::retry::{Attempt, Failure, RetryPolicy, TOPIC_PROPAGATION};
use crate::connectors::kafka::settings::Settings;
use crate::connectors::kafka::{ffi, topics};
use crate::format::RowError;

/// For this long after a topic has turned out not to exist, that is believed.
const ABSENCE_LASTS: Duration = Duration::from_secs(5);

/// All threads of a sink share it.
pub(super) struct Targets {
    pub settings: Settings,
    /// The sink's own topic.
    pub topic: String,
    /// The run, once the engine has named it.
    run: Arc<OnceLock<SinkContext>>,
    asked: Mutex<Asked>,
}

#[derive(Default)]
struct Asked {
    /// Made when it is first needed.
    client: Option<Consumer>,
    /// The topics that have lately been found not to exist, and when.
    absent: HashMap<String, Instant>,
    present: Vec<String>,
}

impl Targets {
    pub fn new(settings: Settings, topic: String) -> Result<Self> {
        topics::check_topic_name(&topic)?;
        Ok(Self { settings, topic, run: Arc::default(), asked: Mutex::default() })
    }

    pub fn join_run(&self, cx: &SinkContext) {
        self.run.get_or_init(|| cx.clone());
    }

    pub fn stopping(&self) -> impl Fn() -> bool + Send + Sync + use<> {
        let run = self.run.clone();
        move || run.get().is_some_and(SinkContext::is_stopping)
    }

    pub fn retry_policy(&self) -> RetryPolicy {
        RetryPolicy::new(&self.settings, self.stopping())
    }

    /// Refuses the sink's own topic if it does not exist or may not be written, and gives its
    /// `max.message.bytes` if this account may see that.
    pub fn check_own(&self) -> Result<Option<usize>> {
        let client = client::consumer(&self.settings, &[], &[])?;
        self.retry_policy().at_start().retry(|timeout| {
            let broker = check_writable(&client, &self.topic, timeout)?;
            let setting = (&*self.topic, "max.message.bytes");
            match ffi::topic_setting(client.client().native_client(), broker, setting, timeout) {
                Ok(limit) => Ok(limit.and_then(|limit| limit.parse().ok())),
                Err(error) if is_withheld(code_of(&error)) => Ok(None),
                Err(error) => Err(client::failure(&client, &error)),
            }
        })
    }

    /// A row for a topic that does not exist is a bad row. A missing right fails the query.
    pub fn check_other(&self, topic: &str) -> Result<(), RowError> {
        topics::check_topic_name(topic).map_err(RowError::bad)?;
        let Asked { client, absent, present } = &mut *self.asked.lock();
        absent.retain(|_, found| found.elapsed() < ABSENCE_LASTS);
        if present.iter().any(|known| known == topic) {
            return Ok(());
        } else if !absent.contains_key(topic) {
            let client = match client {
                Some(client) => client,
                none => none.insert(client::consumer(&self.settings, &[], &[])?),
            };
            // A new topic takes a moment to be known. A flood of wrong names waits for that only once.
            let (since, waits) = (Instant::now(), absent.is_empty());
            let exists = |timeout| match check_writable(client, topic, timeout) {
                Err(Failure::UnknownTopic(_)) if !waits || since.elapsed() > TOPIC_PROPAGATION => {
                    Ok(false)
                }
                checked => checked.map(|_| true),
            };
            if self.retry_policy().retry(exists)? {
                present.push(topic.to_owned());
                return Ok(());
            }
            absent.insert(topic.to_owned(), Instant::now());
        }
        Err(RowError::bad(format_args!("the topic `{topic}` does not exist")))
    }
}

/// Gives a broker that answers.
fn check_writable(client: &Consumer, topic: &str, timeout: Duration) -> Attempt<i32> {
    let failed = |error: &_| client::failure(client, error);
    client::poll_events(client);
    let broker = topics::listing_of(client.client(), topic, timeout, failed)?.broker;
    let described =
        ffi::describe_topics(client.client().native_client(), broker, &[topic], timeout);
    match described.map_err(|error| failed(&error))?.iter().all(|facts| facts.can_write) {
        true => Ok(broker),
        false => Err(lacks("WRITE", format_args!("topic `{topic}`")).into()),
    }
}

fn is_withheld(code: Option<Code>) -> bool {
    code.is_some_and(client::is_permanent) || code == Some(Code::InvalidRequest)
}
