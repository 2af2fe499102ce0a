//! The workloads of `bench` on real processes, which are killed and frozen.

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

/// Each process has a working directory of its own, in which `unshared` is a relative path.
#[test]
fn a_folder_that_is_not_shared_is_found_at_the_start() {
    for (unshared, refusal) in [(0, "process 0 has the input in"), (1, "it lacks what process 0")] {
        let (homes, peers) = ([(); 2].map(|()| tempfile::tempdir().unwrap()), addresses(2));
        std::fs::create_dir_all(homes[0].path().join("in/bids")).unwrap();
        let start = |at: usize| {
            let path = |(place, name): (usize, &str)| match place == unshared {
                true => name.into(),
                false => homes[0].path().join(name),
            };
            let mut command = std::process::Command::new(BENCH);
            command.arg("etl").args(["in", "out", "checkpoint"].into_iter().enumerate().map(path));
            command.env("PENSTOCK_PEERS", peers.join(",")).env("PENSTOCK_PROCESS", at.to_string());
            Process::start(command.env("PENSTOCK_SECRET", SECRET).current_dir(&homes[at]))
        };
        for (status, errors) in [0, 1].map(start).map(Process::finish) {
            assert!(!status.success() && errors.contains(refusal), "{status}: {errors}");
            assert!(errors.contains("all processes must share it"), "{errors}");
        }
    }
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
    let mut copy = std::process::Command::new("sh");
    copy.args(["-c", r#"cp "$0" "$1" && echo more >> "$1""#, BENCH]).arg(&rebuilt);
    assert!(copy.status().unwrap().success());
    let (status, errors) =
        Process::start(&mut Job::new(rebuilt, "etl").command(&[], &peers, 1)).finish();
    assert!(!status.success() && errors.contains("they are different builds"), "{errors}");

    Process::start(&mut job.command(&[], &peers, 1)).succeed();
    leader.succeed();
    job.assert_exact();
}
