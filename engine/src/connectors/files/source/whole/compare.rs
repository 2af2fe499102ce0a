//! What a file's bytes say of whether it is another version of one that has been read.

use penstock_core::connector::Ledger;
use penstock_core::error::Result;

use super::super::folder::Folder;
use super::entry::Entry;
use crate::connectors::files::input::{Content, Fingerprint, Method};
use crate::connectors::files::names::twins;
use crate::storage::Stat;
use crate::terminal::warn_of_loss;

/// The entry of a twin that is still there, if what has been read of that starts with all of this
/// file, which has `fingerprint`. `gzip -k` leaves such a pair once the original grows.
pub(super) fn longer_twin(
    folder: &Folder,
    name: &str,
    fingerprint: Fingerprint,
    ledger: &Ledger,
) -> Result<Option<(String, Entry)>> {
    if fingerprint.method == Method::Start || !folder.format.layout().is_text() {
        return Ok(None);
    }
    for twin in twins(name) {
        let Some(entry) = ledger.get::<Entry>(&twin)? else { continue };
        if entry.fingerprint().is_some_and(|read| read.len > fingerprint.len)
            && let Some(file) = folder.listing.open(&twin)?
        {
            let stat = file.stat()?;
            let content = &mut Content::new(&file, stat.len)?;
            // The twin may be half written, and is judged in its own turn.
            let is_as_read = entry.extent_in(&stat, content).is_ok_and(|extent| extent.is_some());
            if is_as_read && content.starts_with(&fingerprint)? {
                return Ok(Some((twin, entry)));
            }
        }
    }
    Ok(None)
}

/// Warns of a file that may be an earlier version of what was read under its name. A fingerprint
/// of the longer one cannot tell, and to leave it unread could lose new rows.
pub(super) fn report_if_restored(
    folder: &Folder,
    stat: &Stat,
    content: &mut Content<'_>,
    entry: &Entry,
) -> Result<()> {
    if stat.len < entry.stat.len
        && (entry.kept || !folder.removes_input())
        && entry.starts_like(content)?.unwrap_or(stat.modified < entry.stat.modified)
    {
        warn_of_loss(
            "a file that has become shorter",
            format_args!(
                "{} starts as it did but is shorter than what was read of it, so all of it is \
                 read: if it is an older copy that was restored, its rows are repeated",
                content.file.path.display()
            ),
        );
    }
    Ok(())
}

/// Whether the first `len` bytes end inside a line. Where rows are enclosed, lines are no rows.
pub(super) fn ends_inside_row(
    folder: &Folder,
    content: &mut Content<'_>,
    len: u64,
) -> Result<bool> {
    let start = content.read_at(0, 64)?;
    // In UTF-16 a line break has a zero beside it.
    let width = if start.contains(&0) { 2 } else { 1 };
    let around = content.read_at(len.saturating_sub(width), 2 * width)?;
    Ok(memchr::memchr2(b'\n', b'\r', &around).is_none() && !folder.has_enclosed_rows(&start))
}

/// Whether the first `len` bytes are the start of the first line, as `1` is of `12`. Another file
/// that starts so is more likely new than a longer version.
pub(super) fn alters_only_line(
    folder: &Folder,
    content: &mut Content<'_>,
    len: u64,
) -> Result<bool> {
    let start = content.read_at(0, len.min(4 << 10) + 1)?;
    Ok(start.len() as u64 == len + 1
        && memchr::memchr2(b'\n', b'\r', &start).is_none()
        && !folder.has_enclosed_rows(&start))
}
