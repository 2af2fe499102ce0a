//! The columns of a table that a record reads, and what may become of them.

use arrow_schema::Schema as ArrowSchema;
use delta_kernel::Snapshot;
use delta_kernel::engine::arrow_conversion::TryFromKernel;
use delta_kernel::schema::{DataType, StructField, StructType};
use delta_kernel::table_features::{ColumnMappingMode, Operation};
use penstock_core::error::{Error, ErrorKind, Result};
use penstock_core::record::Schema;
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
}

/// Refuses a new version in which a column that `record` reads is no longer what it was. An `Option`
/// would otherwise be `None` from then on, without a word.
pub(super) fn check_kept(record: &Schema, old: &Snapshot, new: &Snapshot) -> Result<()> {
    let modes = [old, new].map(|version| version.table_configuration().column_mapping_mode());
    let record =
        if *record == Schema::Any { Schema::Any } else { Schema::Struct(record.columns()) };
    let Some(column) = lost_field(&record, &old.schema(), &new.schema(), modes) else {
        return Ok(());
    };
    let message = format!(
        "it drops, renames or retypes the column `{column}`, which the query reads: change the \
         record to fit, or use a new checkpoint location"
    );
    Err(Error::new(ErrorKind::Data, message))
}

/// The path of the first field of `old` that `record` reads and that `new` does not carry on.
fn lost_field(
    record: &Schema,
    old: &StructType,
    new: &StructType,
    modes: [ColumnMappingMode; 2],
) -> Option<String> {
    let fields = match record {
        Schema::Struct(fields) | Schema::Enum(fields) => fields.clone(),
        Schema::Tuple(_) => record.columns(),
        // It takes whatever fields there are.
        _ => return None,
    };
    let old_names: Vec<_> = old.field_names().map(String::as_str).collect();
    let columns = names::Columns::new(&old_names, &fields);
    fields.iter().find_map(|field| {
        let before = old.field_at_index(columns.find(&field.name).ok()??)?;
        let is_same =
            |it: &&StructField| it.physical_name(modes[1]) == before.physical_name(modes[0]);
        let Some(after) = new.field(before.name()).filter(is_same) else {
            return Some(before.name().clone());
        };
        let within = lost_part(&field.schema, before.data_type(), after.data_type(), modes)?;
        Some(format!("{}{within}", before.name()))
    })
}

/// The same within a value. The path is empty if its own type has changed.
fn lost_part(
    record: &Schema,
    old: &DataType,
    new: &DataType,
    modes: [ColumnMappingMode; 2],
) -> Option<String> {
    let (key, item) = match record.present() {
        Schema::List(item) => (&Schema::Any, &**item),
        Schema::Map(key, value) => (&**key, &**value),
        _ => (&Schema::Any, &Schema::Any),
    };
    match (old, new) {
        (DataType::Struct(old), DataType::Struct(new)) => {
            lost_field(record.present(), old, new, modes).map(|path| format!(".{path}"))
        }
        (DataType::Array(old), DataType::Array(new)) => {
            lost_part(item, old.element_type(), new.element_type(), modes)
        }
        (DataType::Map(old), DataType::Map(new)) => {
            let in_keys = lost_part(key, old.key_type(), new.key_type(), modes);
            in_keys.or_else(|| lost_part(item, old.value_type(), new.value_type(), modes))
        }
        (DataType::Primitive(old), DataType::Primitive(new)) if old.can_widen_to(new) => None,
        _ => (old != new).then(String::new),
    }
}
