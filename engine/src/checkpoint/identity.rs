//! What is known of a source, a stateful step or an output, to find it again after an edit.

use std::collections::{BTreeMap, BTreeSet};

use penstock_core::plan::Aspect;
use penstock_core::shape::OutputMode;
use serde::{Deserialize, Serialize};

/// What a commit records of each, beside a step's meaning.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Identity {
    /// As `explain()` shows it.
    pub name: String,
    /// Its place in the plan, which decides only between those that one call has made.
    pub index: usize,
    /// Whether the user chose that name.
    pub named: bool,
    /// The names and words that the user says it had before.
    pub was: Vec<String>,
    /// The same for its aggregates, by their present names.
    pub aggregates_were: BTreeMap<String, Vec<String>>,
    /// The kind of step or connector. An output's also says whether it takes late or bad rows.
    pub kind: String,
    /// Where it reads or writes.
    pub place: String,
    /// The type of its rows.
    pub rows: String,
    /// For a step, the ids of the sources of each input. For an output, the ids or names of the
    /// nearest steps that have one.
    pub inputs: Vec<BTreeSet<String>>,
    /// The output modes that it is written in, where they matter.
    pub modes: Vec<OutputMode>,
    /// What its closures compute, by aspect.
    pub words: BTreeMap<Aspect, String>,
    /// The words for the event time of its rows, by the id of their source.
    pub times: BTreeMap<String, String>,
    /// The names that the enums in its key are written under.
    pub key_variants: BTreeSet<String>,
    /// Whether an output keeps rows in its own target until they are published.
    pub stages: bool,
    /// A hash of the clauses that lead to it. This and the rest are only ever compared.
    pub clauses: u64,
    /// A hash of each place that it writes to.
    pub targets: BTreeSet<u64>,
    /// A hash of each thing that it feeds.
    pub feeds: BTreeSet<u64>,
    /// A hash of the calls that made it and its inputs.
    pub site: u64,
}
