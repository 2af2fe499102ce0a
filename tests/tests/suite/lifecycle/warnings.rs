//! A program with no `tracing` subscriber is still told of the rows that it drops.

use std::process::Command;

use penstock::prelude::*;

use super::rig::*;

const CHILD: &str = "PENSTOCK_TEST_UNLOGGED";

fn drop_some_rows() {
    let session = session(2);
    let (input, rows) = numbers(&session);
    let query = stream_query! {
        from n in rows;
        let second = i64::try_from(n)?;
        watermark Timestamp::from_secs(second) delay 0s;
        distinct by second;
        select second;
        into MemorySink::new();
    };
    let query = query.skip_bad_rows().start().unwrap();
    for batch in 0..4 {
        input.add([1000 + batch, batch, u64::MAX, 99_999_999_999 + batch]);
        query.process_all_available().unwrap();
    }

    let (input, rows) = numbers(&session);
    let unwatched = rows.try_map(|_| Err::<u64, _>("nobody waits for this")).write_stream();
    let unwatched = unwatched
        .sink(MemorySink::new())
        .checkpoint_store(penstock::storage::MemoryStore::new())
        .start()
        .unwrap();
    input.add([1]);
    eventually(|| !unwatched.is_active());
}

#[test]
fn each_cause_gets_one_line_on_standard_error() {
    if std::env::var_os(CHILD).is_some() {
        return drop_some_rows();
    }
    let mut child = Command::new(std::env::current_exe().unwrap());
    let output = child
        .args([std::thread::current().name().unwrap(), "--exact", "--nocapture"])
        .env(CHILD, "1")
        .output()
        .unwrap();
    let printed = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success() && printed.lines().count() == 4, "{printed}");
    penstock_tests::checks::assert_mentions(
        printed,
        &["too late", "bad row", "ahead of the clock", "nobody waits for this"],
    );
}
