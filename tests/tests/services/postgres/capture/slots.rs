//! How far the slot is confirmed, and slots that cannot serve.

use std::process::Command;
use std::sync::mpsc;

use penstock::ErrorKind::Query;
use penstock::prelude::*;

use super::rig::{Followed, ITEMS};
use crate::postgres::database::eventually;
use crate::postgres::rig::{Item, fails};

fn is_confirmed(db: &Followed, lsn: &str) -> bool {
    db.slots(&format!("confirmed_flush_lsn >= '{lsn}'")) == "t"
}

#[test]
fn the_slot_follows_the_checkpoint_also_while_its_tables_are_quiet() -> Result<(), BoxError> {
    let db = Followed::new(&format!("{ITEMS}; CREATE TABLE other (n int)"));
    let (gate, opened) = mpsc::channel::<()>();
    let opened = std::sync::Mutex::new(opened);
    let items = db.session.read_stream().source(db.postgres().changes("items")).load::<Item>()?;
    let items = items.filter(move |item| item.id != 2 || opened.lock().unwrap().recv().is_err());
    let writer = items.write_stream().output_mode(Changes).sink(db.view.clone());
    let query = writer.checkpoint_location(db.checkpoint.path()).start()?;
    db.check_after(&query, "SELECT");

    // The server hears that the row has been read, and not that it may be forgotten.
    let lsn = db.sql("INSERT INTO items VALUES (2, 'b') RETURNING pg_current_wal_insert_lsn()");
    let has_read =
        format!("(SELECT write_lsn > '{lsn}' FROM pg_stat_replication WHERE pid = active_pid)");
    eventually("the row is read", || db.slots(&has_read) == "t");
    assert!(!is_confirmed(&db, &lsn));
    drop(gate);
    eventually("the row is confirmed", || is_confirmed(&db, &lsn));

    let lsn = db.sql("INSERT INTO other VALUES (1) RETURNING pg_current_wal_insert_lsn()");
    eventually("the slot moves on", || is_confirmed(&db, &lsn));
    let source = &query.last_progress().unwrap().sources[0];
    let (slot, shown) = (db.slots("slot_name"), source.end_offset.read::<serde_json::Value>()?);
    assert_eq!(shown["slot"], slot);
    assert!(source.lag.is_some_and(|lag| lag < 1 << 20), "{:?}", source.lag);
    assert_eq!(source.lag_unit, Some("bytes"));

    query.stop()?;
    fails(db.postgres().drop_slot("penstock_other"), Query, &[&slot]);
    db.postgres().drop_slot(&slot)?;
    assert_eq!(
        (db.slots("count(*)"), db.sql("SELECT count(*) FROM pg_publication")),
        ("0".into(), "0".into())
    );
    fails(db.start(), Query, &[&slot, "does not exist", "new checkpoint"]);
    Ok(())
}

#[test]
fn the_lag_is_the_log_that_is_left() -> Result<(), BoxError> {
    let mut db = Followed::new(ITEMS);
    db.run();
    (0..4).for_each(|n| {
        drop(db.sql(&format!(
            "INSERT INTO items SELECT n + {n} * 1000, 'x' FROM generate_series(2, 900) n"
        )))
    });
    db.session = Session::builder().max_batch_bytes(1).build()?;
    let query = db.start()?;
    db.check_after(&query, "SELECT");
    let lags =
        Vec::from_iter(query.recent_progress().iter().map(|batch| batch.sources[0].lag.unwrap()));
    assert!(lags[0] > 100_000 && lags[lags.len() - 1] < 10_000, "{lags:?}");
    Ok(())
}

#[test]
fn a_slot_that_is_ahead_or_lost_is_refused() {
    let db = Followed::new(ITEMS);
    db.run();
    let mut backup = Followed::new("");
    let mut copy = Command::new("cp");
    assert!(
        copy.arg("-rT")
            .args([db.checkpoint.path(), backup.checkpoint.path()])
            .status()
            .unwrap()
            .success()
    );
    db.sql("INSERT INTO items VALUES (2, 'b')");
    db.run();
    backup.session = db.session.clone();
    fails(backup.start_at(&db.postgres()), Query, &["ahead of the checkpoint", "drop_slot"]);

    db.sql("ALTER SYSTEM SET max_slot_wal_keep_size = 0");
    db.sql("SELECT pg_reload_conf()");
    eventually("the slot is lost", || {
        db.sql("UPDATE items SET name = 'c'; SELECT pg_switch_wal(); CHECKPOINT");
        db.slots("wal_status") == "lost"
    });
    db.sql("ALTER SYSTEM RESET ALL");
    db.sql("SELECT pg_reload_conf()");
    fails(db.start(), Query, &["is lost", "max_slot_wal_keep_size"]);
}
