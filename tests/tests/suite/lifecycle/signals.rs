//! SIGINT and SIGTERM. Each test runs itself again as a child process, and signals that.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus, Stdio};

use penstock::prelude::*;
use penstock::storage::MemoryStore;
use penstock::{ErrorKind, StreamingQuery};

use super::rig::*;

const CHILD: &str = "PENSTOCK_TEST_SIGNALLED";
const READY: &str = "ready for a signal";
const SIGINT: i32 = 2;
const SIGTERM: i32 = 15;

/// Runs `program` in a child, and sends it the next of `signals` each time that it prints [`READY`].
fn signalled(signals: &[i32], program: impl FnOnce()) -> ExitStatus {
    if std::env::var_os(CHILD).is_some() {
        program();
        std::process::exit(0);
    }
    let mut child = Command::new(std::env::current_exe().unwrap())
        .args([std::thread::current().name().unwrap(), "--exact", "--nocapture"])
        .env(CHILD, "1")
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut output = BufReader::new(child.stdout.take().unwrap());
    for signal in signals {
        assert!(output.by_ref().lines().any(|line| line.unwrap().ends_with(READY)));
        let kill = format!("kill -{signal} {}", child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }
    child.wait().unwrap()
}

fn session_that_stops() -> Session {
    Session::builder().workers(1).stop_on_signal(true).build().unwrap()
}

fn start(rows: Dataset<u64>, output: &MemorySink<u64>) -> penstock::Result<StreamingQuery> {
    rows.write_stream().sink(output.clone()).checkpoint_store(MemoryStore::new()).start()
}

fn await_death() {
    println!("{READY}");
    eventually(|| false);
}

#[test]
fn a_signal_commits_the_running_batch_and_stops_the_queries_that_asked() {
    for signal in [SIGINT, SIGTERM] {
        let status = signalled(&[signal], || {
            let (asked, other, output) = (session_that_stops(), session(1), MemorySink::new());
            let [idle, bystander] =
                [&asked, &other].map(|it| start(numbers(it).1, &output).unwrap());
            let ((input, rows), stopped) = (numbers(&asked), idle.clone());
            let slow = rows.map(move |n| {
                println!("{READY}");
                eventually(|| !stopped.is_active());
                n
            });
            let busy = start(slow, &output).unwrap();
            assert!(!asked.was_signalled());
            input.add([7]);
            assert!([busy, idle].iter().all(|it| it.await_termination_timeout(PATIENCE).unwrap()));
            assert_eq!(output.rows(), [7]);
            assert!(asked.was_signalled() && !other.was_signalled() && bystander.is_active());
            assert_fails(start(numbers(&asked).1, &output), ErrorKind::Stopped, "a signal");
        });
        assert!(status.success(), "{status}");
    }
}

#[test]
fn a_second_signal_ends_a_process_that_hangs() {
    let status = signalled(&[SIGTERM, SIGINT], || {
        let session = session_that_stops();
        let (input, rows) = numbers(&session);
        start(
            rows.filter(|_| {
                await_death();
                true
            }),
            &MemorySink::new(),
        )
        .unwrap();
        input.add([1]);
        eventually(|| session.was_signalled());
        await_death();
    });
    assert_eq!(status.signal(), Some(SIGINT));
}

#[test]
fn a_signal_ends_the_process_once_no_query_that_asked_is_running() {
    let status = signalled(&[SIGTERM], || {
        let (asked, other, output) = (session_that_stops(), session(1), MemorySink::new());
        start(numbers(&asked).1, &output).unwrap().stop().unwrap();
        start(numbers(&other).1, &output).unwrap();
        await_death();
    });
    assert_eq!(status.signal(), Some(SIGTERM));
}
