//! Which names in some folders have changed, which costs nothing for the names that have not.
//!
//! Linux tells this through inotify, by the time that a change returns to whoever made it. It does
//! not tell what another machine does, so only local disks are watched. Nor does it tell of a change
//! through a link from another folder.

#[cfg(target_os = "linux")]
pub(crate) use linux::Watch;

/// A name that something has happened to, as a path below the root.
pub(crate) struct Change {
    pub name: String,
    /// It is or was a folder.
    pub is_folder: bool,
}

#[cfg(target_os = "linux")]
mod linux {
    use std::collections::{HashMap, HashSet};
    use std::mem::MaybeUninit;
    use std::os::fd::OwnedFd;
    use std::path::{Path, PathBuf};

    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
    use rustix::io::Errno;

    use super::Change;
    use crate::storage::disk::folder_id;

    /// The numbers of ext4, XFS, Btrfs, ZFS, F2FS, tmpfs and overlayfs.
    const LOCAL_DISKS: [u32; 7] =
        [0xef53, 0x5846_5342, 0x9123_683e, 0x2fc1_2fc1, 0xf2f5_2010, 0x0102_1994, 0x794c_7630];

    /// All of a user's programs share a limit, which can be as low as twice this.
    const MAX_FOLDERS: usize = 4096;

    pub(crate) struct Watch {
        events: OwnedFd,
        root: PathBuf,
        root_id: Option<u64>,
        /// By inotify's number, each folder's path below the root, with its closing slash.
        folders: HashMap<i32, String>,
        /// Some folder could not be watched.
        pub has_failed: bool,
    }

    impl Watch {
        pub fn new(root: &Path) -> Option<Self> {
            let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
            let (root, folders) = (root.to_owned(), HashMap::new());
            Some(Self { events, root, root_id: None, folders, has_failed: false })
        }

        /// Forgets the changes so far, and all folders but the root.
        pub fn restart(&mut self) {
            self.folders.clear();
            self.changes();
            self.root_id = folder_id(&self.root);
            self.add(String::new());
        }

        /// Watches one more folder. To miss nothing, list it only afterwards.
        pub fn add(&mut self, prefix: String) {
            let wanted = WatchFlags::CREATE
                | WatchFlags::MODIFY
                | WatchFlags::ATTRIB
                | WatchFlags::MOVE
                | WatchFlags::DELETE;
            if self.has_failed {
                return;
            }
            let path = self.root.join(&prefix);
            let add = || {
                let is_local = LOCAL_DISKS.contains(&(rustix::fs::statfs(&path)?.f_type as u32));
                is_local.then(|| inotify::add_watch(&self.events, &path, wanted)).transpose()
            };
            self.has_failed = match add() {
                // Links can give a folder two names, and an event would tell only one.
                Ok(Some(number)) => {
                    self.folders.insert(number, prefix).is_some()
                        || self.folders.len() > MAX_FOLDERS
                }
                // The folder above tells that it has gone.
                Err(Errno::NOENT) => false,
                _ => true,
            };
        }

        /// The changes since the last call, or `None` if some are not known.
        pub fn changes(&mut self) -> Option<Vec<Change>> {
            let mut buffer = [MaybeUninit::uninit(); 16 << 10];
            let mut reader = inotify::Reader::new(&self.events, &mut buffer);
            let (mut changes, mut is_complete) = (Vec::new(), true);
            let end = loop {
                let event = match reader.next() {
                    Ok(event) => event,
                    Err(end) => break end,
                };
                is_complete &= !event.events().contains(ReadFlags::QUEUE_OVERFLOW);
                let Some(prefix) = self.folders.get(&event.wd()) else { continue };
                match event.file_name().and_then(|name| name.to_str().ok()) {
                    Some(name) => changes.push(Change {
                        name: format!("{prefix}{name}"),
                        is_folder: event.events().contains(ReadFlags::ISDIR),
                    }),
                    // It is about the folder itself, or the name is not UTF-8.
                    None => is_complete = false,
                }
            };
            // A link to a folder counts as one, also once it has gone.
            let folders = self.folders.values().map(|prefix| prefix.trim_end_matches('/'));
            let folders: HashSet<_> = folders.collect();
            for Change { name, is_folder } in &mut changes {
                *is_folder |= folders.contains(&**name) || self.root.join(&*name).is_dir();
            }
            let is_same_root = folder_id(&self.root) == self.root_id;
            (is_complete && end == Errno::AGAIN && is_same_root).then_some(changes)
        }
    }
}

/// On other systems there is none.
#[cfg(not(target_os = "linux"))]
pub(crate) struct Watch {
    pub has_failed: bool,
}

#[cfg(not(target_os = "linux"))]
impl Watch {
    pub fn new(_: &std::path::Path) -> Option<Self> {
        None
    }

    pub fn restart(&mut self) {}

    pub fn add(&mut self, _: String) {}

    pub fn changes(&mut self) -> Option<Vec<Change>> {
        None
    }
}
