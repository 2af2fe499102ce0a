//! Each process writes and reads its own share of the checkpoint.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use penstock::inspect::Checkpoint;
use penstock::prelude::*;
use penstock::storage::{MemoryStore, Store};
use penstock::{Result, StreamingQuery};
use penstock_tests::checks::sorted;
use penstock_tests::relay::Relay;

use super::{assert_fails, relayed_sessions, sessions, start_all, try_start_all};

/// A shared store as one process sees it.
#[derive(Clone)]
struct Counted {
    store: MemoryStore,
    written: Arc<AtomicUsize>,
    state_read: Arc<AtomicUsize>,
}

fn counted(store: &MemoryStore, processes: usize) -> Vec<Counted> {
    let one =
        |_| Counted { store: store.clone(), written: Arc::default(), state_read: Arc::default() };
    (0..processes).map(one).collect()
}

impl Store for Counted {
    fn location(&self) -> String {
        "shared".to_owned()
    }

    fn put_if_absent(&self, path: &str, parts: &[&[u8]]) -> Result<bool> {
        self.written.fetch_add(parts.iter().map(|part| part.len()).sum(), SeqCst);
        self.store.put_if_absent(path, parts)
    }

    fn get(&self, path: &str) -> Result<Option<Vec<u8>>> {
        let bytes = self.store.get(path)?;
        let state = bytes.as_ref().filter(|_| path.starts_with("state/"));
        self.state_read.fetch_add(state.map_or(0, Vec::len), SeqCst);
        Ok(bytes)
    }

    fn list(&self, folder: &str) -> Result<Vec<String>> {
        self.store.list(folder)
    }

    fn delete(&self, path: &str) -> Result<()> {
        self.store.delete(path)
    }
}

/// Writes numbers to eight files.
fn deliver(folder: &Path, numbers: Range<u64>) {
    for file in 0..8 {
        let own = numbers.clone().filter(|n| n % 8 == file);
        let name = format!("{}-{}-{file}.json", numbers.start, numbers.end);
        std::fs::write(folder.join(name), String::from_iter(own.map(|n| format!("{n}\n"))))
            .unwrap();
    }
}

/// Each distinct number takes a kilobyte of state. The sink's rows are staged in the checkpoint.
fn start(
    session: &Session,
    folder: &Path,
    store: &Counted,
    sink: &MemorySink<u64>,
) -> Result<StreamingQuery> {
    session.configure(|settings| settings.state_memory(64 << 20))?;
    let rows = session.read_stream().source(Files::json(folder)).load::<u64>()?;
    let writer =
        rows.group_by(|n| format!("{n:01000}")).distinct().write_stream().sink(sink.clone());
    writer.checkpoint_store(store.clone()).trigger(Trigger::available_now()).start()
}

fn run(
    sessions: &[Session],
    folder: &Path,
    store: &MemoryStore,
    sink: &MemorySink<u64>,
) -> Vec<Counted> {
    let stores = counted(store, sessions.len());
    let queries = start_all(sessions, |at, session| start(session, folder, &stores[at], sink));
    queries.iter().for_each(|query| query.await_termination().unwrap());
    stores
}

#[test]
fn process_0_receives_and_writes_about_as_much_as_any_other() {
    let folder = tempfile::tempdir().unwrap();
    deliver(folder.path(), 0..4000);
    deliver(folder.path(), 4000..8000);
    for processes in [2, 4, 8] {
        let (relays, sink) = (Relay::start_all(processes), MemorySink::new());
        let stores = run(&relayed_sessions(&relays), folder.path(), &MemoryStore::new(), &sink);
        assert_eq!(sink.rows().len(), 8000);
        let written = Vec::from_iter(stores.iter().map(|store| store.written.load(SeqCst)));
        let traffic = relays.iter().flat_map(|relay| [&relay.inward, &relay.outward]);
        let received = Vec::from_iter(traffic.map(|it| it.lock().unwrap().bytes.len()));
        // Process 0 calls nobody, so the first of these is all that it receives.
        for (what, bytes) in [("writes", written), ("receives", received)] {
            let others = bytes[1..].iter().sum::<usize>() / (processes - 1);
            let ratio = bytes[0] as f64 / others as f64;
            println!("of {processes}, process 0 {what} {ratio:.2} times the others' mean");
            assert!(ratio < 1.5, "of {processes}, process 0 {what} {bytes:?}");
        }
    }
}

#[test]
fn a_restart_reads_only_the_files_of_its_own_key_groups() {
    const STATE: usize = 24_000_000;
    let (folder, store, sink) =
        (tempfile::tempdir().unwrap(), MemoryStore::new(), MemorySink::new());
    deliver(folder.path(), 0..24_000);
    run(&sessions(1), folder.path(), &store, &sink);
    // After a change of the number of processes, each reads its share again, to write it anew.
    for (round, (processes, passes)) in [(4, 2), (4, 1), (3, 2), (1, 2)].into_iter().enumerate() {
        deliver(folder.path(), 23_000..24_100 + 100 * round as u64);
        for process in run(&sessions(processes), folder.path(), &store, &sink) {
            let (read, share) = (process.state_read.load(SeqCst), STATE / processes);
            let limit = passes * (share + (3 << 20));
            assert!((share * 9 / 10..limit).contains(&read), "{read} bytes in round {round}");
        }
        assert!(sorted(sink.rows()) == Vec::from_iter(0..24_100 + 100 * round as u64));
        let checkpoint = Checkpoint::in_store(&Session::new().unwrap(), store.clone()).unwrap();
        let keys = checkpoint.distinct_keys::<String>("distinct-0").unwrap().collect().unwrap();
        assert_eq!(keys.len(), sink.rows().len());
        assert_eq!(store.list("state").unwrap().len() as u64, checkpoint.commit().state_files);
    }
}

#[test]
fn a_copy_of_the_checkpoint_is_refused_and_nothing_changes() {
    let (folder, store, sink) =
        (tempfile::tempdir().unwrap(), MemoryStore::new(), MemorySink::new());
    deliver(folder.path(), 0..100);
    run(&sessions(2), folder.path(), &store, &sink);
    let (copy, before) = (MemoryStore::new(), format!("{store:?}"));
    for part in ["commits", "state"] {
        for path in store.list(part).unwrap().iter().map(|name| format!("{part}/{name}")) {
            copy.put_if_absent(&path, &[&store.get(&path).unwrap().unwrap()]).unwrap();
        }
    }
    let stores = [counted(&store, 1), counted(&copy, 1)].concat();
    let start = |at: usize, session: &Session| start(session, folder.path(), &stores[at], &sink);
    for outcome in try_start_all(&sessions(2), start) {
        assert_fails(
            outcome,
            &["the checkpoint shared is not the same", "all processes must share it"],
        );
    }
    assert_eq!(format!("{store:?}"), before);
}

#[test]
fn a_start_that_fails_in_process_0_gives_every_process_that_reason() {
    let (folder, store, sink) =
        (tempfile::tempdir().unwrap(), MemoryStore::new(), MemorySink::new());
    deliver(folder.path(), 0..100);
    run(&sessions(3), folder.path(), &store, &sink);
    let lost = store.list("state").unwrap().into_iter().find(|name| name.ends_with("delta0-0"));
    store.delete(&format!("state/{}", lost.unwrap())).unwrap();
    for _ in 0..5 {
        let stores = counted(&store, 3);
        let start =
            |at: usize, session: &Session| start(session, folder.path(), &stores[at], &sink);
        for outcome in try_start_all(&sessions(3), start) {
            assert_fails(outcome, &["delta0-0 is missing"]);
        }
    }
}
