//! Rows arrive as they are, and the last of a key wins.

use penstock::ErrorKind::Query;
use penstock::prelude::*;
use penstock::storage::MemoryStore;
use penstock::{Row, Value};

use super::database::Database;
use super::relay::{Break, Relay};
use super::rig::{Rig, fails, item, read};
use crate::inputs::{Payment, Setting, one_payment, three_settings};

fn upsert<T: Record>(files: Files, db: &Database, table: &str, key: &str) {
    let session = Session::builder().workers(2).build().unwrap();
    let rows = session.read_stream().source(files).load::<T>().unwrap();
    let writer = rows.write_stream().sink(db.postgres().upsert(table, [key]).create_table());
    let writer = writer.checkpoint_store(MemoryStore::new()).trigger(Trigger::available_now());
    writer.start().unwrap().await_termination().unwrap();
}

#[test]
fn the_last_file_to_set_a_key_wins() {
    let (db, input) = (Database::new(""), three_settings());
    // Which worker reads a file differs from run to run.
    for table in ["a", "b", "c", "d", "e"] {
        upsert::<Setting>(Files::csv(input.path()), &db, table, "k");
        assert_eq!(db.sql(&format!("TABLE {table}")), "1|third");
    }
}

#[test]
fn the_last_row_of_a_key_wins_over_statements_halves_and_attempts() {
    let db = Database::new("CREATE TABLE items (id bigint PRIMARY KEY, name varchar(5))");
    let (rig, relay) = (Rig::new(), Relay::new(&db));
    let query = rig.start(relay.postgres().upsert("items", ["id"]).quarantine("rejects")).unwrap();
    // A statement holds 32,768 rows. Key 3 ends in the first, and key 2 with a rejected row.
    let rows = (0..33_000).map(|n| item(if n == 9 { 3 } else { n % 3 }, &n.to_string()));
    relay.arm("COMMIT\0", Break::Before);
    rig.feed(&query, rows.chain([item(2, "too long"), item(0, "last")])).unwrap();
    relay.await_break();
    assert_eq!(db.sql("TABLE items ORDER BY id"), "0|last\n1|32998\n2|32999\n3|9");
    assert_eq!(db.sql("SELECT data ->> 'name' FROM rejects"), "too long");
}

#[test]
fn a_row_is_converted_once_whatever_its_serde_attributes() {
    let (db, input) = (Database::new(""), one_payment());
    upsert::<Payment>(Files::json(input.path()), &db, "payments", "amount");
    assert_eq!(db.sql("SELECT amount, weight FROM payments"), "700|3");
}

#[test]
fn a_column_that_the_record_would_not_read_is_refused() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
    struct Parcel {
        #[serde(rename(deserialize = "w"), alias = "weight")]
        weight: Option<i64>,
    }
    let db = Database::new("CREATE TABLE t AS SELECT 7 AS amount, 3 AS weight");
    let says = ["the column `weight`", "alias = \"weight\""];
    fails(read::<Payment>(db.postgres().table("t")), Query, &says);
    assert_eq!(read::<Parcel>(db.postgres().table("t")).unwrap(), [Parcel { weight: Some(3) }]);
}

#[test]
fn a_column_that_a_row_leaves_out_does_not_depend_on_the_rest_of_its_batch() {
    let db = Database::new(
        "CREATE TABLE last (id int PRIMARY KEY, a int DEFAULT 9, b int); \
         CREATE TABLE log (id int, a int DEFAULT 9, b int)",
    );
    let row = |fields: &[(&str, i64)]| -> Row {
        fields.iter().map(|(name, n)| (*name, Value::Int((*n).into()))).collect()
    };
    let rows = [
        row(&[("id", 1), ("a", 1), ("b", 1)]),
        row(&[("id", 2)]),
        row(&[("id", 1), ("b", 2)]),
        row(&[("id", 1), ("a", 3)]),
    ];
    Rig::new().write(db.postgres().upsert("last", ["id"]), rows.clone()).unwrap();
    assert_eq!(db.sql("TABLE last ORDER BY id"), "1|3|2\n2|9|~");
    Rig::new().write(db.postgres().append("log"), rows).unwrap();
    assert_eq!(db.sql("TABLE log"), "1|1|1\n2|9|~\n1|9|2\n1|3|~");
}
