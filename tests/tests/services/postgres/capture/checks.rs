//! What `start()` refuses, and how it connects.

use penstock::ErrorKind::Query;
use penstock::connectors::postgres::Postgres;
use penstock::prelude::*;

use super::rig::{Followed, ITEMS};
use crate::postgres::connections::add_rule;
use crate::postgres::rig::{Item, fails};
use crate::servers::{outage, setting};

#[test]
fn a_table_that_cannot_be_followed_is_refused_and_left_as_it_is() {
    let db = Followed::new("");
    let columns = "(id bigint PRIMARY KEY, name text)";
    for (setup, says) in [
        ("CREATE TABLE other ()".to_owned(), "there is no such table"),
        (
            "CREATE TABLE items (id bigint, name text)".into(),
            "ALTER TABLE items REPLICA IDENTITY FULL",
        ),
        (
            "CREATE TABLE items (id bigint PRIMARY KEY DEFERRABLE, name text)".into(),
            "not deferrable",
        ),
        (
            format!("CREATE TABLE items {columns}; ALTER TABLE items REPLICA IDENTITY NOTHING"),
            "no replica identity",
        ),
        (format!("CREATE UNLOGGED TABLE items {columns}"), "ALTER TABLE items SET LOGGED"),
        (
            format!("CREATE TABLE items {columns}; CREATE TABLE child () INHERITS (items)"),
            "inherit",
        ),
        (
            "CREATE TABLE items (id bigint, name text) PARTITION BY LIST (id)".into(),
            "ADD PRIMARY KEY",
        ),
        (
            format!(
                "CREATE TABLE items {columns} PARTITION BY LIST (id); CREATE TABLE part PARTITION OF items DEFAULT; \
                 ALTER TABLE part REPLICA IDENTITY NOTHING"
            ),
            "ALTER TABLE part REPLICA IDENTITY FULL",
        ),
        ("CREATE VIEW items AS SELECT 1 AS id, '' AS name".into(), "For a view"),
        ("CREATE TABLE items (id bigint PRIMARY KEY)".into(), "no column `name`"),
        ("CREATE TABLE items (id bigint PRIMARY KEY, name int)".into(), "`name` is integer"),
        (
            "CREATE TABLE items (id bigint PRIMARY KEY, name text GENERATED ALWAYS AS ('') STORED)"
                .into(),
            "generated",
        ),
    ] {
        db.sql(&format!("DROP SCHEMA public CASCADE; CREATE SCHEMA public; {setup}"));
        fails(db.start(), Query, &["cannot follow \"items\"", says]);
    }
    assert_eq!(
        (db.sql("SELECT count(*) FROM pg_publication"), db.slots("count(*)")),
        ("0".into(), "0".into())
    );
}

#[test]
fn each_missing_right_is_refused_with_the_statement_that_grants_it() {
    let db = Followed::new(&format!(
        "{ITEMS}; CREATE ROLE \"New Follower\" LOGIN; ALTER TABLE items ENABLE ROW LEVEL SECURITY"
    ));
    let server = Postgres::new(&db.url_as("New%20Follower")).unwrap();
    for statement in ["ALTER ROLE", "ALTER ROLE", "GRANT SELECT", "CREATE PUBLICATION"] {
        let message = fails(db.start_at(&server), Query, &[statement]);
        db.sql(&message[message.find(statement).unwrap()..]);
    }
    let query = db.start_at(&server).unwrap();
    db.check_after(&query, "INSERT INTO items VALUES (2, 'b')");
    let publication = db.sql("SELECT pubname FROM pg_publication");
    db.sql(&format!("ALTER PUBLICATION {publication} SET (publish = 'insert')"));
    fails(query.process_all_available(), Query, &[&publication, "all the changes"]);
}

#[test]
fn a_server_that_cannot_replicate_and_a_query_without_a_checkpoint_are_refused() {
    let db = Followed::new(ITEMS);
    let items =
        db.session.read_stream().source(db.postgres().changes("items")).load::<Item>().unwrap();
    fails(
        items.write_stream().output_mode(Changes).sink(db.view.clone()).start(),
        Query,
        &["checkpoint_location"],
    );
    let pooler = db.url().replace(
        &format!(":{}/", db.port),
        &format!(":{}/", setting("PENSTOCK_TEST_PGBOUNCER_PORT")),
    );
    fails(db.start_at(&Postgres::new(&pooler).unwrap()), Query, &["not to a pooler"]);

    for (name, value) in [
        ("wal_level", "replica"),
        ("max_replication_slots", "0"),
        ("synchronous_standby_names", "*"),
    ] {
        db.sql(&format!("ALTER SYSTEM SET {name} = '{value}'"));
        outage("postgres", || ());
        let refused = db.start();
        db.sql("ALTER SYSTEM RESET ALL");
        if refused.is_ok() || value == "*" {
            outage("postgres", || ());
        }
        fails(refused, Query, &[&format!("ALTER SYSTEM SET {name} = ")]);
    }
}

#[test]
fn replication_logs_in_and_encrypts_as_other_connections_do() {
    let db = Followed::new(&format!(
        "{ITEMS}; CREATE ROLE by_scram LOGIN SUPERUSER PASSWORD 'pé'; SET password_encryption = md5; \
         CREATE ROLE by_md5 LOGIN SUPERUSER PASSWORD 'pé'; CREATE ROLE by_text LOGIN SUPERUSER PASSWORD 'pé'"
    ));
    add_rule(
        &db,
        "host all by_scram all scram-sha-256\nhostssl all by_text all reject\nhost all by_text all password\nhost all by_md5 all md5",
    );
    let (root, folder) =
        (setting("PENSTOCK_TEST_POSTGRES_CERT"), db.sql("SHOW unix_socket_directories"));
    for (settings, is_encrypted) in [
        (
            format!(
                "host=127.0.0.1 user=by_scram sslmode=verify-full sslrootcert={root} channel_binding=require"
            ),
            "t",
        ),
        ("host=127.0.0.1 user=by_scram sslmode=disable".to_owned(), "f"),
        (format!("host={folder}/none,127.0.0.1 user=by_md5"), "t"),
        ("host=127.0.0.1 user=by_text".to_owned(), "f"),
        (format!("host={folder} user=postgres sslmode=require"), "f"),
    ] {
        let server =
            Postgres::new(&format!("{settings} port={} dbname={}", db.port, db.name)).unwrap();
        let query = db.start_at(&server.password("pé")).unwrap();
        db.check_after(&query, "UPDATE items SET id = id + 1");
        assert_eq!(
            db.slots("(SELECT ssl FROM pg_stat_ssl WHERE pid = active_pid)"),
            is_encrypted,
            "{settings}"
        );
        query.stop().unwrap();
    }
}
