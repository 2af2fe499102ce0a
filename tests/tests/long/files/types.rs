//! Decimals, UUIDs, times, dates and bytes, in text files and in messages.

use std::fmt::Debug;

use chrono::{DateTime, FixedOffset, NaiveDate, NaiveDateTime, Utc};
use penstock::format::{Decode, Encode, Json};
use penstock::prelude::*;
use penstock::{Result, Row, Schema};
use penstock_tests::every_type::{Answer, Entry, check_round_trips};
use rust_decimal::Decimal;
use serde_json::{Value, json};
use uuid::Uuid;

use super::rig::*;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
pub struct V<T> {
    pub id: i64,
    pub v: T,
}

type Options = fn(Files) -> Files;

fn shown<T: Debug>(value: Result<T, impl ToString>) -> Result<String, String> {
    value.map(|value| format!("{value:?}")).map_err(|error| error.to_string())
}

/// What a value reads as in a cell, in a JSON string, in a list and as a `Row`, which must agree.
#[track_caller]
fn from_text<T: Record + Debug>(text: &str, options: Options) -> Result<String, String> {
    let csv = format!("id,v\n1,\"{text}\"\n");
    let cell = rows_of::<V<T>>(|path| options(Files::csv(path)), csv);
    let cell = shown(cell.map(|mut rows| rows.remove(0).v));
    let string = from_json::<T>(&json!(text).to_string(), options);
    assert_eq!(cell.as_ref().ok(), string.as_ref().ok(), "{cell:?}, {string:?}");
    cell
}

#[track_caller]
fn from_json<T: Record + Debug>(json: &str, options: Options) -> Result<String, String> {
    let files = |path| options(Files::json(path));
    let field = rows_of::<V<T>>(files, format!("{{\"id\":1,\"v\":{json}}}\n"));
    let field = shown(field.map(|mut rows| rows.remove(0).v));
    let item = rows_of::<V<Vec<T>>>(files, format!("{{\"id\":1,\"v\":[{json}]}}\n"));
    let item = shown(item.map(|mut rows| rows.remove(0).v.remove(0)));
    assert_eq!(field.as_ref().ok(), item.as_ref().ok(), "{field:?}, {item:?}");
    field
}

/// Each case is a text, and what it reads as or, after a `!`, a part of its error.
#[track_caller]
fn check(read: fn(&str, Options) -> Result<String, String>, options: Options, cases: &[[&str; 2]]) {
    for [text, expected] in cases {
        match (read(text, options), expected.strip_prefix('!')) {
            (Err(error), Some(words)) => assert_mentions(&error, &[words, "field `v"]),
            (found, _) => assert_eq!(found.as_deref(), Ok(*expected), "{text}"),
        }
    }
}

const PLAIN: Options = |files| files;

#[test]
fn a_record_and_a_row_read_back_what_was_written() {
    check_round_trips("csv");
    check_round_trips("json");
}

#[test]
fn a_decimal_has_every_digit_or_is_a_bad_row() {
    let cases = [
        ["1234567890123456.78"; 2],
        ["1.123456789012345678"; 2],
        ["10.50"; 2],
        ["-79228162514264337593543950335"; 2],
        ["7.9228162514264337593543950335"; 2],
        ["1E-10", "0.0000000001"],
        ["1e-29", "!28 digits"],
        ["0.12345678901234567890123456789", "!28 digits"],
    ];
    check(from_text::<Decimal>, PLAIN, &cases);
    check(from_json::<Decimal>, PLAIN, &cases);
    check(from_text::<Option<Decimal>>, PLAIN, &[["NA", "None"], ["1,5", "!decimal_separator"]]);
    check(
        from_text::<Decimal>,
        |it| it.thousands_separator('.'),
        &[["1.234,50", "1234.50"], ["1.234", "1234"]],
    );
    check(from_json::<Decimal>, |it| it.thousands_separator('.'), &[["1.234"; 2]]);
}

#[test]
fn a_decimal_keeps_its_digits_where_no_schema_tells_of_it() {
    #[derive(Clone, Debug, Serialize, Deserialize, Record)]
    struct Stated(#[record(with = String)] Decimal);

    #[derive(Debug, Deserialize)]
    #[serde(tag = "type")]
    #[expect(dead_code, reason = "it is only shown")]
    enum NoRecord {
        Paid { amount: Decimal, rate: f64, extra: Value },
    }

    const LONG: &str = "1234567890123456.78";
    check(from_json::<Stated>, PLAIN, &[[LONG, "Stated(1234567890123456.78)"]]);
    let entry = format!(r#"{{"amount":{LONG},"note":"","type":"Charge"}}"#);
    let answer = format!(r#"{{"body":{LONG},"kind":"Amount"}}"#);
    check(
        from_json::<Entry>,
        PLAIN,
        &[[&entry, r#"Charge { amount: 1234567890123456.78, note: "" }"#]],
    );
    check(from_json::<Answer>, PLAIN, &[[&answer, "Amount(1234567890123456.78)"]]);
    let paid =
        format!(r#"{{"type":"Paid","amount":{LONG},"rate":0.10000000000000001,"extra":{LONG}}}"#);
    let expected =
        "Paid { amount: 1234567890123456.78, rate: 0.1, extra: Number(1234567890123456.8) }";
    assert_eq!(shown::<NoRecord>(Json.decode(paid.as_bytes())).unwrap(), expected);
}

#[test]
fn wide_integers_and_floats_that_are_not_finite_are_read() {
    let wide = [["327267367867168100001"; 2], ["-170141183460469231731687303715884105728"; 2]];
    check(from_text::<i128>, PLAIN, &wide);
    check(from_json::<i128>, PLAIN, &wide);
    let floats = [["NaN", "Some(NaN)"], ["Infinity", "Some(inf)"], ["-Infinity", "Some(-inf)"]];
    check(from_text::<Option<f64>>, PLAIN, &floats);
    check(from_json::<Option<f64>>, PLAIN, &floats);
    check(from_json::<Option<String>>, PLAIN, &[["NaN", "!NaN"], ["\"NaN\"", "Some(\"NaN\")"]]);
    check(from_json::<Value>, PLAIN, &[["NaN", "!cannot be NaN"]]);
    let unused: V<f64> = Json.decode(br#"{"id":4,"v":1.5,"unused":NaN}"#).unwrap();
    assert_eq!(unused.v, 1.5);
    let mut written = Vec::new();
    Json.encode(&V { id: 1, v: [f64::NAN, f64::NEG_INFINITY] }, &mut written).unwrap();
    assert_eq!(written, br#"{"id":1,"v":["NaN","-Infinity"]}"#);
}

#[test]
fn instants_read_alike_whatever_their_type() {
    let cases = [
        ["9999-12-31 23:59:59", "9999-12-31T23:59:59Z"],
        ["2023-11-14 22:13:20 +0000 UTC", "2023-11-14T22:13:20Z"],
        ["2023-11-14 9:13:20", "2023-11-14T09:13:20Z"],
        ["2023-11-14 23:13:20+01", "2023-11-14T22:13:20Z"],
        ["1700000000123", "2023-11-14T22:13:20.123Z"],
        ["1700000000123456", "!`epoch_micros`"],
        ["1700000000123456789", "!`epoch_nanos`"],
        ["999999999", "!`epoch_seconds`"],
        ["202311142213", "!`%Y%m%d%H%M`"],
    ];
    let by_format: [(Options, &[[&str; 2]]); 6] = [
        (
            |it| it.time_format("epoch_seconds"),
            &[["1700000000.123", cases[4][1]], ["1700000000123", "!`epoch_millis`"]],
        ),
        (|it| it.time_format("epoch_nanos"), &[["1700000000123000000", cases[4][1]]]),
        (|it| it.time_format("%s%.f"), &[["1700000000.123", cases[4][1]]]),
        (
            |it| it.time_format("%d/%m/%Y"),
            &[["14/11/23", "!four digits"], ["31/12/9999", "9999-12-31T00:00:00Z"]],
        ),
        (
            |it| it.time_format("%a %b %d %T %Z %Y"),
            &[
                ["Tue Nov 14 22:13:20 UTC 2023", cases[1][1]],
                ["Tue Nov 14 22:13:20 CST 2023", "!`%Z`"],
            ],
        ),
        (|it| it.time_zone("Europe/Paris"), &[["2023-11-14 23:13:20", cases[1][1]]]),
    ];
    for (options, cases) in [(PLAIN, &cases[..])].into_iter().chain(by_format) {
        check(from_text::<Timestamp>, options, cases);
        check(from_text::<DateTime<Utc>>, options, cases);
    }
    let numbers = [&cases[4..], &[["20240301", "!`%Y%m%d`"]]].concat();
    check(from_json::<Timestamp>, PLAIN, &numbers);
    check(from_json::<jiff::Timestamp>, PLAIN, &numbers);
    let exact = "2023-11-14T23:13:20.123456789+01:00";
    check(
        from_text::<DateTime<FixedOffset>>,
        PLAIN,
        &[[exact; 2], ["2023-11-14 23:13:20.123456789+01", exact]],
    );
    assert_eq!(Timestamp::from_secs(253_402_300_799).to_string(), "9999-12-31T23:59:59Z");
}

#[test]
fn a_message_that_is_no_record_is_read_by_the_same_rules() {
    #[derive(Debug, Deserialize)]
    #[expect(dead_code, reason = "it is only shown")]
    struct Sale {
        at: DateTime<Utc>,
        prices: Vec<Decimal>,
    }
    let message = br#"{"At":1700000000,"prices":[10.50,1.123456789012345678]}"#;
    let sale = shown::<Sale>(Json.time_format("epoch_seconds").decode(message));
    assert_eq!(
        sale.unwrap(),
        "Sale { at: 2023-11-14T22:13:20Z, prices: [10.50, 1.123456789012345678] }"
    );
}

#[test]
fn a_date_or_a_local_time_drops_nothing() {
    let days =
        [["9999-12-31"; 2], ["2024-03-01 00:00:00", "2024-03-01"], ["2024-03-01T23:00", "!a date"]];
    check(from_text::<NaiveDate>, PLAIN, &days);
    check(from_text::<jiff::civil::Date>, PLAIN, &days);
    check(
        from_text::<NaiveDate>,
        |it| it.time_format("%d/%m/%Y %H:%M"),
        &[["01/03/2024", "2024-03-01"]],
    );
    let times =
        [["2024-03-01 10:00", "2024-03-01T10:00:00"], ["2024-03-01T10:00:00+01:00", "!offset"]];
    check(from_text::<NaiveDateTime>, PLAIN, &times);
    check(from_text::<jiff::civil::DateTime>, PLAIN, &times);
}

#[test]
fn uuids_truth_values_and_bytes_are_read() {
    let id = "67e55044-10b1-426f-9247-bb680e5fe0c8";
    check(from_text::<Uuid>, PLAIN, &[[&id.to_uppercase(), id], ["67e5", "!a UUID"]]);
    check(from_text::<bool>, PLAIN, &[["t", "true"], ["F", "false"]]);
    check(from_text::<Vec<u8>>, PLAIN, &[["YWI=", "!binary_format"]]);
    check(from_text::<Vec<u8>>, |it| it.binary_format("base64"), &[["YWI=", "[97, 98]"]]);
    check(
        from_text::<Vec<u8>>,
        |it| it.binary_format("hex"),
        &[["[12]", "[18]"], ["\\x00ff", "[0, 255]"], ["123", "!`hex`"]],
    );
    check(from_text::<Vec<u8>>, |it| it.binary_format("escaped"), &[["a\\x5C", "[97, 92]"]]);
}

#[test]
fn a_stated_type_may_leave_out_its_option() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
    struct Upload {
        #[record(with = String)]
        path: Option<std::path::PathBuf>,
        #[record(with = String)]
        extra: Value,
        #[record(with = String)]
        copies: Vec<std::path::PathBuf>,
    }
    assert_eq!(Upload::schema().to_string(), "{path: string?, extra: json, copies: [string]}");
    let rows = [Upload { path: None, extra: json!({ "a": 1 }), copies: vec!["b".into()] }];
    let folder = tempfile::tempdir().unwrap();
    write(&rows, Files::csv(folder.path())).unwrap();
    assert_eq!(read::<Upload>(Files::csv(folder.path())).unwrap(), rows);
}

#[test]
fn a_row_takes_its_types_from_its_schema() {
    let schema = Schema::record([
        ("n", Schema::I64),
        ("price", Schema::F64),
        ("zip", Schema::String),
        ("none", Schema::optional(Schema::I64)),
        ("at", Schema::Timestamp),
    ]);
    let csv = "n,price,zip,none,at\n20240301,1.5,08123,,1700000000\n";
    let json = r#"{"n":"20240301","Price":1.5,"zip":"08123","none":"NA","at":1700000000}"#;
    for (format, text) in [("csv", csv), ("json", json)] {
        let folder = folder_of(&[("a", text)]);
        let reader = session().read().format(format).option("path", folder.path().display());
        let reader = reader.option("time_format", "epoch_seconds").schema(schema.clone());
        let rows = reader.load::<Row>().unwrap().collect().unwrap();
        let values = Vec::from_iter(rows[0].iter().map(|(_, value)| value));
        let expected =
            r#"[Int(20240301), Float(1.5), Text("08123"), Null, Timestamp(2023-11-14T22:13:20Z)]"#;
        assert_eq!(format!("{values:?}"), expected);
    }
}
