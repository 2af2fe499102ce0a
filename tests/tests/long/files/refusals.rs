//! Nothing is misread silently, and nothing takes memory without bound.

use penstock::ErrorKind;
use penstock::prelude::*;

use super::rig::*;

#[test]
fn broken_csv_rows_are_bad_rows() {
    let text = "shop,unit_price\n\"a\"b,1\nc,1,234\nd,1,\ne,1.5e0\nf,9223372036854775808\nok,1\n";
    let (good, bad) = sift(Files::csv(folder_of(&[("a.csv", text)]).path()));
    assert_eq!(good, [sale("ok", 1)]);
    assert_bad_rows(
        &bad,
        "a.csv",
        &[
            (2, "\"a\"b,1", "after its closing quote"),
            (3, "c,1,234", "must be in quotes"),
            (4, "d,1,", "3 cells"),
            (5, "e,1.5e0", "a whole number"),
            (6, "f,9223372036854775808", "a whole number (i64)"),
        ],
    );
}

#[test]
fn a_header_may_not_name_a_field_twice_in_any_spelling() {
    let error = sales(Files::csv, "shop,Unit Price,UNIT_PRICE\na,1,2\n").unwrap_err();
    assert_mentions(error, &["line 1", "more than one column for `unit_price`"]);
}

#[test]
fn a_record_can_refuse_extra_columns_and_take_aliases() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
    #[serde(deny_unknown_fields)]
    struct Strict {
        a: u8,
        #[serde(alias = "old")]
        b: Option<u8>,
    }
    let rows = rows_of::<Strict>(Files::csv, "a,old\n1,2\n3,4\n").unwrap();
    assert_eq!(rows, [Strict { a: 1, b: Some(2) }, Strict { a: 3, b: Some(4) }]);
    assert_mentions(
        rows_of::<Strict>(Files::csv, "a,c\n1,2\n").unwrap_err(),
        &["unknown field `c`"],
    );
}

#[test]
fn bad_items_of_an_array_have_their_lines() {
    let text = "[\r\n {\"shop\":\r\n\"a\"},\r\n {\"shop\": 1},\r\n {\"shop\":\"b\",\"shop\":\"c\"}, {\"shop\":\"d\"}\r\n]";
    let (good, bad) = sift(Files::json(folder_of(&[("a.json", text)]).path()));
    assert_eq!(good, [sale("a", None), sale("d", None)]);
    let twice = r#"{"shop":"b","shop":"c"}"#;
    assert_bad_rows(&bad, "a.json", &[(4, r#"{"shop": 1}"#, "`shop`"), (5, twice, "duplicate")]);

    let error = sales(Files::json, r#"[{"shop":"a"},"#).unwrap_err();
    assert_mentions(error, &["sales", "cut short"]);
}

#[test]
fn a_broken_first_line_of_json_does_not_swallow_the_rest() {
    let text = "{\"shop\":\n{\"shop\":\"a\"}\n{\"shop\":\"b\"}\n";
    let (good, bad) = sift(Files::json(folder_of(&[("a.json", text)]).path()));
    assert_eq!(good, [sale("a", None), sale("b", None)]);
    assert_bad_rows(&bad, "a.json", &[(1, "{\"shop\":", "EOF")]);
}

#[test]
fn broken_utf16_spoils_only_its_row() {
    let unit = |text| utf16(text, u16::to_le_bytes);
    let bytes = [unit("\u{feff}shop\na"), vec![0x00, 0xd8], unit("\nb\u{fffd}\n")].concat();
    let (good, bad) = sift(Files::csv(folder_of(&[("a.csv", bytes)]).path()));
    assert_eq!(good, [sale("b\u{fffd}", None)]);
    assert_bad_rows(&bad, "a.csv", &[(2, r#"b"a\xff""#, "encoding")]);
}

#[test]
fn a_file_of_another_sort_is_named() {
    for (bytes, what) in
        [(&b"PK\x03\x04\x14\0"[..], "workbook"), (b"\xff\xfe\0\0s\0\0\0", "UTF-32")]
    {
        assert_mentions(sales(Files::csv, bytes).unwrap_err(), &["sales", what]);
    }
}

#[test]
fn an_endless_row_is_refused_inside_compressed_files() {
    // These would unpack to 128 GiB and to 1 GiB.
    let (zstd, megabyte) = (zstd_run(b'a', 1 << 20), gzip(&"a".repeat(1 << 20)));
    for error in [
        sales(Files::csv, &zstd).unwrap_err(),
        sales(Files::json, &zstd).unwrap_err(),
        sales(Files::json, [gzip("[{\"shop\":\""), megabyte.repeat(1024)].concat()).unwrap_err(),
        rows_of::<String>(Files::text, &zstd).unwrap_err(),
    ] {
        assert_eq!(error.kind(), ErrorKind::Data);
        assert_mentions(error, &["sales", "64 MiB"]);
    }
    let huge_window = b"\x28\xb5\x2f\xfd\x00\xa0\x01\0\0";
    assert_mentions(sales(Files::csv, huge_window).unwrap_err(), &["128 MiB"]);
}

#[test]
fn too_many_cells_are_refused() {
    let error = sales(Files::csv, format!("shop\na{}", ",".repeat(70_000))).unwrap_err();
    assert_mentions(error, &["line 2", "more than 65536 cells"]);
}

#[test]
fn deep_nesting_is_refused() {
    #[derive(Clone, Debug, Serialize, Deserialize, Record)]
    struct Node {
        kids: Vec<Node>,
    }
    let nested = |depth| format!("{}{}", r#"{"kids":["#.repeat(depth), "]}".repeat(depth));
    assert_eq!(rows_of::<Node>(Files::json, nested(60)).unwrap().len(), 1);
    let cell = format!("kids\n\"[{}]\"", nested(20_000).replace('"', "\"\""));
    for error in [
        rows_of::<Node>(Files::json, gzip(&nested(20_000))).unwrap_err(),
        rows_of::<Node>(Files::json, format!("[{}]", nested(20_000))).unwrap_err(),
        rows_of::<Node>(Files::csv, cell).unwrap_err(),
    ] {
        assert_mentions(error, &["sales, line ", "nested more than 127 deep"]);
    }
}

#[test]
fn a_query_may_not_read_its_own_output_or_checkpoint() {
    let input = folder_of(&[("a.csv", "shop,unit_price\na,1\n")]);
    let other = tempfile::tempdir().unwrap();
    let (same, elsewhere) = (input.path().join("."), |name| other.path().join(name));
    let run = |source: Files, output: &std::path::Path, checkpoint: &std::path::Path| {
        let session = Session::new()?;
        let writer = session.read_stream().source(source).load::<Sale>()?.write_stream();
        let writer = writer.sink(Files::json(output)).checkpoint_location(checkpoint);
        writer.trigger(Trigger::available_now()).start()?.await_termination()
    };
    let all = || Files::csv(input.path());
    assert_mentions(run(all(), &same, &elsewhere("a")).unwrap_err(), &["source-0", "own output"]);
    assert_mentions(run(all(), &elsewhere("b"), &same).unwrap_err(), &["own checkpoint"]);
    assert_eq!(std::fs::read_dir(input.path()).unwrap().count(), 1, "a refusal writes nothing");
    run(Files::csv(input.path().join("*.csv")), &same, &elsewhere("c")).unwrap();
    let matching = run(Files::json(input.path().join("*.json")), &same, &elsewhere("c"));
    assert_mentions(matching.unwrap_err(), &["part-", "own output"]);
}

#[test]
fn an_output_and_a_checkpoint_below_the_input_are_left_out() {
    let input = folder_of(&[("a.json", "{\"shop\":\"a\",\"unit_price\":1}\n")]);
    let (session, output) = (Session::new().unwrap(), input.path().join("out"));
    for _run in 0..3 {
        let sales = session.read_stream().source(Files::json(input.path()).recursive());
        let writer = sales.load::<Sale>().unwrap().write_stream().sink(Files::json(&output));
        let writer = writer.checkpoint_location(input.path().join("checkpoint"));
        writer.trigger(Trigger::available_now()).start().unwrap().await_termination().unwrap();
    }
    let written = session.read().source(Files::json(&output)).load::<Sale>().unwrap();
    assert_eq!(written.collect().unwrap().len(), 1);
}
