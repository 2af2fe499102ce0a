//! Files and folders as other programs write them.

use std::fmt::Debug;
use std::path::PathBuf;

use penstock::Result;
use penstock::format::{Decode, Json};
use penstock::prelude::*;

use super::rig::*;
use super::types::V;

fn values<T: Record>(files: impl Fn(PathBuf) -> Files, text: impl AsRef<[u8]>) -> Result<Vec<T>> {
    Ok(rows_of::<V<T>>(files, text)?.into_iter().map(|row| row.v).collect())
}

fn texts(files: impl Fn(PathBuf) -> Files, text: &str) -> Result<Vec<String>> {
    values(files, text)
}

#[track_caller]
fn assert_fails<T: Debug>(outcome: Result<T>, words: &[&str]) {
    assert_mentions(outcome.unwrap_err(), words);
}

#[test]
fn partition_folders_fill_their_columns_in_every_format() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
    struct Visit {
        day: Timestamp,
        value: i64,
        shop_name: Option<String>,
    }
    type Case = (fn(PathBuf) -> Files, &'static str);
    let cases: [Case; 6] = [
        (Files::csv, "value\n7\n"),
        (|path| Files::csv(path).header(false).time_format("%Y%j"), "7\n"),
        (Files::json, "{\"value\":7}\n"),
        (|path| Files::json(path).recursive(), "[{\"value\":\"7\"}]"),
        (|path| Files::json(path).glob("*.x"), "{\"value\":7}"),
        (Files::text, "7\n"),
    ];
    for (files, text) in cases {
        let folder = folder_of(&[
            ("day=2024-03-01/ShopName=a%2Fb/1.x", text),
            ("day=2024-03-01/ShopName=__HIVE_DEFAULT_PARTITION__/1.x", text),
        ]);
        let visit = |name: Option<&str>| Visit {
            day: "2024-03-01".parse().unwrap(),
            value: 7,
            shop_name: name.map(str::to_owned),
        };
        assert_eq!(
            read::<Visit>(files(folder.path().into())).unwrap(),
            [visit(None), visit(Some("a/b"))]
        );
    }
}

#[test]
fn a_files_own_column_comes_before_its_folder_and_other_folders_are_left_alone() {
    let rows = "{\"shop\":\"own\"}\n{\"unit_price\":1}\n";
    let folder = folder_of(&[("shop=north/a", rows), ("old/b", rows), ("shop=north/old/c", rows)]);
    assert_eq!(
        read::<Sale>(Files::json(folder.path())).unwrap(),
        [sale("own", None), sale("north", 1)]
    );
    let folder = folder_of(&[("unit_price=x/a", "shop\nnorth\n")]);
    assert_fails(read::<Sale>(Files::csv(folder.path())), &["unit_price", "\"x\""]);
}

#[test]
fn a_stray_quote_takes_no_sound_row_with_it() {
    let text = "shop,unit_price\n\"pipe 5\\\"\",1\nplain,2\n\"open,3\nlast,4\n";
    let folder = folder_of(&[("a.csv", text)]);
    let (good, bad) = sift(Files::csv(folder.path()));
    assert_eq!(good, [sale("last", 4), sale("plain", 2)]);
    assert_bad_rows(
        &bad,
        "a.csv",
        &[(2, "\"pipe 5\\\"\",1", "`escape`"), (4, "\"open,3", "never closed")],
    );
}

#[test]
fn another_quote_and_an_escape_go_both_ways() {
    let escaped = |path| Files::csv(path).escape('\\');
    let spark = "id,v\n1,\"pipe 5\\\"\"\n2,a\\b\n3,\"a\\\\,\"\n4,\"\"\n";
    assert_eq!(texts(escaped, spark).unwrap(), ["pipe 5\"", "a\\b", "a\\,", ""]);
    assert_fails(texts(escaped, "id,v\n1,\"C:\\dir\"\n"), &["`escape`"]);
    assert_fails(texts(Files::csv, "id,v\n1,\"5\\\",x\"\n"), &["`escape`"]);

    let rows = ["\"", "'", "\\", "\\'", "a,\\\"\n'", ""].map(|v| V { id: 1, v: v.to_owned() });
    let dialects: [fn(PathBuf) -> Files; 3] = [
        escaped,
        |path| Files::csv(path).quote('\''),
        |path| Files::csv(path).quote('\'').escape('\\'),
    ];
    for files in dialects {
        let folder = tempfile::tempdir().unwrap();
        write(&rows, files(folder.path().into())).unwrap();
        assert_eq!(read::<V<String>>(files(folder.path().into())).unwrap(), rows);
    }
}

#[test]
fn quotes_that_may_be_plain_text_need_the_option() {
    let text = "id\tv\n1\t\"Open\n2\tplain\n3\tsize 12\"\n";
    assert_fails(texts(Files::csv, text), &["3 rows", "`quote`"]);
    let unquoted = texts(|path| Files::csv(path).quote(None), text).unwrap();
    assert_eq!(unquoted, ["\"Open", "plain", "size 12\""]);
    assert_eq!(texts(|path| Files::csv(path).quote('"'), text).unwrap().len(), 1);
    assert_eq!(texts(Files::csv, "id\tv\n1\t\"two\nlines\"\n").unwrap(), ["two\nlines"]);
}

#[test]
fn comments_and_padding_follow_their_options() {
    let text = "# it's \"made\n#id,v\nid,v\n1, a \n# note\n2,\"b\n# c\"\n";
    assert_eq!(texts(|path| Files::csv(path).comment('#'), text).unwrap(), ["a", "b\n# c"]);
    assert_eq!(texts(|path| Files::csv(path).comment('#').keep_padding(), text).unwrap()[0], " a ");
    assert_fails(texts(|path| Files::csv(path).comment(','), text), &["cannot be the comment"]);
}

#[test]
fn an_empty_row_is_a_row_where_every_field_may_be_missing() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
    struct Reading {
        v: Option<i64>,
    }
    let read = |text| rows_of::<Reading>(Files::csv, text).unwrap().into_iter().map(|row| row.v);
    assert!(read("v\n1\n\n2\n").eq([Some(1), None, Some(2)]));
    assert!(read("v,w\n1,1\n,\n\n").eq([Some(1), None]));
    assert_eq!(rows_of::<i64>(Files::csv, "v\n1\n\n2\n").unwrap(), [1, 2]);
}

#[test]
fn a_spare_delimiter_at_the_end_is_ignored_unless_it_may_hide_a_cell() {
    assert_eq!(values::<i64>(Files::csv, "id,v,\n1,2\n3,4,\n").unwrap(), [2, 4]);
    assert_eq!(values::<i64>(Files::csv, "id,v\n1,2\n3,4,\n").unwrap(), [2, 4]);
    assert_eq!(
        sales(Files::csv, "shop,unit_price\na,1,\nb,,\n").unwrap(),
        [sale("a", 1), sale("b", None)]
    );
    assert_fails(sales(Files::csv, "shop,unit_price\na,1\nshop,2,\n"), &["3 cells"]);
}

#[test]
fn a_first_row_of_data_is_not_taken_for_a_header() {
    let rows = |files: fn(PathBuf) -> Files| rows_of::<(String, i64)>(files, "north,1\nsouth,2\n");
    assert_fails(rows(Files::csv), &["line 1", "`header`"]);
    assert_eq!(rows(|path| Files::csv(path).header(false)).unwrap().len(), 2);
    assert_eq!(rows(|path| Files::csv(path).header(true)).unwrap().len(), 1);
}

#[test]
fn objects_may_share_any_line() {
    let row = |v| format!("{{\"id\":0,\"v\":{v}}}");
    let text = format!("{}\n{}\n{}\n{}{}, {}\n", row(1), row(2), row(3), row(4), row(5), row(6));
    assert_eq!(values::<i64>(Files::json, text).unwrap(), [1, 2, 3, 4, 5, 6]);
}

#[test]
fn a_row_that_has_none_of_the_keys_is_bad() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
    struct Sparse {
        id: Option<i64>,
        #[serde(alias = "w")]
        v: Option<String>,
    }
    let wrapped = r#"{"Records":[{"id":1,"v":"a"}]}"#;
    assert_fails(rows_of::<Sparse>(Files::json, format!("{wrapped}\n")), &["`id`", "`Records`"]);
    assert_mentions(
        Decode::<Sparse>::decode(&Json, wrapped.as_bytes()).unwrap_err(),
        &["`Records`"],
    );
    assert_eq!(
        rows_of::<Sparse>(Files::json, "{}\n{\"x\":1,\"ID\":2}\n{\"w\":\"a\"}\n").unwrap().len(),
        3
    );
}

#[test]
fn a_misspelled_key_gets_a_warning() {
    let warnings = |rows: &str| {
        let (folder, lines) = (
            folder_of(&[("a.json", rows)]),
            std::sync::Arc::new(std::sync::Mutex::new(Vec::new())),
        );
        let heard = lines.clone();
        let hear = move |line: String| {
            heard.lock().unwrap().extend(line.starts_with("WARN").then_some(line))
        };
        penstock_tests::logs::listening(hear, || sift(Files::json(folder.path())));
        lines.lock().unwrap().join("\n")
    };
    assert_mentions(
        warnings("{\"shop\":\"a\",\"unit_prize\":5}\n"),
        &["a.json", "`unit_price`", "`unit_prize`"],
    );
    assert_eq!(warnings("{\"shop\":\"a\",\"x\":1}\n{\"shop\":\"a\",\"UnitPrice\":5}\n"), "");
    assert_eq!(warnings("{\"shop\":\"a\"}\n"), "");
}

#[test]
fn a_refusal_names_its_cause() {
    assert_fails(texts(Files::json, r#"{"id":1,"v":"cut \ud83d"}"#), &["field `v`", "surrogate"]);
    let deflated = b"x\x9c\xabV\xcaLQ\xb22\xd4Q*S\xb22\xaa\xe5\x02\x00 \xd6\x03\xd1";
    assert_fails(values::<i64>(Files::json, deflated), &["deflate"]);
}

#[test]
fn only_the_files_that_a_spark_stream_has_committed_are_read() {
    let job = Job::new();
    let commit = |batch: &str, names: &[&str]| {
        let entry = |name| format!("\n{{\"path\":\"s3a://moved/{name}\",\"action\":\"add\"}}");
        job.put(
            &format!("in/_spark_metadata/{batch}"),
            format!("v1{}", String::from_iter(names.iter().map(entry))),
        );
    };
    job.put("in/day=1/part-a", "a\n");
    job.put("in/day=1/part-failed", "failed\n");
    commit("0", &["day=1/part-a"]);
    let query = job.start_on_request(job.lines());
    job.put("in/part-b", "b\n");
    assert_eq!(job.catch_up(&query), ["a"]);
    commit("9.compact", &["day=1/part-a", "part-b"]);
    assert_eq!(job.catch_up(&query), ["b"]);
    assert_eq!(read::<String>(Files::text(job.path("in/day=1"))).unwrap(), ["a"]);
    assert_fails(read::<String>(Files::text(job.path("")).recursive()), &["_spark_metadata"]);
}

#[test]
fn a_delta_table_is_not_read_as_plain_files() {
    let folder = folder_of(&[("t/_delta_log/0.json", "{}"), ("t/day=1/part-a", "a\n")]);
    for files in [
        Files::text(folder.path().join("t")),
        Files::text(folder.path().join("t/day=1")),
        Files::text(folder.path()).recursive(),
    ] {
        assert_fails(read::<String>(files), &["Delta", "_delta_log"]);
    }
}

#[test]
fn a_folder_is_read_by_the_options_of_a_cell() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
    struct Stamped {
        id: u8,
        at: Timestamp,
        note: Option<String>,
    }
    for (files, text) in [(Files::csv as fn(_) -> _, "id\n1\n"), (Files::json, "{\"id\":1}\n")] {
        let folder = folder_of(&[("at=240131/note=-/a", text)]);
        let files = files(folder.path().to_owned()).time_format("%y%m%d").null_values(["-"]);
        let at = "2024-01-31T05:00Z".parse().unwrap();
        let rows = read::<Stamped>(files.time_zone("America/New_York")).unwrap();
        assert_eq!(rows, [Stamped { id: 1, at, note: None }]);
    }
}

#[test]
fn a_tagged_enum_takes_the_cells_of_its_variant() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
    #[serde(tag = "type")]
    enum Event {
        Pay { cents: i64, tip: Option<i64> },
        Note { text: String },
    }
    let rows = rows_of::<Event>(Files::csv, "type,cents,tip,text\nPay,5,1,\nNote,,,hi\n").unwrap();
    assert_eq!(rows, [Event::Pay { cents: 5, tip: Some(1) }, Event::Note { text: "hi".into() }]);
}
