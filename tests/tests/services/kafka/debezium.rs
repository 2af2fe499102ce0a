//! Records that Debezium's Postgres connector has made of `tests/debezium/*.sql`.

use std::io::Read;

use chrono::{DateTime, NaiveDate, NaiveDateTime, Utc};
use penstock::connectors::kafka::Debezium;
use penstock::prelude::*;
use penstock::storage::{LocalStore, MemoryStore, Store};
use penstock::{ErrorKind, Result};
use penstock_tests::checks::assert_mentions;
use penstock_tests::golden::{copy, missing, samples};
use rust_decimal::Decimal;
use serde_json::{Value, json};
use uuid::Uuid;

use super::golden::copy_for;
use super::rig::{Topic, assert_error};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
#[serde(rename_all = "lowercase")]
enum Mood {
    Calm,
    Busy,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, Record)]
struct Thing {
    id: i64,
    name: String,
    body: Option<String>,
    price: Option<Decimal>,
    ratio: Option<Decimal>,
    weight: Option<f64>,
    sold: Option<bool>,
    at: Option<DateTime<Utc>>,
    local: Option<NaiveDateTime>,
    coarse: Option<Timestamp>,
    day: Option<NaiveDate>,
    tag: Option<Uuid>,
    doc: Option<Value>,
    blob: Option<Vec<u8>>,
    counts: Option<Vec<i32>>,
    words: Option<Vec<String>>,
    prices: Option<Vec<f64>>,
    mood: Option<Mood>,
    added: Option<i32>,
}

#[derive(Clone, Serialize, Deserialize, Record)]
struct Visit {
    page: String,
    seconds: Option<i64>,
}

/// The keys and values of one table's records.
fn captured(file: &str, table: &str) -> Vec<[Option<String>; 2]> {
    let path = format!("{}/data/debezium/{file}.tsv.gz", env!("CARGO_MANIFEST_DIR"));
    let mut text = String::new();
    flate2::read::GzDecoder::new(std::fs::File::open(path).unwrap())
        .read_to_string(&mut text)
        .unwrap();
    let lines = text.lines().map(|line| Vec::from_iter(line.split('\t')));
    let part = |text: &str| (text != "null").then(|| text.to_owned());
    lines
        .filter(|line| line[0].ends_with(table))
        .map(|line| [part(line[1]), part(line[2])])
        .collect()
}

/// Sends each record to the partition of its key.
fn send(topic: &Topic, partitions: u32, records: &[[Option<String>; 2]]) {
    topic.send(records.iter().map(|[key, value]| {
        let sum: u32 = key.iter().flat_map(|key| key.bytes()).map(u32::from).sum();
        let mut record = topic.record((sum % partitions) as i32);
        (record.key, record.payload) =
            (key.as_deref().map(str::as_bytes), value.as_deref().map(str::as_bytes));
        record
    }));
}

fn things(source: Debezium, store: impl Store, workers: usize) -> Result<Vec<Thing>> {
    let (session, view) =
        (Session::builder().workers(workers).build()?, View::new(|it: &Thing| it.id));
    let writer = session.read_stream().source(source).load::<Thing>()?.write_stream();
    let writer = writer.output_mode(Changes).sink(view.clone()).checkpoint_store(store);
    writer.trigger(Trigger::available_now()).start()?.await_termination()?;
    let mut rows = view.rows();
    rows.sort_by_key(|thing| thing.id);
    Ok(rows)
}

fn expected_things() -> Result<Vec<Thing>, BoxError> {
    let thing = |id, name: &str| Thing { id, name: name.to_owned(), ..Thing::default() };
    let plain = Thing {
        body: Some(r#"a "b" \ é"#.into()),
        price: Some("13.30".parse()?),
        ratio: Some("0.125".parse()?),
        weight: Some(1.5),
        sold: Some(true),
        at: Some("2024-02-29T10:00:00.123456Z".parse()?),
        local: Some("2024-02-29T12:00:00.123456".parse()?),
        coarse: Some("2024-02-29T12:00:00.123Z".parse()?),
        day: Some("2024-02-29".parse()?),
        tag: Some("67e55044-10b1-426f-9247-bb680e5fe0c8".parse()?),
        doc: Some(json!({"a": [1, null]})),
        blob: Some(vec![0, 255, 16]),
        counts: Some(vec![1, 2]),
        words: Some(vec!["x".into(), "y z".into()]),
        prices: Some(vec![1.5, -2.0]),
        mood: Some(Mood::Calm),
        added: Some(1),
        ..thing(1, "plain")
    };
    let old = Thing {
        body: Some(String::new()),
        price: Some("-9999999999.99".parse()?),
        ratio: Some("-123456789012345678.901".parse()?),
        weight: Some(f64::NAN),
        sold: Some(false),
        at: Some("1969-07-20T20:17:40Z".parse()?),
        local: Some("1969-07-20T20:17:40".parse()?),
        coarse: Some("1975-01-01T00:00:00Z".parse()?),
        day: Some("1900-01-01".parse()?),
        doc: Some(json!("text")),
        blob: Some(Vec::new()),
        counts: Some(Vec::new()),
        words: Some(Vec::new()),
        prices: Some(Vec::new()),
        mood: Some(Mood::Busy),
        ..thing(2, "old")
    };
    let large = Thing {
        body: Some("x".repeat(3000)),
        price: Some("0.00".parse()?),
        doc: Some(json!({"x": "y".repeat(3000)})),
        blob: Some(vec![b'z'; 3000]),
        counts: Some(vec![7; 800]),
        words: Some(vec!["word".into(); 400]),
        ..thing(5, "still large")
    };
    Ok(vec![
        plain,
        old,
        large,
        Thing { local: Some("9999-12-31T00:00:00".parse()?), ..thing(30, "NA") },
    ])
}

#[test]
fn every_type_and_change_is_read_with_and_without_schemas_through_restarts() -> Result<(), BoxError>
{
    for file in ["with_schemas", "without_schemas"] {
        let (topic, store, mut rows) = (Topic::new("things", 3), MemoryStore::new(), Vec::new());
        let source = || match topic.source().debezium() {
            source if file == "with_schemas" => source,
            source => {
                source.decimal("price", 2).decimal("prices", 1).micros("local").millis("coarse")
            }
        };
        for (run, records) in captured(file, "things").chunks(5).enumerate() {
            send(&topic, 3, records);
            rows = things(source(), store.clone(), 1 + run)?;
        }
        assert_eq!(format!("{rows:#?}"), format!("{:#?}", expected_things()?), "{file}");
    }
    Ok(())
}

#[test]
fn what_only_the_schema_could_tell_is_a_bad_row() {
    let (topic, records) = (Topic::new("things", 1), captured("without_schemas", "things"));
    let read = |source| things(source, MemoryStore::new(), 1);
    let source = || topic.source().debezium().decimal("prices", 1);
    send(&topic, 1, &records[..1]);
    assert_error(read(source()), ErrorKind::Data, &["field `price`", "decimal.handling.mode"]);
    assert_error(
        read(source().decimal("price", 2)),
        ErrorKind::Data,
        &["field `coarse`", "millis"],
    );
    assert_error(read(source().millis("coerce")), ErrorKind::Query, &["no field `coerce`"]);

    let source = || source().decimal("price", 2).millis("coarse");
    send(&topic, 1, &records[5..6]);
    assert_error(read(source()), ErrorKind::Data, &["offset 1", "leaves out a large value"]);
    topic.add(0, [json!({"id": 1})]);
    assert_error(read(source()), ErrorKind::Data, &["offset 2", "not Debezium's JSON envelope"]);
}

#[test]
fn a_table_without_a_key_counts_its_rows_and_is_truncated_only_in_one_partition()
-> Result<(), BoxError> {
    for partitions in [1, 2] {
        let (topic, session) =
            (Topic::new("visits", partitions), Session::builder().workers(3).build()?);
        send(&topic, 1, &captured("with_schemas", "visits"));
        let pages = View::new(|(page, ..): &(String, i64, i64)| page.clone());
        let query = stream_query! {
            from v in session.read_stream().source(topic.source().debezium()).load::<Visit>()?;
            group by v.page;
            aggregate n = count(), seconds = sum(v.seconds.unwrap_or(-1));
            select (page, n, seconds);
            into pages.clone(); mode Changes; trigger real_time(millis(20));
        };
        let outcome = query.start()?.process_all_available();
        if partitions == 2 {
            assert_error(outcome, ErrorKind::Data, &["TRUNCATE", "one partition"]);
            continue;
        }
        let mut rows = pages.rows();
        rows.sort();
        assert_eq!(
            rows,
            [("/a".into(), 2, 10), ("/b".into(), 1, 9), ("/end".into(), 1, 0)],
            "{outcome:?}"
        );
    }
    Ok(())
}

/// How many of the records the sample has read.
const GOLDEN_RECORDS: usize = 5;

#[test]
fn golden_offsets_and_rows_resume() -> Result<(), BoxError> {
    let topic = Topic::named("golden-things".into(), 3);
    send(&topic, 3, &captured("with_schemas", "things"));
    for sample in samples("debezium", 2) {
        let unchanged = tempfile::tempdir()?;
        copy(&sample, unchanged.path());
        let refused = things(topic.source().debezium(), LocalStore::new(unchanged.path()), 3);
        assert_mentions(refused.unwrap_err(), &["accept_new_topic"]);

        let checkpoint = copy_for(&["golden-things"], &sample);
        let rows = things(topic.source().debezium(), LocalStore::new(checkpoint.path()), 3)?;
        assert_eq!(format!("{rows:#?}"), format!("{:#?}", expected_things()?));
    }
    topic.delete();
    Ok(())
}

#[test]
#[ignore = "it writes to the repository"]
fn write_missing_golden_things() -> Result<(), BoxError> {
    if let Some(sample) = missing("debezium") {
        let (topic, checkpoint) = (Topic::named("golden-things".into(), 3), tempfile::tempdir()?);
        send(&topic, 3, &captured("with_schemas", "things")[..GOLDEN_RECORDS]);
        assert!(
            !things(topic.source().debezium(), LocalStore::new(checkpoint.path()), 2)?.is_empty()
        );
        copy(checkpoint.path(), &sample);
        topic.delete();
    }
    Ok(())
}
