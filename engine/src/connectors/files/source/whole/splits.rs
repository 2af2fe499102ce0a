//! Cuts the unread part of a file into splits, where its format says that it can be cut.

use penstock_core::connector::Split;
use penstock_core::error::{ErrorKind, Result};

use super::super::folder::{Folder, PARTITION, split_of_range};
use crate::connectors::files::input::{Content, Piece, hash_ends};
use crate::format::{BinaryLayout, FileSplit, Layout, RANGE_BYTES, TextLayout};

/// The splits of a complete file, of whose content the first `from` bytes have been read.
pub(super) fn of_rest(
    folder: &Folder,
    content: &mut Content<'_>,
    piece: Piece,
    from: u64,
) -> Result<Vec<Split>> {
    let text = match folder.format.layout() {
        Layout::Binary(binary) => return of_binary(binary, &piece),
        Layout::Text(text) if from == 0 => return of_whole(folder, text, content, &piece),
        Layout::Text(text) => text,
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
/// written, and where they end.
pub(super) fn of_finished_rows(
    folder: &Folder,
    content: &mut Content<'_>,
    piece: &Piece,
    from: u64,
) -> Result<Option<(Vec<Split>, u64)>> {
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
    Ok(Some((splits.collect::<Result<_>>()?, len)))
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

fn of_binary(binary: &dyn BinaryLayout, piece: &Piece) -> Result<Vec<Split>> {
    let Some(mut parts) = binary.splits(piece)? else {
        return Ok(vec![Split::new(PARTITION, piece)?]);
    };
    // A batch without splits would pass for the end of the input.
    if parts.is_empty() {
        parts.push(FileSplit::new(0..0, Some(0)));
    }
    let split = |FileSplit { range, bytes }| {
        let piece = Piece { range: Some((range.start, range.end)), ..piece.clone() };
        Ok(bytes.into_iter().fold(Split::new(PARTITION, &piece)?, Split::sized))
    };
    parts.into_iter().map(split).collect()
}
