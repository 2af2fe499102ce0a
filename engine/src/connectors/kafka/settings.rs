//! Where the brokers are, and how to talk to them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use penstock_core::error::BoxError;
use penstock_core::time::Timestamp;

/// Gives an OAuth token, and when it expires.
pub(super) type TokenSource = Arc<dyn Fn() -> Result<(String, Timestamp), BoxError> + Send + Sync>;

/// What a user has set on a [`Kafka`](super::Kafka). It has no `Debug`, since it may hold secrets.
#[derive(Clone)]
pub(super) struct Settings {
    /// The bootstrap servers: `host:port`, separated by commas.
    pub servers: String,
    /// librdkafka's settings, by name.
    pub properties: BTreeMap<String, String>,
    /// The start of every group id and transactional id.
    pub id_prefix: String,
    /// How long an outage is retried.
    pub retry_for: Duration,
    pub oauth_token: Option<TokenSource>,
}

impl Settings {
    /// What `Debug` shows: no value of a setting.
    pub fn redacted(&self) -> impl std::fmt::Debug {
        // What comes before an `@` is a password that was put in the wrong place.
        let servers = self.servers.rsplit('@').next().unwrap_or_default();
        std::fmt::from_fn(move |f| {
            f.debug_struct("Kafka")
                .field("servers", &servers)
                .field("settings", &self.properties.keys())
                .finish_non_exhaustive()
        })
    }
}
