//! Cuts the unread part of a file into splits.

use penstock_core::connector::Split;
use penstock_core::error::{ErrorKind, Result};
use serde::de::IgnoredAny;

use super::super::format::{self, Format, RANGE_BYTES};
use super::super::input::{Content, Piece, mark};
use super::super::json_layout::{Framing, JsonLayout};
use super::{Folder, PARTITION, split_of_range};

/// The splits of a complete file, of whose content the first `from` bytes have been read.
pub(super) fn of_rest(
    folder: &Folder,
    content: &mut Content<'_>,
    piece: Piece,
    from: u64,
) -> Result<Vec<Split>> {
    if from == 0 {
        return of_whole(folder, content, piece);
    } else if !can_enter(folder, content, &piece, from)? {
        let skip = content.len_as_text(from, piece.encoding.as_deref())?;
        return Ok(vec![Split::new(PARTITION, &Piece { skip, ..piece })?]);
    }
    let mut ranges = finished_rows(folder, &piece, from)?;
    let end = ranges.last().map_or(from, |(_, end)| *end);
    ranges.extend((end < piece.len).then_some((end, piece.len)));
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
    if !can_enter(folder, content, piece, from)? {
        return Ok(None);
    }
    let ranges = match finished_rows(folder, piece, from) {
        // The header may be still to come. If the fault is real, the complete file has it too.
        Err(error) if error.kind() == ErrorKind::Data => return Ok(None),
        ranges => ranges?,
    };
    let Some(&(_, len)) = ranges.last() else { return Ok(None) };
    let Some(version) = mark(content.file, len)? else { return Ok(None) };
    let piece = Piece { len, version, ..piece.clone() };
    let splits = ranges.into_iter().map(|range| split_of_range(&piece, range));
    Ok(Some((splits.collect::<Result<_>>()?, len)))
}

fn finished_rows(folder: &Folder, piece: &Piece, from: u64) -> Result<Vec<(u64, u64)>> {
    let plain = Piece { range: Some((from, piece.len)), ..piece.clone() };
    format::finished_rows(&folder.files, &plain, &folder.schema, from, u64::MAX)
}

/// Whether the file can be read as ranges of lines that start at `from`.
fn can_enter(folder: &Folder, content: &mut Content<'_>, piece: &Piece, from: u64) -> Result<bool> {
    if !folder.files.format.can_grow()
        || !piece.is_plain(&content.magic)
        || from > 0 && content.read_at(from - 1, 1)? != b"\n"
    {
        return Ok(false);
    } else if folder.files.format != Format::Json {
        return Ok(true);
    }
    // Half of a pretty-printed value would pass for broken lines.
    let head = piece.head(64 << 10)?.0;
    let first_line = head.trim_ascii_start().split(|byte| *byte == b'\n').next();
    Ok(serde_json::from_slice::<IgnoredAny>(first_line.unwrap_or_default()).is_ok()
        && JsonLayout::detect(piece, &folder.schema)?.framing == Framing::Lines)
}

fn of_whole(folder: &Folder, content: &Content<'_>, mut piece: Piece) -> Result<Vec<Split>> {
    let files = &folder.files;
    if let Some(pieces) = format::own_pieces(files, &piece)? {
        let split = |(piece, bytes): (Piece, Option<u64>)| {
            Ok(bytes.into_iter().fold(Split::new(PARTITION, &piece)?, Split::sized))
        };
        return pieces.into_iter().map(split).collect();
    }
    let is_plain = piece.is_plain(&content.magic);
    if is_plain && piece.len <= RANGE_BYTES {
        return Ok(vec![Split::new(PARTITION, &piece)?.sized(piece.len)]);
    }
    // Cutting CSV costs a pass over it, which only other workers can repay.
    if is_plain
        && (files.format != Format::Csv || folder.cx.workers() > 1)
        && let Some(ranges) = format::ranges(files, &mut piece, &folder.schema)?
    {
        return ranges.into_iter().map(|range| split_of_range(&piece, range)).collect();
    }
    Ok(vec![Split::new(PARTITION, &piece)?])
}
