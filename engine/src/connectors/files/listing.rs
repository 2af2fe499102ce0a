//! Which files a source's path means, and in what order.

use std::cmp::Ordering;
use std::fs;
use std::io::ErrorKind as IoKind;
use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};
use penstock_core::error::{Context, Error, ErrorKind, Result};

pub(super) struct Listing {
    /// The folder that names are relative to.
    pub root: PathBuf,
    pattern: GlobMatcher,
    /// How many folders deep the pattern can match.
    depth: usize,
    /// The user has named the one file, so it is read whatever its name looks like.
    single: bool,
}

fn is_unfinished(name: &str) -> bool {
    name.starts_with(['.', '_'])
        || [".tmp", ".part", ".crdownload", "~"].iter().any(|end| name.ends_with(end))
}

impl Listing {
    pub fn new(path: &Path, glob: Option<&str>) -> Result<Self> {
        let is_pattern = |part: &std::path::Component<'_>| {
            part.as_os_str().to_string_lossy().contains(['*', '?', '[', '{'])
        };
        let plain: PathBuf = path.components().take_while(|part| !is_pattern(part)).collect();
        let single = glob.is_none() && path.exists() && !path.is_dir();
        let (root, pattern) = match (glob, path.strip_prefix(&plain)) {
            (Some(glob), _) => (path, glob.to_owned()),
            _ if single => {
                let name = path.file_name().unwrap_or_default().to_string_lossy();
                (path.parent().unwrap_or(path), globset::escape(&name))
            }
            (_, Ok(rest)) if !path.exists() && plain != path => {
                (&*plain, rest.to_string_lossy().into_owned())
            }
            _ => (path, "*".to_owned()),
        };
        let root = if root.as_os_str().is_empty() { Path::new(".") } else { root };
        fs::read_dir(root).context(|| format!("cannot read {}", root.display()))?;
        let depth = if pattern.contains("**") { 32 } else { pattern.matches('/').count() };
        let glob = GlobBuilder::new(&pattern).literal_separator(true).build();
        let pattern = glob.map_err(|error| Error::wrap(ErrorKind::Query, error))?.compile_matcher();
        Ok(Self { root: root.to_owned(), pattern, depth, single })
    }

    /// The names and sizes of the files that are `wanted`, in natural order. An empty file is left
    /// out, since it may be about to be written.
    pub fn list(&self, wanted: &dyn Fn(&str) -> bool) -> Result<Vec<(String, u64)>> {
        let mut files = Vec::new();
        self.walk("", self.depth, wanted, &mut files)?;
        files.sort_by(|a, b| natural(&a.0, &b.0));
        Ok(files)
    }

    fn walk(
        &self,
        prefix: &str,
        depth: usize,
        wanted: &dyn Fn(&str) -> bool,
        files: &mut Vec<(String, u64)>,
    ) -> Result<()> {
        let folder = self.root.join(prefix);
        let failed = || format!("cannot list {}", folder.display());
        for entry in fs::read_dir(&folder).context(failed)? {
            let entry = entry.context(failed)?;
            let name = entry.file_name();
            let relative = format!("{prefix}{}", name.to_string_lossy());
            let matches = self.pattern.is_match(&relative) && wanted(&relative);
            if !matches && depth == 0 || !self.single && is_unfinished(&name.to_string_lossy()) {
                continue;
            }
            if name.to_str().is_none() {
                let message =
                    format!("the name of {} is not UTF-8: rename it", entry.path().display());
                return Err(Error::new(ErrorKind::Data, message));
            }
            match fs::metadata(entry.path()) {
                Ok(found) if found.is_dir() && depth > 0 => {
                    self.walk(&format!("{relative}/"), depth - 1, wanted, files)?
                }
                Ok(found) if found.is_file() && matches && found.len() > 0 => {
                    files.push((relative, found.len()))
                }
                Err(error) if error.kind() != IoKind::NotFound => {
                    return Err(error)
                        .context(|| format!("cannot read {}", entry.path().display()));
                }
                _ => {}
            }
        }
        Ok(())
    }
}

/// Compares runs of digits by their value, and the rest by bytes.
fn natural(a: &str, b: &str) -> Ordering {
    fn parts(name: &str) -> impl Iterator<Item = (u8, usize, &[u8])> {
        name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit()).map(|part| {
            let digits = &part[part.iter().take_while(|byte| **byte == b'0').count()..];
            if part[0].is_ascii_digit() {
                (b'0', digits.len(), digits)
            } else {
                (part[0], 0, &[][..])
            }
        })
    }
    parts(a).cmp(parts(b)).then_with(|| a.cmp(b))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_in_names_sort_by_value() {
        let sorted =
            ["a-02.csv", "a-2.csv", "a-9.csv", "a-10-1.csv", "a-10.csv", "a-x.csv", "b-1.csv"];
        let mut names = sorted;
        names.reverse();
        names.sort_by(|a, b| natural(a, b));
        assert_eq!(names, sorted);
    }
}
