//! What does not return is named, and hides no error. What is unfinished is no success.

use std::sync::{Arc, Mutex, mpsc};

use futures::StreamExt;
use penstock::ErrorKind;
use penstock::connector::{Description, Simple, SimpleSource, SourceContext};
use penstock::connectors::Forward;
use penstock::monitor::HoldReason;
use penstock::prelude::*;
use penstock::storage::MemoryStore;

use super::rig::*;
use crate::topic::Topic;

/// A call that returns once the sender has been dropped.
fn gate() -> (mpsc::Sender<()>, impl Fn() + Clone + Send + Sync + 'static) {
    let (sender, receiver) = mpsc::channel();
    let receiver = Arc::new(Mutex::new(receiver));
    (sender, move || assert!(receiver.lock().unwrap().recv().is_err()))
}

#[test]
fn the_status_names_a_stuck_step_or_sink() {
    for stuck in ["step `slow`", "sink `sink-0`"] {
        let (session, (open, wait)) = (session(2), gate());
        let ((input, rows), in_sink) = (numbers(&session), wait.clone());
        let rows = rows.map(move |_| stuck.starts_with("step").then(&wait)).name("slow");
        let query = rows
            .write_stream()
            .sink(foreach_batch(move |_, _| {
                in_sink();
                Ok(())
            }))
            .start()
            .unwrap();
        input.add([1]);
        eventually(|| {
            query
                .status()
                .to_string()
                .starts_with(&format!("Waiting for {stuck}, which has not returned"))
        });
        drop(open);
        query.process_all_available().unwrap();
        assert_eq!(query.status().waiting_for, None);
    }
}

#[test]
fn an_error_comes_out_while_another_worker_is_stuck() {
    let (session, topic, (_shut, wait), entered) =
        (session(2), Topic::<u64>::new(2), gate(), Seen::new());
    topic.add(0, [0]);
    topic.add(1, [1]);
    let rows = read(&session, topic).try_map(move |n| {
        if n == 0 {
            entered.push(());
            wait();
        }
        entered.wait_for(1);
        Err::<u64, _>("bad")
    });
    let query = rows
        .write_stream()
        .sink(MemorySink::new())
        .checkpoint_store(MemoryStore::new())
        .start()
        .unwrap();
    assert_fails(query.await_termination_timeout(PATIENCE), ErrorKind::Data, "bad");
}

#[test]
fn an_error_comes_out_while_a_sink_is_stuck_and_no_run_starts_before_it_returns() {
    let (session, store, (open, wait), given) =
        (session(2), MemoryStore::new(), gate(), Seen::new());
    let (input, rows) = numbers(&session);
    let start = |limit: u64| {
        let (wait, given) = (wait.clone(), given.clone());
        let checked =
            rows.clone().try_map(move |n| if n <= limit { Ok(n) } else { Err("too large") });
        let sink = foreach_batch(move |rows: Vec<u64>, _| {
            given.push(rows);
            wait();
            Ok(())
        });
        checked.write_stream().sink(sink).checkpoint_store(store.clone()).start()
    };
    let query = start(1).unwrap();
    input.add([1]);
    given.wait_for(1);
    input.add([2]);
    assert_fails(query.await_termination_timeout(PATIENCE), ErrorKind::Data, "too large");
    assert_fails(start(2), ErrorKind::Io, "has still not returned");
    drop(open);
    eventually(|| start(2).is_ok());
    assert_eq!(given.wait_for(2), [[1], [2]]);
}

/// A source whose server is away.
struct Away(SourceContext);

impl SimpleSource for Away {
    type Row = u64;
    type Offset = u64;

    fn latest_offset(&mut self) -> penstock::Result<Option<u64>> {
        self.0.set_outage(Some("no answer from 127.0.0.1".to_owned()));
        Ok(None)
    }

    fn get_batch(&mut self, _: Option<&u64>, _: &u64) -> penstock::Result<Vec<u64>> {
        unreachable!("it has no rows")
    }
}

#[test]
fn the_status_names_the_source_that_has_an_outage_and_not_a_healthy_one() {
    let session = session(2);
    let (input, healthy) = numbers(&session);
    let away =
        read(&session, Simple::new(Description::new("server", ""), |cx| Ok(Away(cx.clone()))))
            .name("away");
    let rows = healthy.union(away).watermark(|n| Timestamp::from_secs(*n as i64), secs(0));
    let query = rows.write_stream().sink(MemorySink::new()).start().unwrap();
    input.add([1]);
    query.process_all_available().unwrap();
    let status = query.status();
    assert!(
        status.to_string().starts_with("Waiting for source `away`, which has an outage: no answer"),
        "{status}"
    );
    assert_eq!(
        status.watermark_holder.map(|holder| (holder.source, holder.reason)),
        Some(("away".to_owned(), HoldReason::Outage))
    );
}

#[test]
fn a_start_returns_while_more_rows_are_left_than_a_channel_holds() {
    let (session, store) = (session(2), MemoryStore::new());
    let (input, rows) = numbers(&session);
    input.add(0..1000);
    for wanted in [1, 1000] {
        let (sink, results) = Forward::channel(100);
        let query =
            rows.clone().write_stream().sink(sink).checkpoint_store(store.clone()).start().unwrap();
        let mut results = results.take(wanted);
        assert_eq!(
            futures::executor::block_on(results.by_ref().collect::<Vec<_>>()),
            Vec::from_iter(0..wanted as u64)
        );
        query.stop().unwrap();
    }
}

#[test]
fn work_that_a_dropped_session_or_a_stop_has_cut_short_is_no_success() {
    let (session, (open, wait), entered) = (session(1), gate(), Seen::new());
    let (input, rows) = numbers(&session);
    input.add([1]);
    let start = |rows: Dataset<u64>| {
        rows.write_stream()
            .sink(MemorySink::new())
            .trigger(Trigger::available_now())
            .start()
            .unwrap()
    };
    let finished = start(rows.clone());
    finished.await_termination().unwrap();
    let stopped = rows.clone().write_stream().sink(MemorySink::new()).start().unwrap();
    stopped.stop().unwrap();
    assert_fails(stopped.process_all_available(), ErrorKind::Stopped, "before it had read all");

    let (seen, last) = (entered.clone(), Mutex::new(Some(session)));
    // The session goes in the middle of a batch.
    let cut_short =
        start(rows.map(move |n| (seen.push(()), wait(), last.lock().unwrap().take(), n).3));
    entered.wait_for(1);
    drop(open);
    assert_fails(cut_short.await_termination(), ErrorKind::Stopped, "its session was dropped");
    finished
        .await_termination()
        .and(finished.process_all_available())
        .and(stopped.await_termination())
        .unwrap();
}

#[test]
fn input_is_not_taken_away_without_a_checkpoint_that_lasts() {
    let (folder, session) = (tempfile::tempdir().unwrap(), session(1));
    std::fs::write(folder.path().join("a.txt"), "a\n").unwrap();
    let writer = || {
        read::<String>(&session, Files::text(folder.path()).delete_when_read())
            .write_stream()
            .sink(MemorySink::new())
    };
    assert_refused(writer().start(), "checkpoint_location");
    assert_refused(writer().checkpoint_store(MemoryStore::new()).start(), "outlasts the process");
    assert!(folder.path().join("a.txt").exists());
}
