//! Reading a checkpoint without running its query.

mod state;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use penstock_core::codec::OwnedKey;
use penstock_core::connector::Offset;
use penstock_core::dataset::Dataset;
use penstock_core::error::{Error, ErrorKind, Result};
use penstock_core::operator::saved;
use penstock_core::plan::{Kind, Meaning, Within};
use penstock_core::record::Data;
use penstock_core::shape::Static;
use penstock_core::time::Timestamp;
use penstock_core::window::Window;
use serde::Serialize;
use state::{EntryRows, SavedState};

use crate::checkpoint::{Commit, Log, Share, TableName, parts};
use crate::session::Session;
use crate::storage::{self, Store};

/// A checkpoint as of its newest commit, which is the only one that is kept.
///
/// It writes nothing and takes no lock, so the query may be running. That query may delete files
/// of this commit, though. Reading them is then an error, and you open the checkpoint again.
///
/// ```
/// use penstock::inspect::Checkpoint;
/// use penstock::prelude::*;
///
/// # let folder = tempfile::tempdir()?;
/// let (session, words) = (Session::new()?, MemoryStream::new());
/// words.add(["a", "a"].map(String::from));
/// let query = stream_query! {
///     from word in session.read_stream().source(words).load::<String>()?;
///     group by word;
///     aggregate n = count();
///     name "counts";
///     into Console::new(); mode Update; trigger available_now(); checkpoint &folder;
/// };
/// query.start()?.await_termination()?;
///
/// #[derive(Clone, Serialize, Deserialize)]
/// struct Counts { n: i64 }
///
/// let checkpoint = Checkpoint::open(&session, &folder)?;
/// assert_eq!(checkpoint.commit().batches, 1);
/// let counts = checkpoint.aggregate_state::<String, Counts>("counts")?;
/// assert_eq!(counts.map(|(word, _, counts)| (word, counts.n)).collect()?, [("a".to_owned(), 2)]);
/// # Ok::<(), BoxError>(())
/// ```
#[derive(Clone)]
pub struct Checkpoint {
    session: Session,
    store: Arc<dyn Store>,
    commit: Commit,
}

/// What a commit records.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CommitInfo {
    /// The query's id.
    pub query_id: String,
    /// The run that wrote it.
    pub run_id: String,
    /// Its number.
    pub epoch: u64,
    /// How many batches have been committed in all.
    pub batches: u64,
    /// How far each source has been read, by name.
    pub offsets: BTreeMap<String, Offset>,
    /// The watermark that the next batch will run with.
    pub watermark: Option<Timestamp>,
    /// Whether the query was drained.
    pub drained: bool,
    /// The number of its state files.
    pub state_files: u64,
    /// Their size, with the entries that have been replaced and not yet merged away.
    pub state_bytes: u64,
}

/// A source or a stateful step in a checkpoint.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct StepInfo {
    /// Its name, as `explain()` showed it.
    pub name: String,
    /// What an edited query is compared with: the kind of `step`, its `key`, its `window` and so on.
    pub meaning: BTreeMap<String, String>,
    /// How many entries it has: one for each key, and one for each page of a key that holds much.
    pub entries: u64,
    /// The size of their keys and values.
    pub bytes: u64,
}

impl Checkpoint {
    /// Opens what was given to `checkpoint_location`.
    pub fn open(session: &Session, location: impl AsRef<Path>) -> Result<Self> {
        let store = storage::at(location.as_ref(), &session.settings())?;
        Self::of(session, store)
    }

    /// Opens what was given to `checkpoint_store`.
    pub fn in_store(session: &Session, store: impl Store) -> Result<Self> {
        Self::of(session, Arc::new(store))
    }

    fn of(session: &Session, store: Arc<dyn Store>) -> Result<Self> {
        let commit = Log { store: store.clone() }.read(|newest| Ok(newest.clone()))?;
        Ok(Self { session: session.clone(), store, commit })
    }

    /// The commit.
    pub fn commit(&self) -> CommitInfo {
        let Commit {
            query_id, run_id, epoch, batches, offsets, drained, state, watermarks, ..
        } = self.commit.clone();
        let watermark = watermarks.next.first().filter(|time| **time != i64::MIN);
        let by_name = |(id, offset): (String, _)| (self.commit.name_of(&id).to_owned(), offset);
        CommitInfo {
            query_id,
            run_id,
            epoch,
            batches,
            offsets: offsets.into_iter().map(by_name).collect(),
            watermark: watermark.copied().map(Timestamp::from_micros),
            drained,
            state_files: state.iter().map(|layer| layer.paths().count() as u64).sum(),
            state_bytes: state.iter().map(|layer| layer.bytes).sum(),
        }
    }

    /// The sources and stateful steps, by name. This reads all the state, and checks every checksum.
    pub fn steps(&self) -> Result<Vec<StepInfo>> {
        let empty = |(name, meaning): (String, Meaning)| {
            let meaning =
                meaning.all_aspects().map(|(aspect, text)| (aspect.into(), text)).collect();
            StepInfo { name, meaning, entries: 0, bytes: 0 }
        };
        let mut steps: Vec<_> = self.commit.steps.clone().into_iter().map(empty).collect();
        for part in parts(&self.store, &self.commit.state, Share::ALL) {
            let mut part = part?;
            while let Some(table) = part.next_table()? {
                let id = TableName::of(&table.name).step;
                let Some(step) = steps.iter_mut().find(|step| step.name == id) else { continue };
                part.each_entry(|entry| {
                    step.entries += 1;
                    step.bytes += (entry.key.len() + entry.value.map_or(0, <[u8]>::len)) as u64;
                    Ok(())
                })?;
            }
        }
        steps.iter_mut().for_each(|step| step.name = self.commit.name_of(&step.name).to_owned());
        steps.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(steps)
    }

    /// The keys that a `distinct` remembers.
    pub fn distinct_keys<K: OwnedKey + Data>(&self, step: &str) -> Result<Dataset<K, Static>> {
        self.state::<K, _>(step, Kind::Distinct, |_| Box::new(saved::saved_key))
    }

    /// The value of each key of a `process` that has one. `S` is its `State`.
    pub fn process_state<K: OwnedKey + Data, S: Data>(
        &self,
        step: &str,
    ) -> Result<Dataset<(K, S), Static>> {
        self.state::<K, _>(step, Kind::Process, |_| Box::new(saved::saved_state))
    }

    /// Each key of an `aggregate`, with each of its open windows. For sliding windows these are
    /// the slices that the windows share.
    ///
    /// `A` is a struct with a field for each aggregate that you want, of the aggregator's `State`:
    /// a number for `count` and `sum`, an `Option` for `min` and `max`, a sum and a count for `avg`.
    /// An aggregate that has had no value is missing, so make its field an `Option`.
    #[expect(clippy::type_complexity, reason = "an alias would hide the row from the reader")]
    pub fn aggregate_state<K: OwnedKey + Data, A: Data>(
        &self,
        step: &str,
    ) -> Result<Dataset<(K, Option<Window>, A), Static>> {
        self.state::<K, _>(step, Kind::Aggregate, |_| Box::new(saved::saved_panes()))
    }

    /// The rows that a join of two streams stores: the key, the row's event time, and the row as
    /// the left or the right one. `L` and `R` have the fields that the query uses after the join.
    pub fn join_rows<K: OwnedKey + Data, L: Data, R: Data>(
        &self,
        step: &str,
    ) -> Result<Dataset<saved::JoinRow<K, L, R>, Static>> {
        self.state::<K, _>(step, Kind::Join, |meaning| {
            let by_window = matches!(meaning, Meaning::Join { within: Within::Window(_), .. });
            Box::new(move |table, entry| saved::saved_join_rows(by_window, table, entry))
        })
    }

    fn state<K: OwnedKey, T: Data>(
        &self,
        step: &str,
        kind: Kind,
        rows: fn(&Meaning) -> EntryRows<T>,
    ) -> Result<Dataset<T, Static>> {
        let refused = |what: String| Err(Error::new(ErrorKind::Query, what));
        let Commit { steps, .. } = &self.commit;
        let Some((id, meaning)) = steps.iter().find(|(id, _)| self.commit.name_of(id) == step)
        else {
            let known = Vec::from_iter(steps.keys().map(|id| self.commit.name_of(id))).join(", ");
            return refused(format!("the checkpoint has no step `{step}`; its steps are: {known}"));
        };
        let (saved, key) = (meaning.kind(), K::key_schema().to_string());
        if saved != kind {
            return refused(format!("the kind of step `{step}` is {saved}, and not {kind}"));
        } else if matches!(meaning, Meaning::Changing { .. }) {
            return refused(format!(
                "step `{step}` is in changes mode, whose state cannot be read"
            ));
        } else if let Some(saved) = meaning.key().filter(|saved| *saved != key) {
            return refused(format!("the key of step `{step}` is {saved}, and not {key}"));
        }
        let (store, layers, meaning) =
            (self.store.clone(), self.commit.state.clone(), meaning.clone());
        let rows = Box::new(move || rows(&meaning));
        let source = SavedState { store, layers, step: id.clone(), rows };
        self.session.read().source(source).load()
    }
}

impl std::fmt::Debug for Checkpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Checkpoint").field(&self.store.location()).field(&self.commit()).finish()
    }
}
