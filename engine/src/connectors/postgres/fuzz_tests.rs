//! Damaged input for what reads values, names and connection strings.

use penstock_core::record::Schema;
use penstock_core::row::Value;
use penstock_core::time::Timestamp;
use serde::de::DeserializeOwned;
use tokio_postgres::Config;

use super::name::TableName;
use super::source::decode::{Cell, Layout, decode};
use super::types::Kind;
use super::{connection_string, time};
use crate::fuzz::fuzz_text;

fn value<T: DeserializeOwned>(kind: &Kind, text: &str) -> Option<T> {
    decode(Layout::Single, &[Cell { name: "a", kind, text: Some(text) }]).ok()
}

fn array(item: Kind) -> Kind {
    Kind::Array(Box::new(item))
}

#[test]
fn fuzz_postgres_values() {
    let typed = [Schema::Decimal, Schema::Uuid, Schema::Date, Schema::LocalDateTime];
    let plain = [Kind::Integer, Kind::Float, Kind::Bytes, Kind::Json, Kind::Timestamp];
    let kinds = plain.into_iter().chain(typed.map(Kind::TextOf));
    let kinds = Vec::from_iter(kinds.flat_map(|kind| [array(kind.clone()), kind]));
    let samples = [
        "-12.00",
        "1.5e-7",
        r"\x00ff",
        r#"{"a": [1, {"b": null}]}"#,
        "10000-01-01 00:30:00+01",
        "67e55044-10b1-426f-9247-bb680e5fe0c8",
        r#"{"2013-01-31 10:00:00.5",NULL}"#,
        r#"[0:1]={"\\x01","\\x"}"#,
    ];
    fuzz_text(&samples, |text| {
        if let Some(bytes) = value::<Vec<u8>>(&Kind::Bytes, text) {
            let hex = String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}")));
            assert_eq!(format!("\\x{hex}"), text.to_lowercase().replace(' ', ""));
        }
        if let Some(whole) = value::<i64>(&Kind::Integer, text) {
            assert_eq!(text.parse(), Ok(whole as f64));
        }
        kinds.iter().filter_map(|kind| value::<Value>(kind, text)).count() > 0
    });
}

#[test]
fn fuzz_postgres_arrays() {
    let items = |text: &str| value::<Vec<Option<String>>>(&array(Kind::Text), text);
    let quoted = |item: &Option<String>| match item {
        Some(text) => format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")),
        None => "NULL".to_owned(),
    };
    fuzz_text(&["{}", r#"{a,NULL,"NULL","","b, \"c\" \\ {d}"}"#, "[0:1]={é,2}"], |text| {
        let Some(read) = items(text) else { return false };
        let written = format!("{{{}}}", Vec::from_iter(read.iter().map(quoted)).join(","));
        assert_eq!(items(&written), Some(read));
        true
    });
}

#[test]
fn fuzz_postgres_times() {
    let samples =
        ["2013-01-31 10:00:00.123456+05:30", "0044-03-15 BC", "294246-12-31 23:59:59", "-infinity"];
    fuzz_text(&samples, |text| {
        let Some(read) = time::parse(text) else { return false };
        assert_eq!(time::parse(&time::format(read)), Some(read));
        assert_eq!(value::<Timestamp>(&Kind::Timestamp, text), Some(read));
        true
    });
}

#[test]
fn malformed_values_are_refused() {
    assert_eq!(time::parse("9223372036854775807-03-15 BC"), None);
    assert_eq!(value::<Vec<u8>>(&Kind::Bytes, r"\x+f"), None);
    assert_eq!(value::<Vec<String>>(&array(Kind::Text), r#"{"a}"#), None);
}

#[test]
fn fuzz_table_names() {
    fuzz_text(&["sales", "shop.sales", r#""a.b"."c""é""#], |text| {
        let Ok(name) = TableName::parse(text) else { return false };
        let again = TableName::parse(&name.to_string()).unwrap();
        assert_eq!((again.schema, again.table), (name.schema, name.table));
        true
    });
}

#[test]
fn fuzz_connection_strings() {
    let samples = [
        "postgres://app:hunter2@localhost:5432,[::1]/shop?sslmode=require&connect_timeout=5",
        "postgresql://localhost/a%20b?sslrootcert=%2Fca.pem&password=hunter2&sslmode=verify-ca",
        r"host=localhost port = 5432 password='hunter2 \' ' sslmode=disable user=a\ b dbname=shop",
        "hostaddr=127.0.0.1 sslkey='a b' password=hunter2",
    ];
    let login = |it: &Config| format!("{:?}", (it.get_user(), it.get_password(), it.get_dbname()));
    fuzz_text(&samples, |text| match connection_string::parse(text) {
        Ok((config, _)) => {
            // Taking out the TLS settings must leave the rest as the client would read it.
            if let (Ok(whole), true) = (text.parse::<Config>(), text == text.trim()) {
                assert_eq!(login(&config), login(&whole));
            }
            true
        }
        Err(error) => {
            assert!(!error.to_string().contains("hunter2"), "it shows the password: {error}");
            false
        }
    });
}

#[test]
fn a_last_backslash_escapes_only_what_follows_it() {
    for (text, user) in
        [(r"host=h user=a\", "a"), (r"host=h user=a\ ", "a "), ("host=h user=a\n", "a")]
    {
        assert_eq!(connection_string::parse(text).unwrap().0.get_user(), Some(user));
    }
}
