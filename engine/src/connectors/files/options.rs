//! The options of a source and of a sink, whatever the format: their names, and the checks on their values.

use std::path::{Path, PathBuf};
use std::time::Duration;

use penstock_core::error::{Result, refused};

use super::input::encoding_named;
use crate::format::{FileFormat, Role};
use crate::options::Options;

/// Each field is described at the method of `Files` that sets it.
#[derive(Clone, Debug, Default)]
pub(super) struct SourceOptions {
    pub glob: Option<String>,
    pub recursive: bool,
    pub max_files: Option<usize>,
    pub unordered: bool,
    pub settle_time: Option<Duration>,
    pub forget_after: Option<Duration>,
    pub tail: bool,
    pub archive_to: Option<PathBuf>,
    pub delete_when_read: bool,
    pub encoding: Option<String>,
}

/// Each field is described at the method of `Files` that sets it.
#[derive(Clone, Debug, Default)]
pub(super) struct SinkOptions {
    pub partition_by: Vec<String>,
    pub roll_at_bytes: Option<u64>,
    pub roll_after: Option<Duration>,
    pub roll_across_runs: bool,
}

impl SourceOptions {
    pub fn parse(options: &Options) -> Result<Self> {
        let flag = |name| options.get(name).map(Option::unwrap_or_default);
        Ok(Self {
            glob: options.get("glob")?,
            recursive: flag("recursive")?,
            max_files: options.get("max_files_per_trigger")?,
            unordered: flag("unordered")?,
            settle_time: options.duration("settle_time")?,
            forget_after: options.duration("forget_after")?,
            tail: flag("tail")?,
            archive_to: options.get("archive_to")?,
            delete_when_read: flag("delete_when_read")?,
            encoding: options.get("encoding")?,
        })
    }

    /// The name of each option, and whether it is set.
    fn given(&self) -> [(&'static str, bool); 10] {
        [
            ("glob", self.glob.is_some()),
            ("recursive", self.recursive),
            ("max_files_per_trigger", self.max_files.is_some()),
            ("unordered", self.unordered),
            ("settle_time", self.settle_time.is_some()),
            ("forget_after", self.forget_after.is_some()),
            ("tail", self.tail),
            ("archive_to", self.archive_to.is_some()),
            ("delete_when_read", self.delete_when_read),
            ("encoding", self.encoding.is_some()),
        ]
    }

    /// The `path`, with the `glob`.
    pub fn pattern(&self, path: &Path) -> PathBuf {
        self.glob.as_ref().map_or_else(|| path.to_owned(), |glob| path.join(glob))
    }

    /// Whether files are archived or deleted once they are read.
    pub fn removes_input(&self) -> bool {
        self.delete_when_read || self.archive_to.is_some()
    }
}

impl SinkOptions {
    pub fn parse(options: &Options) -> Result<Self> {
        let (roll_at_bytes, roll_after) =
            (options.get("roll_at_bytes")?, options.duration("roll_after")?);
        let roll_across_runs = options.get("roll_across_runs")?.unwrap_or(false);
        Ok(Self { partition_by: Vec::new(), roll_at_bytes, roll_after, roll_across_runs })
    }

    pub fn rolls(&self) -> bool {
        self.roll_at_bytes.is_some() || self.roll_after.is_some()
    }
}

/// The names of the options that files of `format` take in this role. `partition_by` is none.
pub(super) fn names(format: &dyn FileFormat, role: Role) -> Vec<&'static str> {
    let applies = |name: &&str| format.layout().is_text() || !["tail", "encoding"].contains(name);
    match role {
        Role::Source => SourceOptions::default()
            .given()
            .map(|(name, _)| name)
            .into_iter()
            .filter(applies)
            .collect(),
        Role::Sink if format.layout().can_join() => {
            vec!["roll_at_bytes", "roll_after", "roll_across_runs"]
        }
        Role::Sink => Vec::new(),
    }
}

/// Refuses options that cannot do what they say.
pub(super) fn check(
    source: &SourceOptions,
    sink: &SinkOptions,
    format: &dyn FileFormat,
    role: Role,
) -> Result<()> {
    let mut given = source.given().to_vec();
    given.extend([
        ("roll_at_bytes", sink.roll_at_bytes.is_some()),
        ("roll_after", sink.roll_after.is_some()),
        ("roll_across_runs", sink.roll_across_runs),
        ("partition_by", role == Role::Source && !sink.partition_by.is_empty()),
    ]);
    role.check(format.name(), &given, &names(format, role))?;
    for (one, other) in [
        ("archive_to", "delete_when_read"),
        ("tail", "archive_to"),
        ("tail", "delete_when_read"),
        ("tail", "max_files_per_trigger"),
        ("tail", "encoding"),
    ] {
        if given.contains(&(one, true)) && given.contains(&(other, true)) {
            return Err(refused(format!("`{one}` and `{other}` cannot be used together")));
        }
    }
    if source.max_files == Some(0) {
        return Err(refused("`max_files_per_trigger` must be at least 1"));
    } else if sink.roll_at_bytes == Some(0) {
        return Err(refused("`roll_at_bytes` must be at least 1"));
    } else if sink.roll_across_runs && !sink.rolls() {
        return Err(refused("`roll_across_runs` needs `roll_at_bytes` or `roll_after`"));
    }
    source.encoding.as_deref().map(encoding_named).transpose().map(drop)
}
