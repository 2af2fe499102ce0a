//! Archives or deletes files whose rows are committed, once they can no longer change.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::path::{Path, PathBuf};
use std::time::Duration;

use penstock_core::error::Result;

use super::super::fs::{self, Handle, Stat};
use super::super::input::mark;
use super::super::remote::{Bucket, side_by_side};
use super::readiness::{SHORT_WAIT, Sighting, is_whole_blocks};
use super::resemblance::twins;
use super::seen::Seen;
use super::writers::{Writers, is_foreign};
use super::{Folder, aside};

/// A file that has been read to its end.
struct Finished {
    /// Its rows are committed once the offset has reached this.
    number: u64,
    name: String,
    sighting: Sighting,
    /// It may have a writer that [`Writers`] does not see, so it must be still for a while.
    is_doubtful: bool,
}

pub(super) struct Tidier {
    /// By number.
    files: VecDeque<Finished>,
    pub committed: u64,
    /// The files that have been taken away, and that the ledger still has.
    pub gone: Vec<String>,
    /// A file was set aside and has stayed there, where only a listing finds it.
    pub has_left_aside: bool,
}

impl Tidier {
    pub fn new(committed: u64) -> Self {
        Self { files: VecDeque::new(), committed, gone: Vec::new(), has_left_aside: false }
    }

    pub fn add(&mut self, folder: &Folder, number: u64, name: String, stat: Stat, grew: bool) {
        let is_doubtful = folder.listing.bucket().is_none()
            && (grew || is_whole_blocks(stat.len) || is_foreign(&folder.path(&name)));
        let sighting = Sighting::new(folder, stat);
        self.files.push_back(Finished { number, name, sighting, is_doubtful });
    }

    /// Takes away the committed files that have no writer. A doubtful one must have been `still` so long.
    pub fn take_away(&mut self, folder: &Folder, still: Duration) -> Result<()> {
        if self.files.front().is_none_or(|file| file.number > self.committed) {
            return Ok(());
        }
        let read: HashSet<_> = self.files.iter().map(|file| file.name.clone()).collect();
        let (mut due, mut kept, mut writers) = (Vec::new(), VecDeque::new(), Writers::default());
        for file in std::mem::take(&mut self.files) {
            let stays = file.number > self.committed
                || file.is_doubtful && file.sighting.still_for(folder) < still
                || folder.listing.bucket().is_none()
                    && (writers.have_open(&folder.path(&file.name))
                        || is_place_taken(folder, &file.name)
                        || has_unread_twin(folder, &file.name, &read, &mut writers)?);
            match stays {
                true => kept.push_back(file),
                false => due.push((file.name, file.sighting.stat)),
            }
        }
        self.files = kept;
        let mut gone = take_unchanged(folder, due, &mut self.has_left_aside)?;
        let has_made_room = gone.iter().any(|name| aside::former_name(name).is_some());
        self.gone.append(&mut gone);
        if has_made_room { self.take_away(folder, still) } else { Ok(()) }
    }

    /// Gives the doubtful files a last moment, at the end of a run. What stays is for the next run.
    pub fn finish(&mut self, folder: &Folder) -> Result<()> {
        let waiting = self.files.iter().filter(|file| file.number <= self.committed);
        let doubtful = waiting.filter(|file| file.is_doubtful);
        let newest = doubtful.map(|file| file.sighting.still_for(folder)).min();
        std::thread::sleep(SHORT_WAIT.saturating_sub(newest.unwrap_or(SHORT_WAIT)));
        self.take_away(folder, SHORT_WAIT)
    }
}

/// Whether an earlier file of this name is still set aside.
fn is_place_taken(folder: &Folder, name: &str) -> bool {
    fs::exists(&folder.path(&aside::name_of(name)))
}

/// A file that is taken away is forgotten, so the `.gz` that is being made of it would count as new.
fn has_unread_twin(
    folder: &Folder,
    name: &str,
    read: &HashSet<String>,
    writers: &mut Writers,
) -> Result<bool> {
    for twin in twins(name).filter(|twin| !read.contains(twin) && folder.listing.wants(twin)) {
        let path = folder.path(&twin);
        if fs::stat(&path)?.is_some_and(|stat| stat.len > 0 || writers.have_open(&path)) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether the archive shows that an earlier run did not get to move the file that it read as `name`.
pub(super) fn was_left(folder: &Folder, name: &str, seen: &Seen) -> Result<bool> {
    let archive = folder.options.archive_to.as_ref().filter(|_| folder.listing.bucket().is_none());
    let Some(archive) = archive else { return Ok(false) };
    // The search for a free name ends early at the file, if it is there.
    let is_another = |path: &Path| match Handle::open(path)? {
        Some(file) => Ok(mark(&file, seen.stat.len)? != seen.mark),
        None => Ok(false),
    };
    Ok(fs::stat(&free_name(&archive.join(name), is_another)?)?.is_none())
}

/// Takes away those of `files` that are still as they were read, durably, and gives their names.
fn take_unchanged(
    folder: &Folder,
    files: Vec<(String, Stat)>,
    has_left_aside: &mut bool,
) -> Result<Vec<String>> {
    if let Some(bucket) = folder.listing.bucket() {
        return take_objects(folder, bucket, &files);
    }
    let is_as_read = |path: &Path, read: &Stat| -> Result<bool> {
        Ok(fs::stat(path)?.is_some_and(|now| now.is_unchanged(read)))
    };
    // Whatever is passed over here, the next listing finds changed, renamed or missing.
    let (mut leaving, mut emptied) = (Vec::new(), BTreeSet::new());
    for (name, read) in files {
        let (path, former) = (folder.path(&name), aside::former_name(&name));
        if !is_as_read(&path, &read)? {
            continue;
        }
        emptied.insert(fs::folder_of(&folder.path(former.as_ref().unwrap_or(&name))).to_owned());
        let place = folder.path(&aside::name_of(&name));
        // A relative link would lead nowhere from there, and its file outlasts it anyway.
        if former.is_some() || fs::is_link(&path) {
            leaving.push((name, path, read));
        } else if fs::move_below(&path, &place)? {
            leaving.push((name, place, read));
        }
    }
    let (mut gone, mut writers) = (Vec::new(), Writers::default());
    for (name, path, read) in leaving {
        // In this order, a writer is either seen or has left its rows.
        let is_just_aside = path != folder.path(&name);
        if is_just_aside && writers.may_have_open(&path) || !is_as_read(&path, &read)? {
            *has_left_aside = true;
            continue;
        }
        match &folder.options.archive_to {
            Some(archive) => {
                let to = archive.join(aside::former_name(&name).as_ref().unwrap_or(&name));
                let is_taken = |path: &Path| Ok(fs::stat(path)?.is_some());
                fs::relocate(&path, &free_name(&to, is_taken)?)?;
            }
            None => fs::remove(&path)?,
        }
        gone.push(name);
    }
    // A file that a power cut brought back after it was forgotten would be read again.
    for folder in emptied {
        let hidden = folder.join(aside::FOLDER);
        if !fs::remove_if_empty(&hidden) && fs::is_folder(&hidden) {
            fs::sync_folder(&hidden)?;
        }
        fs::sync_folder(&folder)?;
    }
    Ok(gone)
}

fn take_objects(folder: &Folder, bucket: &Bucket, files: &[(String, Stat)]) -> Result<Vec<String>> {
    let (objects, root, archive) =
        (&bucket.objects, &folder.listing.root, &folder.options.archive_to);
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
