//! Ways to watch a running query, and to hold it up.

use std::any::Any;
use std::fmt::Debug;
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use penstock::connector::Source;
use penstock::connectors::{Foreach, ForeachWriter};
use penstock::prelude::*;
use penstock::storage::{MemoryStore, Store};
use penstock::{Data, Error, ErrorKind, Result};
pub use penstock_tests::checks::sorted;

/// How long a test waits for something that must happen.
pub const PATIENCE: Duration = secs(30);

/// An interval of which no multiple comes during a test.
pub const NEVER: Duration = days(100_000);

pub fn session(workers: usize) -> Session {
    Session::builder().workers(workers).build().unwrap()
}

pub fn read<T: Data>(session: &Session, source: impl Source<T>) -> Dataset<T> {
    session.read_stream().source(source).load().unwrap()
}

pub fn numbers(session: &Session) -> (MemoryStream<u64>, Dataset<u64>) {
    let input = MemoryStream::new();
    (input.clone(), read(session, input))
}

/// Waits for a condition that nothing announces.
#[track_caller]
pub fn eventually(mut met: impl FnMut() -> bool) {
    let start = Instant::now();
    while !met() {
        assert!(start.elapsed() < PATIENCE, "the condition was never met");
        std::thread::sleep(millis(1));
    }
}

#[track_caller]
pub fn assert_fails<T>(outcome: Result<T>, kind: ErrorKind, words: &str) {
    let Err(error) = outcome else { panic!("it succeeded, and was to fail with {words:?}") };
    assert!(
        error.kind() == kind && error.to_string().contains(words),
        "{:?}: {error}",
        error.kind()
    );
}

#[track_caller]
pub fn assert_refused<T>(outcome: Result<T>, words: &str) {
    assert_fails(outcome, ErrorKind::Query, words);
}

/// What other threads have seen, in order.
pub struct Seen<T>(Arc<(Mutex<Vec<T>>, Condvar)>);

impl<T> Clone for Seen<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Clone + Debug> Seen<T> {
    pub fn new() -> Self {
        Self(Arc::default())
    }

    pub fn push(&self, item: T) {
        self.0.0.lock().unwrap().push(item);
        self.0.1.notify_all();
    }

    pub fn all(&self) -> Vec<T> {
        self.0.0.lock().unwrap().clone()
    }

    #[track_caller]
    pub fn wait_until(&self, met: impl Fn(&[T]) -> bool) -> Vec<T> {
        let (items, changed) = &*self.0;
        let waited = changed.wait_timeout_while(items.lock().unwrap(), PATIENCE, |all| !met(all));
        let all = waited.unwrap().0.clone();
        assert!(met(&all), "only this was seen: {all:?}");
        all
    }

    #[track_caller]
    pub fn wait_for(&self, count: usize) -> Vec<T> {
        self.wait_until(|all| all.len() >= count)
    }
}

/// As a sink it is immediate.
impl<T: Data + Debug> ForeachWriter<T> for Seen<T> {
    fn process(&mut self, row: T) -> Result<(), BoxError> {
        self.push(row);
        Ok(())
    }
}

impl<T> Seen<T> {
    pub fn sink(&self) -> Foreach<Self> {
        Foreach::new(self.clone())
    }
}

/// A store in memory that runs each operation through a hook, which may delay it or fail it.
pub struct Hooked(MemoryStore, Box<Hook>);

type Hook = dyn Fn(&mut dyn FnMut()) -> Result<()> + Send + Sync;

impl Hooked {
    pub fn new(
        store: &MemoryStore,
        hook: impl Fn(&mut dyn FnMut()) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self(store.clone(), Box::new(hook))
    }

    /// Works until `dies` says so, and never again: what a checkpoint sees of a killed process.
    /// The first operation to fail still takes effect if `applies_last`.
    pub fn dying(
        store: &MemoryStore,
        applies_last: bool,
        dies: impl Fn() -> bool + Send + Sync + 'static,
    ) -> Self {
        let dead = Mutex::new(false);
        Self::new(store, move |apply| {
            let mut dead = dead.lock().unwrap();
            if !*dead {
                *dead = dies();
                if !*dead || applies_last {
                    apply();
                }
            }
            if *dead { Err(Error::new(ErrorKind::Io, "killed")) } else { Ok(()) }
        })
    }

    fn run<T>(&self, operation: impl Fn(&MemoryStore) -> Result<T>) -> Result<T> {
        let mut outcome = None;
        (self.1)(&mut || outcome = Some(operation(&self.0)))?;
        outcome.expect("a hook applies the operation or fails it")
    }
}

impl Store for Hooked {
    fn location(&self) -> String {
        self.0.location()
    }

    fn put_if_absent(&self, path: &str, parts: &[&[u8]]) -> Result<bool> {
        self.run(|store| store.put_if_absent(path, parts))
    }

    fn get(&self, path: &str) -> Result<Option<Vec<u8>>> {
        self.run(|store| store.get(path))
    }

    fn list(&self, folder: &str) -> Result<Vec<String>> {
        self.run(|store| store.list(folder))
    }

    fn delete(&self, path: &str) -> Result<()> {
        self.run(|store| store.delete(path))
    }

    fn lock(&self, holder: &str) -> Result<Box<dyn Any + Send>> {
        self.0.lock(holder)
    }
}
