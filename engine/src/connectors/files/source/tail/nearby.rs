//! The files near a log that it may have become, whether or not the source's pattern takes them.
//!
//! A folder is listed at most once for a scan, however many logs it has.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use penstock_core::error::{ErrorKind, Result};

use super::super::folder::Folder;
use super::log::{Log, Look};
use crate::connectors::files::input::{Content, Fingerprint, hash_ends};
use crate::connectors::files::names::{is_rotation_of, rotation_stem, split_name, stems, twins};
use crate::storage::writers::Writers;
use crate::storage::{Handle, Kind, Stat, disk};

/// A file as it was found under a name.
#[derive(Clone)]
pub(super) struct Listed {
    pub name: String,
    pub stat: Stat,
}

impl Listed {
    /// Those of `names` that are files.
    pub fn all(folder: &Folder, names: impl IntoIterator<Item = String>) -> Result<Vec<Self>> {
        let mut files = Vec::new();
        for name in names {
            files.extend(folder.listing.stat(&name)?.map(|stat| Self { name, stat }));
        }
        Ok(files)
    }

    /// `None` if it has gone, or another file has taken its name.
    pub fn open(&self, folder: &Folder) -> Result<Option<Handle>> {
        let Some(file) = folder.listing.open(&self.name)? else { return Ok(None) };
        Ok((file.stat()?.id == self.stat.id).then_some(file))
    }
}

/// The file that a log has become.
pub(super) enum Successor {
    Plain(Listed),
    Compressed(Listed),
}

pub(super) struct NearbyFiles<'a> {
    folder: &'a Folder,
    /// By the folder's name, with its closing slash.
    listed: HashMap<String, Children>,
    writers: Writers,
}

/// What one folder holds. The last three fields are filled when they are first needed.
#[derive(Default)]
struct Children {
    files: Vec<String>,
    folders: Vec<String>,
    by_stem: Option<ByStem>,
    by_id: Option<HashMap<u64, Listed>>,
    /// The files of `folders`.
    below: Option<ByStem>,
}

/// Names, under the last part of each and under the stems of that. The longest parts come first.
struct ByStem(HashMap<String, Vec<String>>);

impl ByStem {
    fn new(mut names: Vec<String>) -> Self {
        names.sort_by_key(|name| Reverse(split_name(name).1.len()));
        let mut index = HashMap::<_, Vec<_>>::new();
        for name in &names {
            let last = split_name(name).1;
            for stem in stems(last).chain([last]) {
                index.entry(stem.to_owned()).or_default().push(name.clone());
            }
        }
        Self(index)
    }

    /// The names whose last part is one that rotation gives to `own`.
    fn rotations_of(&self, own: &str) -> impl Iterator<Item = &String> {
        let alike = self.0.get(rotation_stem(own)).into_iter().flatten();
        alike.take_while(move |name| is_rotation_of(split_name(name).1, own))
    }

    /// Those whose last part is `own`.
    fn namesakes_of(&self, own: &str) -> impl Iterator<Item = &String> {
        let alike = self.0.get(own).into_iter().flatten();
        alike.rev().take_while(move |name| split_name(name).1 == own)
    }
}

/// Whether two names differ only by numbers, dates and compression. `app-error.log` is not `app.log`.
fn is_numbered(name: &str, original: &str) -> bool {
    let letters = |name: &str| name.replace(|c: char| !c.is_alphabetic() || c == 'T', "");
    twins(name).chain([name.to_owned()]).any(|name| letters(&name) == letters(original))
}

impl Children {
    fn of(folder: &Folder, prefix: &str) -> Result<Self> {
        let mut children = Self::default();
        for child in disk::children(&folder.path(prefix))?.into_iter().flatten() {
            let Some(name) = child.name.to_str() else { continue };
            if child.kind != Kind::File {
                children.folders.push(format!("{prefix}{name}/"));
            } else {
                children.files.push(format!("{prefix}{name}"));
            }
        }
        Ok(children)
    }
}

impl<'a> NearbyFiles<'a> {
    pub fn new(folder: &'a Folder) -> Self {
        Self { folder, listed: HashMap::new(), writers: Writers::default() }
    }

    fn beside(&mut self, name: &str) -> Result<&mut Children> {
        let prefix = split_name(name).0;
        if !self.listed.contains_key(prefix) {
            self.listed.insert(prefix.to_owned(), Children::of(self.folder, prefix)?);
        }
        Ok(self.listed.get_mut(prefix).expect("the folder has been listed"))
    }

    /// The files beside `name` that have a name which rotation gives to it.
    fn rotated(&mut self, name: &str) -> Result<Vec<Listed>> {
        let folder = self.folder;
        let Children { files, by_stem, .. } = self.beside(name)?;
        let by_stem = by_stem.get_or_insert_with(|| ByStem::new(files.clone()));
        Listed::all(folder, by_stem.rotations_of(split_name(name).1).cloned())
    }

    /// Where a log that has left its name may be: beside it under any name, or under its own or a
    /// rotated one in a folder just below.
    pub fn places_of(&mut self, log: &Log) -> Result<Vec<Listed>> {
        let (folder, mut places) = (self.folder, self.rotated(&log.name)?);
        let Children { files, folders, by_id, below, .. } = self.beside(&log.name)?;
        if by_id.is_none() {
            let all = Listed::all(folder, files.iter().cloned())?.into_iter();
            *by_id = Some(all.map(|file| (file.stat.id, file)).collect());
        }
        places.extend(by_id.as_ref().and_then(|by_id| by_id.get(&log.id)).cloned());

        // A folder that cannot be read is someone else's.
        let below = below.get_or_insert_with(|| {
            let listed = folders.iter().filter_map(|prefix| Children::of(folder, prefix).ok());
            ByStem::new(listed.flat_map(|children| children.files).collect())
        });
        let own = split_name(&log.name).1;
        let found = |name: &String| {
            Some(Listed { name: name.clone(), stat: disk::stat(&folder.path(name)).ok()?? })
        };
        places.extend(below.rotations_of(own).filter_map(found));
        let moved = below.namesakes_of(own).filter_map(found);
        places.extend(moved.filter(|file| file.stat.id == log.id));
        Ok(places)
    }

    /// What to remember of the files beside a young log.
    pub fn look(&mut self, log: &Listed) -> Result<Look> {
        let mut rotated = self.rotated(&log.name)?;
        rotated.retain(|file| file.stat.id != log.stat.id && is_numbered(&file.name, &log.name));
        rotated.sort_by_key(|file| file.stat.modified);
        let mut copy = None;
        // A copy whose original has not been truncated yet must still be new when that happens.
        if let Some(newest) = rotated.last()
            && let Some(file) = newest.open(self.folder)?
            && let Some(live) = log.open(self.folder)?
            && let content = &mut Content::new(&file, newest.stat.len)?
            && content.compression.is_none()
            && is_copy_of(content, &live)?
        {
            copy = rotated.pop().map(|file| file.stat.modified);
        }
        let newest_rotated = rotated.last().map(|file| file.stat.modified);
        Ok(Look { folder: self.folder.id, modified: log.stat.modified, newest_rotated, copy })
    }

    /// The first rotated file that has come since the last look, is not `claimed`, and starts with
    /// what has been read of a young log. If the log's own file is still `live`, a mere copy of its
    /// start is none.
    pub fn successor(
        &mut self,
        log: &Log,
        live: Option<&Handle>,
        claimed: &HashSet<u64>,
    ) -> Result<Option<Successor>> {
        let Some(look) = log.last_look.filter(|look| look.folder == self.folder.id) else {
            return Ok(None);
        };
        let mut rotated = self.rotated(&log.name)?;
        rotated.retain(|Listed { name, stat }| {
            Some(stat.modified) > look.newest_rotated
                && stat.len > 0
                && !claimed.contains(&stat.id)
                && is_numbered(name, &log.name)
        });
        // A copy that has not changed since the last look has no unread lines, which another may have.
        rotated.sort_by_key(|file| (Some(file.stat.modified) == look.copy, file.stat.modified));
        for listed in rotated {
            let Some(file) = listed.open(self.folder)? else { continue };
            let content = &mut Content::new(&file, listed.stat.len)?;
            // A compressed file is complete only once no plain one is left.
            let is_left = |twin: String| twin != log.name && self.folder.path(&twin).exists();
            let successor = match content.compression {
                Some(_) if twins(&listed.name).any(is_left) => continue,
                Some(_) => Successor::Compressed(listed),
                None => Successor::Plain(listed),
            };
            let mut compare = || -> Result<bool> {
                Ok(log.is_start_of(content)?
                    && live.map(|live| is_copy_of(content, live)).transpose()? != Some(true))
            };
            match compare() {
                // One that is open is a log of its own, such as another worker's.
                Ok(true) if !self.writers.have_open(&file.path) => return Ok(Some(successor)),
                Err(error) if error.kind() != ErrorKind::Data => return Err(error),
                _ => {}
            }
        }
        Ok(None)
    }
}

/// Whether all of `content` is the start of `live`.
fn is_copy_of(content: &mut Content<'_>, live: &Handle) -> Result<bool> {
    let len = content.measure()?;
    let Some(hash) = hash_ends(live, len)? else { return Ok(false) };
    content.starts_with(&Fingerprint::of_ends(len, hash))
}
