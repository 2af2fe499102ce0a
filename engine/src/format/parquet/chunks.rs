//! Gives the decoder the bytes of some columns, in few reads and without touching other columns.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use parquet::errors::ParquetError;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::{ChunkReader, Length};
use penstock_core::error::Error;

use crate::format::input::InputFile;

/// So much of a column is read at a time, since a read from an object store is a request.
const WINDOW_BYTES: u64 = 1 << 20;

/// A column of a row group, and the part of it that is in memory.
struct Window {
    /// Where the column lies in the file.
    column: Range<u64>,
    /// The offset in the file of `bytes`.
    start: u64,
    bytes: Bytes,
}

#[derive(Default)]
struct State {
    windows: Vec<Window>,
    /// The decoder keeps only the text of an error, and a failed disk must not pass for damage.
    failure: Option<Error>,
}

#[derive(Clone)]
pub(crate) struct Chunks {
    pub file: Arc<dyn InputFile>,
    state: Arc<Mutex<State>>,
}

impl Chunks {
    pub fn new(file: Arc<dyn InputFile>) -> Self {
        Self { file, state: Arc::default() }
    }

    /// Names the columns that will be read next.
    pub fn expect<'a>(&self, columns: impl Iterator<Item = &'a ColumnChunkMetaData>) {
        let window = |(start, len): (u64, u64)| Window {
            column: start..start.saturating_add(len).min(self.len()),
            start,
            bytes: Bytes::new(),
        };
        self.state.lock().windows = columns.map(|column| window(column.byte_range())).collect();
    }

    /// The disk's own error if there has been one, and otherwise the decoder's.
    pub fn blame(&self, error: impl Into<ParquetError>) -> ParquetError {
        let failure = self.state.lock().failure.take();
        failure.map_or_else(|| error.into(), |failure| ParquetError::External(failure.into()))
    }

    /// At least `len` bytes from `start`.
    fn at(&self, start: u64, len: u64) -> Result<Bytes, ParquetError> {
        let beyond = || ParquetError::EOF(format!("it ends before the {len} bytes at {start}"));
        let end = start.checked_add(len).filter(|end| *end <= self.len()).ok_or_else(beyond)?;
        let State { windows, failure } = &mut *self.state.lock();
        let window = windows.iter_mut().find(|window| window.column.contains(&start));
        if let Some(Window { start: held, bytes, .. }) = &window
            && *held <= start
            && end <= held + bytes.len() as u64
        {
            return Ok(bytes.slice((start - held) as usize..));
        }
        let ahead = window.as_ref().map_or(0, |window| WINDOW_BYTES.min(window.column.end - start));
        let bytes = Bytes::from(
            self.file
                .read_at(start, len.max(ahead))
                .map_err(|error| ParquetError::External(failure.insert(error).clone().into()))?,
        );
        if let Some(window) = window {
            (window.start, window.bytes) = (start, bytes.clone());
        }
        if (bytes.len() as u64) < len { Err(beyond()) } else { Ok(bytes) }
    }
}

impl Length for Chunks {
    fn len(&self) -> u64 {
        self.file.size()
    }
}

impl ChunkReader for Chunks {
    type T = Cursor;

    fn get_read(&self, start: u64) -> Result<Cursor, ParquetError> {
        Ok(Cursor { chunks: self.clone(), next: start, held: Bytes::new() })
    }

    fn get_bytes(&self, start: u64, len: usize) -> Result<Bytes, ParquetError> {
        Ok(self.at(start, len as u64)?.slice(..len))
    }
}

/// Reads on from an offset, as the decoder does for the header of a page.
pub(crate) struct Cursor {
    chunks: Chunks,
    held: Bytes,
    /// The offset after what is held.
    next: u64,
}

impl Read for Cursor {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.held.is_empty() && self.next < self.chunks.len() {
            let len = (self.chunks.len() - self.next).min(out.len() as u64);
            self.held = self.chunks.at(self.next, len).map_err(io::Error::other)?;
            self.next += self.held.len() as u64;
        }
        let len = out.len().min(self.held.len());
        out[..len].copy_from_slice(&self.held.split_to(len));
        Ok(len)
    }
}
