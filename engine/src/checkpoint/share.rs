//! The part of the state that one process keeps.

use std::ops::Range;

use penstock_core::codec::KEY_GROUPS;

use super::rewrite::TableName;

/// The name of a source's table within its step. It belongs to no worker.
pub(crate) const LEDGER: &str = "ledger";

/// A range of key groups. Whoever has the first group also has all of the sources' ledgers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Share(pub Range<usize>);

impl Share {
    pub const ALL: Self = Self(0..KEY_GROUPS);

    /// The groups of one process's workers, however many each process has.
    pub fn of(process: usize, processes: usize) -> Self {
        let first = |process: usize| (process * KEY_GROUPS).div_ceil(processes);
        Self(first(process)..first(process + 1))
    }

    /// The groups that it has of the table with this name.
    pub fn groups_in(&self, table: &str) -> Range<usize> {
        match TableName::of(table).table {
            LEDGER if self.0.start == 0 => Self::ALL.0,
            LEDGER => 0..0,
            _ => self.0.clone(),
        }
    }
}

pub(super) fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

#[cfg(test)]
mod tests {
    use penstock_core::codec::{group_of, hash_key, worker_of};

    use super::*;

    #[test]
    fn a_process_has_just_the_groups_of_its_workers() {
        for (processes, workers) in [(1, 3), (3, 1), (3, 5), (7, 2), (100, 9)] {
            for hash in (0..20_000_u32).map(|key| hash_key(&key.to_le_bytes())) {
                let owner = worker_of(hash, processes * workers) / workers;
                let has =
                    |process: &usize| Share::of(*process, processes).0.contains(&group_of(hash));
                assert!((0..processes).filter(has).eq([owner]));
            }
        }
    }
}
