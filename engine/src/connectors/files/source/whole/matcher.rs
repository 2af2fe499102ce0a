//! The ledger's entries, with the indexes by which `identify` finds a file among them.
//!
//! An entry's key is its file's name. Once another file has that name, the key has a NUL and a
//! number after it. An entry goes when the source itself has removed its file, or when listings
//! that did show other files have lacked it for `forget_after`. So a disk that is away for a while
//! costs nothing.

use std::collections::{BTreeSet, HashMap, HashSet};

use penstock_core::connector::Ledger;
use penstock_core::error::Result;
use penstock_core::time::Timestamp;

use super::super::folder::Folder;
use super::entry::{Entry, Partly};
use super::missing::{Clue, MissingFiles};
use super::starts::{self, StartIndex};
use crate::connectors::files::names::{is_rotation_of, rotation_stem, stems};
use crate::storage::Stat;

#[derive(Default)]
pub(super) struct Matcher {
    /// A copy of the ledger's `missing_since`, from the first listing on.
    missing_since: HashMap<String, Timestamp>,
    pub missing: MissingFiles,
    /// The entries that are not missing.
    pub by_start: StartIndex,
    /// The keys of the files that a batch has ended inside, unless their loss has been reported.
    partly_read: BTreeSet<String>,
    /// All the above have been filled from the ledger.
    is_loaded: bool,
    /// Entries up to this number are of earlier runs.
    inherited: u64,
    /// The ledger has a change that a later run might not work out again.
    pub needs_commit: bool,
}

/// The name that an entry's file had.
pub(super) fn name_in(key: &str) -> &str {
    key.split('\0').next().unwrap_or(key)
}

impl Matcher {
    pub fn new(inherited: u64) -> Self {
        Self { inherited, ..Self::default() }
    }

    /// Whether an entry with this id is missing.
    pub fn misses(&self, id: u64) -> bool {
        self.missing.find(&Clue::Id(id)).next().is_some()
    }

    pub fn is_partly_read(&self, key: &str) -> bool {
        self.partly_read.contains(key)
    }

    /// The key of a file that is missing and has been read only in part.
    pub fn missing_part(&self) -> Option<String> {
        self.partly_read.iter().find(|key| self.missing.contains(key)).cloned()
    }

    /// Notes that the loss of such a file is being reported. It is still known if it comes back.
    pub fn give_up(&mut self, key: &str, ledger: &mut Ledger) -> Result<()> {
        let Some(entry) = ledger.get::<Entry>(key)? else { return Ok(()) };
        let partly = entry.partly.map(|partly| Partly { is_reported: true, ..partly });
        self.needs_commit = true;
        self.put(key, &Entry { partly, ..entry }, ledger)
    }

    fn put(&mut self, key: &str, entry: &Entry, ledger: &mut Ledger) -> Result<()> {
        self.note_progress(key, entry);
        ledger.insert(key, entry)
    }

    fn note_progress(&mut self, key: &str, entry: &Entry) {
        match entry.partly.is_some_and(|partly| !partly.is_reported) {
            true => self.partly_read.insert(key.to_owned()),
            false => self.partly_read.remove(key),
        };
    }

    pub fn is_missing(&self, key: &str) -> bool {
        self.missing.contains(key)
    }

    /// Whether a file is likely to be one that has left its name, before a look at its content.
    pub fn may_be_renamed(&self, name: &str, stat: &Stat) -> bool {
        !self.missing.is_empty()
            && (self.misses(stat.id)
                || self.rotated_into(name).any(|key| self.missing.has_just_left(key)))
    }

    /// The entries that have left a name which rotation may have turned into `name`. A name such
    /// as `a-2.csv` is common enough to count only just as `a.csv` goes.
    pub fn rotated_into<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        stems(name).flat_map(|stem| self.missing.find(&Clue::Stem(stem))).filter(move |key| {
            is_rotation_of(name, name_in(key))
                && (name.starts_with(name_in(key)) || self.missing.has_just_left(key))
        })
    }

    /// The ledger hears that a file was removed only with the next commit, which a run that
    /// has read everything never makes.
    pub fn may_be_removed(&self, folder: &Folder, entry: &Entry) -> bool {
        folder.removes_input() && !entry.kept && entry.number <= self.inherited
    }

    /// Takes note that an entry's file no longer has its name, which `is_news` if it has just left.
    pub fn note_missing(&mut self, folder: &Folder, key: &str, entry: &Entry, is_news: bool) {
        let mut clues = vec![Clue::Id(entry.stat.id)];
        // What comes after the source has removed a file is a new file, however like it.
        let is_sought = !self.may_be_removed(folder, entry);
        if is_sought {
            let name = name_in(key);
            clues.extend([Clue::Name(name), Clue::Stem(rotation_stem(name))]);
            clues.push(Clue::Modified(entry.stat.modified));
            clues.extend(
                entry.content.into_iter().chain(entry.ends_as_fingerprint()).map(Clue::Content),
            );
        }
        self.by_start.remove(key, entry.starts());
        self.missing.insert(key, &clues, is_news && is_sought);
    }

    /// Begins a look at the folder. The first fills the indexes.
    pub fn begin_listing(&mut self, folder: &Folder, ledger: &mut Ledger) -> Result<()> {
        self.missing.begin_listing();
        if std::mem::replace(&mut self.is_loaded, true) {
            return Ok(());
        }
        let mut renewed = Vec::new();
        for key in ledger.keys() {
            let Some(mut entry) = ledger.get::<Entry>(key)? else { continue };
            self.note_progress(key, &entry);
            if let Some(since) = entry.missing_since {
                self.missing_since.insert(key.to_owned(), since);
                self.note_missing(folder, key, &entry, false);
                continue;
            } else if entry.starts.is_none() && folder.listing.is_on_disk() {
                entry.starts = Some(starts::of_name(folder, key));
                renewed.push((key.to_owned(), entry.clone()));
            }
            self.by_start.insert(key, entry.starts());
        }
        renewed.iter().try_for_each(|(key, entry)| ledger.insert(key, entry))
    }

    /// Finds the entries whose files a listing lacks, and forgets those that have been missing for long.
    pub fn note_listing(
        &mut self,
        folder: &Folder,
        names: &[String],
        ledger: &mut Ledger,
    ) -> Result<()> {
        let (now, listed) =
            (folder.cx.now(), HashSet::<&str>::from_iter(names.iter().map(|n| &**n)));
        // A disk that is not mounted looks like an empty folder, so that starts no clock.
        let is_news = |key: &&str| match self.missing_since.get(*key) {
            _ if names.is_empty() => !self.missing.contains(key),
            Some(since) => now.since(*since) >= folder.forget_after(),
            None => true,
        };
        let absent = ledger.keys().filter(|key| !listed.contains(key)).filter(is_news);
        for key in absent.map(str::to_owned).collect::<Vec<_>>() {
            match self.missing_since.contains_key(&key) {
                true => self.forget(&key, ledger)?,
                false => self.note_unlisted(folder, key, !names.is_empty(), ledger)?,
            }
        }
        Ok(())
    }

    /// Takes note of a name that is not listed. With `starts_clock`, its entry is forgotten in time.
    pub fn note_unlisted(
        &mut self,
        folder: &Folder,
        key: String,
        starts_clock: bool,
        ledger: &mut Ledger,
    ) -> Result<()> {
        // A file that only the pattern leaves out today must not be read again tomorrow.
        if !self.missing_since.contains_key(&key)
            && folder.listing.stat(&key)?.is_none()
            && let Some(entry) = ledger.get::<Entry>(&key)?
        {
            self.note_missing(folder, &key, &entry, !self.missing.contains(&key));
            if starts_clock {
                let now = folder.cx.now();
                ledger.insert(&key, &Entry { missing_since: Some(now), ..entry })?;
                self.missing_since.insert(key, now);
            }
        }
        Ok(())
    }

    pub fn forget(&mut self, key: &str, ledger: &mut Ledger) -> Result<()> {
        self.unindex(key, ledger).map(|()| ledger.remove(key))
    }

    fn unindex(&mut self, key: &str, ledger: &Ledger) -> Result<()> {
        ledger.get::<Entry>(key)?.inspect(|entry| self.by_start.remove(key, entry.starts()));
        self.missing_since.remove(key);
        self.missing.remove(key);
        self.partly_read.remove(key);
        Ok(())
    }

    /// Records `entry` under `name`, in place of the entry that it goes on from, whose key is `from`.
    pub fn record(
        &mut self,
        folder: &Folder,
        name: &str,
        entry: &Entry,
        from: Option<&str>,
        ledger: &mut Ledger,
    ) -> Result<()> {
        self.needs_commit |= from != Some(name) || self.missing_since.contains_key(name);
        // In a copy of the folder, a file that is later renamed is known only by what is learnt now.
        let is_elsewhere = |former: Entry| former.folder != entry.folder;
        self.needs_commit |= ledger.get::<Entry>(name)?.is_some_and(is_elsewhere);
        // The file that had the name may yet turn up under another.
        if from != Some(name)
            && let Some(mut former) = ledger.get::<Entry>(name)?
        {
            let key = format!("{name}\0{}", former.number);
            let since = *former.missing_since.get_or_insert(folder.cx.now());
            let is_news = self.missing.has_just_left(name) || !self.missing.contains(name);
            self.note_missing(folder, &key, &former, is_news);
            self.put(&key, &former, ledger)?;
            self.missing_since.insert(key, since);
        }
        // A plain file that is still beside its compressed twin keeps its entry.
        if let Some(key) = from.filter(|key| self.missing.contains(key)) {
            self.forget(key, ledger)?;
        }
        self.unindex(name, ledger)?;
        self.by_start.insert(name, entry.starts());
        self.put(name, entry, ledger)
    }
}
