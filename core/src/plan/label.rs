//! What a step is called and known by. None of it changes what the step does.

use std::collections::BTreeMap;
use std::panic::Location;

use super::aspect::Aspect;

/// What people see of a step, and what tells it from other steps after an edit of its query.
#[derive(Clone, Default)]
pub struct Label {
    /// The name that the user gave.
    pub name: Option<String>,
    /// Its parameters, for `explain`.
    pub detail: String,
    /// The names and words that the user says it had before.
    pub was: Vec<String>,
    /// The same for its aggregates, by their present names.
    pub aggregates_were: BTreeMap<String, Vec<String>>,
    /// What its closures compute, in words.
    pub words: BTreeMap<Aspect, String>,
    /// Whether it makes the rows of a table that a source edits. Users know the two as one source.
    pub is_part_of_source: bool,
    /// The name of its rows' type.
    pub rows: &'static str,
    /// The call that made it.
    pub site: Option<&'static Location<'static>>,
}
