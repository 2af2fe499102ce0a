//! An index of the ledger's entries whose files have left their names. It lets a new file be
//! compared with the few that it may be, however many have gone.

use std::collections::{BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};

use penstock_core::time::Timestamp;

use super::super::input::Fingerprint;

/// No more entries than this are tried for one clue.
const TRIED: usize = 16;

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
pub(super) struct Departed {
    by_clue: BTreeSet<(u64, String)>,
    clues: HashMap<String, Vec<u64>>,
    /// Those that were still there at the listing before the last.
    just_left: BTreeSet<String>,
}

impl Departed {
    pub fn is_empty(&self) -> bool {
        self.clues.is_empty()
    }

    pub fn contains(&self, key: &str) -> bool {
        self.clues.contains_key(key)
    }

    pub fn insert(&mut self, key: &str, clues: &[Clue<'_>], has_just_left: bool) {
        self.remove(key);
        let codes: Vec<_> = clues.iter().map(Clue::code).collect();
        self.by_clue.extend(codes.iter().map(|code| (*code, key.to_owned())));
        self.clues.insert(key.to_owned(), codes);
        self.just_left.extend(has_just_left.then(|| key.to_owned()));
    }

    pub fn remove(&mut self, key: &str) {
        for code in self.clues.remove(key).into_iter().flatten() {
            self.by_clue.remove(&(code, key.to_owned()));
        }
        self.just_left.remove(key);
    }

    pub fn find(&self, clue: &Clue<'_>) -> impl Iterator<Item = &str> + use<'_> {
        let code = clue.code();
        let from = self.by_clue.range((code, String::new())..);
        from.take_while(move |(other, _)| *other == code).take(TRIED).map(|(_, key)| &**key)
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
        let count = if self.just_left.len() <= TRIED { TRIED } else { 0 };
        self.just_left.iter().take(count).map(String::as_str)
    }
}
