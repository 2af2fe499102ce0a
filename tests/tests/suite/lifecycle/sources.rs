//! Binding and stopping sources, and the built-in ones.

use std::io::{Read, Write};
use std::net::TcpListener;

use penstock::connector::{Description, Simple, SimpleSource};
use penstock::connectors::{Rate, RateRow, Socket};
use penstock::prelude::*;
use penstock::storage::MemoryStore;
use penstock::testing::ManualClock;
use penstock::{ErrorKind, Result};

use super::rig::*;
use crate::topic::Topic;

#[test]
fn a_dataset_is_bound_at_each_start() {
    let (session, topic) = (session(1), Topic::<u64>::new(1));
    let rows = read(&session, topic.clone());
    assert!(rows.explain().contains("topic") && topic.is_unused(), "{}", rows.explain());
    let outputs = [MemorySink::new(), MemorySink::new()];
    let queries =
        outputs.clone().map(|sink| rows.clone().write_stream().sink(sink).start().unwrap());
    topic.add(0, [1, 2]);
    queries[0].drain().unwrap();
    topic.add(0, [3]);
    queries[1].drain().unwrap();
    assert_eq!(outputs.map(|output| output.rows()), [vec![1, 2], vec![1, 2, 3]]);
}

#[test]
fn sources_are_stopped_however_the_query_ends() {
    for continuous in [false, true] {
        for ending in ["stop", "drain", "panic", "session"] {
            let (session, topic) = (session(2), Topic::<u64>::new(2));
            let writer = read(&session, topic.clone()).map(|n| 1 / n).write_stream().format("noop");
            let writer = writer.checkpoint_store(MemoryStore::new());
            let query = match continuous {
                true => writer.trigger(Trigger::continuous(NEVER)).start().unwrap(),
                false => writer.start().unwrap(),
            };
            topic.add(0, [1]);
            query.process_all_available().unwrap();
            assert!(!topic.is_unused());
            match ending {
                "stop" => query.stop().unwrap(),
                "drain" => query.drain().unwrap(),
                "panic" => topic.add(1, [0]),
                _ => drop(session),
            }
            assert_eq!(query.await_termination().is_err(), ["panic", "session"].contains(&ending));
            assert!(topic.is_unused(), "{ending}, continuous {continuous}");
        }
    }
}

#[test]
fn sources_are_stopped_when_the_start_fails() {
    let (session, topic) = (session(1), Topic::<u64>::new(1));
    let broken = read(&session, Rate::per_second(0)).map(|_| 0);
    let both = read(&session, topic.clone()).union(broken);
    assert_refused(both.write_stream().format("noop").start(), "at least one row a second");
    assert!(topic.is_unused());
}

/// Reads a list that wakes nobody, and notes what it is told is committed.
struct Polled {
    rows: Seen<u64>,
    committed: Seen<usize>,
}

impl SimpleSource for Polled {
    type Row = u64;
    type Offset = usize;

    fn latest_offset(&mut self) -> Result<Option<usize>> {
        Ok(Some(self.rows.all().len()).filter(|rows| *rows > 0))
    }

    fn get_batch(&mut self, start: Option<&usize>, end: &usize) -> Result<Vec<u64>> {
        Ok(self.rows.all()[*start.unwrap_or(&0)..*end].to_vec())
    }

    fn commit(&mut self, end: &usize) -> Result<()> {
        self.committed.push(*end);
        Ok(())
    }
}

#[test]
fn a_simple_source_is_polled_under_every_trigger() {
    let (session, store, output) = (session(1), MemoryStore::new(), MemorySink::new());
    let (input, committed) = (Seen::new(), Seen::new());
    let source = Simple::new(Description::new("polled", ""), {
        let (input, committed) = (input.clone(), committed.clone());
        move |_| Ok(Polled { rows: input.clone(), committed: committed.clone() })
    });
    let rows = read(&session, source);
    for run in 1..=3 {
        let writer =
            rows.clone().write_stream().sink(output.clone()).checkpoint_store(store.clone());
        let query = match run {
            1 => writer.start().unwrap(),
            2 => writer.trigger(Trigger::continuous(millis(5))).start().unwrap(),
            _ => writer.trigger(Trigger::real_time(millis(5))).start().unwrap(),
        };
        query.process_all_available().unwrap();
        input.push(run as u64);
        committed.wait_until(|offsets| offsets.last() == Some(&run));
        query.stop().unwrap();
    }
    assert_eq!(output.rows(), [1, 2, 3]);
}

#[test]
fn the_rate_source_gives_each_row_once_it_is_due_across_triggers() {
    let clock = ManualClock::new(Timestamp::EPOCH);
    let session = Session::builder().workers(2).clock(clock.clone()).build().unwrap();
    let reader = session.read_stream().format("rate").option("rowsPerSecond", 10);
    let rows = reader.option("numPartitions", 3).load::<RateRow>().unwrap();
    let rows = rows.map(|row| (row.value, row.timestamp.as_millis()));
    let (store, output) = (MemoryStore::new(), MemorySink::new());
    for (run, continuous) in (1..).zip([false, true, false]) {
        let writer =
            rows.clone().write_stream().sink(output.clone()).checkpoint_store(store.clone());
        let query = match continuous {
            true => writer.trigger(Trigger::continuous(NEVER)).start().unwrap(),
            false => writer.start().unwrap(),
        };
        clock.advance(secs(1));
        query.process_all_available().unwrap();
        query.stop().unwrap();
        assert_eq!(sorted(output.rows()), Vec::from_iter((0..=run * 10).map(|n| (n, n * 100))));
    }
}

#[test]
fn a_socket_gives_lines_and_is_closed_with_the_query() {
    let (session, output) = (session(1), Seen::new());
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let reader = session.read_stream().format("socket").option("host", "127.0.0.1");
    let lines =
        reader.option("port", server.local_addr().unwrap().port()).load::<String>().unwrap();
    let query = lines.write_stream().sink(output.sink()).start().unwrap();
    let (mut connection, _) = server.accept().unwrap();
    connection.write_all(b"one\r\n\ntw").unwrap();
    assert_eq!(output.wait_for(2), ["one", ""]);
    connection.write_all(b"o\n").unwrap();
    assert_eq!(output.wait_for(3)[2], "two");
    query.stop().unwrap();
    connection.set_read_timeout(Some(PATIENCE)).unwrap();
    assert_eq!(connection.read(&mut [0]).unwrap(), 0);
}

#[test]
fn a_socket_that_sends_no_text_fails_the_query() {
    let (session, server) = (session(1), TcpListener::bind("127.0.0.1:0").unwrap());
    let lines = read(&session, Socket::new(server.local_addr().unwrap().to_string()));
    let writer = lines.write_stream().format("noop").checkpoint_store(MemoryStore::new());
    let query = writer.start().unwrap();
    server.accept().unwrap().0.write_all(b"\xff\n").unwrap();
    assert_fails(query.await_termination(), ErrorKind::Data, "row 1 of its batch");
}

#[test]
fn a_line_from_a_socket_that_is_no_text_can_be_skipped() {
    let (session, output) = (session(1), Seen::new());
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let lines = read(&session, Socket::new(server.local_addr().unwrap().to_string()));
    let query = lines.write_stream().sink(output.sink()).skip_bad_rows().start().unwrap();
    server.accept().unwrap().0.write_all(b"one\n\xff\ntwo\n").unwrap();
    assert_eq!(output.wait_for(2), ["one", "two"]);
    query.stop().unwrap();
}
