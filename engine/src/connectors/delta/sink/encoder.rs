//! Makes the bytes and the statistics of one file.

use arrow_array::{RecordBatch, StructArray};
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
        Ok((writer.into_inner().map_err(unencodable)?, statistics))
    }
}
