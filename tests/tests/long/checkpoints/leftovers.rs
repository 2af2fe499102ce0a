//! What a failed run has staged for a later epoch is not taken for the next run's.

use std::sync::{Mutex, mpsc};

use penstock::prelude::*;
use penstock::storage::{MemoryStore, Store};
use penstock::{Error, ErrorKind, Result};

/// Holds up the commit of the first batch until the second has a file in the outbox, and then fails it.
struct Overtaken {
    files: MemoryStore,
    second_batch: Box<dyn Fn() + Send + Sync>,
    staged: (mpsc::Sender<()>, Mutex<mpsc::Receiver<()>>),
}

impl Store for Overtaken {
    fn location(&self) -> String {
        self.files.location()
    }

    fn put_if_absent(&self, path: &str, parts: &[&[u8]]) -> Result<bool> {
        if path == "commits/1" {
            (self.second_batch)();
            self.staged.1.lock().unwrap().recv().unwrap();
            return Err(Error::new(ErrorKind::Io, "injected"));
        }
        let written = self.files.put_if_absent(path, parts);
        if path.starts_with("outbox/2-") {
            self.staged.0.send(()).unwrap();
        }
        written
    }

    fn get(&self, path: &str) -> Result<Option<Vec<u8>>> {
        self.files.get(path)
    }

    fn list(&self, folder: &str) -> Result<Vec<String>> {
        self.files.list(folder)
    }

    fn delete(&self, path: &str) -> Result<()> {
        self.files.delete(path)
    }
}

#[test]
fn a_new_run_stages_an_epoch_under_names_of_its_own() {
    let (input, sink, files) = (MemoryStream::new(), MemorySink::new(), MemoryStore::new());
    let session = Session::builder().workers(1).build().unwrap();
    let writer = || {
        let lengths = session.read_stream().source(input.clone()).load::<usize>().unwrap();
        lengths.map(|len| "x".repeat(len)).write_stream().sink(sink.clone())
    };
    // This much is written to the outbox at once, and not only when its epoch commits.
    const LARGE: usize = 5 << 20;
    let (more, (staged, is_staged)) = (input.clone(), mpsc::channel());
    let second_batch = Box::new(move || more.add([LARGE]));
    let store =
        Overtaken { files: files.clone(), second_batch, staged: (staged, is_staged.into()) };
    input.add([1]);
    writer().checkpoint_store(store).start().unwrap().await_termination().unwrap_err();

    writer().checkpoint_store(files).start().unwrap().drain().unwrap();
    assert_eq!(sink.rows().iter().map(String::len).collect::<Vec<_>>(), [1, LARGE]);
}

/// On a store with no lock, as S3 is. The older run commits during each of the start's operations in turn.
#[test]
fn a_start_that_cannot_succeed_leaves_the_older_run_alive() {
    use super::faults::{Fault, Faults, Faulty};

    let (store, folder) = (penstock::storage::MemoryStore::new(), tempfile::tempdir().unwrap());
    let (input, sink, table) =
        (MemoryStream::new(), MemorySink::new(), folder.path().join("a.json"));
    let start = |session: &Session, faults| {
        let rows = session.read_stream().source(input.clone()).load::<u64>()?.group_by(|_| 1_u64);
        let ones = session.read().source(Files::json(&table)).load::<u64>()?.group_by(|n| *n);
        let joined = rows.join(penstock::join::Inner, ones).select(|n, _| n);
        joined
            .write_stream()
            .sink(sink.clone())
            .checkpoint_store(Faulty(store.clone(), faults))
            .start()
    };
    std::fs::write(&table, "1\n").unwrap();
    let sessions = [(); 2].map(|()| Session::new().unwrap());
    let older = start(&sessions[0], Faults::none()).unwrap();
    std::fs::write(&table, "\"no number\"\n").unwrap();
    for at in 0..10 {
        let (input, running) = (input.clone(), older.clone());
        let commit = Fault::Call(Box::new(move || {
            input.add([at]);
            // One of a query's own threads may not wait for another query.
            let commit = || running.process_all_available();
            std::thread::scope(|scope| scope.spawn(commit).join().unwrap()).unwrap();
        }));
        let error = start(&sessions[1], Faults::new(at, commit)).unwrap_err();
        assert_eq!(error.kind(), penstock::ErrorKind::Data, "{error}");
    }
    input.add([10]);
    older.process_all_available().unwrap();
    assert_eq!(sink.rows().last(), Some(&10));
}
