//! Encodes rows as the bytes of a file, and joins files into one.

use std::path::Path;

use arrow_schema::SchemaRef;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use penstock_core::error::{BoxError, Error, ErrorKind, Result, refused};
use penstock_core::record::{Record, Schema};

use super::super::Files;
use super::super::fs::{self, Handle};
use super::chunks::Chunks;
use super::footer;
use super::reader::Group;
use crate::connectors::arrow::{BatchBuilder, arrow_schema_of};

/// A row group ends at either size. The first lets readers share a file, and the second bounds memory.
const GROUP_ROWS: usize = 128 << 10;
const GROUP_BYTES: usize = 32 << 20;

/// Rows are encoded once they reach either size.
const BATCH_ROWS: usize = 1 << 10;
const BATCH_BYTES: usize = 1 << 20;

fn unencodable(error: impl Into<BoxError>) -> Error {
    Error::wrap(ErrorKind::Data, error).context("rows cannot be written as Parquet")
}

pub(in super::super) fn codec_named(name: Option<&str>) -> Result<Compression> {
    match name.map(str::to_lowercase).as_deref() {
        None | Some("snappy") => Ok(Compression::SNAPPY),
        Some("zstd") => Ok(Compression::ZSTD(Default::default())),
        Some("gzip") => Ok(Compression::GZIP(Default::default())),
        Some("lz4") => Ok(Compression::LZ4_RAW),
        Some("none" | "uncompressed") => Ok(Compression::UNCOMPRESSED),
        Some(other) => Err(refused(format!(
            "the `compression` cannot be {other:?}: give `snappy`, `zstd`, `gzip`, `lz4` or `none`"
        ))),
    }
}

/// Refuses rows that could not be written, or not be read back.
pub(in super::super) fn check_columns(schema: &Schema, partition_by: &[String]) -> Result<()> {
    let table = arrow_schema_of(schema)?;
    let (in_path, in_file): (Vec<_>, Vec<_>) =
        table.fields().iter().partition(|field| partition_by.contains(field.name()));
    match in_path.iter().find(|field| field.data_type().is_nested()) {
        Some(field) => {
            Err(refused(format!("cannot partition by `{}`: it is nested", field.name())))
        }
        None if in_file.is_empty() => {
            Err(refused("cannot partition by every column: none is left for the files".to_owned()))
        }
        None => Ok(()),
    }
}

fn encoder(schema: SchemaRef, codec: Compression) -> Result<ArrowWriter<Vec<u8>>> {
    let properties = WriterProperties::builder()
        .set_compression(codec)
        .set_max_row_group_row_count(Some(GROUP_ROWS))
        .set_max_row_group_bytes(Some(GROUP_BYTES))
        // Lists and maps then have the inner names that the format prescribes.
        .set_coerce_types(true);
    let options = ArrowWriterOptions::new().with_properties(properties.build());
    ArrowWriter::try_new_with_options(Vec::new(), schema, options.with_skip_arrow_metadata(true))
        .map_err(unencodable)
}

/// The rows of one file, on their way to being its bytes.
pub(in super::super) struct Table {
    rows: BatchBuilder,
    /// The columns that do not name folders. pyarrow refuses a column that is in both places.
    kept: Vec<usize>,
    encoder: ArrowWriter<Vec<u8>>,
}

impl Table {
    pub fn new(files: &Files, schema: &Schema) -> Result<Self> {
        let rows = BatchBuilder::new(schema)?;
        let fields = rows.schema().fields();
        let is_kept = |at: &usize| !files.partition_by.contains(fields[*at].name());
        let kept: Vec<_> = (0..fields.len()).filter(is_kept).collect();
        let schema = rows.schema().project(&kept).map_err(unencodable)?;
        let encoder = encoder(schema.into(), codec_named(files.compression.as_deref())?)?;
        Ok(Self { rows, kept, encoder })
    }

    /// Adds a row, and gives `out` the row group that it completes, if it does. A row that it
    /// cannot hold is left out, and it gives what is wrong with that.
    pub fn push(&mut self, row: &impl Record, out: &mut Vec<u8>) -> Result<Option<String>> {
        if let Err(error) = self.rows.push(row) {
            return Ok(Some(error.to_string()));
        }
        if self.rows.rows() >= BATCH_ROWS || self.rows.bytes() >= BATCH_BYTES {
            self.encode()?;
            self.drain(out);
        }
        Ok(None)
    }

    fn encode(&mut self) -> Result<()> {
        let batch = self.rows.finish()?.project(&self.kept).map_err(unencodable)?;
        self.encoder.write(&batch).map_err(unencodable)
    }

    fn drain(&mut self, out: &mut Vec<u8>) {
        out.append(&mut std::mem::take(self.encoder.inner_mut()));
    }

    /// About how much the row group in progress will add to the file.
    pub fn pending_bytes(&self) -> u64 {
        self.encoder.in_progress_size() as u64
    }

    pub fn memory(&self) -> usize {
        self.rows.bytes() + self.encoder.memory_size()
    }

    /// Ends the row group early, which frees its memory.
    pub fn end_group(&mut self, out: &mut Vec<u8>) -> Result<()> {
        self.encode()?;
        self.encoder.flush().map_err(unencodable)?;
        self.drain(out);
        Ok(())
    }

    /// Gives `out` the rest of the file.
    pub fn finish(mut self, out: &mut Vec<u8>) -> Result<()> {
        self.encode()?;
        out.append(&mut self.encoder.into_inner().map_err(unencodable)?);
        Ok(())
    }
}

/// Writes the rows of files of one schema to `joined`, durably. They are encoded anew, since the
/// row groups of small commits would make a file that is slow to read.
pub(in super::super) fn join<'a>(
    paths: impl Iterator<Item = &'a Path>,
    joined: &Path,
) -> Result<()> {
    let mut all = None;
    for path in paths {
        let file = Handle::require(path)?;
        let len = file.stat()?.len;
        let footer = footer::read(&file, path, len)?;
        let (chunks, schema) = (Chunks::new(file, len), footer.schema());
        for (number, group) in footer.metadata().row_groups().iter().enumerate() {
            let codec =
                group.columns().first().map_or(Compression::SNAPPY, |leaf| leaf.compression());
            let all = match &mut all {
                Some(all) => all,
                none => none.insert(encoder(schema.clone(), codec)?),
            };
            let columns = 0..schema.fields().len();
            let mut group = Group::open(path, chunks.clone(), &footer, number, columns)?;
            while let Some(batch) = group.next()? {
                all.write(&batch).map_err(unencodable)?;
                if !all.inner().is_empty() {
                    fs::append(joined, &std::mem::take(all.inner_mut())[..], false)?;
                }
            }
        }
    }
    let all = all.ok_or_else(|| unencodable("the files that wait to be joined have no rows"))?;
    fs::append(joined, &all.into_inner().map_err(unencodable)?[..], true)
}
