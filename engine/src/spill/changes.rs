//! An epoch's changes to a step's state, where they are too many to wait for the commit in memory.
//!
//! Each time that the step is saved, its changes are sorted into a file, as a layer is. Reading the
//! files as one then gives what a single save at the end of the epoch would have given.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::path::Path;

use penstock_core::error::{Context, Result};
use penstock_core::state::{LayerWriter, Merge, Pieces};

use super::store::cannot_use;

/// A merge holds one piece of each file in memory.
const PIECE_BYTES: usize = 128 << 10;

/// Files are merged once this many have been through equally many merges.
const FAN_IN: usize = 16;

type Writer<'a> = LayerWriter<&'a mut dyn FnMut(Vec<u8>) -> Result<()>>;

/// Pieces, each after its length. As an iterator it gives those that are left.
struct SortedFile {
    file: File,
    pieces: usize,
    /// How many merges its changes have been through.
    merges: u32,
}

impl SortedFile {
    fn write(
        folder: &Path,
        merges: u32,
        fill: impl FnOnce(&mut Writer<'_>) -> Result<()>,
    ) -> Result<Self> {
        std::fs::create_dir_all(folder)?;
        let (mut file, mut pieces) = (tempfile::tempfile_in(folder)?, 0);
        let mut put = |piece: Vec<u8>| {
            pieces += 1;
            file.write_all(&piece.len().to_ne_bytes())?;
            Ok(file.write_all(&piece)?)
        };
        let mut writer: Writer<'_> = LayerWriter::new(PIECE_BYTES, &mut put);
        fill(&mut writer)?;
        writer.finish()?;
        file.rewind()?;
        Ok(Self { file, pieces, merges })
    }

    fn read_piece(&mut self) -> Result<Vec<u8>> {
        let mut len = [0; size_of::<usize>()];
        self.file.read_exact(&mut len)?;
        let mut piece = vec![0; usize::from_ne_bytes(len)];
        self.file.read_exact(&mut piece)?;
        Ok(piece)
    }
}

impl Iterator for SortedFile {
    type Item = Result<Vec<u8>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.pieces = self.pieces.checked_sub(1)?;
        Some(self.read_piece().context(|| "cannot read back spilled state".to_owned()))
    }
}

/// The files of one step on one worker, oldest first.
#[derive(Default)]
pub(crate) struct SpilledChanges(Vec<SortedFile>);

impl SpilledChanges {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds the deltas of one save.
    pub fn add(&mut self, folder: &Path, deltas: Vec<Vec<u8>>) -> Result<()> {
        if deltas.is_empty() {
            return Ok(());
        }
        let file = SortedFile::write(folder, 0, |writer| writer.sort(&deltas));
        drop(deltas);
        self.0.push(file.context(|| cannot_use(folder))?);
        while let Some([first, .., last]) = self.0.last_chunk::<FAN_IN>()
            && first.merges == last.merges
        {
            self.merge_from(folder, self.0.len() - FAN_IN)?;
        }
        Ok(())
    }

    fn merge_from(&mut self, folder: &Path, first: usize) -> Result<()> {
        let merges = self.0[first].merges + 1;
        let layers = self.0.drain(first..).map(|file| Box::new(file) as Pieces).collect();
        let merge = Merge::new(layers, false)?;
        let file = SortedFile::write(folder, merges, |writer| writer.copy(merge));
        self.0.push(file.context(|| cannot_use(folder))?);
        Ok(())
    }

    /// Gives all the changes as one layer, if there are any, and starts on the next epoch.
    pub fn take(&mut self, folder: &Path) -> Result<Option<Pieces>> {
        if self.0.len() > 1 {
            self.merge_from(folder, 0)?;
        }
        Ok(self.0.pop().map(|file| Box::new(file) as Pieces))
    }
}
