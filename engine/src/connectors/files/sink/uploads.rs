//! Staging in a bucket, which has no renaming.
//!
//! A file is staged as a multipart upload to its final name, and published by completing that. Like
//! a rename and unlike a copy, this happens at most once, so no run can bring back a file that a
//! reader has removed. Each upload has a *note* in `.penstock` from before its first byte is sent
//! until it is published, by which the uploads of a failed run are found.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use penstock_core::error::{Error, ErrorKind, Result};
use penstock_core::time::{Timestamp, hours};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::super::fs::Handle;
use super::super::remote::{Bucket, side_by_side};
use super::{STAGING, epoch_of};
use crate::storage::objects::{Object, Upload};

/// Commits hold this.
#[derive(Serialize, Deserialize)]
pub(super) struct Staged {
    note: String,
    /// Where the file goes, within the sink's folder.
    pub target: String,
    pub upload: Upload,
}

#[derive(Serialize, Deserialize)]
struct Note {
    target: String,
    id: String,
}

pub(super) fn encode(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("it has only text and numbers")
}

pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8], of: &Path) -> Result<T> {
    serde_json::from_slice(bytes).map_err(|error| {
        let message =
            format!("the record of what is staged in {} is damaged: {error}", of.display());
        Error::new(ErrorKind::Corrupt, message)
    })
}

#[derive(Clone)]
pub(super) struct Uploads {
    pub bucket: Bucket,
    pub root: PathBuf,
}

impl Uploads {
    pub fn staging(&self) -> PathBuf {
        self.root.join(STAGING)
    }

    /// The name of the `note` must start with a dot, the epoch and the run's id.
    pub fn stage(&self, note: &str, target: &str, file: &Handle) -> Result<Staged> {
        let len = file.stat()?.len;
        let (objects, url) = (&self.bucket.objects, self.root.join(target));
        let begun = Note { target: target.to_owned(), id: objects.begin(&url)? };
        objects.write(&self.staging().join(note), encode(&begun).as_bytes())?;
        let upload = objects.send(&url, begun.id, &mut file.stream(0, len)?, len)?;
        Ok(Staged { note: note.to_owned(), target: begun.target, upload })
    }

    /// Publishes a file. Say `again` where an earlier run may have.
    pub fn show(&self, staged: &Staged, again: bool) -> Result<()> {
        let objects = &self.bucket.objects;
        let (note, url) = (self.staging().join(&staged.note), self.root.join(&staged.target));
        if again && objects.head(&note)?.is_none() {
            return Ok(());
        }
        if !objects.complete(&url, &staged.upload)?
            && objects.head(&url)?.is_none()
            && let Some(noted) = objects.head(&note)?
        {
            let (url, note) = (url.display(), note.display());
            // No lifecycle rule drops an upload in under a day.
            if Timestamp::from(SystemTime::now()).since(noted.modified) >= hours(23) {
                let message = format!(
                    "{url} is committed, but neither it nor its upload exists: the bucket may have \
                     dropped the upload for its age; delete {note} to go on without it"
                );
                return Err(Error::new(ErrorKind::Corrupt, message));
            }
            tracing::warn!("{url} is taken to have been published and removed: its upload is gone");
        }
        objects.remove(&note)
    }

    /// The files under `folder` whose names start with `prefix` and an epoch. Only with `deep`
    /// does it look into partition folders.
    pub fn epochs_in(
        &self,
        folder: &Path,
        prefix: &str,
        deep: bool,
    ) -> Result<Vec<(u64, PathBuf, Object)>> {
        let found = self.bucket.objects.under(folder, deep)?.into_iter();
        let dated = found.filter_map(|(path, object)| {
            let mut parts = path.rsplit('/');
            let epoch = epoch_of(parts.next()?, prefix)?;
            parts.all(|part| part.contains('=')).then(|| (epoch, folder.join(&path), object))
        });
        Ok(dated.collect())
    }

    /// Drops the uploads of epochs up to `through`.
    pub fn clean(&self, through: u64) -> Result<()> {
        let (objects, mut notes) =
            (&self.bucket.objects, self.epochs_in(&self.staging(), ".", false)?);
        notes.retain(|(epoch, ..)| *epoch <= through);
        side_by_side(&notes, |(_, url, _)| {
            let Some(bytes) = objects.read(url)? else { return Ok(()) };
            let Note { target, id } = decode(&bytes, url)?;
            objects.abort(&self.root.join(target), &id)?;
            objects.remove(url)
        })
        .map(drop)
    }
}
