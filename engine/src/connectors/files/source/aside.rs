//! Where a file is put for a moment before it is deleted or archived: a hidden folder beside it.
//!
//! No writer can open it there by its old name, so a last look for writers and growth is final.
//! Listings include the folder. A file that fails that look, or that a crash has left there, is
//! thus just one that was renamed: its new rows are read, and it is taken away in its turn.

pub(super) const FOLDER: &str = ".penstock-leaving";

/// The name that a file has once it is set aside.
pub(super) fn name_of(name: &str) -> String {
    let (above, file) = name.split_at(name.rfind('/').map_or(0, |slash| slash + 1));
    format!("{above}{FOLDER}/{file}")
}

/// The name that a file had before, if it has been set aside.
pub(super) fn former_name(name: &str) -> Option<String> {
    let (folder, file) = name.rsplit_once('/')?;
    let above = folder.strip_suffix(FOLDER)?;
    (above.is_empty() || above.ends_with('/')).then(|| format!("{above}{file}"))
}
