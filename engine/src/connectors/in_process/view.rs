//! A query's result in memory, by key.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use parking_lot::RwLock;
use penstock_core::change::Change;
use penstock_core::codec::Key;
use penstock_core::connector::{BatchSink, ChangeSink, Delivery, Description, Epoch, SinkContext};
use penstock_core::error::Result;
use penstock_core::record::Data;
use penstock_core::shape::AnyTrigger;

/// The result of one query in changes mode, which any thread can read by key while the query runs. Its
/// clones are the same view.
///
/// It shows one whole commit at a time. A query that carries on from a checkpoint has filled it again
/// by the time that `start` returns. In a cluster, only process 0 has the rows.
///
/// ```
/// use penstock::prelude::*;
///
/// let (session, input) = (Session::new()?, MemoryStream::new());
/// let counts = View::new(|(word, _): &(String, i64)| word.clone());
/// let query = stream_query! {
///     from word in session.read_stream().source(input.clone()).load::<String>()?;
///     group by word;
///     aggregate n = count();
///     select (word, n);
///     into counts.clone();
///     mode Changes;
/// }
/// .start()?;
/// input.add(["to", "be", "to"].map(String::from));
/// query.process_all_available()?;
/// assert_eq!(counts.get("to"), Some(("to".to_owned(), 2)));
/// # Ok::<(), BoxError>(())
/// ```
pub struct View<K, T> {
    rows: Arc<RwLock<HashMap<K, T>>>,
    key: Arc<dyn Fn(&T) -> K + Send + Sync>,
}

impl<K: Eq + Hash, T: Clone> View<K, T> {
    /// An empty view, whose rows are found by `key`. Two rows with one key fail the query.
    pub fn new(key: impl Fn(&T) -> K + Send + Sync + 'static) -> Self {
        Self { rows: Arc::default(), key: Arc::new(key) }
    }

    /// The row of this key.
    pub fn get<Q: Eq + Hash + ?Sized>(&self, key: &Q) -> Option<T>
    where
        K: Borrow<Q>,
    {
        self.rows.read().get(key).cloned()
    }

    /// Every row, in no order.
    pub fn rows(&self) -> Vec<T> {
        self.rows.read().values().cloned().collect()
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.rows.read().len()
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl<K: Key + Eq + Hash + Send + Sync + 'static, T: Data> ChangeSink<T> for View<K, T> {
    type Triggers = AnyTrigger;

    fn change_delivery(self) -> Result<Delivery<Change<T>>> {
        let (key, view) = (self.key.clone(), self.clone());
        let fill = move |rows: Vec<T>| {
            let rows = rows.into_iter().map(|row| ((view.key)(&row), row)).collect();
            *view.rows.write() = rows;
        };
        let delivery = Delivery::batches(Description::new("view", ""), Publisher(self));
        Ok(delivery.checkpoint_optional().keyed_by(move |row| key(row)).refilled(fill))
    }
}

struct Publisher<K, T>(View<K, T>);

impl<K: Eq + Hash + Send + Sync + 'static, T: Data> BatchSink<Change<T>> for Publisher<K, T> {
    fn publish(
        &mut self,
        _: &SinkContext,
        _: Epoch,
        changes: &mut dyn Iterator<Item = Result<Change<T>>>,
    ) -> Result<()> {
        // All that can fail or be slow comes before readers are locked out.
        let keyed = changes.map(|change| change.map(|change| ((self.0.key)(change.row()), change)));
        let changes = keyed.collect::<Result<Vec<_>>>()?;
        let mut rows = self.0.rows.write();
        for (key, change) in changes {
            match change {
                Change::Delete(_) => rows.remove(&key),
                Change::Insert(row) => rows.insert(key, row),
            };
        }
        Ok(())
    }
}

impl<K, T> Clone for View<K, T> {
    fn clone(&self) -> Self {
        Self { rows: self.rows.clone(), key: self.key.clone() }
    }
}

impl<K, T> std::fmt::Debug for View<K, T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("View").field("len", &self.rows.read().len()).finish_non_exhaustive()
    }
}
