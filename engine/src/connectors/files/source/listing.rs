//! The files that a source reads, by their names within its folder.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use globset::{GlobBuilder, GlobMatcher};
use parking_lot::Mutex;
use penstock_core::error::{Error, ErrorKind, Result, refused};

use super::super::names::split_name;
use super::super::options::SourceOptions;
use super::leaving;
use super::manifest::{self, Manifest};
use super::own_output::OwnOutput;
use super::selection::Selection;
use crate::connectors::remote::Remote;
use crate::storage::{Bucket, Disk, Handle, Kind, Stat, Volume, Watch, cannot, is_url};

pub(super) struct Listing {
    selection: Selection,
    pattern: GlobMatcher,
    /// How many folders deep the pattern can match, unless it is any number.
    depth: Option<usize>,
    own_output: OwnOutput,
    /// It is set once a Spark stream is seen to write the folder.
    manifest: OnceLock<Manifest>,
    /// The user has asked for some of the folder's files, and not for whatever it holds.
    pub is_selective: bool,
    volume: Arc<dyn Volume>,
    /// The volume again, if it is no disk.
    pub bucket: Option<Arc<dyn Bucket>>,
    /// What a bucket's last listing said, which saves a request for each file.
    listed: Mutex<HashMap<String, Stat>>,
}

/// Whether programs give such a name to what is hidden or still being written.
fn is_unfinished(name: &str) -> bool {
    const ENDS: [&str; 8] =
        [".tmp", ".temp", ".part", ".partial", ".filepart", ".crdownload", "._COPYING_", "~"];
    // Office puts a lock file `~$name` beside a file that it has open.
    name.starts_with(['.', '_'])
        || name.starts_with("~$")
        || ENDS.iter().any(|end| name.ends_with(end))
}

impl Listing {
    /// `written` are the folders of the query's outputs and its checkpoint.
    pub fn new(
        path: &Path,
        options: &SourceOptions,
        remote: &Remote,
        written: &[PathBuf],
    ) -> Result<Self> {
        if options.archive_to.as_deref().is_some_and(|it| is_url(it) != is_url(path)) {
            return Err(refused("the path and `archive_to` must both be in S3, or both on a disk"));
        } else if is_url(path) && options.tail {
            return Err(refused(
                "`tail` cannot follow files in S3, where an object never grows: leave it out, and \
                 each new object is read",
            ));
        }
        let bucket = remote.bucket(path)?;
        let (selection, volume): (_, Arc<dyn Volume>) = match &bucket {
            Some(bucket) => (Selection::in_bucket(path, options, &**bucket)?, bucket.clone()),
            None => (Selection::on_disk(path, options)?, Arc::new(Disk::default())),
        };
        let Selection { root, pattern, single, archive } = &selection;
        if archive.as_deref() == Some(Path::new("")) {
            return Err(refused(
                "`archive_to` names the folder that is being read: choose another",
            ));
        }
        let pattern = format!("{}{pattern}", if options.recursive { "**/" } else { "" });
        let glob = GlobBuilder::new(&pattern).literal_separator(true).build();
        let manifest = if single.is_some() { None } else { Manifest::find(&*volume, root)? };
        Ok(Self {
            manifest: manifest.map_or_else(OnceLock::new, OnceLock::from),
            depth: (!pattern.contains("**")).then(|| pattern.matches('/').count()),
            pattern: glob.map_err(|error| Error::wrap(ErrorKind::Query, error))?.compile_matcher(),
            own_output: OwnOutput::new(root, written),
            is_selective: single.is_some() || options.glob.is_some() || *root != path,
            selection,
            volume,
            bucket,
            listed: Mutex::default(),
        })
    }

    pub fn root(&self) -> &Path {
        &self.selection.root
    }

    pub fn is_on_disk(&self) -> bool {
        self.bucket.is_none()
    }

    /// `None` unless the name is that of a file. In a bucket, the last listing may answer.
    pub fn stat(&self, name: &str) -> Result<Option<Stat>> {
        let listed = self.listed.lock().get(name).copied();
        if listed.is_some() { Ok(listed) } else { self.volume.stat(&self.root().join(name)) }
    }

    pub fn open(&self, name: &str) -> Result<Option<Handle>> {
        self.volume.open(&self.root().join(name))
    }

    /// The names that match, in no order. Not all need be ordinary files.
    pub fn names(&self) -> Result<Vec<String>> {
        self.names_by(&|name, kind| self.wants(name, kind))
    }

    /// The same, and `watch` is set to tell what changes from here on.
    pub fn watched_names(&self, watch: &mut Watch) -> Result<Vec<String>> {
        watch.restart();
        let watch = RefCell::new(watch);
        self.names_by(&|name, kind| {
            let is_wanted = self.wants(name, kind);
            if is_wanted && kind != Kind::File {
                watch.borrow_mut().add(format!("{name}/"));
            }
            is_wanted
        })
    }

    /// The matching names that have come, gone or changed, or `None` if only a listing can tell.
    pub fn changes(&self, watch: &mut Watch) -> Result<Option<Vec<String>>> {
        let (Some(changes), mut names) = (watch.changes(), Vec::new()) else { return Ok(None) };
        // A file counts from its commit on, which the watch does not tell.
        if self.manifest.get().is_some() {
            return Ok(None);
        }
        for change in changes {
            if change.is_folder && self.wants(&change.name, Kind::Folder) {
                return Ok(None);
            } else if !change.is_folder && self.wants(&change.name, Kind::File) {
                names.push(change.name);
            }
        }
        self.own_output.leave_out(self.root(), &mut names)?;
        Ok(Some(names))
    }

    fn names_by(&self, wanted: &dyn Fn(&str, Kind) -> bool) -> Result<Vec<String>> {
        let mut names = Vec::new();
        if let Some(name) = &self.selection.single {
            let leaving = self.is_on_disk().then(|| leaving::name_of(name));
            for name in leaving.into_iter().chain([name.clone()]) {
                names.extend(self.stat(&name)?.map(|_| name));
            }
        } else {
            // A disk enters no folder unless it is deep, and a bucket then lists all that it has.
            let deep = self.is_on_disk() || self.depth != Some(0);
            let logs = RefCell::new(BTreeSet::new());
            let wanted = |name: &str, kind| {
                if kind != Kind::File && manifest::is_log(split_name(name).1) {
                    logs.borrow_mut().insert(self.root().join(name));
                }
                wanted(name, kind)
            };
            let found = self.volume.list(self.root(), deep, &wanted)?;
            logs.into_inner().iter().try_for_each(|log| self.follow(log))?;
            let missing = || Error::new(ErrorKind::Io, "there is no such folder");
            let found = found.ok_or_else(|| missing().context(cannot("list", self.root())))?;
            let stats = found.iter().filter_map(|file| Some((&file.name, file.object.as_ref()?)));
            *self.listed.lock() =
                stats.map(|(name, it)| (name.clone(), Stat::of_object(it))).collect();
            names.extend(found.into_iter().map(|file| file.name));
        }
        if let Some(manifest) = self.manifest.get() {
            manifest.keep_committed(&*self.volume, &mut names)?;
        }
        self.own_output.leave_out(self.root(), &mut names)?;
        Ok(names)
    }

    /// Takes note of a log that a listing has come across. Only Spark's, of the root itself, is followed.
    fn follow(&self, log: &Path) -> Result<()> {
        let own = Manifest::in_folder(self.root());
        if !own.is_at(log) {
            return Err(manifest::refusal(log));
        }
        self.manifest.get_or_init(|| own);
        Ok(())
    }

    /// A pattern without folders is for the files in partition folders too.
    fn matches(&self, name: &str) -> bool {
        self.pattern.is_match(if self.depth == Some(0) { split_name(name).1 } else { name })
    }

    /// Whether a new file of this name, beside a listed one, would be listed too.
    pub fn would_list(&self, name: &str) -> bool {
        match &self.selection.single {
            Some(single) => single == name,
            None => leaving::former_name(name).is_none() && self.wants(name, Kind::File),
        }
    }

    /// Whether to take a file or enter a folder, given that the folders above it are entered.
    fn wants(&self, name: &str, kind: Kind) -> bool {
        let last = split_name(name).1;
        if let Some(former) = leaving::former_name(name) {
            return kind == Kind::File && self.matches(&former);
        } else if kind == Kind::File {
            return !is_unfinished(last) && self.matches(name);
        } else if last == leaving::FOLDER {
            return self.is_on_disk();
        }
        // A link may lead in a circle, and a partition's value may look like anything.
        let is_within_reach = match self.depth {
            None => kind == Kind::Folder,
            Some(0) => kind == Kind::Folder && last.contains('='),
            Some(depth) => name.matches('/').count() < depth,
        };
        is_within_reach
            && (last.contains('=') || !is_unfinished(last))
            && self.selection.archive.as_deref() != Some(Path::new(name))
    }
}
