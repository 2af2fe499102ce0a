//! How one version of a table wants its files written.

use std::collections::HashMap;
use std::sync::Arc;

use delta_kernel::SnapshotRef;
use delta_kernel::committer::FileSystemCommitter;
use delta_kernel::expressions::Scalar;
use delta_kernel::schema::{SchemaRef, StructField};
use delta_kernel::table_features::ColumnMappingMode;
use delta_kernel::transaction::{BoundWriteContext, Transaction, UpdateTableOperation, WriteState};
use penstock_core::error::{Result, refused};
use twox_hash::XxHash3_64;

use super::super::errors::FromKernel;
use super::super::location::Location;
use super::super::log::{Partition, partition_value};

/// What the log's commits name as their writer.
pub(super) const WRITER: &str = concat!("Penstock/", env!("CARGO_PKG_VERSION"));

pub(super) struct Layout {
    pub columns: SchemaRef,
    pub partition_by: Vec<StructField>,
    pub statistics: SchemaRef,
    /// Files that were written for the same one need no change.
    pub fingerprint: u64,
    mapping: ColumnMappingMode,
    state: Arc<WriteState>,
}

/// Begins an append on top of `snapshot`. The kernel refuses a feature that it cannot honour.
pub(super) fn transaction(snapshot: &SnapshotRef, location: &Location) -> Result<Transaction> {
    let update = snapshot.clone().update_table(UpdateTableOperation::StreamingUpdate, WRITER, true);
    update.with_blind_append().build(location, Box::new(FileSystemCommitter::new())).ours()
}

impl Layout {
    pub fn of(snapshot: &SnapshotRef, location: &Location) -> Result<Self> {
        let (transaction, columns) = (transaction(snapshot, location)?, snapshot.schema());
        let names = transaction.logical_partition_columns();
        let partition_by = names.iter().filter_map(|name| columns.field(name)).cloned().collect();
        let table = snapshot.table_configuration();
        let (mapping, schema) = (table.column_mapping_mode(), table.metadata().schema_string());
        let (protocol, with_statistics) = (table.protocol(), transaction.stats_columns());
        let all = format!("{schema} {names:?} {mapping:?} {protocol:?} {with_statistics:?}");
        Ok(Self {
            state: transaction.write_state().ours()?,
            statistics: transaction.stats_schema().ours()?,
            fingerprint: XxHash3_64::oneshot(all.as_bytes()),
            columns,
            partition_by,
            mapping,
        })
    }

    /// How to write a file whose partition columns have these values.
    pub fn bind(&self, values: Vec<Scalar>) -> Result<BoundWriteContext> {
        let names = self.partition_by.iter().map(|column| column.name().clone());
        let (builder, values) =
            (self.state.write_context_builder(), HashMap::from_iter(names.zip(values)));
        if values.is_empty() { builder } else { builder.with_partition_values(values) }
            .build()
            .ours()
    }

    /// The same, for the values as the log spells them.
    pub fn bind_spelled(&self, partition: &Partition) -> Result<BoundWriteContext> {
        let value = |column: &StructField| {
            let text = partition.get(column.physical_name(self.mapping))?;
            Some(partition_value(column, text.as_deref()))
        };
        match self.partition_by.iter().map(value).collect::<Option<Result<Vec<_>>>>() {
            Some(values) if partition.len() == self.partition_by.len() => self.bind(values?),
            _ => Err(refused(
                "the table has been given other partition columns while rows were on their way to \
                 it: restore it, or use a new checkpoint location",
            )),
        }
    }
}
