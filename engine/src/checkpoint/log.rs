//! The numbered commits, and the clean-up of what they no longer refer to.

use std::collections::HashSet;
use std::sync::Arc;

use penstock_core::error::{Error, ErrorKind, Result};

use super::frame::{self, corrupt};
use super::{Commit, Layer};
use crate::storage::Store;

const METADATA: &str = "metadata";

#[derive(Clone)]
pub(crate) struct Log {
    pub store: Arc<dyn Store>,
}

fn commit_path(epoch: u64) -> String {
    format!("commits/{epoch}")
}

impl Log {
    fn epochs(&self) -> Result<Vec<u64>> {
        Ok(self.store.list("commits")?.iter().filter_map(|name| name.parse().ok()).collect())
    }

    pub fn fenced(&self) -> Error {
        let location = self.store.location();
        Error::new(
            ErrorKind::Fenced,
            format!("another run has taken over the checkpoint {location}"),
        )
    }

    /// Old commits are deleted, so having written or read one does not show that it is the newest.
    fn confirm_newest(&self, epoch: u64) -> Result<()> {
        if self.epochs()?.into_iter().any(|other| other > epoch) {
            Err(self.fenced())
        } else {
            Ok(())
        }
    }

    /// The newest commit, or `None` for a fresh checkpoint. A damaged one is an error, because
    /// falling back to an older one would publish its successor's rows twice.
    pub fn newest(&self) -> Result<Option<Commit>> {
        let store = &*self.store;
        let has_metadata = frame::get(store, METADATA)?.is_some();
        let Some(epoch) = self.epochs()?.into_iter().max() else {
            let lost = || corrupt(store, "commits/N", "is missing: there is no commit at all");
            return if has_metadata { Err(lost()) } else { Ok(None) };
        };
        let path = commit_path(epoch);
        let body = frame::require(store, &path);
        self.confirm_newest(epoch)?;
        match serde_json::from_slice::<Commit>(&body?) {
            Ok(commit) if commit.epoch == epoch => Ok(Some(commit)),
            Ok(commit) => Err(corrupt(store, &path, format_args!("holds epoch {}", commit.epoch))),
            Err(error) => Err(corrupt(store, &path, format_args!("does not parse: {error}"))),
        }
    }

    /// Calls `read` with the newest commit, for a reader that has no lock. It tries again if a
    /// running query may have deleted what it needed.
    pub fn read<T>(&self, mut read: impl FnMut(&Commit) -> Result<T>) -> Result<T> {
        const TRIES: usize = 20;
        let mut attempt = || {
            let none = || format!("there is no checkpoint at {}", self.store.location());
            let newest = self.newest()?.ok_or_else(|| Error::new(ErrorKind::Query, none()))?;
            match read(&newest) {
                Err(error) if error.kind() == ErrorKind::Corrupt => {
                    self.confirm_newest(newest.epoch).and(Err(error))
                }
                outcome => outcome,
            }
        };
        let overtaken =
            |outcome: &Result<T>| outcome.as_ref().is_err_and(|e| e.kind() == ErrorKind::Fenced);
        (0..TRIES).map(|_| attempt()).find(|outcome| !overtaken(outcome)).unwrap_or_else(|| {
            let location = self.store.location();
            let message =
                format!("{location} changes too fast to be read: stop its query, or copy it");
            Err(Error::new(ErrorKind::Io, message))
        })
    }

    /// The commit point. After an error the commit may exist or not, and nothing may be deleted.
    pub fn commit(&self, commit: &Commit) -> Result<()> {
        let body =
            serde_json::to_vec(commit).map_err(|error| Error::wrap(ErrorKind::User, error))?;
        let (store, path) = (&*self.store, commit_path(commit.epoch));
        // A store that retries can collide with its own first try, which the run id gives away.
        if !frame::put_if_absent(store, &path, &[&body])? && frame::get(store, &path)? != Some(body)
        {
            return Err(self.fenced());
        }
        self.confirm_newest(commit.epoch)
    }

    /// Written after the first commit, so that a checkpoint that has it and no commit has lost one.
    pub fn ensure_metadata(&self, query_id: &str) -> Result<()> {
        if self.store.get(METADATA)?.is_some() {
            return Ok(());
        }
        let body = serde_json::json!({ "query_id": query_id }).to_string();
        frame::put(&*self.store, METADATA, &[body.as_bytes()])
    }

    /// Deletes what `before` needed and its confirmed successor `now` does not.
    pub fn retire(&self, before: &Commit, now: &Commit) -> Result<()> {
        self.store.delete(&commit_path(before.epoch))?;
        let unused = before.state.iter().filter(|layer| !now.state.contains(layer));
        unused.flat_map(Layer::paths).try_for_each(|path| self.store.delete(&path))
    }

    /// Deletes what earlier runs left behind, once `confirmed` is committed and all before it is
    /// published. Files of later epochs may be a newer run's, and stay.
    pub fn sweep(&self, confirmed: &Commit) -> Result<()> {
        let store = &*self.store;
        let commits = self.epochs()?.into_iter().filter(|epoch| *epoch < confirmed.epoch);
        let mut state = frame::staged_through(store, "state", confirmed.epoch)?;
        let used: HashSet<_> = confirmed.state.iter().flat_map(Layer::paths).collect();
        state.retain(|path| !used.contains(path));
        let outbox = frame::staged_through(store, "outbox", confirmed.epoch)?;
        commits.map(commit_path).chain(state).chain(outbox).try_for_each(|path| store.delete(&path))
    }
}
