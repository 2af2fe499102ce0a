//! Which files are read, and where their bad rows are.

use std::fs;

use penstock::ErrorKind;
use penstock::prelude::*;
use penstock::storage::MemoryStore;

use super::rig::*;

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
        ("shop:unit:price\na:1:1\n", "`delimiter`"),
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
        (".hidden.json", "15"),
        ("~$a.json", "x"),
        ("a.json.part", "x"),
        ("_SUCCESS", "x"),
        ("f.json.tmp", "x"),
        ("_temporary/g.json", "x"),
    ]);
    let at = |path: &str| Files::json(folder.path().join(path));
    for (files, expected) in [
        (at(""), &[9, 10, 11, 12, 13][..]),
        (at("a-*.json"), &[9, 10]),
        (at("c[1].json"), &[12]),
        (at("day=*/*.json"), &[13]),
        (at("").glob("{a-?,b}.json*"), &[9, 11]),
        (at("").glob("**/*.json"), &[9, 10, 12, 13, 14]),
        (at("").recursive(), &[9, 10, 11, 12, 13, 14]),
        (at("?.json").recursive(), &[13, 14]),
        (at(".hidden.json"), &[15]),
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

#[test]
fn bad_csv_rows_have_their_file_line_field_and_text() {
    let text =
        b"shop,unit_price\r\n\"two\nlines\",1\r\n\r\na,1.5\r\nb\nc,1,2\n\xff,1\nd,4\ne,\"5\nf,6\n";
    let (good, bad) = sift(Files::csv(folder_of(&[("sales.csv", text)]).path()));
    assert_eq!(good, [sale("d", 4), sale("f", 6), sale("two\nlines", 1)]);
    assert_bad_rows(
        &bad,
        "sales.csv",
        &[
            (5, "a,1.5", "field `unit_price`: expected a whole number (i64), found \"1.5\""),
            (6, "b", "the first missing is `unit_price`"),
            (7, "c,1,2", "3 cells"),
            (8, r#"b"\xff,1""#, "field `shop`"),
            (10, "e,\"5", "never closed"),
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
fn zstd_is_found_by_content_and_checked() {
    let skippable = b"\x50\x2a\x4d\x18\x02\0\0\0ab";
    let frames = [skippable, ZSTD, &zstd_run(b'\n', 1), ZSTD].concat();
    assert_eq!(sales(Files::csv, frames).unwrap(), vec![sale("north", 1); 100]);

    let mut flipped = ZSTD.to_vec();
    *flipped.last_mut().unwrap() ^= 1;
    for (bytes, why) in [(&flipped[..], "checksum"), (&ZSTD[..ZSTD.len() - 6], "cut short")] {
        let error = sales(Files::csv, bytes).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Data);
        assert_mentions(error, &["sales", "zstd", why]);
    }
}

#[test]
fn text_is_read_line_by_line() {
    let text = "\u{feff}one\r\n\n NA, \"two\" \rthree\nżółć";
    let expected = ["one", "", " NA, \"two\" ", "three", "żółć"];
    for bytes in [text.into(), gzip(text), utf16(text, u16::to_le_bytes)] {
        assert_eq!(rows_of::<String>(Files::text, bytes).unwrap(), expected);
    }
    let error = rows_of::<String>(Files::text, b"a\ncaf\xe9\n").unwrap_err();
    assert_mentions(error, &["line 2", "`encoding`"]);
    assert_mentions(sales(Files::text, "a").unwrap_err(), &["one column", "shop, unit_price"]);

    let folder = folder_of(&[("a.log", "x\ny\n")]);
    let reader = session().read().format("text").option("path", folder.path().display());
    let rows = reader.load::<penstock::Row>().unwrap().collect().unwrap();
    let lines: Vec<String> = rows.iter().map(|row| row.get("value").unwrap()).collect();
    assert_eq!(lines, ["x", "y"]);
}

#[test]
fn a_large_text_file_is_shared_without_losing_a_line() {
    let lines: Vec<_> = (0..6000).map(|n| format!("{n:500}")).collect();
    let end = |n: usize| if n > 1000 && !n.is_multiple_of(3) { "\r" } else { "\r\n" };
    let text: String = lines.iter().enumerate().map(|(n, line)| line.clone() + end(n)).collect();
    assert!(rows_of::<String>(Files::text, text).unwrap() == lines);
}

#[test]
fn a_large_csv_file_is_shared_but_never_cut_inside_quotes() {
    // Nearly every line break is inside quotes, and stray quotes spoil any count of them.
    let inside = "x,1\n".repeat(200);
    let (mut text, mut expected) = ("Title\nunit_price;shop\n".to_owned(), Vec::new());
    for n in 0..4500 {
        text += &format!("{n};5\" nail\n{n}; \"{inside}\"\"\"\n");
        expected.extend([sale("5\" nail", n), sale(&format!("{inside}\""), n)]);
    }
    let folder = folder_of(&[("sales.csv", text.clone() + "many;z")]);
    let (good, bad) = sift(Files::csv(folder.path()));
    assert!(good == sorted(expected), "{} rows are good", good.len());
    assert_bad_rows(&bad, "sales.csv", &[(text.lines().count() as u64 + 1, "many;z", "many")]);

    let folder = folder_of(&[("sales.csv", text)]);
    let rows = session().read().source(Files::csv(folder.path())).load::<Sale>().unwrap();
    let threads = rows.map(|_| format!("{:?}", std::thread::current().id())).collect().unwrap();
    assert!(threads.iter().any(|thread| *thread != threads[0]), "one worker read it all");
}

#[test]
fn options_that_cannot_work_are_refused() {
    let folder = folder_of(&[("a", "1")]);
    let (csv, json) = (|| Files::csv(folder.path()), || Files::json(folder.path()));
    for (files, why) in [
        (json().delimiter(';'), "`delimiter` does not apply to reading json"),
        (csv().roll_after(secs(1)), "`roll_after` does not apply to reading csv"),
        (csv().tail().delete_when_read(), "cannot be used together"),
        (csv().archive_to(folder.path()), "the folder that is being read"),
        (csv().encoding("klingon"), "`encoding`"),
        (csv().time_zone("Mars/Olympus"), "`time_zone`"),
        (csv().time_format("dd/MM/yyyy"), "strftime"),
        (csv().decimal_separator(',').thousands_separator(','), "must differ"),
        (csv().delimiter('"'), "cannot be the delimiter"),
    ] {
        let error = read::<u8>(files).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Query, "{error}");
        assert_mentions(error, &[why]);
    }
    assert_mentions(write(&[1_u8], csv().tail()).unwrap_err(), &["does not apply to writing csv"]);
}
