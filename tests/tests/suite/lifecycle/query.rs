//! The handle of a query.

use penstock::ErrorKind;
use penstock::monitor::QueryState;
use penstock::prelude::*;
use penstock::storage::MemoryStore;
use serde_json::{Value, json};

use super::rig::*;

macro_rules! tens {
    ($rows:expr) => {
        stream_query! {
            from s in $rows;
            watermark Timestamp::from_secs(s as i64) delay 0s;
            window tumbling(10s);
            aggregate n = count();
            select (window.start.as_secs(), n);
        }
        .write_stream()
    };
}

#[test]
fn the_id_and_the_batch_ids_go_on_across_restarts() {
    let (session, store) = (session(1), MemoryStore::new());
    let (input, rows) = numbers(&session);
    let [first, second] = [1, 2].map(|n| {
        let writer = rows.clone().write_stream().format("noop").checkpoint_store(store.clone());
        input.add([n]);
        let query = writer.start().unwrap();
        query.process_all_available().unwrap();
        query.stop().unwrap();
        query
    });
    assert_eq!((first.id(), first.name()), (second.id(), None));
    assert_ne!(first.run_id(), second.run_id());
    assert_eq!([&first, &second].map(|query| query.last_progress().unwrap().batch_id), [0, 1]);
    assert_ne!(rows.write_stream().format("noop").start().unwrap().id(), first.id());
}

#[test]
fn the_status_follows_the_query() {
    let (session, steps) = (session(1), Seen::new());
    let (input, rows) = numbers(&session);
    let held = foreach({
        let steps = steps.clone();
        move |_| {
            steps.push("writing");
            steps.wait_for(2);
            Ok(())
        }
    });
    let query = rows.write_stream().sink(held).start().unwrap();
    let status = || {
        let status = query.status();
        (status.state, status.message, status.is_data_available, status.is_trigger_active)
    };
    query.process_all_available().unwrap();
    assert_eq!(status(), (QueryState::Active, "Waiting for data to arrive", false, false));
    input.add([1]);
    steps.wait_for(1);
    assert_eq!(status(), (QueryState::Active, "Processing new data", true, true));
    assert!(query.is_active() && !query.await_termination_timeout(millis(5)).unwrap());
    steps.push("go on");
    query.process_all_available().unwrap();

    query.stop().unwrap();
    assert_eq!(status(), (QueryState::Terminated, "Stopped", false, false));
    assert!(!query.is_active() && query.exception().is_none());
    assert!(query.await_termination_timeout(millis(0)).unwrap());
    query.stop().unwrap();
}

#[test]
fn every_waiter_is_given_the_failure() {
    let session = session(2);
    let (input, rows) = numbers(&session);
    let writer = rows.map(|n| 1 / n).write_stream().format("noop").query_name("inverse");
    let query = writer.checkpoint_store(MemoryStore::new()).start().unwrap();
    input.add([0]);
    for outcome in [
        query.process_all_available(),
        query.await_termination(),
        query.await_termination_timeout(PATIENCE).map(drop),
        query.stop(),
        query.drain(),
        Err(query.exception().unwrap()),
    ] {
        assert_fails(outcome.clone(), ErrorKind::User, "query `inverse` failed");
        assert_fails(outcome, ErrorKind::User, "divide by zero");
    }
    assert!(!query.is_active());
}

#[test]
fn stop_leaves_windows_open_and_drain_closes_them() {
    let (session, store, output) = (session(2), MemoryStore::new(), MemorySink::new());
    let (input, rows) = numbers(&session);
    let writer = || tens!(rows.clone()).sink(output.clone()).checkpoint_store(store.clone());
    input.add([1, 2]);
    let query = writer().start().unwrap();
    query.process_all_available().unwrap();
    query.stop().unwrap();
    assert_eq!(output.rows(), []);

    let query = writer().trigger(Trigger::processing_time(NEVER)).start().unwrap();
    input.add([3]);
    query.drain().unwrap();
    assert_eq!(output.rows(), [(0, 3)]);
    assert_refused(writer().start(), "resume_after_drain");
    assert!(writer().resume_after_drain().start().unwrap().is_active());
}

#[test]
fn explain_states_each_sinks_guarantee() {
    let session = session(1);
    let rows = numbers(&session).1;
    let writer = rows.clone().write_stream().sink(MemorySink::new());
    let text = writer.also(rows.clone(), Append, Seen::new().sink()).start().unwrap().explain();
    assert!(text.starts_with(&rows.explain()), "{text}");
    assert!(text.contains("memory; append mode; exactly once"), "{text}");
    assert!(text.contains("foreach; append mode; at least once"), "{text}");
}

#[test]
fn the_last_hundred_batches_are_remembered() {
    let session = session(1);
    let (input, rows) = numbers(&session);
    let query =
        rows.write_stream().format("noop").checkpoint_store(MemoryStore::new()).start().unwrap();
    assert!(query.last_progress().is_none());
    for n in 0..103 {
        input.add([n]);
        query.process_all_available().unwrap();
    }
    assert!(query.recent_progress().iter().map(|batch| batch.batch_id).eq(3..103));
    assert_eq!(query.last_progress().unwrap().batch_id, 102);
}

#[test]
fn progress_has_sparks_field_names() {
    let session = session(2);
    let (input, rows) = numbers(&session);
    let query = tens!(rows).format("noop").query_name("tens").start().unwrap();
    for batch in [vec![1, 15], vec![2, 16, 17]] {
        input.add(batch);
        query.process_all_available().unwrap();
    }
    let recent = query.recent_progress();
    let progress = recent.iter().find(|batch| batch.num_input_rows == 3).unwrap();
    let progress: Value = serde_json::from_str(&progress.to_string()).unwrap();
    for (path, value) in [
        ("/id", json!(query.id())),
        ("/runId", json!(query.run_id())),
        ("/name", json!("tens")),
        ("/batchId", json!(2)),
        ("/numInputRows", json!(3)),
        ("/eventTime/watermark", json!(Timestamp::from_secs(15))),
        ("/stateOperators/0/numRowsTotal", json!(1)),
        ("/stateOperators/0/numRowsDroppedByWatermark", json!(1)),
        ("/sources/0/startOffset", json!(2)),
        ("/sources/0/endOffset", json!(5)),
        ("/sources/0/numInputRows", json!(3)),
        ("/sources/0/description", json!("memory")),
        ("/sink/description", json!("noop")),
        ("/sink/numOutputRows", json!(0)),
    ] {
        assert_eq!(progress.pointer(path), Some(&value), "{path} in {progress}");
    }
    for path in [
        "/timestamp",
        "/batchDuration",
        "/inputRowsPerSecond",
        "/processedRowsPerSecond",
        "/durationMs/addBatch",
        "/durationMs/publish",
        "/durationMs/triggerExecution",
        "/stateOperators/0/operatorName",
    ] {
        assert!(
            progress.pointer(path).is_some_and(|value| !value.is_null()),
            "{path} in {progress}"
        );
    }
    let status = serde_json::to_value(query.status()).unwrap();
    assert_eq!([&status["isDataAvailable"], &status["isTriggerActive"]], [false, false]);
}
