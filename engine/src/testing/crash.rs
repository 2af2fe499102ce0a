//! A crash, as a checkpoint sees it: from one operation on, a run can do nothing more.

use std::sync::Arc;

use parking_lot::Mutex;
use penstock_core::error::{Error, ErrorKind, Result};

use crate::storage::{MemoryStore, Store};

/// One run's way to the checkpoint. Sinks publish between two of its operations, so a crash before
/// each operation is also one before and after each publication.
pub(super) struct Mortal {
    files: MemoryStore,
    life: Mutex<Life>,
}

pub(super) enum Life {
    /// With how many operations it has left, if they are counted.
    Alive(Option<u64>),
    /// With the operation that it did not live to make.
    Dead(String),
}

impl Mortal {
    pub fn new(files: MemoryStore, operations: Option<u64>) -> Arc<Self> {
        Arc::new(Self { files, life: Mutex::new(Life::Alive(operations)) })
    }

    /// Ends the run's access, and says how it stood until then.
    pub fn kill(&self) -> Life {
        std::mem::replace(&mut *self.life.lock(), Life::Dead(String::new()))
    }

    pub fn is_dead(&self) -> bool {
        matches!(*self.life.lock(), Life::Dead(_))
    }

    /// The lock is held throughout, so that no other thread's operation lands after the crash.
    fn attempt<T>(&self, verb: &str, path: &str, run: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut life = self.life.lock();
        match &mut *life {
            Life::Alive(Some(0)) => *life = Life::Dead(format!("{verb} `{path}`")),
            Life::Alive(left) => {
                *left = left.map(|left| left - 1);
                return run();
            }
            Life::Dead(_) => {}
        }
        Err(Error::new(ErrorKind::Io, "the test has crashed this run"))
    }
}

impl Store for Mortal {
    fn location(&self) -> String {
        self.files.location()
    }

    fn put_if_absent(&self, path: &str, parts: &[&[u8]]) -> Result<bool> {
        self.attempt("writing", path, || self.files.put_if_absent(path, parts))
    }

    fn get(&self, path: &str) -> Result<Option<Vec<u8>>> {
        self.attempt("reading", path, || self.files.get(path))
    }

    fn list(&self, folder: &str) -> Result<Vec<String>> {
        self.attempt("listing", folder, || self.files.list(folder))
    }

    fn delete(&self, path: &str) -> Result<()> {
        self.attempt("deleting", path, || self.files.delete(path))
    }
}
