//! The position that a release has saved in a database's log, and the marker that its sink has
//! written, must resume in every later one.
//!
//! A checkpoint knows tables by their ids, so the sample is made and resumed on new servers, where
//! the same statements give the same ids.

use std::path::Path;
use std::process::Command;

use penstock::connectors::postgres::Postgres;
use penstock::inspect::Checkpoint;
use penstock::prelude::*;
use penstock_tests::golden::{copy, missing, samples, write};

use crate::postgres::database::psql;
use crate::postgres::rig::Item;
use crate::servers::{running, setting};

const SETUP: &str = "CREATE TABLE items (id bigint PRIMARY KEY, name text);
    CREATE PUBLICATION penstock_table_16384 FOR TABLE ONLY items;
    INSERT INTO items SELECT id, 'a' FROM generate_series(1, 9) AS id";
const READ_BY_THE_SAMPLE: &str =
    "UPDATE items SET name = 'b' WHERE id > 5; DELETE FROM items WHERE id = 1";
const LATER: &str = "UPDATE items SET name = 'c' WHERE id = 9; DELETE FROM items WHERE id = 2";

fn url() -> String {
    format!("postgres://postgres@127.0.0.1:{}/postgres", setting("PENSTOCK_TEST_NEW_POSTGRES_PORT"))
}

fn sql(statements: &str) -> String {
    psql(&url(), statements)
}

/// Moves the server's log on by 16 MiB, which is far more than the statements here write.
fn skip_some_log() {
    sql("SELECT pg_logical_emit_message(false, 'test', ''), pg_switch_wal()");
}

/// Brings the counts up to date, and gives how many changes that read. An output in update mode shows
/// the sum of the `payments` while that is negative.
fn run(checkpoint: &Path, payments: &[i64]) -> Result<u64, BoxError> {
    let (db, session) = (Postgres::new(&url())?, Session::new()?);
    let writer = stream_query! {
        from item in session.read_stream().source(db.changes("items")).load::<Item>()?;
        group by item.name;
        aggregate items = count();
        select { name, items };
        into db.upsert("counts", ["name"]).create_table();
        mode Changes;
        trigger available_now();
        checkpoint checkpoint;
    };
    let input = MemoryStream::new();
    input.add(payments.to_vec());
    let overdrawn = stream_query! {
        from cents in session.read_stream().source(input).load::<i64>()?;
        group by account = 1_i64;
        aggregate balance = sum(cents);
        where balance < 0;
    };
    let query = writer
        .also(overdrawn, Update, db.upsert("overdrawn", ["account"]).create_table())
        .start()?;
    query.await_termination()?;
    let expected = sql("SELECT name, count(*) FROM items GROUP BY 1 ORDER BY 1");
    assert_eq!(sql("SELECT * FROM counts ORDER BY 1"), expected);
    Ok(query.recent_progress().iter().map(|batch| batch.sources[0].num_input_rows).sum())
}

fn resume(sample: &Path) -> Result<(), BoxError> {
    let checkpoint = tempfile::tempdir()?;
    copy(&sample.join("checkpoint"), checkpoint.path());
    let offsets = Checkpoint::open(&Session::new()?, checkpoint.path())?.commit().offsets;
    let offset: serde_json::Value = offsets["source-0"].read()?;
    let slot = offset["slot"].as_str().unwrap();

    sql(SETUP);
    sql(&format!("SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')"));
    sql(READ_BY_THE_SAMPLE);
    sql(&std::fs::read_to_string(sample.join("sink.sql"))?);
    (0..2).for_each(|_| skip_some_log());
    sql(LATER);
    assert_eq!(sql("SELECT * FROM overdrawn"), "1|-5");
    assert_eq!(
        run(checkpoint.path(), &[-5, 8])?,
        2,
        "it copied the table, or read old changes again"
    );
    assert_eq!(sql("SELECT * FROM overdrawn"), "");
    Ok(())
}

#[test]
fn a_golden_position_and_marker_resume() {
    for sample in samples("postgres", 2) {
        running("new_postgres", || resume(&sample).unwrap());
    }
}

#[test]
#[ignore = "it writes to the repository"]
fn write_missing_golden_position() {
    let Some(sample) = missing("postgres") else { return };
    running("new_postgres", || {
        let checkpoint = tempfile::tempdir().unwrap();
        sql(SETUP);
        run(checkpoint.path(), &[-5]).unwrap();
        sql(READ_BY_THE_SAMPLE);
        skip_some_log();
        run(checkpoint.path(), &[-5]).unwrap();
        copy(checkpoint.path(), &sample.join("checkpoint"));

        let tables = ["--exclude-table=items", "--no-publications", "--inserts", "--no-owner"];
        let dump = Command::new("pg_dump").args(tables).arg(url()).output().unwrap();
        assert!(dump.status.success());
        let dump = String::from_utf8(dump.stdout).unwrap();
        let is_statement = |line: &&str| !line.starts_with(['-', '\\']) && !line.starts_with("SE");
        let lines = dump.split_inclusive('\n').filter(is_statement).filter(|line| *line != "\n");
        write(&sample.join("sink.sql"), String::from_iter(lines).as_bytes());
    });
}
