//! `Delta`, which gathers a place and options until a query makes a source or a sink of them.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use penstock_core::connector::Description;
use penstock_core::error::{Result, refused};
use penstock_core::record::Schema;
use penstock_core::time::Timestamp;

use super::location::Location;
use crate::config::Settings;
use crate::connectors::remote::Remote;
use crate::format::Role;
use crate::format::stored::Types;
use crate::options::Options;

const SOURCE_OPTIONS: &[&str] =
    &["starting_version", "starting_timestamp", "skip_change_commits", "max_files_per_trigger"];
const SINK_OPTIONS: &[&str] = &["compression", "decimal_type", "roll_at_bytes", "roll_after"];

/// A Delta Lake table, in a folder or below an `s3://` prefix.
///
/// **As a stream**, it gives the table's rows and then those of each new commit. **As a table**, it
/// gives the rows of the newest version. **As a sink**, it appends exactly once, beside any other
/// writers, and creates the table if there is none.
///
/// A method that means nothing for a source, or for a sink, is refused when the query starts.
///
/// ```
/// use penstock::connectors::delta::Delta;
/// use penstock::prelude::*;
///
/// #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
/// struct Sale { shop: String, cents: i64 }
///
/// # let folder = tempfile::tempdir()?;
/// # let (table, checkpoint) = (folder.path().join("sales"), folder.path().join("c"));
/// let (session, input) = (Session::new()?, MemoryStream::new());
/// let sale = Sale { shop: "north".into(), cents: 250 };
/// input.add([sale.clone()]);
/// let sales = session.read_stream().source(input).load::<Sale>()?;
/// let writer = sales.write_stream().sink(Delta::new(&table).partition_by(["shop"]));
/// writer.checkpoint_location(checkpoint).trigger(Trigger::available_now()).start()?.await_termination()?;
///
/// assert_eq!(session.read().source(Delta::new(&table)).load::<Sale>()?.collect()?, [sale]);
/// # Ok::<(), penstock::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Delta {
    pub(super) path: PathBuf,
    remote: Remote,
    /// The columns, where the row type does not know them.
    pub(super) schema: Option<Schema>,
    pub(super) start: Option<Start>,
    pub(super) skip_change_commits: bool,
    pub(super) max_files: Option<usize>,
    pub(super) partition_by: Vec<String>,
    pub(super) compression: Option<String>,
    pub(super) types: Types,
    pub(super) roll_at_bytes: Option<u64>,
    pub(super) roll_after: Option<Duration>,
}

/// Where a query's first run begins, if not with the newest snapshot.
#[derive(Clone, Copy, Debug)]
pub(super) enum Start {
    Version(u64),
    Time(Timestamp),
    NextCommit,
}

/// Reads the option `starting_version`.
impl FromStr for Start {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.parse() {
            Ok(version) => Ok(Self::Version(version)),
            Err(_) if text.eq_ignore_ascii_case("latest") => Ok(Self::NextCommit),
            Err(_) => Err("expected the number of a version, or `latest`"),
        }
    }
}

impl Delta {
    /// The table at `path`, which is the folder that has `_delta_log`.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            remote: Remote::default(),
            schema: None,
            start: None,
            skip_change_commits: false,
            max_files: None,
            partition_by: Vec::new(),
            compression: None,
            types: Types::default(),
            roll_at_bytes: None,
            roll_after: None,
        }
    }

    /// The table that was chosen by its format's name. `resolve` is given the names of its options.
    pub(in super::super) fn by_options(
        role: Role,
        settings: &Settings,
        resolve: impl FnOnce(&[&str]) -> Result<Options>,
    ) -> Result<Self> {
        let options = resolve(&[&["path"], names(role), Remote::OPTIONS].concat())?;
        let path: PathBuf = options.require("path")?;
        let start = match (options.get("starting_version")?, options.get("starting_timestamp")?) {
            (Some(_), Some(_)) => {
                return Err(refused(
                    "`starting_version` and `starting_timestamp` cannot be used together",
                ));
            }
            (version, time) => version.or(time.map(Start::Time)),
        };
        Ok(Self {
            remote: Remote::of(&options, &path, settings)?,
            start,
            skip_change_commits: options.get("skip_change_commits")?.unwrap_or(false),
            max_files: options.get("max_files_per_trigger")?,
            compression: options.get("compression")?,
            types: options.get("decimal_type")?.unwrap_or_default(),
            roll_at_bytes: options.get("roll_at_bytes")?,
            roll_after: options.duration("roll_after")?,
            ..Self::new(path)
        })
    }

    /// Has a query's first run read the commits from this version on, in place of the snapshot.
    pub fn starting_version(self, version: u64) -> Self {
        Self { start: Some(Start::Version(version)), ..self }
    }

    /// Has a query's first run read the commits from this time on, in place of the snapshot.
    pub fn starting_timestamp(self, time: Timestamp) -> Self {
        Self { start: Some(Start::Time(time)), ..self }
    }

    /// Has a query read only what is committed after its first run has started.
    pub fn starting_at_latest(self) -> Self {
        Self { start: Some(Start::NextCommit), ..self }
    }

    /// Passes over each commit that deletes or updates rows, which otherwise fails the query. The
    /// rows that such a commit inserts, as a merge may, are passed over too.
    pub fn skip_change_commits(self) -> Self {
        Self { skip_change_commits: true, ..self }
    }

    /// Reads this many files a batch, whatever their size.
    pub fn max_files_per_trigger(self, files: usize) -> Self {
        Self { max_files: Some(files), ..self }
    }

    /// Follows the table's deletions and updates too.
    pub fn changes(self) -> DeltaChanges {
        DeltaChanges(self)
    }

    /// The partition columns of the table that a sink creates. A table that exists must have the
    /// same, and without this a sink goes by the table's own.
    pub fn partition_by(self, columns: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { partition_by: columns.into_iter().map(Into::into).collect(), ..self }
    }

    /// How a sink compresses: `snappy`, as it does otherwise, `zstd`, `gzip`, `lz4`, `brotli` or `none`.
    pub fn compression(self, name: impl Into<String>) -> Self {
        Self { compression: Some(name.into()), ..self }
    }

    /// The type of a decimal `column`, such as `price` or `lines.price`, in the table that a sink
    /// creates. It is otherwise `decimal(38, 18)`.
    pub fn decimal_type(mut self, column: impl Into<String>, digits: u8, places: u8) -> Self {
        self.types.decimals.insert(column.into(), (digits, places));
        self
    }

    /// Gathers the rows of many of the query's commits into files of up to about this size. Rows stay
    /// out of the table until a file is full, [`roll_after`](Self::roll_after) has passed, or the query stops.
    pub fn roll_at_bytes(self, bytes: u64) -> Self {
        Self { roll_at_bytes: Some(bytes), ..self }
    }

    /// Gathers the rows of many of the query's commits into one commit of the table, which is made
    /// this long after the first of them, or when the query stops.
    pub fn roll_after(self, age: Duration) -> Self {
        Self { roll_after: Some(age), ..self }
    }

    /// Reaches an `s3://` path with the settings of `s3`, and not with those of the environment
    /// alone. The place that `s3` itself names plays no part. It needs the feature `s3`.
    #[cfg(feature = "s3")]
    pub fn s3(self, s3: &crate::storage::S3) -> Self {
        Self { remote: Remote::given(s3), ..self }
    }

    pub(in super::super) fn with_schema(self, schema: Schema) -> Self {
        Self { schema: Some(schema), ..self }
    }

    pub(super) fn location(&self) -> Result<Location> {
        Location::new(&self.path, self.remote.bucket(&self.path)?)
    }

    pub(super) fn description(&self, kind: &str) -> Description {
        let mut description = Description::new(kind, self.path.display().to_string());
        description.vacuumed = Some(self.path.clone());
        description
    }

    pub(super) fn rolls(&self) -> bool {
        self.roll_at_bytes.is_some() || self.roll_after.is_some()
    }

    /// Refuses the options that cannot do what they say.
    pub(super) fn check(&self, role: Role) -> Result<()> {
        let is_timed = matches!(self.start, Some(Start::Time(_)));
        let given = [
            ("starting_version", self.start.is_some() && !is_timed),
            ("starting_timestamp", is_timed),
            ("skip_change_commits", self.skip_change_commits),
            ("max_files_per_trigger", self.max_files.is_some()),
            ("partition_by", role == Role::Source && !self.partition_by.is_empty()),
            ("compression", self.compression.is_some()),
            ("decimal_type", !self.types.decimals.is_empty()),
            ("roll_at_bytes", self.roll_at_bytes.is_some()),
            ("roll_after", self.roll_after.is_some()),
        ];
        role.check("a Delta table", &given, names(role))?;
        match (self.max_files, self.roll_at_bytes) {
            (Some(0), _) => Err(refused("`max_files_per_trigger` must be at least 1")),
            (_, Some(0)) => Err(refused("`roll_at_bytes` must be at least 1")),
            _ => Ok(()),
        }
    }
}

fn names(role: Role) -> &'static [&'static str] {
    if role == Role::Source { SOURCE_OPTIONS } else { SINK_OPTIONS }
}

/// The rows of a Delta table as they change, from [`Delta::changes`].
///
/// It gives the table's rows, and then the difference that each commit makes. Each commit of the
/// query has whole versions of the table. The query needs changes mode.
///
/// ```no_run
/// use penstock::connectors::delta::Delta;
/// use penstock::prelude::*;
///
/// #[derive(Clone, Serialize, Deserialize, Record)]
/// struct Sale { shop: String, cents: i64 }
///
/// let session = Session::new()?;
/// let takings = View::new(|(shop, _): &(String, i64)| shop.clone());
/// let query = stream_query! {
///     from s in session.read_stream().source(Delta::new("lake/sales").changes()).load::<Sale>()?;
///     group by s.shop;
///     aggregate cents = sum(s.cents);
///     select (shop, cents);
///     into takings.clone();
///     mode Changes;
///     checkpoint "checkpoint/";
/// }
/// .start()?;
/// # Ok::<(), penstock::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct DeltaChanges(pub(super) Delta);
