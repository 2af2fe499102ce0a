//! Whether a process has a file open for writing.
//!
//! Linux tells this through `/proc`, for the processes that this one may look into. A writer on
//! another machine or system, in another container or of another user is not seen, so "no" proves
//! nothing, and `readiness` also goes by how a file ends.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

/// The writers of one moment, which is that of the first question.
#[derive(Default)]
pub(super) struct Writers {
    /// Their descriptors in `/proc`, by the last part of the file's name. Files of other names are
    /// never touched, since one may be on a server that hangs.
    by_name: Option<HashMap<OsString, Vec<PathBuf>>>,
}

impl Writers {
    pub fn have_open(&mut self, path: &Path) -> bool {
        let target = if path.is_symlink() { fs::canonicalize(path).ok() } else { None };
        let Some(name) = target.as_deref().unwrap_or(path).file_name() else { return false };
        let descriptors = self.by_name.get_or_insert_with(open_files).get(name);
        descriptors.into_iter().flatten().any(|descriptor| writes_to(descriptor, path))
    }
}

fn open_files() -> HashMap<OsString, Vec<PathBuf>> {
    let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    let mut by_name: HashMap<_, Vec<_>> = HashMap::new();
    if !cfg!(target_os = "linux") {
        return by_name;
    }
    let is_process = |entry: &fs::DirEntry| {
        entry.file_name().as_encoded_bytes().first().is_some_and(u8::is_ascii_digit)
    };
    for process in entries(Path::new("/proc")).filter(is_process) {
        for descriptor in entries(&process.path().join("fd")).map(|entry| entry.path()) {
            // Sockets and pipes have no path.
            if let Ok(target) = fs::read_link(&descriptor)
                && let Some(name) = target.file_name().filter(|_| target.is_absolute())
            {
                by_name.entry(name.to_owned()).or_default().push(descriptor);
            }
        }
    }
    by_name
}

/// The link's own permissions say how the file was opened.
#[cfg(unix)]
fn writes_to(descriptor: &Path, path: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    let inode = |path| fs::metadata(path).ok().map(|found| (found.dev(), found.ino()));
    fs::symlink_metadata(descriptor).is_ok_and(|link| link.mode() & 0o200 != 0)
        && inode(descriptor).is_some_and(|open| Some(open) == inode(path))
}

#[cfg(not(unix))]
fn writes_to(_: &Path, _: &Path) -> bool {
    false
}

/// Whether the file belongs to another user, such as an SFTP account, whose writers may be unseen.
#[cfg(target_os = "linux")]
pub(super) fn is_foreign(path: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    static USER: std::sync::OnceLock<Option<u32>> = std::sync::OnceLock::new();
    let owner = |path: &Path| fs::metadata(path).ok().map(|found| found.uid());
    owner(path) != *USER.get_or_init(|| owner(Path::new("/proc/self")))
}

#[cfg(not(target_os = "linux"))]
pub(super) fn is_foreign(_: &Path) -> bool {
    false
}
