//! Finds the files that are being followed, after they have been renamed, or copied and truncated.
//!
//! A name proves nothing and an id little, so a file counts as the same only if it still holds
//! what was read of it, by its [`mark`]. The id only says where to look first.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use penstock_core::error::{ErrorKind, Result};
use penstock_core::time::{Timestamp, mins};
use serde::{Deserialize, Serialize};

use super::super::fs::{self, Handle, Stat};
use super::super::input::{Content, Fingerprint, Method, is_rotation_of, mark};
use super::Folder;
use crate::terminal::warn_of_loss;

pub(super) const HEAD_BYTES: u64 = 256;

/// A file that is being followed.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Log {
    pub name: String,
    pub id: u64,
    /// See [`Piece::version`](super::super::input::Piece::version).
    pub version: u64,
    /// How much has been read, and the mark of that.
    pub offset: u64,
    pub mark: Option<u64>,
    /// The start of what has been read.
    pub head: Vec<u8>,
    pub rotated: bool,
    pub missing_since: Option<Timestamp>,
    /// The file as this run last checked it.
    #[serde(skip)]
    pub checked: Option<Stat>,
    /// The files that this run has found not to be the log in compressed form.
    #[serde(skip)]
    pub unlike: Vec<Stat>,
}

impl Log {
    pub fn goes_on_in(&self, file: &Handle) -> Result<bool> {
        Ok(mark(file, self.offset)? == self.mark)
    }

    /// Whether rotation has compressed the log into `file`.
    fn is_packed_in(&mut self, file: &Handle, stat: Stat) -> Result<bool> {
        let mut content = Content::new(file, stat.len)?;
        let (Some(hash), Some(_)) = (self.mark, content.compression) else { return Ok(false) };
        if self.unlike.contains(&stat) {
            return Ok(false);
        }
        let read = Fingerprint { method: Method::Ends, len: self.offset, hash };
        let mut compare = || {
            Ok(content.read_at(0, self.head.len() as u64)? == self.head
                && content.starts_with(&read)?)
        };
        let outcome: Result<bool> = compare();
        match outcome {
            Ok(true) => return Ok(true),
            Err(error) if error.kind() != ErrorKind::Data => return Err(error),
            _ => self.unlike.push(stat),
        }
        Ok(false)
    }

    pub fn is_recorded_as(&self, other: &Self) -> bool {
        (&self.name, self.id, self.offset, self.missing_since)
            == (&other.name, other.id, other.offset, other.missing_since)
    }

    fn move_to(&mut self, name: &str, stat: Stat) {
        // A path that is widened to the parent folder gives a live log a longer name.
        self.rotated |= !is_same_but_for_root(name, &self.name);
        (self.name, self.id, self.missing_since, self.checked) =
            (name.to_owned(), stat.id, None, Some(stat));
    }
}

/// Whether two names can be of one file, as seen from a folder and from one above it.
fn is_same_but_for_root(one: &str, other: &str) -> bool {
    Path::new(one).ends_with(other) || Path::new(other).ends_with(one)
}

pub(super) struct NewFile {
    pub name: String,
    pub stat: Stat,
    pub rotated: bool,
}

pub(super) struct Survey {
    /// The logs as they are now, without those that are to be forgotten.
    pub logs: BTreeMap<u64, Log>,
    pub found: BTreeMap<u64, Stat>,
    pub new: Vec<NewFile>,
    /// The logs that have been compressed, with the files that they have become.
    pub packed: Vec<(u64, String, Stat)>,
}

/// The file that was listed under `name`, unless another has taken its place.
pub(super) fn open_listed(folder: &Folder, name: &str, listed: &Stat) -> Result<Option<Handle>> {
    let Some(file) = Handle::open(&folder.path(name))? else { return Ok(None) };
    Ok((file.stat()?.id == listed.id).then_some(file))
}

fn stats(folder: &Folder, names: impl IntoIterator<Item = String>) -> Result<Vec<(String, Stat)>> {
    let mut files = Vec::new();
    for name in names {
        files.extend(fs::stat(&folder.path(&name))?.map(|stat| (name, stat)));
    }
    Ok(files)
}

/// The files beside a log that it may have become, whether or not the source's pattern takes them.
fn neighbours(folder: &Folder, log: &Log) -> Result<Vec<(String, Stat)>> {
    let prefix = &log.name[..log.name.rfind('/').map_or(0, |slash| slash + 1)];
    let entries = fs::list(&folder.path(prefix))?.into_iter().flatten();
    let names = entries.filter_map(|entry| Some(format!("{prefix}{}", entry.name.to_str()?)));
    let mut files = stats(folder, names)?;
    files.retain(|(name, stat)| stat.id == log.id || is_rotation_of(name, &log.name));
    Ok(files)
}

impl Survey {
    /// `None` if files moved while they were being looked at.
    pub fn take(folder: &Folder, before: &BTreeMap<u64, Log>) -> Result<Option<Self>> {
        let listed = stats(folder, folder.listing.names()?)?;
        let named = stats(folder, before.values().map(|log| log.name.clone()))?;
        let by_id: HashMap<_, _> =
            listed.iter().chain(&named).map(|file| (file.1.id, file)).collect();
        let (found, new, packed) = Default::default();
        let mut survey = Self { logs: before.clone(), found, new, packed };
        let mut emptied = HashSet::new();
        for (key, log) in &mut survey.logs {
            let Some((name, stat)) = by_id.get(&log.id) else { continue };
            if log.checked != Some(*stat) {
                let Some(file) = open_listed(folder, name, stat)? else { return Ok(None) };
                if !log.goes_on_in(&file)? {
                    emptied.insert(*key);
                    continue;
                }
            }
            log.move_to(name, *stat);
            survey.found.insert(*key, *stat);
        }

        let mut claimed: HashSet<_> = survey.found.values().map(|stat| stat.id).collect();
        for key in before.keys().filter(|key| !survey.found.contains_key(key)).collect::<Vec<_>>() {
            if survey.find(folder, *key, &listed, emptied.contains(key), &mut claimed)?.is_none() {
                return Ok(None);
            }
        }

        for (name, stat) in &listed {
            if stat.len == 0 || !claimed.insert(stat.id) {
                continue;
            }
            let originals: Vec<_> =
                listed.iter().filter(|file| is_rotation_of(name, &file.0)).collect();
            match is_copy(folder, name, stat, &originals)? {
                None => return Ok(None),
                Some(true) => {}
                Some(false) => {
                    let (name, rotated) = (name.clone(), !originals.is_empty());
                    survey.new.push(NewFile { name, stat: *stat, rotated });
                }
            }
        }
        // A log that was truncated since it was checked above has made its copy look new.
        for key in survey.found.keys() {
            let log = &survey.logs[key];
            if survey.new.iter().any(|file| is_rotation_of(&file.name, &log.name)) {
                let file = open_listed(folder, &log.name, &survey.found[key])?;
                if file.map(|file| log.goes_on_in(&file)).transpose()? != Some(true) {
                    return Ok(None);
                }
            }
        }
        Ok(Some(survey))
    }

    /// Looks for a log that is not where it was. `None` if files moved meanwhile.
    fn find(
        &mut self,
        folder: &Folder,
        key: u64,
        listed: &[(String, Stat)],
        emptied: bool,
        claimed: &mut HashSet<u64>,
    ) -> Result<Option<()>> {
        let Some(log) = self.logs.get_mut(&key) else { return Ok(Some(())) };
        // A search can miss a file that is being renamed, so it is repeated for a while.
        let now = folder.cx.now();
        let searched = log.missing_since.is_some_and(|since| now.since(since) > mins(1));
        let mut candidates = if searched { Vec::new() } else { neighbours(folder, log)? };
        // Ids change when the folder is copied, or moves to another disk.
        let is_it =
            |name: &str| name == log.name || !searched && is_same_but_for_root(name, &log.name);
        candidates.extend(listed.iter().filter(|(name, _)| is_it(name)).cloned());
        candidates.retain(|(_, stat)| !claimed.contains(&stat.id) && stat.len > 0);
        candidates.sort_by_key(|(name, stat)| {
            (stat.id != log.id, *name != log.name, Reverse(stat.modified))
        });
        let mut shorter = None;
        for (name, stat) in &candidates {
            let Some(file) = open_listed(folder, name, stat)? else { return Ok(None) };
            if log.goes_on_in(&file)? {
                log.move_to(name, *stat);
                claimed.insert(stat.id);
                self.found.insert(key, *stat);
                return Ok(Some(()));
            }
            if emptied && shorter.is_none() && stat.id != log.id && stat.len < log.offset {
                let head = file.read_at(0, HEAD_BYTES)?;
                if log.head.starts_with(&head) {
                    shorter = Some((name, *stat, head, mark(&file, stat.len)?));
                }
            }
        }
        // A compressed file is complete only once no plain one is left.
        for (name, stat) in candidates.iter().filter(|_| shorter.is_none()) {
            let Some(file) = open_listed(folder, name, stat)? else { return Ok(None) };
            if log.is_packed_in(&file, *stat)? {
                claimed.insert(stat.id);
                self.packed.push((key, name.clone(), *stat));
                return Ok(Some(()));
            }
        }
        if let Some((name, stat, head, mark)) = shorter {
            // Lines that came between the copy and the truncation were read, and are not in the copy.
            log.move_to(name, stat);
            (log.offset, log.mark, log.head) = (stat.len, mark, head);
            claimed.insert(stat.id);
            self.found.insert(key, stat);
        } else if emptied {
            warn_of_loss(
                "a truncated log",
                format_args!(
                    "{} was truncated or rewritten after {} bytes, and no copy is beside it: it is \
                     read from its start, and lines that came just before that are lost",
                    folder.path(&log.name).display(),
                    log.offset
                ),
            );
            self.logs.remove(&key);
        } else if !listed.is_empty() {
            // An empty listing counts for nothing: a disk that is not mounted gives one.
            match log.missing_since {
                Some(since) if now.since(since) >= folder.forget_after() => {
                    drop(self.logs.remove(&key))
                }
                since => log.missing_since = since.or(Some(now)),
            }
        }
        Ok(Some(()))
    }
}

/// Whether a file is the start of one of `originals`, as a copy is until its original is truncated.
/// `None` if files moved meanwhile.
fn is_copy(
    folder: &Folder,
    name: &str,
    stat: &Stat,
    originals: &[&(String, Stat)],
) -> Result<Option<bool>> {
    for (original, listed) in originals {
        let (Some(copy), Some(original)) =
            (open_listed(folder, name, stat)?, open_listed(folder, original, listed)?)
        else {
            return Ok(None);
        };
        if mark(&copy, stat.len)? == mark(&original, stat.len)? {
            return Ok(Some(true));
        }
    }
    Ok(Some(false))
}
