//! Gathers one worker's rows of one epoch, and stages a file for each of their partitions.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch, UInt32Array};
use arrow_schema::{Field, Schema as ArrowSchema, SchemaRef};
use delta_kernel::Engine;
use delta_kernel::arrow::compute::{concat_batches, take_record_batch};
use delta_kernel::arrow::row::{RowConverter, SortField};
use delta_kernel::engine::arrow_conversion::scalar::extract_primitive_scalar;
use delta_kernel::engine::arrow_data::{ArrowEngineData, EngineDataArrowExt};
use delta_kernel::engine::arrow_expression::evaluate_expression::to_json;
use delta_kernel::transaction::BoundWriteContext;
use parquet::basic::Compression;
use penstock_core::connector::Writer;
use penstock_core::error::{Error, ErrorKind, Result};
use penstock_core::record::{Record, Schema};

use super::super::errors::FromKernel;
use super::super::log::Partition;
use super::encoder::FileEncoder;
use super::layout::Layout;
use super::staging::{StagedFile, Staging};
use crate::format::arrow::BatchBuilder;
use crate::format::parquet::writer::unencodable;

/// Files are written once the rows that wait take this much memory.
const HELD_BYTES: usize = 64 << 20;

/// So many rows are encoded at a time.
const BATCH_ROWS: usize = 4 << 10;

/// What the writers of one run share.
pub(super) struct Target {
    pub staging: Staging,
    pub layout: Layout,
    pub record: Schema,
    /// The table's columns, under the record's names.
    pub columns: SchemaRef,
    pub codec: Compression,
    pub max_file_bytes: u64,
}

struct PartitionRows {
    context: BoundWriteContext,
    /// Their numbers among all the rows that wait.
    rows: Vec<u32>,
}

pub(super) struct RowWriter {
    target: Arc<Target>,
    /// The names of its files are these, with a number between them.
    prefix: String,
    run_id: String,
    builder: BatchBuilder,
    /// The places of the partition columns, and what makes a key of their values.
    partition_columns: Vec<usize>,
    keys: RowConverter,
    partitions: HashMap<Box<[u8]>, PartitionRows>,
    batches: Vec<RecordBatch>,
    rows: u32,
    bytes: usize,
    staged: Vec<String>,
}

impl RowWriter {
    pub fn new(target: Arc<Target>, epoch: u64, worker: usize, run_id: &str) -> Result<Self> {
        let Target { layout, record, columns, .. } = &*target;
        let places = layout.partition_by.iter().filter_map(|it| layout.columns.index_of(it.name()));
        let partition_columns: Vec<_> = places.collect();
        let types = partition_columns.iter().map(|at| columns.field(*at).data_type().clone());
        Ok(Self {
            prefix: format!("{epoch:08}-{worker:03}"),
            run_id: run_id.to_owned(),
            builder: BatchBuilder::with_columns(record, columns.clone()),
            keys: RowConverter::new(types.map(SortField::new).collect()).map_err(unencodable)?,
            partition_columns,
            partitions: HashMap::new(),
            batches: Vec::new(),
            rows: 0,
            bytes: 0,
            staged: Vec::new(),
            target,
        })
    }

    /// Sorts the rows of the builder into partitions. It gives those that can have none, and why.
    fn sort_rows(&mut self) -> Result<Vec<(usize, String)>> {
        let (batch, mut refused) = (self.builder.finish()?, Vec::new());
        let values: Vec<ArrayRef> =
            self.partition_columns.iter().map(|at| batch.column(*at).clone()).collect();
        let keys = self.keys.convert_columns(&values).map_err(unencodable)?;
        for (row, number) in (0..batch.num_rows()).zip(self.rows..) {
            let key = if values.is_empty() { &[] } else { keys.row(row).data() };
            if let Some(partition) = self.partitions.get_mut(key) {
                partition.rows.push(number);
                continue;
            }
            let scalars = values.iter().map(|array| extract_primitive_scalar(array, row).ours());
            let bind = |values| {
                // What could not be read back would fail the append, when it is too late for a bad row.
                let context = self.target.layout.bind(values)?;
                self.target.layout.bind_spelled(&spelled(&context)).map(|_| context)
            };
            match scalars.collect::<Result<_>>().and_then(bind) {
                Ok(context) => {
                    self.partitions
                        .insert(key.into(), PartitionRows { context, rows: vec![number] });
                }
                Err(error) => refused.push((row, format!("it can have no partition: {error}"))),
            }
        }
        self.rows += batch.num_rows() as u32;
        self.bytes += batch.get_array_memory_size();
        self.batches.push(batch);
        if self.bytes >= HELD_BYTES {
            self.stage_all()?;
        }
        Ok(refused)
    }

    fn stage_all(&mut self) -> Result<()> {
        let Target { layout, columns, .. } = &*self.target;
        let all =
            concat_batches(columns, &std::mem::take(&mut self.batches)).map_err(unencodable)?;
        (self.rows, self.bytes) = (0, 0);
        // The files have the table's names, and no partition column.
        let fields = columns.fields().iter().zip(layout.columns.field_names());
        let fields: Vec<_> =
            fields.map(|(field, name)| Field::clone(field).with_name(name)).collect();
        let all = RecordBatch::try_new(ArrowSchema::new(fields).into(), all.columns().to_vec());
        let kept: Vec<_> =
            (0..columns.fields().len()).filter(|at| !self.partition_columns.contains(at)).collect();
        let all = all.and_then(|all| all.project(&kept)).map_err(unencodable)?;
        std::mem::take(&mut self.partitions)
            .into_values()
            .try_for_each(|rows| self.stage(&all, rows))
    }

    fn stage(
        &mut self,
        all: &RecordBatch,
        PartitionRows { context, rows }: PartitionRows,
    ) -> Result<()> {
        let Target { staging, layout, codec, max_file_bytes, .. } = &*self.target;
        let to_stored = staging.location.evaluation_handler().new_expression_evaluator(
            context.logical_data_schema().clone(),
            context.logical_to_physical(),
            context.physical_data_schema().clone().into(),
        );
        let (to_stored, mut batches) = (to_stored.ours()?, rows.chunks(BATCH_ROWS).peekable());
        while batches.peek().is_some() {
            let mut file = FileEncoder::new(&context, *codec);
            while let Some(rows) = batches.next_if(|_| file.len() < *max_file_bytes) {
                let batch = take_record_batch(all, &UInt32Array::from(rows.to_vec()))
                    .map_err(unencodable)?;
                file.write(
                    to_stored
                        .evaluate(&ArrowEngineData::new(batch))
                        .try_into_record_batch()
                        .ours()?,
                )?;
            }
            let (bytes, statistics) = file.finish()?;
            let file = StagedFile {
                name: format!("{}-{:04}-{}", self.prefix, self.staged.len(), self.run_id),
                len: bytes.len() as u64,
                partition: spelled(&context),
                statistics: to_json(&statistics).ours()?.as_string::<i32>().value(0).to_owned(),
                layout: layout.fingerprint,
            };
            staging.location.write(&staging.path(&file.name), &bytes)?;
            self.staged.push(serde_json::to_string(&file).expect("its keys are text"));
        }
        Ok(())
    }
}

fn spelled(context: &BoundWriteContext) -> Partition {
    context.physical_partition_values().clone().into_iter().collect()
}

impl<T: Record> Writer<T> for RowWriter {
    fn write(&mut self, rows: Vec<T>) -> Result<()> {
        match self.write_or_reject(rows)?.into_iter().next() {
            Some((_, problem)) => Err(Error::new(ErrorKind::Data, problem)),
            None => Ok(()),
        }
    }

    fn write_or_reject(&mut self, rows: Vec<T>) -> Result<Vec<(usize, String)>> {
        let (mut taken, mut refused) = (Vec::with_capacity(rows.len()), Vec::new());
        for (index, row) in rows.iter().enumerate() {
            match self.builder.push(row) {
                Ok(()) => taken.push(index),
                Err(error) => refused.push((index, error.to_string())),
            }
        }
        refused.extend(self.sort_rows()?.into_iter().map(|(row, why)| (taken[row], why)));
        refused.sort_unstable();
        Ok(refused)
    }

    fn finish(mut self: Box<Self>) -> Result<Vec<String>> {
        self.stage_all()?;
        Ok(self.staged)
    }
}
