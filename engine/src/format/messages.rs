//! The wording of errors and warnings that several formats share.

use std::fmt::Display;
use std::io;
use std::path::Path;

use penstock_core::error::{Error, ErrorKind};

use crate::terminal::warn_of_loss;

pub(super) const NOT_UTF8: &str = "is not UTF-8, or not valid in the file's encoding: \
     name that with the option `encoding`, such as `windows-1252`";

pub(super) const TOO_DEEP: &str = "values are nested more than 127 deep";
/// The limit that [`TOO_DEEP`] speaks of. It is serde_json's too.
pub(super) const MAX_DEPTH: u8 = 127;

/// A value for a message: quoted, and cut short if it is long.
pub(super) fn shown(text: &[u8]) -> String {
    let start = String::from_utf8_lossy(&text[..text.len().min(200)]);
    format!("{start:?}{}", if text.len() > 200 { "..." } else { "" })
}

/// serde_json's message, for a text that is one row or one cell.
pub(super) fn reworded(error: &serde_json::Error) -> String {
    let message = error.to_string().replace(" at line 1 column ", " at column ");
    let half = "a string has half of a UTF-16 surrogate pair, as when an emoji is cut in two";
    message
        .replace("recursion limit exceeded", TOO_DEEP)
        .replace("unexpected end of hex escape", half)
        .replace("lone leading surrogate in hex escape", half)
}

/// An error of a byte stream that [`cannot_read`] blames on the data, and not on the disk.
pub(crate) fn bad_data(message: impl Display) -> io::Error {
    io::Error::other(Error::new(ErrorKind::Data, message))
}

/// Names the file that an error is about.
pub(crate) fn cannot_read(path: &Path, error: io::Error) -> Error {
    let error = Error::from(error);
    let place = format!("cannot read {}", path.display());
    // A bucket's errors name their place already.
    if error.to_string().starts_with(&place) { error } else { error.context(place) }
}

/// A misspelled column would otherwise read as missing values without a word.
pub(crate) fn warn_of_absent_columns(path: &Path, absent: &[String]) {
    let (path, absent) = (path.display(), absent.join("`, `"));
    warn_of_loss(
        "a missing column",
        format_args!("{path} has no column named `{absent}`, and has columns that no field names"),
    );
}
