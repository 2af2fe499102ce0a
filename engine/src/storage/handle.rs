//! A file or an object that is open for reading, and where to open it again.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use penstock_core::error::{Context, Result};
use serde::{Deserialize, Serialize};

use super::object::{Blocks, Object, ReadObject};
use super::stat::Stat;

/// The start of an error's message.
pub(crate) fn cannot(verb: &str, path: &Path) -> String {
    format!("cannot {verb} {}", path.display())
}

pub(super) fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// The path of a file on a disk, or the URL and version of an object.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Place {
    path: PathBuf,
    object: Option<Object>,
    /// It has secrets, so it does not travel with a split: see [`Place::connect`].
    #[serde(skip)]
    bucket: Option<Arc<dyn ReadObject>>,
    /// See [`KeptOpen`].
    #[serde(skip)]
    open: Option<Arc<File>>,
}

impl Place {
    /// Gives a place that came with a split its way to the bytes: the `bucket`, or the handle that
    /// the planner keeps of the file `id`.
    pub fn connect(&mut self, bucket: Option<Arc<dyn ReadObject>>, kept: &KeptOpen, id: u64) {
        self.bucket = bucket;
        self.open = kept.0.lock().get(&(self.path.clone(), id)).and_then(Weak::upgrade);
    }

    pub fn open(&self) -> Result<Handle> {
        let bytes = match (self.open.clone(), self.bucket.clone().zip(self.object.clone())) {
            (Some(file), _) => Bytes::File(file),
            (None, Some((bucket, object))) => Bytes::Object(bucket, object),
            (None, None) => return Handle::require(&self.path),
        };
        Ok(Handle { bytes, path: self.path.clone() })
    }

    /// Whether reading it fails by itself if another file has taken its name.
    pub fn is_pinned(&self) -> bool {
        self.object.as_ref().is_some_and(|object| object.etag.is_some())
    }
}

/// Planned files, by path and id, for as long as a planner holds their handles. They can still be
/// read after they have been replaced, compressed or deleted.
#[derive(Debug, Default)]
pub(crate) struct KeptOpen(Mutex<HashMap<(PathBuf, u64), Weak<File>>>);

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

#[cfg_attr(not(feature = "s3"), allow(dead_code))]
#[derive(Clone)]
enum Bytes {
    File(Arc<File>),
    Object(Arc<dyn ReadObject>, Object),
}

/// A file that is open for reading. It stays the same file if its name is given to another, or
/// for an object, fails.
#[derive(Clone)]
pub(crate) struct Handle {
    bytes: Bytes,
    pub path: PathBuf,
}

impl Handle {
    /// The file at `path` on a disk, if there is one.
    pub fn open(path: &Path) -> Result<Option<Self>> {
        let file = if_found(File::open(path)).context(|| cannot("read", path))?;
        Ok(file.map(|file| Self { bytes: Bytes::File(file.into()), path: path.to_owned() }))
    }

    /// As [`Self::open`], for a file that must be there.
    pub fn require(path: &Path) -> Result<Self> {
        let file = File::open(path).context(|| cannot("read", path))?;
        Ok(Self { bytes: Bytes::File(file.into()), path: path.to_owned() })
    }

    #[cfg(feature = "s3")]
    pub(super) fn of_object(bucket: Arc<dyn ReadObject>, url: &Path, object: Object) -> Self {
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
            Bytes::Object(bucket, object) => {
                return bucket.read_range(&self.path, object, offset, end);
            }
        };
        let mut bytes = Vec::with_capacity(len as usize);
        let read = Span { file, offset, end }.read_to_end(&mut bytes);
        read.map(|_| bytes).context(|| cannot("read", &self.path))
    }

    /// The bytes from `start` to `end`.
    pub fn stream(&self, start: u64, end: u64) -> Box<dyn Read + Send> {
        match &self.bytes {
            Bytes::File(file) => Box::new(Span { file: file.clone(), offset: start, end }),
            Bytes::Object(bucket, object) => {
                Box::new(Blocks::new(bucket.clone(), &self.path, object, start, end))
            }
        }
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
