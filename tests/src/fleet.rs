//! Runs the workloads of `bench` on clusters of real processes.

use std::fs;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use penstock::storage::{LocalStore, Store};
use serde_json::json;

/// The workloads.
pub const WORKLOADS: [&str; 6] = ["ysb", "etl", "hot_items", "sessions", "join", "dedup"];

/// The number of files of each stream.
pub const FILES: i64 = 24;
const ROWS: i64 = 250;

/// Addresses on loopback that are free, with ports below those that the system hands out.
pub fn addresses(count: usize) -> Vec<String> {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let port = || 20_000 + (std::process::id() * 211 + NEXT.fetch_add(1, Relaxed)) % 12_000;
    let all = std::iter::repeat_with(|| format!("127.0.0.1:{}", port()));
    all.filter(|address| TcpListener::bind(address).is_ok()).take(count).collect()
}

/// Waits until `holds`, for two minutes at most.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(120), "it never happened that {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// One workload with its folders.
pub struct Job {
    program: PathBuf,
    workload: &'static str,
    /// Holds the input.
    root: tempfile::TempDir,
    /// Holds the output and the checkpoint.
    written: Box<dyn Store>,
    /// What its processes need to reach that.
    variables: Vec<(&'static str, String)>,
}

impl Job {
    /// A job of the program at `bench`, with no input yet.
    pub fn new(bench: impl Into<PathBuf>, workload: &'static str) -> Self {
        let root = tempfile::tempdir().unwrap();
        let written = Box::new(LocalStore::new(root.path()));
        Self { program: bench.into(), workload, root, written, variables: Vec::new() }
    }

    /// Has it keep its output and its checkpoint in `store`, which its processes reach by `variables`.
    #[must_use]
    pub fn writing_to(self, store: impl Store, variables: Vec<(&'static str, String)>) -> Self {
        Self { written: Box::new(store), variables, ..self }
    }

    /// Adds these files of each stream.
    pub fn deliver(&self, files: std::ops::Range<i64>) {
        let write = |stream: &str, file: i64, row: &dyn Fn(i64, i64) -> serde_json::Value| {
            let folder = self.root.path().join("in").join(stream);
            let line = |n: i64| format!("{}\n", row(n, 1_700_000_000_000 + n * 20 - n % 7 * 100));
            let lines: String = (file * ROWS..(file + 1) * ROWS).map(line).collect();
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join(format!("{file}.json")), lines).unwrap();
        };
        write(
            "campaigns",
            0,
            &|n, _| json!({"ad_id": n.to_string(), "campaign_id": (n / 10).to_string()}),
        );
        for file in files {
            match self.workload {
                "ysb" => write("ad_events", file, &|n, time| {
                    let (ad, kind) =
                        ((n * 7 % ROWS).to_string(), ["view", "click"][n as usize % 2]);
                    json!({"user_id": "", "page_id": "", "ad_id": ad, "ad_type": "", "event_type": kind, "event_time": time, "ip_address": ""})
                }),
                "dedup" => write(
                    "payments",
                    file,
                    &|n, time| json!({"id": (n - n % 3 / 2 * 50).to_string(), "account": n, "amount": 1, "event_time": time}),
                ),
                _ => write(
                    "bids",
                    file,
                    &|n, time| json!({"auction": n - n % 90, "bidder": n / 400 * 50 + n % 83, "price": n, "channel": "", "url": "", "date_time": time}),
                ),
            }
            write(
                "auctions",
                file,
                &|n, time| json!({"id": n, "item_name": "x", "seller": n, "category": 10 + n % 4, "initial_bid": 1, "date_time": time, "expires": time}),
            );
        }
    }

    /// The command of one process. `prefix` is a program to run it with, and its arguments.
    pub fn command(&self, prefix: &[&str], peers: &[String], process: usize) -> Command {
        let mut words = prefix.iter().map(Path::new).chain([&*self.program]);
        let mut command = Command::new(words.next().unwrap());
        command.args(words).arg(self.workload);
        command.arg(self.root.path().join("in")).envs(self.variables.clone());
        command.args(["out", "checkpoint"].map(|it| format!("{}/{it}", self.written.location())));
        command.env("PENSTOCK_WORKERS", "2").env("PENSTOCK_SECRET", "a test's own secret");
        if peers.len() > 1 {
            command
                .env("PENSTOCK_PEERS", peers.join(","))
                .env("PENSTOCK_PROCESS", process.to_string());
        }
        command
    }

    /// Runs it to the end of its input.
    pub fn run(&self, processes: usize) {
        let peers = addresses(processes);
        let all: Vec<_> =
            (0..processes).map(|at| Process::start(&mut self.command(&[], &peers, at))).collect();
        all.into_iter().for_each(Process::succeed);
    }

    /// The number of the newest commit.
    pub fn epoch(&self) -> Option<u64> {
        let commits = self.written.list("checkpoint/commits").unwrap();
        commits.iter().filter_map(|name| name.parse().ok()).max()
    }

    /// The names of the output's files.
    pub fn files(&self) -> Vec<String> {
        let names = self.written.list("out").unwrap().into_iter();
        names.filter(|name| !name.starts_with('.')).collect()
    }

    fn rows(&self) -> Vec<String> {
        let read = |name| self.written.get(&format!("out/{name}")).unwrap().unwrap();
        let text = String::from_utf8(self.files().into_iter().flat_map(read).collect()).unwrap();
        let mut rows: Vec<_> = text.lines().map(String::from).collect();
        rows.sort();
        rows
    }

    /// Compares the output with that of one undisturbed process on all the input.
    pub fn assert_exact(&self) {
        let alone = Self::new(&self.program, self.workload);
        alone.deliver(0..FILES);
        alone.run(1);
        let (found, expected) = (self.rows(), alone.rows());
        assert!(expected.len() > 100, "{} has only {} rows", self.workload, expected.len());
        assert!(
            found == expected,
            "{}: {} rows for {}",
            self.workload,
            found.len(),
            expected.len()
        );
    }
}

/// A running process, which is killed when this is dropped.
pub struct Process(Child, tempfile::NamedTempFile);

impl Process {
    /// Starts it.
    pub fn start(command: &mut Command) -> Self {
        let errors = tempfile::NamedTempFile::new().unwrap();
        let child = command.stdin(Stdio::null()).stderr(errors.reopen().unwrap()).spawn();
        Self(child.unwrap(), errors)
    }

    /// Sends it a signal, such as `STOP`, unless it has ended.
    pub fn signal(&mut self, name: &str) {
        if !self.has_ended() {
            let kill = format!("kill -{name} {}", self.0.id());
            assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        }
    }

    /// Whether it has ended.
    pub fn has_ended(&mut self) -> bool {
        self.0.try_wait().unwrap().is_some()
    }

    /// Waits for its end, and gives what it wrote to standard error, which must show no panic.
    pub fn finish(mut self) -> (ExitStatus, String) {
        eventually("a process ended", || self.has_ended());
        let errors = fs::read_to_string(self.1.path()).unwrap();
        assert!(!errors.contains("panicked"), "{errors}");
        (self.0.wait().unwrap(), errors)
    }

    /// Waits for its end, which must be a success.
    pub fn succeed(self) {
        let (status, errors) = self.finish();
        assert!(status.success(), "{status}: {errors}");
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}
