//! A followed table as the right side of a join `as of` a time.

use penstock::prelude::*;

use super::rig::Followed;
use crate::postgres::database::{eventually, psql};

#[derive(Clone, Serialize, Deserialize, Record)]
struct Rate {
    currency: String,
    cents: i64,
    updated_at: Timestamp,
}

#[test]
fn each_row_holds_from_its_time_until_its_change_though_all_are_read_in_one_batch() {
    check_history(&[
        ("SELECT", Some(1)),
        ("UPDATE rates SET cents = 2, updated_at = now()", Some(2)),
        ("UPDATE rates SET cents = 3", Some(3)),
        ("UPDATE rates SET cents = 0, updated_at = now()", None),
        ("UPDATE rates SET cents = 4, updated_at = now()", Some(4)),
        ("DELETE FROM rates", None),
        ("INSERT INTO rates VALUES ('EUR', 5)", Some(5)),
        ("TRUNCATE rates", None),
    ]);
}

#[test]
fn a_migration_that_changes_no_value_leaves_the_history_whole() {
    check_history(&[
        ("UPDATE rates SET cents = 2, updated_at = now()", Some(2)),
        ("ALTER TABLE rates ALTER cents SET DEFAULT 0; UPDATE rates SET cents = 9", Some(9)),
        ("DELETE FROM rates", None),
    ]);
}

#[test]
fn updates_that_keep_their_time_hold_one_after_another() {
    let update = "UPDATE rates SET cents = cents % 4 + 1";
    check_history(&[2, 3, 4, 1, 2, 3, 4, 1, 2].map(|cents| (update, Some(cents))));
}

/// Runs each statement while the query is stopped. A trade just after it must get the rate beside it.
fn check_history(changes: &[(&str, Option<i64>)]) {
    for identity in ["ADD PRIMARY KEY (currency)", "REPLICA IDENTITY FULL"] {
        check_history_with(identity, changes);
    }
}

fn check_history_with(identity: &str, changes: &[(&str, Option<i64>)]) {
    let db = Followed::new(&format!(
        "CREATE TABLE rates (currency text, cents bigint, updated_at timestamptz DEFAULT now()); \
         ALTER TABLE rates {identity}; INSERT INTO rates VALUES ('EUR', 1)"
    ));
    let (trades, sink) = (MemoryStream::<(usize, Timestamp)>::new(), MemorySink::new());
    let start = || {
        let rates = db.session.read_stream().source(db.postgres().changes("rates")).load::<Rate>();
        let rates = stream_query! { from r in rates.unwrap(); watermark r.updated_at delay 1s; where r.cents > 0; };
        let priced = stream_query! {
            from (id, at) in db.session.read_stream().source(trades.clone()).load().unwrap();
            watermark at delay 1s;
            left join r in rates on "EUR" == r.currency as of;
            select (id, r.map(|r| r.cents));
        };
        let writer = priced.write_stream().sink(sink.clone());
        writer.checkpoint_location(db.checkpoint.path()).start().unwrap()
    };
    let first = start();
    first.process_all_available().unwrap();
    first.stop().unwrap();

    for (id, (sql, _)) in changes.iter().enumerate() {
        db.sql(sql);
        trades.add([(id, Timestamp::now())]);
    }
    start().drain().unwrap();
    let expected = Vec::from_iter(changes.iter().map(|(_, cents)| *cents).enumerate());
    assert_eq!(sink.rows(), expected, "{identity}");
}

#[test]
fn an_update_that_keeps_the_time_of_a_forgotten_version_holds_from_its_commit() {
    let db = Followed::new(
        "CREATE TABLE rates (currency text PRIMARY KEY, cents bigint, updated_at timestamptz); \
         INSERT INTO rates VALUES ('EUR', 1, now() - interval '1 day'), ('GBP', 1, now())",
    );
    let (trades, sink) = (MemoryStream::new(), MemorySink::new());
    let rates = db.session.read_stream().source(db.postgres().changes("rates")).load::<Rate>();
    let rates = stream_query! { from r in rates.unwrap(); watermark r.updated_at delay 1s; };
    let priced = stream_query! {
        from at in db.session.read_stream().source(trades.clone()).load::<Timestamp>().unwrap();
        watermark at delay 1s;
        left join r in rates on "EUR" == r.currency as of within 1h;
        select r.map(|r| r.cents);
        into sink.clone();
        checkpoint db.checkpoint.path();
    };
    let query = priced.start().unwrap();
    for sql in ["SELECT", "UPDATE rates SET cents = 2 WHERE currency = 'EUR'"] {
        db.sql(sql);
        trades.add([Timestamp::now()]);
        query.process_all_available().unwrap();
    }
    query.drain().unwrap();
    assert_eq!(sink.rows(), [None, Some(2)]);
}

#[test]
fn a_table_whose_copy_is_awaited_is_not_idle() {
    let db = Followed::new(
        "CREATE TABLE rates (currency text PRIMARY KEY, cents bigint, updated_at timestamptz); \
         INSERT INTO rates VALUES ('EUR', 7, 'epoch'); CREATE TABLE other (n int)",
    );
    let (trades, sink, url) = (MemoryStream::new(), MemorySink::new(), db.url());
    let writing =
        std::thread::spawn(move || psql(&url, "INSERT INTO other VALUES (1); SELECT pg_sleep(3)"));
    eventually("a transaction is open", || {
        db.sql("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'") == "1"
    });
    let rates = db.session.read_stream().source(db.postgres().changes("rates")).load::<Rate>();
    let rates = stream_query! { from r in rates.unwrap(); watermark r.updated_at delay 1s idle after 100ms; };
    trades.add([10, 1000]);
    let priced = stream_query! {
        from second in db.session.read_stream().source(trades).load::<i64>().unwrap();
        watermark Timestamp::from_secs(second) delay 1s;
        left join r in rates on "EUR" == r.currency as of;
        select r.map(|r| r.cents);
        into sink.clone();
        checkpoint db.checkpoint.path();
    };
    let _query = priced.start().unwrap();
    eventually("the table falls idle", || !sink.rows().is_empty());
    assert_eq!(sink.rows(), [Some(7)]);
    writing.join().unwrap();
}
