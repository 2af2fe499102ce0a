//! The columns of a table that a record reads, and what may become of them.

use arrow_schema::Schema as ArrowSchema;
use delta_kernel::Snapshot;
use delta_kernel::engine::arrow_conversion::TryFromKernel;
use delta_kernel::schema::{DataType, StructField, StructType};
use delta_kernel::table_features::{ColumnMappingMode, Operation};
use penstock_core::error::{Error, ErrorKind, Result};
use penstock_core::record::{Field, Schema};
use serde::{Deserialize, Serialize};

use super::super::errors::FromKernel;
use super::super::location::Location;
use crate::format::arrow::Decoder;
use crate::format::messages::warn_of_absent_columns;
use crate::format::names;

/// Each split has them, so that no reader needs the log.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Columns {
    /// A `StructType` as JSON, which takes far less memory as text.
    json: String,
    pub mapping: ColumnMappingMode,
}

impl Columns {
    /// It refuses a table that cannot be read.
    pub fn of(snapshot: &Snapshot, decoder: &Decoder, location: &Location) -> Result<Self> {
        let (table, schema) = (snapshot.table_configuration(), snapshot.schema());
        table.ensure_operation_supported(Operation::Scan).ours()?;
        let selection =
            decoder.select(ArrowSchema::try_from_kernel(&*schema).ours()?.fields(), &[])?;
        if !selection.suspects.is_empty() {
            warn_of_absent_columns(&location.path, &selection.suspects);
        }
        let read = selection.columns.iter().filter_map(|at| schema.field_at_index(*at)).cloned();
        let json = serde_json::to_string(&StructType::try_new(read).ours()?).ours()?;
        Ok(Self { json, mapping: table.column_mapping_mode() })
    }

    pub fn schema(&self) -> Result<StructType> {
        serde_json::from_str(&self.json).ours()
    }

    /// Whether a file gives the same rows under both. Comments and the like do not count.
    pub fn reads_like(&self, other: &Self) -> Result<bool> {
        let shape = |columns: &Self| -> Result<Vec<_>> {
            let of_column = |column: &StructField| {
                let stored = column.make_physical(columns.mapping).ours()?;
                Ok([column, &stored].map(|it| (it.name().clone(), it.data_type().to_string())))
            };
            columns.schema()?.fields().map(of_column).collect()
        };
        Ok(shape(self)? == shape(other)?)
    }

    /// Refuses `new` columns that lack one which the record reads. An `Option` would otherwise be
    /// `None` from then on, without a word.
    pub fn check_kept(&self, new: &Self, record: &Schema, decoder: &Decoder) -> Result<()> {
        let (old, new) = (self.schema()?, new.schema()?);
        // Serde may have taken a column by an alias, of which the record's schema knows nothing.
        let has_fewer = !decoder.takes_any_column() && new.num_fields() < old.num_fields();
        let by_alias = || old.field_names().find(|name| has_fewer && !new.contains(name)).cloned();
        let Some(column) = lost_field(&record.columns(), &old, &new).or_else(by_alias) else {
            return Ok(());
        };
        let message = format!(
            "it drops or renames the column `{column}`, which the query reads: change the record to \
             fit, or use a new checkpoint location"
        );
        Err(Error::new(ErrorKind::Data, message))
    }
}

/// The path of the first of `fields` that has a column in `old` and none in `new`.
fn lost_field(fields: &[Field], old: &StructType, new: &StructType) -> Option<String> {
    fn column<'a>(table: &'a StructType, fields: &[Field], name: &str) -> Option<&'a StructField> {
        let names: Vec<_> = table.field_names().map(String::as_str).collect();
        table.field_at_index(names::Columns::new(&names, fields).find(name).ok()??)
    }
    fields.iter().find_map(|field| {
        let before = column(old, fields, &field.name)?;
        let Some(after) = column(new, fields, &field.name) else {
            return Some(before.name().clone());
        };
        let within = lost_part(&field.schema, before.data_type(), after.data_type())?;
        Some(format!("{}.{within}", before.name()))
    })
}

/// The same within a value. One of another type is no loss: it is read if it fits, and is a bad row if not.
fn lost_part(record: &Schema, old: &DataType, new: &DataType) -> Option<String> {
    match (record.present(), old, new) {
        (
            Schema::Struct(fields) | Schema::Enum(fields),
            DataType::Struct(old),
            DataType::Struct(new),
        ) => lost_field(fields, old, new),
        (Schema::List(item), DataType::Array(old), DataType::Array(new)) => {
            lost_part(item, old.element_type(), new.element_type())
        }
        (Schema::Map(_, value), DataType::Map(old), DataType::Map(new)) => {
            lost_part(value, old.value_type(), new.value_type())
        }
        _ => None,
    }
}
