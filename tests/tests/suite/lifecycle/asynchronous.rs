//! Streams, channels and futures, inside and outside a tokio runtime.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use futures::executor::block_on;
use futures::{FutureExt, StreamExt, stream};
use penstock::ErrorKind;
use penstock::connectors::{Forward, FromStream, channel};
use penstock::prelude::*;
use penstock::storage::MemoryStore;

use super::rig::*;

/// Sends more rows than either end has room for, and takes the results, in one task.
async fn round_trip() {
    let (session, (sender, source)) = (session(2), channel::<u64>(4));
    let (sink, results) = Forward::channel(2);
    let writer = read(&session, source).map(|n| n + 1).write_stream().sink(sink);
    let query = writer.checkpoint_store(MemoryStore::new()).start_async().await.unwrap();
    let produce = async {
        let mut receipts = Vec::new();
        for n in 0..300 {
            receipts.push(sender.send(n).await.unwrap());
        }
        futures::future::try_join_all(receipts).await.unwrap();
        query.process_all_available_async().await.unwrap();
        query.drain_async().await.unwrap();
    };
    let ((), results) = futures::future::join(produce, results.collect::<Vec<_>>()).await;
    assert_eq!(results, Vec::from_iter(1..=300));
    assert_fails(sender.send(0).await, ErrorKind::Stopped, "has ended");
}

#[test]
fn rows_go_in_and_come_out_with_no_runtime() {
    block_on(round_trip());
}

#[tokio::test]
async fn rows_go_in_and_come_out_on_a_current_thread_runtime() {
    round_trip().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn rows_go_in_and_come_out_in_a_spawned_task() {
    tokio::spawn(round_trip()).await.unwrap();
}

#[tokio::test]
async fn a_spawned_task_can_stop_a_query_and_wait_for_its_end() {
    let task = async {
        let session = session(1);
        let query = read(&session, MemoryStream::<u64>::new()).write_stream().format("noop");
        let query = query.start_async().await.unwrap();
        query.stop_async().await.unwrap();
        query.await_termination_async().await.unwrap();
        session.streams().await_any_termination_async().await.unwrap();
        query.is_active()
    };
    assert!(!tokio::spawn(task).await.unwrap());
}

#[tokio::test]
async fn blocking_calls_are_safe_inside_a_runtime() {
    let (session, (sender, source), output) = (session(1), channel::<u64>(1), MemorySink::new());
    let writer = read(&session, source).write_stream().sink(output.clone());
    let query = writer.checkpoint_store(MemoryStore::new()).start().unwrap();
    // More sends than a tokio task has budget for.
    let receipts: Vec<_> = (0..300).map(|n| sender.blocking_send(n).unwrap()).collect();
    receipts.into_iter().for_each(|receipt| receipt.wait().unwrap());
    query.process_all_available().unwrap();
    query.stop().unwrap();
    assert_eq!(output.rows(), Vec::from_iter(0..300));
}

#[tokio::test]
async fn streams_and_sinks_can_use_the_runtimes_timers() {
    let (session, seen) = (session(1), Seen::new());
    let ticks = stream::iter(0..3u64).then(|n| tokio::time::sleep(millis(1)).map(move |()| n));
    let sink = futures::sink::unfold(seen.clone(), async |seen: Seen<u64>, n| {
        tokio::time::sleep(millis(1)).await;
        seen.push(n);
        Ok::<_, BoxError>(seen)
    });
    let writer = read(&session, FromStream::new(ticks)).write_stream().sink(Forward::new(sink));
    let query = writer.start_async().await.unwrap();
    let mut progress = query.progress_stream();
    while seen.all().len() < 3 {
        progress.next().await.unwrap();
    }
    query.stop_async().await.unwrap();
    assert_eq!(seen.all(), [0, 1, 2]);
}

#[test]
fn a_full_channel_makes_its_sender_wait() {
    let (session, (sender, source), output) = (session(1), channel::<u64>(2), MemorySink::new());
    let mut receipts = [1, 2].map(|n| sender.blocking_send(n).unwrap());
    assert!(sender.send(3).now_or_never().is_none());
    assert!((&mut receipts[0]).now_or_never().is_none());
    read(&session, source).write_stream().sink(output.clone()).start().unwrap();
    sender.blocking_send(4).unwrap().wait().unwrap();
    assert_eq!(output.rows(), [1, 2, 4]);
}

#[test]
fn a_receipt_waits_for_the_commit_and_not_for_an_immediate_sink() {
    let (session, (sender, source), seen) = (session(1), channel::<u64>(2), Seen::new());
    let writer = read(&session, source).write_stream().sink(seen.sink());
    let query = writer.trigger(Trigger::continuous(NEVER)).start().unwrap();
    let mut receipt = sender.blocking_send(1).unwrap();
    seen.wait_for(1);
    assert!((&mut receipt).now_or_never().is_none());
    query.stop().unwrap();
    receipt.wait().unwrap();
}

#[test]
fn a_receipt_fails_with_its_batch() {
    let (session, (sender, source)) = (session(1), channel::<u64>(2));
    let writer = read(&session, source).write_stream().sink(foreach(|_| Err("no room".into())));
    writer.checkpoint_store(MemoryStore::new()).start().unwrap();
    assert_fails(
        sender.blocking_send(1).unwrap().wait(),
        ErrorKind::Stopped,
        "before it confirmed",
    );
}

#[test]
fn an_endless_stream_is_polled_no_faster_than_its_results_are_taken() {
    let (session, polled) = (session(1), Arc::new(AtomicU64::new(0)));
    let source = FromStream::new(stream::repeat_with({
        let polled = polled.clone();
        move || polled.fetch_add(1, SeqCst)
    }));
    let (sink, results) = Forward::channel(1);
    let writer = read(&session, source).write_stream().sink(sink);
    let query = writer.checkpoint_store(MemoryStore::new()).start().unwrap();
    let mut results = futures::executor::block_on_stream(results);
    assert!(results.by_ref().take(100).eq(0..100));
    // It gives up on the consumer after a second, in which the stream must not have run on.
    query.stop().unwrap();
    assert!(polled.load(SeqCst) <= 2 * 65_536, "{polled:?}");
}

#[test]
fn a_stream_that_is_always_ready_is_read_to_its_end_or_until_a_stop() {
    let session = session(1);
    let table = session.read().source(FromStream::new(stream::iter(0..70_000_u64))).load();
    assert_eq!(table.unwrap().collect().unwrap().len(), 70_000);

    let source = FromStream::new(stream::repeat(()));
    let writer = read(&session, source).write_stream().format("noop").trigger(Trigger::once());
    let query = writer.start().unwrap();
    assert!(query.is_active());
    query.stop().unwrap();
}

#[test]
fn an_error_in_a_stream_fails_the_query_after_the_rows_before_it() {
    let (session, output) = (session(1), MemorySink::new());
    let source = FromStream::results(stream::iter([Ok(1u64), Ok(2), Err("cable cut"), Ok(3)]));
    let rows = read(&session, source);
    let writer = rows.clone().write_stream().sink(output.clone());
    let query = writer.checkpoint_store(MemoryStore::new()).start().unwrap();
    assert_fails(query.await_termination(), ErrorKind::Io, "cable cut");
    assert_eq!(output.rows(), [1, 2]);
    assert_refused(rows.write_stream().format("noop").start(), "by one run only");
}

#[tokio::test]
async fn progress_is_a_stream_that_ends_with_the_query() {
    let session = session(1);
    let (input, rows) = numbers(&session);
    let query = rows.write_stream().format("noop").start_async().await.unwrap();
    let mut progress = query.progress_stream();
    for batch in 0..3 {
        input.add(0..=batch);
        let next = progress.next().await.unwrap();
        assert_eq!((next.batch_id, next.num_input_rows), (batch, batch + 1));
    }
    assert!(query.await_termination_async().now_or_never().is_none());
    query.stop_async().await.unwrap();
    assert!(progress.next().await.is_none());
    assert_eq!(query.progress_stream().count().await, 3);
    session.streams().await_any_termination_async().await.unwrap();
}
