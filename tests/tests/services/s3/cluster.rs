//! A cluster of real processes, whose output and checkpoint are in the bucket.

use penstock_tests::fleet::Job;
use penstock_tests::outages::{Hit, hit_and_rejoin, hit_each};

use super::rig::{Rig, endpoint};

fn job(workload: &'static str) -> Job {
    let variables = vec![
        ("AWS_ENDPOINT_URL", endpoint()),
        ("AWS_ACCESS_KEY_ID", "testkey".to_owned()),
        ("AWS_SECRET_ACCESS_KEY", "testsecret".to_owned()),
    ];
    Job::new(env!("CARGO_BIN_EXE_bench"), workload).writing_to(Rig::new().s3, variables)
}

#[test]
fn a_killed_process_fails_the_others_and_loses_nothing() {
    assert!(hit_each(&job("join"), "KILL") >= 2, "most signals came too late");
}

#[test]
fn a_kill_a_freeze_and_a_partition_are_waited_out() {
    hit_and_rejoin(&job("dedup"), [Hit::Freeze, Hit::Kill, Hit::Cut]);
}
