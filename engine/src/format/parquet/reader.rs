//! Cuts a file into its row groups, and reads the wanted columns of one.

use std::sync::Arc;

use arrow_array::RecordBatch;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::errors::ParquetError;
use parquet::file::metadata::ColumnChunkMetaData;
use penstock_core::connector::{Read, Reader, RowBuffer};
use penstock_core::error::{Context, Result};
use serde::de::DeserializeOwned;

use super::chunks::Chunks;
use super::footer::decoding;
use crate::format::arrow::{Decoder, Rows, Selection};
use crate::format::folders;
use crate::format::input::InputFile;
use crate::format::layout::FileSplit;
use crate::format::messages::warn_of_absent_columns;

/// So much is decoded at a time.
const BATCH_ROWS: u64 = 4 << 10;
const BATCH_BYTES: u64 = 4 << 20;

/// About what a column takes in memory. Encoded, repeated values take next to nothing.
fn decoded_bytes(column: &ColumnChunkMetaData) -> u64 {
    let text = column.unencoded_byte_array_data_bytes().unwrap_or(0);
    let values = column.num_values().saturating_mul(4).saturating_add(text);
    values.max(column.uncompressed_size()).clamp(0, 1 << 40) as u64
}

/// A split for each row group that has rows.
pub(crate) fn row_groups(footer: &ArrowReaderMetadata) -> Vec<FileSplit> {
    let (mut splits, mut first) = (Vec::new(), 0);
    for group in footer.metadata().row_groups().iter().filter(|group| group.num_rows() > 0) {
        let end = first + group.num_rows() as u64;
        let bytes: u64 = group.columns().iter().map(decoded_bytes).sum();
        splits.push(FileSplit::new(first..end, Some(bytes)));
        first = end;
    }
    splits
}

/// The number of the row group that has `row`, unless the file ends before that.
pub(crate) fn group_of(footer: &ArrowReaderMetadata, row: u64) -> Option<usize> {
    let mut end = 0;
    footer.metadata().row_groups().iter().position(|group| {
        end += group.num_rows() as u64;
        row < end
    })
}

/// The batches of some columns of one row group.
pub(crate) struct Group {
    chunks: Chunks,
    batches: ParquetRecordBatchReader,
    /// How many more rows the footer promises.
    rows_left: u64,
}

impl Group {
    pub fn open(
        chunks: Chunks,
        footer: &ArrowReaderMetadata,
        number: usize,
        mask: ProjectionMask,
    ) -> Result<Self> {
        decoding(chunks.file.clone().path(), || {
            let group = footer.metadata().row_group(number);
            let leaves = group.columns().iter().enumerate();
            let leaves = leaves.filter(|(at, _)| mask.leaf_included(*at)).map(|(_, leaf)| leaf);
            let rows_left = group.num_rows() as u64;
            let row_bytes = leaves.clone().map(decoded_bytes).sum::<u64>() / rows_left.max(1);
            chunks.expect(leaves);
            let batches =
                ParquetRecordBatchReaderBuilder::new_with_metadata(chunks.clone(), footer.clone())
                    .with_row_groups(vec![number])
                    .with_projection(mask)
                    .with_batch_size((BATCH_BYTES / row_bytes.max(1)).clamp(1, BATCH_ROWS) as usize)
                    .build()?;
            Ok(Self { chunks, batches, rows_left })
        })
    }

    pub fn next(&mut self) -> Result<Option<RecordBatch>> {
        decoding(self.chunks.file.path(), || {
            let batch =
                self.batches.next().transpose().map_err(|error| self.chunks.blame(error))?;
            let left = match &batch {
                Some(batch) => self.rows_left.checked_sub(batch.num_rows() as u64),
                None => (self.rows_left == 0).then_some(0),
            };
            let miscounted = "a row group does not have the rows that the footer says";
            self.rows_left = left.ok_or_else(|| ParquetError::General(miscounted.to_owned()))?;
            Ok(batch)
        })
    }
}

pub(super) struct GroupReader {
    /// A file without rows has none.
    group: Option<Group>,
    selection: Selection,
    /// The batch that is being handed over.
    rows: Option<Rows>,
    /// The number of the next row within the group.
    position: u64,
}

impl GroupReader {
    pub fn open(
        file: Arc<dyn InputFile>,
        footer: &ArrowReaderMetadata,
        decoder: &Decoder,
    ) -> Result<Self> {
        let selection = decoder.select(footer.schema().fields(), &folders::values_in(file.path()));
        let selection = selection.context(|| format!("cannot read {}", file.path().display()))?;
        let first = file.range().map_or(0, |rows| rows.start);
        if first == 0 && !selection.suspects.is_empty() {
            warn_of_absent_columns(file.path(), &selection.suspects);
        }
        let mask = ProjectionMask::roots(footer.parquet_schema(), selection.columns.clone());
        let open = |number| Group::open(Chunks::new(file), footer, number, mask);
        let group = group_of(footer, first).map(open).transpose()?;
        Ok(Self { group, selection, rows: None, position: 0 })
    }

    fn next_rows(&mut self) -> Result<Option<Rows>> {
        let Some(group) = &mut self.group else { return Ok(None) };
        let Some(batch) = group.next()? else { return Ok(None) };
        let rows =
            self.selection.rows(batch.schema_ref().fields(), batch.columns(), batch.num_rows());
        rows.map(Some).context(|| format!("cannot read {}", group.chunks.file.path().display()))
    }
}

impl<T: DeserializeOwned> Reader<T> for GroupReader {
    fn read(&mut self, out: &mut RowBuffer<'_, T>) -> Result<Read> {
        while !self.rows.as_mut().is_some_and(|rows| rows.pour(&mut self.position, out)) {
            self.rows = self.next_rows()?;
            if self.rows.is_none() {
                return Ok(Read::Done);
            }
        }
        Ok(Read::More)
    }
}
