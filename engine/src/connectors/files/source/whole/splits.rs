//! Cuts the unread part of a file into splits, where its format says that it can be cut.

use penstock_core::connector::Split;
use penstock_core::error::{ErrorKind, Result};

use super::super::folder::{Folder, PARTITION, split_of_range};
use super::entry::Extent;
use crate::connectors::files::input::{Content, Piece, hash_ends};
use crate::format::{BinaryLayout, FileSplit, Layout, RANGE_BYTES, TextLayout};

/// A split of a binary file of up to this size is read in one go, and a larger one bit by bit.
const SMALL_BYTES: u64 = 16 << 20;

/// The splits of a complete file, of which so much has been `read`.
pub(super) fn of_rest(
    folder: &Folder,
    content: &mut Content<'_>,
    piece: Piece,
    read: Extent,
) -> Result<Vec<Split>> {
    let (text, from) = match (folder.format.layout(), read) {
        (_, Extent::All) => return Ok(Vec::new()),
        (Layout::Binary(binary), Extent::Cut(count)) => return of_binary(binary, &piece, count),
        (Layout::Binary(binary), _) => return of_binary(binary, &piece, 0),
        (_, Extent::Cut(skip)) => {
            return Ok(vec![Split::new(PARTITION, &Piece { skip, ..piece })?]);
        }
        (Layout::Text(text), Extent::Upto(from @ 1..)) => (text, from),
        (Layout::Text(text), _) => return of_whole(folder, text, content, &piece),
    };
    if !can_enter(folder, text, content, &piece, from)? {
        let skip = content.len_as_text(from, piece.encoding.as_deref())?;
        return Ok(vec![Split::new(PARTITION, &Piece { skip, ..piece })?]);
    }
    let mut ranges = text.finished_rows(&piece, &folder.schema, from, u64::MAX)?;
    let end = ranges.last().map_or(from, |range| range.end);
    ranges.extend((end < piece.len).then_some(end..piece.len));
    ranges.into_iter().map(|range| split_of_range(&piece, range)).collect()
}

/// The splits of those rows after `from` that have their line breaks, in a file that is being
/// written, and the piece that ends with them.
pub(super) fn of_finished_rows(
    folder: &Folder,
    content: &mut Content<'_>,
    piece: &Piece,
    from: u64,
) -> Result<Option<(Vec<Split>, Piece)>> {
    let Layout::Text(text) = folder.format.layout() else { return Ok(None) };
    if !can_enter(folder, text, content, piece, from)? {
        return Ok(None);
    }
    let ranges = match text.finished_rows(piece, &folder.schema, from, u64::MAX) {
        // The header may be still to come. If the fault is real, the complete file has it too.
        Err(error) if error.kind() == ErrorKind::Data => return Ok(None),
        ranges => ranges?,
    };
    let Some(len) = ranges.last().map(|range| range.end) else { return Ok(None) };
    let Some(version) = hash_ends(content.file, len)? else { return Ok(None) };
    let piece = Piece { len, version, ..piece.clone() };
    let splits = ranges.into_iter().map(|range| split_of_range(&piece, range));
    Ok(Some((splits.collect::<Result<_>>()?, piece)))
}

/// Whether the file can be read as ranges of lines that start at `from`.
fn can_enter(
    folder: &Folder,
    text: &dyn TextLayout,
    content: &mut Content<'_>,
    piece: &Piece,
    from: u64,
) -> Result<bool> {
    Ok(piece.is_plain(&content.magic)
        && (from == 0 || content.read_at(from - 1, 1)? == b"\n")
        && text.can_read_unfinished(piece, &folder.schema)?)
}

fn of_whole(
    folder: &Folder,
    text: &dyn TextLayout,
    content: &Content<'_>,
    piece: &Piece,
) -> Result<Vec<Split>> {
    let is_plain = piece.is_plain(&content.magic);
    if is_plain && piece.len <= RANGE_BYTES {
        return Ok(vec![Split::new(PARTITION, piece)?.sized(piece.len)]);
    }
    if is_plain && let Some(ranges) = text.ranges(piece, &folder.schema, folder.cx.workers())? {
        return ranges.into_iter().map(|range| split_of_range(piece, range)).collect();
    }
    Ok(vec![Split::new(PARTITION, piece)?])
}

/// All but the first `count` splits of a binary file.
fn of_binary(binary: &dyn BinaryLayout, piece: &Piece, count: u64) -> Result<Vec<Split>> {
    let Some(mut parts) = binary.splits(piece)? else {
        return Ok(vec![Split::new(PARTITION, piece)?]);
    };
    // A batch without splits would pass for the end of the input.
    if parts.is_empty() {
        parts.push(FileSplit::new(0..0, Some(0)));
    }
    parts.iter().skip(count as usize).map(|part| of_file_split(piece, part)).collect()
}

pub(super) fn of_file_split(
    piece: &Piece,
    FileSplit { range, bytes }: &FileSplit,
) -> Result<Split> {
    let piece = Piece { range: Some((range.start, range.end)), ..piece.clone() };
    let small = bytes.filter(|bytes| *bytes <= SMALL_BYTES);
    Ok(small.into_iter().fold(Split::new(PARTITION, &piece)?, Split::sized))
}
