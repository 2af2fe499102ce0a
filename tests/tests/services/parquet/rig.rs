//! A folder, a Python that works in it, and short ways to read and write it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use penstock::Result;
use penstock::connector::{BadRow, Source};
use penstock::prelude::*;
use penstock::storage::MemoryStore;
pub use penstock_tests::checks::{assert_mentions, sorted};
use tempfile::TempDir;

use crate::servers;

const PRELUDE: &str = "
import duckdb, pyarrow as pa, pyarrow.parquet as pq
from datetime import date, datetime, time, timezone
from decimal import Decimal
db = duckdb.connect(config={'autoinstall_known_extensions': False, 'threads': 1})
def write(name, columns, **options): pq.write_table(pa.table(columns), name, **options)
def same(found, expected): assert found == expected, f'{found!r} is not {expected!r}'
";

pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// A folder with the files that `script` writes.
    #[track_caller]
    pub fn made_by(script: &str) -> Self {
        let folder = Self::new();
        folder.python(script);
        folder
    }

    /// What `script` prints. It must succeed.
    #[track_caller]
    pub fn python(&self, script: &str) -> String {
        let mut python = Command::new(servers::setting("PENSTOCK_TEST_PYTHON"));
        let ran = python.current_dir(self.0.path()).arg("-c").arg(format!("{PRELUDE}{script}"));
        let output = ran.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn files(&self, name: &str) -> Files {
        Files::parquet(self.path(name))
    }

    pub fn read<T: Record>(&self, name: &str) -> Result<Vec<T>> {
        session(1).read().source(self.files(name).recursive()).load()?.collect()
    }
}

pub fn session(workers: usize) -> Session {
    Session::builder().workers(workers).build().unwrap()
}

/// Writes rows with a new query.
pub fn write<T: Record>(rows: &[T], files: Files) -> Result<()> {
    let (session, input) = (session(1), MemoryStream::new());
    input.add(rows.to_vec());
    let writer = session.read_stream().source(input).load::<T>()?.write_stream().sink(files);
    let writer = writer.checkpoint_store(MemoryStore::new()).trigger(Trigger::available_now());
    writer.start()?.await_termination()
}

/// The good rows and the bad ones.
pub fn sift<T: Record>(source: impl Source<T>) -> (Vec<T>, Vec<BadRow>) {
    let (session, good, bad) = (session(1), MemorySink::new(), MemorySink::new());
    let rows = session.read_stream().source(source).load().unwrap();
    let writer = rows.write_stream().sink(good.clone()).dead_letters(bad.clone());
    let checkpoint = tempfile::tempdir().unwrap();
    let writer = writer.checkpoint_location(checkpoint.path());
    writer.trigger(Trigger::available_now()).start().unwrap().await_termination().unwrap();
    (good.rows(), bad.rows())
}

/// The files under `folder` that are not hidden.
pub fn visible(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).unwrap().map(Result::unwrap);
    let shown = entries.filter(|entry| !entry.file_name().to_string_lossy().starts_with('.'));
    let files = |path: PathBuf| if path.is_dir() { visible(&path) } else { vec![path] };
    sorted(shown.flat_map(|entry| files(entry.path())).collect())
}

pub fn at(text: &str) -> Timestamp {
    text.parse().unwrap()
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Record)]
pub struct Sale {
    pub shop: String,
    pub unit_price: Option<i64>,
}

pub fn sale(shop: &str, unit_price: impl Into<Option<i64>>) -> Sale {
    Sale { shop: shop.to_owned(), unit_price: unit_price.into() }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
#[serde(rename_all = "lowercase")]
pub enum Tier {
    Free,
    Paid,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
pub enum Payment {
    Cash,
    Card(String),
    Split { parts: u8 },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
pub struct Stop {
    pub city: String,
    pub left: Timestamp,
}

/// A field of every shape.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
pub struct Trip {
    pub id: u64,
    pub small: i8,
    pub wide: i128,
    pub ratio: f32,
    pub done: bool,
    pub began: Timestamp,
    pub tier: Tier,
    pub payment: Payment,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    pub last: Option<Stop>,
    pub stops: Vec<Stop>,
    pub fares: BTreeMap<String, Vec<Option<f64>>>,
    pub pair: (u16, String),
    pub host: std::net::IpAddr,
}

pub fn trips() -> Vec<Trip> {
    let stop = Stop { city: "Zürich".into(), left: at("1969-12-31T23:59:59.999999Z") };
    let full = Trip {
        id: u64::MAX,
        small: -128,
        wide: -(10_i128.pow(30)),
        ratio: 0.5,
        done: true,
        began: at("2013-01-01T10:00:00.000001Z"),
        tier: Tier::Paid,
        payment: Payment::Split { parts: 2 },
        note: Some(String::new()),
        last: Some(stop.clone()),
        stops: vec![stop],
        fares: [("a".into(), vec![Some(1.5), None])].into(),
        pair: (7, "x".into()),
        host: [127, 0, 0, 1].into(),
    };
    let (stops, fares) = Default::default();
    let (tier, payment) = (Tier::Free, Payment::Cash);
    let bare = Trip { id: 0, tier, payment, note: None, last: None, stops, fares, ..full.clone() };
    let card = Trip { id: 1, payment: Payment::Card("visa".into()), ..bare.clone() };
    vec![full, bare, card]
}
