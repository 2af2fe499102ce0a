//! Keeps a table from being empty because its path is wrong, or its files are away or have no rows.

use std::io::{BufReader, Read};
use std::time::Instant;

use penstock_core::connector::Purpose;
use penstock_core::error::{Error, ErrorKind, Result};

use super::super::folder::{Folder, RETRY_AFTER};
use super::waiting::{Cause, SHORT_WAIT};
use crate::connectors::files::input::{Content, Piece};
use crate::format::messages::cannot_read;
use crate::format::{BOM, HeaderOnly, InputFile, Layout};
use crate::storage::cannot;

/// Refuses a table that has no file. Only a folder that is collected may be empty.
pub(in super::super) fn check_has_files(folder: &Folder) -> Result<()> {
    let started = Instant::now();
    let waits = match folder.cx.purpose() {
        Purpose::Lookup => true,
        Purpose::Table if folder.listing.is_selective => false,
        _ => return Ok(()),
    };
    while folder.listing.names()?.is_empty() {
        // A file that is replaced by deleting and writing is away for a moment.
        if !waits || started.elapsed() >= SHORT_WAIT {
            return Err(no_files(folder));
        }
        std::thread::sleep(RETRY_AFTER * 10);
    }
    Ok(())
}

/// Refuses a table for a name that was listed and leads nowhere.
pub(super) fn check_absent(folder: &Folder, name: &str) -> Result<()> {
    let path = folder.path(name);
    let message = match folder.cx.purpose() {
        Purpose::Stream => return Ok(()),
        _ if path.is_symlink() => "it is a link to a file that is not there",
        Purpose::Lookup => "it went away while the table was read",
        _ => return Ok(()),
    };
    Err(Error::new(ErrorKind::Io, message).context(cannot("read", &path)))
}

/// Why a file of a lookup table would give no rows without plainly being an empty table.
pub(super) fn cause_of_no_rows(
    folder: &Folder,
    content: &mut Content<'_>,
    piece: &Piece,
) -> Result<Option<Cause>> {
    let Layout::Text(text) = folder.format.layout() else { return Ok(None) };
    if is_blank(content, piece)? {
        return Ok(Some(Cause::Blank));
    }
    match text.header_only(piece, &folder.schema) {
        Ok(Some(HeaderOnly::Blank)) => Ok(Some(Cause::Blank)),
        Ok(Some(HeaderOnly::Cut)) => Ok(Some(Cause::CutHeader)),
        // Reading meets a fault of the data too, and reports it.
        Err(error) if error.kind() != ErrorKind::Data => Err(error),
        _ => Ok(None),
    }
}

fn is_blank(content: &mut Content<'_>, piece: &Piece) -> Result<bool> {
    if content.read_at(0, 64)?.iter().any(u8::is_ascii_alphanumeric) {
        return Ok(false);
    }
    for byte in BufReader::new(piece.text(0)?).bytes() {
        let byte = byte.map_err(|error| cannot_read(&piece.path, error))?;
        if !byte.is_ascii_whitespace() && !BOM.contains(&byte) {
            return Ok(false);
        }
    }
    Ok(true)
}

pub(super) fn no_files(folder: &Folder) -> Error {
    let message = match folder.listing.is_selective {
        true => "no file matches, so the table would be empty",
        false => "the folder has no file, so the table would be empty (see also `recursive`)",
    };
    Error::new(ErrorKind::Io, message).context(cannot("read", &folder.pattern))
}
