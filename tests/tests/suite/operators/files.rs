//! Folders of CSV and JSON Lines files, as sources and sinks.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use penstock::connector::BadRow;
use penstock::prelude::*;
use penstock::storage::MemoryStore;
use penstock::{ErrorKind, Result};
use tempfile::TempDir;

use super::rig::{Rig, assert_mentions, session, sorted};

/// Writes rows with a new query.
pub fn write<T: Record>(rows: &[T], files: Files) -> Result<()> {
    let rig = Rig::new();
    rig.session.configure(|settings| settings.workers(1))?;
    rig.input.add(rows.to_vec());
    let writer = rig.rows().write_stream().sink(files).checkpoint_store(rig.store.clone());
    writer.trigger(Trigger::available_now()).start()?.await_termination()
}

pub fn read<T: Record>(files: Files) -> Result<Vec<T>> {
    session().read().source(files).load()?.collect()
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Record)]
struct Sale {
    shop: String,
    unit_price: Option<i64>,
}

fn sale(shop: &str, unit_price: impl Into<Option<i64>>) -> Sale {
    Sale { shop: shop.to_owned(), unit_price: unit_price.into() }
}

fn folder_of(files: &[(&str, impl AsRef<[u8]>)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    folder
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

/// The files under `folder` that are not hidden.
fn visible(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
    let shown = entries.filter(|entry| !entry.file_name().to_string_lossy().starts_with('.'));
    let files = |path: PathBuf| if path.is_dir() { visible(&path) } else { vec![path] };
    sorted(shown.flat_map(|entry| files(entry.path())).collect())
}

#[test]
fn csv_columns_are_found_by_name_in_each_file() {
    let folder = folder_of(&[
        ("1.csv", "\u{feff}shop,unit_price\r\na,1\r\n\r\n\"b,\r\n\"\"c\"\"\", 2 \r\n"),
        ("2.csv", "note,Unit Price,SHOP\nx,NA,d\ny,,e"),
        ("3.csv", "shop\nf\n"),
        ("4.csv", "shop,unit_price\n"),
    ]);
    let expected =
        [sale("a", 1), sale("b,\r\n\"c\"", 2), sale("d", None), sale("e", None), sale("f", None)];
    assert_eq!(read::<Sale>(Files::csv(folder.path())).unwrap(), expected);
}

#[test]
fn a_header_that_does_not_fit_is_an_error() {
    for (text, why) in [
        ("shop;unit_price\na;1\n", "`delimiter`"),
        ("shop,shop\na,b\n", "more than one column for `shop`"),
        ("unit_price\n1\n", "missing field `shop`"),
    ] {
        let error = read::<Sale>(Files::csv(folder_of(&[("a.csv", text)]).path())).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Data);
        assert_mentions(error, &["a.csv, line ", why]);
    }
}

#[test]
fn gzip_is_found_by_content_and_checked() {
    let two_members = [gzip("1\n2"), gzip("3\n")].concat();
    let folder = folder_of(&[("a.json.gz", two_members), ("b.json", gzip("4"))]);
    assert_eq!(read::<u8>(Files::json(folder.path())).unwrap(), [1, 23, 4]);

    let whole = gzip("shop\na\n");
    let folder = folder_of(&[("cut.csv.gz", &whole[..whole.len() - 4])]);
    let error = read::<Sale>(Files::csv(folder.path())).unwrap_err();
    assert_mentions(error, &["cut.csv.gz", "cut short"]);
}

#[test]
fn patterns_choose_files_and_unfinished_ones_are_left_alone() {
    let folder = folder_of(&[
        ("a-10.json", "10"),
        ("a-9.json", "9"),
        ("b.jsonl", "11"),
        ("c[1].json", "12"),
        ("day=1/d.json", "13"),
        ("day=1/deep/e.json", "14"),
        (".hidden.json", "x"),
        ("_SUCCESS", "x"),
        ("f.json.tmp", "x"),
        ("_temporary/g.json", "x"),
    ]);
    let at = |path: &str| Files::json(folder.path().join(path));
    for (files, expected) in [
        (at(""), &[9, 10, 11, 12][..]),
        (at("a-*.json"), &[9, 10]),
        (at("c[1].json"), &[12]),
        (at("day=*/*.json"), &[13]),
        (at("").glob("{a-?,b}.json*"), &[9, 11]),
        (at("").glob("**/*.json"), &[9, 10, 12, 13, 14]),
    ] {
        assert_eq!(read::<u8>(files.clone()).unwrap(), expected, "{files:?}");
    }
    assert_mentions(read::<u8>(at("missing")).unwrap_err(), &["cannot read", "missing"]);
    assert_eq!(read::<u8>(at("").glob("{a")).unwrap_err().kind(), ErrorKind::Query);
}

#[test]
fn each_file_is_read_once_and_so_many_a_batch() {
    let folder = folder_of(&[("2", "2"), ("3", "3"), ("4", "4"), ("10", "10"), ("11", "11")]);
    let (session, store, sink) = (session(), MemoryStore::new(), MemorySink::<u8>::new());
    let run = || {
        let files = Files::json(folder.path()).max_files_per_trigger(2);
        let writer = session.read_stream().source(files).load().unwrap().write_stream();
        let writer = writer.sink(sink.clone()).checkpoint_store(store.clone());
        let query = writer.trigger(Trigger::available_now()).start().unwrap();
        query.await_termination().unwrap();
        let batches = query.recent_progress();
        (batches.iter().map(|batch| batch.num_input_rows).collect(), sorted(sink.take()))
    };
    assert_eq!(run(), (vec![2, 2, 1], vec![2, 3, 4, 10, 11]));
    fs::write(folder.path().join("1"), "1").unwrap();
    assert_eq!(run(), (vec![1], vec![1]));
    assert_eq!(run(), (vec![], vec![]));
}

/// The good rows, and the bad ones in the order of their lines.
fn sift(files: Files) -> (Vec<Sale>, Vec<(u64, BadRow)>) {
    let (session, good, bad) = (session(), MemorySink::new(), MemorySink::<BadRow>::new());
    let sales = session.read_stream().source(files).load().unwrap();
    let writer = sales.write_stream().sink(good.clone()).dead_letters(bad.clone());
    writer.trigger(Trigger::available_now()).start().unwrap().await_termination().unwrap();
    let line = |row: &BadRow| row.origin.rsplit_once(", line ").unwrap().1.parse().unwrap();
    let mut bad: Vec<_> = bad.rows().into_iter().map(|row| (line(&row), row)).collect();
    bad.sort_by_key(|(line, _)| *line);
    (sorted(good.rows()), bad)
}

#[track_caller]
fn assert_bad_rows(actual: &[(u64, BadRow)], file: &str, expected: &[(u64, &str, &str)]) {
    let lines: Vec<_> = actual.iter().map(|(line, _)| *line).collect();
    assert_eq!(lines, expected.iter().map(|row| row.0).collect::<Vec<_>>(), "{actual:#?}");
    for ((_, row), (_, text, why)) in actual.iter().zip(expected) {
        assert_mentions(row, &[file, why]);
        assert_eq!(row.text.as_deref(), Some(*text));
    }
}

#[test]
fn bad_csv_rows_have_their_file_line_field_and_text() {
    let text =
        b"shop,unit_price\r\n\"two\nlines\",1\r\n\r\na,1.5\r\nb\nc,1,2\n\xff,1\nd,4\ne,\"5\nf,6\n";
    let (good, bad) = sift(Files::csv(folder_of(&[("sales.csv", text)]).path()));
    assert_eq!(good, [sale("d", 4), sale("two\nlines", 1)]);
    assert_bad_rows(
        &bad,
        "sales.csv",
        &[
            (5, "a,1.5", "field `unit_price`: expected a whole number (i64), found \"1.5\""),
            (6, "b", "the first missing is `unit_price`"),
            (7, "c,1,2", "3 cells"),
            (8, "\u{fffd},1", "field `shop`"),
            (10, "e,\"5\nf,6", "never closed"),
        ],
    );
}

#[test]
fn bad_json_rows_have_their_line_even_far_into_a_large_file() {
    let mut lines: Vec<_> =
        (0..7000).map(|n| format!(r#"{{"shop": "a", "unit_price": {n}}}{:500}"#, "")).collect();
    let expected = [
        (1, r#"{"unit_price": 1}"#, "missing field `shop`"),
        (3500, "not json", "column 2"),
        (6500, r#"{"shop": "a", "unit_price": "low"}"#, "field `unit_price`"),
        (7000, r#"{"shop": "a""#, "EOF"),
    ];
    expected.iter().for_each(|(line, text, _)| lines[*line as usize - 1] = (*text).to_owned());
    lines[99].clear();
    let is_good = |n: &i64| ![1, 100, 3500, 6500, 7000].contains(&(n + 1));
    let sales: Vec<_> = (0..7000).filter(is_good).map(|n| sale("a", n)).collect();

    let text = lines.join("\r\n");
    for bytes in [gzip(&text), text.into_bytes()] {
        let (good, bad) = sift(Files::json(folder_of(&[("sales.json", bytes)]).path()));
        assert!(good == sales, "{} rows are good", good.len());
        assert_bad_rows(&bad, "sales.json", &expected);
    }
}

#[test]
fn a_json_line_that_starts_just_where_a_file_is_cut_is_read_once() {
    // Two ranges of 1 MiB, the second of which starts with a line.
    let text: String = (0..2048).map(|n| format!("{n:<1023}\n")).collect();
    let rows = read::<u16>(Files::json(folder_of(&[("a.json", text)]).path())).unwrap();
    assert_eq!(rows, (0..2048).collect::<Vec<_>>());
}

#[test]
fn written_files_are_plain() {
    let sales = [sale("a,b", 1), sale("c", None)];
    for (format, expected) in [
        (Files::csv as fn(PathBuf) -> Files, "shop,unit_price\n\"a,b\",1\nc,\n"),
        (
            Files::json,
            "{\"shop\":\"a,b\",\"unit_price\":1}\n{\"shop\":\"c\",\"unit_price\":null}\n",
        ),
    ] {
        let folder = tempfile::tempdir().unwrap();
        write(&sales, format(folder.path().into())).unwrap();
        let texts =
            visible(folder.path()).into_iter().map(|file| fs::read_to_string(file).unwrap());
        assert_eq!(texts.collect::<Vec<_>>(), [expected]);
    }
}

#[test]
fn no_partition_value_leaves_its_folder() {
    let shops = ["north", "..", "../../up", "/root", "a/b", "a%2Fb", "a\\b", "a=b", "x y\n", ""];
    let sales = sorted(shops.map(|shop| sale(shop, None)).to_vec());
    let folder = tempfile::tempdir().unwrap();
    let out = folder.path().join("deep/down/out");
    write(&sales, Files::csv(&out).partition_by(["shop", "unit_price"])).unwrap();

    let files = visible(folder.path());
    assert_eq!(files.len(), shops.len());
    assert!(files.iter().all(|file| file.ancestors().nth(3) == Some(&out)), "{files:#?}");
    assert!(out.join("shop=north/unit_price=__HIVE_DEFAULT_PARTITION__").is_dir());
    assert_eq!(sorted(read::<Sale>(Files::csv(&out).glob("**/*.csv")).unwrap()), sales);
}

#[test]
fn partitions_that_cannot_be_written_are_errors() {
    let folder = tempfile::tempdir().unwrap();
    let by = |column| Files::json(folder.path()).partition_by([column]);
    let error = write(&[sale("a", 1)], by("store")).unwrap_err();
    assert_mentions(error, &["`store`", "shop, unit_price"]);
    let error = write(&[sale(&"a".repeat(300), 1)], by("shop")).unwrap_err();
    assert_mentions(error, &["`shop`", "too long"]);
    assert_eq!(visible(folder.path()), Vec::<PathBuf>::new());
}

#[test]
fn the_output_folder_of_another_query_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    write(&[sale("a", 1)], Files::csv(folder.path())).unwrap();
    let error = write(&[sale("b", 2)], Files::csv(folder.path())).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Query);
    assert_mentions(error, &["another query", "empty folder"]);
    assert_eq!(read::<Sale>(Files::csv(folder.path())).unwrap(), [sale("a", 1)]);
}
