//! A store in a folder.

use std::any::Any;
use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::path::{Path, PathBuf};

use penstock_core::error::{Context, Error, ErrorKind, Result};

use super::disk::{self, Disk};
use super::handle::if_found;
use super::store::Store;
use super::volume::Volume;

/// The folder, inside the store, of files that are still being written. Taking the lock empties it.
const UNFINISHED: &str = ".unfinished";

/// A checkpoint in a folder of a file system that has hard links. `checkpoint_location` makes one.
#[derive(Clone, Debug)]
pub struct LocalStore {
    root: PathBuf,
    disk: Disk,
}

impl LocalStore {
    /// The store in `folder`, which is created when a query starts on it.
    pub fn new(folder: impl AsRef<Path>) -> Self {
        let root = disk::resolved(folder.as_ref());
        Self { disk: Disk { temporary: root.join(UNFINISHED).join("") }, root }
    }
}

impl Store for LocalStore {
    fn location(&self) -> String {
        self.root.display().to_string()
    }

    fn put_if_absent(&self, path: &str, parts: &[&[u8]]) -> Result<bool> {
        self.disk.create(&self.root.join(path), parts)
    }

    fn get(&self, path: &str) -> Result<Option<Vec<u8>>> {
        self.disk.read(&self.root.join(path))
    }

    fn list(&self, folder: &str) -> Result<Vec<String>> {
        self.disk.names(&self.root.join(folder))
    }

    fn delete(&self, path: &str) -> Result<()> {
        self.disk.remove(&self.root.join(path))
    }

    fn lock(&self, holder: &str) -> Result<Box<dyn Any + Send>> {
        let path = self.root.join("lock");
        let failed = || format!("cannot use {} as a checkpoint", self.root.display());
        disk::create_durably(&self.root).context(failed)?;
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
        if_found(disk::sync(&self.root.join("commits"))).context(failed)?;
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
