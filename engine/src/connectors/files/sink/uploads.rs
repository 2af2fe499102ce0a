//! Staging in a bucket, which has no renaming.
//!
//! A file is staged as a multipart upload to its final name, and published by completing that. Like
//! a rename and unlike a copy, this happens at most once, so an older run cannot bring back a file
//! that has been rolled or removed. Each upload has a *note* in `.penstock` from before its first
//! byte is sent until it is published, by which the uploads of a failed run are found.
//!
//! An upload can vanish unpublished: it expires, and a server may use it up in a completion whose
//! client dies. So a *spare* of the file lies beside the note, for as long as that does.

use std::path::{Path, PathBuf};

use penstock_core::error::{Error, ErrorKind, Result};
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
    /// The upload of a spare that is too large for one request.
    spare_id: Option<String>,
}

const SPARE: &str = ".spare";
const ONE_REQUEST_BYTES: u64 = 8 << 20;

fn spare_of(note: &Path) -> PathBuf {
    format!("{}{SPARE}", note.display()).into()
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
        let spare = spare_of(&self.staging().join(note));
        let spare_id = (len > ONE_REQUEST_BYTES).then(|| objects.begin(&spare)).transpose()?;
        let begun = Note { target: target.to_owned(), id: objects.begin(&url)?, spare_id };
        objects.write(&self.staging().join(note), encode(&begun).as_bytes())?;
        let upload = objects.send(&url, begun.id, &mut file.stream(0, len)?, len)?;
        match begun.spare_id {
            Some(id) => {
                objects
                    .complete(&spare, &objects.send(&spare, id, &mut file.stream(0, len)?, len)?)?;
            }
            None => objects.write(&spare, &file.read_at(0, len)?)?,
        }
        Ok(Staged { note: note.to_owned(), target: begun.target, upload })
    }

    /// Publishes a file. Say `again` where an earlier run may have.
    pub fn show(&self, staged: &Staged, again: bool) -> Result<()> {
        let objects = &self.bucket.objects;
        let (note, url) = (self.staging().join(&staged.note), self.root.join(&staged.target));
        if again && objects.head(&note)?.is_none() {
            return Ok(());
        }
        let spare = spare_of(&note);
        if !objects.complete(&url, &staged.upload)? && objects.head(&url)?.is_none() {
            // The spare outlives the note, so it is looked at first.
            match (objects.head(&spare)?, objects.head(&note)?) {
                (_, None) => {}
                (Some(found), Some(_)) => self.bucket.copy(&spare, &found, &url)?,
                (None, Some(_)) => {
                    let (url, note, spare) = (url.display(), note.display(), spare.display());
                    let message = format!(
                        "{url} is committed, but its upload is gone, and so is its spare {spare}: \
                         restore that, or delete {note} to go on without the file"
                    );
                    return Err(Error::new(ErrorKind::Corrupt, message));
                }
            }
        }
        objects.remove(&note)?;
        objects.remove(&spare)
    }

    /// The files under `folder` whose names start with `prefix` and an epoch. Only with `deep`
    /// does it look into partition folders.
    pub fn epochs_in(
        &self,
        folder: &Path,
        prefix: &str,
        deep: bool,
    ) -> Result<Vec<(u64, PathBuf, Object)>> {
        let epoch = |path: &str| {
            let mut parts = path.rsplit('/');
            let epoch = epoch_of(parts.next()?, prefix)?;
            parts.all(|part| part.contains('=')).then_some(epoch)
        };
        let found = self.bucket.list(folder, deep, |path| epoch(path).is_some())?.into_iter();
        let dated = |(path, object): (String, _)| Some((epoch(&path)?, folder.join(path), object));
        Ok(found.filter_map(dated).collect())
    }

    /// Drops the uploads of epochs up to `through`.
    pub fn clean(&self, through: u64) -> Result<()> {
        let (objects, mut notes) =
            (&self.bucket.objects, self.epochs_in(&self.staging(), ".", false)?);
        notes.retain(|(epoch, ..)| *epoch <= through);
        side_by_side(&notes, |(_, url, _)| {
            if url.to_string_lossy().ends_with(SPARE) {
                return objects.remove(url);
            }
            let Some(bytes) = objects.read(url)? else { return Ok(()) };
            let Note { target, id, spare_id } = decode(&bytes, url)?;
            spare_id.iter().try_for_each(|id| objects.abort(&spare_of(url), id))?;
            objects.abort(&self.root.join(target), &id)?;
            objects.remove(url)
        })
        .map(drop)
    }
}
