//! Where a table is. The kernel names files by URL, and storage by path.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use penstock_core::error::{Context, Error, ErrorKind, Result, refused};
use percent_encoding::percent_decode_str;
use url::Url;

use crate::storage::{Bucket, Disk, Handle, Kind, Stat, Volume, cannot, disk, side_by_side};

/// A larger object is sent in parts, each of which is tried again by itself.
const MAX_REQUEST_BYTES: usize = 8 << 20;

#[derive(Clone)]
pub(super) struct Location {
    /// As the user gave it.
    pub path: PathBuf,
    /// It ends in `/`.
    pub root: Url,
    pub disk: Disk,
    pub bucket: Option<Arc<dyn Bucket>>,
}

impl Location {
    pub fn new(path: &Path, bucket: Option<Arc<dyn Bucket>>) -> Result<Self> {
        let root = match path.to_str().and_then(|path| path.split_once("://")) {
            Some((_, rest)) if bucket.is_some() => bucket_url(rest),
            Some((scheme, _)) => {
                return Err(refused(format!(
                    "a Delta table is a folder or starts with s3://, and {scheme}://.. is a URL of \
                     another kind"
                )));
            }
            None => Url::from_directory_path(disk::resolved(path)).ok(),
        };
        let root = root.ok_or_else(|| refused(format!("{path:?} cannot be a table's path")))?;
        Ok(Self { path: path.to_owned(), root, disk: Disk::default(), bucket })
    }

    pub fn volume(&self) -> &dyn Volume {
        match &self.bucket {
            Some(bucket) => &**bucket,
            None => &self.disk,
        }
    }

    /// A log may name files anywhere, as that of a shallow clone does. But one in a bucket must not
    /// make us read this machine's files, and none may make us call another server.
    pub fn path_of(&self, url: &Url) -> Result<PathBuf> {
        let path = match (url.scheme(), &self.bucket) {
            ("file", None) => url.to_file_path().ok(),
            ("s3" | "s3a", Some(_)) => {
                let key = percent_decode_str(url.path()).decode_utf8().ok();
                url.host_str().zip(key).map(|(bucket, key)| format!("s3://{bucket}{key}").into())
            }
            _ => None,
        };
        path.ok_or_else(|| {
            let (scheme, path) = (url.scheme(), url.path());
            let message =
                format!("the log names {path} in other storage than the table's: {scheme}");
            Error::new(ErrorKind::Data, message)
        })
    }

    /// The files in `folder` itself whose names come after `name`, in order.
    pub fn files_after(&self, folder: &Path, name: &str) -> Result<Vec<(String, Stat)>> {
        if let Some(bucket) = &self.bucket {
            let objects = bucket.list_after(folder, name)?.into_iter();
            return Ok(objects.map(|(name, object)| (name, Stat::of_object(&object))).collect());
        }
        let found = self.disk.list(folder, false, &|own, kind| kind == Kind::File && own > name)?;
        let names: BTreeSet<_> = found.into_iter().flatten().map(|file| file.name).collect();
        let mut files = Vec::with_capacity(names.len());
        for name in names {
            files.extend(disk::stat(&folder.join(&name))?.map(|stat| (name, stat)));
        }
        Ok(files)
    }

    /// Writes a file of any size, whole and durably.
    pub fn write(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        let Some(bucket) = self.bucket.as_ref().filter(|_| bytes.len() > MAX_REQUEST_BYTES) else {
            return self.volume().write(path, bytes);
        };
        let id = bucket.begin(path)?;
        let sent = bucket.send(path, id.clone(), &mut &*bytes, bytes.len() as u64);
        let upload = sent.inspect_err(|_| drop(bucket.abort(path, &id)))?;
        if !bucket.complete(path, &upload)? && bucket.head(path)?.is_none() {
            let error = Error::new(ErrorKind::Io, "its upload was aborted");
            return Err(error.context(cannot("write", path)));
        }
        Ok(())
    }

    /// Puts each first file at the second path too, durably. It is safe to repeat.
    pub fn duplicate(&self, pairs: &[(PathBuf, PathBuf)]) -> Result<()> {
        let Some(bucket) = &self.bucket else {
            for (from, to) in pairs {
                Handle::require(from)?;
                disk::link(from, to)?;
            }
            let folders: BTreeSet<_> = pairs.iter().map(|(_, to)| disk::folder_of(to)).collect();
            return folders.into_iter().try_for_each(disk::sync_folder);
        };
        let copy = |(from, to): &(PathBuf, PathBuf)| {
            let object = bucket.head(from)?.ok_or(Error::new(ErrorKind::Io, "it is not there"));
            bucket.copy(from, &object.context(|| cannot("read", from))?, to)
        };
        side_by_side(pairs, copy).map(drop)
    }
}

/// The URL of `bucket/prefix`, in which a `%` or a `#` is only a letter of a name.
fn bucket_url(place: &str) -> Option<Url> {
    let mut parts = place.trim_end_matches('/').split('/');
    let mut url = Url::parse(&format!("s3://{}/", parts.next()?)).ok()?;
    url.path_segments_mut().ok()?.pop_if_empty().extend(parts).push("");
    Some(url)
}
