//! What each file of a layer holds, so that a process can leave out the files of other key groups.

use std::ops::Range;

use penstock_core::codec::{KEY_GROUPS, group_of};
use penstock_core::error::Result;
use penstock_core::state::sections;
use serde::{Deserialize, Serialize};

use super::share::{Share, overlap};

/// One item for each file.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Index(Vec<FileContents>);

#[derive(Serialize, Deserialize)]
struct FileContents {
    /// The first of them goes on from the file before, and the last into the next.
    tables: Vec<String>,
    /// The key group at which it takes over from the file before.
    from_group: usize,
}

impl Index {
    /// Notes the layer's next file.
    pub fn add(&mut self, file: &[u8]) -> Result<()> {
        let sections = sections(file)?;
        let first = sections.first().map(|section| section.first()).transpose()?.flatten();
        self.0.push(FileContents {
            tables: sections.iter().map(|section| section.table.to_owned()).collect(),
            from_group: first.filter(|_| !self.0.is_empty()).map_or(0, |it| group_of(it.hash())),
        });
        Ok(())
    }

    /// The numbers of the files that `share` needs. The files of a table cover all groups between
    /// them, so a share gets the table's expiry time even if it has no entry there.
    pub fn files_of(&self, share: &Share) -> Vec<u64> {
        let is_needed = |file: &usize| {
            let mut tables = self.0[*file].tables.iter().enumerate();
            tables.any(|(at, table)| overlap(&self.groups(*file, at), &share.groups_in(table)))
        };
        (0..self.0.len()).filter(is_needed).map(|file| file as u64).collect()
    }

    /// The groups that a file covers of the table at this place in it.
    fn groups(&self, file: usize, table: usize) -> Range<usize> {
        let FileContents { tables, from_group } = &self.0[file];
        let next = self.0.get(file + 1).filter(|_| table + 1 == tables.len());
        let start = if table == 0 { *from_group } else { 0 };
        start..next.map_or(KEY_GROUPS, |next| next.from_group + 1)
    }
}
