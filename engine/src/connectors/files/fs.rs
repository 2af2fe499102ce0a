//! Every call that the source and the sink make to the file system. Errors name their path.
//!
//! A [`Handle`] also reads an object in a bucket, so that no format has to know of those.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind as IoKind, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::UNIX_EPOCH;

use parking_lot::Mutex;
use penstock_core::error::{Context, Result};
use penstock_core::time::Timestamp;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::remote::Bucket;
use crate::storage::objects::Object;
use crate::storage::{create_dir_durably, if_found, sync_dir};

pub(super) fn cannot(verb: &str, path: &Path) -> String {
    format!("cannot {verb} {}", path.display())
}

/// What is known of a file without reading it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Stat {
    pub len: u64,
    pub modified: Timestamp,
    /// It stays with a file that is renamed, but not with one that moves to another disk.
    pub id: u64,
    /// For an object, a hash of its ETag, since its time is only to the second.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    tag: Option<u64>,
}

impl Stat {
    fn of(found: &Metadata) -> Self {
        #[cfg(unix)]
        let inode = std::os::unix::fs::MetadataExt::ino(found);
        #[cfg(not(unix))]
        let inode = 0_u64;
        // A deleted file's inode is soon given to another.
        let born = found.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        Self {
            len: found.len(),
            modified: found.modified().map_or(Timestamp::EPOCH, Timestamp::from),
            id: inode.rotate_left(32) ^ born.map_or(0, |born| born.as_nanos() as u64),
            tag: None,
        }
    }

    pub fn of_object(Object { len, modified, etag }: &Object) -> Self {
        let tag =
            XxHash3_64::oneshot(etag.as_deref().unwrap_or_default().trim_matches('"').as_bytes());
        // An object is never changed in place, so each version is another file.
        Self {
            len: *len,
            modified: *modified,
            id: tag ^ modified.as_micros() as u64,
            tag: Some(tag),
        }
    }

    pub fn is_unchanged(&self, before: &Self) -> bool {
        (self.len, self.modified, self.tag) == (before.len, before.modified, before.tag)
    }

    /// Whether both are objects, and their ETags differ.
    pub fn has_other_tag(&self, other: &Self) -> bool {
        self.tag.zip(other.tag).is_some_and(|(one, other)| one != other)
    }
}

/// `None` unless the path leads to an ordinary file.
pub(super) fn stat(path: &Path) -> Result<Option<Stat>> {
    let found = if_found(fs::metadata(path)).context(|| cannot("read", path))?;
    Ok(found.filter(Metadata::is_file).as_ref().map(Stat::of))
}

/// As [`Stat::id`], for a folder.
pub(super) fn folder_id(folder: &Path) -> Option<u64> {
    fs::metadata(folder).ok().map(|found| Stat::of(&found).id)
}

pub(super) fn is_folder(path: &Path) -> bool {
    path.is_dir()
}

pub(super) fn is_link(path: &Path) -> bool {
    path.is_symlink()
}

/// Whether the path leads to anything, be it a folder or a pipe.
pub(super) fn exists(path: &Path) -> bool {
    path.exists()
}

/// When a file was made, where its disk says so.
pub(super) fn born(path: &Path) -> Option<Timestamp> {
    fs::metadata(path).and_then(|found| found.created()).ok().map(Timestamp::from)
}

/// The one spelling of a path that exists.
pub(super) fn canonical(path: &Path) -> Result<PathBuf> {
    fs::canonicalize(path).context(|| cannot("read", path))
}

pub(super) struct Entry {
    pub name: OsString,
    pub is_folder: bool,
    pub is_link: bool,
}

/// What a folder holds, in no order, or `None` if there is no such folder.
pub(super) fn list(folder: &Path) -> Result<Option<Vec<Entry>>> {
    let describe = |entry: io::Result<fs::DirEntry>| {
        let entry = entry?;
        let kind = if_found(entry.file_type())?;
        let is_link = kind.is_some_and(|kind| kind.is_symlink());
        let is_folder = kind.is_some_and(|kind| kind.is_dir()) || is_link && entry.path().is_dir();
        Ok(Entry { name: entry.file_name(), is_folder, is_link })
    };
    if_found(fs::read_dir(folder).and_then(|entries| entries.map(describe).collect()))
        .context(|| cannot("list", folder))
}

/// The path of a file on a disk, or the URL and version of an object.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Place {
    path: PathBuf,
    object: Option<Object>,
    /// It has secrets, so it does not travel with a split: see [`Place::reach_by`].
    #[serde(skip)]
    bucket: Option<Bucket>,
    /// See [`KeptOpen`].
    #[serde(skip)]
    open: Option<Arc<File>>,
}

impl Place {
    pub fn reach_by(&mut self, bucket: Option<Bucket>) {
        self.bucket = bucket;
    }

    /// Has it read through the handle that the planner keeps of the file `id`, if there is one.
    pub fn reach_through(&mut self, kept: &KeptOpen, id: u64) {
        self.open = kept.0.lock().get(&(self.path.clone(), id)).and_then(Weak::upgrade);
    }

    /// Whether reading it fails by itself if another file has taken its name.
    pub fn is_pinned(&self) -> bool {
        self.object.as_ref().is_some_and(|object| object.etag.is_some())
    }
}

/// Planned files, by path and id, for as long as a planner holds their handles. They can still be
/// read after they have been replaced, compressed or deleted.
#[derive(Debug, Default)]
pub(super) struct KeptOpen(Mutex<HashMap<(PathBuf, u64), Weak<File>>>);

impl KeptOpen {
    pub fn offer(&self, handle: &Handle, id: u64) {
        if let Bytes::File(file) = &handle.bytes {
            let mut kept = self.0.lock();
            kept.retain(|_, file| file.strong_count() > 0);
            kept.insert((handle.path.clone(), id), Arc::downgrade(file));
        }
    }
}

impl std::ops::Deref for Place {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.path
    }
}

/// A path or a [`Place`].
pub(super) trait Openable {
    fn handle(&self) -> Result<Handle>;
}

impl Openable for Path {
    fn handle(&self) -> Result<Handle> {
        let file = File::open(self).context(|| cannot("read", self))?;
        Ok(Handle { bytes: Bytes::File(file.into()), path: self.to_owned() })
    }
}

impl Openable for PathBuf {
    fn handle(&self) -> Result<Handle> {
        self.as_path().handle()
    }
}

impl Openable for Place {
    fn handle(&self) -> Result<Handle> {
        if let Some(file) = self.open.clone() {
            return Ok(Handle { bytes: Bytes::File(file), path: self.path.clone() });
        }
        match self.bucket.clone().zip(self.object.clone()) {
            Some((bucket, object)) => Ok(Handle::of_object(bucket, &self.path, object)),
            None => self.path.handle(),
        }
    }
}

enum Bytes {
    File(Arc<File>),
    Object(Bucket, Object),
}

/// A file that is open for reading. It stays the same file if its name is given to another, or
/// for an object, fails.
pub(super) struct Handle {
    bytes: Bytes,
    pub path: PathBuf,
}

impl Handle {
    pub fn open(path: &Path) -> Result<Option<Self>> {
        let file = if_found(File::open(path)).context(|| cannot("read", path))?;
        Ok(file.map(|file| Self { bytes: Bytes::File(file.into()), path: path.to_owned() }))
    }

    pub fn require(place: &(impl Openable + ?Sized)) -> Result<Self> {
        place.handle()
    }

    pub fn of_object(bucket: Bucket, url: &Path, object: Object) -> Self {
        Self { bytes: Bytes::Object(bucket, object), path: url.to_owned() }
    }

    pub fn is_object(&self) -> bool {
        matches!(self.bytes, Bytes::Object(..))
    }

    /// Where to open it again.
    pub fn place(&self) -> Place {
        let (bucket, object) = match &self.bytes {
            Bytes::File(_) => (None, None),
            Bytes::Object(bucket, object) => (Some(bucket.clone()), Some(object.clone())),
        };
        Place { path: self.path.clone(), object, bucket, open: None }
    }

    pub fn stat(&self) -> Result<Stat> {
        match &self.bytes {
            Bytes::File(file) => {
                file.metadata().map(|found| Stat::of(&found)).context(|| cannot("read", &self.path))
            }
            Bytes::Object(_, object) => Ok(Stat::of_object(object)),
        }
    }

    /// The `len` bytes at `offset`, or fewer where the file ends.
    pub fn read_at(&self, offset: u64, len: u64) -> Result<Vec<u8>> {
        let end = offset.saturating_add(len);
        let file = match &self.bytes {
            Bytes::File(file) => file.clone(),
            Bytes::Object(bucket, object) => return bucket.read(&self.path, object, offset, end),
        };
        let mut bytes = Vec::with_capacity(len as usize);
        let read = Span { file, offset, end }.read_to_end(&mut bytes);
        read.map(|_| bytes).context(|| cannot("read", &self.path))
    }

    /// The bytes from `start` to `end`.
    pub fn stream(&self, start: u64, end: u64) -> Result<Box<dyn Read + Send>> {
        Ok(match &self.bytes {
            Bytes::File(file) => Box::new(Span { file: file.clone(), offset: start, end }),
            Bytes::Object(bucket, object) => {
                Box::new(bucket.stream(&self.path, object, start, end))
            }
        })
    }
}

/// A part of a file. It keeps its own place, so the file can be read elsewhere meanwhile.
struct Span {
    file: Arc<File>,
    offset: u64,
    end: u64,
}

impl Read for Span {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let len = self.end.saturating_sub(self.offset).min(into.len() as u64) as usize;
        if len == 0 {
            return Ok(0);
        }
        #[cfg(unix)]
        let read = std::os::unix::fs::FileExt::read_at(&*self.file, &mut into[..len], self.offset)?;
        #[cfg(not(unix))]
        let read = {
            io::Seek::seek(&mut &*self.file, io::SeekFrom::Start(self.offset))?;
            (&*self.file).read(&mut into[..len])?
        };
        self.offset += read as u64;
        Ok(read)
    }
}

/// Adds to a file, which is made if need be. `durably` covers earlier additions too.
pub(super) fn append(path: &Path, mut bytes: impl Read, durably: bool) -> Result<()> {
    let mut write = || {
        let mut file = File::options().create(true).append(true).open(path)?;
        io::copy(&mut bytes, &mut file)?;
        if durably { file.sync_data() } else { file.flush() }
    };
    write().context(|| cannot("write", path))
}

/// Moves a file within one disk, and makes the folders of `to`. A missing file has been moved already.
pub(super) fn rename(from: &Path, to: &Path) -> Result<()> {
    create_folder(folder_of(to))?;
    match fs::rename(from, to) {
        Err(error) if error.kind() == IoKind::NotFound && !from.exists() => Ok(()),
        renamed => renamed.context(|| cannot("write", to)),
    }
}

/// Moves a file into a folder beside it, which is made if need be, and says whether both were there.
pub(super) fn move_below(from: &Path, to: &Path) -> Result<bool> {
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
pub(super) fn relocate(from: &Path, to: &Path) -> Result<()> {
    let folder = folder_of(to);
    create_folder(folder)?;
    match fs::rename(from, to) {
        Err(error) if error.kind() == IoKind::CrossesDevices => {
            let draft = folder.join(format!(".{}.tmp", uuid::Uuid::new_v4()));
            append(&draft, Handle::require(from)?.stream(0, u64::MAX)?, true)?;
            rename(&draft, to)?;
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
pub(super) fn remove(path: &Path) -> Result<()> {
    if_found(fs::remove_file(path)).map(drop).context(|| cannot("delete", path))
}

/// Deletes a folder if it is empty, and says whether it did.
pub(super) fn remove_if_empty(folder: &Path) -> bool {
    fs::remove_dir(folder).is_ok()
}

pub(super) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

pub(super) fn create_folder(folder: &Path) -> Result<()> {
    create_dir_durably(folder).context(|| cannot("write", folder))
}

/// Makes the names in a folder survive a power cut.
pub(super) fn sync_folder(folder: &Path) -> Result<()> {
    sync_dir(folder).context(|| cannot("write", folder))
}

/// Waits until no one else holds the lock at `path`, and holds it until the result is dropped.
pub(super) fn lock(path: &Path) -> Result<File> {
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
