//! What a source and a sink ask of a format apart from rows: where a file may be cut, whether it is
//! complete, and how files are joined. Every question has a default.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use penstock_core::error::Result;
use penstock_core::record::Schema;

use super::buffer::Buffer;
use super::input::InputFile;

/// Text is cut into ranges of about this size, which workers read side by side.
pub(crate) const RANGE_BYTES: u64 = 1 << 20;

/// How much of a file is looked at to tell its form.
pub(super) const HEAD_BYTES: usize = 64 << 10;

/// What a format knows of its files, beyond their rows. For text with a row on each line, use
/// [`Lines`](super::Lines), which knows all that.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Layout<'a> {
    /// Text. It may be compressed or in any encoding, grows by rows at its end, and is joined end to end.
    #[doc(hidden)]
    Text(&'a dyn TextLayout),
    /// A format that is not text. A file that changes is read again from its start.
    Binary(&'a dyn BinaryLayout),
}

impl Layout<'_> {
    pub(crate) fn is_text(self) -> bool {
        matches!(self, Self::Text(_))
    }

    pub(crate) fn can_join(self) -> bool {
        !matches!(self, Self::Binary(binary) if binary.join().is_none())
    }
}

impl std::fmt::Debug for Layout<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if self.is_text() { "Text" } else { "Binary" })
    }
}

/// Where the rows of a text format end. The defaults are for one row a line.
#[expect(unused_variables, reason = "the defaults need few of the arguments")]
pub trait TextLayout: Sync {
    /// Cuts a large file into ranges of bytes that `workers` can share, unless no cut is known to be
    /// safe. A reader takes the rows that start in its range.
    fn ranges(
        &self,
        file: &dyn InputFile,
        schema: &Schema,
        workers: usize,
    ) -> Result<Option<Vec<Range<u64>>>> {
        Ok((!has_lone_cr(&file.head(HEAD_BYTES)?.0)).then(|| even_ranges(0..file.size())))
    }

    /// Cuts a file that is too large for a batch: ranges from the row at `from` to the start of a
    /// later row, about `budget` bytes on. It gives fewer or none where the text ends first, and by
    /// default `None`, which leaves the file whole. The offsets are those of [`InputFile::text`], also
    /// in a compressed file. The file's last range has no end.
    fn next_ranges(
        &self,
        file: &dyn InputFile,
        schema: &Schema,
        from: u64,
        budget: u64,
    ) -> Result<Option<Vec<Range<u64>>>> {
        Ok(None)
    }

    /// Whether the rows of a file that is still being written can be read as they come.
    fn can_read_unfinished(&self, file: &dyn InputFile, schema: &Schema) -> Result<bool> {
        Ok(true)
    }

    /// Ranges of the rows that have their line breaks, from the row at `from` until they take `budget` bytes.
    fn finished_rows(
        &self,
        file: &dyn InputFile,
        schema: &Schema,
        from: u64,
        budget: u64,
    ) -> Result<Vec<Range<u64>>> {
        finished_ranges(file, from, from, budget, &mut |text| {
            memchr::memrchr(b'\n', text).map_or(0, |at| at + 1)
        })
    }

    /// How a file ends whose last few KiB are `tail`. `is_all` says that they are the whole file.
    fn ending(&self, tail: &[u8], is_all: bool) -> Ending {
        if tail.ends_with(b"\n") { Ending::Finished } else { Ending::Unknown }
    }

    /// The byte that follows all the rows of a file that starts with `head`, as `]` ends an array.
    fn closing_byte(&self, head: &[u8], schema: &Schema) -> Option<u8> {
        None
    }

    /// About where the first row ends, if that is within `head`. It helps to find a file's copies.
    fn first_row_end(&self, head: &[u8], schema: &Schema) -> Option<usize> {
        memchr::memchr(b'\n', head)
    }

    /// What a file has in place of rows, if it has none.
    fn header_only(&self, file: &dyn InputFile, schema: &Schema) -> Result<Option<HeaderOnly>> {
        Ok(None)
    }
}

/// How the files of a binary format are cut and joined. The defaults do neither.
#[expect(unused_variables, reason = "the defaults need few of the arguments")]
pub trait BinaryLayout: Sync {
    /// Cuts a file into parts that workers can share, in order. `None` leaves it whole.
    fn splits(&self, file: &dyn InputFile) -> Result<Option<Vec<FileSplit>>> {
        Ok(None)
    }

    /// How `file` ends, whose first few bytes are `head`, and whose last few KiB are `tail`.
    fn ending(&self, file: &dyn InputFile, head: &[u8], tail: &[u8]) -> Ending {
        Ending::Unknown
    }

    /// Names the row that a reader of `file` gave at `position`, for a person.
    fn locate(&self, file: &dyn InputFile, position: u64) -> String {
        format!("row {}", position + 1)
    }

    /// How small files become a large one. Without it, a sink cannot roll.
    fn join(&self) -> Option<Join> {
        None
    }
}

/// Writes the rows of some files that have the same [header](super::FileWriter::header) as one file.
pub type Join = fn(Vec<Arc<dyn InputFile>>, &mut (dyn Write + Send)) -> Result<()>;

/// A part of a binary file that one worker reads.
#[derive(Clone, Debug)]
pub struct FileSplit {
    pub(crate) range: Range<u64>,
    pub(crate) bytes: Option<u64>,
}

impl FileSplit {
    /// `range` is in a unit of the format's own. `bytes` is about its size in memory, if that is known.
    pub fn new(range: Range<u64>, bytes: Option<u64>) -> Self {
        Self { range, bytes }
    }
}

/// What the end of a file says of whether it is complete. The source waits for one that is in doubt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ending {
    /// With a whole row, or as its format prescribes.
    Finished,
    /// With a line break or a bracket, which may yet be inside a row.
    LikelyFinished,
    /// With a row that has no line break, or in a way that cannot be told.
    Unknown,
    /// Inside a row.
    CutRow,
    /// So that none of it can be read.
    CutFile,
}

/// The header of a file that has no rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum HeaderOnly {
    /// It has all the columns that a row needs, so the file is an empty table.
    Whole,
    /// It lacks a column, so the file seems cut short.
    Cut,
    /// It has no names.
    Blank,
}

/// The layout that has only the defaults.
pub(super) struct Opaque;

impl BinaryLayout for Opaque {}

/// One row a line.
pub(super) struct ByLine;

impl TextLayout for ByLine {
    /// A reader finds the first line of its range, so only the end of the last is looked for.
    fn next_ranges(
        &self,
        file: &dyn InputFile,
        _: &Schema,
        from: u64,
        budget: u64,
    ) -> Result<Option<Vec<Range<u64>>>> {
        if has_lone_cr(&file.head(HEAD_BYTES)?.0) {
            return Ok(None);
        }
        let mut buffer = Buffer::with_block(file, from + budget, 0, u64::MAX)?;
        let line = buffer.take(|text, _| Some((memchr::memchr(b'\n', text)? + 1, ())))?;
        Ok(Some(if line.is_some() { even_ranges(from..buffer.offset()) } else { Vec::new() }))
    }
}

/// Whether a line of `text` ends in CR alone. A reader finds the start of its range by an LF.
pub(super) fn has_lone_cr(text: &[u8]) -> bool {
    memchr::memchr_iter(b'\r', text).any(|at| text.get(at + 1).is_some_and(|next| *next != b'\n'))
}

fn even_ranges(all: Range<u64>) -> Vec<Range<u64>> {
    let (len, end) = (all.end - all.start, all.end);
    let size = len.div_ceil(len.div_ceil(RANGE_BYTES));
    all.step_by(size as usize).map(|start| start..end.min(start + size)).collect()
}

/// As [`TextLayout::finished_rows`], with a first row that starts at `first`. `whole_rows` gives
/// the length of the finished rows that a text starts with.
pub(super) fn finished_ranges(
    file: &dyn InputFile,
    from: u64,
    first: u64,
    budget: u64,
    whole_rows: &mut dyn FnMut(&[u8]) -> usize,
) -> Result<Vec<Range<u64>>> {
    let mut buffer = Buffer::with_block(file, first, RANGE_BYTES.min(budget), u64::MAX)?;
    let mut find = |text: &[u8], _| Some((whole_rows(text), ())).filter(|(len, ())| *len > 0);
    let (mut ranges, mut start) = (Vec::new(), from);
    while start - from < budget && buffer.take(&mut find)?.is_some() {
        ranges.push(start..buffer.offset());
        start = buffer.offset();
    }
    Ok(ranges)
}
