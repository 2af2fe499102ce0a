//! Exactly once through broken connections, outages and zombie runs.

use std::time::Instant;

use penstock::ErrorKind::{Fenced, Io};
use penstock::prelude::*;
use penstock::storage::Store;

use super::database::{Database, eventually};
use super::relay::{Break, Relay};
use super::rig::{IDS, ITEMS, Item, Rig, fails, items, session};
use crate::servers::outage;

/// The statement, and not the `READ COMMITTED` of another.
const COMMIT: &str = "COMMIT\0";

fn await_lock_wait(db: &Database) {
    let waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'";
    eventually("an attempt to wait for the marker", || db.sql(waiting) == "1");
}

#[test]
fn a_connection_that_breaks_at_any_statement_repeats_and_loses_nothing() {
    let (db, rig) = (Database::new(ITEMS), Rig::new());
    let relay = Relay::new(&db);
    let query = rig.start(relay.postgres().append("items")).unwrap();
    let mut count = 0;
    for statement in [COMMIT, "BEGIN", "FOR UPDATE", "AS marker", "COPY", "\tx\n", "RELEASE"] {
        for how in [Break::After, Break::Before] {
            relay.arm(statement, how);
            rig.feed(&query, items(count..count + 3)).unwrap();
            relay.await_break();
            count += 3;
            let counts = db.sql("SELECT count(*), count(DISTINCT id) FROM items");
            assert_eq!(counts, format!("{count}|{count}"), "{statement:?} {how:?}");
        }
    }
}

#[test]
fn a_commit_that_lands_after_the_retry_has_begun_is_not_repeated() {
    let (db, rig) = (Database::new(ITEMS), Rig::new());
    db.sql(&format!("ALTER DATABASE {} SET default_transaction_isolation = serializable", db.name));
    let relay = Relay::new(&db);
    let query = rig.start(relay.postgres().append("items")).unwrap();
    // The first batch makes the marker's row, and the second moves it.
    for (id, before, after) in [(1, "~", "1"), (2, "1", "1,2")] {
        let marker = db.sql("TABLE penstock_markers");
        relay.arm(COMMIT, Break::Late);
        rig.input.add(items([id]));
        await_lock_wait(&db);
        assert_eq!((db.sql(IDS), db.sql("TABLE penstock_markers")), (before.to_owned(), marker));
        relay.release();
        query.process_all_available().unwrap();
        assert_eq!(db.sql(IDS), after);
    }
}

#[test]
fn a_zombie_that_wakes_after_its_successor_writes_nothing() {
    let (db, rig) = (Database::new(ITEMS), Rig::new());
    let relay = Relay::new(&db);
    let zombie = rig.start(relay.postgres().append("items")).unwrap();
    relay.arm("BEGIN", Break::Hold);
    rig.input.add(items([1]));
    relay.await_break();
    let successor = Rig { store: rig.store.clone(), ..Rig::new() };
    successor.input.add(items([1]));
    successor.write(db.postgres().append("items"), items([2])).unwrap();
    relay.release();
    fails(zombie.await_termination(), Fenced, &["taken over"]);
    assert_eq!(db.sql(IDS), "1,2");
}

#[test]
fn a_successor_waits_for_the_open_transaction_of_a_zombie() {
    let (db, rig) = (Database::new(ITEMS), Rig::new());
    let relay = Relay::new(&db);
    let zombie = rig.start(relay.postgres().append("items")).unwrap();
    rig.feed(&zombie, items([1])).unwrap();
    relay.arm(COMMIT, Break::Hold);
    rig.input.add(items([2]));
    relay.await_break();
    let successor = Rig { store: rig.store.clone(), ..Rig::new() };
    successor.input.add(items([1, 2]));
    std::thread::scope(|scope| {
        scope.spawn(|| successor.write(db.postgres().append("items"), items([3])).unwrap());
        await_lock_wait(&db);
        relay.release();
    });
    fails(rig.feed(&zombie, items([3])), Fenced, &[]);
    assert_eq!(db.sql(IDS), "1,2,3");
}

#[test]
fn an_outage_is_waited_out_for_as_long_as_the_patience_and_the_query_last() {
    let db = Database::new(ITEMS);
    let sink = db.postgres().append("items").shared();
    let hasty_sink = db.postgres().retry_for(millis(300)).append("items").shared();
    let [patient, hasty, stopped] = [(); 3].map(|()| Rig::new());
    let waiting = patient.start(sink.clone()).unwrap();
    let giving_up = hasty.start(hasty_sink).unwrap();
    let stopping = stopped.start(sink.clone()).unwrap();
    patient.feed(&waiting, items([1])).unwrap();
    outage("postgres", || {
        patient.input.add(items([2]));
        stopped.input.add(items([3]));
        let started = Instant::now();
        fails(hasty.feed(&giving_up, items([4])), Io, &["retrying for 300ms", "cannot connect"]);
        assert!(started.elapsed() >= millis(300));
        eventually("the rows to be staged", || !stopped.store.list("outbox").unwrap().is_empty());
        stopping.stop().unwrap();
        fails(Rig::<Item>::new().start(sink.clone()), Io, &["cannot connect to 127.0.0.1"]);
        assert!(started.elapsed() < secs(30) && waiting.is_active());
    });
    waiting.process_all_available().unwrap();
    assert_eq!(db.sql(IDS), "1,2");
    stopped.write(sink.clone(), []).unwrap();
    hasty.write(sink, []).unwrap();
    assert_eq!(db.sql(IDS), "1,2,3,4");
}

#[test]
fn a_stop_does_not_wait_for_a_server_that_hangs() {
    let (db, rig) = (Database::new(ITEMS), Rig::new());
    let relay = Relay::new(&db);
    let query = rig.start(relay.postgres().append("items")).unwrap();
    relay.arm("RELEASE", Break::Hold);
    rig.input.add(items([1]));
    relay.await_break();
    let started = Instant::now();
    query.stop().unwrap();
    assert!(started.elapsed() < secs(20));
    relay.release();
    assert_eq!(db.sql(IDS), "~");
    rig.write(db.postgres().append("items"), items([2])).unwrap();
    assert_eq!(db.sql(IDS), "1,2");
}

#[test]
fn a_table_that_has_been_read_before_is_waited_for() {
    let db = Database::new(&format!("{ITEMS}; INSERT INTO items VALUES (1, 'x')"));
    let (relay, session) = (Relay::new(&db), session());
    let table = session.read().source(relay.postgres().table("items")).load::<Item>().unwrap();
    relay.arm("DECLARE", Break::Before);
    fails(table.clone().collect(), Io, &["cannot read items"]);
    assert_eq!(table.clone().collect().unwrap(), items([1]));
    relay.arm("FETCH", Break::Before);
    assert_eq!(table.clone().collect().unwrap(), items([1]));
    relay.await_break();
    // By the commit, rows have been given, and a second attempt would repeat them.
    relay.arm(COMMIT, Break::Before);
    fails(table.collect(), Io, &["cannot read items"]);
}

#[test]
fn commits_are_durable_even_where_the_default_is_not() {
    let db = Database::new(
        "CREATE TABLE items (id bigint, name text, durable text DEFAULT current_setting('synchronous_commit'))",
    );
    db.sql(&format!("ALTER DATABASE {} SET synchronous_commit = off", db.name));
    Rig::new().write(db.postgres().append("items"), items([1])).unwrap();
    assert_eq!(db.sql("SELECT durable FROM items"), "on");
}
