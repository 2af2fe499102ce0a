//! Broken connections, outages and stops within a copy or a transaction.

use std::io::Write;
use std::process::{Command, Stdio};

use penstock::ErrorKind::Io;
use penstock::prelude::*;

use super::rig::{Followed, ITEMS};
use crate::postgres::database::eventually;
use crate::postgres::relay::Relay;
use crate::postgres::rig::{Item, fails};
use crate::servers::outage;

/// Its rows are counted, so a change that came twice would show.
const MANY_EQUAL_ROWS: &str = "CREATE TABLE items (id bigint, name text); ALTER TABLE items REPLICA IDENTITY FULL; \
    INSERT INTO items SELECT n % 3, repeat('x', 100) FROM generate_series(1, 6000) n";

#[test]
fn a_connection_that_breaks_within_a_copy_or_a_transaction_shows_no_part_of_it()
-> Result<(), BoxError> {
    let (db, counts) = (Followed::new(MANY_EQUAL_ROWS), MemorySink::<Change<i64>>::new());
    let (relay, session) =
        (Relay::new(&db), Session::builder().workers(2).max_batch_bytes(20_000).build()?);
    relay.cut_after(300_000);
    let query = stream_query! {
        from _ in session.read_stream().source(relay.postgres().changes("items")).load::<Item>()?;
        aggregate n = count();
        select n;
        into counts.clone(); mode Changes; checkpoint db.checkpoint.path();
    }
    .start()?;
    query.process_all_available()?;
    relay.await_break();
    relay.cut_after(300_000);
    db.sql("INSERT INTO items SELECT * FROM items");
    query.process_all_available()?;
    relay.await_break();
    query.stop()?;
    assert_eq!(counts.rows(), [Change::Insert(6000), Change::Delete(6000), Change::Insert(12000)]);
    Ok(())
}

#[test]
fn a_copy_waits_for_open_transactions_and_can_be_stopped_meanwhile() -> Result<(), BoxError> {
    let db = Followed::new(ITEMS);
    let mut psql = Command::new("psql").args(["-Xq", &db.url()]).stdin(Stdio::piped()).spawn()?;
    let mut statements = psql.stdin.take().unwrap();
    writeln!(statements, "BEGIN; INSERT INTO items VALUES (2, 'b');")?;
    eventually("it writes", || db.sql("SELECT count(backend_xid) FROM pg_stat_activity") == "1");
    let query = db.start()?;
    eventually("it says why", || {
        query.status().waiting_for.is_some_and(|why| why.contains("transactions that are open"))
    });
    query.stop()?;
    let query = db.start()?;
    writeln!(statements, "COMMIT;")?;
    drop(statements);
    assert!(psql.wait()?.success());
    db.check_after(&query, "SELECT");
    assert_eq!((db.view.len(), db.slots("count(*)")), (2, "1".to_owned()));
    Ok(())
}

#[test]
fn a_stop_within_a_copy_commits_none_of_it() -> Result<(), BoxError> {
    let db = Followed::new(&format!(
        "{ITEMS}; INSERT INTO items SELECT n, 'x' FROM generate_series(2, 90000) n"
    ));
    let (session, (seen, first_row)) = (db.session.clone(), std::sync::mpsc::channel());
    let items = session.read_stream().source(db.postgres().changes("items")).load::<Item>()?;
    let items = items.map(move |item| {
        let _ = seen.send(());
        item
    });
    let writer = items.write_stream().output_mode(Changes).sink(db.view.clone());
    let query = writer.checkpoint_location(db.checkpoint.path()).start()?;
    first_row.recv()?;
    query.stop()?;
    assert!([0, 90_000].contains(&db.view.len()));
    db.sql("DELETE FROM items WHERE id > 100");
    db.run();
    Ok(())
}

#[test]
fn an_outage_is_shown_and_retried_up_to_its_limit() {
    let db = Followed::new(ITEMS);
    let query = db.start_at(&db.postgres()).unwrap();
    db.check_after(&query, "SELECT");
    outage("postgres", || {
        eventually("the status says so", || query.status().waiting_for.is_some())
    });
    db.check_after(&query, "INSERT INTO items VALUES (2, 'b')");
    assert_eq!(query.status().waiting_for, None);
    query.stop().unwrap();

    // A run of its own, since the server may take longer than this limit to come back.
    let hasty = db.start_at(&db.postgres().retry_for(secs(4))).unwrap();
    db.check_after(&hasty, "INSERT INTO items VALUES (3, 'c')");
    outage("postgres", || fails(hasty.await_termination(), Io, &["gave up after retrying"]));
}
