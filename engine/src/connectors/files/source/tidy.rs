//! Archives or deletes files whose rows are committed.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use penstock_core::error::Result;

use super::super::fs::{self, Stat};
use super::Folder;

/// Takes away those of `files` that are still as they were read, durably, and gives their names.
pub(super) fn take_away(folder: &Folder, files: Vec<(String, Stat)>) -> Result<Vec<String>> {
    let (mut gone, mut emptied) = (Vec::new(), BTreeSet::new());
    for (name, read) in files {
        let path = folder.path(&name);
        if !fs::stat(&path)?.is_some_and(|now| now.is_unchanged(&read)) {
            // The next listing finds it changed or missing.
            continue;
        }
        match &folder.files.archive_to {
            Some(archive) => fs::relocate(&path, &free_name(&archive.join(&name))?)?,
            None => fs::remove(&path)?,
        }
        emptied.insert(fs::folder_of(&path).to_owned());
        gone.push(name);
    }
    // A file that a power cut brought back after it was forgotten would be read again.
    emptied.iter().try_for_each(|folder| fs::sync_folder(folder))?;
    Ok(gone)
}

/// `path`, or else the first that is free of `a.1.csv`, `a.2.csv` and so on.
fn free_name(path: &Path) -> Result<PathBuf> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let (stem, extension) = name.split_at(name.find('.').unwrap_or(name.len()));
    let (mut free, mut number) = (path.to_owned(), 0);
    while fs::stat(&free)?.is_some() {
        number += 1;
        free.set_file_name(format!("{stem}.{number}{extension}"));
    }
    Ok(free)
}
