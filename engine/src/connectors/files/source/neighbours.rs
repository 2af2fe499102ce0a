//! The files near a log that it may have become, whether or not the source's pattern takes them.
//!
//! A folder is listed at most once for a survey, however many logs it has.

use std::collections::{BTreeSet, HashMap};

use penstock_core::error::{ErrorKind, Result};

use super::super::fs::{self, Handle, Stat};
use super::super::input::{Content, Fingerprint, Method, is_rotation_of, mark, rotation_stem};
use super::Folder;
use super::log::{Log, Look};
use super::resemblance::twins;
use super::writers::Writers;

pub(super) struct Neighbours<'a> {
    folder: &'a Folder,
    /// By the folder's name, with its closing slash.
    listed: HashMap<String, Entries>,
    writers: Writers,
}

#[derive(Default)]
struct Entries {
    files: BTreeSet<String>,
    folders: Vec<String>,
    by_id: Option<HashMap<u64, (String, Stat)>>,
    /// The files of `folders`: the last part of each name, and all of it.
    below: Option<BTreeSet<(String, String)>>,
}

/// A file that a young log has become.
pub(super) struct Successor {
    pub name: String,
    pub stat: Stat,
    pub is_packed: bool,
}

/// The file that was listed under `name`, unless another has taken its place.
pub(super) fn open_listed(folder: &Folder, name: &str, listed: &Stat) -> Result<Option<Handle>> {
    let Some(file) = Handle::open(&folder.path(name))? else { return Ok(None) };
    Ok((file.stat()?.id == listed.id).then_some(file))
}

pub(super) fn stats(
    folder: &Folder,
    names: impl IntoIterator<Item = String>,
) -> Result<Vec<(String, Stat)>> {
    let mut files = Vec::new();
    for name in names {
        files.extend(fs::stat(&folder.path(&name))?.map(|stat| (name, stat)));
    }
    Ok(files)
}

fn split(name: &str) -> (&str, &str) {
    name.split_at(name.rfind('/').map_or(0, |slash| slash + 1))
}

/// How the names that rotation gives to `name` start.
fn rotated_starts(name: &str) -> [String; 3] {
    ['.', '-', '_'].map(|separator| format!("{}{separator}", rotation_stem(name)))
}

/// Whether two names differ only by numbers, dates and compression. `app-error.log` is not `app.log`.
fn is_numbered(name: &str, original: &str) -> bool {
    let letters = |name: &str| name.replace(|c: char| !c.is_alphabetic() || c == 'T', "");
    twins(name).chain([name.to_owned()]).any(|name| letters(&name) == letters(original))
}

impl Entries {
    fn of(folder: &Folder, prefix: &str) -> Result<Self> {
        let mut entries = Self::default();
        for entry in fs::list(&folder.path(prefix))?.into_iter().flatten() {
            let Some(name) = entry.name.to_str() else { continue };
            if entry.is_folder {
                entries.folders.push(format!("{prefix}{name}/"));
            } else {
                entries.files.insert(format!("{prefix}{name}"));
            }
        }
        Ok(entries)
    }
}

impl<'a> Neighbours<'a> {
    pub fn new(folder: &'a Folder) -> Self {
        Self { folder, listed: HashMap::new(), writers: Writers::default() }
    }

    fn beside(&mut self, name: &str) -> Result<&mut Entries> {
        let prefix = split(name).0;
        if !self.listed.contains_key(prefix) {
            self.listed.insert(prefix.to_owned(), Entries::of(self.folder, prefix)?);
        }
        Ok(self.listed.get_mut(prefix).expect("the folder has been listed"))
    }

    /// The files beside `name` that have a name which rotation gives to it.
    fn rotated(&mut self, name: &str) -> Result<Vec<(String, Stat)>> {
        let (folder, files) = (self.folder, &self.beside(name)?.files);
        let starts = rotated_starts(name);
        let alike = starts.iter().flat_map(|start| {
            files.range(start.clone()..).take_while(move |other| other.starts_with(start))
        });
        stats(folder, alike.filter(|other| is_rotation_of(other, name)).cloned())
    }

    /// Where a log that has left its name may be: beside it under any name, or under its own or a
    /// rotated one in a folder just below.
    pub fn places_of(&mut self, log: &Log) -> Result<Vec<(String, Stat)>> {
        let (folder, mut places) = (self.folder, self.rotated(&log.name)?);
        let Entries { files, folders, by_id, below } = self.beside(&log.name)?;
        if by_id.is_none() {
            let all = stats(folder, files.iter().cloned())?.into_iter();
            *by_id = Some(all.map(|(name, stat)| (stat.id, (name, stat))).collect());
        }
        places.extend(by_id.as_ref().and_then(|by_id| by_id.get(&log.id)).cloned());

        // A folder that cannot be read is someone else's.
        let below = below.get_or_insert_with(|| {
            let listed = folders.iter().filter_map(|prefix| Entries::of(folder, prefix).ok());
            let names = listed.flat_map(|entries| entries.files);
            names.map(|name| (split(&name).1.to_owned(), name)).collect()
        });
        let own = split(&log.name).1;
        for start in rotated_starts(own).into_iter().chain([own.to_owned()]) {
            let from = below.range((start.clone(), String::new())..);
            for (last, name) in from.take_while(|(last, _)| last.starts_with(&start)) {
                if let Ok(Some(stat)) = fs::stat(&folder.path(name))
                    && (stat.id == log.id || is_rotation_of(last, own))
                {
                    places.push((name.clone(), stat));
                }
            }
        }
        Ok(places)
    }

    /// What to remember of the files beside a young log, which is at `name`.
    pub fn look(&mut self, name: &str, stat: Stat) -> Result<Look> {
        let mut rotated = self.rotated(name)?;
        rotated.retain(|(other, found)| found.id != stat.id && is_numbered(other, name));
        rotated.sort_by_key(|(_, found)| found.modified);
        let mut copied = None;
        // A copy whose original has not been truncated yet must still be new when that happens.
        if let Some((other, found)) = rotated.last()
            && let Some(copy) = open_listed(self.folder, other, found)?
            && let Some(live) = open_listed(self.folder, name, &stat)?
            && let content = &mut Content::new(&copy, found.len)?
            && content.compression.is_none()
            && is_copy_of(content, &live)?
        {
            copied = rotated.pop().map(|(_, found)| found.modified);
        }
        let newest_rotated = rotated.last().map(|(_, found)| found.modified);
        Ok(Look { folder: self.folder.id, modified: stat.modified, newest_rotated, copy: copied })
    }

    /// The first rotated file that has come since the last look and starts with what has been read
    /// of a young log. If the log's own file is still `live`, a mere copy of its start is none.
    pub fn successor(
        &mut self,
        log: &Log,
        live: Option<&Handle>,
        is_claimed: impl Fn(u64) -> bool,
    ) -> Result<Option<Successor>> {
        let Some(look) = log.last_look.filter(|look| look.folder == self.folder.id) else {
            return Ok(None);
        };
        let mut rotated = self.rotated(&log.name)?;
        rotated.retain(|(name, stat)| {
            Some(stat.modified) > look.newest_rotated
                && stat.len > 0
                && !is_claimed(stat.id)
                && is_numbered(name, &log.name)
        });
        // A copy that has not changed since the last look has no unread lines, which another may have.
        rotated.sort_by_key(|(_, stat)| (Some(stat.modified) == look.copy, stat.modified));
        for (name, stat) in rotated {
            let Some(file) = open_listed(self.folder, &name, &stat)? else { continue };
            let content = &mut Content::new(&file, stat.len)?;
            let is_packed = content.compression.is_some();
            // A compressed file is complete only once no plain one is left.
            let is_left = |twin: String| twin != log.name && fs::exists(&self.folder.path(&twin));
            if is_packed && twins(&name).any(is_left) {
                continue;
            }
            let mut compare = || -> Result<bool> {
                Ok(log.is_start_of(content)?
                    && live.map(|live| is_copy_of(content, live)).transpose()? != Some(true))
            };
            match compare() {
                // One that is open is a log of its own, such as another worker's.
                Ok(true) if !self.writers.have_open(&file.path) => {
                    return Ok(Some(Successor { name, stat, is_packed }));
                }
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
    let Some(hash) = mark(live, len)? else { return Ok(false) };
    content.starts_with(&Fingerprint { method: Method::Ends, len, hash })
}
