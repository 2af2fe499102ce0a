//! Which files a source's path means, and in what order.

use std::cmp::Ordering;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use globset::{GlobBuilder, GlobMatcher};
use penstock_core::error::{Error, ErrorKind, Result};

use super::super::fs::{self, Handle, Stat};
use super::super::options::SourceOptions;
use super::super::remote::Bucket;
use super::super::remote::Remote;
use super::aside;
use super::keys::Keys;
use super::own::OwnFolders;

pub(super) struct Listing {
    /// The folder that names are relative to.
    pub root: PathBuf,
    /// The user has asked for some of the folder's files, and not for whatever it holds.
    pub is_selective: bool,
    pattern: GlobMatcher,
    /// How many folders deep the pattern can match, unless it is any number.
    depth: Option<usize>,
    /// The user has named the one file, so it is read whatever its name looks like.
    single: Option<String>,
    /// The archive, where it is inside the root.
    left_out: Option<PathBuf>,
    own: OwnFolders,
    /// `None` on a disk.
    keys: Option<Keys>,
}

/// What a path turns out to mean. The fields are those of [`Listing`].
pub(super) struct Parts {
    pub root: PathBuf,
    pub pattern: String,
    pub single: Option<String>,
    pub left_out: Option<PathBuf>,
}

pub(super) fn is_pattern(part: &Component<'_>) -> bool {
    part.as_os_str().to_string_lossy().contains(['*', '?', '[', '{'])
}

fn is_unfinished(name: &str) -> bool {
    const ENDS: [&str; 8] =
        [".tmp", ".temp", ".part", ".partial", ".filepart", ".crdownload", "._COPYING_", "~"];
    // Office puts a lock file `~$name` beside a file that it has open.
    name.starts_with(['.', '_'])
        || name.starts_with("~$")
        || ENDS.iter().any(|end| name.ends_with(end))
}

/// How soon to list again. Watching a large folder takes at most half a percent of a core, unless
/// a listing takes over 25 ms.
pub(super) fn pause_after(listing_took: Duration) -> Duration {
    (listing_took * 200).clamp(Duration::from_millis(100), Duration::from_secs(5))
}

impl Parts {
    fn on_disk(path: &Path, options: &SourceOptions, awaited: bool) -> Result<Self> {
        let glob = options.glob.as_deref();
        // A folder that exists is no pattern, whatever its name.
        let folder = path.ancestors().find(|folder| fs::is_folder(folder)).unwrap_or(Path::new(""));
        let rest = path.strip_prefix(folder).unwrap_or(path);
        let has_pattern = rest.components().any(|part| is_pattern(&part));
        let single = glob.is_none()
            && folder != path
            && (fs::stat(path)?.is_some() || awaited && !has_pattern && path.extension().is_some());
        let single = single.then(|| path.file_name().unwrap_or_default().to_string_lossy().into());
        let (root, pattern) = match glob {
            Some(glob) => (path, glob.to_owned()),
            None if single.is_some() => (fs::folder_of(path), "*".to_owned()),
            None if has_pattern => (folder, rest.to_string_lossy().into_owned()),
            None => (path, "*".to_owned()),
        };
        let root = if root.as_os_str().is_empty() { Path::new(".") } else { root };
        let whole_root = fs::canonical(root)?;
        let left_out = match &options.archive_to {
            Some(archive) => {
                fs::create_folder(archive)?;
                fs::canonical(archive)?.strip_prefix(whole_root).ok().map(Path::to_owned)
            }
            None => None,
        };
        Ok(Self { root: root.to_owned(), pattern, single, left_out })
    }
}

impl Listing {
    /// `written` are the folders of the query's outputs and its checkpoint.
    pub fn new(
        path: &Path,
        options: &SourceOptions,
        remote: &Remote,
        written: &[PathBuf],
    ) -> Result<Self> {
        // These sources expect their one file to come and go.
        let awaited = options.tail || options.takes_away();
        let keys = Keys::of(path, options, remote)?;
        let Parts { root, mut pattern, single, left_out } = match &keys {
            Some(keys) => keys.parts(path, options, awaited)?,
            None => Parts::on_disk(path, options, awaited)?,
        };
        let is_selective = single.is_some() || options.glob.is_some() || root != path;
        if options.recursive {
            pattern.insert_str(0, "**/");
        }
        if left_out.as_deref() == Some(Path::new("")) {
            let message = "`archive_to` names the folder that is being read: choose another";
            return Err(Error::new(ErrorKind::Query, message));
        }
        let depth = (!pattern.contains("**")).then(|| pattern.matches('/').count());
        let glob = GlobBuilder::new(&pattern).literal_separator(true).build();
        let pattern = glob.map_err(|error| Error::wrap(ErrorKind::Query, error))?.compile_matcher();
        let own = OwnFolders::new(&root, written);
        Ok(Self { root, is_selective, pattern, depth, single, left_out, own, keys })
    }

    pub fn bucket(&self) -> Option<&Bucket> {
        self.keys.as_ref().map(|keys| &keys.bucket)
    }

    /// `None` unless the name is that of a file. In a bucket, the last listing may answer.
    pub fn stat(&self, name: &str) -> Result<Option<Stat>> {
        let Some(keys) = &self.keys else { return fs::stat(&self.root.join(name)) };
        match keys.as_listed(name) {
            None => self.open(name)?.map(|file| file.stat()).transpose(),
            listed => Ok(listed),
        }
    }

    pub fn open(&self, name: &str) -> Result<Option<Handle>> {
        let path = self.root.join(name);
        let Some(bucket) = self.bucket() else { return Handle::open(&path) };
        let object = bucket.objects.head(&path)?;
        Ok(object.map(|object| Handle::of_object(bucket.clone(), &path, object)))
    }

    /// The names that match, in no order. Not all need be ordinary files.
    pub fn names(&self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        match (&self.single, &self.keys) {
            (Some(name), keys) => {
                let set_aside = keys.is_none().then(|| aside::name_of(name));
                for name in set_aside.into_iter().chain([name.clone()]) {
                    names.extend(self.stat(&name)?.map(|_| name));
                }
            }
            (None, Some(keys)) => {
                names = keys.list(&self.root, self.depth != Some(0), |key| self.wants_key(key))?;
            }
            (None, None) => self.walk("", self.depth, &mut names)?,
        }
        self.own.leave_out(&self.root, &mut names)?;
        Ok(names)
    }

    /// Whether a file of this name would be listed.
    pub fn wants(&self, name: &str) -> bool {
        self.single.as_ref().map_or_else(|| self.wants_key(name), |single| single == name)
    }

    /// Whether a walk would come to this path, and take it.
    fn wants_key(&self, key: &str) -> bool {
        let mut parts = key.rsplit('/');
        parts.next().is_some_and(|name| !is_unfinished(name))
            && parts.all(|folder| folder.contains('=') || !is_unfinished(folder))
            && !self.left_out.as_ref().is_some_and(|archive| Path::new(key).starts_with(archive))
            && self.pattern.is_match(key)
    }

    fn walk(&self, prefix: &str, depth: Option<usize>, names: &mut Vec<String>) -> Result<()> {
        let folder = self.root.join(prefix);
        let entries = fs::list(&folder)?;
        if entries.is_none() && prefix.is_empty() {
            let message = format!("{}: there is no such folder", fs::cannot("list", &folder));
            return Err(Error::new(ErrorKind::Io, message));
        }
        for entry in entries.into_iter().flatten() {
            let name = entry.name.to_string_lossy();
            let relative = format!("{prefix}{name}");
            if entry.is_folder && name == aside::FOLDER {
                for file in fs::list(&folder.join(aside::FOLDER))?.into_iter().flatten() {
                    let former = format!("{prefix}{}", file.name.to_string_lossy());
                    names.extend(self.pattern.is_match(&former).then(|| aside::name_of(&former)));
                }
                continue;
            }
            let wanted = match entry.is_folder {
                false => !is_unfinished(&name) && self.pattern.is_match(&relative),
                // A link may lead in a circle, and a partition's value may look like anything.
                true => {
                    depth.map_or(!entry.is_link, |depth| depth > 0)
                        && (name.contains('=') || !is_unfinished(&name))
                        && self.left_out.as_deref() != Some(Path::new(&relative))
                }
            };
            if wanted && entry.name.to_str().is_none() {
                let path = folder.join(&entry.name);
                let message = format!("the name of {} is not UTF-8: rename it", path.display());
                return Err(Error::new(ErrorKind::Data, message));
            } else if wanted && entry.is_folder {
                self.walk(&format!("{relative}/"), depth.map(|depth| depth - 1), names)?;
            } else if wanted {
                names.push(relative);
            }
        }
        Ok(())
    }
}

/// Compares runs of digits by their value, and the rest by bytes.
pub(in super::super) fn natural(a: &str, b: &str) -> Ordering {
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
