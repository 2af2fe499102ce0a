//! A cluster whose processes are in network namespaces of the test's own, which it cuts apart.

use std::process::Command;

use penstock_tests::fleet::{FILES, Job, Process, eventually};

fn ip(arguments: &str) -> bool {
    Command::new("ip").args(arguments.split(' ')).status().unwrap().success()
}

/// Three hosts on a bridge that is in a fourth namespace. Nothing leads out of them.
struct Hosts(String);

impl Hosts {
    fn new() -> Self {
        let hosts = Self(format!("penstock-{}", std::process::id()));
        let (switch, run) =
            (&hosts.0, |arguments: String| assert!(ip(&arguments), "ip {arguments}"));
        run(format!("netns add {switch}"));
        run(format!("-n {switch} link add bridge up type bridge"));
        for at in 0..3 {
            let host = hosts.name(at);
            run(format!("netns add {host}"));
            run(format!("-n {switch} link add port{at} type veth peer name wire netns {host}"));
            run(format!("-n {switch} link set port{at} master bridge up"));
            run(format!("-n {host} address add 192.0.2.{}/24 dev wire", at + 1));
            run(format!("-n {host} link set wire up"));
            run(format!("-n {host} link set lo up"));
        }
        hosts
    }

    fn name(&self, host: usize) -> String {
        format!("{}-{host}", self.0)
    }

    /// An isolated port reaches only those that are not, and drops the rest without a word.
    fn isolate(&self, hosts: &[usize], how: &str) {
        for host in hosts {
            assert!(ip(&format!(
                "-n {} link set port{host} type bridge_slave isolated {how}",
                self.0
            )));
        }
    }

    fn start(&self, job: &Job, rejoin: &str) -> [Process; 3] {
        let peers = [1, 2, 3].map(|host| format!("192.0.2.{host}:7000"));
        [0, 1, 2].map(|at| {
            let mut command = job.command(&["ip", "netns", "exec", &self.name(at)], &peers, at);
            Process::start(
                command.env("PENSTOCK_PEER_TIMEOUT_SECS", "1").env("PENSTOCK_REJOIN_SECS", rejoin),
            )
        })
    }
}

impl Drop for Hosts {
    fn drop(&mut self) {
        for name in (0..3).map(|host| self.name(host)).chain([self.0.clone()]) {
            ip(&format!("netns delete {name}"));
        }
    }
}

fn await_commit(job: &Job) {
    let before = job.epoch();
    eventually("the job commits", || job.epoch() > before);
}

#[test]
fn a_partition_ends_every_process_or_is_waited_out_and_results_stay_exact() {
    let (hosts, job) = (Hosts::new(), Job::new(env!("CARGO_BIN_EXE_bench"), "join"));
    job.deliver(0..FILES);
    // All from all, and then only the two followers from each other.
    for cut in [&[0, 1, 2][..], &[1, 2]] {
        let all = hosts.start(&job, "");
        await_commit(&job);
        hosts.isolate(cut, "on");
        for (status, errors) in all.map(Process::finish) {
            assert!(!status.success(), "{cut:?} was cut too late");
            assert!(
                errors.contains("has lost process") && errors.contains("silent for 1s"),
                "{errors}"
            );
        }
        hosts.isolate(cut, "off");
    }
    let mut all = hosts.start(&job, "60");
    await_commit(&job);
    hosts.isolate(&[0, 2], "on");
    std::thread::sleep(std::time::Duration::from_secs(4));
    assert!(!all.iter_mut().any(Process::has_ended));
    hosts.isolate(&[0, 2], "off");
    all.into_iter().for_each(Process::succeed);
    job.assert_exact();
}
