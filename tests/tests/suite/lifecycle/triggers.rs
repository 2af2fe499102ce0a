//! When micro-batches run.

use std::task::Waker;
use std::time::Duration;

use penstock::Clock;
use penstock::prelude::*;
use penstock::storage::MemoryStore;
use penstock::testing::ManualClock;

use super::rig::*;
use crate::topic::Topic;

/// A manual clock that notes, in milliseconds, each time that a query sleeps until.
#[derive(Clone)]
struct Watched(ManualClock, Seen<i64>);

impl Clock for Watched {
    fn now(&self) -> Timestamp {
        self.0.now()
    }

    fn sleep_for(&self, deadline: Timestamp, waker: &Waker) -> Option<Duration> {
        self.1.push(deadline.as_millis());
        self.0.sleep_for(deadline, waker)
    }
}

fn session_at(millis: i64) -> (Session, ManualClock, Seen<i64>) {
    let (clock, deadlines) = (ManualClock::new(Timestamp::from_millis(millis)), Seen::new());
    let builder = Session::builder().workers(1).clock(Watched(clock.clone(), deadlines.clone()));
    (builder.build().unwrap(), clock, deadlines)
}

#[test]
fn batches_start_on_multiples_of_the_interval() {
    let (session, clock, deadlines) = session_at(1030);
    let (input, rows) = numbers(&session);
    input.add([1]);
    let writer = rows.write_stream().format("noop");
    let query = writer.trigger(Trigger::processing_time(millis(100))).start().unwrap();
    for (sleeps_until, advances) in [(1100, [69, 1]), (1200, [0, 350])] {
        deadlines.wait_until(|all| all.last() == Some(&sleeps_until));
        for by in advances {
            input.add([2]);
            clock.advance(millis(by));
        }
    }
    deadlines.wait_until(|all| all.last() == Some(&1500));
    query.stop().unwrap();
    let batches = query.recent_progress();
    let batches = batches.iter().map(|batch| (batch.timestamp.as_millis(), batch.num_input_rows));
    assert_eq!(Vec::from_iter(batches), [(1030, 1), (1100, 2), (1450, 2)]);
}

#[test]
fn with_no_interval_a_batch_does_not_wait_for_the_clock() {
    let ((session, _, deadlines), output) = (session_at(1030), Seen::new());
    let (input, rows) = numbers(&session);
    let writer = rows.write_stream().sink(output.sink());
    writer.trigger(Trigger::processing_time(millis(0))).start().unwrap();
    for n in 1..=3 {
        input.add([0]);
        output.wait_for(n);
    }
    assert!(deadlines.all().is_empty());
}

#[test]
fn an_idle_query_skips_very_short_intervals_until_it_has_input() {
    let ((session, clock, deadlines), output) = (session_at(1000), Seen::new());
    let (input, rows) = numbers(&session);
    let writer = rows.write_stream().sink(output.sink());
    writer.trigger(Trigger::processing_time(millis(1))).start().unwrap();
    assert_eq!(deadlines.wait_for(1)[0], 1020);
    input.add([1]);
    deadlines.wait_until(|all| all.last() == Some(&1001));
    clock.advance(millis(1));
    assert_eq!(output.wait_for(1), [1]);
}

#[test]
fn stop_interrupts_the_wait_for_the_next_trigger() {
    let (session, output) = (session(1), MemorySink::new());
    let (input, rows) = numbers(&session);
    let writer = rows.write_stream().sink(output.clone());
    let query = writer.trigger(Trigger::processing_time(NEVER)).start().unwrap();
    eventually(|| query.status().message == "Waiting for next trigger");
    input.add([1]);
    query.stop().unwrap();
    assert!(output.rows().is_empty());
}

#[test]
fn once_takes_one_batch_and_available_now_as_many_as_it_needs() {
    let session = Session::builder().workers(1).max_batch_bytes(4096).build().unwrap();
    for (trigger, expected) in
        [(Trigger::once(), &[10][..]), (Trigger::available_now(), &[4, 4, 2])]
    {
        let topic = Topic::<u64>::new(1);
        topic.add(0, 0..10);
        // What arrives after the start is left for the next run.
        let feedback = topic.clone();
        let rows = read(&session, topic).map(move |n| feedback.add(0, [n]));
        let writer = rows.write_stream().format("noop").checkpoint_store(MemoryStore::new());
        let query = writer.trigger(trigger).start().unwrap();
        query.await_termination().unwrap();
        assert_eq!(
            Vec::from_iter(query.recent_progress().iter().map(|p| p.num_input_rows)),
            expected
        );
    }
}
