//! Whether a process has a file open for writing.
//!
//! Linux tells this through `/proc`, for the processes that this one may look into. A writer on
//! another machine or system, in another container or of another user is not seen, so "no" proves
//! nothing.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

/// The writers of one moment, which is that of the first question.
#[derive(Default)]
pub(crate) struct Writers(Option<Descriptors>);

/// The descriptors in `/proc` that are open for writing. Only those that may be of the file in
/// question are ever followed, since another may lead to a server that hangs.
#[derive(Default)]
struct Descriptors {
    by_inode: HashMap<u64, Vec<PathBuf>>,
    /// By the last part of the name. Linux before 5.14 tells no inode, and an overlay may tell another.
    by_name: HashMap<OsString, Vec<PathBuf>>,
}

impl Writers {
    /// Whether one of them still has the file open, under any of its names.
    pub fn have_open(&mut self, path: &Path) -> bool {
        let Some(file) = inode(path) else { return false };
        self.suspects(path, file)
            .any(|descriptor| is_for_writing(descriptor) && inode(descriptor) == Some(file))
    }

    /// As [`Self::have_open`], but a descriptor counts that has been closed since: a shell moves
    /// one to another number before it writes.
    pub fn may_have_open(&mut self, path: &Path) -> bool {
        let Some(file) = inode(path) else { return false };
        self.suspects(path, file)
            .any(|descriptor| inode(descriptor).is_none_or(|open| open == file))
    }

    fn suspects(&mut self, path: &Path, file: Inode) -> impl Iterator<Item = &PathBuf> {
        let target = if path.is_symlink() { fs::canonicalize(path).ok() } else { None };
        let all = self.0.get_or_insert_with(descriptors);
        let name = target.as_deref().unwrap_or(path).file_name();
        let named = name.and_then(|name| all.by_name.get(name));
        all.by_inode.get(&file.number).into_iter().chain(named).flatten()
    }
}

fn descriptors() -> Descriptors {
    let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    let mut all = Descriptors::default();
    if !cfg!(target_os = "linux") {
        return all;
    }
    let is_process = |entry: &fs::DirEntry| {
        entry.file_name().as_encoded_bytes().first().is_some_and(u8::is_ascii_digit)
    };
    for process in entries(Path::new("/proc")).filter(is_process).map(|entry| entry.path()) {
        for entry in entries(&process.join("fd")) {
            let descriptor = entry.path();
            // Sockets and pipes have no path.
            if let Ok(target) = fs::read_link(&descriptor)
                && let Some(name) = target.file_name().filter(|_| target.is_absolute())
                && target != Path::new("/dev/null")
                && is_for_writing(&descriptor)
            {
                if let Some(number) = inode_in(&process.join("fdinfo").join(entry.file_name())) {
                    all.by_inode.entry(number).or_default().push(descriptor.clone());
                }
                all.by_name.entry(name.to_owned()).or_default().push(descriptor);
            }
        }
    }
    all
}

fn inode_in(fdinfo: &Path) -> Option<u64> {
    let info = fs::read_to_string(fdinfo).ok()?;
    info.lines().find_map(|line| line.strip_prefix("ino:"))?.trim().parse().ok()
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(not(unix), allow(dead_code))]
struct Inode {
    device: u64,
    number: u64,
}

#[cfg(unix)]
fn inode(path: &Path) -> Option<Inode> {
    use std::os::unix::fs::MetadataExt;
    fs::metadata(path).ok().map(|found| Inode { device: found.dev(), number: found.ino() })
}

#[cfg(not(unix))]
fn inode(_: &Path) -> Option<Inode> {
    None
}

/// The link's own permissions say how the file was opened.
fn is_for_writing(descriptor: &Path) -> bool {
    fs::symlink_metadata(descriptor).is_ok_and(|link| !link.permissions().readonly())
}

/// Whether the file belongs to another user, such as an SFTP account, whose writers may be unseen.
#[cfg(target_os = "linux")]
pub(crate) fn is_foreign(path: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    static USER: std::sync::OnceLock<Option<u32>> = std::sync::OnceLock::new();
    let owner = |path: &Path| fs::metadata(path).ok().map(|found| found.uid());
    owner(path) != *USER.get_or_init(|| owner(Path::new("/proc/self")))
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn is_foreign(_: &Path) -> bool {
    false
}
