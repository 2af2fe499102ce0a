//! The *leaving* folder: a hidden one beside a file, which that is moved to for a moment before it
//! is deleted or archived.
//!
//! No writer can open it there by its old name, so a last look for writers and growth is final.
//! Listings include the folder. A file that fails that look, or that a crash has left there, is
//! thus just one that was renamed: its new rows are read, and it is removed in its turn.

use super::super::names::split_name;

pub(super) const FOLDER: &str = ".penstock-leaving";

/// The name that a file has in the leaving folder.
pub(super) fn name_of(name: &str) -> String {
    let (above, file) = split_name(name);
    format!("{above}{FOLDER}/{file}")
}

/// The name that a file had before, if it is in the leaving folder.
pub(super) fn former_name(name: &str) -> Option<String> {
    let (folder, file) = name.rsplit_once('/')?;
    let above = folder.strip_suffix(FOLDER)?;
    (above.is_empty() || above.ends_with('/')).then(|| format!("{above}{file}"))
}
