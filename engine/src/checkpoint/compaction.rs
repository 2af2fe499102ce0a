//! Merges state files on a thread of its own, so that a commit never waits for it.
//!
//! The newest files are merged with each older one that is not much larger than they are together.
//! So the list stays short, and a large old file is rewritten only once as much again has changed.

use std::thread::JoinHandle;

use penstock_core::error::{Result, catch_panic};

use super::{Commit, Log, StateFile};
use crate::io::spawn;

/// No merge starts while there are fewer files.
const MIN_FILES: usize = 8;

/// A commit waits for a running merge once there are this many.
const MAX_FILES: usize = 64;

#[derive(Default)]
pub(crate) struct Compactor {
    /// The range of the commit's files that is being merged.
    running: Option<(std::ops::Range<usize>, JoinHandle<Result<StateFile>>)>,
}

fn first_to_merge(files: &[StateFile]) -> usize {
    let mut first = files.len() - 2;
    let mut newer = files[first].bytes + files[first + 1].bytes;
    // Small files cost their number, not their size.
    while first > 0 && files[first - 1].bytes <= (2 * newer).max(64 << 10) {
        first -= 1;
        newer += files[first].bytes;
    }
    first
}

impl Compactor {
    /// Starts a merge of some of the files of `confirmed`, if one is due.
    pub fn start(&mut self, log: &Log, confirmed: &Commit) -> Result<()> {
        if self.running.is_some() || confirmed.state.len() < MIN_FILES {
            return Ok(());
        }
        let range = first_to_merge(&confirmed.state)..confirmed.state.len();
        let (files, from_nothing) = (confirmed.state[range.clone()].to_vec(), range.start == 0);
        let (log, epoch, run_id) = (log.clone(), confirmed.epoch, confirmed.run_id.clone());
        let merge = move || {
            log.put_state(epoch, &run_id, "merged", &[&log.merged_state(&files, from_nothing)?])
        };
        self.running = Some((range, spawn("compaction".to_owned(), || catch_panic(merge))?));
        Ok(())
    }

    /// Puts a finished merge in the place of the files that it was made of.
    pub fn adopt(&mut self, files: &mut Vec<StateFile>, wait: bool) -> Result<()> {
        let wait = wait || files.len() >= MAX_FILES;
        if let Some((range, merge)) = self.running.take_if(|(_, merge)| wait || merge.is_finished())
        {
            files.splice(range, [merge.join().expect("the merge catches its panics")?]);
        }
        Ok(())
    }
}

/// No write may outlive the run's lock.
impl Drop for Compactor {
    fn drop(&mut self) {
        if let Some((_, merge)) = self.running.take() {
            let _ = merge.join();
        }
    }
}
