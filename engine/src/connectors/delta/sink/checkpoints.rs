//! Writes the log's checkpoints, which spare readers all the commits before them.
//!
//! One lists every file of the table, so its cost grows with the table. It is therefore written on a
//! thread of its own, and so rarely that it takes a tenth of that thread's time at most.

use std::thread::JoinHandle;
use std::time::Instant;

use delta_kernel::SnapshotRef;
use penstock_core::error::Result;

use super::super::errors::FromKernel;
use super::super::location::Location;
use crate::io::spawn;

/// Spark's default for `delta.checkpointInterval`.
const INTERVAL: u64 = 10;

#[derive(Default)]
pub(super) struct Checkpoints {
    /// It gives when the next may begin.
    running: Option<JoinHandle<Instant>>,
    not_before: Option<Instant>,
}

impl Checkpoints {
    /// Whether one has ended since the last call. With `waits`, one that is running is let end.
    pub fn has_ended(&mut self, waits: bool) -> bool {
        let ended = self.running.take_if(|thread| waits || thread.is_finished());
        ended.map(|thread| self.not_before = thread.join().ok()).is_some()
    }

    /// Begins one if the log needs it. With `is_last`, there will be no later chance.
    pub fn begin_if_due(
        &mut self,
        snapshot: &SnapshotRef,
        location: &Location,
        is_last: bool,
    ) -> Result<()> {
        let interval = snapshot.table_properties().checkpoint_interval.map_or(INTERVAL, u64::from);
        let since = snapshot.version() - snapshot.log_segment().checkpoint_version.unwrap_or(0);
        let is_rested = is_last || self.not_before.is_none_or(|time| time <= Instant::now());
        if since < interval || !is_rested || self.running.is_some() {
            return Ok(());
        }
        let (snapshot, location) = (snapshot.clone(), location.clone());
        let write = move || {
            let started = Instant::now();
            // The table is whole without it, and the next may succeed.
            if let Err(error) = snapshot.checkpoint(&location, None).ours() {
                tracing::warn!("cannot write a checkpoint of {}: {error}", location.path.display());
            }
            started + 10 * started.elapsed()
        };
        self.running = Some(spawn("delta-checkpoint".into(), write)?);
        Ok(())
    }
}

impl Drop for Checkpoints {
    fn drop(&mut self) {
        self.has_ended(true);
    }
}
