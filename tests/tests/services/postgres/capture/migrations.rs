//! Changes that the log does not show, and the application's own transactions meanwhile.

use std::sync::Arc;

use penstock::ErrorKind::Query;
use penstock::connectors::postgres::Postgres;
use penstock::prelude::*;

use super::rig::{Followed, ITEMS};
use crate::postgres::database::eventually;
use crate::postgres::rig::{Item, fails};

const PARTITIONED: &str = "CREATE TABLE items (id bigint PRIMARY KEY, name text) PARTITION BY RANGE (id); \
    CREATE TABLE low PARTITION OF items FOR VALUES FROM (0) TO (10); CREATE TABLE high PARTITION OF items DEFAULT; \
    INSERT INTO items VALUES (1, 'a'), (2, 'b'), (11, 'c')";

/// Follows `items` on one server and `other` on another, and notes each count of their rows.
fn start_counting(
    db: &Followed,
    [first, second]: [&Postgres; 2],
    other: &str,
) -> penstock::Result<(penstock::StreamingQuery, Arc<std::sync::Mutex<Vec<i64>>>)> {
    let follow = |table| db.session.read_stream().source(table).load::<Item>();
    let counts = Arc::new(std::sync::Mutex::new(Vec::new()));
    let noted = counts.clone();
    let sink = foreach_batch(move |changes: Vec<Change<i64>>, _| {
        let entered = changes.iter().filter(|change| matches!(change, Change::Insert(_)));
        noted.lock().unwrap().extend(entered.map(Change::row));
        Ok(())
    });
    let query = stream_query! {
        from _item in follow(first.changes("items"))?.union(follow(second.changes(other))?);
        aggregate n = count();
        select n;
        into sink;
        mode Changes;
        checkpoint db.checkpoint.path();
    };
    Ok((query.start()?, counts))
}

#[test]
fn no_commit_has_a_dropped_partition_beside_what_its_transaction_wrote() {
    let db = Followed::new(&format!(
        "{PARTITIONED}; CREATE TABLE archive (id bigint PRIMARY KEY, name text)"
    ));
    let (query, counts) = start_counting(&db, [&db.postgres(); 2], "archive").unwrap();
    query.process_all_available().unwrap();
    db.sql("INSERT INTO archive VALUES (20, 'd')");
    query.process_all_available().unwrap();
    db.sql("BEGIN; INSERT INTO archive SELECT * FROM low; DROP TABLE low; COMMIT; INSERT INTO archive VALUES (21, 'e')");
    // A request to catch up would have the catalog read.
    eventually("the last row", || counts.lock().unwrap().last() == Some(&5));
    assert_eq!(*counts.lock().unwrap(), [3, 4, 5]);
}

#[test]
fn what_is_done_and_undone_while_the_query_is_stopped_is_noticed() {
    let publication = "DO $$ BEGIN EXECUTE format('ALTER PUBLICATION penstock_table_%s SET (publish = %L)', 'items'::regclass::oid";
    for (setup, migration) in [
        (
            &*format!("{ITEMS}, (2, 'b'), (3, 'c'); ALTER TABLE items REPLICA IDENTITY FULL"),
            "ALTER TABLE items DROP CONSTRAINT items_pkey; UPDATE items SET id = id + 1; ALTER TABLE items ADD PRIMARY KEY (id)",
        ),
        (
            PARTITIONED,
            "ALTER TABLE low SET UNLOGGED; INSERT INTO items VALUES (3, 'x'); ALTER TABLE low SET LOGGED",
        ),
        (
            ITEMS,
            &format!(
                "{publication}, 'insert'); END $$; DELETE FROM items; {publication}, 'insert, update, delete, truncate'); END $$"
            ),
        ),
        (
            "CREATE TYPE pair AS (x int); CREATE TABLE items (id bigint, name pair); \
             ALTER TABLE items REPLICA IDENTITY FULL; INSERT INTO items VALUES (1, '(1)'), (2, '(2)')",
            "ALTER TYPE pair ADD ATTRIBUTE y int; DELETE FROM items WHERE id = 1",
        ),
    ] {
        let db = Followed::new(setup);
        db.run();
        db.sql(migration);
        db.run();
    }
}

#[test]
fn a_copy_gives_way_to_a_transaction_that_locks_its_tables_in_another_order() {
    let db =
        Followed::new(&format!("{ITEMS}; CREATE TABLE other (id bigint PRIMARY KEY, name text)"));
    let migrate = || {
        db.sql(
            "BEGIN; TRUNCATE other; SELECT pg_sleep(1.3); TRUNCATE items; COMMIT; "
                .repeat(3)
                .as_str(),
        )
    };
    std::thread::scope(|scope| {
        // It panics if the server ends it for a deadlock.
        let application = scope.spawn(migrate);
        let (query, counts) = start_counting(&db, [&db.postgres(); 2], "other").unwrap();
        application.join().unwrap();
        query.process_all_available().unwrap();
        assert_eq!(counts.lock().unwrap().last(), Some(&0));
    });
}

#[test]
fn each_table_is_found_by_its_own_search_path_and_all_need_one_user() {
    let db = Followed::new(&format!(
        "{ITEMS}; CREATE SCHEMA second; SET search_path = second; {ITEMS}, (2, 'b')"
    ));
    let second = Postgres::new(&format!("{}?options=-csearch_path%3Dsecond", db.url())).unwrap();
    let (query, counts) = start_counting(&db, [&db.postgres(), &second], "items").unwrap();
    query.process_all_available().unwrap();
    query.stop().unwrap();
    assert_eq!(*counts.lock().unwrap(), [3]);

    db.sql(&format!("CREATE ROLE {} SUPERUSER LOGIN", db.name));
    let url = db.url().replace("postgres@", &format!("{}@", db.name));
    let other_user = Postgres::new(&format!("{url}?options=-csearch_path%3Dsecond")).unwrap();
    fails(start_counting(&db, [&db.postgres(), &other_user], "items"), Query, &["as one user"]);
}

#[test]
fn a_grant_of_columns_on_a_partitioned_table_needs_one_more() {
    let db = Followed::new(PARTITIONED);
    db.run();
    db.sql(&format!(
        "CREATE ROLE {0} REPLICATION LOGIN; GRANT SELECT (id, name) ON items TO {0}",
        db.name
    ));
    let reader = Postgres::new(&db.url().replace("postgres@", &format!("{}@", db.name))).unwrap();
    let grant = format!("GRANT SELECT (tableoid) ON public.items TO {}", db.name);
    fails(db.start_at(&reader), Query, &[&grant]);
    db.sql(&grant);
    db.check_after(
        &db.start_at(&reader).unwrap(),
        "TRUNCATE low; INSERT INTO items VALUES (3, 'x')",
    );
}

#[test]
fn dropping_the_last_slot_leaves_the_publication_of_a_query_that_is_starting() {
    for delay in (0..40).step_by(4) {
        let mut db = Followed::new(ITEMS);
        db.run();
        let old = db.slots("slot_name");
        db.checkpoint = tempfile::tempdir().unwrap();
        let query = db.start().unwrap();
        std::thread::sleep(millis(delay));
        db.postgres().drop_slot(&old).unwrap();
        query.process_all_available().unwrap();
        db.check_after(&query, "INSERT INTO items VALUES (2, 'b')");
    }
}
