//! The file formats that come with Penstock, as one type that can be chosen by name.

use std::sync::Arc;

use penstock_core::connector::Reader;
use penstock_core::error::{Result, refused};
use penstock_core::record::Record;

#[cfg(feature = "avro")]
use super::avro::AvroFiles;
use super::context::FormatContext;
use super::csv::CsvFiles;
use super::file::{FileFormat, FileWriter, ReadFiles, WriteFiles};
use super::input::InputFile;
use super::json::JsonFiles;
use super::layout::Layout;
#[cfg(feature = "parquet")]
use super::parquet::ParquetFiles;
use super::spelling::Spelling;
#[cfg(any(feature = "avro", feature = "parquet"))]
use super::stored::Types;
use super::text::TextFiles;
use super::times::Times;
use crate::options::Options;

/// Whether files are read or written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Source,
    Sink,
}

impl Role {
    /// Refuses the first of `options` that is set and is not `known` to this use of `format`.
    pub fn check(self, format: &str, options: &[(&str, bool)], known: &[&str]) -> Result<()> {
        let stray = options.iter().find(|(name, is_set)| *is_set && !known.contains(name));
        let verb = if self == Self::Source { "reading" } else { "writing" };
        stray.map_or(Ok(()), |(name, _)| {
            Err(refused(format_args!("`{name}` does not apply to {verb} {format}")))
        })
    }
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    Csv,
    Json,
    Text,
    #[cfg(feature = "parquet")]
    Parquet,
    #[cfg(feature = "avro")]
    Avro,
}

/// CSV, JSON, text, Parquet or Avro, with its options: the format of `Files::csv` and its like.
#[derive(Clone, Debug)]
pub struct BuiltIn {
    kind: Kind,
    // The options of the other kinds are kept too, to be refused by name when a query starts.
    pub(crate) csv: CsvFiles,
    json: JsonFiles,
    #[cfg(feature = "parquet")]
    parquet: ParquetFiles,
    #[cfg(feature = "avro")]
    avro: AvroFiles,
}

/// Evaluates `$body` with `$format` as the format that `$self` stands for.
macro_rules! with_format {
    ($self:ident, |$format:ident| $body:expr) => {
        match $self.kind {
            Kind::Csv => {
                let $format = &$self.csv;
                $body
            }
            Kind::Json => {
                let $format = &$self.json;
                $body
            }
            Kind::Text => {
                let $format = &TextFiles;
                $body
            }
            #[cfg(feature = "parquet")]
            Kind::Parquet => {
                let $format = &$self.parquet;
                $body
            }
            #[cfg(feature = "avro")]
            Kind::Avro => {
                let $format = &$self.avro;
                $body
            }
        }
    };
}

impl BuiltIn {
    /// Each of the formats, with no option set.
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        const KINDS: &[Kind] = &[
            Kind::Csv,
            Kind::Json,
            Kind::Text,
            #[cfg(feature = "parquet")]
            Kind::Parquet,
            #[cfg(feature = "avro")]
            Kind::Avro,
        ];
        KINDS.iter().map(|&kind| Self {
            kind,
            csv: CsvFiles::default(),
            json: JsonFiles::default(),
            #[cfg(feature = "parquet")]
            parquet: ParquetFiles::default(),
            #[cfg(feature = "avro")]
            avro: AvroFiles::default(),
        })
    }

    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::all().find(|format| format.name() == name)
    }

    /// Changes how values are spelled, in the formats that ask.
    pub(crate) fn spell(&mut self, change: impl FnOnce(&mut Spelling)) {
        change(&mut self.csv.spelling);
        Arc::make_mut(&mut self.json.codec).spelling = self.csv.spelling.clone();
    }

    /// Changes the compression and the types, in the formats that have them.
    #[cfg(any(feature = "avro", feature = "parquet"))]
    pub(crate) fn store(&mut self, change: impl Fn(&mut Option<String>, &mut Types)) {
        #[cfg(feature = "parquet")]
        change(&mut self.parquet.compression, &mut self.parquet.types);
        #[cfg(feature = "avro")]
        change(&mut self.avro.compression, &mut self.avro.types);
    }

    /// The names of the options that it takes in this role.
    pub(crate) fn option_names(&self, role: Role) -> Vec<&'static str> {
        let spelling = [
            "null_values",
            "decimal_separator",
            "thousands_separator",
            "time_format",
            "time_zone",
            "binary_format",
        ];
        match (self.kind, role) {
            (Kind::Csv, Role::Source) => [
                &[
                    "header",
                    "delimiter",
                    "quote",
                    "escape",
                    "comment",
                    "keep_padding",
                    "skip_lines",
                ],
                &spelling[..],
            ]
            .concat(),
            (Kind::Csv, Role::Sink) => {
                vec!["header", "delimiter", "quote", "escape", "null_values", "escape_formulas"]
            }
            (Kind::Json, Role::Source) => spelling.to_vec(),
            #[cfg(feature = "parquet")]
            (Kind::Parquet, Role::Sink) => vec!["compression", "decimal_type", "uuids_as_text"],
            #[cfg(feature = "avro")]
            (Kind::Avro, Role::Sink) => vec!["compression", "decimal_type"],
            _ => Vec::new(),
        }
    }

    pub(crate) fn with_options(mut self, options: &Options) -> Result<Self> {
        let words = |list: String| list.split(',').map(|word| word.trim().to_owned()).collect();
        let spelling = Spelling {
            null_values: options.get("null_values")?.map(words),
            decimal: options.get("decimal_separator")?,
            thousands: options.get("thousands_separator")?,
            times: Times { format: options.get("time_format")?, zone: options.get("time_zone")? },
            binary_format: options.get("binary_format")?,
        };
        self.spell(|own| *own = spelling);
        self.csv.header = options.get("header")?;
        self.csv.delimiter = match options.get::<String>("delimiter")?.as_deref() {
            Some("\\t") => Some('\t'),
            _ => options.get("delimiter")?,
        };
        self.csv.quote = match options.get::<String>("quote")?.as_deref() {
            Some("" | "none") => Some(None),
            _ => options.get("quote")?.map(Some),
        };
        (self.csv.escape, self.csv.comment) = (options.get("escape")?, options.get("comment")?);
        self.csv.keep_padding = options.get("keep_padding")?.unwrap_or(false);
        self.csv.skip_lines = options.get("skip_lines")?;
        self.csv.escape_formulas = options.get("escape_formulas")?.unwrap_or(false);
        #[cfg(any(feature = "avro", feature = "parquet"))]
        {
            let compression: Option<String> = options.get("compression")?;
            let mut types: Types = options.get("decimal_type")?.unwrap_or_default();
            types.uuids_as_text = options.get("uuids_as_text")?.unwrap_or(false);
            self.store(|own, own_types| (*own, *own_types) = (compression.clone(), types.clone()));
        }
        Ok(self)
    }

    fn check_options(&self, role: Role) -> Result<()> {
        let (csv, spelling) = (&self.csv, &self.csv.spelling);
        let options = [
            ("header", csv.header.is_some()),
            ("delimiter", csv.delimiter.is_some()),
            ("quote", csv.quote.is_some()),
            ("escape", csv.escape.is_some()),
            ("comment", csv.comment.is_some()),
            ("keep_padding", csv.keep_padding),
            ("skip_lines", csv.skip_lines.is_some()),
            ("null_values", spelling.null_values.is_some()),
            ("decimal_separator", spelling.decimal.is_some()),
            ("thousands_separator", spelling.thousands.is_some()),
            ("time_format", spelling.times.format.is_some()),
            ("time_zone", spelling.times.zone.is_some()),
            ("binary_format", spelling.binary_format.is_some()),
            ("escape_formulas", csv.escape_formulas),
            #[cfg(feature = "parquet")]
            ("compression", self.parquet.compression.is_some()),
            #[cfg(feature = "parquet")]
            ("decimal_type", !self.parquet.types.decimals.is_empty()),
            #[cfg(feature = "parquet")]
            ("uuids_as_text", self.parquet.types.uuids_as_text),
            #[cfg(feature = "avro")]
            ("compression", self.avro.compression.is_some()),
            #[cfg(feature = "avro")]
            ("decimal_type", !self.avro.types.decimals.is_empty()),
        ];
        role.check(self.name(), &options, &self.option_names(role))?;
        spelling.check()
    }
}

impl FileFormat for BuiltIn {
    fn name(&self) -> &str {
        with_format!(self, |format| format.name())
    }

    fn extension(&self) -> &str {
        with_format!(self, |format| format.extension())
    }

    fn layout(&self) -> Layout<'_> {
        with_format!(self, |format| format.layout())
    }
}

#[diagnostic::do_not_recommend]
impl<T: Record> ReadFiles<T> for BuiltIn {
    fn check_readable(&self, cx: &FormatContext<'_>) -> Result<()> {
        self.check_options(Role::Source)?;
        with_format!(self, |format| ReadFiles::<T>::check_readable(format, cx))
    }

    fn reader(
        &self,
        file: Arc<dyn InputFile>,
        cx: &FormatContext<'_>,
    ) -> Result<Box<dyn Reader<T>>> {
        with_format!(self, |format| format.reader(file, cx))
    }
}

#[diagnostic::do_not_recommend]
impl<T: Record> WriteFiles<T> for BuiltIn {
    fn check_writable(&self, cx: &FormatContext<'_>) -> Result<()> {
        self.check_options(Role::Sink)?;
        with_format!(self, |format| WriteFiles::<T>::check_writable(format, cx))
    }

    fn writer(&self, cx: &FormatContext<'_>) -> Result<Box<dyn FileWriter<T>>> {
        with_format!(self, |format| format.writer(cx))
    }
}
