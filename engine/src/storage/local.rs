//! A store in a folder. A file is written under a temporary name, synced, and then linked to its
//! own, which fails if that exists. The folder is synced after that.

use std::any::Any;
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind as IoKind, Write};
use std::path::{Path, PathBuf};

use penstock_core::error::{Context, Error, ErrorKind, Result};

use super::Store;

/// The folder, inside the store, of files that are still being written.
const UNFINISHED: &str = ".unfinished";

/// A checkpoint in a folder of a file system that has hard links. `checkpoint_location` makes one.
#[derive(Clone, Debug)]
pub struct LocalStore {
    root: PathBuf,
}

impl LocalStore {
    /// The store in `folder`, which is created when a query starts on it.
    pub fn new(folder: impl AsRef<Path>) -> Self {
        let folder = std::path::absolute(&folder).unwrap_or_else(|_| folder.as_ref().to_owned());
        // The path names the checkpoint, and must not change when the folder comes into being.
        let resolved =
            |part: &Path| Some(part.canonicalize().ok()?.join(folder.strip_prefix(part).ok()?));
        Self {
            root: folder
                .ancestors()
                .find_map(resolved)
                .as_ref()
                .unwrap_or(&folder)
                .components()
                .collect(),
        }
    }

    fn put(&self, target: &Path, parts: &[&[u8]]) -> io::Result<bool> {
        let (folder, unfinished) =
            (target.parent().unwrap_or(&self.root), self.root.join(UNFINISHED));
        create_dir_durably(folder)?;
        create_dir_durably(&unfinished)?;
        let temporary = unfinished.join(uuid::Uuid::new_v4().to_string());
        let linked = File::create_new(&temporary).and_then(|mut file| {
            parts.iter().try_for_each(|part| file.write_all(part))?;
            file.sync_data()?;
            fs::hard_link(&temporary, target)
        });
        // Whatever stays behind is swept when the store is next locked.
        let _ = fs::remove_file(&temporary);
        match linked {
            Err(error) if error.kind() == IoKind::AlreadyExists => Ok(false),
            linked => linked.and_then(|()| sync_dir(folder)).map(|()| true),
        }
    }
}

pub(crate) fn sync_dir(folder: &Path) -> io::Result<()> {
    // Only Unix can open a folder, and only there does a new name need it.
    if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) }
}

/// Creates a folder and its parents, such that they survive a power cut.
pub(crate) fn create_dir_durably(folder: &Path) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    let parent = folder.parent().filter(|parent| !parent.as_os_str().is_empty());
    let parent = parent.unwrap_or(Path::new("."));
    create_dir_durably(parent)?;
    match fs::create_dir(folder) {
        Err(error) if error.kind() == IoKind::AlreadyExists && !folder.is_dir() => Err(
            io::Error::new(IoKind::NotADirectory, format!("{} is not a folder", folder.display())),
        ),
        Err(error) if error.kind() != IoKind::AlreadyExists => Err(error),
        _ => sync_dir(parent),
    }
}

pub(crate) fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == IoKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

impl Store for LocalStore {
    fn location(&self) -> String {
        self.root.display().to_string()
    }

    fn put_if_absent(&self, path: &str, parts: &[&[u8]]) -> Result<bool> {
        let target = self.root.join(path);
        self.put(&target, parts).context(|| format!("cannot write {}", target.display()))
    }

    fn get(&self, path: &str) -> Result<Option<Vec<u8>>> {
        let path = self.root.join(path);
        if_found(fs::read(&path)).context(|| format!("cannot read {}", path.display()))
    }

    fn list(&self, folder: &str) -> Result<Vec<String>> {
        let folder = self.root.join(folder);
        let names = if_found(fs::read_dir(&folder)).and_then(|entries| {
            let entries = entries.into_iter().flatten();
            entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
        });
        names.context(|| format!("cannot list {}", folder.display()))
    }

    fn delete(&self, path: &str) -> Result<()> {
        let path = self.root.join(path);
        let removed = if_found(fs::remove_file(&path));
        removed.map(drop).context(|| format!("cannot delete {}", path.display()))
    }

    fn lock(&self, holder: &str) -> Result<Box<dyn Any + Send>> {
        let path = self.root.join("lock");
        let failed = || format!("cannot use {} as a checkpoint", self.root.display());
        create_dir_durably(&self.root).context(failed)?;
        let mut options = File::options();
        let mut file =
            options.create(true).truncate(false).write(true).open(&path).context(failed)?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::Error(error)) => return Err(error).context(failed),
            Err(TryLockError::WouldBlock) => {
                let holder = fs::read_to_string(&path).unwrap_or_default();
                let message = format!("the checkpoint {} is in use by {holder}", self.location());
                return Err(Error::new(ErrorKind::Fenced, message));
            }
        }
        file.set_len(0).and_then(|()| file.write_all(holder.as_bytes())).context(failed)?;
        for name in self.list(UNFINISHED)? {
            self.delete(&format!("{UNFINISHED}/{name}"))?;
        }
        // A run that died may have linked a commit without syncing it, and this one builds on it.
        if_found(sync_dir(&self.root.join("commits"))).context(failed)?;
        Ok(Box::new(Lock(file)))
    }
}

/// Unlocks outright, since closing alone would not while a child process that is being spawned
/// still shares the file.
struct Lock(File);

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}
