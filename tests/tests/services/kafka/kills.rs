//! Runs a query in a child process, and kills it again and again. The child is this test binary,
//! running the same test, which begins by asking [`job`] whether it is the child.

use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use penstock::StreamingQuery;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::brokers::{self, BROKERS, Killed};
use super::rig::{PATIENCE, eventually};

const JOB: &str = "PENSTOCK_TEST_CHILD";
const STARTED: &str = "child: started";
const COMMITTED: &str = "child: committed";
const SIGKILL: i32 = 9;

/// In a child, what its parent gave to [`Victim::new`].
pub fn job<J: DeserializeOwned>() -> Option<J> {
    std::env::var(JOB).ok().map(|job| serde_json::from_str(&job).unwrap())
}

/// In a child, reports on `query` until the parent closes its input, and then drains it.
pub fn serve(query: &StreamingQuery) {
    println!("{STARTED}");
    let draining = query.clone();
    std::thread::spawn(move || {
        std::io::stdin().lines().for_each(drop);
        draining.drain()
    });
    // No child lives this long unless it is stuck.
    let watched = query.clone();
    std::thread::spawn(move || {
        std::thread::sleep(PATIENCE / 2);
        eprintln!("child: {:?}\n{:?}", watched.status(), watched.last_progress());
    });
    for progress in futures::executor::block_on_stream(query.progress_stream()) {
        if progress.num_input_rows > 0 {
            println!("{COMMITTED}");
        }
    }
    query.await_termination().unwrap();
}

/// One run of the child. It is killed when this is dropped.
pub struct Run {
    child: Child,
    lines: mpsc::Receiver<String>,
}

impl Run {
    fn wait_for(&self, words: &str) {
        let next = || self.lines.recv_timeout(PATIENCE);
        while !next().unwrap_or_else(|why| panic!("no {words:?}: {why}")).ends_with(words) {}
    }

    /// Waits until the query has recovered.
    pub fn started(&self) {
        self.wait_for(STARTED);
    }

    /// Waits until the query has published another batch that had input.
    pub fn committed(&self) {
        self.wait_for(COMMITTED);
    }

    /// Sends SIGKILL to a child that must still be running.
    pub fn kill(mut self) {
        self.child.kill().unwrap();
        let status = self.child.wait().unwrap();
        assert_eq!(status.signal(), Some(SIGKILL), "the child ended by itself: {status}");
    }

    /// Has the query read what is left, close its windows and end.
    pub fn drain(mut self) {
        self.child.stdin = None;
        eventually("the child ends", || self.child.try_wait().unwrap().is_some());
        assert!(self.child.wait().unwrap().success(), "the child failed");
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A query that is run in children.
pub struct Victim {
    test: String,
    job: String,
    random: fastrand::Rng,
    kills: u32,
    /// How long the last child that was waited for took to start, and then to commit.
    pace: (Duration, Duration),
}

impl Victim {
    /// `test` is the calling test's full name, such as `kafka::exactly_once::in_batches`.
    pub fn new(test: &str, job: &impl Serialize) -> Self {
        let seed = fastrand::u64(..);
        println!("the seed of the kills is {seed}");
        let (job, random) = (serde_json::to_string(job).unwrap(), fastrand::Rng::with_seed(seed));
        Self { test: test.to_owned(), job, random, kills: 0, pace: Default::default() }
    }

    /// Starts a child.
    pub fn spawn(&self) -> Run {
        let mut child = Command::new(std::env::current_exe().unwrap())
            .args([&self.test, "--exact", "--nocapture"])
            .env(JOB, &self.job)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (output, (sender, lines)) = (child.stdout.take().unwrap(), mpsc::channel());
        std::thread::spawn(move || {
            BufReader::new(output).lines().map_while(Result::ok).try_for_each(|l| sender.send(l))
        });
        Run { child, lines }
    }

    /// Starts a child, which must have new input, and kills it. In turn that is soon after its first
    /// commit, on its way to that, and while it recovers. The times follow the machine's speed.
    pub fn run_and_kill(&mut self) {
        let (run, spawned) = (self.spawn(), Instant::now());
        let span = match self.kills % 5 {
            0 | 3 => {
                run.started();
                let starting = spawned.elapsed();
                run.committed();
                self.pace = (starting, spawned.elapsed() - starting);
                Duration::from_millis(40)
            }
            1 | 4 => {
                run.started();
                self.pace.1
            }
            _ => self.pace.0 + self.pace.1 / 2,
        };
        std::thread::sleep(span.mul_f64(self.random.f64()));
        run.kill();
        self.kills += 1;
    }
}

/// Kills each broker in turn. Between them they lead every partition and coordinate every
/// transaction and group, so each of those moves.
#[derive(Default)]
pub struct BrokerKills {
    done: usize,
    /// It ends when the last one to be killed runs again.
    restart: Option<std::thread::JoinHandle<()>>,
}

impl BrokerKills {
    /// Kills the next broker, runs `during`, and begins to start that broker again.
    pub fn kill_next(&mut self, during: impl FnOnce()) {
        self.restart.take().into_iter().for_each(|restart| restart.join().unwrap());
        let killed: Killed = brokers::kill(BROKERS[self.done]);
        self.done += 1;
        during();
        self.restart = Some(std::thread::spawn(move || drop(killed)));
    }
}

impl Drop for BrokerKills {
    fn drop(&mut self) {
        self.restart.take().into_iter().for_each(|restart| drop(restart.join()));
    }
}
