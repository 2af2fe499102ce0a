//! What a query logs, and the temporary checkpoints that only the log names.

use std::path::PathBuf;

use penstock::ErrorKind;
use penstock::prelude::*;
use penstock::storage::MemoryStore;
use penstock::testing::ManualClock;
use penstock_tests::logs::listening;

use super::rig::*;

/// Gives what `start` gives, and what the queries that it starts log.
fn logged<T>(start: impl FnOnce() -> T) -> (T, Seen<String>) {
    let lines = Seen::new();
    let heard = lines.clone();
    (listening(move |line| heard.push(line), start), lines)
}

#[track_caller]
fn line_with(lines: &Seen<String>, words: &str) -> String {
    let all = lines.wait_until(|all| all.iter().any(|line| line.contains(words)));
    all.into_iter().find(|line| line.contains(words)).unwrap()
}

fn checkpoint(lines: &Seen<String>) -> PathBuf {
    let line = line_with(lines, "with the checkpoint ");
    line.split("with the checkpoint ").nth(1).unwrap().split(" | ").next().unwrap().into()
}

#[test]
fn the_start_is_logged_with_its_call_site_and_checkpoint() {
    let (session, folder) = (session(1), tempfile::tempdir().unwrap());
    let writer = numbers(&session).1.write_stream().format("noop").query_name("orders");
    let writer = writer.checkpoint_location(folder.path());
    let ((query, line), lines) = logged(|| (writer.start().unwrap(), line!()));
    let [start] = &lines.all()[..] else { panic!("{:?}", lines.all()) };
    for part in ["INFO", &format!("{}:{line}:", file!()), "orders", query.id(), query.run_id()] {
        assert!(start.contains(part), "{part} is not in {start}");
    }
    assert_eq!(checkpoint(&lines).canonicalize().unwrap(), folder.path().canonicalize().unwrap());
    query.stop().unwrap();
}

#[test]
fn state_that_can_grow_for_ever_is_warned_about() {
    let session = session(1);
    let distinct = stream_query! { from n in numbers(&session).1; distinct by n; name "seen"; };
    let (_, lines) = logged(|| distinct.write_stream().format("noop").start().unwrap());
    assert!(line_with(&lines, "the state of step `seen` can grow for ever").starts_with("WARN"));
}

#[test]
fn a_batch_that_outlasts_its_interval_is_warned_about_and_followed_at_once() {
    let clock = ManualClock::new(Timestamp::EPOCH);
    let session = Session::builder().workers(1).clock(clock.clone()).build().unwrap();
    let ((input, rows), output) = (numbers(&session), Seen::new());
    input.add([250]);
    let slow = rows.map(move |took| {
        clock.advance(millis(took));
        input.add((took > 0).then_some(0));
        took
    });
    let writer = slow.write_stream().sink(output.sink());
    let (_, lines) = logged(|| writer.trigger(Trigger::processing_time(millis(100))).start());
    let warning =
        line_with(&lines, "falling behind: it took 250ms, and the trigger interval is 100ms");
    assert!(warning.starts_with("WARN"));
    assert_eq!(output.wait_for(2), [250, 0]);
}

#[test]
fn a_temporary_checkpoint_is_deleted_on_a_clean_stop() {
    let session = session(1);
    let writer = || numbers(&session).1.write_stream().query_name("q");
    let starts: [&dyn Fn() -> penstock::Result<_>; 6] = [
        &|| writer().format("console").start(),
        &|| writer().format("noop").start(),
        &|| writer().format("memory").start(),
        &|| writer().sink(MemorySink::new()).start(),
        &|| writer().sink(Seen::new().sink()).start(),
        &|| writer().sink(foreach_batch(|_, _| Ok(()))).start(),
    ];
    for start in starts {
        let (query, lines) = logged(|| start().unwrap());
        assert!(checkpoint(&lines).join("metadata").exists());
        query.stop().unwrap();
        assert!(!checkpoint(&lines).exists());
    }
}

#[test]
fn a_temporary_checkpoint_is_kept_after_a_failure() {
    let session = session(1);
    let (input, rows) = numbers(&session);
    let writer = rows.write_stream().sink(foreach(|_| Err("no room".into())));
    let (query, lines) = logged(|| writer.start().unwrap());
    input.add([1]);
    assert_fails(query.await_termination(), ErrorKind::User, "no room");
    assert!(line_with(&lines, "no room").starts_with("ERROR"));
    line_with(&lines, "its temporary checkpoint is kept in");
    assert!(checkpoint(&lines).join("metadata").exists());
    std::fs::remove_dir_all(checkpoint(&lines)).unwrap();
}

#[test]
fn a_listener_that_panics_is_logged_and_harms_nothing() {
    let (session, heard, output) = (session(1), Seen::new(), MemorySink::new());
    session.streams().add_listener(|_| panic!("deaf"));
    session.streams().add_listener({
        let heard = heard.clone();
        move |_| heard.push(())
    });
    let (input, rows) = numbers(&session);
    let writer = rows.write_stream().sink(output.clone()).checkpoint_store(MemoryStore::new());
    input.add([1]);
    let (query, lines) = logged(|| writer.trigger(Trigger::once()).start().unwrap());
    query.await_termination().unwrap();
    assert_eq!((output.rows(), heard.all().len()), (vec![1], 3));
    line_with(&lines, "a query listener panicked: deaf");
}
