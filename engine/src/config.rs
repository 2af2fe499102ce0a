//! A session's settings, and the options of formats.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use penstock_core::error::{Error, ErrorKind, Result};
use penstock_core::time::{Timestamp, mins};

use crate::clock::{Clock, SystemClock};
use crate::cluster::Cluster;

/// Each field is described at its method of `SessionBuilder`.
#[derive(Clone)]
pub(crate) struct Settings {
    pub workers: usize,
    pub cluster: Option<Cluster>,
    pub clock: Arc<dyn Clock>,
    pub max_batch_bytes: u64,
    pub state_memory: u64,
    pub spill_folder: PathBuf,
    pub initial_watermark: Timestamp,
    pub no_data_batches: NoDataBatches,
    pub future_guard: Option<Duration>,
    pub serialize_exchanges: bool,
    pub formats: BTreeMap<String, Options>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            workers: std::thread::available_parallelism().map_or(1, usize::from),
            cluster: None,
            clock: Arc::new(SystemClock),
            max_batch_bytes: 64 << 20,
            state_memory: 1 << 30,
            spill_folder: std::env::temp_dir(),
            initial_watermark: Timestamp::MIN,
            no_data_batches: NoDataBatches::default(),
            future_guard: Some(mins(5)),
            serialize_exchanges: false,
            formats: BTreeMap::new(),
        }
    }
}

impl Settings {
    /// The workers of a query, in all processes.
    pub fn all_workers(&self) -> usize {
        self.workers * self.cluster.as_ref().map_or(1, |cluster| cluster.peers.len())
    }
}

/// When a micro-batch query acts on a watermark that its last batch has moved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum NoDataBatches {
    /// With the next batch of input, and not before.
    Never,
    /// With the next batch of input, or in a batch of its own if there is none. This is Spark's
    /// default, and Penstock's.
    #[default]
    WhenIdle,
    /// At once, before the batch commits. Results come a batch sooner and less state is saved, and
    /// a row is late by the same watermark whether or not the query has a backlog.
    Always,
}

/// The options of a format. Names ignore case and underscores, so Spark's `maxFilesPerTrigger`
/// is `max_files_per_trigger`.
#[derive(Clone, Default)]
pub struct Options(BTreeMap<String, (String, String)>);

fn folded(name: &str) -> String {
    name.to_lowercase().replace('_', "")
}

impl Options {
    pub(crate) fn set(&mut self, name: &str, value: String) {
        self.0.insert(folded(name), (name.to_owned(), value));
    }

    pub(crate) fn remove(&mut self, name: &str) -> Option<String> {
        self.0.remove(&folded(name)).map(|(_, value)| value)
    }

    /// Adds those of a session's `defaults` that are among `known` and not set here, and refuses
    /// an option of its own that is not. A session's settings serve both source and sink.
    pub(crate) fn resolve(
        mut self,
        defaults: Option<&Self>,
        known: &[&str],
        of: &str,
    ) -> Result<Self> {
        let is_known = |name: &str| {
            known.iter().any(|known| match known.strip_suffix('*') {
                Some(prefix) => name.starts_with(&folded(prefix)),
                None => folded(known) == name,
            })
        };
        if let Some((_, (name, _))) = self.0.iter().find(|(name, _)| !is_known(name)) {
            let known = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
            let message = format!("unknown option `{name}` for {of}; its options are: {known}");
            return Err(Error::new(ErrorKind::Query, message));
        }
        for (name, value) in defaults.iter().flat_map(|defaults| &defaults.0) {
            if is_known(name) {
                self.0.entry(name.clone()).or_insert_with(|| value.clone());
            }
        }
        Ok(self)
    }

    /// The option `name`, parsed, if it is set.
    pub fn get<T: FromStr<Err: std::fmt::Display>>(&self, name: &str) -> Result<Option<T>> {
        let parse = |(given, value): &(String, String)| {
            let wrong = |error| format!("the option `{given}` cannot be {value:?}: {error}");
            value.parse().map_err(|error| Error::new(ErrorKind::Query, wrong(error)))
        };
        self.0.get(&folded(name)).map(parse).transpose()
    }

    /// The options whose names start with `prefix`, each with the rest of its name as it was given.
    /// A provider takes such a family by listing `prefix*` among its options.
    pub fn with_prefix<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.0.values().filter_map(move |(name, value)| {
            let (start, rest) = name.split_at_checked(prefix.len())?;
            start.eq_ignore_ascii_case(prefix).then_some((rest, value.as_str()))
        })
    }

    /// The option `name`, parsed, or an error that asks for it.
    pub fn require<T: FromStr<Err: std::fmt::Display>>(&self, name: &str) -> Result<T> {
        let missing = || Error::new(ErrorKind::Query, format!("the option `{name}` is required"));
        self.get(name)?.ok_or_else(missing)
    }
}

/// Shows names alone, since a value may be a secret.
impl std::fmt::Debug for Options {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_set().entries(self.0.values().map(|(name, _)| name)).finish()
    }
}
