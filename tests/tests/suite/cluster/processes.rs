//! The workloads of `bench` on real processes, which are killed and frozen.

use std::time::Duration;

use penstock_tests::fleet::{FILES, Job, Process, WORKLOADS, addresses, eventually};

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

/// Waits until the job has committed again, and then a random moment more.
fn at_a_random_moment(job: &Job, process: &mut Process, random: &mut fastrand::Rng) {
    let before = job.epoch();
    eventually("the job commits", || job.epoch() > before || process.has_ended());
    std::thread::sleep(Duration::from_millis(random.u64(..40)));
}

fn seeded() -> fastrand::Rng {
    let seed = std::env::var("PENSTOCK_SEED").map_or(1, |seed| seed.parse().unwrap());
    println!("PENSTOCK_SEED={seed}");
    fastrand::Rng::with_seed(seed)
}

#[test]
fn a_killed_or_frozen_process_fails_the_others_by_name_and_loses_nothing() {
    let (mut random, mut failed) = (seeded(), 0);
    for (workload, signal) in [("join", "KILL"), ("dedup", "STOP"), ("sessions", "KILL")] {
        let job = Job::new(BENCH, workload);
        for victim in 0..3 {
            job.deliver(victim as i64 * FILES / 3..(victim as i64 + 1) * FILES / 3);
            let peers = addresses(3);
            let start = |at| {
                Process::start(job.command(&[], &peers, at).env("PENSTOCK_PEER_TIMEOUT_SECS", "3"))
            };
            let mut all = Vec::from([0, 1, 2].map(start));
            let mut hit = all.remove(victim);
            at_a_random_moment(&job, &mut hit, &mut random);
            hit.signal(signal);
            for (status, errors) in all.into_iter().map(Process::finish) {
                let named = format!("has lost process {victim} ({})", peers[victim]);
                assert!(status.success() || errors.contains(&named), "{status}: {errors}");
                failed += u32::from(!status.success());
            }
            hit.signal("CONT");
            hit.finish();
        }
        job.run(2);
        job.assert_exact();
    }
    assert!(failed >= 6, "only {failed} processes noticed, so most signals came too late");
}

#[test]
fn a_cluster_that_waits_for_its_peers_carries_on_by_itself() {
    let mut random = seeded();
    for workload in ["hot_items", "dedup"] {
        let (job, peers) = (Job::new(BENCH, workload), addresses(3));
        job.deliver(0..FILES);
        let start = |at| {
            let settings = [
                ("PENSTOCK_PEER_TIMEOUT_SECS", "1"),
                ("PENSTOCK_REJOIN_SECS", "15"),
                ("PENSTOCK_CONNECT_SECS", "15"),
            ];
            Process::start(job.command(&[], &peers, at).envs(settings))
        };
        let mut all = [0, 1, 2].map(start);
        for (victim, freeze) in [(0, workload == "dedup"), (2, workload != "dedup"), (1, false)] {
            at_a_random_moment(&job, &mut all[0], &mut random);
            if freeze {
                all[victim].signal("STOP");
                // Long enough for the others to give up on it.
                std::thread::sleep(Duration::from_millis(1500));
                all[victim].signal("CONT");
            } else {
                all[victim].signal("KILL");
                eventually("it is dead", || all[victim].has_ended());
                all[victim] = start(victim);
            }
        }
        // A process that is hit as the job ends comes back to find the others gone.
        for (status, errors) in all.map(Process::finish) {
            assert!(status.success() || errors.contains("has not joined"), "{status}: {errors}");
        }
        job.assert_exact();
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
