//! Makes one file of several segments, in their format's way.

use std::path::Path;
use std::sync::Arc;

use penstock_core::error::{Context, Result, refused};

use super::super::input::Piece;
use super::rolling::Segment;
use crate::format::{BuiltIn, FileFormat, InputFile, Layout};
use crate::storage::{Handle, cannot, disk};

/// Writes the rows of `segments` to the new file `joined`, durably. All are on a disk.
pub(super) fn write_joined(
    own: &dyn FileFormat,
    segments: &[Segment],
    joined: &Path,
) -> Result<()> {
    // The name decides the format, since a run with another may have left them.
    let name = &segments[0].name;
    let is_of = |format: &dyn FileFormat| name.ends_with(&format!(".{}", format.extension()));
    let built_in = BuiltIn::all().find(|format| is_of(format));
    let format = if is_of(own) { Some(own) } else { built_in.as_ref().map(|format| format as _) };
    let join = match format.map(FileFormat::layout) {
        Some(Layout::Text(_)) => return concatenate(segments, joined),
        Some(Layout::Binary(binary)) => binary.join(),
        None => None,
    };
    let advice = "run the query once with the format that wrote it, and its cargo feature";
    let join = join.ok_or_else(|| refused(format_args!("{name} waits to be joined: {advice}")))?;
    let open =
        |segment: &Segment| Ok(Arc::new(Piece::of_local(&segment.path)?) as Arc<dyn InputFile>);
    let files = segments.iter().map(open).collect::<Result<_>>()?;
    let write = || -> Result<()> {
        let mut file = std::fs::File::create(joined)?;
        join(files, &mut file)?;
        Ok(file.sync_data()?)
    };
    write().context(|| cannot("write", joined))
}

/// Joins text end to end, with the header of the first segment alone.
fn concatenate(segments: &[Segment], joined: &Path) -> Result<()> {
    for (at, segment) in segments.iter().enumerate() {
        let start = if at == 0 { 0 } else { segment.header_len() };
        let rows = Handle::require(&segment.path)?.stream(start, u64::MAX);
        disk::append(joined, rows, at + 1 == segments.len())?;
    }
    Ok(())
}
