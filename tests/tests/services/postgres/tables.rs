//! Tables and queries as sources.

use std::sync::Once;

use penstock::ErrorKind::{Data, Query};
use penstock::prelude::*;
use penstock::storage::MemoryStore;

use super::database::{Database, eventually};
use super::rig::{ITEMS, Item, fails, item, read, session};

fn two_items() -> Database {
    Database::new(&format!("{ITEMS}; INSERT INTO items VALUES (1, 'one'), (2, 'two')"))
}

#[test]
fn a_stream_looks_rows_up_in_a_table() {
    let (db, session) = (two_items(), session());
    let (input, output) = (MemoryStream::<i64>::new(), MemorySink::new());
    let ids = session.read_stream().source(input.clone()).load().unwrap();
    let table = session.read().source(db.postgres().table("items")).load::<Item>().unwrap();
    let named = stream_query! { from id in ids; join i in table on id == i.id; select i.name; };
    let query = named.write_stream().sink(output.clone()).start().unwrap();
    input.add([2, 3, 1]);
    query.process_all_available().unwrap();
    assert_eq!(output.rows(), ["two", "one"]);
}

#[test]
fn a_query_gives_structs_by_name_and_tuples_in_order() {
    let server = two_items().postgres();
    let sql = "WITH all_ AS (TABLE items) SELECT upper(name) AS name, 0 AS x, id FROM all_ ORDER BY id DESC -- why";
    assert_eq!(read::<Item>(server.query(sql)).unwrap(), [item(2, "TWO"), item(1, "ONE")]);
    let sql = "SELECT count(*), sum(id), avg(id), DATE '1970-01-02', NULL::int FROM items;\n";
    let rows = read::<(u8, i64, f64, Timestamp, Option<i32>)>(server.query(sql)).unwrap();
    assert_eq!(rows, [(2, 3, 1.5, Timestamp::from_secs(86_400), None)]);
    assert_eq!(read::<i64>(server.query("SELECT id FROM items WHERE false")).unwrap(), [0; 0]);
}

#[test]
fn columns_that_are_not_needed_are_not_computed() {
    let db = Database::new(
        "CREATE VIEW items AS SELECT n AS id, (1 / (n - n))::text AS name, 1 / (n - n) AS other \
         FROM generate_series(1, 2) n",
    );
    let session = session();
    let table = session.read().source(db.postgres().table("items")).load::<Item>().unwrap();
    let all = table.clone();
    assert_eq!(stream_query! { from i in table; select i.id; }.collect().unwrap(), [1, 2]);
    fails(all.collect(), Data, &["division by zero"]);
}

#[test]
fn one_read_sees_one_snapshot_and_the_next_sees_the_next() {
    let db =
        Database::new("CREATE TABLE versions AS SELECT 1 AS value FROM generate_series(1, 30000)");
    let (session, changed) = (session(), Once::new());
    let table = session.read().source(db.postgres().table("versions")).load::<i32>().unwrap();
    let during = table.clone().map(move |version| {
        changed.call_once(|| {
            drop(db.sql("UPDATE versions SET value = 2; INSERT INTO versions VALUES (2)"))
        });
        version
    });
    assert!(during.collect().unwrap() == [1; 30_000]);
    assert!(table.collect().unwrap() == [2; 30_001]);
}

#[test]
fn as_a_stream_a_table_is_one_batch_for_ever() {
    let (db, session) = (two_items(), session());
    let (output, store) = (MemorySink::new(), MemoryStore::new());
    for _ in 0..2 {
        let rows =
            session.read_stream().source(db.postgres().table("items")).load::<Item>().unwrap();
        let query = rows
            .write_stream()
            .sink(output.clone())
            .checkpoint_store(store.clone())
            .start()
            .unwrap();
        query.process_all_available().unwrap();
        db.sql("INSERT INTO items VALUES (3, 'three')");
        query.process_all_available().unwrap();
        query.stop().unwrap();
        assert_eq!(output.rows(), [item(1, "one"), item(2, "two")]);
    }
}

#[test]
fn mistakes_are_named_with_their_place() {
    let db = two_items();
    let query = |sql| read::<Item>(db.postgres().query(sql));
    fails(
        read::<Item>(db.postgres().table("absent")),
        Query,
        &["cannot read absent at", "does not exist"],
    );
    fails(query("SELECT id FROM items"), Query, &["there is no column `name` among \"id\""]);
    fails(query("SELECT *, name FROM items"), Query, &["two columns are called `name`"]);
    fails(
        query("SELECT name AS id, name FROM items"),
        Query,
        &["`id` is text, and its field is i64"],
    );
    fails(
        query("SELECT id, nullif(name, 'two') AS name FROM items"),
        Data,
        &["row 2", "`name`: it is NULL"],
    );
    fails(
        query("SELECT 1.5 AS id, '' AS name"),
        Data,
        &["`id`: expected a whole number, found \"1.5\""],
    );
    fails(
        read::<u8>(db.postgres().query("SELECT 300 AS n")),
        Data,
        &["row 1", "`300`, expected u8"],
    );
    fails(
        read::<Vec<i32>>(db.postgres().query("SELECT '{{1},{2}}'::int[]")),
        Data,
        &["one dimension"],
    );
    fails(query("DELETE FROM items RETURNING *"), Query, &[]);
    fails(query("TABLE items; DELETE FROM items"), Query, &["multiple commands"]);
    assert_eq!(db.sql("SELECT count(*) FROM items"), "2");
}

#[test]
fn a_table_that_is_being_emptied_and_filled_anew_is_not_read_as_empty() {
    let db = two_items();
    let locks = "SELECT FROM pg_locks WHERE relation = 'items'::regclass";
    std::thread::scope(|scope| {
        scope.spawn(|| {
            db.sql(&format!(
                "TRUNCATE items; INSERT INTO items VALUES (3, 'three'); DO $$ BEGIN \
                 WHILE NOT EXISTS ({locks} AND NOT granted) LOOP PERFORM pg_sleep(0.01); END LOOP; END $$"
            ))
        });
        let is_locked = format!("SELECT EXISTS ({locks} AND mode = 'AccessExclusiveLock')");
        eventually("the table is locked", || db.sql(&is_locked) == "t");
        assert_eq!(read::<Item>(db.postgres().table("items")).unwrap(), [item(3, "three")]);
    });
}
