//! Tells a consumer group the committed offsets, so that tools which show lag can see the query.
//! They are never read back.

use penstock_core::error::{Result, refused};
use rdkafka::consumer::{CommitMode, Consumer as _};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use super::fetcher::list_of;
use super::offsets::Offsets;
use crate::connectors::kafka::client::{self, Consumer, code_of};
use crate::connectors::kafka::retry::{Failure, RetryPolicy};
use crate::connectors::kafka::settings::Settings;

pub(super) struct GroupReporter {
    group: String,
    consumer: Consumer,
    retry_policy: RetryPolicy,
    /// `None` before the first report.
    reported: Option<Offsets>,
    has_warned: bool,
}

impl GroupReporter {
    pub fn new(settings: &Settings, group: &str, retry_policy: &RetryPolicy) -> Result<Self> {
        if group.is_empty() {
            return Err(refused("`report_to_group` needs a group's name"));
        }
        // A commit waits for the group's coordinator as long as a session lasts, and so does a stop.
        let fixed = [("group.id", group), ("session.timeout.ms", "2000")];
        Ok(Self {
            group: group.to_owned(),
            consumer: client::consumer(settings, &[], &fixed)?,
            retry_policy: retry_policy.at_start(),
            reported: None,
            has_warned: false,
        })
    }

    /// The first report is made while the query starts, and must succeed. Later ones do not wait,
    /// and one that fails only warns.
    pub fn report(&mut self, offsets: Offsets) -> Result<()> {
        let list = list_of(offsets.iter().map(|(partition, next)| (partition, *next, -1)));
        client::poll_events(&self.consumer);
        let error = self.consumer.context().take_commit_error();
        if let Some(error) = error.as_ref().filter(|_| !self.has_warned) {
            tracing::warn!("the group `{}` has not been told the offsets: {error}", self.group);
        }
        self.has_warned = error.is_some();
        match &self.reported {
            _ if offsets.is_empty() => return Ok(()),
            Some(reported) if *reported == offsets && error.is_none() => {}
            Some(_) => drop(self.consumer.commit(&list, CommitMode::Async)),
            None => self.retry_policy.retry(|_| {
                self.consumer.commit(&list, CommitMode::Sync).map_err(|error| self.failure(&error))
            })?,
        }
        self.reported = Some(offsets);
        Ok(())
    }

    fn failure(&self, error: &KafkaError) -> Failure {
        let group = &self.group;
        match code_of(error) {
            Some(Code::UnknownMemberId | Code::IllegalGeneration | Code::RebalanceInProgress) => {
                let message = format!("the group `{group}` has consumers: report to another");
                refused(message).into()
            }
            _ => client::group_failure(&self.consumer, group, error),
        }
    }
}
