//! Finds out whether the processes of a cluster share their checkpoint, before any relies on it.
//!
//! Process 0 writes a file, which each of the others must find. Each of them then writes one, which
//! process 0 must find. A copy of the checkpoint does not pass, since the files have the run's id.

use std::sync::Arc;

use penstock_core::error::{Result, refused};

use super::frame;
use crate::storage::Store;

pub(crate) struct Probe {
    store: Arc<dyn Store>,
    /// The files are named as state is, so the next run deletes what a crash leaves.
    prefix: String,
}

impl Probe {
    /// The probe of a run whose first commit is to be `epoch`.
    pub fn new(store: &Arc<dyn Store>, epoch: u64, run_id: &str) -> Self {
        Self { store: store.clone(), prefix: frame::staged_name("state", epoch, run_id, "probe") }
    }

    fn path(&self, process: usize) -> String {
        format!("{}-{process}", self.prefix)
    }

    pub fn write(&self, process: usize) -> Result<()> {
        frame::put(&*self.store, &self.path(process), &[])
    }

    /// Fails unless the file of `process` is there.
    pub fn expect(&self, process: usize) -> Result<()> {
        let unshared = || {
            refused(format!(
                "the checkpoint {} lacks what process {process} has just written to it: all \
                 processes must share it, in a shared folder or on S3",
                self.store.location()
            ))
        };
        self.store.get(&self.path(process))?.map(drop).ok_or_else(unshared)
    }

    pub fn delete(&self, processes: usize) -> Result<()> {
        (0..processes).try_for_each(|process| self.store.delete(&self.path(process)))
    }
}
