//! The settings that the user has given. The methods of `S3` say what each means.

use std::path::PathBuf;
use std::time::Duration;

use penstock_core::error::{Result, refused};

#[derive(Clone, Default)]
pub(super) struct Config {
    pub endpoint: Option<String>,
    pub region: Option<String>,
    pub keys: Option<(String, String)>,
    pub session_token: Option<String>,
    pub anonymous: bool,
    pub metadata_credentials: bool,
    pub virtual_hosted: bool,
    pub kms_key: Option<String>,
    pub ca_file: Option<PathBuf>,
    pub retry_for: Option<Duration>,
}

impl Config {
    pub fn retry_for(&self) -> Duration {
        self.retry_for.unwrap_or(Duration::from_secs(60))
    }
}

/// A variable of the environment, unless it is empty.
pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Two settings that must be given together or not at all.
pub(super) fn both(
    pair: (Option<String>, Option<String>),
    names: &str,
) -> Result<Option<(String, String)>> {
    match pair {
        (Some(_), None) | (None, Some(_)) => Err(refused(format!("{names} must be set together"))),
        (one, other) => Ok(one.zip(other)),
    }
}
