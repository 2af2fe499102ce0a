//! Stages one worker's rows of one epoch. A file without a row is never made.

use std::collections::{BTreeMap, BinaryHeap};
use std::path::{Path, PathBuf};

use penstock_core::connector::{Epoch, SinkContext};
use penstock_core::error::{Error, ErrorKind, Result};
use penstock_core::record::{Record, Schema};

use super::super::encoder::{Body, Encoder};
use super::super::{Files, fs};
use super::partition::Partitions;
use super::rolling;
use super::target::Staging;

/// A writer appends to its files once it holds this much for each.
const BUFFER_BYTES: usize = 256 << 10;

/// It ends row groups early once those of all its files take this much memory.
const GROUPS_BYTES: usize = 64 << 20;

/// One staged file. It is open only while it is written to, since there may be very many.
struct Part {
    /// Its partition folder, with the closing `/`.
    folder: String,
    /// Its number among this writer's files.
    number: usize,
    /// It has none if the row that began it was refused.
    has_rows: bool,
    path: PathBuf,
    written: u64,
    body: Body,
}

impl Part {
    fn flush(&mut self, durably: bool) -> Result<()> {
        if !self.has_rows {
            return Ok(());
        }
        fs::append(&self.path, &self.body.unwritten[..], durably)?;
        self.written += self.body.unwritten.len() as u64;
        self.body.unwritten.clear();
        Ok(())
    }
}

pub(super) struct FileWriter {
    files: Files,
    /// The local folder that it writes to.
    staging: PathBuf,
    encoder: Encoder,
    /// They are found with the first row, since an untyped one brings its columns with it.
    partitions: Option<Partitions>,
    /// What the names of its files start with, while they are staged and after.
    staged: String,
    name: String,
    parts: Vec<Part>,
    /// The newest of `parts` for each folder.
    open: BTreeMap<String, usize>,
    folder: String,
}

impl FileWriter {
    pub fn new(
        files: &Files,
        staging: PathBuf,
        schema: &Schema,
        cx: &SinkContext,
        epoch: Epoch,
        worker: usize,
    ) -> Self {
        Self {
            files: files.clone(),
            staging,
            encoder: Encoder::new(files, schema),
            partitions: None,
            staged: format!(".{}-{}-{worker}", epoch.number, cx.run_id),
            name: format!("part-{:08}-{worker:03}-{}", epoch.number, &cx.run_id[..8]),
            parts: Vec::new(),
            open: BTreeMap::new(),
            folder: String::new(),
        }
    }

    /// The part that takes the next row of `self.folder`.
    fn part(&mut self) -> Result<usize> {
        if let Some(&at) = self.open.get(&self.folder) {
            let part = &mut self.parts[at];
            let len = part.written + part.body.len();
            if !part.has_rows || self.files.roll_at_bytes.is_none_or(|limit| len < limit) {
                return Ok(at);
            }
            part.body.end()?;
            part.flush(false)?;
            part.body = Body::default();
        }
        let (at, folder) = (self.parts.len(), self.folder.clone());
        let path = self.staging.join(format!("{}-{at}.tmp", self.staged));
        let mut body = Body::default();
        body.unwritten.extend(self.encoder.header());
        self.open.insert(folder.clone(), at);
        self.parts.push(Part { folder, number: at, has_rows: false, path, written: 0, body });
        Ok(at)
    }

    /// Ends the largest row groups, until half of the memory is free.
    fn bound_row_groups(&mut self) -> Result<()> {
        let size = |at: &usize| (self.parts[*at].body.held(), *at);
        let mut held: usize = self.open.values().map(|at| size(at).0).sum();
        if held <= GROUPS_BYTES {
            return Ok(());
        }
        let mut sizes: BinaryHeap<_> = self.open.values().map(size).collect();
        while let Some((bytes, at)) = sizes.pop().filter(|_| held > GROUPS_BYTES / 2) {
            self.parts[at].body.release()?;
            held -= bytes;
        }
        Ok(())
    }

    fn handle(&self, Part { folder, number, path, .. }: &Part) -> String {
        let staged = path.file_name().map_or(Path::new(""), Path::new).display();
        let (name, extension) = (&self.name, self.files.format.extension());
        let rolls = self.files.rolls();
        if !rolls && folder.is_empty() {
            return format!("{staged} {name}.{extension}");
        }
        // On a volume that folds case, `US` and `us` are one folder, so the names must differ too.
        let name = format!("{name}-{number:04}.{extension}");
        if !rolls {
            return format!("{staged} {folder}{name}");
        }
        format!("{staged} {}", rolling::segment_path(folder, &name, &self.encoder.kind()))
    }

    /// Gives the indexes of the rows that it cannot write, with what is wrong with each.
    pub fn write<T: Record>(&mut self, rows: &[T]) -> Result<Vec<(usize, String)>> {
        let mut refused = Vec::new();
        for (index, row) in rows.iter().enumerate() {
            let problem = match self.load(row) {
                Ok(()) => {
                    let at = self.part()?;
                    let problem = self.encoder.write(row, &mut self.parts[at].body)?;
                    self.parts[at].has_rows |= problem.is_none();
                    problem
                }
                Err(error) if error.kind() == ErrorKind::Data => Some(error.to_string()),
                Err(error) => return Err(error),
            };
            refused.extend(problem.map(|problem| (index, problem)));
        }
        self.bound_memory().map(|()| refused)
    }

    /// Hands a row to the encoder, and finds its folder.
    fn load(&mut self, row: &impl Record) -> Result<()> {
        let cells = self.encoder.load(row)?;
        let partitions = match &mut self.partitions {
            Some(partitions) => partitions,
            none => none.insert(Partitions::new(cells, &self.files)?),
        };
        partitions.folder(cells, &mut self.folder)
    }

    fn bound_memory(&mut self) -> Result<()> {
        self.bound_row_groups()?;
        let held: usize = self.open.values().map(|at| self.parts[*at].body.unwritten.len()).sum();
        if held < BUFFER_BYTES * self.open.len().min(64) {
            return Ok(());
        }
        for part in self.parts.iter_mut().filter(|part| !part.body.unwritten.is_empty()) {
            part.flush(false)?;
            // Otherwise many folders would each keep the room that they once needed.
            if self.open.len() > 64 {
                part.body.unwritten = Vec::new();
            }
        }
        Ok(())
    }
}

impl Staging for FileWriter {
    fn files(&mut self) -> &mut FileWriter {
        self
    }

    fn into_handles(mut self: Box<Self>) -> Result<Vec<String>> {
        self.parts.retain(|part| part.has_rows);
        self.parts.iter_mut().try_for_each(|part| {
            part.body.end()?;
            part.flush(true)?;
            part.body = Body::default();
            Ok::<_, Error>(())
        })?;
        fs::sync_folder(&self.staging)?;
        Ok(self.parts.iter().map(|part| self.handle(part)).collect())
    }
}
