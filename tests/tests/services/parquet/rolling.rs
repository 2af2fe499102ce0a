//! Gathering the rows of many commits into one file.

use std::fs;

use penstock::prelude::*;
use penstock::storage::MemoryStore;
use penstock::testing::ManualClock;

use super::rig::*;

#[test]
fn commits_are_joined_into_one_row_group_when_they_are_due() {
    let (folder, clock) = (Folder::new(), ManualClock::new(Timestamp::now()));
    let session = Session::builder().workers(1).clock(clock.clone()).build().unwrap();
    let input = MemoryStream::new();
    let sink = folder.files("out").compression("zstd").roll_after(mins(10));
    let writer = session.read_stream().source(input.clone()).load::<Trip>().unwrap().write_stream();
    let query = writer.sink(sink).checkpoint_store(MemoryStore::new()).start().unwrap();
    for trip in trips() {
        assert!(visible(&folder.path("out")).is_empty());
        input.add([trip]);
        query.process_all_available().unwrap();
    }
    clock.advance(mins(11));
    let waiting = std::time::Instant::now();
    while visible(&folder.path("out")).is_empty() && waiting.elapsed() < secs(30) {
        query.await_termination_timeout(millis(10)).unwrap();
    }
    assert_eq!(folder.read::<Trip>("out").unwrap(), trips());
    write(&trips(), folder.files("whole")).unwrap();
    folder.python(
        "
same(db.sql(\"select distinct file_name, row_group_id, compression from parquet_metadata('out/*.parquet')\").fetchall()[0][1:], (0, 'ZSTD'))
same(db.sql(\"select num_row_groups, num_rows from parquet_file_metadata('out/*.parquet')\").fetchall(), [(1, 3)])
assert pq.read_table('out').equals(pq.read_table('whole'))
",
    );
}

#[test]
fn one_large_batch_is_cut_by_size() {
    let (folder, rows) =
        (Folder::new(), (0..50_000).map(|n| n * 0x9e37_79b9).collect::<Vec<u64>>());
    write(&rows, folder.files("out").roll_at_bytes(100_000)).unwrap();
    let files = visible(&folder.path("out"));
    let sizes: Vec<_> = files.iter().map(|file| fs::metadata(file).unwrap().len()).collect();
    assert!(sizes.len() >= 3 && sizes.iter().all(|size| *size < 115_000), "{sizes:?}");
    assert!(folder.read::<u64>("out").unwrap() == rows);
}

#[test]
fn what_a_failed_run_held_back_is_shown_once_by_the_next() {
    let (folder, session, input) = (Folder::new(), session(1), MemoryStream::new());
    let store = MemoryStore::new();
    let start = |limit: u32| {
        let rows = session.read_stream().source(input.clone()).load::<u32>().unwrap();
        let rows = rows.try_map(move |n| if n < limit { Ok(n) } else { Err("too large") });
        let sink = folder.files("out").roll_at_bytes(1 << 20);
        rows.write_stream().sink(sink).checkpoint_store(store.clone()).start().unwrap()
    };
    let query = start(3);
    for n in 1..=3 {
        input.add([n]);
        assert_eq!(query.process_all_available().is_ok(), n < 3);
    }
    query.await_termination().unwrap_err();
    assert!(visible(&folder.path("out")).is_empty());
    let query = start(4);
    query.process_all_available().unwrap();
    query.stop().unwrap();
    assert_eq!(visible(&folder.path("out")).len(), 2);
    assert_eq!(folder.read::<u32>("out").unwrap(), [1, 2, 3]);
}
