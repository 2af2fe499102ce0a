//! Whether a source's path means a folder, one file or a pattern.

use std::path::{Path, PathBuf};

use penstock_core::error::{Error, ErrorKind, Result};

use super::super::options::SourceOptions;
use crate::storage::{Bucket, cannot, disk};

pub(super) struct Selection {
    /// The folder that names are relative to.
    pub root: PathBuf,
    pub pattern: String,
    /// The user has named the one file, so it is read whatever its name looks like.
    pub single: Option<String>,
    /// The archive, relative to the root, if it is inside that.
    pub archive: Option<PathBuf>,
}

fn has_pattern(path: &Path) -> bool {
    path.to_string_lossy().contains(['*', '?', '[', '{'])
}

/// Whether the source expects its one file to come and go, so that it need not be there yet.
fn awaits_its_file(options: &SourceOptions) -> bool {
    options.tail || options.removes_input()
}

impl Selection {
    /// `fixed` is the start of the path that is no pattern.
    fn new(path: &Path, options: &SourceOptions, is_single: bool, fixed: &Path) -> Self {
        let rest = path.strip_prefix(fixed).unwrap_or(path);
        let (root, pattern) = match &options.glob {
            Some(glob) => (path, glob.clone()),
            None if is_single => (disk::folder_of(path), "*".to_owned()),
            None if has_pattern(rest) => (fixed, rest.to_string_lossy().into_owned()),
            None => (path, "*".to_owned()),
        };
        let root = if root.as_os_str().is_empty() { Path::new(".") } else { root };
        let single = path.file_name().filter(|_| is_single && options.glob.is_none());
        let single = single.map(|name| name.to_string_lossy().into_owned());
        Self { root: root.to_owned(), pattern, single, archive: None }
    }

    pub fn on_disk(path: &Path, options: &SourceOptions) -> Result<Self> {
        // A folder that exists is no pattern, whatever its name.
        let folder = path.ancestors().find(|folder| folder.is_dir()).unwrap_or(Path::new(""));
        let is_plain_name = !has_pattern(path.strip_prefix(folder).unwrap_or(path));
        let is_awaited = awaits_its_file(options) && is_plain_name && path.extension().is_some();
        let is_single =
            options.glob.is_none() && folder != path && (disk::stat(path)?.is_some() || is_awaited);
        let mut selection = Self::new(path, options, is_single, folder);
        let root = disk::canonical(&selection.root)?;
        if let Some(archive) = &options.archive_to {
            disk::create_folder(archive)?;
            selection.archive =
                disk::canonical(archive)?.strip_prefix(root).ok().map(Path::to_owned);
        }
        Ok(selection)
    }

    pub fn in_bucket(path: &Path, options: &SourceOptions, bucket: &dyn Bucket) -> Result<Self> {
        let fixed = path.ancestors().find(|folder| !has_pattern(folder)).unwrap_or(path);
        // A bucket has no folders, so only the closing slash can tell an empty one from a mistake.
        let is_folder = options.glob.is_some()
            || path.to_string_lossy().ends_with('/')
            || path.components().count() == 2;
        let mut is_single = !is_folder && bucket.head(path)?.is_some();
        if !is_folder && !is_single && fixed == path && bucket.is_empty(path, options.recursive)? {
            if !awaits_its_file(options) {
                let advice = "there is no such object: end the path with `/` if it is a folder";
                return Err(Error::new(ErrorKind::Io, advice).context(cannot("read", path)));
            }
            is_single = path.extension().is_some();
        }
        let mut selection = Self::new(path, options, is_single, fixed);
        // These requests make wrong keys or a missing bucket fail the start, and not the first batch.
        if !is_single {
            bucket.is_empty(&selection.root, false)?;
        }
        if let Some(archive) = &options.archive_to {
            selection.archive = archive.strip_prefix(&selection.root).ok().map(Path::to_owned);
            if *archive != selection.root {
                bucket.is_empty(archive, false)?;
            }
        }
        Ok(selection)
    }
}
