//! The types of other crates, in columns of Postgres's own types.

use chrono::{DateTime, NaiveDate, NaiveDateTime, Utc};
use penstock::ErrorKind;
use penstock::prelude::*;
use rust_decimal::Decimal;
use serde_json::{Value, json};
use uuid::Uuid;

use super::database::Database;
use super::rig::{Rig, fails, read};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
struct Invoice {
    id: Uuid,
    amount: Decimal,
    parts: Vec<Decimal>,
    day: NaiveDate,
    due: Option<jiff::civil::Date>,
    at: DateTime<Utc>,
    sent: jiff::Timestamp,
    local: NaiveDateTime,
    extra: Value,
    scan: Vec<u8>,
    rates: std::collections::BTreeMap<String, Decimal>,
}

#[test]
fn each_type_has_a_column_of_its_own_type() {
    let (db, long) = (Database::new("SELECT 1"), "1234567890123456789.123456789".parse().unwrap());
    let invoice = Invoice {
        id: Uuid::from_u128(1),
        amount: long,
        parts: vec![Decimal::MIN, Decimal::new(1, 28)],
        day: "9999-12-31".parse().unwrap(),
        due: None,
        at: "9999-12-31T23:59:59.999999Z".parse().unwrap(),
        sent: "1969-12-31T23:59:59.5Z".parse().unwrap(),
        local: "2024-03-10T02:30:00".parse().unwrap(),
        extra: json!({ "a": [1, "x", null] }),
        scan: vec![0, 255],
        rates: [("eur".to_owned(), long)].into(),
    };
    let rows = [invoice.clone(), Invoice { id: Uuid::max(), extra: Value::Null, ..invoice }];
    Rig::new()
        .write(db.postgres().upsert("invoices", ["id"]).create_table(), rows.clone())
        .unwrap();
    let types =
        "SELECT string_agg(udt_name, ' ' ORDER BY ordinal_position) FROM information_schema.columns
        WHERE table_name = 'invoices'";
    assert_eq!(
        db.sql(types),
        "uuid numeric _numeric date date timestamptz timestamptz timestamp jsonb bytea jsonb"
    );
    assert_eq!(db.sql("SELECT sum(amount) FROM invoices"), "2469135780246913578.246913578");
    db.sql("UPDATE invoices SET rates = jsonb_build_object('eur', amount)");
    assert_eq!(
        read::<Invoice>(db.postgres().query("SELECT * FROM invoices ORDER BY id")).unwrap(),
        rows
    );
}

#[test]
fn a_value_that_its_column_would_round_is_rejected() {
    let db = Database::new(
        "CREATE DOMAIN cash AS numeric(10, 2); CREATE TABLE t (_1 cash, _2 bigint, _3 timestamptz, _4 numeric(5, 1)[])",
    );
    let row = |texts: [&str; 4]| {
        let number = |at: usize| texts[at].parse::<Decimal>().unwrap();
        (number(0), number(1), texts[2].parse::<DateTime<Utc>>().unwrap(), vec![number(3)])
    };
    const AT: &str = "2024-01-01T00:00:00.000001000Z";
    let rows = [
        ["1.500", "2.0", AT, "0.50"],
        ["1.005", "2", AT, "0"],
        ["1", "2.5", AT, "0"],
        ["1", "2", "2024-01-01T00:00:00.0000015Z", "0"],
        ["1", "2", AT, "0.55"],
    ];
    Rig::new().write(db.postgres().append("t").quarantine("q"), rows.map(row)).unwrap();
    assert_eq!(db.sql("SELECT * FROM t"), "1.50|2|2024-01-01 00:00:00.000001+00|{0.5}");
    assert_eq!(db.sql("SELECT count(*) FROM q WHERE error LIKE '%round it%'"), "4");

    let too_long = read::<Decimal>(db.postgres().query("SELECT 0.12345678901234567890123456789"));
    fails(too_long, ErrorKind::Data, &["28 digits"]);
}

#[test]
fn a_stated_type_reads_from_the_columns_of_the_real_one() {
    #[derive(Clone, Debug, Serialize, Deserialize, Record)]
    struct Stated {
        #[record(with = String)]
        at: DateTime<Utc>,
        #[record(with = String)]
        local: NaiveDateTime,
        #[record(with = String)]
        id: Option<Uuid>,
        #[record(with = String)]
        extra: Value,
    }
    let db = Database::new(
        "CREATE TABLE t AS SELECT timestamptz '2024-01-01 10:00Z' AS at, timestamp '2024-01-01 10:00' AS local,
         NULL::uuid AS id, '[1]'::jsonb AS extra",
    );
    let rows = read::<Stated>(db.postgres().table("t")).unwrap();
    let expected = "Stated { at: 2024-01-01T10:00:00Z, local: 2024-01-01T10:00:00, id: None, extra: Array [Number(1)] }";
    assert_eq!(format!("{:?}", rows[0]), expected);
    Rig::new().write(db.postgres().append("copy").create_table(), rows).unwrap();
    assert_eq!(db.sql("SELECT id, extra -> 0 FROM copy"), "~|1");
}
