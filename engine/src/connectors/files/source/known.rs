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
//! number after it. An entry goes when the source itself has taken its file away, or when listings
//! that did show other files have lacked it for `forget_after`. So a disk that is away for a while
//! costs nothing.

use std::collections::{HashMap, HashSet};

use penstock_core::connector::Ledger;
use penstock_core::error::{Error, ErrorKind, Result};
use penstock_core::time::Timestamp;

use super::super::fs::{Stat, cannot};
use super::super::input::{Content, Fingerprint, Method, is_rotation_of, mark, rotation_stem};
use super::departed::{Clue, Departed};
use super::resemblance::{
    alters_only_line, ends_inside_row, longer_twin, report_if_restored, twins,
};
use super::seen::{Extent, Seen};
use super::{Folder, tidy};
use crate::format::RANGE_BYTES;
use crate::terminal::warn_of_loss;

/// Many files start with the same few bytes, so a shorter start is no sign of a renaming.
const TELLING_BYTES: u64 = 32;

/// The entry that a file goes on from.
pub(super) struct Match {
    key: String,
    pub seen: Seen,
    pub extent: Extent,
}

impl Match {
    pub fn is_renaming(&self, name: &str, stat: &Stat) -> bool {
        self.key != name && self.seen.stat.id == stat.id
    }

    /// A file that was hashed by samples may have been edited between them, and not just touched.
    fn report_if_unsure(&self, folder: &Folder, name: &str, stat: &Stat) {
        let Self { key, seen, extent } = self;
        if (&**key, *extent) == (name, Extent::All)
            && stat.modified != seen.stat.modified
            && seen.folder.is_some_and(|id| Some(id) == folder.id)
            && seen.fingerprint().is_some_and(|print| print.has_gaps())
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

pub(super) struct Known {
    /// A copy of the ledger's `missing_since`, from the first listing on.
    missing: HashMap<String, Timestamp>,
    departed: Departed,
    is_loaded: bool,
    /// Entries up to this number are of earlier runs.
    inherited: u64,
    /// The ledger has a change that a later run might not work out again.
    pub needs_commit: bool,
}

fn name_in(key: &str) -> &str {
    key.split('\0').next().unwrap_or(key)
}

impl Known {
    pub fn new(inherited: u64) -> Self {
        let (missing, departed) = Default::default();
        Self { missing, departed, is_loaded: false, inherited, needs_commit: false }
    }

    pub fn has_departed(&self, key: &str) -> bool {
        self.departed.contains(key)
    }

    /// Whether a file is likely to be one that has left its name, before a look at its content.
    pub fn may_be_renamed(&self, name: &str, stat: &Stat) -> bool {
        !self.departed.is_empty()
            && (self.departed.find(&Clue::Id(stat.id)).next().is_some()
                || self.rotated_into(name).any(|key| self.departed.has_just_left(key)))
    }

    /// The entries that have left a name which rotation may have turned into `name`. A name such
    /// as `a-2.csv` is common enough to count only just as `a.csv` goes.
    fn rotated_into<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        let stems = name.match_indices(['.', '-', '_']).map(|(end, _)| &name[..end]);
        stems.flat_map(|stem| self.departed.find(&Clue::Stem(stem))).filter(move |key| {
            is_rotation_of(name, name_in(key))
                && (name.starts_with(name_in(key)) || self.departed.has_just_left(key))
        })
    }

    /// The ledger hears that a file was taken away only with the next commit, which a run that
    /// has read everything never makes.
    fn may_be_taken_away(&self, folder: &Folder, seen: &Seen) -> bool {
        folder.tidies() && !seen.kept && seen.number <= self.inherited
    }

    /// Takes note that an entry's file no longer has its name.
    pub fn note_departure(&mut self, folder: &Folder, key: &str, seen: &Seen, is_news: bool) {
        let mut clues = vec![Clue::Id(seen.stat.id)];
        // What comes after the source has taken a file away is a new delivery, however like it.
        let is_sought = !self.may_be_taken_away(folder, seen);
        if is_sought {
            let name = name_in(key);
            clues.extend([Clue::Name(name), Clue::Stem(rotation_stem(name))]);
            clues.push(Clue::Modified(seen.stat.modified));
            clues.extend(
                seen.content.into_iter().chain(seen.mark_as_fingerprint()).map(Clue::Content),
            );
        }
        self.departed.insert(key, &clues, is_news && is_sought);
    }

    pub fn note_listing(
        &mut self,
        folder: &Folder,
        names: &[String],
        ledger: &mut Ledger,
    ) -> Result<()> {
        self.departed.begin_listing();
        if !std::mem::replace(&mut self.is_loaded, true) {
            for key in ledger.keys() {
                if let Some(seen @ Seen { missing_since: Some(since), .. }) = ledger.get(key)? {
                    self.missing.insert(key.to_owned(), since);
                    self.note_departure(folder, key, &seen, false);
                }
            }
        }
        let (now, listed) =
            (folder.cx.now(), HashSet::<&str>::from_iter(names.iter().map(|n| &**n)));
        // A disk that is not mounted looks like an empty folder, so that starts no clock.
        let is_news = |key: &&str| match self.missing.get(*key) {
            _ if names.is_empty() => !self.departed.contains(key),
            Some(since) => now.since(*since) >= folder.forget_after(),
            None => true,
        };
        let absent = ledger.keys().filter(|key| !listed.contains(key)).filter(is_news);
        for key in absent.map(str::to_owned).collect::<Vec<_>>() {
            if self.missing.contains_key(&key) {
                self.forget(&key, ledger);
                continue;
            }
            // A file that only the pattern leaves out today must not be read again tomorrow.
            if folder.listing.stat(&key)?.is_none()
                && let Some(seen) = ledger.get::<Seen>(&key)?
            {
                self.note_departure(folder, &key, &seen, !self.departed.contains(&key));
                if !names.is_empty() {
                    ledger.insert(&key, &Seen { missing_since: Some(now), ..seen })?;
                    self.missing.insert(key, now);
                }
            }
        }
        Ok(())
    }

    pub fn forget(&mut self, key: &str, ledger: &mut Ledger) {
        ledger.remove(key);
        self.missing.remove(key);
        self.departed.remove(key);
    }

    /// The entry that accounts for the most of the file. `own` is the fingerprint of all of it.
    pub fn identify(
        &self,
        folder: &Folder,
        (name, stat): (&str, &Stat),
        own: Option<Fingerprint>,
        content: &mut Content<'_>,
        ledger: &Ledger,
    ) -> Result<Option<Match>> {
        let mut best: Option<Match> = None;
        let candidates = self.candidates(name, stat, ledger);
        let has_candidates = !candidates.is_empty();
        for key in candidates {
            let Some(seen) = ledger.get::<Seen>(&key)? else { continue };
            let Some(extent) = seen.extent_in(stat, content)? else { continue };
            // The bracket that closes an array lies beyond its fingerprint.
            let is_equal = own.is_some() && own == seen.content && content.len().is_some();
            let extent = if is_equal { Extent::All } else { extent };
            let found = Match { key, seen, extent };
            if best.as_ref().is_none_or(|best| extent > best.extent)
                && self.is_credible(folder, (name, stat), &found, content)?
            {
                best = Some(found);
            }
        }
        if best.as_ref().is_none_or(|best| best.extent != Extent::All)
            && has_candidates
            && let Some(whole) = own
            && let Some((key, seen)) = longer_twin(folder, name, whole, ledger)?
        {
            return Ok(Some(Match {
                key,
                seen: Seen { content: own, ..seen },
                extent: Extent::All,
            }));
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
                let found = self.identify_by_content(folder, stat, own, content, ledger)?;
                if found.is_none()
                    && own.is_some()
                    && let Some(seen) = ledger.get::<Seen>(name)?
                {
                    report_if_restored(folder, stat, content, &seen)?;
                }
                Ok(found)
            }
        }
    }

    fn candidates(&self, name: &str, stat: &Stat, ledger: &Ledger) -> Vec<String> {
        let departed = |clue: Clue<'_>| self.departed.find(&clue).map(str::to_owned);
        let mut keys: Vec<_> = departed(Clue::Id(stat.id)).collect();
        keys.push(name.to_owned());
        for twin in twins(name) {
            keys.extend(departed(Clue::Name(&twin)));
            keys.extend((ledger.contains(&twin) && !self.departed.contains(&twin)).then_some(twin));
        }
        for (slash, _) in name.match_indices('/') {
            keys.extend(departed(Clue::Name(&name[slash + 1..])));
        }
        keys.extend(departed(Clue::Modified(stat.modified)));
        if !self.departed.is_empty() {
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
        (name, stat): (&str, &Stat),
        Match { key, seen, extent }: &Match,
        content: &mut Content<'_>,
    ) -> Result<bool> {
        let (was, has_its_name) = (&seen.stat, key == name);
        let is_namesake = has_its_name || twins(name).any(|twin| twin == name_in(key));
        // Where files have no time of birth, a new one can get the id of one that was deleted.
        let has_its_id = stat.id == was.id && (stat.modified == was.modified || stat.len > was.len);
        match *extent {
            Extent::Unknown => return Ok(is_namesake),
            Extent::Upto(_) if !folder.format.layout().is_text() => return Ok(false),
            Extent::Upto(len) if stat.id != was.id && alters_only_line(content, len)? => {
                return Ok(false);
            }
            _ => {}
        }
        Ok(if has_its_id {
            true
        } else if has_its_name && self.may_be_taken_away(folder, seen) {
            // In the same folder, another id means another delivery. In a copy it means nothing.
            match seen.folder {
                None => stat.is_unchanged(was) || tidy::was_left(folder, name, seen)?,
                id => id != folder.id && tidy::was_left(folder, name, seen)?,
            }
        } else if has_its_name {
            // Where files are taken away, a name is free again as soon as its file is committed.
            let is_another = stat.id != was.id && stat.modified != was.modified;
            !(folder.tidies() && !seen.kept && is_another && *extent == Extent::All)
        } else {
            is_namesake
                || stat.modified == was.modified && *extent == Extent::All
                || name.strip_suffix(name_in(key)).is_some_and(|above| above.ends_with('/'))
                || stat.id == was.id && self.departed.has_just_left(key)
                || self.rotated_into(name).any(|rotated| rotated == key)
                    && seen.folder.is_none_or(|id| Some(id) == folder.id)
                    && !matches!(*extent, Extent::Upto(len) if ends_inside_row(content, len)?)
        })
    }

    /// Finds a file that was renamed by copying and deleting, as an object always is.
    fn identify_by_content(
        &self,
        folder: &Folder,
        stat: &Stat,
        own: Option<Fingerprint>,
        content: &mut Content<'_>,
        ledger: &Ledger,
    ) -> Result<Option<Match>> {
        if !self.departed.has_any_just_left() {
            return Ok(None);
        }
        let by_mark = |hash| Fingerprint { method: Method::Ends, len: stat.len, hash };
        let prints = own.into_iter().chain(mark(content.file, stat.len)?.map(by_mark));
        let equal = prints.flat_map(|print| self.departed.find(&Clue::Content(print)));
        let is_small = content.len().is_some_and(|len| len <= RANGE_BYTES);
        // A file that has also grown can be found only by trying.
        let grown = self.departed.few_just_left().map(|key| (key, false));
        let keys = equal.map(|key| (key, true)).chain(grown);
        for (key, is_equal) in keys.filter(|(key, _)| self.departed.has_just_left(key)) {
            let Some(seen) = ledger.get::<Seen>(key)? else { continue };
            let Some(print) = seen.fingerprint() else { continue };
            if self.departed.find(&Clue::Content(print)).count() > 1
                || seen.folder.is_some_and(|id| Some(id) != folder.id)
                // A try may cost a pass over the file.
                || !is_equal && !seen.starts_like(content)?.unwrap_or(is_small)
            {
                continue;
            }
            let extent = match seen.extent_in(stat, content)? {
                Some(Extent::All) => Extent::All,
                Some(Extent::Upto(len))
                    if len >= TELLING_BYTES
                        && folder.format.layout().is_text()
                        && !ends_inside_row(content, len)? =>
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
            return Ok(Some(Match { key: key.to_owned(), seen, extent }));
        }
        Ok(None)
    }

    /// Records `seen` under `name`, in place of the entry that it goes on from.
    pub fn record(
        &mut self,
        folder: &Folder,
        name: &str,
        seen: &Seen,
        from: Option<&Match>,
        ledger: &mut Ledger,
    ) -> Result<()> {
        let from = from.map(|found| &*found.key);
        self.needs_commit |= from != Some(name) || self.missing.contains_key(name);
        // The file that had the name may yet turn up under another.
        if from != Some(name)
            && let Some(mut former) = ledger.get::<Seen>(name)?
        {
            let key = format!("{name}\0{}", former.number);
            let since = *former.missing_since.get_or_insert(folder.cx.now());
            let is_news = self.departed.has_just_left(name) || !self.departed.contains(name);
            self.note_departure(folder, &key, &former, is_news);
            ledger.insert(&key, &former)?;
            self.missing.insert(key, since);
        }
        // A plain file that is still beside its compressed twin keeps its entry.
        if let Some(key) = from.filter(|key| self.departed.contains(key)) {
            self.forget(key, ledger);
        }
        self.missing.remove(name);
        self.departed.remove(name);
        ledger.insert(name, seen)
    }
}
