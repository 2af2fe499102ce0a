//! Folders of CSV and JSON Lines files, to read and to write.

mod csv_cell;
mod csv_reader;
mod input;
mod json_reader;
mod listing;
mod sink;
mod source;

use std::path::PathBuf;
use std::sync::Arc;

use penstock_core::error::Result;
use penstock_core::record::Schema;

use crate::config::Options;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Format {
    Csv,
    Json,
}

impl Format {
    fn extension(self) -> &'static str {
        match self {
            Self::Csv => "csv",
            Self::Json => "json",
        }
    }
}

/// CSV or JSON Lines files, as a source or a sink.
///
/// **As a source**, the path is a folder, one file, or a pattern such as `in/flights-*.csv`. Each
/// file is read once, in natural order of name (`2` before `10`), and may be gzipped. A file must
/// be complete when it appears: write it under a name that starts with `.` or `_` or ends in
/// `.tmp`, and then rename it.
///
/// **As a sink**, the path is a folder, which belongs to one query. A file appears there whole and
/// once, after its commit.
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
    max_files: Option<usize>,
    unordered: bool,
    header: bool,
    delimiter: char,
    partition_by: Vec<String>,
    /// The columns, where the row type does not know them.
    schema: Option<Schema>,
    lines: Arc<input::LineCounts>,
}

impl Files {
    /// CSV files with a header. Columns are found by name. For an `Option`, an empty cell, `NA` and
    /// `NULL` are `None`. A nested value is a cell of JSON.
    pub fn csv(path: impl Into<PathBuf>) -> Self {
        Self::new(Format::Csv, path.into())
    }

    /// Files with one JSON value a line.
    pub fn json(path: impl Into<PathBuf>) -> Self {
        Self::new(Format::Json, path.into())
    }

    fn new(format: Format, path: PathBuf) -> Self {
        let (glob, max_files, unordered, partition_by, schema, lines) = Default::default();
        Self {
            format,
            path,
            glob,
            max_files,
            unordered,
            header: true,
            delimiter: ',',
            partition_by,
            schema,
            lines,
        }
    }

    /// Reads only the files of the folder that match, such as `flights-*.{csv,csv.gz}`.
    /// A pattern with `/`, such as `**/*.json`, looks into nested folders.
    pub fn glob(self, pattern: impl Into<String>) -> Self {
        Self { glob: Some(pattern.into()), ..self }
    }

    /// Reads this many files a batch, whatever their size.
    pub fn max_files_per_trigger(self, files: usize) -> Self {
        Self { max_files: Some(files), ..self }
    }

    /// Says that the files' names do not follow event time. The watermark then waits until no file is unread.
    pub fn unordered(self) -> Self {
        Self { unordered: true, ..self }
    }

    /// Whether CSV files have a header. Without one, the columns are the record's fields in order.
    pub fn header(self, header: bool) -> Self {
        Self { header, ..self }
    }

    /// The ASCII character between the cells of CSV files.
    pub fn delimiter(self, delimiter: char) -> Self {
        Self { delimiter, ..self }
    }

    /// Writes a folder `column=value` for each value of these columns. The files keep the columns too.
    pub fn partition_by(self, columns: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { partition_by: columns.into_iter().map(Into::into).collect(), ..self }
    }

    pub(super) fn with_schema(self, schema: Schema) -> Self {
        Self { schema: Some(schema), ..self }
    }

    pub(super) fn option_names(format: &str, reading: bool) -> &'static [&'static str] {
        const ALL: [&str; 6] =
            ["glob", "max_files_per_trigger", "unordered", "path", "header", "delimiter"];
        &ALL[if reading { 0 } else { 3 }..if format == "csv" { 6 } else { 4 }]
    }

    pub(super) fn from_options(format: &str, options: &Options) -> Result<Self> {
        let files = Self::new(
            if format == "csv" { Format::Csv } else { Format::Json },
            options.require("path")?,
        );
        Ok(Self {
            glob: options.get("glob")?,
            max_files: options.get("max_files_per_trigger")?,
            unordered: options.get("unordered")?.unwrap_or(files.unordered),
            header: options.get("header")?.unwrap_or(files.header),
            delimiter: options.get("delimiter")?.unwrap_or(files.delimiter),
            ..files
        })
    }

    fn description(&self) -> penstock_core::connector::Description {
        let path =
            self.glob.as_ref().map_or_else(|| self.path.clone(), |glob| self.path.join(glob));
        penstock_core::connector::Description::new(
            "files",
            format!("{}, {}", self.format.extension(), path.display()),
        )
    }

    fn delimiter_byte(&self) -> Result<u8> {
        let usable = self.delimiter.is_ascii() && !"\"\r\n".contains(self.delimiter);
        usable.then_some(self.delimiter as u8).ok_or_else(|| {
            let message = format!(
                "{:?} cannot be the delimiter: it must be ASCII, and no quote or line break",
                self.delimiter
            );
            penstock_core::error::Error::new(penstock_core::error::ErrorKind::Query, message)
        })
    }
}
