//! What `commits/N` holds, as JSON.

use std::collections::{BTreeMap, BTreeSet};

use penstock_core::connector::Offset;
use penstock_core::plan::{Aspect, Meaning};
use serde::{Deserialize, Serialize};

use super::format_1;
use super::identity::Identity;
use super::layers::Layer;

/// Everything that a restart needs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Commit {
    /// The same in every commit of one checkpoint.
    pub query_id: String,
    /// The run that wrote it.
    pub run_id: String,
    /// Its number, which is in its file's name too.
    pub epoch: u64,
    /// How many batches have been committed, with this epoch's.
    pub batches: u64,
    /// Whether the query was drained, which has closed all its windows.
    pub drained: bool,
    /// The meaning of each source and stateful step, by id.
    #[serde(deserialize_with = "format_1::meanings")]
    pub steps: BTreeMap<String, Meaning>,
    /// What else each of them, and each output, is known by. Format 1 has neither.
    #[serde(default)]
    pub identities: BTreeMap<String, Identity>,
    #[serde(default)]
    pub outputs: BTreeMap<String, Identity>,
    /// The aggregates that must write all their open windows in the next batch.
    #[serde(default)]
    pub owing_updates: Vec<String>,
    /// Whether each `AsKey` in the state is canonical, which it is not in format 1.
    #[serde(default)]
    pub has_canonical_keys: bool,
    /// See `SinkContext::was_settled`.
    #[serde(default)]
    pub settles_sinks: bool,
    /// Where each source's next batch starts, by id.
    pub offsets: BTreeMap<String, Offset>,
    pub watermarks: SavedWatermarks,
    /// The layers of state, by their key groups and then oldest first.
    pub state: Vec<Layer>,
    /// The newest earlier epoch in which each sink had rows.
    #[serde(default)]
    pub published: BTreeMap<String, u64>,
    /// What each sink has to publish. It is empty in an epoch that is no batch.
    pub sinks: BTreeMap<String, SavedSink>,
}

/// The query's watermarks in microseconds, for each lane of watermarks.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct SavedWatermarks {
    /// What the last batch ran with.
    pub current: Vec<i64>,
    /// What the next one will run with.
    pub next: Vec<i64>,
    pub steps: BTreeMap<String, SavedWatermark>,
}

/// What one watermark step has seen.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct SavedWatermark {
    pub value: i64,
    /// Format 1 has none.
    #[serde(default)]
    pub identity: Option<WatermarkIdentity>,
    /// The lane that it counts in. In format 1 that is the one of its depth.
    #[serde(default)]
    pub lane: Option<usize>,
    /// The greatest time, by source and partition. Rows that steps made count under empty names.
    pub greatest: BTreeMap<String, BTreeMap<String, i64>>,
    /// Times of rows that the clock had not reached, in order. Each counts once it has.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub future: Vec<i64>,
    /// The batch or the file that is being read has rows that break the watermark's promise.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub saw_disorder: bool,
}

/// What tells a watermark from the others of its sources.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct WatermarkIdentity {
    /// The name that the user gave.
    pub name: Option<String>,
    /// Its event time, in words. It is empty for a closure.
    pub time: String,
    pub delay: i64,
    /// The id of each stateful step that goes by it, and on which input.
    pub feeds: BTreeSet<(String, usize)>,
}

/// What one sink has left to publish.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SavedSink {
    /// The kind of connector.
    pub kind: String,
    /// What its writers gave when they finished.
    pub staged: Vec<String>,
}

impl Commit {
    /// The name that a step had when this was committed.
    pub fn name_of<'a>(&'a self, id: &'a str) -> &'a str {
        self.identities.get(id).map_or(id, |identity| &identity.name)
    }

    /// Whether its query must go on writing an `AsKey` just as serde does, to find its saved keys.
    /// They cannot be respelled, since that could make one key of two.
    pub fn keys_as_written(&self) -> bool {
        let has_as_key = |meaning: &Meaning| {
            let key = meaning.all_aspects().into_iter().find(|(aspect, _)| *aspect == Aspect::Key);
            key.is_some_and(|(_, key)| {
                key.split(|c: char| !c.is_alphanumeric()).any(|it| it == "any")
            })
        };
        !self.has_canonical_keys && self.steps.values().any(has_as_key)
    }

    /// The next epoch, in which nothing happens. It may commit only once this one is published.
    pub fn empty_successor(&self) -> Self {
        let mut next = Self { epoch: self.epoch + 1, sinks: BTreeMap::new(), ..self.clone() };
        let with_rows = self.sinks.iter().filter(|(_, sink)| !sink.staged.is_empty());
        next.published.extend(with_rows.map(|(id, _)| (id.clone(), self.epoch)));
        next
    }
}
