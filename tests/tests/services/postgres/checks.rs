//! What is refused when a query starts.

use penstock::ErrorKind::Query;
use penstock::prelude::*;

use super::database::Database;
use super::rig::{IDS, ITEMS, Item, Rig, fails, items};

#[test]
fn a_table_that_cannot_take_the_rows_is_refused_and_nothing_is_created() {
    let db = Database::new(
        "CREATE TABLE narrow (id bigint); CREATE TABLE typed (id boolean, name int); \
         CREATE TABLE wide (id bigint, name text, owner text NOT NULL); \
         CREATE TABLE made (id bigint GENERATED ALWAYS AS IDENTITY, name text); \
         CREATE UNLOGGED TABLE fleeting (id bigint, name text); CREATE VIEW seen AS TABLE wide",
    );
    let cases: [(&str, &[&str]); 9] = [
        ("absent", &["there is no table \"absent\"", "create_table()"]),
        ("narrow", &["there is no column `name` among \"id\""]),
        ("typed", &["`id` is boolean, and its field is i64", "`name` is integer"]),
        ("wide", &["`owner` is NOT NULL"]),
        ("made", &["`id` is generated"]),
        ("fleeting", &["is unlogged"]),
        ("seen", &["is not an ordinary or a partitioned table"]),
        ("a.b.c", &["`a.b.c` is not a table's name"]),
        (&"n".repeat(64), &["1 to 63 bytes"]),
    ];
    for (table, parts) in cases {
        fails(Rig::<Item>::new().start(db.postgres().append(table)), Query, parts);
    }
    let nowhere = db.postgres().append("nowhere.items").create_table();
    fails(Rig::<Item>::new().start(nowhere), Query, &["schema \"nowhere\" does not exist"]);
    let quarantined = db.postgres().append("items").create_table().quarantine("narrow");
    fails(Rig::<Item>::new().start(quarantined), Query, &["the quarantine", "query_id"]);
    assert_eq!(db.sql("SELECT to_regclass('penstock_markers'), to_regclass('items')"), "~|~");
}

#[test]
fn conversions_that_would_lose_something_are_refused() {
    #[derive(Clone, Serialize, Deserialize, Record)]
    enum Size {
        Small,
        Large,
    }
    let db = Database::new(
        "CREATE TYPE size AS ENUM ('Small'); CREATE TABLE t (_1 int, _2 date, _3 size, _4 int[])",
    );
    let started =
        Rig::<(f64, Timestamp, Size, Vec<String>)>::new().start(db.postgres().append("t"));
    fails(
        started,
        Query,
        &["`_1` is integer", "`_2` is date", "`_3` is size (Small)", "`_4` is integer[]"],
    );
}

#[test]
fn an_upsert_needs_a_unique_index_on_exactly_its_key() {
    let db = Database::new(
        "CREATE TABLE items (id bigint, name text, UNIQUE (id, name), UNIQUE (id) DEFERRABLE); \
         CREATE INDEX ON items (id); CREATE UNIQUE INDEX ON items (id) WHERE id > 0; \
         CREATE UNIQUE INDEX ON items (id, lower(name)); CREATE TABLE plain (id bigint, name text)",
    );
    let start = |table, key: &[&str]| {
        Rig::<Item>::new().start(db.postgres().upsert(table, key.iter().copied()))
    };
    fails(start("items", &["id"]), Query, &["no unique index on exactly the key"]);
    fails(start("items", &[]), Query, &["at least one key column"]);
    fails(start("items", &["id", "id"]), Query, &["names `id` twice"]);
    fails(start("items", &["key"]), Query, &["the key `key` is not among the fields"]);
    start("items", &["name", "id"]).unwrap();
    let message = fails(start("plain", &["id"]), Query, &["CREATE UNIQUE INDEX"]);
    db.sql(message.rsplit('`').nth(1).unwrap());
    start("plain", &["id"]).unwrap();
}

#[test]
fn a_key_that_can_be_null_needs_an_index_under_which_nulls_are_equal() {
    let db = Database::new("CREATE TABLE t (_1 int UNIQUE, _2 int)");
    let (rig, sink) = (Rig::<(Option<i32>, i32)>::new(), db.postgres().upsert("t", ["_1"]));
    let message =
        fails(rig.start(sink.clone()), Query, &["`_1` can be NULL", "NULLS NOT DISTINCT"]);
    db.sql(message.rsplit('`').nth(1).unwrap());
    rig.write(sink, [(None, 1), (None, 2)]).unwrap();
    assert_eq!(db.sql("TABLE t"), "~|2");
}

#[test]
fn privileges_are_checked_and_the_documented_ones_are_enough() {
    let db = Database::new(&format!("{ITEMS}; CREATE UNIQUE INDEX ON items (id)"));
    let user = &db.name;
    db.sql(&format!("CREATE ROLE {user} LOGIN"));
    let server = penstock::connectors::postgres::Postgres::new(&db.url_as(user)).unwrap();
    let rig = Rig::new();
    fails(rig.start(server.append("items")), Query, &["no INSERT privilege"]);
    db.sql(&format!("GRANT INSERT ON items TO {user}"));
    fails(rig.start(server.upsert("items", ["id"])), Query, &["permission denied for table items"]);
    fails(rig.start(server.append("items")), Query, &["cannot create", "penstock_markers"]);

    let manual = include_str!("../../../../docs/postgres.md");
    let markers = manual.split("```sql").nth(1).and_then(|rest| rest.split("```").next()).unwrap();
    db.sql(&markers.replace("TO app", &format!("TO {user}")));
    rig.write(server.append("items"), items([1])).unwrap();
    assert_eq!(db.sql(IDS), "1");

    db.sql("ALTER TABLE items ENABLE ROW LEVEL SECURITY");
    fails(rig.start(server.append("items")), Query, &["row-level security"]);
}

#[test]
fn a_server_that_takes_no_writes_is_an_error_at_once() {
    let db = Database::new(ITEMS);
    db.sql(&format!("ALTER DATABASE {} SET default_transaction_read_only = on", db.name));
    let started = Rig::<Item>::new().start(db.postgres().append("items"));
    fails(started, penstock::ErrorKind::Io, &["is read-only"]);
}

const PARTITIONED: &str = "CREATE TABLE items (id bigint, name text) PARTITION BY RANGE (id); \
     CREATE TABLE low PARTITION OF items FOR VALUES FROM (0) TO (100) PARTITION BY RANGE (id); \
     CREATE TABLE lowest PARTITION OF low FOR VALUES FROM (0) TO (10)";

#[test]
fn a_partition_that_a_crash_would_empty_is_refused_at_any_depth() {
    let (db, rig) = (Database::new(PARTITIONED), Rig::new());
    let (sink, bounds) = (db.postgres().append("items"), "FOR VALUES FROM (10) TO (20)");
    db.sql(&format!("CREATE UNLOGGED TABLE fleeting PARTITION OF low {bounds}"));
    fails(rig.start(sink.clone()), Query, &["partition fleeting", "is unlogged"]);
    db.sql(&format!(
        "DROP TABLE fleeting; CREATE FOREIGN DATA WRAPPER nothing; \
         CREATE SERVER nowhere FOREIGN DATA WRAPPER nothing; \
         CREATE FOREIGN TABLE distant PARTITION OF low {bounds} SERVER nowhere"
    ));
    fails(rig.start(sink.clone()), Query, &["partition distant", "is a foreign table"]);
    db.sql("DROP FOREIGN TABLE distant");
    rig.write(sink, items([1])).unwrap();
}

#[test]
fn an_unlogged_partition_that_is_added_later_gets_no_row() {
    let (db, rig) = (Database::new(PARTITIONED), Rig::new());
    let query = rig.start(db.postgres().append("items")).unwrap();
    db.sql("CREATE UNLOGGED TABLE fleeting PARTITION OF items DEFAULT");
    fails(rig.feed(&query, items([1, 500])), Query, &["partition fleeting", "is unlogged"]);
    assert_eq!(db.sql(IDS), "~");
    db.sql("ALTER TABLE fleeting SET LOGGED");
    rig.write(db.postgres().append("items"), []).unwrap();
    assert_eq!(db.sql(IDS), "1,500");
}

#[test]
fn the_markers_and_the_quarantine_must_be_logged_too() {
    let (db, rig) = (Database::new(ITEMS), Rig::new());
    let sink = db.postgres().append("items").quarantine("rejects");
    rig.write(sink.clone(), items([1])).unwrap();
    for table in ["penstock_markers", "rejects"] {
        db.sql(&format!("ALTER TABLE {table} SET UNLOGGED"));
        fails(rig.start(sink.clone()), Query, &[table, "is unlogged"]);
        db.sql(&format!("ALTER TABLE {table} SET LOGGED"));
    }
}
