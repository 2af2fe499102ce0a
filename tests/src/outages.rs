//! Kills, freezes and cuts off the processes of a job, and checks that its output stays exact.

use std::time::Duration;

use crate::fleet::{FILES, Job, Process, addresses, eventually};
use crate::relay::Relay;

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

/// Sends `signal` to each of three processes, in a run of its own, and finishes on two. It gives how
/// many other processes failed, which each must do with the name of the one that was hit.
pub fn hit_each(job: &Job, signal: &str) -> u32 {
    let (mut random, mut failed) = (seeded(), 0);
    for victim in 0..3 {
        job.deliver(victim as i64 * FILES / 3..(victim as i64 + 1) * FILES / 3);
        let peers = addresses(3);
        let start = |at| {
            Process::start(job.command(&[], &peers, at).env("PENSTOCK_PEER_TIMEOUT_SECS", "3"))
        };
        let mut all = Vec::from([0, 1, 2].map(start));
        let mut hit = all.remove(victim);
        at_a_random_moment(job, &mut hit, &mut random);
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
    failed
}

/// What happens to a process.
#[derive(Clone, Copy)]
pub enum Hit {
    /// It is killed, and started again.
    Kill,
    /// It stands still until the others have given up on it.
    Freeze,
    /// For as long, the processes after it cannot reach it.
    Cut,
}

/// Hits the processes 0, 2 and 1 of a cluster that waits for its peers, within one start.
pub fn hit_and_rejoin(job: &Job, hits: [Hit; 3]) {
    const OUTAGE: Duration = Duration::from_millis(1500);
    let (mut random, relays) = (seeded(), Relay::start_all(3));
    let peers = Vec::from_iter(relays.iter().map(|relay| relay.address.clone()));
    job.deliver(0..FILES);
    let start = |at: usize| {
        let settings = [
            ("PENSTOCK_LISTEN", &*relays[at].target),
            ("PENSTOCK_PEER_TIMEOUT_SECS", "1"),
            ("PENSTOCK_REJOIN_SECS", "15"),
            ("PENSTOCK_CONNECT_SECS", "15"),
        ];
        Process::start(job.command(&[], &peers, at).envs(settings))
    };
    let mut all = [0, 1, 2].map(start);
    for (victim, hit) in [0, 2, 1].into_iter().zip(hits) {
        at_a_random_moment(job, &mut all[0], &mut random);
        match hit {
            Hit::Kill => {
                all[victim].signal("KILL");
                eventually("it is dead", || all[victim].has_ended());
                all[victim] = start(victim);
            }
            Hit::Freeze => {
                all[victim].signal("STOP");
                std::thread::sleep(OUTAGE);
                all[victim].signal("CONT");
            }
            Hit::Cut => {
                relays[victim].set_cut(true);
                std::thread::sleep(OUTAGE);
                relays[victim].set_cut(false);
            }
        }
    }
    // A process that is hit as the job ends comes back to find the others gone.
    for (status, errors) in all.map(Process::finish) {
        assert!(status.success() || errors.contains("has not joined"), "{status}: {errors}");
    }
    job.assert_exact();
}
