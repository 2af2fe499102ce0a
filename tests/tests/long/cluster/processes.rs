//! The workloads of `bench` on real processes, which are killed and frozen.

use std::path::Path;
use std::process::{Command, ExitStatus};

use penstock_tests::fleet::{FILES, Job, Process, WORKLOADS, addresses};
use penstock_tests::outages::{Hit, hit_and_rejoin, hit_each};

use super::SECRET;

const BENCH: &str = env!("CARGO_BIN_EXE_bench");

#[test]
fn every_workload_is_exact_when_resumed_on_other_numbers_of_processes() {
    for workload in WORKLOADS {
        let job = Job::new(BENCH, workload);
        for (processes, files) in [(1, 0..8), (3, 8..16), (2, 16..FILES)] {
            job.deliver(files);
            job.run(processes);
        }
        job.assert_exact();
        let by_third_process = |name: &String| name.contains("-004-") || name.contains("-005-");
        assert!(job.files().iter().any(by_third_process), "{workload}");
    }
}

#[test]
fn a_killed_or_frozen_process_fails_the_others_by_name_and_loses_nothing() {
    let cases = [("join", "KILL"), ("dedup", "STOP"), ("sessions", "KILL")];
    let failed = cases.map(|(workload, signal)| hit_each(&Job::new(BENCH, workload), signal));
    assert!(failed.iter().sum::<u32>() >= 6, "most signals came too late: {failed:?}");
}

#[test]
fn a_cluster_that_waits_for_its_peers_carries_on_by_itself() {
    hit_and_rejoin(&Job::new(BENCH, "hot_items"), [Hit::Kill, Hit::Freeze, Hit::Cut]);
    hit_and_rejoin(&Job::new(BENCH, "dedup"), [Hit::Freeze, Hit::Kill, Hit::Kill]);
}

/// Runs two processes with their folders in `shared`. The one that is `apart` has its folder of that
/// name elsewhere. All give it by the same relative path, as they would with a mount that is missing.
fn run_apart(shared: &Path, apart: Option<(usize, &str)>) -> [(ExitStatus, String); 2] {
    let (elsewhere, peers) = (tempfile::tempdir().unwrap(), addresses(2));
    std::fs::create_dir_all(elsewhere.path().join("in/bids")).unwrap();
    let start = |at: usize| {
        let path = |name: &str| match apart {
            Some((_, own)) if own == name => name.into(),
            _ => shared.join(name),
        };
        let mut command = Command::new(BENCH);
        command.arg("etl").args(["in", "out", "checkpoint"].map(path));
        command.env("PENSTOCK_PEERS", peers.join(",")).env("PENSTOCK_PROCESS", at.to_string());
        let home = if apart.is_some_and(|(own, _)| own == at) { elsewhere.path() } else { shared };
        Process::start(command.env("PENSTOCK_SECRET", SECRET).current_dir(home))
    };
    [0, 1].map(start).map(Process::finish)
}

#[test]
fn a_folder_that_is_not_shared_is_found_at_the_start() {
    let shared = tempfile::tempdir().unwrap();
    let (bids, commits) = (shared.path().join("in/bids"), shared.path().join("checkpoint/commits"));
    std::fs::create_dir_all(&bids).unwrap();
    let bid = r#"{"auction":0,"bidder":1,"price":1,"channel":"","url":"","date_time":0}"#;
    std::fs::write(bids.join("0.json"), format!("{bid}\n")).unwrap();
    let assert_refused = |apart: (usize, &str)| {
        for (status, errors) in run_apart(shared.path(), Some(apart)) {
            let what = if apart.1 == "in" { "the input in/bids" } else { "the output of sink" };
            assert!(!status.success() && errors.contains(what), "{status}: {errors}");
            assert!(errors.contains("is not the same in process 0 and in process 1"), "{errors}");
        }
    };
    assert_refused((1, "out"));
    assert!(run_apart(shared.path(), None).iter().all(|(status, _)| status.success()));

    // Now that the output is claimed, a refusal comes before any commit.
    let newest = || std::fs::read_dir(&commits).unwrap().next().unwrap().unwrap().file_name();
    let before = newest();
    [(0, "in"), (1, "in"), (0, "out"), (1, "out")].into_iter().for_each(assert_refused);
    assert_eq!(newest(), before);
}

#[cfg(target_os = "linux")]
#[test]
fn another_build_is_turned_away() {
    let (job, peers) = (Job::new(BENCH, "etl"), addresses(2));
    job.deliver(0..FILES);
    let leader = Process::start(&mut job.command(&[], &peers, 0));

    // Another process writes the copy, since a file that this one's children have open cannot be run.
    let folder = tempfile::tempdir().unwrap();
    let rebuilt = folder.path().join("bench");
    let mut copy = Command::new("sh");
    copy.args(["-c", r#"cp "$0" "$1" && echo more >> "$1""#, BENCH]).arg(&rebuilt);
    assert!(copy.status().unwrap().success());
    let (status, errors) =
        Process::start(&mut Job::new(rebuilt, "etl").command(&[], &peers, 1)).finish();
    assert!(!status.success() && errors.contains("they are different builds"), "{errors}");

    Process::start(&mut job.command(&[], &peers, 1)).succeed();
    leader.succeed();
    job.assert_exact();
}
