//! Warns of a field that none of the first rows has, if they have keys that no field names. A
//! misspelled key would otherwise read as missing values without a word.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;

use parking_lot::Mutex;

use super::object::keys_and_values;
use crate::format::names::loosely;
use crate::terminal::warn_of_loss;

const ROWS: usize = 100;

/// It warns when it is dropped.
pub(super) struct AbsentKeys {
    /// `None` for messages.
    file: Option<PathBuf>,
    /// The names that serde takes, [`loosely`].
    known: HashSet<String>,
    /// The fields that no row has had, by the same.
    absent: BTreeMap<String, String>,
    /// A key that no field names.
    stray: Option<String>,
    rows: usize,
}

impl AbsentKeys {
    pub fn new<'a>(
        file: Option<PathBuf>,
        known: &[&str],
        fields: impl Iterator<Item = &'a str>,
    ) -> Self {
        let known = known.iter().map(|name| loosely(name)).collect();
        let absent = fields.map(|name| (loosely(name), name.to_owned())).collect();
        Self { file, known, absent, stray: None, rows: 0 }
    }

    /// Looks at a row, and says whether that was the last that it needs.
    #[cold]
    pub fn see(&mut self, row: &str) -> bool {
        for (key, _) in keys_and_values(row).into_iter().flatten() {
            let name = loosely(&key);
            if self.absent.remove(&name).is_none() && !self.known.contains(&name) {
                self.stray.get_or_insert(key);
            }
        }
        self.rows += 1;
        self.absent.is_empty() || self.rows == ROWS
    }
}

impl Drop for AbsentKeys {
    fn drop(&mut self) {
        /// Each batch of messages has a decoder of its own, and only the first warns.
        static WARNED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
        let Some(stray) = self.stray.as_ref().filter(|_| !self.absent.is_empty()) else { return };
        let absent = Vec::from_iter(self.absent.values().map(String::as_str)).join("`, `");
        let place = match &self.file {
            Some(file) => file.display().to_string(),
            None if WARNED.lock().insert(absent.clone()) => "a stream of messages".to_owned(),
            None => return,
        };
        let stray = &stray[..stray.floor_char_boundary(200)];
        warn_of_loss(
            "a missing key",
            format_args!(
                "{place} has no column named `{absent}` in its first rows, and has keys that no \
                 field names, such as `{stray}`"
            ),
        );
    }
}
