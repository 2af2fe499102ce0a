//! Finds the few files that a file may be, however many there are.

use std::collections::{BTreeSet, HashMap};

/// No more names than this are given for one code.
pub(super) const MAX_FOUND: usize = 16;

/// Names, each under any number of hash codes.
#[derive(Default)]
pub(super) struct NameIndex {
    by_code: BTreeSet<(u64, String)>,
    codes: HashMap<String, Vec<u64>>,
}

impl NameIndex {
    pub fn is_empty(&self) -> bool {
        self.codes.is_empty()
    }

    pub fn contains(&self, name: &str) -> bool {
        self.codes.contains_key(name)
    }

    pub fn insert(&mut self, name: &str, codes: Vec<u64>) {
        self.remove(name);
        self.by_code.extend(codes.iter().map(|code| (*code, name.to_owned())));
        self.codes.insert(name.to_owned(), codes);
    }

    pub fn remove(&mut self, name: &str) {
        for code in self.codes.remove(name).into_iter().flatten() {
            self.by_code.remove(&(code, name.to_owned()));
        }
    }

    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        let dropped: Vec<_> = self.codes.keys().filter(|name| !keep(name)).cloned().collect();
        dropped.iter().for_each(|name| self.remove(name));
    }

    pub fn find(&self, code: u64) -> impl Iterator<Item = &str> {
        let from = self.by_code.range((code, String::new())..);
        from.take_while(move |(other, _)| *other == code).take(MAX_FOUND).map(|(_, name)| &**name)
    }
}
