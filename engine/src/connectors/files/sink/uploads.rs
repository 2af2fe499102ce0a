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
use std::sync::Arc;

use penstock_core::error::{Error, ErrorKind, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::output::Output;
use super::target::StagedFile;
use crate::storage::{Bucket, Handle, Upload, side_by_side};

/// What a commit, or a roll, holds for each of its files.
#[derive(Serialize, Deserialize)]
pub(super) struct StagedUpload {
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
    pub bucket: Arc<dyn Bucket>,
    pub output: Output,
}

impl Uploads {
    /// Uploads the file at `local`. Its note gets its name, which must start with a dot, the epoch
    /// and the run's id.
    pub fn stage(
        &self,
        StagedFile { name: note, target }: &StagedFile,
        local: &Path,
    ) -> Result<StagedUpload> {
        let file = Handle::require(local)?;
        let len = file.stat()?.len;
        let (bucket, url) = (&self.bucket, self.output.path.join(target));
        let spare = spare_of(&self.output.staging().join(note));
        let spare_id = (len > ONE_REQUEST_BYTES).then(|| bucket.begin(&spare)).transpose()?;
        let begun = Note { target: target.to_owned(), id: bucket.begin(&url)?, spare_id };
        bucket.write(&self.output.staging().join(note), encode(&begun).as_bytes())?;
        let upload = bucket.send(&url, begun.id, &mut file.stream(0, len), len)?;
        match begun.spare_id {
            Some(id) => {
                let sent = bucket.send(&spare, id, &mut file.stream(0, len), len)?;
                bucket.complete(&spare, &sent)?;
            }
            None => bucket.write(&spare, &file.read_at(0, len)?)?,
        }
        Ok(StagedUpload { note: note.to_owned(), target: begun.target, upload })
    }

    /// Publishes a file. `is_repeat` says that an earlier run may have done so.
    pub fn publish(&self, staged: &StagedUpload, is_repeat: bool) -> Result<()> {
        let bucket = &self.bucket;
        let (note, url) =
            (self.output.staging().join(&staged.note), self.output.path.join(&staged.target));
        if is_repeat && bucket.head(&note)?.is_none() {
            return Ok(());
        }
        let spare = spare_of(&note);
        if !bucket.complete(&url, &staged.upload)? && bucket.head(&url)?.is_none() {
            // The spare outlives the note, so it is looked at first.
            match (bucket.head(&spare)?, bucket.head(&note)?) {
                (_, None) => {}
                (Some(found), Some(_)) => bucket.copy(&spare, &found, &url)?,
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
        bucket.remove(&note)?;
        bucket.remove(&spare)
    }

    /// Drops the uploads of epochs up to `through`.
    pub fn abort(&self, through: u64) -> Result<()> {
        let bucket = &self.bucket;
        side_by_side(&self.output.staged(through)?, |url| {
            if url.to_string_lossy().ends_with(SPARE) {
                return bucket.remove(url);
            }
            let Some(bytes) = bucket.read(url)? else { return Ok(()) };
            let Note { target, id, spare_id } = decode(&bytes, url)?;
            spare_id.iter().try_for_each(|id| bucket.abort(&spare_of(url), id))?;
            bucket.abort(&self.output.path.join(target), &id)?;
            bucket.remove(url)
        })
        .map(drop)
    }
}
