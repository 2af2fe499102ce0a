//! Archives or deletes files whose rows are committed, once they can no longer change. Either is
//! to *remove* a file.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::path::{Path, PathBuf};
use std::time::Duration;

use penstock_core::error::Result;

use super::super::folder::Folder;
use super::super::leaving;
use super::ending::is_whole_blocks;
use super::entry::Entry;
use super::waiting::{Observation, SHORT_WAIT};
use crate::connectors::files::input::hash_ends;
use crate::connectors::files::names::twins;
use crate::storage::writers::{Writers, is_foreign};
use crate::storage::{Bucket, Handle, Stat, disk, side_by_side};

/// A file that has been read to its end.
struct Finished {
    /// Its rows are committed once the offset has reached this.
    number: u64,
    name: String,
    observation: Observation,
    /// It may have a writer that [`Writers`] does not see, so it must be still for a while.
    is_doubtful: bool,
}

pub(super) struct Cleaner {
    /// By number.
    files: VecDeque<Finished>,
    /// The number up to which files are committed.
    pub committed: u64,
    /// The files that have been removed, and that the ledger still has.
    pub gone: Vec<String>,
    /// A file has stayed in the leaving folder, where only a listing finds it.
    pub has_left_behind: bool,
}

impl Cleaner {
    pub fn new(committed: u64) -> Self {
        Self { files: VecDeque::new(), committed, gone: Vec::new(), has_left_behind: false }
    }

    /// Takes on a file that has been read to its end. It `grew` if it did with no writer to be seen.
    pub fn add(&mut self, folder: &Folder, number: u64, name: String, stat: Stat, grew: bool) {
        let is_doubtful = folder.listing.is_on_disk()
            && (grew || is_whole_blocks(stat.len) || is_foreign(&folder.path(&name)));
        let observation = Observation::new(folder, stat);
        self.files.push_back(Finished { number, name, observation, is_doubtful });
    }

    /// Removes the committed files that have no writer. A doubtful one must have been `still` so long.
    pub fn remove_committed(&mut self, folder: &Folder, still: Duration) -> Result<()> {
        if self.files.front().is_none_or(|file| file.number > self.committed) {
            return Ok(());
        }
        let read: HashSet<_> = self.files.iter().map(|file| file.name.clone()).collect();
        let (mut due, mut kept, mut writers) = (Vec::new(), VecDeque::new(), Writers::default());
        for file in std::mem::take(&mut self.files) {
            let stays = file.number > self.committed
                || file.is_doubtful && file.observation.still_for(folder) < still
                || folder.listing.is_on_disk()
                    && (writers.have_open(&folder.path(&file.name))
                        || is_place_taken(folder, &file.name)
                        || has_unread_twin(folder, &file.name, &read, &mut writers)?);
            match stays {
                true => kept.push_back(file),
                false => due.push((file.name, file.observation.stat)),
            }
        }
        self.files = kept;
        let mut gone = remove_unchanged(folder, due, &mut self.has_left_behind)?;
        let has_made_room = gone.iter().any(|name| leaving::former_name(name).is_some());
        self.gone.append(&mut gone);
        if has_made_room { self.remove_committed(folder, still) } else { Ok(()) }
    }

    /// Gives the doubtful files a last moment, at the end of a run. What stays is for the next run.
    pub fn finish(&mut self, folder: &Folder) -> Result<()> {
        let waiting = self.files.iter().filter(|file| file.number <= self.committed);
        let doubtful = waiting.filter(|file| file.is_doubtful);
        let newest = doubtful.map(|file| file.observation.still_for(folder)).min();
        std::thread::sleep(SHORT_WAIT.saturating_sub(newest.unwrap_or(SHORT_WAIT)));
        self.remove_committed(folder, SHORT_WAIT)
    }
}

/// Whether an earlier file of this name is still in the leaving folder.
fn is_place_taken(folder: &Folder, name: &str) -> bool {
    folder.path(&leaving::name_of(name)).exists()
}

/// A file that is removed is forgotten, so the `.gz` that is being made of it would count as new.
fn has_unread_twin(
    folder: &Folder,
    name: &str,
    read: &HashSet<String>,
    writers: &mut Writers,
) -> Result<bool> {
    for twin in twins(name).filter(|twin| !read.contains(twin) && folder.listing.would_list(twin)) {
        let path = folder.path(&twin);
        if disk::stat(&path)?.is_some_and(|stat| stat.len > 0 || writers.have_open(&path)) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether the archive shows that an earlier run did not get to move the file that it read as `name`.
pub(super) fn was_left(folder: &Folder, name: &str, entry: &Entry) -> Result<bool> {
    let archive = folder.options.archive_to.as_ref().filter(|_| folder.listing.is_on_disk());
    let Some(archive) = archive else { return Ok(false) };
    // The search for a free name ends early at the file, if it is there.
    let is_another = |path: &Path| match Handle::open(path)? {
        Some(file) => Ok(hash_ends(&file, entry.stat.len)? != entry.ends),
        None => Ok(false),
    };
    Ok(disk::stat(&free_name(&archive.join(name), is_another)?)?.is_none())
}

/// Removes those of `files` that are still as they were read, durably, and gives their names. Each
/// goes by way of the [`leaving`] folder.
fn remove_unchanged(
    folder: &Folder,
    files: Vec<(String, Stat)>,
    has_left_behind: &mut bool,
) -> Result<Vec<String>> {
    if let Some(bucket) = &folder.listing.bucket {
        return remove_objects(folder, &**bucket, &files);
    }
    let is_as_read = |path: &Path, read: &Stat| -> Result<bool> {
        Ok(disk::stat(path)?.is_some_and(|now| now.is_unchanged(read)))
    };
    // Whatever is passed over here, the next listing finds changed, renamed or missing.
    let (mut moved, mut emptied) = (Vec::new(), BTreeSet::new());
    for (name, read) in files {
        let (path, former) = (folder.path(&name), leaving::former_name(&name));
        if !is_as_read(&path, &read)? {
            continue;
        }
        emptied.insert(disk::folder_of(&folder.path(former.as_ref().unwrap_or(&name))).to_owned());
        let place = folder.path(&leaving::name_of(&name));
        // A relative link would lead nowhere from there, and its file outlasts it anyway.
        if former.is_some() || path.is_symlink() {
            moved.push((name, path, read));
        } else if disk::move_below(&path, &place)? {
            moved.push((name, place, read));
        }
    }
    let (mut gone, mut writers) = (Vec::new(), Writers::default());
    for (name, path, read) in moved {
        // In this order, a writer is either seen or has left its rows.
        let is_just_moved = path != folder.path(&name);
        if is_just_moved && writers.may_have_open(&path) || !is_as_read(&path, &read)? {
            *has_left_behind = true;
            continue;
        }
        match &folder.options.archive_to {
            Some(archive) => {
                let to = archive.join(leaving::former_name(&name).as_ref().unwrap_or(&name));
                let is_taken = |path: &Path| Ok(disk::stat(path)?.is_some());
                disk::relocate(&path, &free_name(&to, is_taken)?)?;
            }
            None => disk::remove(&path)?,
        }
        gone.push(name);
    }
    // A file that a power cut brought back after it was forgotten would be read again.
    for folder in emptied {
        let hidden = folder.join(leaving::FOLDER);
        if !disk::remove_if_empty(&hidden) && hidden.is_dir() {
            disk::sync_folder(&hidden)?;
        }
        disk::sync_folder(&folder)?;
    }
    Ok(gone)
}

/// An object needs no leaving folder, since the server refuses to delete one that has been replaced.
fn remove_objects(
    folder: &Folder,
    bucket: &dyn Bucket,
    files: &[(String, Stat)],
) -> Result<Vec<String>> {
    let (root, archive) = (folder.listing.root(), &folder.options.archive_to);
    let remove = |(name, read): &(String, Stat)| {
        let url = root.join(name);
        let found = bucket.head(&url)?.filter(|now| Stat::of_object(now).is_unchanged(read));
        let Some(object) = found else { return Ok(None) };
        let is_gone = match archive {
            Some(archive) => {
                // A run that died in the middle of this move has left the same bytes there.
                let is_taken = |url: &Path| {
                    let there = bucket.head(url)?;
                    Ok(there.is_some_and(|there| there.etag.is_none() || there.etag != object.etag))
                };
                bucket.relocate(&url, &object, &free_name(&archive.join(name), is_taken)?)?
            }
            None => bucket.remove_version(&url, &object)?,
        };
        Ok(is_gone.then(|| name.clone()))
    };
    // Two moves at once could choose the same free name.
    let gone = match archive {
        Some(_) => files.iter().map(remove).collect(),
        None => side_by_side(files, remove),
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
