//! Whether a file can be read to its end, or may be in the middle of being written.
//!
//! A file that gives no cause for doubt is read at once. Otherwise it waits while a process has it
//! open for writing, or until it has been still for a time that depends on how strong the doubt is.

use std::time::Duration;

use penstock_core::connector::Purpose;
use penstock_core::error::{ErrorKind, Result};
use penstock_core::time::secs;

use super::super::folder::Folder;
use super::table;
use super::waiting::{Cause, LONG_WAIT, Observation, SHORT_WAIT};
use crate::connectors::files::input::{Compression, Content, Piece};
use crate::format::{Ending, InputFile, Layout};
use crate::storage::writers::{Writers, is_foreign};

/// How much of a file's end is looked at.
const TAIL_BYTES: u64 = 4 << 10;

/// A compressed file of up to this size is always unpacked, and a larger one only while it is new.
const SMALL_BYTES: u64 = 64 << 10;
const NEW_FOR: Duration = secs(5);

/// Programs that buffer their output pause after a whole number of blocks.
pub(super) fn is_whole_blocks(len: u64) -> bool {
    len.is_multiple_of(1024)
}

/// What is known of a file apart from its content.
#[derive(Clone, Copy)]
pub(super) struct History {
    pub observation: Observation,
    /// It has been seen to grow in place.
    pub grew: bool,
    /// It may be becoming a copy of a file that has been read.
    pub has_namesake: bool,
}

/// Why the end of a file cannot be read yet. `is_last_look` is for a run that will not list again.
pub(super) fn cause_to_wait(
    folder: &Folder,
    content: &mut Content<'_>,
    piece: &Piece,
    history: &History,
    writers: &mut Writers,
    is_last_look: bool,
) -> Result<Option<Cause>> {
    let (path, purpose) = (&content.file.path, folder.cx.purpose());
    let (still_for, is_lookup) =
        (history.observation.still_for(folder), purpose == Purpose::Lookup);
    // An object is whole or not there.
    let on_disk = !content.file.is_object();
    // This spares a file that is being compressed a pass at each look.
    if history.grew && content.compression.is_some() && writers.have_open(path) {
        return Ok(Some(Cause::Open));
    }
    let is_new = on_disk && (still_for < NEW_FOR || history.grew);
    let ending = match unpack(content, piece, is_new, history.grew) {
        Ok(()) if on_disk => ending(folder, content, piece),
        outcome => outcome.map(|()| Ending::Finished),
    };
    let ending = match ending {
        Err(error) if error.kind() == ErrorKind::Data && on_disk => Ending::CutFile,
        ending => ending?,
    };
    if on_disk && (ending != Ending::Finished || history.has_namesake || is_lookup) {
        if writers.have_open(path) {
            return Ok(Some(Cause::Open));
        } else if !content.file.stat()?.is_unchanged(&history.observation.stat) {
            return Ok(Some(Cause::Changing));
        }
    }
    if is_lookup {
        let cause = match ending {
            _ if piece.len == 0 => Some(Cause::Blank),
            Ending::CutRow | Ending::CutFile => Some(Cause::Unfinished),
            _ => table::cause_of_no_rows(folder, content, piece)?,
        };
        if cause.is_some() {
            return Ok(cause);
        }
    }
    let is_likely_cut = match ending {
        Ending::Finished | Ending::LikelyFinished if is_lookup && on_disk && is_foreign(path) => {
            false
        }
        Ending::Finished | Ending::LikelyFinished => return Ok(None),
        Ending::CutFile => purpose == Purpose::Stream,
        Ending::CutRow => !is_last_look,
        Ending::Unknown if is_whole_blocks(piece.len) => !is_last_look,
        Ending::Unknown if history.grew || is_foreign(path) => false,
        Ending::Unknown => return Ok(None),
    };
    Ok(match is_likely_cut {
        true => (still_for < LONG_WAIT).then_some(Cause::Unfinished),
        false => (still_for < SHORT_WAIT).then_some(Cause::Doubtful),
    })
}

/// Only decompressing shows that compressed data is whole. A backlog is spared that second pass.
fn unpack(content: &mut Content<'_>, piece: &Piece, is_new: bool, grew: bool) -> Result<()> {
    if piece.len <= SMALL_BYTES || is_new {
        content.unpack()?;
    }
    if grew {
        content.measure()?;
    }
    Ok(())
}

fn tail_of(content: &mut Content<'_>, len: u64) -> Result<Vec<u8>> {
    content.read_at(len.saturating_sub(TAIL_BYTES), TAIL_BYTES)
}

fn ending(folder: &Folder, content: &mut Content<'_>, piece: &Piece) -> Result<Ending> {
    let Some(len) = content.len() else { return Ok(Ending::Unknown) };
    let tail = tail_of(content, len)?;
    let text = match folder.format.layout() {
        Layout::Binary(binary) => return Ok(binary.ending(piece, &content.magic, &tail)),
        Layout::Text(_) if Compression::is_begun(&content.magic) => return Ok(Ending::CutFile),
        Layout::Text(text) => text,
    };
    Ok(match closing_byte(folder, content, piece)? {
        None => text.ending(&tail, len <= TAIL_BYTES),
        Some(byte) if tail.trim_ascii_end().ends_with(&[byte]) => Ending::LikelyFinished,
        // In UTF-16 the byte has a zero beside it.
        Some(_) if tail.contains(&0) => Ending::Unknown,
        Some(_) => Ending::CutFile,
    })
}

/// The byte that follows all the rows of a file, if its format has one.
fn closing_byte(folder: &Folder, content: &mut Content<'_>, piece: &Piece) -> Result<Option<u8>> {
    let Layout::Text(text) = folder.format.layout() else { return Ok(None) };
    // The first few bytes are at hand, and rule out nearly every file.
    if text.closing_byte(&content.head()?, &folder.schema).is_none() {
        return Ok(None);
    }
    Ok(text.closing_byte(&(piece as &dyn InputFile).head(64 << 10)?.0, &folder.schema))
}

/// How many of the first `len` bytes a longer version of the file would start with. That is all of
/// them, but for the bracket that closes an array.
pub(super) fn lasting_len(
    folder: &Folder,
    content: &mut Content<'_>,
    piece: &Piece,
    len: u64,
) -> Result<u64> {
    let Some(byte) = closing_byte(folder, content, piece)? else { return Ok(len) };
    let tail = tail_of(content, len)?;
    let rows =
        tail.trim_ascii_end().strip_suffix(&[byte]).map_or(&tail[..], <[u8]>::trim_ascii_end);
    Ok(len - (tail.len() - rows.len()) as u64)
}
