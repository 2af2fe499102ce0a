//! Stateless queries under `Trigger::continuous`.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::sync::{Arc, RwLock};

use penstock::ErrorKind;
use penstock::connectors::Rate;
use penstock::monitor::{QueryEvent, QueryState};
use penstock::prelude::*;
use penstock::storage::MemoryStore;
use penstock::testing::ManualClock;

use super::rig::*;
use crate::topic::Topic;

#[test]
fn rows_leave_without_waiting_for_a_checkpoint() {
    for endless in [true, false] {
        let (session, topic) = (session(2), Topic::<u64>::new(2).continuous(endless));
        let (immediate, staged) = (Seen::new(), MemorySink::new());
        let doubled = read(&session, topic.clone()).map(|n| n * 2);
        let writer = doubled.clone().write_stream().sink(immediate.sink());
        let writer = writer.also(doubled, Append, staged.clone());
        let query = writer.trigger(Trigger::continuous(NEVER)).start().unwrap();
        for n in 0..10 {
            topic.add(n % 2, [n as u64]);
            assert_eq!(immediate.wait_for(n + 1)[n], n as u64 * 2);
        }
        assert!(query.last_progress().is_none() && staged.rows().is_empty());

        query.stop().unwrap();
        assert_eq!(sorted(staged.rows()), immediate.all());
    }
}

#[test]
fn readers_outlive_epochs() {
    let (session, topic, output) = (session(2), Topic::<u64>::new(3), MemorySink::new());
    let writer = read(&session, topic.clone()).write_stream().sink(output.clone());
    let writer = writer.checkpoint_store(MemoryStore::new());
    let query = writer.trigger(Trigger::continuous(millis(2))).start().unwrap();
    for n in 0..9 {
        topic.add(n % 3, [n as u64]);
        eventually(|| output.rows().len() == n + 1);
    }
    query.stop().unwrap();
    assert_eq!(output.rows(), Vec::from_iter(0..9));
    assert_eq!(topic.log().readers_opened, 3);
    let progress = query.recent_progress();
    assert_eq!(progress.iter().filter(|epoch| epoch.num_input_rows == 1).count(), 9);
}

#[test]
fn rows_flow_while_a_commit_is_stuck() {
    for endless in [true, false] {
        let (session, topic) = (session(2), Topic::<u64>::new(2).continuous(endless));
        let (output, gate, stuck) = (Seen::new(), Arc::new(RwLock::new(())), Seen::new());
        let store = Hooked::new(&MemoryStore::new(), {
            let (gate, stuck) = (gate.clone(), stuck.clone());
            move |apply| {
                gate.try_read().is_err().then(|| stuck.push(()));
                let _open = gate.read();
                apply();
                Ok(())
            }
        });
        let writer = read(&session, topic.clone()).write_stream().sink(output.sink());
        let query =
            writer.checkpoint_store(store).trigger(Trigger::continuous(millis(1))).start().unwrap();
        let shut = gate.write().unwrap();
        topic.add(0, [0]);
        stuck.wait_for(1);
        for n in 1..10 {
            topic.add(n % 2, [n as u64]);
            output.wait_for(n + 1);
        }
        assert!(query.last_progress().is_none());

        drop(shut);
        query.process_all_available().unwrap();
        assert_eq!(query.recent_progress().iter().map(|p| p.num_input_rows).sum::<u64>(), 10);
    }
}

#[test]
fn new_partitions_reconfigure_the_query_and_lose_nothing() {
    let clock = ManualClock::new(Timestamp::EPOCH);
    let session = Session::builder().workers(2).clock(clock.clone()).build().unwrap();
    let (topic, output) = (Topic::<u64>::new(1), MemorySink::new());
    let (gate, immediate) = (Arc::new(RwLock::new(())), Seen::new());
    let rows = read(&session, topic.clone()).map({
        let gate = gate.clone();
        move |n| gate.read().map(|_| n).unwrap()
    });
    let writer = rows.clone().write_stream().sink(output.clone());
    let writer = writer.also(rows, Append, immediate.sink()).checkpoint_store(MemoryStore::new());
    let query = writer.trigger(Trigger::continuous(secs(1))).start().unwrap();
    topic.add(0, 0..100);
    query.process_all_available().unwrap();

    // A worker that is held up keeps the query from getting past `Reconfiguring`.
    let shut = gate.write().unwrap();
    topic.add(0, 100..200);
    eventually(|| topic.is_read());
    topic.add(1, 200..300);
    clock.advance(secs(1));
    eventually(|| query.status().state == QueryState::Reconfiguring);
    topic.add(0, 300..400);
    drop(shut);
    for n in 4..20 {
        topic.add(n as usize / 3, n * 100..(n + 1) * 100);
        eventually(|| {
            clock.advance(secs(1));
            topic.is_read()
        });
    }
    query.process_all_available().unwrap();
    assert_eq!(query.status().state, QueryState::Active);
    assert_eq!(sorted(output.rows()), Vec::from_iter(0..2000));
    assert_eq!(sorted(immediate.all()), Vec::from_iter(0..2000));
}

#[test]
fn after_a_kill_immediate_sinks_repeat_rows_and_staged_sinks_do_not() {
    for real_time in [false, true] {
        let (session, topic, store) = (session(2), Topic::<u64>::new(2), MemoryStore::new());
        let (immediate, staged) = (Seen::new(), MemorySink::new());
        let start = |killed: Arc<AtomicBool>| {
            let rows = read(&session, topic.clone());
            let writer = rows.clone().write_stream().sink(immediate.sink());
            let writer = writer.also(rows, Append, staged.clone());
            let writer =
                writer.checkpoint_store(Hooked::dying(&store, false, move || killed.load(SeqCst)));
            match real_time {
                true => writer.trigger(Trigger::real_time(NEVER)).start().unwrap(),
                false => writer.trigger(Trigger::continuous(NEVER)).start().unwrap(),
            }
        };
        let killed = Arc::new(AtomicBool::new(false));
        let query = start(killed.clone());
        topic.add(0, [1, 2]);
        query.process_all_available().unwrap();
        topic.add(1, [3]);
        immediate.wait_for(3);
        killed.store(true, SeqCst);
        assert_fails(query.stop(), ErrorKind::Io, "killed");
        assert_eq!(staged.rows(), [1, 2]);

        start(Arc::default()).process_all_available().unwrap();
        assert_eq!(immediate.all(), [1, 2, 3, 3]);
        assert_eq!(staged.rows(), [1, 2, 3]);
    }
}

#[test]
fn epochs_cut_through_a_steady_flow_lose_and_repeat_nothing_across_kills() {
    const PARTITIONS: i64 = 3;
    let (store, output) = (MemoryStore::new(), MemorySink::new());
    for run in 0..8 {
        let session = session(1 + run as usize % 3);
        let rate = Rate::per_second(50_000).partitions(PARTITIONS as u64);
        let writer = read(&session, rate).map(|row| row.value).write_stream().sink(output.clone());
        let left = AtomicI64::new(60 + run);
        let store = Hooked::dying(&store, run % 2 == 0, move || left.fetch_sub(1, SeqCst) == 0);
        let query = writer.checkpoint_store(store).trigger(Trigger::continuous(millis(1))).start();
        assert_fails(query.unwrap().await_termination(), ErrorKind::Io, "killed");
    }
    let mut next = Vec::from_iter(0..PARTITIONS);
    for value in output.rows() {
        let expected = &mut next[(value % PARTITIONS) as usize];
        assert_eq!(value, *expected);
        *expected += PARTITIONS;
    }
    assert!(next.iter().all(|next| *next > 100), "{next:?}");
}

#[test]
fn a_query_resumes_under_another_trigger() {
    let (topic, store, output) = (Topic::<u64>::new(2), MemoryStore::new(), MemorySink::new());
    for run in 0..7 {
        let session = session(1 + run as usize % 3);
        topic.add(0, [run * 2]);
        let writer = read(&session, topic.clone()).write_stream().sink(output.clone());
        let writer = writer.checkpoint_store(store.clone());
        let query = match [0, 1, 2, 0, 2, 1, 0][run as usize] {
            0 => writer.start().unwrap(),
            1 => writer.trigger(Trigger::continuous(NEVER)).start().unwrap(),
            _ => writer.trigger(Trigger::real_time(NEVER)).start().unwrap(),
        };
        topic.add(1, [run * 2 + 1]);
        eventually(|| topic.is_read());
        query.stop().unwrap();
        assert_eq!(sorted(output.rows()), Vec::from_iter(0..run * 2 + 2));
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, Record)]
struct Line {
    n: u64,
}

#[test]
fn files_are_read_and_written_exactly_once() {
    let folder = tempfile::tempdir().unwrap();
    let [input, output, checkpoint] = ["in", "out", "checkpoint"].map(|n| folder.path().join(n));
    std::fs::create_dir(&input).unwrap();
    let session = session(2);
    for run in 0..2 {
        let (seen, lines) = (Seen::new(), read::<Line>(&session, Files::csv(&input)));
        let writer = lines.clone().write_stream().sink(Files::json(&output));
        let writer = writer.also(lines, Append, seen.sink()).checkpoint_location(&checkpoint);
        let query = writer.trigger(Trigger::continuous(millis(10))).start().unwrap();
        for file in 0..2 {
            let (n, hidden) = (run * 2 + file, folder.path().join("next"));
            std::fs::write(&hidden, format!("n\n{n}\n")).unwrap();
            std::fs::rename(hidden, input.join(format!("{n}.csv"))).unwrap();
            assert_eq!(seen.wait_for(file + 1)[file].n, n as u64);
        }
        query.stop().unwrap();
    }
    let written = session.read().source(Files::json(&output)).load::<Line>().unwrap();
    assert_eq!(sorted(written.map(|line| line.n).collect().unwrap()), [0, 1, 2, 3]);
}

#[test]
fn an_idle_query_says_so_and_commits_nothing() {
    let (session, topic, idle) = (session(2), Topic::<u64>::new(2), Seen::new());
    session.streams().add_listener({
        let idle = idle.clone();
        move |event| {
            if let QueryEvent::Idle(_) = event {
                idle.push(());
            }
        }
    });
    let writer = read(&session, topic.clone()).write_stream().format("noop");
    let query = writer.trigger(Trigger::continuous(millis(1))).start().unwrap();
    idle.wait_for(1);
    query.process_all_available().unwrap();
    assert!(query.last_progress().is_none());
    topic.add(0, [1]);
    idle.wait_for(2);
    assert_eq!(query.recent_progress().iter().map(|p| p.num_input_rows).sum::<u64>(), 1);
}
