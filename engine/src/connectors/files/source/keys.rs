//! What differs when a source's files are the objects of a bucket.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use penstock_core::error::{Error, ErrorKind, Result, refused};

use super::super::fs::{self, Stat};
use super::super::options::SourceOptions;
use super::super::remote::{Bucket, Remote};
use super::listing::{Parts, is_pattern};
use crate::storage::objects::is_url;

pub(super) struct Keys {
    pub bucket: Bucket,
    /// What the last listing said, which saves a request for each file.
    listed: Mutex<HashMap<String, Stat>>,
}

impl Keys {
    /// `None` for files on a disk.
    pub fn of(path: &Path, options: &SourceOptions, remote: &Remote) -> Result<Option<Self>> {
        let is_remote = is_url(path);
        if options.archive_to.as_deref().is_some_and(|archive| is_url(archive) != is_remote) {
            return Err(refused("the path and `archive_to` must both be in S3, or both on a disk"));
        } else if is_remote && options.tail {
            return Err(refused(
                "`tail` cannot follow files in S3, where an object never grows: leave it out, and \
                 each new object is read",
            ));
        }
        Ok(remote.bucket(path)?.map(|bucket| Self { bucket, listed: Mutex::default() }))
    }

    pub fn parts(&self, path: &Path, options: &SourceOptions, awaited: bool) -> Result<Parts> {
        let objects = &self.bucket.objects;
        let has_pattern = |path: &Path| path.components().any(|part| is_pattern(&part));
        let fixed = path.ancestors().find(|folder| !has_pattern(folder)).unwrap_or(path);
        // A bucket has no folders, so only the closing slash can tell an empty one from a mistake.
        let is_folder = path.to_string_lossy().ends_with('/') || path.components().count() == 2;
        let (mut root, mut pattern, mut single) = (path, "*".to_owned(), None);
        if let Some(glob) = &options.glob {
            pattern.clone_from(glob);
        } else if !is_folder && objects.head(path)?.is_some() {
            single = path.file_name();
        } else if fixed != path {
            root = fixed;
            pattern = path.strip_prefix(fixed).unwrap_or(path).to_string_lossy().into_owned();
        } else if !is_folder && objects.under(path, options.recursive)?.is_empty() {
            if !awaited {
                let advice = "there is no such object: end the path with `/` if it is a folder";
                let message = format!("{}: {advice}", fs::cannot("read", path));
                return Err(Error::new(ErrorKind::Io, message));
            }
            single = path.extension().and(path.file_name());
        }
        let root = if single.is_some() { fs::folder_of(path) } else { root };
        // Wrong keys or a missing bucket then fail the start, and not the first batch.
        for folder in [root].into_iter().chain(options.archive_to.as_deref()) {
            if single.is_none() || folder != root {
                objects.under(folder, false)?;
            }
        }
        let left_out =
            options.archive_to.as_ref().and_then(|archive| archive.strip_prefix(root).ok());
        Ok(Parts {
            root: root.to_owned(),
            pattern,
            single: single.map(|name| name.to_string_lossy().into_owned()),
            left_out: left_out.map(PathBuf::from),
        })
    }

    /// The names under `root` that are `wanted`.
    pub fn list(
        &self,
        root: &Path,
        deep: bool,
        wanted: impl Fn(&str) -> bool,
    ) -> Result<Vec<String>> {
        let found = self.bucket.list(root, deep, wanted)?.into_iter();
        let mut listed = self.listed.lock();
        *listed = found.map(|(name, object)| (name, Stat::of_object(&object))).collect();
        Ok(listed.keys().cloned().collect())
    }

    pub fn as_listed(&self, name: &str) -> Option<Stat> {
        self.listed.lock().get(name).copied()
    }
}
