//! Each Rust type, as `psql` sees it and as it is read back.

use std::collections::BTreeMap;

use penstock::prelude::*;

use super::database::Database;
use super::rig::{Rig, read};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
#[serde(rename_all = "lowercase")]
enum Mood {
    Calm,
    Cross,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
enum Shape {
    Dot,
    Circle { radius: u32 },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
struct Everything {
    id: i16,
    flag: bool,
    big: u64,
    huge: u128,
    low: i128,
    single: f32,
    double: f64,
    text: String,
    at: Timestamp,
    missing: Option<i32>,
    mood: Mood,
    shape: Shape,
    bytes: Vec<u8>,
    words: Vec<Option<String>>,
    floats: Vec<f64>,
    times: Vec<Timestamp>,
    grid: Vec<Vec<i32>>,
    map: Option<BTreeMap<u32, (String, bool)>>,
}

fn everything() -> [Everything; 2] {
    let words = [Some("a,b"), None, Some("NULL"), Some(""), Some("\"\\{ }")];
    let first = Everything {
        id: 1,
        flag: true,
        big: u64::MAX,
        huge: u128::MAX,
        low: i128::MIN,
        single: 0.1,
        double: f64::NAN,
        text: "tab\there\r\n\\.\n\\N é😀".into(),
        at: "1969-12-31T23:59:59.999999Z".parse().unwrap(),
        missing: None,
        mood: Mood::Cross,
        shape: Shape::Circle { radius: 2 },
        bytes: vec![0, 92, 255],
        words: words.map(|word| word.map(String::from)).into(),
        floats: vec![f64::NAN, f64::NEG_INFINITY, 5e-324],
        times: vec![Timestamp::EPOCH, Timestamp::MIN],
        grid: vec![vec![1], vec![2, 3]],
        map: Some([(7, ("q\"".to_owned(), false))].into()),
    };
    let second = Everything {
        id: 2,
        flag: false,
        double: 0.1 + 0.2,
        text: String::new(),
        at: Timestamp::MAX,
        missing: Some(-1),
        shape: Shape::Dot,
        bytes: Vec::new(),
        words: Vec::new(),
        map: None,
        ..first.clone()
    };
    [first, second]
}

#[test]
fn every_type_is_created_written_and_read_back() {
    let db = Database::new("");
    let defaults = [
        "DateStyle = 'German'",
        "TimeZone = 'Asia/Kolkata'",
        "bytea_output = escape",
        "extra_float_digits = 0",
    ];
    let server = db.postgres();
    Rig::new().write(server.append("copied").create_table(), everything()).unwrap();
    Rig::new().write(server.upsert("upserted", ["id"]).create_table(), everything()).unwrap();
    assert_eq!(
        db.sql(
            "SELECT string_agg(format_type(atttypid, atttypmod) || CASE WHEN attnotnull THEN '' ELSE '?' END, \
             ', ' ORDER BY attnum) FROM pg_attribute WHERE attrelid = 'copied'::regclass AND attnum > 0"
        ),
        "smallint, boolean, numeric(20,0), numeric(39,0), numeric(39,0), real, double precision, text, \
         timestamp with time zone, integer?, text, jsonb, bytea, text[], double precision[], \
         timestamp with time zone[], jsonb, jsonb?"
    );
    let shared = format!("{}|{}|{}|0.1", u64::MAX, u128::MAX, i128::MIN);
    let lists = r#"{NaN,-Infinity,5e-324}|{"1970-01-01 00:00:00+00",-infinity}|[[1], [2, 3]]"#;
    let expected = [
        format!(
            "1|t|{shared}|NaN|tab\there\r\n\\.\n\\N é😀|1969-12-31 23:59:59.999999+00|~|cross|"
        ),
        r#"{"Circle": {"radius": 2}}|\x005cff|{"a,b",NULL,"NULL","","\"\\{ }"}|"#.to_owned(),
        format!("{lists}|{}\n", r#"{"7": ["q\"", false]}"#),
        format!(r#"2|f|{shared}|0.30000000000000004||infinity|-1|cross|"Dot"|\x|{{}}|{lists}|~"#),
    ];
    for table in ["copied", "upserted"] {
        assert_eq!(db.sql(&format!("SELECT * FROM {table} ORDER BY id")), expected.concat());
    }
    db.sql(&defaults.map(|setting| format!("ALTER DATABASE {} SET {setting};", db.name)).concat());
    let back = read::<Everything>(server.query("SELECT * FROM upserted ORDER BY id")).unwrap();
    // NaN is not equal to itself, but looks the same.
    assert_eq!(format!("{back:?}"), format!("{:?}", everything()));
}

#[test]
fn fields_fit_the_column_types_that_people_choose() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
    struct Chosen {
        #[record(with = String)]
        id: uuid::Uuid,
        mood: Mood,
        moods: Vec<Mood>,
        exact: String,
        price: f64,
        count: u64,
        whole: i32,
        local: Timestamp,
        day: String,
        code: String,
        address: std::net::IpAddr,
        document: String,
    }
    let columns = "id uuid PRIMARY KEY, mood mood, moods mood[], exact numeric, price numeric(6, 2), \
         count positive, whole numeric(4, 2), local timestamp, day date, code char(4), address inet, document jsonb";
    let db = Database::new(&format!(
        "CREATE TYPE mood AS ENUM ('calm', 'cross'); CREATE DOMAIN positive AS int CHECK (VALUE > 0); \
         CREATE TABLE copied ({columns}); CREATE TABLE upserted ({columns})"
    ));
    db.sql(&format!("ALTER DATABASE {} SET TimeZone = 'America/New_York'", db.name));
    let row = Chosen {
        id: uuid::Uuid::from_u128(255),
        mood: Mood::Calm,
        moods: vec![Mood::Cross],
        exact: "0.1234567890123456789012345".into(),
        price: 19.99,
        count: 3,
        whole: 5,
        local: "2013-01-01T10:00:00Z".parse().unwrap(),
        day: "2013-01-31".into(),
        code: "ab".into(),
        address: [127, 0, 0, 1].into(),
        document: r#"{"a": 1}"#.into(),
    };
    Rig::new().write(db.postgres().append("copied"), [row.clone()]).unwrap();
    Rig::new().write(db.postgres().upsert("upserted", ["id"]), [row.clone()]).unwrap();
    for table in ["copied", "upserted"] {
        assert_eq!(
            db.sql(&format!("TABLE {table}")),
            "00000000-0000-0000-0000-0000000000ff|calm|{cross}|0.1234567890123456789012345|19.99|3|5.00|\
             2013-01-01 10:00:00|2013-01-31|ab  |127.0.0.1|{\"a\": 1}"
        );
        assert_eq!(read::<Chosen>(db.postgres().table(table)).unwrap(), std::slice::from_ref(&row));
    }
}

#[test]
fn columns_follow_serde() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
    struct Inner {
        at: Timestamp,
        size: Option<u32>,
    }
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
    #[serde(rename_all = "camelCase")]
    struct Outer {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        user_name: Option<String>,
        #[serde(flatten)]
        inner: Inner,
    }
    let db = Database::new("");
    let rows = [Outer { user_name: None, inner: Inner { at: Timestamp::EPOCH, size: Some(3) } }];
    Rig::new().write(db.postgres().append("nested").create_table(), rows.clone()).unwrap();
    assert_eq!(db.sql(r#"SELECT "userName", at, size FROM nested"#), "~|1970-01-01 00:00:00+00|3");
    assert_eq!(read::<Outer>(db.postgres().table("nested")).unwrap(), rows);
    Rig::new().write(db.postgres().append("single").create_table(), [vec![1, 2]]).unwrap();
    assert_eq!(db.sql("SELECT value FROM single"), "{1,2}");
}

#[test]
fn times_at_the_ends_of_the_calendar_go_both_ways() {
    let db = Database::new(
        "CREATE TABLE given (value timestamptz); INSERT INTO given VALUES \
         ('0044-03-15 12:00Z BC'), ('0001-02-29 00:00Z BC'), ('0001-01-01 00:00Z'), \
         ('9999-12-31 23:59:59.999999Z'), ('12000-02-29 00:00Z')",
    );
    db.sql(&format!("ALTER DATABASE {} SET TimeZone = 'America/New_York'", db.name));
    let sql = "SELECT value, extract(epoch FROM value) * 1000000 FROM given";
    let rows = read::<(Timestamp, i64)>(db.postgres().query(sql)).unwrap();
    assert!(rows.iter().all(|(time, micros)| time.as_micros() == *micros), "{rows:?}");
    let times = rows.into_iter().map(|(time, _)| time);
    Rig::new().write(db.postgres().append("written").create_table(), times).unwrap();
    assert_eq!(db.sql("TABLE written"), db.sql("TABLE given"));
}
