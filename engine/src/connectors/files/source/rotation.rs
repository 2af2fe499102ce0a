//! Finds the files that are being followed, after they have been renamed, or copied and truncated.
//!
//! A name proves nothing and an id little, so a file counts as the same only if it still holds
//! what was read of it, by its [`mark`]. The id only says where to look first.
//!
//! Of a young log so little has been read, or nothing, that the next log may hold it too. So a
//! rotated file that has come since the last look has the first claim to be that log.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};

use penstock_core::error::Result;
use penstock_core::time::mins;

use super::super::fs::Stat;
use super::super::input::{is_rotation_of, mark, rotation_stem};
use super::Folder;
use super::log::{HEAD_BYTES, Log, Look, is_same_but_for_root};
use super::neighbours::{Neighbours, Successor, open_listed, stats};
use crate::terminal::warn_of_loss;

pub(super) struct NewFile {
    pub name: String,
    pub stat: Stat,
    pub rotated: bool,
    /// A file has one unless it is rotated.
    pub look: Option<Look>,
}

pub(super) struct Survey {
    /// The logs as they are now, without those that are to be forgotten.
    pub logs: BTreeMap<u64, Log>,
    pub found: BTreeMap<u64, Stat>,
    pub new: Vec<NewFile>,
    /// The logs that have been compressed, with the files that they have become.
    pub packed: Vec<(u64, String, Stat)>,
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
        let neighbours = &mut Neighbours::new(folder);
        let has_changes = before.iter().any(|(key, log)| match survey.found.get(key) {
            Some(stat) => log.checked != Some(*stat),
            None => log.missing_since.is_none(),
        });
        // The more has been read of a log, the better is its claim to a file.
        let mut lost: Vec<_> =
            before.keys().filter(|key| !survey.found.contains_key(key)).collect();
        lost.sort_by_key(|key| Reverse(before[key].offset));
        for key in lost {
            let is_emptied = emptied.contains(key);
            if survey.find(folder, *key, &listed, is_emptied, &mut claimed, neighbours)?.is_none() {
                return Ok(None);
            }
        }
        if has_changes && survey.check_young(folder, &mut claimed, neighbours)?.is_none() {
            return Ok(None);
        }

        let mut by_stem = None;
        for (name, stat) in &listed {
            if !claimed.insert(stat.id) {
                continue;
            }
            let originals =
                originals_of(name, by_stem.get_or_insert_with(|| index_by_stem(&listed)));
            match is_copy(folder, name, stat, &originals)? {
                None => return Ok(None),
                Some(true) => {}
                Some(false) => {
                    let (name, rotated) = (name.clone(), !originals.is_empty());
                    let look = (!rotated).then(|| neighbours.look(&name, *stat)).transpose()?;
                    survey.new.push(NewFile { name, stat: *stat, rotated, look });
                }
            }
        }
        // A log that was truncated since it was checked above has made its copy look new.
        for key in survey.found.keys() {
            let log = &survey.logs[key];
            if survey.new.iter().any(|file| file.rotated && is_rotation_of(&file.name, &log.name)) {
                let file = open_listed(folder, &log.name, &survey.found[key])?;
                if file.map(|file| log.goes_on_in(&file)).transpose()? != Some(true) {
                    return Ok(None);
                }
            }
        }
        Ok(Some(survey))
    }

    /// Moves on those young logs that were copied and truncated, though their files start as before.
    /// `None` if files moved meanwhile.
    fn check_young(
        &mut self,
        folder: &Folder,
        claimed: &mut HashSet<u64>,
        neighbours: &mut Neighbours<'_>,
    ) -> Result<Option<()>> {
        for (key, stat) in self.found.clone() {
            let log = &self.logs[&key];
            if !log.rotated && log.last_look.is_some_and(|look| look.modified != stat.modified) {
                let Some(live) = open_listed(folder, &log.name, &stat)? else { return Ok(None) };
                let is_claimed = |id| claimed.contains(&id);
                if let Some(successor) = neighbours.successor(log, Some(&live), is_claimed)? {
                    claimed.remove(&stat.id);
                    self.go_on_in(key, successor, claimed);
                }
            }
        }
        for (key, log) in self.logs.iter_mut().filter(|(_, log)| log.is_young()) {
            if let Some(stat) = self.found.get(key) {
                log.last_look = Some(neighbours.look(&log.name, *stat)?);
            }
        }
        Ok(Some(()))
    }

    fn go_on_in(&mut self, key: u64, successor: Successor, claimed: &mut HashSet<u64>) {
        let Successor { name, stat, is_packed } = successor;
        let Some(log) = self.logs.get_mut(&key) else { return };
        claimed.insert(stat.id);
        if is_packed {
            // Its former file may be another log's by now.
            log.id = 0;
            self.found.remove(&key);
            self.packed.push((key, name, stat));
        } else {
            log.move_to(&name, stat);
            self.found.insert(key, stat);
        }
    }

    /// Looks for a log that is not where it was. `None` if files moved meanwhile.
    fn find(
        &mut self,
        folder: &Folder,
        key: u64,
        listed: &[(String, Stat)],
        emptied: bool,
        claimed: &mut HashSet<u64>,
        neighbours: &mut Neighbours<'_>,
    ) -> Result<Option<()>> {
        let Some(log) = self.logs.get_mut(&key) else { return Ok(Some(())) };
        // A search can miss a file that is being renamed, so it is repeated for a while.
        let now = folder.cx.now();
        let searched = log.missing_since.is_some_and(|since| now.since(since) > mins(1));
        let mut candidates = if searched { Vec::new() } else { neighbours.places_of(log)? };
        // Ids change when the folder is copied, or moves to another disk.
        let is_it =
            |name: &str| name == log.name || !searched && is_same_but_for_root(name, &log.name);
        candidates.extend(listed.iter().filter(|(name, _)| is_it(name)).cloned());
        // Every file holds what was read of a log of which nothing was.
        let is_telling = |stat: &Stat| stat.id == log.id || log.offset > 0 && stat.len > 0;
        candidates.retain(|(_, stat)| !claimed.contains(&stat.id) && is_telling(stat));
        if log.missing_since.is_none()
            && (emptied || candidates.iter().all(|(_, stat)| stat.id != log.id))
            && let Some(successor) = neighbours.successor(log, None, |id| claimed.contains(&id))?
        {
            self.go_on_in(key, successor, claimed);
            return Ok(Some(()));
        }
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
        for (name, stat) in &candidates {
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
            if log.missing_since.is_none()
                && !log.rotated
                && listed.iter().any(|(name, _)| *name == log.name)
                && log.last_look.is_none_or(|look| look.folder == folder.id)
            {
                warn_of_loss(
                    "a log that has gone",
                    format_args!(
                        "{} was replaced after {} bytes, and the old file is neither beside it nor \
                         in a folder just below: lines that came just before that are lost",
                        folder.path(&log.name).display(),
                        log.offset
                    ),
                );
            }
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

type ByStem<'a> = HashMap<&'a str, Vec<&'a (String, Stat)>>;

fn index_by_stem(listed: &[(String, Stat)]) -> ByStem<'_> {
    let mut by_stem = ByStem::new();
    for file in listed {
        by_stem.entry(rotation_stem(&file.0)).or_default().push(file);
    }
    by_stem
}

/// The listed files of which `name` is a rotated name.
fn originals_of<'a>(name: &str, by_stem: &ByStem<'a>) -> Vec<&'a (String, Stat)> {
    let stems =
        name.match_indices(['.', '-', '_']).filter_map(|(end, _)| by_stem.get(&name[..end]));
    stems.flatten().copied().filter(|file| is_rotation_of(name, &file.0)).collect()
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
