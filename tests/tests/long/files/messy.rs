//! A file as people save or type it gives the same rows as a clean one.

use std::path::PathBuf;

use penstock::prelude::*;

use super::rig::*;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
struct Visit {
    shop: String,
    unit_price: Option<i64>,
    at: Timestamp,
}

fn visits() -> Vec<Visit> {
    let at = Timestamp::from_secs(1_357_034_400);
    vec![
        Visit { shop: "Café".into(), unit_price: Some(1200), at },
        Visit { shop: "NA".into(), unit_price: None, at },
    ]
}

const TIME: &str = "2013-01-01T10:00:00Z";
const CSV: &str = "shop,unit_price,at\nCafé,1200,2013-01-01T10:00:00Z\nNA,,2013-01-01T10:00:00Z\n";
const JSON: &str = r#"{"shop":"Café","unit_price":1200,"at":"2013-01-01T10:00:00Z"}
{"shop":"NA","unit_price":null,"at":"2013-01-01T10:00:00Z"}
"#;

/// Checks each text as it is, and with each kind of line end, encoding and compression.
#[track_caller]
fn assert_same(files: fn(PathBuf) -> Files, clean: &str, texts: Vec<String>) {
    let times =
        ["2013-01-01 10:00:00", "20130101T100000Z", "2013-01-01 05:00-05:00", "2013-001T10:00"];
    let common = [clean.trim_end().to_owned(), format!("\n \n{}", clean.replace('\n', "\n\n  \n"))];
    for text in texts.into_iter().chain(common).chain(times.map(|time| clean.replace(TIME, time))) {
        let marked = format!("\u{feff}{text}");
        for bytes in [
            text.clone().into_bytes(),
            marked.replace('\n', "\r\n").into_bytes(),
            text.replace('\n', "\r").into_bytes(),
            utf16(&marked, u16::to_le_bytes),
            utf16(&marked, u16::to_be_bytes),
            gzip(&marked),
        ] {
            let rows = rows_of::<Visit>(files, &bytes).map_err(|error| error.to_string());
            assert_eq!(rows, Ok(visits()), "{}", bytes.escape_ascii());
        }
    }
}

fn each_line(text: &str, change: impl Fn(&str) -> String) -> String {
    text.lines().map(|line| change(line) + "\n").collect()
}

#[test]
fn every_form_of_csv_gives_the_same_rows() {
    let semicolons = CSV.replace(',', ";");
    let texts = vec![
        CSV.replace(',', "\t"),
        CSV.replace(',', "|"),
        format!("sep=;\n{semicolons}"),
        format!("sep=^\n{}", CSV.replace(',', "^")),
        format!("Visits, by shop\n\n{semicolons}"),
        format!("Shop,,\nExported by,Ann,\n,,\n{CSV}"),
        semicolons,
        format!("{CSV},,\n , ,\n\"\",\"\",\"\"\n"),
        CSV.replace("shop,unit_price,at", " SHOP ,Unit Price,At"),
        each_line(CSV, |line| line.rsplit(',').collect::<Vec<_>>().join(",")),
        each_line(CSV, |line| format!("\"a\nnote\",{line},")),
        each_line(CSV, |line| format!(" {} ", line.replace(',', " ,\t"))),
        each_line(CSV, |line| format!("\"{}\"", line.replace(',', "\" , \""))),
        CSV.replace("\nNA", "\nshop,unit_price,at\nNA"),
        CSV.replace("\nNA", "\n\u{feff}shop,unit_price,at\nNA"),
        CSV.replace(",,", ",NA,"),
        CSV.replace(",,", ",\"NULL\","),
        CSV.replace("1200", "1200.0"),
        CSV.replace("1200", "+1.2E+03"),
    ];
    assert_same(Files::csv, CSV, texts);
}

#[test]
fn every_form_of_json_gives_the_same_rows() {
    let array = format!("[{}]", JSON.trim_end().replace('\n', ",\n"));
    let pretty =
        |text: &str| text.replace(",\"", ",\n  \"").replace('{', "{\n  ").replace('}', "\n}");
    let texts = vec![
        array.replace('\n', ""),
        pretty(&array),
        format!("[]\n{}", array.replace(']', ",\n]\n")),
        array,
        pretty(JSON),
        JSON.replace('\n', ""),
        JSON.replace('\n', ",\n"),
        pretty(JSON).replace("\"at\"", r#""note": ["}]\"{\\", {}], "at""#),
        JSON.replace("unit_price", "Unit Price"),
        JSON.replace("null", "\"NA\""),
        JSON.replace("null", "\"\""),
        JSON.replace(":1200", ":\" 1200\""),
        JSON.replace("1200", "1200.0"),
    ];
    assert_same(Files::json, JSON, texts);
}

#[test]
fn a_key_in_another_case_is_noticed_after_the_first_row() {
    let rows = sales(Files::json, "{\"shop\":\"a\"}\n{\"shop\":\"b\",\"unitPrice\":2}\n");
    assert_eq!(rows.unwrap(), [sale("a", None), sale("b", 2)]);
}

#[test]
fn an_array_is_a_row_only_where_rows_are_arrays() {
    for text in ["[1,2]\n[3,4]\n", "[[1,2],\n [3,4]]"] {
        assert_eq!(rows_of::<(u8, u8)>(Files::json, text).unwrap(), [(1, 2), (3, 4)]);
    }
    assert_eq!(rows_of::<u8>(Files::json, "[1, 2 ,3]").unwrap(), [1, 2, 3]);
}

#[test]
fn a_large_array_is_read_in_order() {
    let expected: Vec<_> = (0..3000).map(|n| sale(&"a".repeat(500), n)).collect();
    assert!(
        sales(Files::json, serde_json::to_string_pretty(&expected).unwrap()).unwrap() == expected
    );
}

#[test]
fn a_delimiter_is_found_without_a_header() {
    let rows = sales(|path| Files::csv(path).header(false), "a;1\nb;2\n");
    assert_eq!(rows.unwrap(), [sale("a", 1), sale("b", 2)]);
}

/// Checks that `text` is refused with the name of the first option, and is read with the options.
#[track_caller]
fn assert_settled(format: &str, text: &[u8], options: &[(&str, &str)], typed: fn(Files) -> Files) {
    let files = if format == "csv" { Files::csv } else { Files::json };
    let error = rows_of::<Visit>(files, text).unwrap_err();
    assert_mentions(error, &["sales, line ", &format!("`{}`", options[0].0)]);
    assert_eq!(rows_of::<Visit>(|path| typed(files(path)), text).unwrap(), visits());

    let folder = folder_of(&[("a", text)]);
    let reader = session().read().format(format).option("path", folder.path().display());
    let reader = options.iter().fold(reader, |reader, (name, value)| reader.option(name, value));
    assert_eq!(reader.load::<Visit>().unwrap().collect().unwrap(), visits());
}

#[test]
fn what_is_ambiguous_names_the_option_that_settles_it() {
    for (format, clean, missing) in [("csv", CSV, (",,", ",-,")), ("json", JSON, ("null", "\"-\""))]
    {
        let with = |from, to| clean.replace(from, to).into_bytes();
        let latin: Vec<_> = clean.chars().map(|c| c as u8).collect();
        assert_settled(format, &latin, &[("encoding", "latin1")], |files| files.encoding("cp1252"));
        assert_settled(
            format,
            &with(TIME, "31/12/2012 23:00"),
            &[("time_format", "%d/%m/%Y %H:%M"), ("timeZone", "-11:00")],
            |files| files.time_format("%d/%m/%Y %H:%M").time_zone("Pacific/Pago_Pago"),
        );
        assert_settled(
            format,
            &with(TIME, "1357034400"),
            &[("time_format", "epoch_seconds")],
            |files| files.time_format("epoch_seconds"),
        );
        assert_settled(
            format,
            &with("1200", "\"1,200\""),
            &[("thousands_separator", ",")],
            |files| files.thousands_separator(','),
        );
        assert_settled(
            format,
            &with("1200", "\"1.200\""),
            &[("thousands_separator", ".")],
            |files| files.thousands_separator('.'),
        );
        assert_settled(
            format,
            &with("1200", "\"1\u{a0}200,00\""),
            &[("decimal_separator", ","), ("thousands_separator", " ")],
            |files| files.decimal_separator(',').thousands_separator(' '),
        );
        assert_settled(format, &with(missing.0, missing.1), &[("null_values", "?, -")], |files| {
            files.null_values(["-"])
        });
    }
    let colons = CSV.replace(',', ":").replace(TIME, "20130101T10");
    assert_settled("csv", colons.as_bytes(), &[("delimiter", ":")], |files| files.delimiter(':'));
    let above = format!("Total,1200,{TIME}\n{CSV}");
    assert_settled("csv", above.as_bytes(), &[("skip_lines", "1")], |files| files.skip_lines(1));
    let narrower = format!("shop,at\nOld,{TIME}\n{CSV}");
    assert_settled("csv", narrower.as_bytes(), &[("skip_lines", "2")], |files| files.skip_lines(2));
}

#[test]
fn utf16_without_a_mark_names_the_option_that_reads_it() {
    for (files, clean) in [(Files::csv as fn(_) -> _, CSV), (Files::json, JSON)] {
        for (order, name) in
            [(u16::to_le_bytes as fn(_) -> _, "utf-16le"), (u16::to_be_bytes, "utf-16be")]
        {
            let text = utf16(clean, order);
            assert_mentions(
                rows_of::<Visit>(files, &text).unwrap_err(),
                &["sales", "`encoding`", name],
            );
            assert_eq!(
                rows_of::<Visit>(|path| files(path).encoding(name), &text).unwrap(),
                visits()
            );
        }
    }
}

#[test]
fn a_zone_applies_only_to_times_without_an_offset() {
    let in_new_york = |text| {
        rows_of::<Timestamp>(
            |path| Files::csv(path).header(false).time_zone("America/New_York"),
            text,
        )
    };
    let times = in_new_york("2013-01-01 05:00\n2013-01-01T10:00Z\n2013-01-01 11:00+01\n").unwrap();
    assert_eq!(times, [TIME.parse().unwrap(); 3]);
    assert_eq!(in_new_york("2013-07-01").unwrap(), ["2013-07-01T04:00Z".parse().unwrap()]);
    assert_mentions(in_new_york("2013-11-03 01:30").unwrap_err(), &["skip or repeat", "offset"]);
}

#[test]
fn ten_or_fourteen_digits_are_no_time_in_csv_or_json_until_a_format_says_so() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
    struct Event {
        at: Timestamp,
    }
    for (number, format, expected) in [
        ("1357034400", "epoch_seconds", TIME),
        ("1357034400", "epoch_millis", "1970-01-16T16:57:14.4Z"),
        ("20130101100000", "%Y%m%d%H%M%S", TIME),
    ] {
        let likelier = if number.len() == 10 { "`epoch_seconds`" } else { "`%Y%m%d%H%M%S`" };
        let (csv, json) = (format!("at\n{number}\n"), format!("{{\"at\":{number}}}\n"));
        for (files, text) in [(Files::csv as fn(_) -> _, csv), (Files::json, json)] {
            let error = rows_of::<Event>(files, &text).unwrap_err();
            assert_mentions(error, &["`at`", "unlikely to be milliseconds", likelier]);
            let rows = rows_of::<Event>(|path| files(path).time_format(format), &text).unwrap();
            assert_eq!(rows, [Event { at: expected.parse().unwrap() }]);
        }
        assert_mentions(serde_json::from_str::<Timestamp>(number).unwrap_err(), &["from_secs"]);
    }
}

#[test]
fn separators_must_be_where_they_belong() {
    let german = |text| {
        rows_of::<f64>(
            |path| Files::csv(path).header(false).delimiter(';').thousands_separator('.'),
            text,
        )
    };
    assert_eq!(german("1.234,5\n-0,25\n7\n").unwrap(), [1234.5, -0.25, 7.0]);
    for text in ["1.5", "1.23.4", "1,234.5", "0.250", "1e999"] {
        assert_mentions(german(text).unwrap_err(), &["expected a number", text]);
    }
}

#[test]
fn a_json_key_that_is_respelled_late_in_a_file_is_still_found() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
    struct Order {
        sale: Sale,
    }
    let mut rows = vec![r#"{"shop":"a","unit_price":1}"#; 40];
    rows.extend([r#"{"shop":"\"a","Unit_Price":2}"#, r#"{"x":0,"unit\u0020price" :3,"shop":"a"}"#]);
    let mut expected = vec![sale("a", 1); 40];
    expected.extend([sale("\"a", 2), sale("a", 3)]);
    rows.push(r#"{"shop":"a","UnitPrice":4}"#);
    expected.push(sale("a", 4));
    for text in [rows.join("\n"), format!("[{}]", rows.join(","))] {
        assert_eq!(sales(Files::json, text).unwrap(), expected);
    }
    let nested: String = rows.iter().map(|row| format!("{{\"sale\":{row}}}\n")).collect();
    let orders = rows_of::<Order>(Files::json, nested).unwrap();
    assert_eq!(orders.into_iter().map(|order| order.sale).collect::<Vec<_>>(), expected);
}

#[test]
fn a_header_is_repeated_in_any_spelling_unless_it_may_be_a_row() {
    for header in ["\"shop\",\"unit_price\"", "SHOP, Unit Price", "\u{feff}\"Shop\",unit_price"] {
        let text = format!("shop,unit_price\na,1\n{header}\nb,2\n");
        assert_eq!(sales(Files::csv, text).unwrap(), [sale("a", 1), sale("b", 2)], "{header}");
    }
    assert_eq!(rows_of::<u8>(Files::csv, "n\n1\nn\n2\n\"N\"\n3\n").unwrap(), [1, 2, 3]);
    assert!(rows_of::<u8>(Files::csv, "1\n-1\n").is_err());

    let words = rows_of::<String>(Files::csv, "word\nword\n\u{feff}word\nWord\n");
    assert_eq!(words.unwrap(), ["word", "Word"]);
    let pairs = |text| rows_of::<(String, String)>(Files::csv, text).unwrap();
    assert_eq!(pairs("\"a\",\"b\"\na,b\n\"a\",\"b\"\na, \"b\"\n\u{feff}A,B\n"), []);
    let both = [("a".into(), "b".into()), ("A".into(), "B".into())];
    assert_eq!(pairs("a,b\n\"a\",\"b\"\nA,B\n"), both);
}
