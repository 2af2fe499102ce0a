//! One of a table's Parquet files, read as the columns that the table has now.

use std::io::Read;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use arrow_array::RecordBatch;
use delta_kernel::engine::arrow_utils::{fixup_parquet_read, parquet_read_plan};
use delta_kernel::schema::SchemaRef;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use penstock_core::error::{Context, Error, Result};

use super::errors::FromKernel;
use super::location::Location;
use crate::format::InputFile;
use crate::format::arrow::check_calendar;
use crate::format::parquet::chunks::Chunks;
use crate::format::parquet::footer;
use crate::format::parquet::reader::{Group, group_of, row_groups};
use crate::storage::{Handle, cannot};

pub(super) type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

pub(super) struct DataFile {
    bytes: Arc<WholeFile>,
    pub footer: ArrowReaderMetadata,
}

impl DataFile {
    /// `None` if there is no such file.
    pub fn open(location: &Location, path: &Path) -> Result<Option<Self>> {
        let Some(file) = location.volume().open(path)? else { return Ok(None) };
        let bytes = Arc::new(WholeFile { len: file.stat()?.len, file });
        Ok(Some(Self { footer: footer::read(&*bytes)?, bytes }))
    }

    /// The numbers of the rows of each row group that has any, and its size once it is decoded.
    pub fn groups(&self) -> Vec<(Range<u64>, u64)> {
        let groups = row_groups(&self.footer).into_iter();
        groups.map(|group| (group.range, group.bytes.unwrap_or(0))).collect()
    }

    /// The columns `stored` of all row groups, or of the one that starts at `first_row`, under the
    /// names of `shown`. The kernel finds them by name or id, widens them, and fills in those that are missing.
    pub fn batches(
        self,
        stored: &SchemaRef,
        shown: SchemaRef,
        first_row: Option<u64>,
        url: String,
    ) -> Result<Batches> {
        let Self { bytes, footer } = self;
        let failed = cannot("read", bytes.path());
        let (order, mask) = parquet_read_plan(stored, &footer).ours().map_err(|error| {
            // The kernel does not say which column is of another type.
            let fails = |name| {
                stored.project(&[name]).and_then(|it| parquet_read_plan(&it, &footer)).is_err()
            };
            match stored.field_names().zip(shown.field_names()).find(|(name, _)| fails(*name)) {
                Some((_, name)) => error.context(format_args!("{failed}: column `{name}`")),
                None => error.context(&failed),
            }
        })?;
        let mask = mask.unwrap_or_else(ProjectionMask::all);
        let groups = footer.metadata().row_groups();
        let numbers: Vec<_> = match first_row {
            Some(row) => group_of(&footer, row).into_iter().collect(),
            None => (0..groups.len()).filter(|at| groups[*at].num_rows() > 0).collect(),
        };
        let (chunks, mut numbers, mut group) = (Chunks::new(bytes), numbers.into_iter(), None);
        let mut next_stored = move || loop {
            if let Some(batch) = group.as_mut().map(Group::next).transpose()?.flatten() {
                return Ok(Some(batch));
            }
            let Some(number) = numbers.next() else { return Ok(None) };
            group = Some(Group::open(chunks.clone(), &footer, number, mask.clone())?);
        };
        let conform = move |batch: RecordBatch| -> Result<RecordBatch> {
            for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
                check_calendar(field, array).map_err(|flaw| flaw.within(field.name()))?;
            }
            if shown.num_fields() == 0 {
                return batch.project(&[]).ours();
            }
            Ok(fixup_parquet_read(batch, &order, None, Some(&url), Some(&shown)).ours()?.into())
        };
        let batches = std::iter::from_fn(move || next_stored().transpose());
        Ok(Box::new(
            batches.map(move |batch: Result<_, Error>| conform(batch?).context(|| &failed)),
        ))
    }
}

/// A table's files never change, so there are no versions to tell apart.
struct WholeFile {
    file: Handle,
    len: u64,
}

impl crate::sealed::Sealed for WholeFile {}

impl InputFile for WholeFile {
    fn path(&self) -> &Path {
        &self.file.path
    }

    fn size(&self) -> u64 {
        self.len
    }

    fn version(&self) -> u64 {
        0
    }

    fn range(&self) -> Option<Range<u64>> {
        None
    }

    fn is_piecewise(&self) -> bool {
        false
    }

    fn already_read(&self) -> u64 {
        0
    }

    fn read_at(&self, offset: u64, len: u64) -> Result<Vec<u8>> {
        self.file.read_at(offset, len.min(self.len.saturating_sub(offset)))
    }

    fn bytes(&self, offset: u64) -> Result<Box<dyn Read + Send>> {
        Ok(self.file.stream(offset, self.len))
    }

    fn text(&self, offset: u64) -> Result<Box<dyn Read + Send>> {
        self.bytes(offset)
    }
}
