//! Upserts that also delete.

use penstock::connectors::postgres::Postgres;
use penstock::prelude::*;
use penstock::storage::MemoryStore;
use penstock::{ErrorKind, OutputMode};

use super::database::Database;
use super::rig::{fails, session};

#[test]
fn a_row_that_leaves_the_result_is_deleted_in_update_and_changes_mode() -> Result<(), BoxError> {
    for mode in [OutputMode::Update, OutputMode::Changes] {
        let (db, input, store) = (Database::new(""), MemoryStream::new(), MemoryStore::new());
        for (workers, payments, expected) in [
            (1, vec![('a', -50), ('b', -5), ('c', 9)], "a|-50\nb|-5"),
            (3, vec![('a', 500), ('b', -1), ('c', 1)], "b|-6"),
            (2, vec![('a', -451), ('b', 6)], "a|-1"),
        ] {
            let session = Session::builder().workers(workers).build()?;
            input.add(payments);
            let writer = stream_query! {
                from (account, cents) in session.read_stream().source(input.clone()).load::<(char, i64)>()?;
                group by account; aggregate balance = sum(cents);
                where balance < 0;
                into db.postgres().upsert("overdrawn", ["account"]).create_table();
                mode mode; trigger available_now();
            };
            writer.checkpoint_store(store.clone()).start()?.await_termination()?;
            assert_eq!(db.sql("SELECT * FROM overdrawn ORDER BY 1"), expected, "{mode}");
        }
    }
    Ok(())
}

#[test]
fn in_update_mode_each_window_takes_back_its_own_row_also_when_its_key_moves()
-> Result<(), BoxError> {
    let (db, input, session) = (Database::new(""), MemoryStream::new(), session());
    let writer = stream_query! {
        from second in session.read_stream().source(input.clone()).load::<i64>()?;
        watermark Timestamp::from_secs(second) delay 1min;
        window tumbling(10s); aggregate n = count();
        select { start: window.start.as_secs(), n };
        into db.postgres().upsert("counts", ["start", "n"]).create_table(); mode Update;
    };
    let query = writer.checkpoint_store(MemoryStore::new()).start()?;
    for seconds in [vec![1, 11], vec![2], vec![1000], vec![1001]] {
        input.add(seconds);
        query.process_all_available()?;
    }
    assert_eq!(db.sql("SELECT * FROM counts ORDER BY 1"), "0|2\n10|1\n1000|2");
    Ok(())
}

#[test]
fn an_update_keeps_the_rows_other_columns_and_keys_may_all_move_or_be_null() -> Result<(), BoxError>
{
    let db = Database::new(
        "CREATE TABLE seats (seat bigint UNIQUE NULLS NOT DISTINCT, guest bigint, made serial); \
         CREATE ROLE no_deletes LOGIN; GRANT SELECT, INSERT, UPDATE ON seats TO no_deletes",
    );
    let (input, store, session) = (MemoryStream::new(), MemoryStore::new(), session());
    let start = |server: Postgres| {
        let writer = stream_query! {
            from (guest, seat) in session.read_stream().source(input.clone()).load::<(i64, Option<i64>)>()?;
            latest by guest delete if seat == Some(-1);
            select { seat, guest };
            into server.upsert("seats", ["seat"]); mode Changes;
        };
        writer.checkpoint_store(store.clone()).start()
    };
    let limited = Postgres::new(&db.url_as("no_deletes"))?;
    fails(start(limited), ErrorKind::Query, &["permission denied"]);

    let query = start(db.postgres())?;
    let feed = |rows: Vec<_>| {
        input.add(rows);
        query
            .process_all_available()
            .map(|()| db.sql("SELECT count(*), sum(seat - guest), max(made) FROM seats"))
    };
    assert_eq!(
        feed((0..40_000).map(|guest| (guest, (guest > 0).then_some(guest))).collect())?,
        "40000|0|40000"
    );
    let moved = feed((0..40_000).map(|guest| (guest, Some(guest + 1))).collect())?;
    assert!(moved.starts_with("40000|40000|"), "{moved}");
    assert_eq!(db.sql("SELECT count(*) FROM seats WHERE made > 40000"), "1");
    assert_eq!(feed((0..40_000).map(|guest| (guest, Some(-1))).collect())?, "0|~|~");
    Ok(())
}

#[test]
fn changes_are_not_written_to_a_table_that_lacks_the_rows_so_far() -> Result<(), BoxError> {
    let (db, input, store) = (Database::new(""), MemoryStream::new(), MemoryStore::new());
    let session = session();
    let run = |table: &str| {
        let writer = stream_query! {
            from account in session.read_stream().source(input.clone()).load::<char>()?;
            group by account; aggregate n = count();
            into db.postgres().upsert(table, ["account"]).create_table();
            mode Changes; trigger available_now();
        };
        writer.checkpoint_store(store.clone()).start()?.await_termination()
    };
    input.add(['a']);
    run("old")?;
    fails(run("new"), ErrorKind::Query, &["new", "lack the rows so far"]);
    db.sql("ALTER TABLE old RENAME TO renamed");
    input.add(['b']);
    run("renamed")?;
    assert_eq!(db.sql("SELECT * FROM renamed ORDER BY 1"), "a|1\nb|1");
    db.sql("DROP TABLE renamed");
    fails(run("renamed"), ErrorKind::Query, &["lack the rows so far"]);
    Ok(())
}
