//! Listing, reading and writing, as they work on a disk and in a bucket alike.

use std::path::Path;

use penstock_core::error::Result;

use super::handle::Handle;
use super::object::Object;
use super::stat::Stat;

/// Files by their paths, or objects by their URLs. Every error names its path.
pub(crate) trait Volume: Send + Sync {
    /// The files in `folder`, or with `deep` at any depth, in no order. It gives `None` if a disk
    /// has no such folder. A bucket enters a wanted subfolder without `deep` too.
    ///
    /// `wanted` is asked about each file and each folder above it, by its path within `folder`. A
    /// wanted file whose name cannot be used is an error, since to skip it would lose its rows.
    fn list(&self, folder: &Path, deep: bool, wanted: Filter<'_>) -> Result<Option<Vec<Found>>>;

    /// `None` unless the path leads to an ordinary file.
    fn stat(&self, path: &Path) -> Result<Option<Stat>>;

    fn open(&self, path: &Path) -> Result<Option<Handle>>;

    fn read(&self, path: &Path) -> Result<Option<Vec<u8>>>;

    /// Writes a file whole and durably, in place of any other.
    fn write(&self, path: &Path, bytes: &[u8]) -> Result<()>;

    /// Writes the concatenation of `parts` whole and durably, unless the file exists, and says
    /// whether it did. In a bucket, `false` may also mean that an earlier try of this call did.
    fn create(&self, path: &Path, parts: &[&[u8]]) -> Result<bool>;

    /// Deletes a file, if it exists.
    fn remove(&self, path: &Path) -> Result<()>;

    /// The names of the files in `folder` itself, if there is one.
    fn names(&self, folder: &Path) -> Result<Vec<String>> {
        let files = self.list(folder, false, &|_, kind| kind == Kind::File)?;
        Ok(files.into_iter().flatten().map(|file| file.name).collect())
    }
}

pub(crate) type Filter<'a> = &'a dyn Fn(&str, Kind) -> bool;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// On a disk, anything but a folder: it may be a pipe, or a link that leads nowhere.
    File,
    Folder,
    LinkToFolder,
}

/// A file that a listing has found.
pub(crate) struct Found {
    /// Its path within the listed folder.
    pub name: String,
    /// A bucket's listing tells this for nothing, where asking would cost a request.
    pub object: Option<Object>,
}
