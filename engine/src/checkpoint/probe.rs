//! Finds out whether the processes of a cluster share their checkpoint, before any relies on it.
//!
//! Process 0 writes a file, and each other process that finds it writes one, which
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

    pub fn is_written(&self, process: usize) -> Result<bool> {
        Ok(self.store.get(&self.path(process))?.is_some())
    }

    /// In process 0: fails unless `process` has written its file.
    pub fn expect(&self, process: usize) -> Result<()> {
        if self.is_written(process)? {
            return Ok(());
        }
        Err(refused(format!(
            "the checkpoint {} is not the same in process 0 and in process {process}: all processes \
             must share it, in a shared folder or on S3",
            self.store.location()
        )))
    }

    pub fn delete(&self, processes: usize) -> Result<()> {
        (0..processes).try_for_each(|process| self.store.delete(&self.path(process)))
    }
}
