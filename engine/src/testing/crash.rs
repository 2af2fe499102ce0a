//! A crash, as a checkpoint sees it: from one operation on, a run can do nothing more.

use std::sync::Arc;

use parking_lot::Mutex;
use penstock_core::error::{Error, ErrorKind, Result};

use crate::storage::{MemoryStore, Store};

/// One run's way to the checkpoint. Sinks publish between two of its operations, so a crash before
/// each operation is also one before and after each publication.
pub(super) struct CrashingStore {
    files: MemoryStore,
    access: Mutex<Access>,
}

/// Whether a run can still reach its checkpoint.
pub(super) enum Access {
    /// It crashes after this many more operations, or with `None` never.
    Alive { operations_left: Option<u64> },
    /// It has crashed just before this operation.
    Dead { before: String },
}

impl CrashingStore {
    pub fn new(files: MemoryStore, operations: Option<u64>) -> Arc<Self> {
        Arc::new(Self { files, access: Mutex::new(Access::Alive { operations_left: operations }) })
    }

    /// Ends the run's access, and says how it stood until then.
    pub fn kill(&self) -> Access {
        std::mem::replace(&mut *self.access.lock(), Access::Dead { before: String::new() })
    }

    pub fn is_dead(&self) -> bool {
        matches!(*self.access.lock(), Access::Dead { .. })
    }

    /// The lock is held throughout, so that no other thread's operation lands after the crash.
    fn attempt<T>(&self, verb: &str, path: &str, run: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut access = self.access.lock();
        match &mut *access {
            Access::Alive { operations_left: Some(0) } => {
                *access = Access::Dead { before: format!("{verb} `{path}`") }
            }
            Access::Alive { operations_left: left } => {
                *left = left.map(|left| left - 1);
                return run();
            }
            Access::Dead { .. } => {}
        }
        Err(Error::new(ErrorKind::Io, "the test has crashed this run"))
    }
}

impl Store for CrashingStore {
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
