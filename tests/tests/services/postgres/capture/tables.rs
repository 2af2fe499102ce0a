//! What can be done to a table while it is followed.

use penstock::ErrorKind::{Data, Query};
use penstock::connector::BadRow;
use penstock::prelude::*;
use penstock::shape::Changing;
use penstock_tests::checks::assert_mentions;
use penstock_tests::every_type::EveryType;

use super::rig::{Followed, ITEMS};
use crate::postgres::rig::{Item, Rig, fails, read};

#[test]
fn a_column_that_the_record_needs_cannot_be_dropped_or_retyped_and_others_can() {
    for (change, says) in [
        ("DROP name", "`name`, which the record needs, has been dropped"),
        (
            "DROP name, ADD name text DEFAULT 'z'",
            "`name`, which the record needs, has been dropped",
        ),
        (
            "ALTER name TYPE varchar(9)",
            "`name`, which the record needs, was text, and is now character varying(9)",
        ),
        ("RENAME name TO title", "`name`, which the record needs, has been renamed to `title`"),
    ] {
        let db = Followed::new(ITEMS);
        let query = db.start().unwrap();
        db.check_after(
            &query,
            "ALTER TABLE items ADD x int DEFAULT random(); INSERT INTO items VALUES (2, 'b')",
        );
        db.check_after(
            &query,
            "ALTER TABLE items ALTER x TYPE text; UPDATE items SET name = 'c' WHERE id = 1",
        );
        db.check_after(&query, "ALTER TABLE items DROP x; DELETE FROM items WHERE id = 2");
        db.sql(&format!("ALTER TABLE items {change}"));
        fails(query.process_all_available(), Query, &["items", says]);
        fails(db.start(), Query, &[says]);
    }
}

#[test]
fn what_changes_rows_without_telling_the_log_is_copied() {
    let db = Followed::new(
        "CREATE TYPE word AS ENUM ('a', 'b'); CREATE TABLE items (id bigint PRIMARY KEY, name word, code int NOT NULL UNIQUE); \
         INSERT INTO items VALUES (1, 'a', 10), (2, 'b', 20)",
    );
    let query = db.start().unwrap();
    for sql in [
        "SELECT",
        "ALTER TYPE word RENAME VALUE 'a' TO 'c'",
        "ALTER TABLE items ALTER id TYPE bigint USING id + 100",
        "ALTER TABLE items REPLICA IDENTITY USING INDEX items_code_key; UPDATE items SET id = id + 1000",
        "UPDATE items SET code = code + 1; ALTER TABLE items REPLICA IDENTITY FULL, DROP CONSTRAINT items_pkey",
        "UPDATE items SET name = 'b'",
        "VACUUM FULL items",
        "DELETE FROM items WHERE code = 11",
    ] {
        db.check_after(&query, sql);
    }
    db.sql("DROP TABLE items");
    fails(query.process_all_available(), Query, &["items", "no such table"]);
    db.sql(ITEMS);
    fails(db.start(), Query, &["not the table that the checkpoint has followed"]);
}

#[test]
fn partitions_come_and_go_for_a_user_who_may_only_read_their_table() {
    let db = Followed::new(
        "CREATE TABLE items (id bigint PRIMARY KEY, name char(3)) PARTITION BY RANGE (id); \
         CREATE ROLE follows_parts LOGIN REPLICATION; GRANT SELECT ON items TO follows_parts",
    );
    let server =
        penstock::connectors::postgres::Postgres::new(&db.url_as("follows_parts")).unwrap();
    let message = fails(db.start_at(&server), Query, &["Have its owner run: "]);
    db.sql(message.split_once("run: ").unwrap().1);
    let query = db.start_at(&server).unwrap();
    for sql in [
        "SELECT",
        "CREATE TABLE low PARTITION OF items FOR VALUES FROM (0) TO (10); INSERT INTO items VALUES (1, 'a'), (2, 'b')",
        "CREATE TABLE high (x int, name char(3), id bigint PRIMARY KEY); ALTER TABLE high DROP x; \
         INSERT INTO high VALUES ('c', 11); ALTER TABLE items ATTACH PARTITION high FOR VALUES FROM (10) TO (20)",
        "UPDATE items SET id = 12 WHERE id = 1; UPDATE items SET name = 'd' WHERE id = 11",
        "TRUNCATE low",
        "ALTER TABLE items DETACH PARTITION high; UPDATE high SET name = 'e'; \
         ALTER TABLE items ATTACH PARTITION high FOR VALUES FROM (10) TO (20); INSERT INTO items VALUES (3, 'f')",
        "CREATE TABLE brief PARTITION OF items DEFAULT; INSERT INTO items VALUES (99, 'g'); DROP TABLE brief",
        "DROP TABLE high",
        "TRUNCATE items; INSERT INTO items VALUES (4, 'h')",
    ] {
        db.check_after(&query, sql);
    }
}

#[test]
fn every_type_is_read_from_the_copy_and_from_the_log_as_from_a_table() -> Result<(), BoxError> {
    let (db, mut random) = (Followed::new(""), fastrand::Rng::with_seed(5));
    let (rig, view) = (Rig::new(), View::new(|row: &EveryType| row.id));
    let writer = rig.start(db.postgres().upsert("all", ["id"]).create_table())?;
    rig.feed(&writer, (0..100).map(|id| EveryType::random(id, &mut random)))?;
    db.sql(&format!(
        "ALTER DATABASE {0} SET DateStyle = German; ALTER DATABASE {0} SET TimeZone = 'Asia/Kolkata'; \
         ALTER DATABASE {0} SET bytea_output = escape; ALTER DATABASE {0} SET extra_float_digits = -3",
        db.name
    ));
    let rows = db.session.read_stream().source(db.postgres().changes("all")).load::<EveryType>()?;
    let follower = rows.write_stream().output_mode(Changes).sink(view.clone());
    let query = follower.checkpoint_location(db.checkpoint.path()).start()?;
    query.process_all_available()?;
    rig.feed(&writer, (50..150).map(|id| EveryType::random(id, &mut random)))?;
    query.process_all_available()?;
    let expected = read::<EveryType>(db.postgres().table("all"))?;
    assert_eq!((view.len(), expected.len()), (150, 150));
    expected.iter().for_each(|row| {
        assert_eq!(format!("{:?}", view.get(&row.id).unwrap()), format!("{row:?}"))
    });
    Ok(())
}

#[test]
fn text_with_the_marks_of_copy_is_the_same_key_in_the_log() {
    let db = Followed::new(
        r"CREATE TABLE items (id bigint, name text PRIMARY KEY);
          INSERT INTO items VALUES (1, E'a\tb\\n\b\f\r' || chr(11)), (2, '\N'), (3, ''), (4, 'é\')",
    );
    let query = db.start().unwrap();
    db.check_after(&query, "SELECT");
    db.check_after(&query, "UPDATE items SET id = id + 10");
}

#[test]
fn a_row_that_its_type_cannot_hold_is_a_bad_row_and_still_replaces_the_one_before()
-> Result<(), BoxError> {
    let (db, letters) = (Followed::new(ITEMS), MemorySink::<BadRow>::new());
    let query = db.start()?;
    db.check_after(&query, "SELECT");
    db.sql("UPDATE items SET name = NULL");
    fails(query.process_all_available(), Data, &["items at", "field `name`: it is NULL"]);

    let items = db.session.read_stream().source(db.postgres().changes("items")).load::<Item>()?;
    let writer = items.write_stream().output_mode(Changes).sink(db.view.clone());
    let query =
        writer.dead_letters(letters.clone()).checkpoint_location(db.checkpoint.path()).start()?;
    query.process_all_available()?;
    assert!(db.view.is_empty());
    db.check_after(&query, "UPDATE items SET name = 'b'");
    assert_eq!(
        Vec::from_iter(letters.rows().into_iter().map(|row| row.text.unwrap())),
        ["1, NULL"]
    );
    Ok(())
}

#[test]
fn a_table_that_is_added_to_a_query_shares_its_slot() -> Result<(), BoxError> {
    let db = Followed::new(&format!("{ITEMS}; CREATE TABLE more (LIKE items INCLUDING ALL)"));
    db.run();
    db.sql("INSERT INTO items VALUES (2, 'b'); INSERT INTO more VALUES (7, 'x')");
    let other_url = db.url().replace("127.0.0.1", "localhost") + "?hostaddr=127.0.0.1";
    let other = penstock::connectors::postgres::Postgres::new(&other_url)?;
    let load = |table| db.session.read_stream().source(table).load::<Item>();
    let more = View::new(|item: &Item| item.id);
    let writer = load(db.postgres().changes("items"))?
        .write_stream()
        .output_mode(Changes)
        .sink(db.view.clone());
    let writer = writer.also(load(other.changes("more"))?, Changes, more.clone());
    let query = writer.checkpoint_location(db.checkpoint.path()).start()?;
    db.check_after(&query, "INSERT INTO items VALUES (3, 'c'); INSERT INTO more VALUES (8, 'y')");
    assert_eq!((more.len(), db.slots("count(*)")), (2, "1".to_owned()));
    Ok(())
}

#[test]
fn a_name_is_that_of_the_source_and_of_its_copy_of_the_table() {
    let db = Followed::new(ITEMS);
    db.run();
    type Items = Dataset<Item, Stream<Untimed, Unbounded, Changing>>;
    let start = |label: fn(Items) -> Items| {
        let items = db.session.read_stream().source(db.postgres().changes("items")).load::<Item>();
        let writer = label(items?).write_stream().output_mode(Changes).sink(db.view.clone());
        writer.checkpoint_location(db.checkpoint.path()).start()
    };
    let named = start(|items| items.name("stock")).unwrap();
    db.check_after(&named, "INSERT INTO items VALUES (2, 'b')");
    named.stop().unwrap();
    let saved = penstock::inspect::Checkpoint::open(&db.session, db.checkpoint.path()).unwrap();
    let names = Vec::from_iter(saved.steps().unwrap().into_iter().map(|step| step.name));
    assert_mentions(format!("{names:?}"), &["\"stock\"", "\"stock-table\""]);

    let refusal = start(|items| items.name("goods")).unwrap_err();
    assert_mentions(refusal, &["no step claims the state of `stock`"]);
    let renamed = start(|items| items.name("goods").was("stock")).unwrap();
    db.check_after(&renamed, "DELETE FROM items WHERE id = 1");
}
