//! Where a table's entries go when they do not fit in memory.
//!
//! Each spill writes a *run*: a file of entries in order of hash. An entry is alive in one place
//! only, so taking it back sets a bit and writes nothing. The files have no names, so a crash
//! leaves nothing behind, and they are never synced, since the checkpoint has all that they hold.

mod filter;
mod run;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use penstock_core::chunk::KeyRef;
use penstock_core::error::{Context, Result};
use penstock_core::state::{Cold, Take};
use run::{Run, RunWriter, Stream};

/// About how many entries are handed over at a time.
const PIECE: usize = 4096;

/// Runs are merged once this many are of like size, since each is asked for every new key.
const FAN_IN: usize = 6;

pub(crate) struct Runs {
    folder: PathBuf,
    runs: Vec<Run>,
}

impl Runs {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, runs: Vec::new() }
    }

    fn failed(&self) -> String {
        format!("cannot use {} for the state that does not fit in memory", self.folder.display())
    }

    /// The smallest runs, if enough of them are alike, or else one that is mostly dead.
    fn take_mergeable(&mut self) -> Vec<Run> {
        self.runs.sort_by_key(|run| std::cmp::Reverse(run.alive()));
        let alike = |runs: &[Run]| runs[0].alive() <= 3 * runs[FAN_IN - 1].alive();
        match self.runs.windows(FAN_IN).rposition(alike) {
            Some(first) => self.runs.split_off(first),
            None => self.runs.extract_if(.., |run| run.is_mostly_dead()).take(1).collect(),
        }
    }

    fn merge(&self, runs: &[Run]) -> Result<Run> {
        let mut writer = RunWriter::new(&self.folder, runs.iter().map(Run::alive).sum())?;
        let mut streams = runs.iter().map(Stream::new).collect::<Result<Vec<_>>>()?;
        loop {
            let heads = streams.iter_mut().filter_map(|stream| Some((stream.rank()?, stream)));
            let Some((_, least)) = heads.min_by_key(|(rank, _)| *rank) else {
                return writer.finish();
            };
            least.pop(&mut |entry| writer.push(entry))?;
        }
    }

    fn add(&mut self, count: usize, fill: &mut dyn FnMut(Take<'_>) -> Result<()>) -> Result<()> {
        let mut writer = RunWriter::new(&self.folder, count)?;
        fill(&mut |entry| writer.push(entry))?;
        self.runs.push(writer.finish()?);
        self.runs.retain(|run| run.alive() > 0);
        while let runs @ [_, ..] = &self.take_mergeable()[..] {
            self.runs.push(self.merge(runs)?);
        }
        Ok(())
    }
}

impl Cold for Runs {
    fn store(&mut self, count: usize, fill: &mut dyn FnMut(Take<'_>) -> Result<()>) -> Result<()> {
        self.add(count, fill).context(|| self.failed())
    }

    fn take(&mut self, keys: &[KeyRef<'_>], take: Take<'_>) -> Result<()> {
        let taken = self.runs.iter_mut().try_for_each(|run| run.take(keys, take));
        self.runs.retain(|run| run.alive() > 0);
        taken.context(|| self.failed())
    }

    fn take_due(&mut self, through: i64, take: Take<'_>) -> Result<()> {
        let mut due = self.runs.iter_mut().filter(|run| run.next_due() <= through);
        let taken = due.next().map_or(Ok(()), |run| run.take_due(through, PIECE, take));
        self.runs.retain(|run| run.alive() > 0);
        taken.context(|| self.failed())
    }

    fn scan(&self, from: usize, show: Take<'_>) -> Result<Option<usize>> {
        let mut block = from;
        for run in &self.runs {
            if block < run.blocks() {
                let shown = run.scan(block, PIECE, show)?;
                return Ok(Some(from + shown));
            }
            block -= run.blocks();
        }
        Ok(None)
    }

    fn next_due(&self) -> Option<i64> {
        self.runs.iter().map(Run::next_due).min().filter(|due| *due != i64::MAX)
    }

    fn memory(&self) -> u64 {
        self.runs.iter().map(Run::memory).sum()
    }

    fn disk(&self) -> u64 {
        self.runs.iter().map(Run::disk).sum()
    }
}
