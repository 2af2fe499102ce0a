//! Which file that has been read, if any, a file is.
//!
//! It must start with the content that was read. Content alone proves nothing, since two files may
//! be equal, so one of these must hold too:
//!
//! - It has that file's name, with or without `.gz` or `.zst`.
//! - That file has left its name, and this one has its id, its time, its name in a subfolder,
//!   or a name that rotation makes of its name.
//! - That file left just as this one came, and no other that has left had the same content.

use std::collections::HashSet;

use penstock_core::connector::Ledger;
use penstock_core::error::{Error, ErrorKind, Result};

use super::super::folder::Folder;
use super::cleanup;
use super::compare::{alters_only_line, ends_inside_row, longer_twin, report_if_restored};
use super::entry::{Entry, Extent};
use super::matcher::{Matcher, name_in};
use super::missing::Clue;
use crate::connectors::files::input::{Content, Fingerprint, hash_ends};
use crate::connectors::files::names::twins;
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

impl Matcher {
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
}
