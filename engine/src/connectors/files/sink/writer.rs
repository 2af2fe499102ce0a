//! The files that one worker stages in one epoch. A file without a row is never made.

use std::path::{Path, PathBuf};

use penstock_core::connector::{Epoch, SinkContext};
use penstock_core::error::Result;

use super::super::fs;
use super::output::Output;
use super::rolling;

/// Staged files, wherever they will be shown.
pub(super) trait Staging: Send {
    fn files(&mut self) -> &mut StagedFiles;
    /// What `publish` needs to show the files that have been closed.
    fn into_handles(self: Box<Self>) -> Result<Vec<String>>;
}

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
            fs::append(&self.path, &self.unwritten[..], durably)?;
            self.written += self.unwritten.len() as u64;
            self.unwritten.clear();
        }
        Ok(())
    }
}

pub(super) struct StagedFiles {
    output: Output,
    /// The local folder that they are in.
    staging: PathBuf,
    /// What their names start with, while they are staged and after.
    staged: String,
    name: String,
    /// By number, the handle of each that has been closed with rows in it.
    handles: Vec<Option<String>>,
}

impl StagedFiles {
    pub fn new(
        output: &Output,
        staging: PathBuf,
        cx: &SinkContext,
        epoch: Epoch,
        worker: usize,
    ) -> Self {
        Self {
            output: output.clone(),
            staging,
            staged: format!(".{}-{}-{worker}", epoch.number, cx.run_id),
            name: format!("part-{:08}-{worker:03}-{}", epoch.number, &cx.run_id[..8]),
            handles: Vec::new(),
        }
    }

    /// Begins a file of the partition `folder`.
    pub fn begin(&mut self, folder: &str) -> Part {
        let number = self.handles.len();
        self.handles.push(None);
        let path = self.staging.join(format!("{}-{number}.tmp", self.staged));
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
        self.handles[part.number] = part.has_rows.then(|| self.handle(&part, header));
        Ok(())
    }

    fn handle(&self, Part { folder, number, path, .. }: &Part, header: &[u8]) -> String {
        let staged = path.file_name().map_or(Path::new(""), Path::new).display();
        let (name, extension) = (&self.name, self.output.format.extension());
        let rolls = self.output.options.rolls();
        if !rolls && folder.is_empty() {
            return format!("{staged} {name}.{extension}");
        }
        // On a volume that folds case, `US` and `us` are one folder, so the names must differ too.
        let name = format!("{name}-{number:04}.{extension}");
        if !rolls {
            return format!("{staged} {folder}{name}");
        }
        format!("{staged} {}", rolling::segment_path(folder, &name, header))
    }
}

impl Staging for StagedFiles {
    fn files(&mut self) -> &mut StagedFiles {
        self
    }

    fn into_handles(self: Box<Self>) -> Result<Vec<String>> {
        fs::sync_folder(&self.staging)?;
        Ok(self.handles.into_iter().flatten().collect())
    }
}
