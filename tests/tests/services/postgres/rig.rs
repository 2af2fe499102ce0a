//! A query from memory to a sink, which can be started again on its checkpoint.

use penstock::connector::AppendOnly;
use penstock::connectors::postgres::{TableSink, TableSource};
use penstock::prelude::*;
use penstock::storage::MemoryStore;
use penstock::{ErrorKind, Result, StreamingQuery};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Record)]
pub struct Item {
    pub id: i64,
    pub name: String,
}

pub const ITEMS: &str = "CREATE TABLE items (id bigint, name text)";
pub const IDS: &str = "SELECT string_agg(id::text, ',' ORDER BY id) FROM items";

pub fn item(id: i64, name: &str) -> Item {
    Item { id, name: name.to_owned() }
}

pub fn items(ids: impl IntoIterator<Item = i64>) -> Vec<Item> {
    ids.into_iter().map(|id| item(id, "x")).collect()
}

pub fn session() -> Session {
    Session::builder().workers(1).build().unwrap()
}

pub struct Rig<T> {
    pub input: MemoryStream<T>,
    pub store: MemoryStore,
    pub session: Session,
}

/// Either kind of sink. A function that is generic in the modes could not start a query.
pub trait Starts<T> {
    fn start(self, rig: &Rig<T>) -> Result<StreamingQuery>;
}

macro_rules! starts {
    ($($modes:ty),*) => {$(
        impl<T: Record> Starts<T> for TableSink<$modes> {
            fn start(self, rig: &Rig<T>) -> Result<StreamingQuery> {
                let rows = rig.session.read_stream().source(rig.input.clone()).load::<T>()?;
                rows.write_stream().sink(self).checkpoint_store(rig.store.clone()).start()
            }
        }
    )*};
}

starts!(AppendOnly, penstock::connector::AppendOrUpdate);

impl<T: Record> Rig<T> {
    pub fn new() -> Self {
        Self { input: MemoryStream::new(), store: MemoryStore::new(), session: session() }
    }

    pub fn start(&self, sink: impl Starts<T>) -> Result<StreamingQuery> {
        sink.start(self)
    }

    /// Hands a running query one batch, and waits until it is published.
    pub fn feed(&self, query: &StreamingQuery, rows: impl IntoIterator<Item = T>) -> Result<()> {
        self.input.add(rows);
        query.process_all_available()
    }

    /// One run of one batch.
    pub fn write(&self, sink: impl Starts<T>, rows: impl IntoIterator<Item = T>) -> Result<()> {
        let query = self.start(sink)?;
        self.feed(&query, rows)?;
        query.stop()
    }
}

pub fn read<T: Record>(source: TableSource) -> Result<Vec<T>> {
    session().read().source(source).load::<T>()?.collect()
}

/// Asserts that `result` is an error of `kind` that says each of `parts`, and gives its message.
#[track_caller]
pub fn fails<T>(result: Result<T>, kind: ErrorKind, parts: &[&str]) -> String {
    let Err(error) = result else { panic!("expected an error that says {parts:?}") };
    let message = error.to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{message}\nshould say {parts:?}");
    assert_eq!(error.kind(), kind, "{message}");
    message
}
