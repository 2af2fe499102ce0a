//! One table's spilled entries, in a few files that are merged as they pile up.

use std::path::{Path, PathBuf};

use penstock_core::chunk::KeyRef;
use penstock_core::error::{Context, Result};
use penstock_core::state::{Cold, EachEntry};

use super::file::{LiveEntries, SpillFile, SpillWriter};

/// About how many entries are handed over at a time.
const PIECE: usize = 4096;

/// Files are merged once this many are of like size, since each is asked for every new key.
const FAN_IN: usize = 6;

pub(crate) struct SpillStore {
    folder: PathBuf,
    pub(super) files: Vec<SpillFile>,
}

pub(super) fn cannot_use(folder: &Path) -> String {
    format!("cannot use {} for the state that does not fit in memory", folder.display())
}

impl SpillStore {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, files: Vec::new() }
    }

    fn failed(&self) -> String {
        cannot_use(&self.folder)
    }

    /// The smallest files, if enough of them are alike, or else one that is mostly dead.
    fn take_mergeable(&mut self) -> Vec<SpillFile> {
        self.files.sort_by_key(|file| std::cmp::Reverse(file.alive()));
        let alike = |files: &[SpillFile]| files[0].alive() <= 3 * files[FAN_IN - 1].alive();
        match self.files.windows(FAN_IN).rposition(alike) {
            Some(first) => self.files.split_off(first),
            None => self.files.extract_if(.., |file| file.is_mostly_dead()).take(1).collect(),
        }
    }

    fn merge(&self, files: &[SpillFile]) -> Result<SpillFile> {
        let mut writer = SpillWriter::new(&self.folder, files.iter().map(SpillFile::alive).sum())?;
        let mut readers = files.iter().map(LiveEntries::new).collect::<Result<Vec<_>>>()?;
        loop {
            let heads = readers.iter_mut().filter_map(|reader| Some((reader.rank()?, reader)));
            let Some((_, least)) = heads.min_by_key(|(rank, _)| *rank) else {
                return writer.finish();
            };
            least.pop(&mut |entry| writer.push(entry))?;
        }
    }

    fn add(
        &mut self,
        count: usize,
        fill: &mut dyn FnMut(EachEntry<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut writer = SpillWriter::new(&self.folder, count)?;
        fill(&mut |entry| writer.push(entry))?;
        self.files.push(writer.finish()?);
        self.files.retain(|file| file.alive() > 0);
        while let files @ [_, ..] = &self.take_mergeable()[..] {
            self.files.push(self.merge(files)?);
        }
        Ok(())
    }
}

impl Cold for SpillStore {
    fn store(
        &mut self,
        count: usize,
        fill: &mut dyn FnMut(EachEntry<'_>) -> Result<()>,
    ) -> Result<()> {
        self.add(count, fill).context(|| self.failed())
    }

    fn take(&mut self, keys: &[KeyRef<'_>], take: EachEntry<'_>) -> Result<()> {
        let taken = self.files.iter_mut().try_for_each(|file| file.take(keys, take));
        self.files.retain(|file| file.alive() > 0);
        taken.context(|| self.failed())
    }

    fn take_due(&mut self, through: i64, take: EachEntry<'_>) -> Result<()> {
        let mut due = self.files.iter_mut().filter(|file| file.next_due() <= through);
        let taken = due.next().map_or(Ok(()), |file| file.take_due(through, PIECE, take));
        self.files.retain(|file| file.alive() > 0);
        taken.context(|| self.failed())
    }

    fn scan(&self, from: usize, show: EachEntry<'_>) -> Result<Option<usize>> {
        let mut block = from;
        for file in &self.files {
            if block < file.blocks() {
                let shown = file.scan(block, PIECE, show)?;
                return Ok(Some(from + shown));
            }
            block -= file.blocks();
        }
        Ok(None)
    }

    fn next_due(&self) -> Option<i64> {
        self.files.iter().map(SpillFile::next_due).min().filter(|due| *due != i64::MAX)
    }

    fn memory(&self) -> u64 {
        self.files.iter().map(SpillFile::memory).sum()
    }

    fn disk(&self) -> u64 {
        self.files.iter().map(SpillFile::disk).sum()
    }
}
