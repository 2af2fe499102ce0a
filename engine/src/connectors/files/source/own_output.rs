//! Keeps a source from reading the query's own output and checkpoint.
//!
//! The engine refuses a source whose folder *is* one of those. This deals with what only a listing
//! shows: such a folder below the source's, or a pattern that takes its files.

use std::path::{Path, PathBuf};

use penstock_core::error::{Result, refused};

use super::super::names::split_name;
use crate::storage::{disk, is_url};

#[derive(Default)]
pub(super) struct OwnOutput {
    /// The written folders below the source's folder, relative to it.
    nested: Vec<PathBuf>,
    /// The source's folder is one of them, or is inside one.
    is_shared: bool,
}

/// Whether a sink or a checkpoint would give a file this name.
fn is_written_by_a_query(name: &str) -> bool {
    let file = split_name(name).1;
    let widths = file.strip_prefix("part-").map(|rest| rest.split(['-', '.']).map(str::len));
    widths.is_some_and(|widths| widths.take(3).eq([8, 3, 8]))
        || matches!(
            name.split('/').next(),
            Some("metadata" | "lock" | "commits" | "state" | "outbox")
        )
}

impl OwnOutput {
    pub fn new(root: &Path, written: &[PathBuf]) -> Self {
        let spelling = |path: &Path| if is_url(path) { path.into() } else { disk::resolved(path) };
        let (root, mut own) = (spelling(root), Self::default());
        for folder in written.iter().map(|folder| spelling(folder)) {
            match root.starts_with(&folder) {
                true => own.is_shared = true,
                false => own.nested.extend(folder.strip_prefix(&root).map(Path::to_owned)),
            }
        }
        own
    }

    /// Leaves out the names in nested folders. In a shared one they cannot be told for sure from input.
    pub fn leave_out(&self, root: &Path, names: &mut Vec<String>) -> Result<()> {
        names.retain(|name| !self.nested.iter().any(|own| Path::new(name).starts_with(own)));
        match names.iter().find(|name| self.is_shared && is_written_by_a_query(name)) {
            Some(name) => Err(refused(format!(
                "{} is of the query's own output or checkpoint: give that another folder",
                root.join(name).display()
            ))),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_folders_are_left_out_and_a_shared_one_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let (root, part) = (folder.path(), "part-00000001-000-0a1b2c3d.json");
        let mut names = vec!["a".to_owned(), format!("out/{part}"), "outer/b".to_owned()];
        OwnOutput::new(root, &[root.join("./out")]).leave_out(root, &mut names).unwrap();
        assert_eq!(names, ["a", "outer/b"]);

        let shared = OwnOutput::new(root, &[root.to_owned()]);
        shared.leave_out(root, &mut names).unwrap();
        assert!(shared.leave_out(root, &mut vec![part.to_owned()]).is_err());
    }
}
