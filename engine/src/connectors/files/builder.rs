//! `Files`, which gathers a place, a format and options until a query makes a source or a sink of them.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use penstock_core::connector::Description;
use penstock_core::error::Result;
use penstock_core::record::Schema;

use super::input::LineCounts;
use super::options::{self, SinkOptions, SourceOptions};
use crate::config::Settings;
use crate::connectors::remote::Remote;
use crate::format::{BuiltIn, FileFormat, Role};
use crate::options::Options;
use crate::storage::KeptOpen;

/// CSV, JSON, Parquet or text files, or those of a format of your own, as a source or a sink.
///
/// **As a source**, the path is a folder, one file, or a pattern such as `in/flights-*.csv`. Files
/// are read in natural order of name (`2` before `10`), and unless they are Parquet may be
/// compressed by gzip or zstd. Each row is read once, also when its file grows, is renamed or is
/// compressed in place. Where a writer may pause in the middle of a row and Penstock cannot see that
/// it has the file open, see [`settle_time`](Self::settle_time). For logs, see [`tail`](Self::tail).
///
/// **As a sink**, the path is a folder, which belongs to one query. A file appears there whole and
/// once, after its commit.
///
/// A method that means nothing for the format, or for a source or a sink, is refused when the query starts.
///
/// ```
/// use penstock::prelude::*;
///
/// #[derive(Clone, Serialize, Deserialize, Record)]
/// struct Sale { shop: String, cents: Option<i64> }
///
/// # let folder = tempfile::tempdir()?;
/// # let (input, output, checkpoint) = (folder.path().join("a.csv"), folder.path().join("out"), folder.path().join("c"));
/// std::fs::write(&input, "shop,cents\nnorth,250\nsouth,NA\n")?;
/// let session = Session::new()?;
/// let sales = session.read_stream().source(Files::csv(&input)).load::<Sale>()?;
/// let writer = sales.write_stream().sink(Files::json(&output)).checkpoint_location(checkpoint);
/// writer.trigger(Trigger::available_now()).start()?.await_termination()?;
///
/// let written = session.read().source(Files::json(&output)).load::<Sale>()?;
/// assert_eq!(written.map(|sale| sale.cents).collect()?, [Some(250), None]);
/// # Ok::<(), penstock::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Files<F = BuiltIn> {
    pub(super) format: Arc<F>,
    pub(super) path: PathBuf,
    pub(super) remote: Remote,
    pub(super) source: SourceOptions,
    pub(super) sink: SinkOptions,
    /// The columns, where the row type does not know them.
    pub(super) schema: Option<Schema>,
    pub(super) caches: Arc<SourceCaches>,
}

/// What a source's planner and readers share in one process.
#[derive(Debug, Default)]
pub(super) struct SourceCaches {
    pub kept_open: KeptOpen,
    pub line_counts: LineCounts,
}

impl Files {
    /// CSV files with a header. The delimiter and the header are found in each file, and columns
    /// by name. A nested value is a cell of JSON.
    pub fn csv(path: impl Into<PathBuf>) -> Self {
        Self::built_in("csv", path.into())
    }

    /// JSON files. A sink writes one row a line. A source also reads an array of rows, and rows
    /// that span or share lines.
    pub fn json(path: impl Into<PathBuf>) -> Self {
        Self::built_in("json", path.into())
    }

    /// Text files, in which each line is a row of one column, such as a `String`. A blank line is
    /// a row too. To a sink, a row that holds a line break is a bad row.
    pub fn text(path: impl Into<PathBuf>) -> Self {
        Self::built_in("text", path.into())
    }

    /// Parquet files. A source finds columns by name, and reads only those that the query uses. A
    /// sink takes its schema from the record. It needs the cargo feature `parquet`.
    ///
    /// ```
    /// use penstock::prelude::*;
    ///
    /// #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
    /// struct Sale { shop: String, items: Vec<u32> }
    ///
    /// # let folder = tempfile::tempdir()?;
    /// # let (output, checkpoint) = (folder.path().join("out"), folder.path().join("c"));
    /// let (session, input) = (Session::new()?, MemoryStream::new());
    /// let sale = Sale { shop: "north".into(), items: vec![7, 8] };
    /// input.add([sale.clone()]);
    /// let sales = session.read_stream().source(input).load::<Sale>()?;
    /// let writer = sales.write_stream().sink(Files::parquet(&output)).checkpoint_location(checkpoint);
    /// writer.trigger(Trigger::available_now()).start()?.await_termination()?;
    ///
    /// assert_eq!(session.read().source(Files::parquet(&output)).load::<Sale>()?.collect()?, [sale]);
    /// # Ok::<(), penstock::Error>(())
    /// ```
    #[cfg(feature = "parquet")]
    pub fn parquet(path: impl Into<PathBuf>) -> Self {
        Self::built_in("parquet", path.into())
    }

    /// Avro container files. It needs the cargo feature `avro`. Each file is read by its own schema,
    /// and a sink's schema comes from the record.
    #[cfg(feature = "avro")]
    pub fn avro(path: impl Into<PathBuf>) -> Self {
        Self::built_in("avro", path.into())
    }

    fn built_in(name: &str, path: PathBuf) -> Self {
        Self::new(BuiltIn::named(name).expect("each constructor names a format"), path)
    }

    /// The files of a format that was chosen by its name. `resolve` is given the names of its options.
    pub(in super::super) fn by_options(
        format: BuiltIn,
        role: Role,
        settings: &Settings,
        resolve: impl FnOnce(&[&str]) -> Result<Options>,
    ) -> Result<Self> {
        let own = options::names(&format, role);
        let options =
            resolve(&[&["path"], &own[..], &format.option_names(role), Remote::OPTIONS].concat())?;
        let files = Self::new(format.with_options(&options)?, options.require::<PathBuf>("path")?);
        Ok(Self {
            remote: Remote::of(&options, &files.path, settings)?,
            source: SourceOptions::parse(&options)?,
            sink: SinkOptions::parse(&options)?,
            ..files
        })
    }

    /// Whether CSV files have a header. Without one, the columns are the record's fields in order.
    pub fn header(mut self, header: bool) -> Self {
        Arc::make_mut(&mut self.format).csv.header = Some(header);
        self
    }

    /// The ASCII character between the cells of CSV files. Without it a source tries `,`, `;`, tab
    /// and `|`, and a sink writes `,`.
    pub fn delimiter(mut self, delimiter: char) -> Self {
        Arc::make_mut(&mut self.format).csv.delimiter = Some(delimiter);
        self
    }

    /// The ASCII character that encloses a CSV cell, in place of `"`. With `None` a source takes
    /// every character as text, as many tab-separated files need.
    pub fn quote(mut self, quote: impl Into<Option<char>>) -> Self {
        Arc::make_mut(&mut self.format).csv.quote = Some(quote.into());
        self
    }

    /// The ASCII character that comes before a quote inside quotes, such as the `\` that Spark
    /// writes and reads. Without it, such a quote is written twice.
    pub fn escape(mut self, escape: char) -> Self {
        Arc::make_mut(&mut self.format).csv.escape = Some(escape);
        self
    }

    /// Ignores the lines of CSV files that start with this ASCII character, outside quotes.
    pub fn comment(mut self, comment: char) -> Self {
        Arc::make_mut(&mut self.format).csv.comment = Some(comment);
        self
    }

    /// Keeps the spaces around a CSV cell that has no quotes, which DuckDB and Postgres mean as text.
    pub fn keep_padding(mut self) -> Self {
        Arc::make_mut(&mut self.format).csv.keep_padding = true;
        self
    }

    /// Ignores this many lines at the top of each CSV file. A title above a header needs no such help.
    pub fn skip_lines(mut self, lines: u64) -> Self {
        Arc::make_mut(&mut self.format).csv.skip_lines = Some(lines);
        self
    }

    /// The words that read as `None`, in place of `NA`, `N/A`, `n/a`, `NULL` and `null`. An empty
    /// cell always does. A CSV sink quotes text that is one of them.
    pub fn null_values(mut self, words: impl IntoIterator<Item: Into<String>>) -> Self {
        Arc::make_mut(&mut self.format).spell(|spelling| {
            spelling.null_values = Some(words.into_iter().map(Into::into).collect())
        });
        self
    }

    /// Reads this character as the decimal point. It is otherwise `.`, or `,` where `.` separates thousands.
    pub fn decimal_separator(mut self, separator: char) -> Self {
        Arc::make_mut(&mut self.format).spell(|spelling| spelling.decimal = Some(separator));
        self
    }

    /// Reads numbers whose digits are grouped by this character. A space stands for any kind of space.
    pub fn thousands_separator(mut self, separator: char) -> Self {
        Arc::make_mut(&mut self.format).spell(|spelling| spelling.thousands = Some(separator));
        self
    }

    /// Reads times by a strftime pattern such as `%d/%m/%Y %H:%M`, or as numbers with
    /// `epoch_seconds`, `epoch_millis`, `epoch_micros` or `epoch_nanos`. ISO 8601 is still read,
    /// unless the pattern starts with `%Y`.
    pub fn time_format(mut self, format: impl Into<String>) -> Self {
        Arc::make_mut(&mut self.format)
            .spell(|spelling| spelling.times.format = Some(format.into()));
        self
    }

    /// Reads times that have no offset in this zone, such as `America/New_York` or `-05:00`, and
    /// not in UTC. A time that the zone's clocks skip or repeat is a bad row.
    pub fn time_zone(mut self, zone: impl Into<String>) -> Self {
        Arc::make_mut(&mut self.format).spell(|spelling| spelling.times.zone = Some(zone.into()));
        self
    }

    /// Reads a `Vec<u8>` from text in this form: `base64`, `hex`, `escaped` (`a\x00b`) or `text`.
    /// Without it, bytes are a list of numbers.
    pub fn binary_format(mut self, format: impl Into<String>) -> Self {
        Arc::make_mut(&mut self.format)
            .spell(|spelling| spelling.binary_format = Some(format.into()));
        self
    }

    /// Writes `'` before CSV text that a spreadsheet would run as a formula: what starts with `=`,
    /// `+`, `-`, `@`, a tab or a carriage return. Numbers are left alone.
    pub fn escape_formulas(mut self) -> Self {
        Arc::make_mut(&mut self.format).csv.escape_formulas = true;
        self
    }

    /// How a sink compresses: `snappy`, as it does otherwise, or `none`. Parquet also takes `zstd`,
    /// `gzip`, `lz4` and `brotli`, and Avro `deflate`.
    #[cfg(any(feature = "avro", feature = "parquet"))]
    pub fn compression(mut self, name: impl Into<String>) -> Self {
        let name = name.into();
        Arc::make_mut(&mut self.format).store(|compression, _| *compression = Some(name.clone()));
        self
    }

    /// The type that a Parquet or Avro sink gives a decimal `column`, such as `price` or `lines.price`,
    /// in place of `decimal(38, 18)`. A value that does not fit is a bad row.
    #[cfg(any(feature = "avro", feature = "parquet"))]
    pub fn decimal_type(mut self, column: impl Into<String>, digits: u8, places: u8) -> Self {
        let entry = (column.into(), (digits, places));
        Arc::make_mut(&mut self.format).store(|_, types| types.decimals.extend([entry.clone()]));
        self
    }

    /// Has a Parquet sink write UUIDs as text, since Spark refuses Parquet's type for them.
    #[cfg(feature = "parquet")]
    pub fn uuids_as_text(mut self) -> Self {
        Arc::make_mut(&mut self.format).store(|_, types| types.uuids_as_text = true);
        self
    }
}

impl<F: FileFormat> Files<F> {
    /// Files of any [format](crate::format), such as [`Lines`](crate::format::Lines) of your own codec.
    pub fn new(format: F, path: impl Into<PathBuf>) -> Self {
        let (remote, source, sink, caches) = Default::default();
        Self {
            format: Arc::new(format),
            path: path.into(),
            remote,
            source,
            sink,
            schema: None,
            caches,
        }
    }

    /// Reads only the files of the folder that match, such as `flights-*.{csv,csv.gz}`.
    /// A pattern with `/`, such as `day=*/*.json`, looks into nested folders.
    pub fn glob(mut self, pattern: impl Into<String>) -> Self {
        self.source.glob = Some(pattern.into());
        self
    }

    /// Reads nested folders too, at any depth. Partition folders, such as `day=1`, are read without it.
    pub fn recursive(mut self) -> Self {
        self.source.recursive = true;
        self
    }

    /// Reads this many files a batch, whatever their size.
    pub fn max_files_per_trigger(mut self, files: usize) -> Self {
        self.source.max_files = Some(files);
        self
    }

    /// Says that the rows within a file may be further out of order than the watermark's delay, so that
    /// its first rows say nothing of the rest. The watermark then waits until no file is unread.
    pub fn unordered(mut self) -> Self {
        self.source.unordered = true;
        self
    }

    /// Reads a file only once it has not changed for this long, for files that are written in place.
    ///
    /// With [`tail`](Self::tail) it is how long a rotated file must be still before a last line
    /// without a line break is read, which is otherwise a minute.
    pub fn settle_time(mut self, time: Duration) -> Self {
        self.source.settle_time = Some(time);
        self
    }

    /// How long a file that has been read must be gone before the checkpoint forgets it, which is
    /// otherwise a day. If it comes back after that, it is read again.
    pub fn forget_after(mut self, time: Duration) -> Self {
        self.source.forget_after = Some(time);
        self
    }

    /// Follows files as they grow, through rotation by renaming or by copying and truncating. A
    /// line is read once it has its line break. The files must be UTF-8, and not compressed.
    pub fn tail(mut self) -> Self {
        self.source.tail = true;
        self
    }

    /// Moves each file into this folder once its rows are committed. Nothing there is overwritten.
    /// The query needs a checkpoint location.
    pub fn archive_to(mut self, folder: impl Into<PathBuf>) -> Self {
        self.source.archive_to = Some(folder.into());
        self
    }

    /// Deletes each file once its rows are committed. The query needs a checkpoint location.
    pub fn delete_when_read(mut self) -> Self {
        self.source.delete_when_read = true;
        self
    }

    /// The encoding of files that have no byte-order mark, by a name that web browsers know, such
    /// as `windows-1252`, `shift_jis` or `utf-16le`. Without it, such a file is UTF-8.
    pub fn encoding(mut self, name: impl Into<String>) -> Self {
        self.source.encoding = Some(name.into());
        self
    }

    /// Writes a folder `column=value` for each value of these columns. CSV and JSON files keep the
    /// columns too, and Parquet and text files do not. A source reads them from the folders.
    pub fn partition_by(mut self, columns: impl IntoIterator<Item: Into<String>>) -> Self {
        self.sink.partition_by = columns.into_iter().map(Into::into).collect();
        self
    }

    /// Gathers the rows of many commits into files of up to about this size. Rows stay out of sight
    /// until their file is full, [`roll_after`](Self::roll_after) has passed, or the query stops.
    pub fn roll_at_bytes(mut self, bytes: u64) -> Self {
        self.sink.roll_at_bytes = Some(bytes);
        self
    }

    /// Gathers the rows of many commits into one file, which is shown this long after the first
    /// of them, or when the query stops.
    pub fn roll_after(mut self, age: Duration) -> Self {
        self.sink.roll_after = Some(age);
        self
    }

    /// Lets rows wait from one run to the next until their file is full or old enough, for a query
    /// that runs on a schedule. A drain shows them all, and so does a run without this.
    pub fn roll_across_runs(mut self) -> Self {
        self.sink.roll_across_runs = true;
        self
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

    /// Refuses the options of the source or sink that cannot do what they say.
    pub(super) fn check(&self, role: Role) -> Result<()> {
        options::check(&self.source, &self.sink, &*self.format, role)
    }

    pub(super) fn description(&self) -> Description {
        let path = self.source.pattern(&self.path);
        // What has been read is recorded in another way, so one checkpoint cannot serve both.
        let kind = if self.source.tail { "tail" } else { "files" };
        Description::new(kind, format!("{}, {}", self.format.name(), path.display()))
            .in_folder(path)
    }
}
