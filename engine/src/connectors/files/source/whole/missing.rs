//! The ledger's entries that are *missing*: their files are no longer under their names. A new file
//! may be one of them, and is compared with the few that a clue points to.

use std::collections::{BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use penstock_core::time::Timestamp;

use crate::connectors::files::input::Fingerprint;

/// No more files than this are given for one clue.
pub(super) const MAX_FOUND: usize = 16;

/// What an entry is found by.
#[derive(Hash)]
pub(super) enum Clue<'a> {
    Id(u64),
    Name(&'a str),
    /// What rotation leaves of the name.
    Stem(&'a str),
    Modified(Timestamp),
    Content(Fingerprint),
}

impl Clue<'_> {
    fn code(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        hasher.finish()
    }
}

#[derive(Default)]
pub(super) struct MissingFiles {
    /// Their keys, under the code of each of their clues.
    by_code: BTreeSet<(u64, Arc<str>)>,
    codes: HashMap<Arc<str>, Vec<u64>>,
    /// Those that were still there at the listing before the last.
    just_left: BTreeSet<String>,
}

impl MissingFiles {
    pub fn is_empty(&self) -> bool {
        self.codes.is_empty()
    }

    pub fn contains(&self, key: &str) -> bool {
        self.codes.contains_key(key)
    }

    pub fn insert(&mut self, key: &str, clues: &[Clue<'_>], has_just_left: bool) {
        self.remove(key);
        let (shared, codes) = (Arc::<str>::from(key), Vec::from_iter(clues.iter().map(Clue::code)));
        self.by_code.extend(codes.iter().map(|code| (*code, shared.clone())));
        self.codes.insert(shared, codes);
        self.just_left.extend(has_just_left.then(|| key.to_owned()));
    }

    pub fn remove(&mut self, key: &str) {
        if let Some((shared, codes)) = self.codes.remove_entry(key) {
            codes.into_iter().for_each(|code| _ = self.by_code.remove(&(code, shared.clone())));
        }
        self.just_left.remove(key);
    }

    pub fn find(&self, clue: &Clue<'_>) -> impl Iterator<Item = &str> + use<'_> {
        let code = clue.code();
        let from = self.by_code.range((code, Arc::default())..);
        from.take_while(move |(other, _)| *other == code).take(MAX_FOUND).map(|(_, key)| &**key)
    }

    pub fn begin_listing(&mut self) {
        self.just_left.clear();
    }

    pub fn has_just_left(&self, key: &str) -> bool {
        self.just_left.contains(key)
    }

    pub fn has_any_just_left(&self) -> bool {
        !self.just_left.is_empty()
    }

    /// Those that have just left, if they are few enough to try them all.
    pub fn few_just_left(&self) -> impl Iterator<Item = &str> {
        let count = if self.just_left.len() <= MAX_FOUND { MAX_FOUND } else { 0 };
        self.just_left.iter().take(count).map(String::as_str)
    }
}
