//! Folders of CSV, JSON, Parquet and text files, to read and to write.
//!
//! `source` decides what to read and `sink` when to show what is written, whatever the format.
//! Both reach the file system through `fs` alone, and a format through `format` and `encoder` alone.

mod csv;
mod encoder;
mod format;
mod fs;
mod input;
mod json_layout;
mod json_reader;
mod json_values;
mod options;
#[cfg(feature = "parquet")]
mod parquet;
mod remote;
mod sink;
mod source;
mod text;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use format::Format;
pub(super) use options::Role;
use penstock_core::connector::Description;
use penstock_core::record::Schema;

use crate::format::spelling::{self, Spelling};

/// A reader returns after this many rows even if all were blank, so that its query can be stopped.
const ROWS_A_CALL: usize = 16 << 10;

/// CSV, JSON, Parquet or text files, as a source or a sink.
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
pub struct Files {
    format: Format,
    path: PathBuf,
    glob: Option<String>,
    recursive: bool,
    max_files: Option<usize>,
    unordered: bool,
    settle_time: Option<Duration>,
    forget_after: Option<Duration>,
    tail: bool,
    archive_to: Option<PathBuf>,
    delete_when_read: bool,
    encoding: Option<String>,
    header: Option<bool>,
    delimiter: Option<char>,
    skip_lines: Option<u64>,
    spelling: Spelling,
    partition_by: Vec<String>,
    roll_at_bytes: Option<u64>,
    roll_after: Option<Duration>,
    escape_formulas: bool,
    compression: Option<String>,
    /// The columns, where the row type does not know them.
    schema: Option<Schema>,
    lines: Arc<input::LineCounts>,
    kept_open: Arc<fs::KeptOpen>,
    #[cfg(feature = "parquet")]
    footers: Arc<parquet::Footers>,
    remote: remote::Remote,
}

impl Files {
    /// CSV files with a header. The delimiter and the header are found in each file, and columns
    /// by name. A nested value is a cell of JSON.
    pub fn csv(path: impl Into<PathBuf>) -> Self {
        Self::new(Format::Csv, path.into())
    }

    /// JSON files. A sink writes one row a line. A source also reads an array of rows, and rows
    /// that span or share lines.
    pub fn json(path: impl Into<PathBuf>) -> Self {
        Self::new(Format::Json, path.into())
    }

    /// Text files, in which each line is a row of one column, such as a `String`. A blank line is
    /// a row too. To a sink, a row that holds a line break is a bad row.
    pub fn text(path: impl Into<PathBuf>) -> Self {
        Self::new(Format::Text, path.into())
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
        Self::new(Format::Parquet, path.into())
    }

    fn new(format: Format, path: PathBuf) -> Self {
        Self {
            format,
            path,
            glob: None,
            recursive: false,
            max_files: None,
            unordered: false,
            settle_time: None,
            forget_after: None,
            tail: false,
            archive_to: None,
            delete_when_read: false,
            encoding: None,
            header: None,
            delimiter: None,
            skip_lines: None,
            spelling: Spelling::default(),
            partition_by: Vec::new(),
            roll_at_bytes: None,
            roll_after: None,
            escape_formulas: false,
            compression: None,
            schema: None,
            lines: Arc::default(),
            kept_open: Arc::default(),
            #[cfg(feature = "parquet")]
            footers: Arc::default(),
            remote: remote::Remote::default(),
        }
    }

    /// Reads only the files of the folder that match, such as `flights-*.{csv,csv.gz}`.
    /// A pattern with `/`, such as `day=*/*.json`, looks into nested folders.
    pub fn glob(self, pattern: impl Into<String>) -> Self {
        Self { glob: Some(pattern.into()), ..self }
    }

    /// Reads nested folders too, at any depth.
    pub fn recursive(self) -> Self {
        Self { recursive: true, ..self }
    }

    /// Reads this many files a batch, whatever their size.
    pub fn max_files_per_trigger(self, files: usize) -> Self {
        Self { max_files: Some(files), ..self }
    }

    /// Says that the files' names do not follow event time. The watermark then waits until no file is unread.
    pub fn unordered(self) -> Self {
        Self { unordered: true, ..self }
    }

    /// Reads a file only once it has not changed for this long, for files that are written in place.
    ///
    /// With [`tail`](Self::tail) it is how long a rotated file must be still before a last line
    /// without a line break is read, which is otherwise a minute.
    pub fn settle_time(self, time: Duration) -> Self {
        Self { settle_time: Some(time), ..self }
    }

    /// How long a file that has been read must be gone before the checkpoint forgets it, which is
    /// otherwise a day. If it comes back after that, it is read again.
    pub fn forget_after(self, time: Duration) -> Self {
        Self { forget_after: Some(time), ..self }
    }

    /// Follows files as they grow, through rotation by renaming or by copying and truncating. A
    /// line is read once it has its line break. The files must be UTF-8, and not compressed.
    pub fn tail(self) -> Self {
        Self { tail: true, ..self }
    }

    /// Moves each file into this folder once its rows are committed. Nothing there is overwritten.
    /// The query needs a checkpoint location.
    pub fn archive_to(self, folder: impl Into<PathBuf>) -> Self {
        Self { archive_to: Some(folder.into()), ..self }
    }

    /// Deletes each file once its rows are committed. The query needs a checkpoint location.
    pub fn delete_when_read(self) -> Self {
        Self { delete_when_read: true, ..self }
    }

    /// The encoding of files that have no byte-order mark, by a name that web browsers know, such
    /// as `windows-1252` or `shift_jis`. UTF-8 and UTF-16 are recognised without it.
    pub fn encoding(self, name: impl Into<String>) -> Self {
        Self { encoding: Some(name.into()), ..self }
    }

    /// Whether CSV files have a header. Without one, the columns are the record's fields in order.
    pub fn header(self, header: bool) -> Self {
        Self { header: Some(header), ..self }
    }

    /// The ASCII character between the cells of CSV files. Without it a source tries `,`, `;`, tab
    /// and `|`, and a sink writes `,`.
    pub fn delimiter(self, delimiter: char) -> Self {
        Self { delimiter: Some(delimiter), ..self }
    }

    /// Ignores this many lines at the top of each CSV file. A title above a header needs no such help.
    pub fn skip_lines(self, lines: u64) -> Self {
        Self { skip_lines: Some(lines), ..self }
    }

    /// The words that read as `None`, in place of `NA`, `N/A`, `n/a`, `NULL` and `null`. An empty
    /// cell always does. A CSV sink quotes text that is one of them.
    pub fn null_values(mut self, words: impl IntoIterator<Item: Into<String>>) -> Self {
        self.spelling.null_values = Some(words.into_iter().map(Into::into).collect());
        self
    }

    /// Reads this character as the decimal point. It is otherwise `.`, or `,` where `.` separates thousands.
    pub fn decimal_separator(mut self, separator: char) -> Self {
        self.spelling.decimal = Some(separator);
        self
    }

    /// Reads numbers whose digits are grouped by this character. A space stands for any kind of space.
    pub fn thousands_separator(mut self, separator: char) -> Self {
        self.spelling.thousands = Some(separator);
        self
    }

    /// Reads times by a strftime pattern such as `%d/%m/%Y %H:%M`, or as numbers with
    /// `epoch_seconds`, `epoch_millis` or `epoch_micros`. ISO 8601 is still read, unless the pattern
    /// starts with `%Y`.
    pub fn time_format(mut self, format: impl Into<String>) -> Self {
        self.spelling.time_format = Some(format.into());
        self
    }

    /// Reads times that have no offset in this zone, such as `America/New_York` or `-05:00`, and
    /// not in UTC. A time that the zone's clocks skip or repeat is a bad row.
    pub fn time_zone(mut self, zone: impl Into<String>) -> Self {
        self.spelling.time_zone = Some(zone.into());
        self
    }

    /// Writes a folder `column=value` for each value of these columns. CSV and JSON files keep the
    /// columns too. Parquet files do not, and a Parquet source reads them from the folders.
    pub fn partition_by(self, columns: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { partition_by: columns.into_iter().map(Into::into).collect(), ..self }
    }

    /// Gathers the rows of many commits into files of up to about this size. Rows stay out of sight
    /// until their file is full, [`roll_after`](Self::roll_after) has passed, or the query stops.
    pub fn roll_at_bytes(self, bytes: u64) -> Self {
        Self { roll_at_bytes: Some(bytes), ..self }
    }

    /// Gathers the rows of many commits into one file, which is shown this long after the first
    /// of them, or when the query stops.
    pub fn roll_after(self, age: Duration) -> Self {
        Self { roll_after: Some(age), ..self }
    }

    /// Writes `'` before CSV text that a spreadsheet would run as a formula: what starts with `=`,
    /// `+`, `-`, `@`, a tab or a carriage return. Numbers are left alone.
    pub fn escape_formulas(self) -> Self {
        Self { escape_formulas: true, ..self }
    }

    /// How a Parquet sink compresses: `snappy`, as it does otherwise, `zstd`, `gzip`, `lz4` or `none`.
    #[cfg(feature = "parquet")]
    pub fn compression(self, name: impl Into<String>) -> Self {
        Self { compression: Some(name.into()), ..self }
    }

    pub(super) fn with_schema(self, schema: Schema) -> Self {
        Self { schema: Some(schema), ..self }
    }

    fn has_header(&self) -> bool {
        self.header != Some(false)
    }

    /// The path, with the `glob`.
    fn pattern(&self) -> PathBuf {
        self.glob.as_ref().map_or_else(|| self.path.clone(), |glob| self.path.join(glob))
    }

    fn description(&self) -> Description {
        let path = self.pattern();
        // What has been read is recorded in another way, so one checkpoint cannot serve both.
        let kind = if self.tail { "tail" } else { "files" };
        Description::new(kind, format!("{}, {}", self.format.name(), path.display()))
            .in_folder(path)
    }
}
