//! Finds the files that are new or have changed.
//!
//! An *audit* lists the folder and looks at every file. A small folder gets nothing else. In a large
//! one, files that have been read seldom change, so they are audited only now and then. In between,
//! the system tells which names have changed, or where it cannot, the names alone are listed.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use penstock_core::connector::Ledger;
use penstock_core::error::Result;
use penstock_core::time::{Timestamp, secs};

use super::super::entry::Entry;
use super::super::table;
use super::{FilePlanner, Unread};
use crate::storage::Watch;

/// A folder of more files than this is large.
const MANY_FILES: usize = 1_000;

/// Audits are at least so far apart, and take at most one part in so many of the time.
const AUDIT_EVERY: Duration = secs(10);
const AUDIT_SHARE: u32 = 100;

impl FilePlanner {
    /// Queues the files that are to be read.
    pub(super) fn list(&mut self, ledger: &mut Ledger) -> Result<()> {
        (self.is_listing_stale, self.cleaner.has_left_behind) = (false, false);
        self.matcher.begin_listing(&self.folder, ledger)?;
        let is_due = self.frozen || self.next_audit.is_none_or(|time| Instant::now() >= time);
        let told = if is_due { None } else { self.changed_by_watch(ledger)? };
        let mut changed = told.map_or_else(|| self.changed_by_listing(is_due, ledger), Ok)?;
        let names = changed.iter().map(|file| &file.name);
        let names: HashSet<_> = names.filter(|name| self.waiting.contains_key(*name)).collect();
        self.waiting.retain(|name, _| names.contains(name));
        for file in &mut changed {
            file.is_rest |= self.matcher.may_be_renamed(&file.name, &file.stat);
        }
        self.queue(changed);
        Ok(())
    }

    /// `None` if there is no watch, or it does not tell enough.
    fn changed_by_watch(&mut self, ledger: &mut Ledger) -> Result<Option<Vec<Unread>>> {
        let Some(watch) = &mut self.watch else { return Ok(None) };
        let Some(told) = self.folder.listing.changes(watch)? else { return Ok(None) };
        let names: HashSet<_> = told.into_iter().chain(self.waiting.keys().cloned()).collect();
        let (there, gone): (Vec<_>, Vec<_>) =
            names.into_iter().partition(|name| self.folder.path(name).symlink_metadata().is_ok());
        for name in gone {
            self.matcher.note_unlisted(&self.folder, name, true, ledger)?;
        }
        let changed = self.changed(there, ledger, false)?;
        Ok((!self.has_unexplained_id(&changed)).then_some(changed))
    }

    fn changed_by_listing(
        &mut self,
        is_audit_due: bool,
        ledger: &mut Ledger,
    ) -> Result<Vec<Unread>> {
        let (started, was_watched) = (Instant::now(), self.watch.is_some());
        let names = self.names()?;
        self.matcher.note_listing(&self.folder, &names, ledger)?;
        let (is_first, is_small) = (self.next_audit.is_none(), names.len() <= MANY_FILES);
        let (at_rest, others): (Vec<_>, Vec<_>) = names.into_iter().partition(|name| {
            ledger.contains(name)
                && !self.matcher.is_missing(name)
                && !self.matcher.is_partly_read(name)
                && !self.waiting.contains_key(name)
        });
        let mut changed = self.changed(others, ledger, is_first)?;
        // A watch tells nothing of what came before this listing.
        let is_watched = was_watched || self.watch.is_some();
        if is_audit_due || is_small || is_watched || self.has_unexplained_id(&changed) {
            self.ids.clear();
            changed.append(&mut self.changed(at_rest, ledger, is_first)?);
            let pause = AUDIT_EVERY.max(started.elapsed() * AUDIT_SHARE);
            self.next_audit = Some(Instant::now() + pause);
        }
        Ok(changed)
    }

    /// Lists the folder. The first time that it is large, a run that goes on begins to watch it.
    fn names(&mut self) -> Result<Vec<String>> {
        let listing = &self.folder.listing;
        if self.watch.is_none() {
            let names = listing.names()?;
            if names.len() > MANY_FILES && !self.frozen && std::mem::take(&mut self.may_watch) {
                self.watch = Watch::new(listing.root());
            }
            if self.watch.is_none() {
                return Ok(names);
            }
        }
        let names = self.watch.as_mut().map(|watch| listing.watched_names(watch)).transpose()?;
        self.watch.take_if(|watch| watch.has_failed);
        Ok(names.unwrap_or_default())
    }

    /// Whether a file has the id of one that is not known to have left its name. Another may have
    /// taken that name, and only an audit finds the entry then.
    fn has_unexplained_id(&self, changed: &[Unread]) -> bool {
        let is_known = |file: &&Unread| !file.is_rest && self.ids.contains(&file.stat.id);
        changed.iter().filter(is_known).any(|file| !self.matcher.misses(file.stat.id))
    }

    /// Those of `names` that are not as they were read. The `first` listing is that of the run.
    fn changed(&mut self, names: Vec<String>, ledger: &Ledger, first: bool) -> Result<Vec<Unread>> {
        let mut changed = Vec::new();
        for name in names {
            let (stat, entry) = (self.folder.listing.stat(&name)?, ledger.get::<Entry>(&name)?);
            let Some(stat) = stat else {
                let path = self.folder.path(&name);
                // A pipe or the like is no file, but has not gone either.
                if !path.exists() {
                    table::check_absent(&self.folder, &name)?;
                    self.is_listing_stale |= !path.is_symlink();
                }
                entry.inspect(|entry| self.matcher.note_missing(&self.folder, &name, entry, true));
                continue;
            };
            let (mut bytes, mut is_rest) = (stat.len, false);
            if let Some(entry) = entry {
                self.ids.insert(entry.stat.id);
                if self.matcher.is_missing(&name) {
                    // It is back, or another file has its name.
                } else if stat == entry.stat && entry.partly.is_none() {
                    if first && self.folder.removes_input() {
                        // The run that read it ended before it could remove it.
                        self.cleaner.add(&self.folder, self.read.files, name, stat, false);
                    }
                    continue;
                } else if stat.id != entry.stat.id || stat.len < entry.stat.len {
                    self.matcher.note_missing(&self.folder, &name, &entry, true);
                } else if entry.partly.is_some() {
                    is_rest = true;
                } else {
                    (bytes, is_rest) = (bytes - entry.stat.len, true);
                }
            }
            // An empty file may be about to be written.
            if stat.len > 0 || self.folder.is_lookup() {
                changed.push(Unread {
                    name,
                    stat,
                    bytes,
                    size: bytes,
                    is_rest,
                    hold: Timestamp::MIN,
                });
            }
        }
        Ok(changed)
    }
}
