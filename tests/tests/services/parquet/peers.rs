//! The tables of `data/tables` go both ways between Penstock and each of Spark, DuckDB and pyarrow.
//! `peers/tables.py` is their side. Each option here is named in `docs/types.md`.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::process::Command;

use chrono::{DateTime, NaiveDate, NaiveDateTime, Utc};
use penstock::prelude::*;
use rust_decimal::Decimal;
use uuid::Uuid;

use super::rig::*;
use crate::servers;

/// It is shown without its trailing zeros, which differ from column to column.
#[derive(Clone, Serialize, Deserialize, Record)]
struct Price(Decimal);

impl Debug for Price {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.normalize().fmt(f)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, Record)]
struct Flat {
    id: i64,
    flag: Option<bool>,
    small: Option<i16>,
    ratio: Option<f64>,
    text: Option<String>,
    price: Option<Price>,
    key: Option<Uuid>,
    at: Option<DateTime<Utc>>,
    day: Option<NaiveDate>,
    local: Option<NaiveDateTime>,
    blob: Option<Vec<u8>>,
    doc: Option<serde_json::Value>,
    region: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, Record)]
struct Line {
    price: Option<Price>,
    at: Option<DateTime<Utc>>,
    day: Option<NaiveDate>,
    ratio: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, Record)]
struct Nested {
    id: i64,
    tags: Option<Vec<Option<String>>>,
    counts: Option<BTreeMap<String, Option<i64>>>,
    last: Option<Line>,
    lines: Option<Vec<Line>>,
}

const FORMATS: [&str; 3] = ["csv", "json", "parquet"];

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn files(format: &str, path: PathBuf) -> Files {
    match format {
        "csv" => Files::csv(path),
        "json" => Files::json(path),
        _ => Files::parquet(path),
    }
}

fn read<T: Record>(files: Files) -> penstock::Result<Vec<T>> {
    session(1).read().source(files).load()?.collect()
}

fn table<T: Record>(name: &str) -> Vec<T> {
    let name = if name == "nested" { name } else { "flat" };
    read(Files::json(in_repository(&format!("data/tables/{name}.jsonl")))).unwrap()
}

fn write_for_peers<T: Record>(folder: &Folder, name: &str) {
    let columns = ["region"].into_iter().filter(|_| name == "partitioned");
    let sink = |format, suffix| {
        files(format, folder.path(&format!("penstock/{format}-{name}{suffix}")))
            .partition_by(columns.clone())
    };
    let for_spark = sink("parquet", "-text-uuids").uuids_as_text();
    for sink in FORMATS.map(|format| sink(format, "")).into_iter().chain([for_spark]) {
        write(&table::<T>(name), sink).unwrap();
    }
}

fn check_from_peers<T: Record + Debug>(folder: &Folder, name: &str) {
    let shown = |rows: Vec<T>| sorted(rows.iter().map(|row| format!("{row:?}")).collect());
    for (peer, format) in
        ["spark", "duckdb", "pyarrow"].into_iter().flat_map(|peer| FORMATS.map(|it| (peer, it)))
    {
        let source = files(format, folder.path(&format!("{peer}/{format}-{name}")));
        let source = match (peer, format) {
            ("spark", "csv") => source
                .header(false)
                .keep_padding()
                .escape('\\')
                .null_values([""])
                .binary_format("hex"),
            ("spark", "json") => source.binary_format("base64"),
            ("duckdb", "csv") => source.keep_padding().null_values([""]).binary_format("escaped"),
            ("duckdb", "json") => source.binary_format("escaped"),
            // It has no writer for these.
            ("pyarrow", "json") => continue,
            ("pyarrow", "csv") if name == "nested" => continue,
            ("pyarrow", "csv") => source.binary_format("hex"),
            _ => source,
        };
        let case = format!("{peer}, {format}, {name}");
        let found = read(source).unwrap_or_else(|error| panic!("{case}: {error}"));
        assert_eq!(shown(found), shown(table(name)), "{case}");
    }
}

#[test]
fn tables_of_every_type_go_both_ways() {
    let folder = Folder::new();
    write_for_peers::<Flat>(&folder, "flat");
    write_for_peers::<Flat>(&folder, "partitioned");
    write_for_peers::<Nested>(&folder, "nested");
    let mut python = Command::new(servers::setting("PENSTOCK_TEST_PYTHON"));
    let python = python.arg("-B").arg(in_repository("peers/tables.py")).arg(folder.path(""));
    let output = python.current_dir(folder.path("")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    check_from_peers::<Flat>(&folder, "flat");
    check_from_peers::<Flat>(&folder, "partitioned");
    check_from_peers::<Nested>(&folder, "nested");

    // Spark's stream has committed the rows of one file, and this stands for a failed attempt.
    let streamed = folder.path("spark/streamed");
    let committed = visible(&streamed).into_iter().find(|file| file.extension().is_some());
    std::fs::copy(committed.unwrap(), streamed.join("part-failed.parquet")).unwrap();
    assert_eq!(read::<Nested>(Files::parquet(streamed)).unwrap().len(), 3);
    let (recent, early) = sift::<(NaiveDate,)>(folder.files("spark/legacy"));
    assert_eq!(recent, [("1582-10-15".parse().unwrap(),)]);
    assert_mentions(&early[0], &["Julian"]);
}
