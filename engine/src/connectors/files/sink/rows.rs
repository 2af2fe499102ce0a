//! Hands each row to the format's writer for its partition's file, in bounded memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use penstock_core::connector::Writer;
use penstock_core::error::{Error, ErrorKind, Result};
use penstock_core::record::{Record, Schema};

use super::output::Output;
use super::partition::Partitions;
use super::writer::{Part, StagedFiles};
use crate::format::{FileWriter, FormatContext, RowError, WriteFiles};

/// Files are appended to once this much is unwritten for each.
const BUFFER_BYTES: usize = 256 << 10;

/// The format's writers are flushed once together they hold this much memory.
const HELD_BYTES: usize = 64 << 20;

struct OpenFile<T> {
    part: Part,
    writer: Box<dyn FileWriter<T>>,
}

impl<T> OpenFile<T> {
    fn is_full(&self, limit: u64) -> bool {
        let len = self.part.written + self.part.unwritten.len() as u64 + self.writer.held_bytes();
        self.part.has_rows && len >= limit
    }

    fn close(mut self, files: &mut StagedFiles) -> Result<()> {
        let header = self.writer.header().to_vec();
        self.writer.finish(&mut self.part.unwritten)?;
        files.close(self.part, &header)
    }
}

pub(super) struct RowWriter<T> {
    files: StagedFiles,
    format: Arc<dyn WriteFiles<T>>,
    schema: Schema,
    partitions: Partitions,
    roll_at_bytes: Option<u64>,
    /// The newest file of each partition folder.
    open: Vec<OpenFile<T>>,
    /// The place in `open` of each folder's file.
    places: BTreeMap<String, usize>,
    /// That of the last row's.
    current: Option<usize>,
}

impl<T: Record> RowWriter<T> {
    pub fn new(
        files: StagedFiles,
        format: Arc<dyn WriteFiles<T>>,
        output: &Output,
    ) -> Result<Self> {
        let (schema, roll_at_bytes) = (T::schema(), output.options.roll_at_bytes);
        let partitions = Partitions::new(&schema, output)?;
        let (open, places, current) = Default::default();
        Ok(Self { files, format, schema, partitions, roll_at_bytes, open, places, current })
    }

    fn write_row(&mut self, row: &T) -> Result<(), RowError> {
        if !self.partitions.columns().is_empty() {
            self.partitions.place(row)?;
            self.current = self.places.get(self.partitions.folder()).copied();
        }
        let file = match self.current.map(|at| &mut self.open[at]) {
            Some(file) if !self.roll_at_bytes.is_some_and(|limit| file.is_full(limit)) => file,
            _ => self.next_file()?,
        };
        file.writer.write(row, &mut file.part.unwritten)?;
        file.part.has_rows = true;
        Ok(())
    }

    /// Begins a file in the last row's folder, and closes the one before it.
    #[cold]
    fn next_file(&mut self) -> Result<&mut OpenFile<T>> {
        let folder = self.partitions.folder();
        let cx = FormatContext::new(&self.schema).partitioned_by(self.partitions.columns());
        let file = OpenFile { writer: self.format.writer(&cx)?, part: self.files.begin(folder) };
        let at = *self.places.entry(folder.to_owned()).or_insert(self.open.len());
        match self.open.get_mut(at) {
            Some(full) => std::mem::replace(full, file).close(&mut self.files)?,
            None => self.open.push(file),
        }
        self.current = Some(at);
        Ok(&mut self.open[at])
    }

    /// Flushes the writers that hold most, until half of their memory is free.
    fn bound_held_rows(&mut self) -> Result<()> {
        let mut held: usize = self.open.iter().map(|file| file.writer.held_memory()).sum();
        if held <= HELD_BYTES {
            return Ok(());
        }
        let mut files: Vec<_> =
            self.open.iter_mut().map(|file| (file.writer.held_memory(), file)).collect();
        files.sort_unstable_by_key(|(memory, _)| *memory);
        while let Some((memory, file)) = files.pop().filter(|_| held > HELD_BYTES / 2) {
            file.writer.flush(&mut file.part.unwritten)?;
            held -= memory;
        }
        Ok(())
    }

    fn bound_unwritten_bytes(&mut self) -> Result<()> {
        let count = self.open.len();
        let unwritten: usize = self.open.iter().map(|file| file.part.unwritten.len()).sum();
        if unwritten < BUFFER_BYTES * count.min(64) {
            return Ok(());
        }
        for OpenFile { part, .. } in
            self.open.iter_mut().filter(|file| !file.part.unwritten.is_empty())
        {
            part.flush(false)?;
            // Otherwise many folders would each keep the room that they once needed.
            if count > 64 {
                part.unwritten.shrink_to_fit();
            }
        }
        Ok(())
    }
}

impl<T: Record> Writer<T> for RowWriter<T> {
    fn write(&mut self, rows: Vec<T>) -> Result<()> {
        match self.write_or_reject(rows)?.into_iter().next() {
            Some((_, problem)) => Err(Error::new(ErrorKind::Data, problem)),
            None => Ok(()),
        }
    }

    fn write_or_reject(&mut self, rows: Vec<T>) -> Result<Vec<(usize, String)>> {
        let mut refused = Vec::new();
        for (index, row) in rows.iter().enumerate() {
            match self.write_row(row) {
                Ok(()) => {}
                Err(RowError::Bad(problem)) => refused.push((index, problem)),
                Err(RowError::Fatal(error)) => return Err(error),
            }
        }
        self.bound_held_rows()?;
        self.bound_unwritten_bytes()?;
        Ok(refused)
    }

    fn finish(mut self: Box<Self>) -> Result<Vec<String>> {
        self.open.into_iter().try_for_each(|file| file.close(&mut self.files))?;
        self.files.finish()
    }
}
