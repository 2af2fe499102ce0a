//! What only a bucket has: versions of objects, copies on the server, and multipart uploads.
//!
//! It is a trait so that its users are the same with and without the feature `s3`.

use std::io::Read;
use std::path::Path;
use std::time::{Duration, Instant};

use penstock_core::error::Result;
use serde::{Deserialize, Serialize};

use super::handle::Handle;
use super::object::{Object, ReadObject};
use super::volume::Volume;

pub(super) const SCHEME: &str = "s3://";

pub(crate) fn is_url(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().starts_with(SCHEME.as_bytes())
}

/// A multipart upload. No listing shows its object until it is completed, which happens only once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Upload {
    pub id: String,
    pub parts: Vec<String>,
    pub len: u64,
}

/// Each call waits out an outage for a while.
pub(crate) trait Bucket: Volume + ReadObject {
    /// The current version of an object.
    fn head(&self, url: &Path) -> Result<Option<Object>>;

    /// Opens one version of an object, without a request.
    fn handle(&self, url: &Path, object: Object) -> Handle;

    /// The objects in `folder` itself whose names come after `name`, in order.
    #[cfg(feature = "delta")]
    fn list_after(&self, folder: &Path, name: &str) -> Result<Vec<(String, Object)>>;

    /// Whether there is no object in a folder, or with `deep` below it.
    fn is_empty(&self, folder: &Path, deep: bool) -> Result<bool>;

    /// Refuses a server on which [`Volume::create`] overwrites. It leaves an object at `probe`.
    fn check_create(&self, probe: &Path) -> Result<()>;

    /// Copies an object, by way of this machine where the server cannot. It fails if the object has
    /// been replaced, or the copy is not there afterwards.
    fn copy(&self, from: &Path, object: &Object, to: &Path) -> Result<()>;

    /// Deletes an object unless it has been replaced, and says whether it is gone. A server without
    /// conditional deletes takes whatever is there.
    fn remove_version(&self, url: &Path, object: &Object) -> Result<bool>;

    /// Begins an upload and gives its id.
    fn begin(&self, url: &Path) -> Result<String>;

    /// Sends all of an upload, which is about `len` bytes, in bounded memory.
    fn send(&self, url: &Path, id: String, body: &mut dyn Read, len: u64) -> Result<Upload>;

    /// Shows an upload's object, or gives `false` if it has been completed, aborted or spoilt already.
    fn complete(&self, url: &Path, upload: &Upload) -> Result<bool>;

    /// Drops an upload, unless it has been completed or aborted already.
    fn abort(&self, url: &Path, id: &str) -> Result<()>;

    /// Moves an object, and says whether it is gone: one that replaces it meanwhile stays. A crash
    /// leaves it whole in one place or in both.
    fn relocate(&self, from: &Path, object: &Object, to: &Path) -> Result<bool> {
        let has_changed = || self.head(from).is_ok_and(|now| now.as_ref() != Some(object));
        match self.copy(from, object, to) {
            Ok(()) => self.remove_version(from, object),
            Err(_) if has_changed() => Ok(false),
            Err(error) => Err(error),
        }
    }
}

/// Does `work` for each item. Once that turns out to be slow, as it is when it waits for a server, the
/// rest is done on a few threads. Starting those costs more than a look at a file on a disk.
pub(crate) fn side_by_side<T: Sync, R: Send>(
    mut items: &[T],
    work: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    const THREADS: usize = 8;
    const QUICK: Duration = Duration::from_micros(500);
    let (started, mut done) = (Instant::now(), Vec::with_capacity(items.len()));
    while let [next, rest @ ..] = items
        && (rest.is_empty() || started.elapsed() <= QUICK * (done.len() as u32 + 4))
    {
        done.push(work(next)?);
        items = rest;
    }
    if items.is_empty() {
        return Ok(done);
    }
    let each = |items: &[T]| items.iter().map(&work).collect::<Result<Vec<R>>>();
    std::thread::scope(|scope| {
        let start = |share| std::thread::Builder::new().spawn_scoped(scope, move || each(share));
        let threads: Vec<_> = items.chunks(items.len().div_ceil(THREADS)).map(start).collect();
        for thread in threads {
            done.extend(thread?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        Ok(done)
    })
}
