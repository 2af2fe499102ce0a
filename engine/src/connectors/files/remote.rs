//! Files in a bucket: how it is reached, and reading an object as if it were a file.

use std::collections::VecDeque;
use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use penstock_core::error::{Error, ErrorKind, Result};

use crate::config::Settings;
use crate::format::RANGE_BYTES;
use crate::options::Options;
use crate::storage::objects::{Access, Object, Objects, is_stray, is_url};

/// The start of an object is read again and again, to tell its form, and so it is kept.
const HEAD_BYTES: u64 = 256 << 10;
const HEADS_KEPT: usize = 64;

/// A stream's first request covers a range with its last row. Later ones grow to the greater size.
const FIRST_BLOCK_BYTES: u64 = RANGE_BYTES + (128 << 10);
const MAX_BLOCK_BYTES: u64 = 8 << 20;

/// The settings that `Files` has for a bucket, and the connection once it is made.
#[derive(Clone, Debug, Default)]
pub(super) struct Remote {
    access: Access,
    bucket: Arc<OnceLock<Bucket>>,
}

impl Remote {
    pub const OPTIONS: &[&str] = Access::OPTIONS;

    fn new(access: Access) -> Self {
        Self { access, bucket: Arc::default() }
    }

    /// By the options, and for a `path` in a bucket by the session's options for `s3` too.
    pub fn of(options: &Options, path: &Path, settings: &Settings) -> Result<Self> {
        let access = Access::of(options)?;
        Ok(Self::new(if is_url(path) { access.or_session(settings)? } else { access }))
    }

    #[cfg(feature = "s3")]
    pub fn given(s3: &crate::storage::S3) -> Self {
        let mut remote = Self::default();
        remote.access.given = Some(s3.clone());
        remote
    }

    /// `None` for files on a disk.
    pub fn bucket(&self, path: &Path) -> Result<Option<Bucket>> {
        let Self { access, bucket } = self;
        if is_url(path) && bucket.get().is_none() {
            let objects = access.connect(path)?;
            bucket.get_or_init(|| Bucket { objects, heads: Arc::default() });
        }
        Ok(bucket.get().cloned())
    }
}

struct Head {
    url: PathBuf,
    object: Object,
    bytes: Arc<Vec<u8>>,
}

#[derive(Clone)]
pub(super) struct Bucket {
    pub objects: Arc<dyn Objects>,
    heads: Arc<Mutex<VecDeque<Head>>>,
}

impl std::fmt::Debug for Bucket {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.objects.location())
    }
}

impl Bucket {
    /// The bytes from `start` to `end`, or fewer where the object ends.
    pub fn read(&self, url: &Path, object: &Object, start: u64, end: u64) -> Result<Vec<u8>> {
        let (start, end) = (start.min(object.len), end.min(object.len));
        if end > HEAD_BYTES || start >= end {
            return self.objects.read_range(url, object, start, end);
        }
        let is_it = |head: &&Head| head.object == *object && head.url == url;
        let kept = self.heads.lock().iter().find(is_it).map(|head| head.bytes.clone());
        let bytes = match kept {
            Some(bytes) => bytes,
            None => {
                let len = HEAD_BYTES.min(object.len);
                let bytes = Arc::new(self.objects.read_range(url, object, 0, len)?);
                let mut heads = self.heads.lock();
                heads.truncate(HEADS_KEPT - 1);
                heads.push_front(Head {
                    url: url.into(),
                    object: object.clone(),
                    bytes: bytes.clone(),
                });
                bytes
            }
        };
        Ok(bytes.get(start as usize..end as usize).unwrap_or_default().to_vec())
    }

    /// The bytes from `start` to `end`. No connection stays open while they wait to be read.
    pub fn stream(&self, url: &Path, object: &Object, start: u64, end: u64) -> Blocks {
        Blocks {
            bucket: self.clone(),
            url: url.to_owned(),
            object: object.clone(),
            block: Cursor::default(),
            next: start,
            size: FIRST_BLOCK_BYTES,
            end: end.min(object.len),
        }
    }

    /// The objects of [`Objects::under`] whose paths are `wanted`. It refuses one that no request
    /// can name, also where only its stray parts keep it from being wanted.
    pub fn list(
        &self,
        folder: &Path,
        deep: bool,
        wanted: impl Fn(&str) -> bool,
    ) -> Result<Vec<(String, Object)>> {
        let mut found = Vec::new();
        for (path, object) in self.objects.under(folder, deep)? {
            if !path.split('/').any(is_stray) && !path.contains(|c: char| c.is_ascii_control()) {
                found.extend(wanted(&path).then_some((path, object)));
                continue;
            }
            let meant: Vec<_> = path.split('/').filter(|part| !is_stray(part)).collect();
            if wanted(&path) || wanted(&meant.join("/")) {
                let url = format!("{}/{path}", folder.to_string_lossy().trim_end_matches('/'));
                let message = format!(
                    "cannot read {url:?}, whose key has an empty part, `.`, `..` or a control \
                     character: rename it"
                );
                return Err(Error::new(ErrorKind::Data, message));
            }
        }
        Ok(found)
    }

    /// Copies an object, by way of this machine where the server cannot.
    pub fn copy(&self, from: &Path, object: &Object, to: &Path) -> Result<()> {
        let objects = &self.objects;
        if objects.copy(from, object, to)? {
            return Ok(());
        }
        let (id, mut body) = (objects.begin(to)?, self.stream(from, object, 0, object.len));
        let sent = objects.send(to, id.clone(), &mut body, object.len);
        let upload = sent.inspect_err(|_| drop(objects.abort(to, &id)))?;
        if !objects.complete(to, &upload)? && objects.head(to)?.is_none() {
            let message = format!("cannot write {}: its upload was aborted", to.display());
            return Err(Error::new(ErrorKind::Io, message));
        }
        Ok(())
    }

    /// Moves an object, and says whether it is gone: one that replaces it meanwhile stays. A crash
    /// leaves it whole in one place or in both.
    pub fn relocate(&self, from: &Path, object: &Object, to: &Path) -> Result<bool> {
        let has_changed = || self.objects.head(from).is_ok_and(|now| now.as_ref() != Some(object));
        match self.copy(from, object, to) {
            Ok(()) => self.objects.remove_version(from, object),
            Err(_) if has_changed() => Ok(false),
            Err(error) => Err(error),
        }
    }
}

pub(super) struct Blocks {
    bucket: Bucket,
    url: PathBuf,
    object: Object,
    block: Cursor<Vec<u8>>,
    next: u64,
    size: u64,
    end: u64,
}

impl Read for Blocks {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.block.position() == self.block.get_ref().len() as u64 && self.next < self.end {
            let mut end = HEAD_BYTES;
            if self.next >= HEAD_BYTES {
                (end, self.size) = (self.next + self.size, MAX_BLOCK_BYTES.min(2 * self.size));
            }
            let end = end.min(self.end);
            let bytes = self.bucket.read(&self.url, &self.object, self.next, end);
            (self.block, self.next) = (Cursor::new(bytes.map_err(io::Error::other)?), end);
        }
        self.block.read(into)
    }
}

/// Does `work` for each item on a few threads, since it mostly waits for a server.
pub(super) fn side_by_side<T: Sync, R: Send>(
    items: &[T],
    work: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    const THREADS: usize = 8;
    let each = |items: &[T]| items.iter().map(&work).collect::<Result<Vec<R>>>();
    if items.len() < 2 {
        return each(items);
    }
    std::thread::scope(|scope| {
        let start = |share| std::thread::Builder::new().spawn_scoped(scope, move || each(share));
        let threads: Vec<_> = items.chunks(items.len().div_ceil(THREADS)).map(start).collect();
        let mut done = Vec::new();
        for thread in threads {
            done.extend(thread?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        Ok(done)
    })
}
