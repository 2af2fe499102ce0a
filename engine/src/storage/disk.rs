//! A disk as a [`Volume`], and what only a disk has: folders, appending, renaming and locks.
//!
//! A new name survives a power cut only once its folder has been synced. Errors name their path.

use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind as IoKind, Read, Write};
use std::path::{Path, PathBuf};

use penstock_core::error::{Context, Error, ErrorKind, Result};
use penstock_core::time::Timestamp;

use super::handle::{Handle, cannot, if_found};
use super::stat::Stat;
use super::volume::{Filter, Found, Kind, Volume};

#[derive(Clone, Debug, Default)]
pub(crate) struct Disk {
    /// How the path of a file starts until it is whole. Whoever sets it deletes what a crash leaves.
    pub temporary: PathBuf,
}

impl Disk {
    /// Writes a temporary file, syncs it, and has `name` give it the name `path`.
    fn put(
        &self,
        path: &Path,
        parts: &[&[u8]],
        name: fn(&Path, &Path) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut temporary = self.temporary.clone();
        temporary.as_mut_os_string().push(uuid::Uuid::new_v4().to_string());
        create_durably(folder_of(path))?;
        create_durably(folder_of(&temporary))?;
        let named = File::create_new(&temporary).and_then(|mut file| {
            parts.iter().try_for_each(|part| file.write_all(part))?;
            file.sync_data()?;
            name(&temporary, path)
        });
        let _ = fs::remove_file(&temporary);
        named.and_then(|()| sync(folder_of(path)))
    }
}

impl Volume for Disk {
    fn list(&self, root: &Path, deep: bool, wanted: Filter<'_>) -> Result<Option<Vec<Found>>> {
        let (mut prefixes, mut files) = (vec![String::new()], Vec::new());
        while let Some(prefix) = prefixes.pop() {
            let folder = root.join(&prefix);
            let found = children(&folder)?;
            if found.is_none() && prefix.is_empty() {
                return Ok(None);
            }
            for Child { name: own, kind } in found.into_iter().flatten() {
                let name = format!("{prefix}{}", own.to_string_lossy());
                if kind != Kind::File && !deep || !wanted(&name, kind) {
                    continue;
                } else if own.to_str().is_none() {
                    let path = folder.join(own);
                    let message = format!("the name of {} is not UTF-8: rename it", path.display());
                    return Err(Error::new(ErrorKind::Data, message));
                }
                match kind {
                    Kind::File => files.push(Found { name, object: None }),
                    _ => prefixes.push(name + "/"),
                }
            }
        }
        Ok(Some(files))
    }

    fn stat(&self, path: &Path) -> Result<Option<Stat>> {
        stat(path)
    }

    fn open(&self, path: &Path) -> Result<Option<Handle>> {
        Handle::open(path)
    }

    fn read(&self, path: &Path) -> Result<Option<Vec<u8>>> {
        if_found(fs::read(path)).context(|| cannot("read", path))
    }

    fn write(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        self.put(path, &[bytes], |from, to| fs::rename(from, to)).context(|| cannot("write", path))
    }

    /// Unlike renaming, making a hard link fails if the name is taken.
    fn create(&self, path: &Path, parts: &[&[u8]]) -> Result<bool> {
        match self.put(path, parts, |from, to| fs::hard_link(from, to)) {
            Err(error) if error.kind() == IoKind::AlreadyExists => Ok(false),
            linked => linked.map(|()| true).context(|| cannot("write", path)),
        }
    }

    fn remove(&self, path: &Path) -> Result<()> {
        remove(path)
    }
}

/// `None` unless the path leads to an ordinary file.
pub(crate) fn stat(path: &Path) -> Result<Option<Stat>> {
    let found = if_found(fs::metadata(path)).context(|| cannot("read", path))?;
    Ok(found.filter(Metadata::is_file).as_ref().map(Stat::of))
}

/// As [`Stat::id`], for a folder.
pub(crate) fn folder_id(folder: &Path) -> Option<u64> {
    fs::metadata(folder).ok().map(|found| Stat::of(&found).id)
}

/// When a file was made, where its disk says so.
pub(crate) fn born(path: &Path) -> Option<Timestamp> {
    fs::metadata(path).and_then(|found| found.created()).ok().map(Timestamp::from)
}

/// The one spelling of a path that exists.
pub(crate) fn canonical(path: &Path) -> Result<PathBuf> {
    fs::canonicalize(path).context(|| cannot("read", path))
}

/// The one spelling of a path, which need not exist yet. It stays the same once the path does.
pub(crate) fn resolved(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let from = |above: &Path| Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?));
    path.ancestors().find_map(from).as_ref().unwrap_or(&path).components().collect()
}

pub(crate) struct Child {
    pub name: OsString,
    pub kind: Kind,
}

/// What a folder itself holds, in no order, or `None` if there is no such folder.
pub(crate) fn children(folder: &Path) -> Result<Option<Vec<Child>>> {
    let describe = |entry: io::Result<fs::DirEntry>| {
        let entry = entry?;
        let kind = match if_found(entry.file_type())? {
            Some(kind) if kind.is_dir() => Kind::Folder,
            Some(kind) if kind.is_symlink() && entry.path().is_dir() => Kind::LinkToFolder,
            _ => Kind::File,
        };
        Ok(Child { name: entry.file_name(), kind })
    };
    if_found(fs::read_dir(folder).and_then(|entries| entries.map(describe).collect()))
        .context(|| cannot("list", folder))
}

/// Adds to a file, which is made if need be. `durably` covers earlier additions too.
pub(crate) fn append(path: &Path, mut bytes: impl Read, durably: bool) -> Result<()> {
    let mut write = || {
        let mut file = File::options().create(true).append(true).open(path)?;
        io::copy(&mut bytes, &mut file)?;
        if durably { file.sync_data() } else { file.flush() }
    };
    write().context(|| cannot("write", path))
}

/// Moves a file within one disk, and makes the folders of `to`. A missing file has been moved already.
pub(crate) fn rename(from: &Path, to: &Path) -> Result<()> {
    create_folder(folder_of(to))?;
    match fs::rename(from, to) {
        Err(error) if error.kind() == IoKind::NotFound && !from.exists() => Ok(()),
        renamed => renamed.context(|| cannot("write", to)),
    }
}

/// Gives a file a second name on its disk, unless it has that already, and makes the folders of `to`.
/// The caller syncs the folder.
#[cfg(feature = "delta")]
pub(crate) fn link(from: &Path, to: &Path) -> Result<()> {
    create_folder(folder_of(to))?;
    match fs::hard_link(from, to) {
        Err(error) if error.kind() == IoKind::AlreadyExists => Ok(()),
        linked => linked.context(|| cannot("write", to)),
    }
}

/// Moves a file into a folder beside it, which is made if need be, and says whether both were there.
pub(crate) fn move_below(from: &Path, to: &Path) -> Result<bool> {
    let mut moved = if_found(fs::rename(from, to));
    if let Ok(None) = moved {
        moved = match fs::create_dir(folder_of(to)) {
            Err(error) if error.kind() != IoKind::AlreadyExists => if_found(Err(error)),
            _ => if_found(fs::rename(from, to)),
        };
    }
    moved.map(|moved| moved.is_some()).context(|| cannot("move", from))
}

/// Moves a file to any disk. A crash leaves it whole in one place or in both.
pub(crate) fn relocate(from: &Path, to: &Path) -> Result<()> {
    let folder = folder_of(to);
    create_folder(folder)?;
    match fs::rename(from, to) {
        Err(error) if error.kind() == IoKind::CrossesDevices => {
            let copy = folder.join(format!(".{}.tmp", uuid::Uuid::new_v4()));
            append(&copy, Handle::require(from)?.stream(0, u64::MAX), true)?;
            rename(&copy, to)?;
            sync_folder(folder)?;
            remove(from)
        }
        moved => {
            moved.context(|| format!("{} to {}", cannot("move", from), to.display()))?;
            sync_folder(folder)
        }
    }
}

/// Deletes a file, if it exists.
pub(crate) fn remove(path: &Path) -> Result<()> {
    if_found(fs::remove_file(path)).map(drop).context(|| cannot("delete", path))
}

/// Deletes a folder if it is empty, and says whether it did.
pub(crate) fn remove_if_empty(folder: &Path) -> bool {
    fs::remove_dir(folder).is_ok()
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Creates a folder and its parents, such that they survive a power cut.
pub(crate) fn create_folder(folder: &Path) -> Result<()> {
    create_durably(folder).context(|| cannot("write", folder))
}

pub(super) fn create_durably(folder: &Path) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    create_durably(folder_of(folder))?;
    match fs::create_dir(folder) {
        Err(error) if error.kind() == IoKind::AlreadyExists && !folder.is_dir() => Err(
            io::Error::new(IoKind::NotADirectory, format!("{} is not a folder", folder.display())),
        ),
        Err(error) if error.kind() != IoKind::AlreadyExists => Err(error),
        _ => sync(folder_of(folder)),
    }
}

/// Makes the names in a folder survive a power cut.
pub(crate) fn sync_folder(folder: &Path) -> Result<()> {
    sync(folder).context(|| cannot("write", folder))
}

pub(super) fn sync(folder: &Path) -> io::Result<()> {
    // Only Unix can open a folder, and only there does a new name need it.
    if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) }
}

/// Waits until no one else holds the lock at `path`, and holds it until the result is dropped.
pub(crate) fn lock(path: &Path) -> Result<File> {
    // Windows refuses to lock a file that is open only to append.
    let file = File::options().create(true).truncate(false).read(true).write(true).open(path);
    file.and_then(|file| file.lock().map(|()| file)).context(|| cannot("lock", path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_is_open_as_windows_needs_it_and_keeps_others_out() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("lock");
        let mut held = lock(&path).unwrap();
        held.read_to_end(&mut Vec::new()).unwrap();
        assert!(File::open(&path).unwrap().try_lock().is_err());
    }
}
