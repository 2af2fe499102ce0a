//! What the sink writes, and where.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use penstock::ErrorKind;
use penstock::connector::BadRow;
use penstock::prelude::*;

use super::rig::*;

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
    let shops =
        ["north", "..", "../../up", "/root", "a/b", "a%2Fb", "a\\b", "a=b", "x y\n", "", "a.tmp"];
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

/// The one file that the rows make.
fn written<T: Record>(files: impl Fn(PathBuf) -> Files, rows: &[T]) -> String {
    let folder = tempfile::tempdir().unwrap();
    write(rows, files(folder.path().into())).unwrap();
    let [file] = &visible(folder.path())[..] else { panic!("not one file") };
    fs::read_to_string(file).unwrap()
}

#[test]
fn csv_reads_back_equal_whatever_its_text() {
    let texts =
        ["", " ", " a ", "NA", "null", "a;b", "\"", "\r", "\u{feff}", "sep=;", "_1", "_2", "-"];
    let cells: Vec<_> = texts.iter().map(|text| Some((*text).to_owned())).chain([None]).collect();
    let pairs = cells.iter().flat_map(|a| cells.iter().map(|b| (a.clone(), b.clone())));
    let pairs: Vec<_> = pairs.collect();
    for files in [
        Files::csv as fn(PathBuf) -> Files,
        |path| Files::csv(path).header(false),
        |path| Files::csv(path).delimiter(';').null_values(["-"]),
    ] {
        let back = rows_of::<(Option<String>, Option<String>)>(files, written(files, &pairs));
        assert_eq!(back.unwrap(), pairs);
        assert_eq!(rows_of::<Option<String>>(files, written(files, &cells)).unwrap(), cells);
    }
}

#[test]
fn formulas_are_kept_as_text_on_request() {
    let rows = ["=1+1", "+1", "-a", "@SUM(A1)", "\tx", " =\"a\"", "a=b"].map(|shop| sale(shop, -5));
    assert_eq!(
        written(|path| Files::csv(path).escape_formulas(), &rows),
        "shop,unit_price\n\"'=1+1\",-5\n\"'+1\",-5\n\"'-a\",-5\n\"'@SUM(A1)\",-5\n\"'\tx\",-5\n\
         \"' =\"\"a\"\"\",-5\na=b,-5\n"
    );
    assert_eq!(written(Files::csv, &rows[..1]), "shop,unit_price\n=1+1,-5\n");
}

#[test]
fn text_is_written_line_by_line() {
    assert_eq!(written(Files::text, &["a,\"b\"", "", " c"].map(String::from)), "a,\"b\"\n\n c\n");

    let folder = tempfile::tempdir().unwrap();
    let at = |name| Files::text(folder.path().join(name));
    write(&[sale("a", 7)], at("1").partition_by(["unit_price"])).unwrap();
    assert_eq!(read::<String>(at("1/unit_price=7/*.txt")).unwrap(), ["a"]);
    assert_mentions(write(&[sale("a", 7)], at("2")).unwrap_err(), &["one column"]);
    assert_mentions(write(&["a\nb".to_owned()], at("3")).unwrap_err(), &["line break"]);
}

#[test]
fn a_batch_without_rows_leaves_no_file() {
    let job = Job::new();
    job.append("in/a", "1\n2\n");
    let lines = job.session.read_stream().source(job.lines()).load::<String>().unwrap();
    let writer = lines.filter(|_| false).write_stream().sink(Files::csv(job.path("out")));
    let query =
        writer.checkpoint_store(job.store.clone()).trigger(Trigger::once()).start().unwrap();
    query.await_termination().unwrap();
    assert_eq!(query.last_progress().unwrap().num_input_rows, 2);
    assert_eq!(job.names("out"), NONE);
}

#[test]
fn no_two_files_have_one_path_on_a_volume_that_folds_case() {
    for rolls in [false, true] {
        let folder = tempfile::tempdir().unwrap();
        let files = Files::csv(folder.path()).partition_by(["shop"]);
        let files = if rolls { files.roll_after(days(1)) } else { files };
        write(&["US", "us", "Us"].map(|shop| sale(shop, 1)), files).unwrap();
        let paths = visible(folder.path());
        let names: BTreeSet<_> = paths.iter().map(|path| path.file_name().unwrap()).collect();
        assert_eq!(names.len(), 3, "{paths:#?}");
    }
}

/// Text that cannot be serialized if it is `bad`.
#[derive(Clone, Debug, Serialize, Deserialize, Record)]
struct Picky {
    shop: String,
    #[serde(serialize_with = "unless_bad")]
    #[record(with = String)]
    note: String,
}

fn unless_bad<S: serde::Serializer>(note: &str, to: S) -> Result<S::Ok, S::Error> {
    if note == "bad" { Err(serde::ser::Error::custom("it is bad")) } else { to.serialize_str(note) }
}

#[test]
fn a_row_that_cannot_be_written_is_a_bad_row_and_leaves_nothing() {
    let long = format!("{},x", "x".repeat(300));
    for (files, row, why, text) in [
        (
            Files::json as fn(PathBuf) -> Files,
            &*long,
            "too long",
            "{\"shop\":\"a\",\"note\":\"1\"}\n",
        ),
        (Files::json, "b,bad", "it is bad", "{\"shop\":\"a\",\"note\":\"1\"}\n"),
        (Files::csv, "a,bad", "it is bad", "shop,note\na,1\n"),
        (Files::text, "b,\"two\nlines\"", "line break", "1\n"),
    ] {
        let (job, bad) = (Job::new(), MemorySink::<BadRow>::new());
        job.append("in/a.csv", format!("shop,note\n{row}\na,1\n"));
        let rows = job.session.read_stream().source(Files::csv(job.path("in"))).load::<Picky>();
        let sink = files(job.path("out")).partition_by(["shop"]);
        let writer = rows.unwrap().write_stream().sink(sink).dead_letters(bad.clone());
        let writer = writer.checkpoint_store(job.store.clone()).trigger(Trigger::available_now());
        writer.start().unwrap().await_termination().unwrap();

        let [letter] = &bad.rows()[..] else { panic!("{:?}", bad.rows()) };
        assert_mentions(letter, &["a.csv, line 2", why]);
        let [file] = &visible(&job.path("out"))[..] else { panic!("not one file") };
        assert_eq!(fs::read_to_string(file).unwrap(), text);
    }
}

#[test]
fn a_batch_of_nothing_but_refused_rows_leaves_no_file() {
    let (job, input) = (Job::new(), MemoryStream::new());
    input.add([Picky { shop: "a".into(), note: "bad".into() }]);
    let writer = job.session.read_stream().source(input).load::<Picky>().unwrap().write_stream();
    let writer = writer.sink(Files::json(job.path("out"))).skip_bad_rows();
    let query = writer.checkpoint_store(job.store.clone()).start().unwrap();
    query.process_all_available().and(query.stop()).unwrap();
    assert_eq!(job.names("out"), NONE);
}
