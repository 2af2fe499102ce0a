//! Finds the few files that start as a file does, however many there are.

use std::collections::BTreeSet;

use twox_hash::XxHash3_64;

use super::super::folder::Folder;
use super::missing::MAX_FOUND;
use crate::format::Layout;
use crate::storage::Handle;

pub(super) const HEAD_BYTES: u64 = 4 << 10;

/// Hashes of all of a full `head`, which few files share, and of its first row, which even a
/// short copy has. Checkpoints hold them.
pub(super) fn of_head(folder: &Folder, head: &[u8]) -> Vec<u32> {
    let first_row = match folder.format.layout() {
        Layout::Text(text) => text.first_row_end(head, &folder.schema),
        Layout::Binary(_) => None,
    };
    let full = (head.len() as u64 == HEAD_BYTES).then_some(head.len());
    full.into_iter().chain(first_row).map(|len| XxHash3_64::oneshot(&head[..len]) as u32).collect()
}

/// Those of a file on a disk. One that cannot be read now has none, and is reported in its own turn.
pub(super) fn of_name(folder: &Folder, name: &str) -> Vec<u32> {
    let file = Handle::open(&folder.path(name)).ok().flatten();
    of_head(folder, &file.and_then(|file| file.read_at(0, HEAD_BYTES).ok()).unwrap_or_default())
}

/// Names, by their files' starts.
#[derive(Default)]
pub(super) struct StartIndex(BTreeSet<(u32, Box<str>)>);

impl StartIndex {
    pub fn insert(&mut self, name: &str, starts: &[u32]) {
        self.0.extend(starts.iter().map(|start| (*start, name.into())));
    }

    pub fn remove(&mut self, name: &str, starts: &[u32]) {
        starts.iter().for_each(|start| _ = self.0.remove(&(*start, name.into())));
    }

    pub fn find(&self, start: u32) -> impl Iterator<Item = &str> {
        let from = self.0.range((start, Box::default())..);
        from.take_while(move |(other, _)| *other == start).take(MAX_FOUND).map(|(_, name)| &**name)
    }
}
