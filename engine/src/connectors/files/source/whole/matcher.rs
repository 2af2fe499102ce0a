//! Which file that has been read, if any, a file is.
//!
//! It must start with the content that was read. Content alone proves nothing, since two files may
//! be equal, so one of these must hold too:
//!
//! - It has that file's name, with or without `.gz` or `.zst`.
//! - That file has left its name, and this one has its id, its time, its name in a subfolder,
//!   or a name that rotation makes of its name.
//! - That file left just as this one came, and no other that has left had the same content.
//!
//! An entry's key is its file's name. Once another file has that name, the key has a NUL and a
//! number after it. An entry goes when the source itself has removed its file, or when listings
//! that did show other files have lacked it for `forget_after`. So a disk that is away for a while
//! costs nothing.

use std::collections::{BTreeSet, HashMap, HashSet};

use penstock_core::connector::Ledger;
use penstock_core::error::{Error, ErrorKind, Result};
use penstock_core::time::Timestamp;

use super::super::folder::Folder;
use super::cleanup;
use super::compare::{alters_only_line, ends_inside_row, longer_twin, report_if_restored};
use super::entry::{Entry, Extent, Partly};
use super::missing::{Clue, MissingFiles};
use super::starts::{self, StartIndex};
use crate::connectors::files::input::{Content, Fingerprint, hash_ends};
use crate::connectors::files::names::{is_rotation_of, rotation_stem, stems, twins};
use crate::format::RANGE_BYTES;
use crate::storage::{Stat, cannot};
use crate::terminal::warn_of_loss;

/// Many files start with the same few bytes, so a shorter start is no sign of a renaming.
const TELLING_BYTES: u64 = 32;

/// The entry that a file goes on from.
pub(super) struct Match {
    pub key: String,
    pub entry: Entry,
    pub extent: Extent,
}

impl Match {
    pub fn is_renaming(&self, name: &str, stat: &Stat) -> bool {
        self.key != name && self.entry.stat.id == stat.id
    }

    /// A file that was hashed by samples may have been edited between them, and not just touched.
    fn report_if_unsure(&self, folder: &Folder, name: &str, stat: &Stat) {
        let Self { key, entry, extent } = self;
        if (&**key, *extent) == (name, Extent::All)
            && stat.modified != entry.stat.modified
            && entry.folder.is_some_and(|id| Some(id) == folder.id)
            && entry.fingerprint().is_some_and(|print| print.has_gaps())
        {
            warn_of_loss(
                "a large file that may have been edited",
                format_args!(
                    "{} has a new time, but the length and the samples of what was read, so it is \
                     not read again",
                    folder.path(name).display()
                ),
            );
        }
    }
}

#[derive(Default)]
pub(super) struct Matcher {
    /// A copy of the ledger's `missing_since`, from the first listing on.
    missing_since: HashMap<String, Timestamp>,
    missing: MissingFiles,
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
    fn rotated_into<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        stems(name).flat_map(|stem| self.missing.find(&Clue::Stem(stem))).filter(move |key| {
            is_rotation_of(name, name_in(key))
                && (name.starts_with(name_in(key)) || self.missing.has_just_left(key))
        })
    }

    /// The ledger hears that a file was removed only with the next commit, which a run that
    /// has read everything never makes.
    fn may_be_removed(&self, folder: &Folder, entry: &Entry) -> bool {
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

    /// The entry that accounts for the most of the file. `fingerprint` is of all of it.
    pub fn identify(
        &self,
        folder: &Folder,
        name: &str,
        stat: &Stat,
        fingerprint: Option<Fingerprint>,
        content: &mut Content<'_>,
        ledger: &Ledger,
    ) -> Result<Option<Match>> {
        let mut best: Option<Match> = None;
        let candidates = self.candidates(name, stat, ledger);
        let has_candidates = !candidates.is_empty();
        for key in candidates {
            let Some(entry) = ledger.get::<Entry>(&key)? else { continue };
            let Some(extent) = entry.extent_in(stat, content)? else { continue };
            // The bracket that closes an array lies beyond its fingerprint.
            let is_equal = fingerprint.is_some()
                && fingerprint == entry.content
                && content.len().is_some()
                && entry.partly.is_none();
            let extent = if is_equal { Extent::All } else { extent };
            let found = Match { key, entry, extent };
            if best.as_ref().is_none_or(|best| extent > best.extent)
                && self.is_credible(folder, name, stat, &found, content)?
            {
                best = Some(found);
            }
        }
        if best.as_ref().is_none_or(|best| best.extent != Extent::All)
            && has_candidates
            && let Some(whole) = fingerprint
            && let Some((key, entry)) = longer_twin(folder, name, whole, ledger)?
        {
            let entry = Entry { content: fingerprint, partly: None, ..entry };
            return Ok(Some(Match { key, entry, extent: Extent::All }));
        }
        match best {
            Some(Match { key, extent: Extent::Unknown, .. }) => {
                let message = format!(
                    "it starts like {}, which has been read, and zstd does not say how long that \
                     was: give it another name to have all its rows read",
                    folder.path(name_in(&key)).display()
                );
                let error = Error::new(ErrorKind::Data, message);
                Err(error.context(cannot("read", &content.file.path)))
            }
            Some(found) => {
                found.report_if_unsure(folder, name, stat);
                Ok(Some(found))
            }
            None => {
                let found = self.identify_by_content(folder, stat, fingerprint, content, ledger)?;
                if found.is_none()
                    && fingerprint.is_some()
                    && let Some(entry) = ledger.get::<Entry>(name)?
                {
                    report_if_restored(folder, stat, content, &entry)?;
                }
                Ok(found)
            }
        }
    }

    /// The keys of the entries that a file may be by its id, name or time, most likely first.
    fn candidates(&self, name: &str, stat: &Stat, ledger: &Ledger) -> Vec<String> {
        let missing = |clue: Clue<'_>| self.missing.find(&clue).map(str::to_owned);
        let mut keys: Vec<_> = missing(Clue::Id(stat.id)).collect();
        keys.push(name.to_owned());
        for twin in twins(name) {
            keys.extend(missing(Clue::Name(&twin)));
            keys.extend((ledger.contains(&twin) && !self.missing.contains(&twin)).then_some(twin));
        }
        for (slash, _) in name.match_indices('/') {
            keys.extend(missing(Clue::Name(&name[slash + 1..])));
        }
        keys.extend(missing(Clue::Modified(stat.modified)));
        if !self.missing.is_empty() {
            keys.extend(self.rotated_into(name).map(str::to_owned));
        }
        let mut tried = HashSet::new();
        keys.retain(|key| ledger.contains(key) && tried.insert(key.clone()));
        keys
    }

    /// Whether a file that starts with what an entry has read is that entry's file.
    fn is_credible(
        &self,
        folder: &Folder,
        name: &str,
        stat: &Stat,
        Match { key, entry, extent }: &Match,
        content: &mut Content<'_>,
    ) -> Result<bool> {
        let (was, has_its_name) = (&entry.stat, key == name);
        let is_namesake = has_its_name || twins(name).any(|twin| twin == name_in(key));
        // Where files have no time of birth, a new one can get the id of one that was deleted.
        let has_its_id = stat.id == was.id && (stat.modified == was.modified || stat.len > was.len);
        match *extent {
            Extent::Unknown => return Ok(is_namesake),
            Extent::Upto(_) if !folder.format.layout().is_text() => return Ok(false),
            Extent::Cut(_) if !folder.format.layout().is_text() && stat.len != was.len => {
                return Ok(false);
            }
            Extent::Upto(len) if stat.id != was.id && alters_only_line(folder, content, len)? => {
                return Ok(false);
            }
            _ => {}
        }
        Ok(if has_its_id {
            true
        } else if has_its_name && self.may_be_removed(folder, entry) {
            // In the same folder, another id means another file. In a copy it means nothing.
            match entry.folder {
                None => stat.is_unchanged(was) || cleanup::was_left(folder, name, entry)?,
                id => id != folder.id && cleanup::was_left(folder, name, entry)?,
            }
        } else if has_its_name {
            // Where files are removed, a name is free again as soon as its file is committed.
            let is_another = stat.id != was.id && stat.modified != was.modified;
            !(folder.removes_input() && !entry.kept && is_another && *extent == Extent::All)
        } else {
            // Each line is one of the signs that the top of this file lists.
            is_namesake
                || stat.modified == was.modified && *extent == Extent::All
                || name.strip_suffix(name_in(key)).is_some_and(|above| above.ends_with('/'))
                || stat.id == was.id && self.missing.has_just_left(key)
                || self.rotated_into(name).any(|rotated| rotated == key)
                    && entry.folder.is_none_or(|id| Some(id) == folder.id)
                    && !matches!(*extent, Extent::Upto(len) if ends_inside_row(folder, content, len)?)
        })
    }

    /// Finds a file that was renamed by copying and deleting, as an object always is.
    fn identify_by_content(
        &self,
        folder: &Folder,
        stat: &Stat,
        fingerprint: Option<Fingerprint>,
        content: &mut Content<'_>,
        ledger: &Ledger,
    ) -> Result<Option<Match>> {
        if !self.missing.has_any_just_left() {
            return Ok(None);
        }
        let by_ends = |hash| Fingerprint::of_ends(stat.len, hash);
        let prints = fingerprint.into_iter().chain(hash_ends(content.file, stat.len)?.map(by_ends));
        let equal = prints.flat_map(|print| self.missing.find(&Clue::Content(print)));
        let is_small = content.len().is_some_and(|len| len <= RANGE_BYTES);
        // A file that has also grown can be found only by trying.
        let grown = self.missing.few_just_left().map(|key| (key, false));
        let keys = equal.map(|key| (key, true)).chain(grown);
        for (key, is_equal) in keys.filter(|(key, _)| self.missing.has_just_left(key)) {
            let Some(entry) = ledger.get::<Entry>(key)? else { continue };
            let Some(print) = entry.fingerprint() else { continue };
            if self.missing.find(&Clue::Content(print)).count() > 1
                || entry.folder.is_some_and(|id| Some(id) != folder.id)
                // A try may cost a pass over the file.
                || !is_equal && !entry.starts_like(content)?.unwrap_or(is_small)
            {
                continue;
            }
            let extent = match entry.extent_in(stat, content)? {
                Some(extent @ Extent::All) => extent,
                Some(extent @ Extent::Cut(_)) if is_equal => extent,
                Some(Extent::Upto(len))
                    if len >= TELLING_BYTES
                        && folder.format.layout().is_text()
                        && !ends_inside_row(folder, content, len)? =>
                {
                    Extent::Upto(len)
                }
                _ => continue,
            };
            warn_of_loss(
                "a file taken for another",
                format_args!(
                    "{} has the rows of {}, which has just gone, so they are not read again",
                    content.file.path.display(),
                    folder.path(name_in(key)).display()
                ),
            );
            return Ok(Some(Match { key: key.to_owned(), entry, extent }));
        }
        Ok(None)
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
