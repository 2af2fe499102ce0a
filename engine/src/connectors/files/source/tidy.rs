//! Archives or deletes files whose rows are committed.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use penstock_core::error::Result;

use super::super::fs::{self, Stat};
use super::super::remote::{Bucket, side_by_side};
use super::Folder;

/// Takes away those of `files` that are still as they were read, durably, and gives their names.
pub(super) fn take_away(folder: &Folder, files: Vec<(String, Stat)>) -> Result<Vec<String>> {
    if let Some(bucket) = folder.listing.bucket() {
        return take_objects(folder, bucket, &files);
    }
    let (mut gone, mut emptied) = (Vec::new(), BTreeSet::new());
    for (name, read) in files {
        let path = folder.path(&name);
        if !fs::stat(&path)?.is_some_and(|now| now.is_unchanged(&read)) {
            // The next listing finds it changed or missing.
            continue;
        }
        match &folder.files.archive_to {
            Some(archive) => {
                let is_taken = |path: &Path| Ok(fs::stat(path)?.is_some());
                fs::relocate(&path, &free_name(&archive.join(&name), is_taken)?)?;
            }
            None => fs::remove(&path)?,
        }
        emptied.insert(fs::folder_of(&path).to_owned());
        gone.push(name);
    }
    // A file that a power cut brought back after it was forgotten would be read again.
    emptied.iter().try_for_each(|folder| fs::sync_folder(folder))?;
    Ok(gone)
}

fn take_objects(folder: &Folder, bucket: &Bucket, files: &[(String, Stat)]) -> Result<Vec<String>> {
    let (objects, root, archive) =
        (&bucket.objects, &folder.listing.root, &folder.files.archive_to);
    let take = |(name, read): &(String, Stat)| {
        let url = root.join(name);
        let found = objects.head(&url)?.filter(|now| Stat::of_object(now).is_unchanged(read));
        let Some(object) = found else { return Ok(None) };
        let is_gone = match archive {
            Some(archive) => {
                // A run that died in the middle of this move has left the same bytes there.
                let is_taken = |url: &Path| {
                    let there = objects.head(url)?;
                    Ok(there.is_some_and(|there| there.etag.is_none() || there.etag != object.etag))
                };
                bucket.relocate(&url, &object, &free_name(&archive.join(name), is_taken)?)?
            }
            None => objects.remove_version(&url, &object)?,
        };
        Ok(is_gone.then(|| name.clone()))
    };
    // Two moves at once could choose the same free name.
    let gone = match archive {
        Some(_) => files.iter().map(take).collect(),
        None => side_by_side(files, take),
    };
    Ok(gone?.into_iter().flatten().collect())
}

/// `path`, or else the first that is free of `a.1.csv`, `a.2.csv` and so on.
fn free_name(path: &Path, is_taken: impl Fn(&Path) -> Result<bool>) -> Result<PathBuf> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let (stem, extension) = name.split_at(name.find('.').unwrap_or(name.len()));
    let (mut free, mut number) = (path.to_owned(), 0);
    while is_taken(&free)? {
        number += 1;
        free.set_file_name(format!("{stem}.{number}{extension}"));
    }
    Ok(free)
}
