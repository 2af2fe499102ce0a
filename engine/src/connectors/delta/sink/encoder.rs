//! Makes the bytes and the statistics of one file.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, Float32Type, Float64Type, TimestampMicrosecondType};
use arrow_array::{Array, ArrayRef, RecordBatch, StructArray, new_null_array};
use arrow_schema::DataType;
use delta_kernel::arrow::compute::concat_batches;
use delta_kernel::transaction::BoundWriteContext;
use delta_kernel_default_engine::stats::FileStatsAccumulator;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use penstock_core::error::Result;

use super::super::errors::FromKernel;
use crate::format::parquet::writer::{encoder, unencodable};

/// Smaller batches are put together first, since the statistics keep a row for each batch.
const BATCH_ROWS: usize = 1 << 10;
const BATCH_BYTES: usize = 4 << 20;

/// The days from the year 1 to the year 9999, which are those that every reader of a log can parse.
const DAYS: Range<i64> = -719_162..2_932_897;
const MICROS_A_DAY: i64 = 86_400_000_000;

pub(super) struct FileEncoder {
    codec: Compression,
    /// The first batch gives it its schema.
    writer: Option<ArrowWriter<Vec<u8>>>,
    statistics: FileStatsAccumulator,
    waiting: Vec<RecordBatch>,
    waiting_rows: usize,
    waiting_bytes: usize,
}

impl FileEncoder {
    pub fn new(context: &BoundWriteContext, codec: Compression) -> Self {
        let statistics =
            FileStatsAccumulator::new(context.stats_columns(), context.physical_data_schema());
        Self {
            codec,
            writer: None,
            statistics,
            waiting: Vec::new(),
            waiting_rows: 0,
            waiting_bytes: 0,
        }
    }

    /// Takes rows whose columns are as the table stores them.
    pub fn write(&mut self, batch: RecordBatch) -> Result<()> {
        self.waiting_rows += batch.num_rows();
        self.waiting_bytes += batch.get_array_memory_size();
        self.waiting.push(batch);
        if self.waiting_rows >= BATCH_ROWS || self.waiting_bytes >= BATCH_BYTES {
            self.encode()?;
        }
        Ok(())
    }

    fn encode(&mut self) -> Result<()> {
        let Some(schema) = self.waiting.first().map(RecordBatch::schema) else { return Ok(()) };
        let batch =
            concat_batches(&schema, &std::mem::take(&mut self.waiting)).map_err(unencodable)?;
        (self.waiting_rows, self.waiting_bytes) = (0, 0);
        self.statistics.merge(&batch).ours()?;
        let writer = match &mut self.writer {
            Some(writer) => writer,
            none => none.insert(encoder(schema, self.codec)?),
        };
        writer.write(&batch).map_err(unencodable)
    }

    /// About how large the file is so far.
    pub fn len(&self) -> u64 {
        self.writer.as_ref().map_or(0, |it| it.bytes_written() + it.in_progress_size()) as u64
    }

    /// It must have been given a row.
    pub fn finish(mut self) -> Result<(Vec<u8>, StructArray)> {
        self.encode()?;
        let written = self.writer.zip(self.statistics.finish().ours()?);
        let (writer, statistics) = written.ok_or_else(|| unencodable("a file has no rows"))?;
        Ok((writer.into_inner().map_err(unencodable)?, without_false_bounds(statistics)?))
    }
}

/// Leaves out the least and the greatest value of a column that has a NaN or a time beyond the calendar.
/// Readers disagree on where a NaN belongs, and would skip the file wrongly.
fn without_false_bounds(statistics: StructArray) -> Result<StructArray> {
    let (fields, mut sections, nulls) = statistics.into_parts();
    if let Some(((min, _), (max, _))) = fields.find("minValues").zip(fields.find("maxValues")) {
        [sections[min], sections[max]] = true_bounds([&sections[min], &sections[max]])?;
    }
    StructArray::try_new(fields, sections, nulls).map_err(unencodable)
}

fn true_bounds(bounds: [&ArrayRef; 2]) -> Result<[ArrayRef; 2]> {
    let (Some(least), Some(greatest)) = (bounds[0].as_struct_opt(), bounds[1].as_struct_opt())
    else {
        let is_false = bounds.iter().any(|bound| bound.is_valid(0) && is_no_bound(bound));
        return Ok(
            bounds.map(|it| if is_false { new_null_array(it.data_type(), 1) } else { it.clone() })
        );
    };
    let pairs = least.columns().iter().zip(greatest.columns());
    let parts: Vec<_> = pairs.map(|pair| true_bounds(pair.into())).collect::<Result<_>>()?;
    let rebuilt = |own: &StructArray, at: usize| -> Result<ArrayRef> {
        let columns = parts.iter().map(|part| part[at].clone()).collect();
        let rebuilt = StructArray::try_new_with_length(
            own.fields().clone(),
            columns,
            own.nulls().cloned(),
            1,
        );
        Ok(Arc::new(rebuilt.map_err(unencodable)?))
    };
    Ok([rebuilt(least, 0)?, rebuilt(greatest, 1)?])
}

/// Arrow puts a NaN at one end or the other, so one of the bounds shows it.
fn is_no_bound(value: &ArrayRef) -> bool {
    match value.data_type() {
        DataType::Float32 => value.as_primitive::<Float32Type>().value(0).is_nan(),
        DataType::Float64 => value.as_primitive::<Float64Type>().value(0).is_nan(),
        DataType::Date32 => !DAYS.contains(&value.as_primitive::<Date32Type>().value(0).into()),
        DataType::Timestamp(..) => {
            let micros = value.as_primitive::<TimestampMicrosecondType>().value(0);
            !DAYS.contains(&micros.div_euclid(MICROS_A_DAY))
        }
        _ => false,
    }
}
