//! Resuming, fencing, and servers that misbehave.

use std::collections::HashSet;
use std::sync::Mutex;

use penstock::ErrorKind::{Fenced, Io, Query};
use penstock::inspect::Checkpoint;
use penstock::prelude::*;

use super::relay::{relay, response};
use super::rig::{Rig, fails, session};
use crate::servers::outage;

#[test]
fn state_resumes_on_any_number_of_workers() {
    let rig = Rig::new();
    for (round, workers) in [(1, 1), (2, 3), (3, 2)] {
        // Each file repeats all those before it, so only the state keeps rows from coming twice.
        rig.put(
            &format!("in/{round}"),
            (0..round * 50).map(|n| format!("{n}\n")).collect::<String>(),
        );
        rig.run(rig.input(), rig.output(), workers).unwrap();
        rig.assert_shows(round * 50);
    }
    let commit = Checkpoint::open(&session(1), rig.url("checkpoint/")).unwrap().commit();
    assert_eq!(commit.batches, 3);
    assert_eq!(rig.names("checkpoint/commits"), [commit.epoch.to_string()]);
    fails(Checkpoint::open(&session(1), rig.url("other")), Query, &["no checkpoint at s3://test/"]);
}

#[test]
fn a_newer_run_fences_one_that_is_at_work() {
    for rolls in [false, true] {
        let rig = Rig::new();
        let output = if rolls { rig.output().roll_at_bytes(100) } else { rig.output() };
        let start = || rig.start(rig.input().max_files_per_trigger(1), output.clone(), 2, false);
        rig.feed(0..12);
        let older = start().unwrap();
        while older.last_progress().is_none() {
            assert!(!older.await_termination_timeout(millis(1)).unwrap());
        }
        // The older run may win the race for a commit, and then it is the newer that is refused.
        let newer = loop {
            match start() {
                Err(error) => assert_eq!(error.kind(), Fenced, "{error}"),
                Ok(query) => break query,
            }
        };
        rig.feed(12..15);
        fails(older.await_termination(), Fenced, &[]);
        newer.process_all_available().unwrap();
        newer.stop().unwrap();
        rig.assert_shows(30);
    }
}

#[test]
fn a_server_that_ignores_put_if_absent_is_refused() {
    let careless = relay(|_, pass_on| match pass_on() {
        refusal if refusal.starts_with(b"HTTP/1.1 412") => response(200, ""),
        answer => answer,
    });
    let rig = Rig::new().with(|s3| s3.endpoint(careless));
    fails(rig.copy(), Query, &["If-None-Match", &rig.url("checkpoint")]);
    assert_eq!(rig.names("checkpoint/commits"), [""; 0]);
}

#[test]
fn a_write_whose_answer_is_lost_is_not_taken_for_another_runs() {
    let tried = Mutex::new(HashSet::new());
    let lossy = relay(move |head, pass_on| {
        let line = head.lines().next().unwrap().to_owned();
        let answer = pass_on();
        let is_first = !line.starts_with("GET") && !line.starts_with("HEAD");
        if is_first && tried.lock().unwrap().insert(line) { Vec::new() } else { answer }
    });
    let direct = Rig::new();
    let rig = direct.with(|s3| s3.endpoint(lossy));
    direct.feed(0..2);
    rig.run(rig.input(), rig.output().roll_after(hours(1)), 1).unwrap();
    direct.assert_shows(4);
}

#[test]
fn a_conflict_is_not_taken_for_a_file_that_exists() {
    let tried = Mutex::new(HashSet::new());
    let busy = relay(move |head, pass_on| {
        let line = head.lines().next().unwrap().to_owned();
        match head.contains("if-none-match: *") && tried.lock().unwrap().insert(line) {
            true => response(409, "<Error><Code>ConditionalRequestConflict</Code></Error>"),
            false => pass_on(),
        }
    });
    let direct = Rig::new();
    direct.feed(0..2);
    direct.with(|s3| s3.endpoint(busy)).copy().unwrap();
    direct.put("in/again", "0\n4\n");
    direct.copy().unwrap();
    direct.assert_shows(5);
}

#[test]
fn an_outage_is_waited_out_for_as_long_as_the_patience() {
    let (patient, hasty) = (Rig::new(), Rig::new());
    let start = |rig: &Rig| {
        rig.feed(0..15);
        rig.start(rig.input().max_files_per_trigger(1), rig.output(), 2, false).unwrap()
    };
    let (failing, lasting) = (start(&hasty.with(|s3| s3.retry_for(millis(200)))), start(&patient));
    outage("s3", || {
        fails(failing.await_termination(), Io, &[&hasty.root]);
        assert!(lasting.is_active(), "{:?}", lasting.exception());
    });
    patient.feed(15..16);
    lasting.process_all_available().unwrap();
    lasting.stop().unwrap();
    patient.assert_shows(32);
    hasty.copy().unwrap();
    hasty.assert_shows(30);
}
