//! How far a file that has not been read lets the watermark go. Its own first rows say so, and not
//! its name, so files may be named by host, by partition or at random.
//!
//! Whatever goes wrong here holds the watermark where it is, until the file's turn to be read.

use penstock_core::connector::Split;
use penstock_core::error::Result;
use penstock_core::time::Timestamp;

use super::folder::{Folder, PARTITION};
use crate::connectors::files::input::Piece;
use crate::format::Layout;
use crate::storage::Handle;

/// The first parts of a binary file that are searched for a row that reaches the watermark.
const MAX_PARTS: usize = 4;

/// The hold of a whole file.
pub(super) fn of_file(folder: &Folder, name: &str) -> Timestamp {
    let hold = || -> Result<Timestamp> {
        let Some(file) = folder.listing.open(name)? else { return Ok(Timestamp::MIN) };
        let piece =
            Piece { encoding: folder.options.encoding.clone(), ..Piece::of(&file, file.stat()?)? };
        let parts = match folder.format.layout() {
            Layout::Binary(binary) => binary.splits(&piece)?,
            Layout::Text(_) => None,
        };
        let Some(parts) = parts else { return peek(folder, &piece) };
        for part in parts.iter().take(MAX_PARTS) {
            let range = Some((part.range.start, part.range.end));
            match peek(folder, &Piece { range, ..piece.clone() })? {
                Timestamp::MAX => {}
                hold => return Ok(hold),
            }
        }
        Ok(if parts.len() > MAX_PARTS { Timestamp::MIN } else { Timestamp::MAX })
    };
    hold().unwrap_or(Timestamp::MIN)
}

/// The hold of a plain log from the row at `offset` on.
pub(super) fn of_log(folder: &Folder, file: &Handle, offset: u64) -> Timestamp {
    let hold = |piece: Piece| {
        let (range, followed) = (Some((offset, piece.len)), Some(piece.version));
        peek(folder, &Piece { range, followed, ..piece })
    };
    file.stat().and_then(|stat| Piece::of(file, stat)).and_then(hold).unwrap_or(Timestamp::MIN)
}

fn peek(folder: &Folder, piece: &Piece) -> Result<Timestamp> {
    Ok(folder.cx.peek(&Split::new(PARTITION, piece)?))
}
