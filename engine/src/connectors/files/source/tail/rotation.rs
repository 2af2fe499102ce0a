//! Finds the logs that are being followed, after they have been renamed, or copied and truncated.
//!
//! A name proves nothing and an id little, so a file counts as a log only if it still holds what
//! was read of that. The id only says where to look first.
//!
//! Of a *young* log so little has been read, or nothing, that the next log may hold it too. So a
//! rotated file that has come since the last look has the first claim to be that log.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};

use penstock_core::error::{Error, Result};
use penstock_core::time::mins;

use super::super::folder::Folder;
use super::log::{HEAD_BYTES, Log, Look};
use super::nearby::{Listed, NearbyFiles, Successor};
use crate::connectors::files::input::hash_ends;
use crate::connectors::files::names::{rotation_stem, stems};
use crate::storage::Handle;
use crate::terminal::warn_of_loss;

/// Where the logs are at one moment.
#[derive(Default)]
pub(super) struct Scan {
    /// The logs as they are now, without those that are to be forgotten.
    pub logs: BTreeMap<u64, Log>,
    /// The files of the logs, by their keys.
    pub found: BTreeMap<u64, Listed>,
    /// The files that logs have been compressed into.
    pub compressed: Vec<(u64, Listed)>,
    /// The files that are no log yet. Those with a rotated name have no [`Look`].
    pub new: Vec<(Listed, Option<Look>)>,
}

/// Why a scan ends early.
enum Interruption {
    /// A file has moved since it was listed, so what has been found may be wrong.
    Moved,
    Failed(Error),
}

impl From<Error> for Interruption {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

type Step<T = ()> = Result<T, Interruption>;

fn open(folder: &Folder, file: &Listed) -> Step<Handle> {
    file.open(folder)?.ok_or(Interruption::Moved)
}

/// The names that a file has as seen from each folder between the source's and its own.
fn ends(name: &str) -> impl Iterator<Item = &str> {
    name.match_indices('/').map(|(slash, _)| &name[slash + 1..])
}

fn by_end(files: &[Listed]) -> HashMap<&str, Vec<&Listed>> {
    let mut index = HashMap::<_, Vec<_>>::new();
    for file in files {
        ends(&file.name).for_each(|end| index.entry(end).or_default().push(file));
    }
    index
}

struct Scanner<'a> {
    folder: &'a Folder,
    /// The files that the source's pattern takes.
    listed: &'a [Listed],
    by_name: HashMap<&'a str, &'a Listed>,
    /// Those in subfolders, by each of the [`ends`] of their names. It is filled when a log is lost.
    by_end: Option<HashMap<&'a str, Vec<&'a Listed>>>,
    nearby: NearbyFiles<'a>,
    /// The ids of the files that are accounted for.
    claimed: HashSet<u64>,
    scan: Scan,
}

impl Scan {
    /// `None` if files moved while they were being looked at.
    pub fn take(folder: &Folder, before: &BTreeMap<u64, Log>) -> Result<Option<Self>> {
        let listed = &Listed::all(folder, folder.listing.names()?)?;
        let (nearby, scan) =
            (NearbyFiles::new(folder), Self { logs: before.clone(), ..Self::default() });
        let by_name = listed.iter().map(|file| (&*file.name, file)).collect();
        let mut scanner = Scanner {
            folder,
            listed,
            by_name,
            by_end: None,
            nearby,
            claimed: HashSet::new(),
            scan,
        };
        match scanner.find_logs(before).and_then(|()| scanner.find_new()) {
            Ok(()) => Ok(Some(scanner.scan)),
            Err(Interruption::Moved) => Ok(None),
            Err(Interruption::Failed(error)) => Err(error),
        }
    }
}

impl Scanner<'_> {
    fn find_logs(&mut self, before: &BTreeMap<u64, Log>) -> Step {
        let unlisted = before.values().filter(|log| !self.by_name.contains_key(&*log.name));
        let named = Listed::all(self.folder, unlisted.map(|log| log.name.clone()))?;
        let by_id: HashMap<_, _> =
            self.listed.iter().chain(&named).map(|file| (file.stat.id, file)).collect();
        let (mut lost, mut has_changes) = (Vec::new(), false);
        for (key, log) in before {
            match by_id.get(&log.id).copied() {
                Some(file)
                    if log.checked == Some(file.stat)
                        || log.goes_on_in(&open(self.folder, file)?)? =>
                {
                    has_changes |= log.checked != Some(file.stat);
                    self.go_on_in(*key, Successor::Plain(file.clone()));
                }
                own => {
                    has_changes |= log.missing_since.is_none();
                    lost.push((*key, own.is_some()));
                }
            }
        }
        // The more has been read of a log, the better is its claim to a file.
        lost.sort_by_key(|(key, _)| Reverse(before[key].offset));
        for (key, is_truncated) in lost {
            self.find_lost(key, is_truncated)?;
        }
        if has_changes { self.check_young() } else { Ok(()) }
    }

    /// Takes note of the file that the log `key` is now in.
    fn go_on_in(&mut self, key: u64, successor: Successor) {
        let Some(log) = self.scan.logs.get_mut(&key) else { return };
        match successor {
            Successor::Plain(file) => {
                log.move_to(&file.name, file.stat);
                self.claimed.insert(file.stat.id);
                self.scan.found.insert(key, file);
            }
            Successor::Compressed(file) => {
                // Its former file may be another log's by now.
                log.id = 0;
                self.claimed.insert(file.stat.id);
                self.scan.found.remove(&key);
                self.scan.compressed.push((key, file));
            }
        }
    }

    /// Moves on those young logs that were copied and truncated, though their files start as before.
    fn check_young(&mut self) -> Step {
        for (key, file) in self.scan.found.clone() {
            let log = &self.scan.logs[&key];
            if !log.rotated
                && log.last_look.is_some_and(|look| look.modified != file.stat.modified)
                && let live = open(self.folder, &file)?
                && let Some(successor) = self.nearby.successor(log, Some(&live), &self.claimed)?
            {
                self.claimed.remove(&file.stat.id);
                self.go_on_in(key, successor);
            }
        }
        for (key, log) in self.scan.logs.iter_mut().filter(|(_, log)| log.is_young()) {
            if let Some(file) = self.scan.found.get(key) {
                log.last_look = Some(self.nearby.look(file)?);
            }
        }
        Ok(())
    }

    /// Looks for a log whose file has gone, or is there and no longer holds what was read.
    fn find_lost(&mut self, key: u64, is_truncated: bool) -> Step {
        let Some(log) = self.scan.logs.get_mut(&key) else { return Ok(()) };
        // A search can miss a file that is being renamed, so it is repeated for a while.
        let (folder, now) = (self.folder, self.folder.cx.now());
        let searched = log.missing_since.is_some_and(|since| now.since(since) > mins(1));
        let mut candidates = if searched { Vec::new() } else { self.nearby.places_of(log)? };
        // Ids change when the folder is copied, or moves to another disk.
        let mut namesakes = Vec::from_iter(self.by_name.get(&*log.name));
        if !searched {
            // The source's path may also have been narrowed or widened.
            namesakes.extend(ends(&log.name).filter_map(|end| self.by_name.get(end)));
            let by_end = self.by_end.get_or_insert_with(|| by_end(self.listed));
            namesakes.extend(by_end.get(&*log.name).into_iter().flatten());
        }
        candidates.extend(namesakes.into_iter().map(|file| (*file).clone()));
        // Every file holds what was read of a log of which nothing was, so then only the id tells.
        candidates.retain(|Listed { stat, .. }| {
            !self.claimed.contains(&stat.id)
                && (stat.id == log.id || log.offset > 0 && stat.len > 0)
        });
        if log.missing_since.is_none()
            && (is_truncated || candidates.iter().all(|file| file.stat.id != log.id))
            && let Some(successor) = self.nearby.successor(log, None, &self.claimed)?
        {
            self.go_on_in(key, successor);
            return Ok(());
        }
        candidates.sort_by_key(|Listed { name, stat }| {
            (stat.id != log.id, *name != log.name, Reverse(stat.modified))
        });
        let mut shorter = None;
        for candidate in &candidates {
            let (file, stat) = (open(folder, candidate)?, candidate.stat);
            if log.goes_on_in(&file)? {
                self.go_on_in(key, Successor::Plain(candidate.clone()));
                return Ok(());
            }
            if is_truncated && shorter.is_none() && stat.id != log.id && stat.len < log.offset {
                let head = file.read_at(0, HEAD_BYTES)?;
                if log.head.starts_with(&head) {
                    shorter = Some((candidate, head, hash_ends(&file, stat.len)?));
                }
            }
        }
        // A compressed file is complete only once no plain one is left.
        for candidate in &candidates {
            if log.is_compressed_in(&open(folder, candidate)?, candidate.stat)? {
                self.claimed.insert(candidate.stat.id);
                self.scan.compressed.push((key, candidate.clone()));
                return Ok(());
            }
        }
        if let Some((copy, head, ends)) = shorter {
            // Lines that came between the copy and the truncation were read, and are not in the copy.
            (log.offset, log.ends, log.head) = (copy.stat.len, ends, head);
            self.go_on_in(key, Successor::Plain(copy.clone()));
        } else {
            self.give_up(key, is_truncated);
        }
        Ok(())
    }

    /// Reports a log that is nowhere, and forgets it now or after `forget_after`.
    fn give_up(&mut self, key: u64, is_truncated: bool) {
        let Some(log) = self.scan.logs.get_mut(&key) else { return };
        let (path, offset, now) = (self.folder.path(&log.name), log.offset, self.folder.cx.now());
        if is_truncated {
            warn_of_loss(
                "a truncated log",
                format_args!(
                    "{} was truncated or rewritten after {offset} bytes, and no copy is beside it: it \
                     is read from its start, and lines that came just before that are lost",
                    path.display()
                ),
            );
            self.scan.logs.remove(&key);
        } else if self.listed.is_empty() {
            // A disk that is not mounted looks like an empty folder, so that starts no clock.
        } else if let Some(since) = log.missing_since {
            if now.since(since) >= self.folder.forget_after() {
                self.scan.logs.remove(&key);
            }
        } else {
            log.missing_since = Some(now);
            if !log.rotated
                && self.by_name.contains_key(&*log.name)
                && log.last_look.is_none_or(|look| look.folder == self.folder.id)
            {
                warn_of_loss(
                    "a log that has gone",
                    format_args!(
                        "{} was replaced after {offset} bytes, and the old file is neither beside it \
                         nor in a folder just below: lines that came just before that are lost",
                        path.display()
                    ),
                );
            }
        }
    }

    /// Finds the listed files that are neither a log nor a copy of the start of one.
    fn find_new(&mut self) -> Step {
        let folder = self.folder;
        let new = self.listed.iter().filter(|file| self.claimed.insert(file.stat.id));
        let new: Vec<_> = new.collect();
        if new.is_empty() {
            return Ok(());
        }
        // Rotation makes a name longer, so with the shortest first a search can stop early.
        let mut by_stem = HashMap::<_, Vec<_>>::new();
        for file in self.listed {
            by_stem.entry(rotation_stem(&file.name)).or_default().push(file);
        }
        by_stem.values_mut().for_each(|files| files.sort_by_key(|file| file.name.len()));
        // The stems of the new files that have a rotated name.
        let mut rotated_stems = HashSet::new();
        'files: for file in new {
            let is_shorter = |other: &&&Listed| other.name.len() < file.name.len();
            let alike = stems(&file.name).filter_map(|stem| by_stem.get(stem));
            let mut is_rotated = false;
            for original in alike.flat_map(|files| files.iter().take_while(is_shorter)) {
                is_rotated = true;
                // A copy is the start of its original until that is truncated.
                let (copy, original) = (open(folder, file)?, open(folder, original)?);
                if hash_ends(&copy, file.stat.len)? == hash_ends(&original, file.stat.len)? {
                    continue 'files;
                }
            }
            let look = (!is_rotated).then(|| self.nearby.look(file)).transpose()?;
            self.scan.new.push((file.clone(), look));
            rotated_stems.extend(stems(&file.name).filter(|_| is_rotated));
        }
        // A log that has been truncated since it was found has made its copy look new.
        for (key, file) in &self.scan.found {
            if rotated_stems.contains(rotation_stem(&file.name))
                && !self.scan.logs[key].goes_on_in(&open(folder, file)?)?
            {
                return Err(Interruption::Moved);
            }
        }
        Ok(())
    }
}
