//! Encodes rows as the bytes of a file, and joins files into one.

use std::io::Write;
use std::sync::Arc;

use arrow_schema::SchemaRef;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use penstock_core::error::{BoxError, Error, ErrorKind, Result, refused};
use penstock_core::record::{Record, Schema};

use super::chunks::Chunks;
use super::footer;
use super::reader::Group;
use crate::format::arrow::{BatchBuilder, arrow_schema_of};
use crate::format::codec::RowError;
use crate::format::context::FormatContext;
use crate::format::file::FileWriter;
use crate::format::input::InputFile;
use crate::format::stored::Types;

/// A row group ends at either size. The first lets readers share a file, and the second bounds memory.
const GROUP_ROWS: usize = 128 << 10;
const GROUP_BYTES: usize = 32 << 20;

/// Rows are encoded once they reach either size.
const BATCH_ROWS: usize = 1 << 10;
const BATCH_BYTES: usize = 1 << 20;

pub(crate) fn unencodable(error: impl Into<BoxError>) -> Error {
    Error::wrap(ErrorKind::Data, error).context("rows cannot be written as Parquet")
}

pub(crate) fn codec_named(name: Option<&str>) -> Result<Compression> {
    match name.map(str::to_lowercase).as_deref() {
        None | Some("snappy") => Ok(Compression::SNAPPY),
        Some("zstd") => Ok(Compression::ZSTD(Default::default())),
        Some("gzip") => Ok(Compression::GZIP(Default::default())),
        Some("brotli") => Ok(Compression::BROTLI(Default::default())),
        Some("lz4") => Ok(Compression::LZ4_RAW),
        Some("none" | "uncompressed") => Ok(Compression::UNCOMPRESSED),
        Some(other) => Err(refused(format!(
            "the `compression` cannot be {other:?}: give `snappy`, `zstd`, `gzip`, `lz4`, `brotli` or `none`"
        ))),
    }
}

/// Refuses rows that could not be written, or not be read back.
pub(super) fn check_columns(schema: &Schema, types: &Types, partition_by: &[String]) -> Result<()> {
    let table = arrow_schema_of(schema, types)?;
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

pub(crate) fn encoder(schema: SchemaRef, codec: Compression) -> Result<ArrowWriter<Vec<u8>>> {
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
pub(super) struct ParquetWriter {
    rows: BatchBuilder,
    /// The columns that do not name folders. pyarrow refuses a column that is in both places.
    kept: Vec<usize>,
    encoder: ArrowWriter<Vec<u8>>,
    /// The record's schema and the chosen types, as text. Files that have the same can be joined.
    schema: String,
}

impl ParquetWriter {
    pub fn new(cx: &FormatContext<'_>, types: &Types, codec: Compression) -> Result<Self> {
        let rows = BatchBuilder::new(cx.schema(), types)?;
        let fields = rows.schema().fields();
        let is_kept = |at: &usize| !cx.partition_columns().contains(fields[*at].name());
        let kept: Vec<_> = (0..fields.len()).filter(is_kept).collect();
        let encoder = encoder(rows.schema().project(&kept).map_err(unencodable)?.into(), codec)?;
        Ok(Self { rows, kept, encoder, schema: format!("{} {types:?}", cx.schema()) })
    }

    /// Encodes the rows so far, and gives `out` the row group that they complete, if they do.
    fn encode(&mut self, out: &mut Vec<u8>) -> Result<()> {
        let batch = self.rows.finish()?.project(&self.kept).map_err(unencodable)?;
        self.encoder.write(&batch).map_err(unencodable)?;
        out.append(&mut std::mem::take(self.encoder.inner_mut()));
        Ok(())
    }
}

impl<T: Record> FileWriter<T> for ParquetWriter {
    fn write(&mut self, row: &T, out: &mut Vec<u8>) -> Result<(), RowError> {
        self.rows.push(row).map_err(RowError::bad)?;
        if self.rows.rows() >= BATCH_ROWS || self.rows.bytes() >= BATCH_BYTES {
            self.encode(out)?;
        }
        Ok(())
    }

    fn header(&self) -> &[u8] {
        self.schema.as_bytes()
    }

    fn held_bytes(&self) -> u64 {
        self.encoder.in_progress_size() as u64
    }

    fn held_memory(&self) -> usize {
        self.rows.bytes() + self.encoder.memory_size()
    }

    fn flush(&mut self, out: &mut Vec<u8>) -> Result<()> {
        self.encode(out)?;
        self.encoder.flush().map_err(unencodable)?;
        out.append(&mut std::mem::take(self.encoder.inner_mut()));
        Ok(())
    }

    fn finish(mut self: Box<Self>, out: &mut Vec<u8>) -> Result<()> {
        self.encode(out)?;
        out.append(&mut self.encoder.into_inner().map_err(unencodable)?);
        Ok(())
    }
}

/// Writes the rows of files of one schema as one file. They are encoded anew, since the row groups
/// of small commits would make a file that is slow to read.
pub(super) fn join(files: Vec<Arc<dyn InputFile>>, out: &mut (dyn Write + Send)) -> Result<()> {
    let mut joined = None;
    for file in files {
        let footer = footer::read(&*file)?;
        let (chunks, schema) = (Chunks::new(file), footer.schema());
        for (number, group) in footer.metadata().row_groups().iter().enumerate() {
            let codec =
                group.columns().first().map_or(Compression::SNAPPY, |leaf| leaf.compression());
            let joined = match &mut joined {
                Some(joined) => joined,
                none => none.insert(encoder(schema.clone(), codec)?),
            };
            let mut group = Group::open(chunks.clone(), &footer, number, ProjectionMask::all())?;
            while let Some(batch) = group.next()? {
                joined.write(&batch).map_err(unencodable)?;
                out.write_all(&std::mem::take(joined.inner_mut()))?;
            }
        }
    }
    let joined =
        joined.ok_or_else(|| unencodable("the files that wait to be joined have no rows"))?;
    Ok(out.write_all(&joined.into_inner().map_err(unencodable)?)?)
}
