//! The formats, and how each one's files are cut, read and joined.

use std::path::Path;
use std::sync::Arc;

use penstock_core::connector::{ReadContext, Reader};
use penstock_core::error::Result;
use penstock_core::record::{Record, Schema};

use super::Files;
use super::csv::{CsvReader, Layout, whole_records};
use super::input::{Buffer, Piece, has_lone_cr};
use super::json_layout::JsonLayout;
use super::json_reader::JsonReader;
use super::json_values::ValueReader;
#[cfg(feature = "parquet")]
use super::parquet;
use super::text::{self, TextReader};
#[cfg(feature = "parquet")]
use crate::connectors::arrow::Decoder;
use crate::format::{Decode, FormatContext, Json};

/// A plain file is cut into ranges of about this size, which workers read side by side.
pub(super) const RANGE_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Format {
    Csv,
    Json,
    Text,
    #[cfg(feature = "parquet")]
    Parquet,
}

impl Format {
    pub const ALL: &[Self] = &[
        Self::Csv,
        Self::Json,
        Self::Text,
        #[cfg(feature = "parquet")]
        Self::Parquet,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Csv => "csv",
            Self::Json => "json",
            Self::Text => "text",
            #[cfg(feature = "parquet")]
            Self::Parquet => "parquet",
        }
    }

    pub fn extension(self) -> &'static str {
        if self == Self::Text { "txt" } else { self.name() }
    }

    /// Whether a longer version of a file can start with the bytes of a shorter one.
    pub fn can_grow(self) -> bool {
        matches!(self, Self::Csv | Self::Json | Self::Text)
    }

    /// Refuses rows that the format cannot hold.
    pub fn check(self, schema: &Schema, partition_by: &[String]) -> Result<()> {
        match self {
            Self::Text if *schema != Schema::Any => text::check_columns(schema, partition_by),
            _ => Ok(()),
        }
    }

    /// Refuses rows that the format cannot write, though it may read them.
    pub fn check_writable(self, schema: &Schema, partition_by: &[String]) -> Result<()> {
        match self {
            #[cfg(feature = "parquet")]
            Self::Parquet => parquet::check_columns(schema, partition_by),
            _ => self.check(schema, partition_by),
        }
    }
}

pub(super) fn reader<T: Record>(
    files: &Files,
    piece: Piece,
    schema: Schema,
    cx: &ReadContext<'_>,
) -> Result<Box<dyn Reader<T>>> {
    Ok(match files.format {
        Format::Csv => Box::new(CsvReader::open(files, piece, schema)?),
        #[cfg(feature = "parquet")]
        Format::Parquet => {
            let decoder = Decoder::new::<T>(schema, |field| cx.uses(field));
            Box::new(parquet::GroupReader::open(files, &piece, &decoder)?)
        }
        Format::Text => Box::new(TextReader::open(piece, schema)?),
        Format::Json => {
            let layout = piece.json.map_or_else(|| JsonLayout::detect(&piece, &schema), Ok)?;
            let json = Arc::new(Json { spelling: files.spelling.clone() });
            let decoder =
                Decode::<T>::decoder(json, &FormatContext::new(&schema).reading::<T>(cx))?;
            if layout.is_clean() && piece.skip == 0 {
                Box::new(JsonReader::open(piece, decoder)?)
            } else {
                Box::new(ValueReader::open(piece, layout, decoder)?)
            }
        }
    })
}

/// A piece, and its size if it is small enough to be read in one go.
type Measured = (Piece, Option<u64>);

/// The pieces of a whole file, if its format has cut it already.
#[cfg_attr(not(feature = "parquet"), expect(unused_variables))]
pub(super) fn own_pieces(files: &Files, file: &Piece) -> Result<Option<Vec<Measured>>> {
    match files.format {
        #[cfg(feature = "parquet")]
        Format::Parquet => parquet::row_groups(files, file).map(Some),
        _ => Ok(None),
    }
}

/// Names the row at `position` of a piece for a person.
pub(super) fn locate(files: &Files, piece: &Piece, position: u64) -> String {
    match (files.format, piece.range) {
        #[cfg(feature = "parquet")]
        (Format::Parquet, Some((first, _))) => {
            format!("{}, row {}", piece.path.display(), first + position + 1)
        }
        _ => files.lines.locate(piece, position),
    }
}

/// Writes the rows of `paths` to `joined`, durably, if files with this `name` cannot be joined end
/// to end, and says whether it did. The name decides, since an earlier run may have left them.
#[cfg_attr(not(feature = "parquet"), expect(unused_variables))]
pub(super) fn rewrite<'a>(
    name: &str,
    paths: impl Iterator<Item = &'a Path>,
    joined: &Path,
) -> Result<bool> {
    if !name.ends_with(".parquet") {
        return Ok(false);
    }
    #[cfg(feature = "parquet")]
    return parquet::join(paths, joined).map(|()| true);
    #[cfg(not(feature = "parquet"))]
    Err(penstock_core::error::refused(format_args!(
        "{name} waits to be joined, which needs the cargo feature `parquet`"
    )))
}

/// Ranges that workers can share, for a whole file of plain UTF-8, or `None` where no cut is known to be safe.
pub(super) fn ranges(
    files: &Files,
    piece: &mut Piece,
    schema: &Schema,
) -> Result<Option<Vec<(u64, u64)>>> {
    let by_lines = match files.format {
        Format::Json => {
            let layout = *piece.json.insert(JsonLayout::detect(piece, schema)?);
            layout.is_clean()
        }
        _ => !has_lone_cr(&piece.head(64 << 10)?.0),
    };
    if !by_lines {
        return Ok(None);
    }
    if files.format == Format::Csv {
        // A cell may hold a line break, so only a pass from the start can tell where a row starts.
        let plain = Piece { range: Some((0, piece.len)), ..piece.clone() };
        let mut ranges = finished_rows(files, &plain, schema, 0, u64::MAX)?;
        let end = ranges.last().map_or(0, |(_, end)| *end);
        ranges.extend((end < piece.len).then_some((end, piece.len)));
        return Ok(Some(ranges));
    }
    let size = piece.len.div_ceil(piece.len.div_ceil(RANGE_BYTES));
    let starts = (0..piece.len).step_by(size as usize);
    Ok(Some(starts.map(|start| (start, piece.len.min(start + size))).collect()))
}

/// Ranges of the rows of a plain file that have their line breaks, from the row at `from` until
/// they take `budget` bytes.
pub(super) fn finished_rows(
    files: &Files,
    piece: &Piece,
    schema: &Schema,
    from: u64,
    budget: u64,
) -> Result<Vec<(u64, u64)>> {
    let (mut ranges, mut start, mut delimiter) = (Vec::new(), from, None);
    if files.format == Format::Csv {
        if from == 0 && !piece.head(RANGE_BYTES as usize)?.0.contains(&b'\n') {
            return Ok(ranges);
        }
        let layout = Layout::detect(files, piece, schema)?;
        (start, delimiter) = (from.max(layout.start), Some(layout.delimiter));
    }
    let block = piece.len.saturating_sub(start).min(RANGE_BYTES).min(budget.max(4 << 10));
    let mut buffer =
        Buffer::new(piece.open(start)?, start, block as usize).map_err(|e| piece.failed(e))?;
    let whole = |text: &[u8], _| {
        let len = match delimiter {
            Some(delimiter) => whole_records(text, delimiter),
            None => memchr::memrchr(b'\n', text)? + 1,
        };
        (len > 0).then_some((len, ()))
    };
    start = from;
    while start - from < budget && buffer.take(whole).map_err(|e| piece.failed(e))?.is_some() {
        ranges.push((start, buffer.offset()));
        start = buffer.offset();
    }
    Ok(ranges)
}
