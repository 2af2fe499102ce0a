//! The memory and foreach sinks, and which sinks need a checkpoint.

use penstock::ErrorKind;
use penstock::connectors::{Foreach, ForeachWriter};
use penstock::prelude::*;
use penstock::storage::MemoryStore;

use super::rig::*;

#[test]
fn a_file_sink_refuses_to_start_without_a_checkpoint() {
    let (session, folder) = (session(1), tempfile::tempdir().unwrap());
    let output = folder.path().join("out");
    let writer = numbers(&session).1.write_stream().sink(Files::json(&output));
    assert_refused(writer.start(), "needs a checkpoint: call `checkpoint_location(..)`");
    assert!(!output.exists());
}

#[test]
fn the_memory_format_recovers_only_in_complete_mode() {
    let session = session(2);
    let (input, rows) = numbers(&session);
    let counts =
        stream_query! { from key in rows; group by key; aggregate n = count(); select (key, n); };
    let writer = |store: &MemoryStore| {
        counts.clone().write_stream().format("memory").checkpoint_store(store.clone())
    };
    let table = |name| sorted(session.table::<(u64, i64)>(name).unwrap().collect().unwrap());
    let (complete, update) = (MemoryStore::new(), MemoryStore::new());
    assert_refused(writer(&update).output_mode(Update).start(), "needs a `query_name`");
    assert_refused(session.table::<u64>("all"), "no query called `all`");

    for (batch, expected) in [([1, 2], [(1, 1), (2, 1)]), ([1, 1], [(1, 3), (2, 1)])] {
        input.add(batch);
        let query = writer(&complete).output_mode(Complete).query_name("all").start().unwrap();
        query.process_all_available().unwrap();
        query.stop().unwrap();
        assert_eq!(table("all"), expected);
    }
    let start = || writer(&update).output_mode(Update).query_name("changes").start();
    let query = start().unwrap();
    query.process_all_available().unwrap();
    query.stop().unwrap();
    assert_refused(start(), "recovers from a checkpoint only in complete mode");
    assert_eq!(table("changes"), [(1, 3), (2, 1)]);
}

#[test]
fn a_kept_memory_sink_resumes_with_its_own_query_only() {
    let (session, store, output) = (session(1), MemoryStore::new(), MemorySink::new());
    let (input, rows) = numbers(&session);
    let writer = || rows.clone().write_stream().sink(output.clone()).trigger(Trigger::once());
    for n in [1, 2] {
        input.add([n]);
        writer().checkpoint_store(store.clone()).start().unwrap().await_termination().unwrap();
    }
    assert_refused(writer().start(), "the output of another query");
    assert_eq!((output.take(), output.rows()), (vec![1, 2], vec![]));
}

/// Notes its calls. It declines batch 1, and fails on the row 13.
#[derive(Clone)]
struct Calls(Seen<String>);

impl ForeachWriter<u64> for Calls {
    fn open(&mut self, worker: usize, batch_id: u64) -> Result<bool, BoxError> {
        self.0.push(format!("open {worker} {batch_id}"));
        Ok(batch_id != 1)
    }

    fn process(&mut self, row: u64) -> Result<(), BoxError> {
        self.0.push(row.to_string());
        if row == 13 { Err("unlucky".into()) } else { Ok(()) }
    }

    fn close(&mut self, failed: bool) -> Result<(), BoxError> {
        self.0.push(format!("close {failed}"));
        Ok(())
    }
}

#[test]
fn a_foreach_writer_is_opened_and_closed_for_each_batch() {
    let (session, calls) = (session(1), Seen::new());
    let (input, rows) = numbers(&session);
    let writer = rows.write_stream().sink(Foreach::new(Calls(calls.clone())));
    let query = writer.checkpoint_store(MemoryStore::new()).start().unwrap();
    for batch in [[1, 2], [3, 4]] {
        input.add(batch);
        query.process_all_available().unwrap();
    }
    input.add([13, 14]);
    assert_fails(query.await_termination(), ErrorKind::User, "unlucky");
    assert_eq!(
        calls.all().join(", "),
        "open 0 0, 1, 2, close false, open 0 1, close false, open 0 2, 13, close true"
    );
}

#[test]
fn foreach_batch_is_retried_with_the_same_id_and_rows() {
    let (session, store, calls) = (session(2), MemoryStore::new(), Seen::new());
    let (input, rows) = numbers(&session);
    let run = |fails: bool| {
        let calls = calls.clone();
        let sink = foreach_batch(move |rows: Vec<u64>, id| {
            calls.push((id, rows));
            if fails { Err("offline".into()) } else { Ok(()) }
        });
        // Computing the batch again would give other rows.
        let writer = rows.clone().map(|_| fastrand::u64(..)).write_stream().sink(sink);
        let writer = writer.checkpoint_store(store.clone()).trigger(Trigger::available_now());
        writer.start()?.await_termination()
    };
    input.add([1, 2]);
    assert_fails(run(true), ErrorKind::User, "offline");
    input.add([3]);
    run(false).unwrap();
    let calls = calls.all();
    assert_eq!(calls[0], calls[1]);
    assert_eq!(
        Vec::from_iter(calls.iter().map(|(id, rows)| (*id, rows.len()))),
        [(0, 2), (0, 2), (1, 1)]
    );
}
