//! A folder with a table, a Python that works on that, and short ways to read and write it.

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};

pub use penstock::connectors::delta::Delta;
pub use penstock::prelude::*;
pub use penstock::{Result, StreamingQuery};
pub use penstock_tests::checks::{assert_mentions, sorted};
use serde::de::DeserializeOwned;
use tempfile::TempDir;

use crate::servers::setting;

/// Runs each line's script, and answers with its `answer` or its failure.
const SERVER: &str = "
import glob, json, os, shutil, sys, threading, traceback, pyarrow as pa, pyarrow.parquet as pq
from datetime import date, datetime, timezone
from decimal import Decimal
from deltalake import DeltaTable, QueryBuilder, write_deltalake
PATH, OPTIONS = 't', None
def table(): return DeltaTable(PATH, storage_options=OPTIONS)
def append(columns, mode='append', **options):
    write_deltalake(PATH, pa.table(columns), mode=mode, storage_options=OPTIONS, **options)
def sales(ids, shop='north', **options): append({'id': list(ids), 'shop': [shop] * len(ids)}, **options)
def sql(text): return pa.table(QueryBuilder().register('t', table()).execute(text).read_all()).to_pylist()
def same(found, expected): assert found == expected, f'{found!r} is not {expected!r}'
def expire(before):
    table().create_checkpoint()
    for name in sorted(glob.glob(f'{PATH}/_delta_log/0*')):
        if int(os.path.basename(name)[:20]) < before: os.remove(name)
replies, sys.stdout = os.fdopen(os.dup(1), 'w'), sys.stderr
os.dup2(2, 1)
for line in sys.stdin:
    answer = None
    try:
        exec(json.loads(line))
        reply = {'Ok': answer}
    except BaseException:
        reply = {'Err': traceback.format_exc()}
    print(json.dumps(reply), file=replies, flush=True)
";

pub struct Lake {
    python: RefCell<(Child, BufReader<ChildStdout>)>,
    pub session: Session,
    folder: TempDir,
}

impl Lake {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut python = Command::new(setting("PENSTOCK_TEST_DELTA") + "/bin/python");
        python.current_dir(&folder).args(["-c", SERVER]).env("SPARK_LOCAL_IP", "127.0.0.1");
        let mut python = python.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let replies = BufReader::new(python.stdout.take().unwrap());
        let session = Session::builder().workers(2).build().unwrap();
        Self { python: RefCell::new((python, replies)), session, folder }
    }

    #[track_caller]
    pub fn made_by(script: &str) -> Self {
        let lake = Self::new();
        lake.python(script);
        lake
    }

    /// Runs a script, which must succeed. Its names stay for the next.
    #[track_caller]
    pub fn python(&self, script: &str) {
        self.run(script);
    }

    /// The value of a Python expression.
    #[track_caller]
    pub fn value<T: DeserializeOwned>(&self, expression: &str) -> T {
        serde_json::from_value(self.run(&format!("answer = {expression}"))).unwrap()
    }

    #[track_caller]
    fn run(&self, script: &str) -> serde_json::Value {
        let ((python, replies), mut reply) = (&mut *self.python.borrow_mut(), String::new());
        writeln!(python.stdin.as_mut().unwrap(), "{}", serde_json::json!(script)).unwrap();
        replies.read_line(&mut reply).unwrap();
        match serde_json::from_str::<Result<_, String>>(&reply).unwrap() {
            Ok(answer) => answer,
            Err(failure) => panic!("{failure}"),
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn table(&self) -> Delta {
        Delta::new(self.path("t"))
    }

    /// The table's sales as `deltalake` reads them, in order.
    #[track_caller]
    pub fn sales(&self) -> Vec<Sale> {
        sorted(self.value("sql('select id, shop from t')"))
    }

    pub fn read<T: Record>(&self, table: Delta) -> Result<Vec<T>> {
        self.session.read().source(table).load()?.collect()
    }

    /// The rows that a query has not read yet, and how it ends. Its checkpoint is `name`.
    pub fn follow<T: Record>(&self, table: Delta, name: &str) -> (Vec<T>, Result<()>) {
        let rows = MemorySink::new();
        let run = || {
            let writer = self.session.read_stream().source(table).load::<T>()?.write_stream();
            let writer = writer.sink(rows.clone()).checkpoint_location(self.path(name));
            writer.trigger(Trigger::available_now()).start()?.await_termination()
        };
        let outcome = run();
        (rows.rows(), outcome)
    }

    /// The ids of the sales that a query has not read yet, in order.
    #[track_caller]
    pub fn new_ids(&self, table: Delta, name: &str) -> Vec<i64> {
        let (rows, outcome) = self.follow::<Sale>(table, name);
        outcome.unwrap();
        ids(rows)
    }

    /// Starts a query that writes `input`. Its checkpoint is `name`.
    pub fn start<T: Record>(
        &self,
        input: &MemoryStream<T>,
        table: Delta,
        name: &str,
    ) -> Result<StreamingQuery> {
        let writer = self.session.read_stream().source(input.clone()).load::<T>()?.write_stream();
        writer.sink(table).checkpoint_location(self.path(name)).start()
    }

    /// Writes rows with a new query.
    pub fn write<T: Record>(&self, rows: &[T], table: Delta) -> Result<()> {
        let input = MemoryStream::new();
        let query = self.start(&input, table, &uuid::Uuid::new_v4().to_string())?;
        input.add(rows.to_vec());
        query.process_all_available()?;
        query.stop()
    }
}

impl Drop for Lake {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it and any Spark that it has started.
        let _ = self.python.get_mut().0.wait();
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Record)]
pub struct Sale {
    pub id: i64,
    pub shop: String,
}

pub fn sales(ids: impl IntoIterator<Item = i64>, shop: &str) -> Vec<Sale> {
    ids.into_iter().map(|id| Sale { id, shop: shop.to_owned() }).collect()
}

pub fn ids(sales: Vec<Sale>) -> Vec<i64> {
    sorted(sales.into_iter().map(|sale| sale.id).collect())
}

/// Has a query commit some more rows.
#[track_caller]
pub fn feed<T: Record>(query: &StreamingQuery, input: &MemoryStream<T>, rows: Vec<T>) {
    input.add(rows);
    query.process_all_available().unwrap();
}
