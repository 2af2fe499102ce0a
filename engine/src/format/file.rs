//! The traits of a format of files. What does not depend on the row type is apart from what does,
//! so that a format can serve some row types only, and be read but not written.

use std::sync::Arc;

use penstock_core::connector::Reader;
use penstock_core::error::Result;

use super::codec::RowError;
use super::context::FormatContext;
use super::input::InputFile;
use super::layout::{Layout, Opaque};

/// A format of files. For one frame a line, [`Lines`](super::Lines) implements it already.
///
/// ```
/// use std::io::Read as _;
/// use std::sync::Arc;
///
/// use penstock::connector::{Read, Reader, RowBuffer};
/// use penstock::format::{FileFormat, FormatContext, InputFile, ReadFiles};
/// use penstock::prelude::*;
///
/// /// Each byte of a file is a row.
/// struct Samples;
///
/// impl FileFormat for Samples {
///     fn name(&self) -> &str {
///         "samples"
///     }
/// }
///
/// impl ReadFiles<u8> for Samples {
///     fn reader(&self, file: Arc<dyn InputFile>, _: &FormatContext<'_>) -> penstock::Result<Box<dyn Reader<u8>>> {
///         let mut bytes = Vec::new();
///         file.bytes(0)?.read_to_end(&mut bytes)?;
///         Ok(Box::new(Unread((0..).zip(bytes))))
///     }
/// }
///
/// struct Unread<I>(I);
///
/// impl<I: Iterator<Item = (u64, u8)> + Send> Reader<u8> for Unread<I> {
///     fn read(&mut self, out: &mut RowBuffer<'_, u8>) -> penstock::Result<Read> {
///         while !out.is_full() {
///             let Some((position, sample)) = self.0.next() else { return Ok(Read::Done) };
///             out.push(position, 1, sample);
///         }
///         Ok(Read::More)
///     }
/// }
///
/// let folder = tempfile::tempdir()?;
/// std::fs::write(folder.path().join("a.samples"), [3, 1, 4])?;
/// let samples = Session::new()?.read().source(Files::new(Samples, folder.path())).load::<u8>()?;
/// assert_eq!(samples.collect()?, [3, 1, 4]);
/// # Ok::<(), BoxError>(())
/// ```
pub trait FileFormat: Send + Sync + 'static {
    /// Its name, for plans and messages. Checkpoints hold it.
    fn name(&self) -> &str;

    /// What the names of its files end in, after the dot. By default that is its name.
    fn extension(&self) -> &str {
        self.name()
    }

    /// How its files can be cut and joined. By default each is read whole, by one worker.
    fn layout(&self) -> Layout<'_> {
        Layout::Binary(&Opaque)
    }
}

/// A format whose files can be read as rows of `T`.
#[diagnostic::on_unimplemented(message = "`{Self}` does not read files as `{T}` rows")]
pub trait ReadFiles<T>: FileFormat {
    /// Refuses rows or options that it cannot read, when a query starts.
    fn check_readable(&self, cx: &FormatContext<'_>) -> Result<()> {
        let _ = cx;
        Ok(())
    }

    /// Opens a file, or its [range](InputFile::range). In text, a row's position is its offset from
    /// the start of the range, or without a range the number of its line.
    fn reader(
        &self,
        file: Arc<dyn InputFile>,
        cx: &FormatContext<'_>,
    ) -> Result<Box<dyn Reader<T>>>;
}

/// A format whose files can be written from rows of `T`.
#[diagnostic::on_unimplemented(message = "`{Self}` does not write `{T}` rows to files")]
pub trait WriteFiles<T>: FileFormat {
    /// Refuses rows or options that it cannot write, when a query starts.
    fn check_writable(&self, cx: &FormatContext<'_>) -> Result<()> {
        let _ = cx;
        Ok(())
    }

    /// Begins one file.
    fn writer(&self, cx: &FormatContext<'_>) -> Result<Box<dyn FileWriter<T>>>;
}

/// Turns rows into the bytes of one file. It appends them to `out`, which the sink empties as it
/// likes. It may hold rows back, to write them as a block. A file that gets no row is dropped.
pub trait FileWriter<T>: Send {
    /// Takes the next row. A bad row must leave `out` and the writer as they were.
    fn write(&mut self, row: &T, out: &mut Vec<u8>) -> Result<(), RowError>;

    /// What files must have in common to be joined. In text, it is what this file starts with, and
    /// is left out of all the joined files but the first.
    fn header(&self) -> &[u8] {
        &[]
    }

    /// About how many bytes the rows that it holds will add to the file.
    fn held_bytes(&self) -> u64 {
        0
    }

    /// How much memory the rows that it holds take.
    fn held_memory(&self) -> usize {
        0
    }

    /// Writes the rows that it holds, because the sink is short of memory.
    fn flush(&mut self, out: &mut Vec<u8>) -> Result<()> {
        let _ = out;
        Ok(())
    }

    /// Writes the rest of the file. By default it flushes.
    fn finish(mut self: Box<Self>, out: &mut Vec<u8>) -> Result<()> {
        self.flush(out)
    }
}
