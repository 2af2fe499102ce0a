//! Appends and upserts.

use penstock::prelude::*;
use penstock::storage::MemoryStore;

use super::database::{Database, eventually};
use super::rig::{IDS, Item, Rig, item, items, session};

#[test]
fn append_copies_rows_with_the_marker_and_goes_on_after_a_restart() {
    let db = Database::new(
        "CREATE TABLE items (serial serial, name text, id bigint, via text DEFAULT current_query())",
    );
    let (rig, sink) = (Rig::new(), db.postgres().append("items"));
    rig.write(sink.clone(), items(1..=2)).unwrap();
    let query = rig.start(sink).unwrap();
    rig.feed(&query, items([2, 3])).unwrap();
    assert_eq!(db.sql(IDS), "1,2,2,3");
    assert_eq!(
        db.sql("SELECT DISTINCT via FROM items"),
        r#"COPY "public"."items" ("id", "name") FROM STDIN"#
    );
    let marker = "SELECT query_id, target, run_id FROM penstock_markers";
    assert_eq!(db.sql(marker), format!("{}|items|{}", query.id(), query.run_id()));
    assert!(query.explain().contains("exactly once"), "{}", query.explain());
}

#[test]
fn a_batch_larger_than_a_statement_arrives_whole() {
    let db = Database::new("");
    let rows = || (0..70_000).map(|n| item(n % 40_000, &n.to_string()));
    Rig::new().write(db.postgres().append("log").create_table(), rows()).unwrap();
    Rig::new().write(db.postgres().upsert("last", ["id"]).create_table(), rows()).unwrap();
    let summary = "SELECT count(DISTINCT name), count(*), min(name::int) FROM";
    assert_eq!(db.sql(&format!("{summary} log")), "70000|70000|0");
    assert_eq!(db.sql(&format!("{summary} last")), "40000|40000|30000");
}

#[test]
fn update_mode_keeps_running_totals_under_each_trigger() {
    let (db, session) = (Database::new(""), Session::builder().workers(2).build().unwrap());
    for table in ["batches", "real_time"] {
        let input = MemoryStream::<String>::new();
        let words = session.read_stream().source(input.clone()).load().unwrap();
        let counts = stream_query! { from word in words; group by word; aggregate n = count(); select { word, n }; };
        let sink = db.postgres().upsert(table, ["word"]).create_table();
        let writer = counts
            .write_stream()
            .output_mode(Update)
            .sink(sink)
            .checkpoint_store(MemoryStore::new());
        let query = match table {
            "batches" => writer.start(),
            _ => writer.trigger(Trigger::real_time(millis(20))).start(),
        };
        let totals = || db.sql(&format!("SELECT * FROM {table} ORDER BY 1"));
        input.add(["a", "b", "a"].map(String::from));
        eventually("the first totals", || totals() == "a|2\nb|1");
        input.add(["c", "a", "a"].map(String::from));
        query.unwrap().process_all_available().unwrap();
        assert_eq!(totals(), "a|4\nb|1\nc|1");
    }
}

#[test]
fn the_last_row_of_a_key_wins_and_other_columns_are_kept() {
    let db = Database::new(
        "CREATE TABLE items (id bigint, name text, note text); \
         CREATE UNIQUE INDEX ON items (id) INCLUDE (note); INSERT INTO items VALUES (1, 'old', 'kept')",
    );
    let rows = [item(1, "z"), item(2, "b"), item(1, "a"), item(2, "y"), item(1, "m")];
    Rig::new().write(db.postgres().upsert("items", ["id"]), rows).unwrap();
    assert_eq!(db.sql("SELECT * FROM items ORDER BY id"), "1|m|kept\n2|y|~");
}

#[test]
fn keys_are_equal_as_the_server_stores_them() {
    let db = Database::new("CREATE TABLE prices (_1 numeric(5, 2) PRIMARY KEY, _2 int)");
    let rows = [("1.0", 1), ("1.00", 2), ("2", 3), ("02.0", 4), ("2.000", 5)];
    let rows = rows.map(|(price, n)| (price.to_owned(), n));
    Rig::new().write(db.postgres().upsert("prices", ["_1"]), rows).unwrap();
    assert_eq!(db.sql("SELECT * FROM prices ORDER BY 1"), "1.00|2\n2.00|5");
}

#[test]
fn a_table_of_key_columns_only_is_a_set() {
    let (db, rig) = (Database::new(""), Rig::new());
    let query = rig.start(db.postgres().upsert("items", ["name", "id"]).create_table()).unwrap();
    rig.feed(&query, items([1, 2, 1])).unwrap();
    rig.feed(&query, items([2, 3])).unwrap();
    assert_eq!(db.sql(IDS), "1,2,3");
}

#[test]
fn a_null_key_is_one_group() {
    let (db, rig) = (Database::new(""), Rig::<(Option<i32>, i32)>::new());
    let query = rig.start(db.postgres().upsert("groups", ["_1"]).create_table()).unwrap();
    rig.feed(&query, [(None, 1), (Some(7), 2), (None, 3)]).unwrap();
    rig.feed(&query, [(None, 4)]).unwrap();
    assert_eq!(db.sql("SELECT * FROM groups ORDER BY 1"), "7|2\n~|4");
}

#[test]
fn names_are_quoted_and_values_bound() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
    struct Odd {
        #[serde(rename = "Order \"id\"; --")]
        id: i32,
        select: String,
    }
    let db = Database::new(r#"CREATE SCHEMA "v1.2"; CREATE TABLE bystander ()"#);
    let rows = [Odd { id: 1, select: "'); DROP TABLE bystander; --".into() }];
    let (server, name) = (db.postgres(), r#""v1.2"."It's ""odd""""#);
    Rig::new()
        .write(server.upsert(name, ["Order \"id\"; --"]).create_table(), rows.clone())
        .unwrap();
    Rig::new().write(server.append("public.User Log").create_table(), rows.clone()).unwrap();
    for table in [name, r#""User Log""#] {
        let sql = format!(r#"SELECT "Order ""id""; --", "select" FROM {table}"#);
        assert_eq!(db.sql(&sql), "1|'); DROP TABLE bystander; --");
        assert_eq!(super::rig::read::<Odd>(server.table(table)).unwrap(), rows);
    }
    assert_eq!(
        db.sql(r#"SELECT count(*), to_regclass('bystander') FROM "v1.2".penstock_markers"#),
        "1|bystander"
    );
}

#[test]
fn two_outputs_of_one_query_write_a_partitioned_table() {
    let db = Database::new(
        "CREATE TABLE items (id bigint PRIMARY KEY, name text) PARTITION BY RANGE (id); \
         CREATE TABLE low PARTITION OF items FOR VALUES FROM (0) TO (10); \
         CREATE TABLE rest PARTITION OF items DEFAULT",
    );
    let (session, input) = (session(), MemoryStream::new());
    input.add(items([1, 2]));
    let rows = session.read_stream().source(input).load::<Item>().unwrap();
    let more = rows.clone().map(|row| item(row.id + 10, "y"));
    let writer = rows.write_stream().sink(db.postgres().append("items"));
    let writer = writer.also(more, Append, db.postgres().upsert("items", ["id"]));
    writer.checkpoint_store(MemoryStore::new()).start().unwrap().process_all_available().unwrap();
    assert_eq!(db.sql(IDS), "1,2,11,12");
    assert_eq!(db.sql("SELECT count(*) FROM penstock_markers"), "2");
}
