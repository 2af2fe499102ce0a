//! Reads the footer of a file, which has its schema and its row groups.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Schema, TimeUnit};
use parking_lot::Mutex;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::Type;
use parquet::errors::ParquetError;
use parquet::file::metadata::{FileMetaData, ParquetMetaDataReader};
use parquet::schema::types::ColumnDescPtr;
use penstock_core::error::{Error, Result, catch_panic};

use crate::format::arrow::JULIAN;
use crate::format::input::InputFile;
use crate::format::messages::{bad_data, cannot_read};

const MAGIC: &[u8] = b"PAR1";
const MAX_FOOTER_BYTES: u64 = 256 << 20;
const KEPT: usize = 8;

/// The footers of the last few files, so that each row group does not parse one again.
#[derive(Debug, Default)]
pub(super) struct Footers(Mutex<Vec<(Version, ArrowReaderMetadata)>>);

/// A file's path, size and version.
type Version = (PathBuf, u64, u64);

impl Footers {
    pub fn of(&self, file: &dyn InputFile) -> Result<ArrowReaderMetadata> {
        let version = (file.path().to_owned(), file.size(), file.version());
        // The planner comes first, with no range, and must not trust what an earlier query saw.
        let known = |(kept, _): &&(Version, _)| file.range().is_some() && *kept == version;
        if let Some((_, footer)) = self.0.lock().iter().find(known) {
            return Ok(footer.clone());
        }
        let footer = read(file)?;
        let mut kept = self.0.lock();
        kept.insert(0, (version, footer.clone()));
        kept.truncate(KEPT);
        Ok(footer)
    }
}

/// Whether a file that starts with `head` and ends with `tail` has been begun as Parquet and not ended.
pub(super) fn is_missing(head: &[u8], tail: &[u8]) -> bool {
    let is_begun = head.starts_with(MAGIC) || head.len() > 1 && MAGIC.starts_with(head);
    is_begun && !(tail.len() > MAGIC.len() && tail.ends_with(MAGIC))
}

/// Runs a step of decoding the file at `path`. The decoder panics on some damage.
pub(super) fn decoding<T>(
    path: &Path,
    step: impl FnOnce() -> Result<T, ParquetError>,
) -> Result<T> {
    let why = match catch_panic(|| Ok(step())) {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(ParquetError::External(error))) => match error.downcast::<Error>() {
            Ok(of_the_disk) => return Err(*of_the_disk),
            Err(error) => error.to_string(),
        },
        Ok(Err(error)) => error.to_string(),
        Err(panic) => panic.to_string(),
    };
    let message = format!("it is damaged, or uses a part of Parquet that is not supported: {why}");
    Err(cannot_read(path, bad_data(message)))
}

pub(crate) fn read(file: &dyn InputFile) -> Result<ArrowReaderMetadata> {
    let (path, len) = (file.path(), file.size());
    let refuse = |why| Err(cannot_read(path, bad_data(why)));
    let end = file.read_at(len.saturating_sub(8), 8)?;
    let size = match end.split_first_chunk() {
        Some((size, MAGIC)) => u64::from(u32::from_le_bytes(*size)),
        Some((_, b"PARE")) => return refuse("it is encrypted, which is not supported"),
        _ if file.read_at(0, 4)? == MAGIC => {
            return refuse("it has no Parquet footer: it is cut short");
        }
        _ => return refuse("it is not a Parquet file; to leave out other files, see `glob`"),
    };
    if size + 12 > len {
        return refuse("it is damaged: its footer is longer than the file");
    } else if size > MAX_FOOTER_BYTES {
        return refuse("its footer is longer than 256 MiB");
    }
    let bytes = file.read_at(len - 8 - size, size)?;
    decoding(path, || {
        let metadata = Arc::new(ParquetMetaDataReader::decode_metadata(&bytes)?);
        let mut rows = metadata.row_groups().iter().map(|group| group.num_rows());
        let rows = rows.try_fold(0_i64, |sum, rows| sum.checked_add(rows).filter(|_| rows >= 0));
        if rows != Some(metadata.file_metadata().num_rows()) {
            return Err(ParquetError::General("its counts of rows disagree".to_owned()));
        }
        // The Arrow schema that a writer may have left says only how it held the values in memory.
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let plain = ArrowReaderMetadata::try_new(metadata.clone(), options.clone())?;
        let mut leaves = plain.parquet_schema().columns().iter();
        let julian = Julian::of(metadata.file_metadata());
        let fields = plain.schema().fields().iter().map(|it| refined(it, &mut leaves, julian));
        let schema = Schema::new(fields.collect::<Vec<_>>());
        if schema.fields() == plain.schema().fields() {
            return Ok(plain);
        }
        ArrowReaderMetadata::try_new(metadata, options.with_schema(schema.into()))
    })
}

/// Which of a file's times are in the calendar of Spark 2. Later versions say so if they write that.
#[derive(Clone, Copy)]
struct Julian {
    int96: bool,
    others: bool,
}

impl Julian {
    fn of(file: &FileMetaData) -> Self {
        let note = |name: &str| {
            let mut notes = file.key_value_metadata().into_iter().flatten();
            let found = notes.find(|note| note.key.strip_prefix("org.apache.spark.") == Some(name));
            found.map(|note| note.value.as_deref().unwrap_or_default())
        };
        let is_before = |release: [u32; 2]| match note("version") {
            Some(version) => version.split('.').map(|it| it.parse().unwrap_or(0)).lt(release),
            None => note("sql.parquet.row.metadata").is_some(),
        };
        Self {
            int96: is_before([3, 1]) || note("legacyINT96").is_some(),
            others: is_before([3, 0]) || note("legacyDateTime").is_some(),
        }
    }
}

/// Marks times of the Julian calendar, and has INT96 read as microseconds: as nanoseconds, the years
/// before 1677 and after 2262 would wrap around without a word.
fn refined(
    field: &FieldRef,
    leaves: &mut std::slice::Iter<'_, ColumnDescPtr>,
    julian: Julian,
) -> FieldRef {
    let mut field = Field::clone(field);
    let data_type = match field.data_type().clone() {
        DataType::List(item) => DataType::List(refined(&item, leaves, julian)),
        DataType::Map(entries, sorted) => DataType::Map(refined(&entries, leaves, julian), sorted),
        DataType::Struct(parts) => {
            DataType::Struct(parts.iter().map(|part| refined(part, leaves, julian)).collect())
        }
        plain => {
            let is_int96 = leaves.next().is_some_and(|leaf| leaf.physical_type() == Type::INT96);
            if plain.is_temporal() && if is_int96 { julian.int96 } else { julian.others } {
                field.metadata_mut().insert(JULIAN.to_owned(), String::new());
            }
            if is_int96 { DataType::Timestamp(TimeUnit::Microsecond, None) } else { plain }
        }
    };
    field.with_data_type(data_type).into()
}
