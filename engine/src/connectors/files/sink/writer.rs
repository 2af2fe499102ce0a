//! The files that one worker stages in one epoch. A file without a row is never made.

use std::path::PathBuf;

use penstock_core::connector::{Epoch, SinkContext};
use penstock_core::error::Result;

use super::output::Output;
use super::rolling;
use super::target::{StagedFile, Staging};
use crate::storage::disk;

/// One staged file. It is open only while it is written to, since there may be very many.
pub(super) struct Part {
    /// Its partition folder, with the closing `/`.
    folder: String,
    /// Its number among this worker's files.
    number: usize,
    /// It has none if the row that began it was refused.
    pub has_rows: bool,
    path: PathBuf,
    /// How many bytes are in the file, and those that come next.
    pub written: u64,
    pub unwritten: Vec<u8>,
}

impl Part {
    pub fn flush(&mut self, durably: bool) -> Result<()> {
        if self.has_rows {
            disk::append(&self.path, &self.unwritten[..], durably)?;
            self.written += self.unwritten.len() as u64;
            self.unwritten.clear();
        }
        Ok(())
    }
}

pub(super) struct StagedFiles {
    output: Output,
    staging: Staging,
    /// What their names start with, while they are staged and after.
    staged_prefix: String,
    published_prefix: String,
    /// By number, each that has been closed with rows in it.
    closed: Vec<Option<StagedFile>>,
}

impl StagedFiles {
    pub fn new(
        output: &Output,
        staging: Staging,
        cx: &SinkContext,
        epoch: Epoch,
        worker: usize,
    ) -> Self {
        Self {
            output: output.clone(),
            staging,
            staged_prefix: format!(".{}-{}-{worker}", epoch.number, cx.run_id),
            published_prefix: format!("part-{:08}-{worker:03}-{}", epoch.number, &cx.run_id[..8]),
            closed: Vec::new(),
        }
    }

    fn staged_name(&self, number: usize) -> String {
        format!("{}-{number}.tmp", self.staged_prefix)
    }

    /// Begins a file of the partition `folder`.
    pub fn begin(&mut self, folder: &str) -> Part {
        let number = self.closed.len();
        self.closed.push(None);
        let path = self.staging.folder.join(self.staged_name(number));
        Part {
            folder: folder.to_owned(),
            number,
            has_rows: false,
            path,
            written: 0,
            unwritten: Vec::new(),
        }
    }

    /// Makes a finished file durable. It may be joined with others that have the same `header`.
    pub fn close(&mut self, mut part: Part, header: &[u8]) -> Result<()> {
        part.flush(true)?;
        let (name, target) = (self.staged_name(part.number), self.target(&part, header));
        self.closed[part.number] = part.has_rows.then_some(StagedFile { name, target });
        Ok(())
    }

    /// Where a file goes, within the sink's folder.
    fn target(&self, Part { folder, number, .. }: &Part, header: &[u8]) -> String {
        let (name, extension) = (&self.published_prefix, self.output.format.extension());
        let rolls = self.output.options.rolls();
        if !rolls && folder.is_empty() {
            return format!("{name}.{extension}");
        }
        // On a volume that folds case, `US` and `us` are one folder, so the names must differ too.
        let name = format!("{name}-{number:04}.{extension}");
        if rolls { rolling::segment_path(folder, &name, header) } else { format!("{folder}{name}") }
    }

    /// What the commit holds for each file that has been closed.
    pub fn finish(self) -> Result<Vec<String>> {
        (self.staging.finish)(&self.closed.into_iter().flatten().collect::<Vec<_>>())
    }
}
