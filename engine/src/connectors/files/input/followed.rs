//! Knowing a file by its content, and reading one that may be rotated at any moment.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use penstock_core::error::{Error, ErrorKind, Result};
use twox_hash::XxHash3_64;

use crate::storage::{Handle, disk};

pub(super) const END_BYTES: u64 = 1024;

/// A hash of the two ends of a file's first `len` bytes, or `None` if it is shorter. It stays the
/// same while the file grows, and in a copy. Checkpoints hold it.
pub(in super::super) fn hash_ends(file: &Handle, len: u64) -> Result<Option<u64>> {
    let part = len.min(END_BYTES);
    let ends = [file.read_at(0, part)?, file.read_at(len - part, part)?].concat();
    Ok((ends.len() as u64 == 2 * part).then(|| XxHash3_64::oneshot(&ends)))
}

/// The first file in the folder of `path` that `is_it`, and has the `id` if one is given.
pub(super) fn find_beside(
    path: &Path,
    id: Option<u64>,
    is_it: impl Fn(&Handle) -> Result<bool>,
) -> Result<Option<Handle>> {
    let folder = disk::folder_of(path);
    for entry in disk::children(folder)?.into_iter().flatten() {
        let path = folder.join(entry.name);
        // A neighbour that cannot be read is someone else's.
        if let Ok(Some(stat)) = disk::stat(&path)
            && id.is_none_or(|id| id == stat.id)
            && let Ok(Some(file)) = Handle::open(&path)
            && is_it(&file)?
        {
            return Ok(Some(file));
        }
    }
    Ok(None)
}

/// Checks after each read that the file is still the planned one, and otherwise finds where that went.
pub(super) struct Followed {
    path: PathBuf,
    file: Option<Handle>,
    offset: u64,
    len: u64,
    ends: u64,
}

impl Followed {
    /// Reads from `offset` to `len`, of the file whose first `len` bytes have these `ends`.
    pub fn new(path: &Path, offset: u64, len: u64, ends: u64) -> Result<Self> {
        Ok(Self { path: path.to_owned(), file: Handle::open(path)?, offset, len, ends })
    }

    fn next(&mut self, len: u64) -> Result<Vec<u8>> {
        loop {
            if let Some(file) = &self.file {
                let bytes = file.read_at(self.offset, len)?;
                if bytes.len() as u64 == len && hash_ends(file, self.len)? == Some(self.ends) {
                    self.offset += len;
                    return Ok(bytes);
                }
            }
            let is_it = |file: &Handle| Ok(hash_ends(file, self.len)? == Some(self.ends));
            let gone = "it was emptied or deleted while it was being read: start the query again";
            let found = find_beside(&self.path, None, is_it)?;
            self.file = Some(found.ok_or_else(|| Error::new(ErrorKind::Io, gone))?);
        }
    }
}

impl Read for Followed {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        match self.len.saturating_sub(self.offset).min(into.len() as u64) {
            0 => Ok(0),
            len => self.next(len).map_err(io::Error::other)?.as_slice().read(into),
        }
    }
}
