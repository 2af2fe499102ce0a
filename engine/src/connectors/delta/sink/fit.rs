//! The table that a record makes, and whether a record fits one that exists.

use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Fields, Schema as ArrowSchema, SchemaRef};
use delta_kernel::engine::arrow_conversion::{TryFromArrow, TryFromKernel};
use delta_kernel::schema::{ArrayType, DataType as DeltaType, MapType, StructField, StructType};
use penstock_core::error::{Error, Result, refused};
use penstock_core::record::Schema;

use super::super::errors::FromKernel;
use crate::format::arrow::{HOLDS_JSON, arrow_schema_of, is_json};
use crate::format::stored::Types;

/// The rows that a sink is given.
#[derive(Clone)]
pub(super) struct RowType {
    pub schema: Schema,
    /// The same, as Arrow has it.
    fields: Fields,
}

impl RowType {
    pub fn new(schema: Schema, types: &Types) -> Result<Self> {
        let types = Types { uuids_as_text: true, ..types.clone() };
        Ok(Self { fields: arrow_schema_of(&schema, &types)?.fields().clone(), schema })
    }

    /// Every column is nullable, as where Spark creates a table.
    pub fn new_table(&self) -> Result<StructType> {
        new_table(&self.fields, "")
    }

    /// The columns to gather rows in: those of the `table`, with its order and types, under the
    /// record's names. It refuses a table that the rows do not fit.
    pub fn fit(&self, table: &StructType) -> Result<SchemaRef> {
        let table = ArrowSchema::try_from_kernel(table).ours()?;
        let is_positional = !matches!(self.schema, Schema::Struct(_));
        Ok(ArrowSchema::new(fitted(&self.fields, table.fields(), is_positional, "")?).into())
    }
}

fn new_table(record: &Fields, above: &str) -> Result<StructType> {
    let column = |field: &FieldRef| {
        if field.name().contains(|c| " ,;{}()\n\t=".contains(c)) {
            return Err(refused(format!(
                "only a table with mapped columns can have the name `{}`: rename the field, or \
                 create such a table with Spark",
                path(above, field)
            )));
        }
        let column = StructField::nullable(field.name(), new_type(field, &path(above, field))?);
        Ok(column.with_metadata(holds_json(field).then_some((HOLDS_JSON, true))))
    };
    StructType::try_new(record.iter().map(column).collect::<Result<Vec<_>>>()?).ours()
}

fn holds_json(field: &Field) -> bool {
    match field.data_type() {
        DataType::List(item) => holds_json(item),
        DataType::Map(entry, _) => holds_json(parts_of(entry)[1]),
        _ => is_json(field),
    }
}

/// Delta has no unsigned integers, so each takes the next type that holds it.
fn new_type(field: &Field, path: &str) -> Result<DeltaType> {
    Ok(match field.data_type() {
        DataType::UInt8 => DeltaType::SHORT,
        DataType::UInt16 => DeltaType::INTEGER,
        DataType::UInt32 => DeltaType::LONG,
        DataType::UInt64 => DeltaType::decimal(20, 0).ours()?,
        DataType::Null => return Err(refused(format!("the field `{path}` never has a value"))),
        DataType::Struct(fields) => new_table(fields, path)?.into(),
        DataType::List(item) => ArrayType::new(new_type(item, path)?, true).into(),
        DataType::Map(entry, _) => {
            let [key, value] = parts_of(entry);
            MapType::new(new_type(key, path)?, new_type(value, path)?, true).into()
        }
        plain => DeltaType::try_from_arrow(plain).ours()?,
    })
}

fn path(above: &str, field: &Field) -> String {
    if above.is_empty() { field.name().clone() } else { format!("{above}.{}", field.name()) }
}

/// The key and the value of a map's entry.
fn parts_of(entry: &Field) -> [&FieldRef; 2] {
    match entry.data_type() {
        DataType::Struct(parts) => [&parts[0], &parts[1]],
        other => unreachable!("the entry of a map is a struct, and not {other}"),
    }
}

/// With `is_positional`, serde gives the record's values without their names.
fn fitted(record: &Fields, table: &Fields, is_positional: bool, above: &str) -> Result<Fields> {
    let mut columns: Vec<Option<FieldRef>> = vec![None; table.len()];
    for (nth, field) in record.iter().enumerate() {
        let (path, name) = (path(above, field), field.name().to_lowercase());
        let Some(at) = table.iter().position(|column| column.name().to_lowercase() == name) else {
            let known: Vec<_> = table.iter().map(|column| column.name().as_str()).collect();
            return Err(refused(format!(
                "the table has no column `{path}`: add it there, or leave it out of the rows. Beside \
                 it would be {}",
                known.join(", ")
            )));
        };
        if is_positional && at != nth {
            return Err(refused(format!(
                "`{path}` has another place in the table than in the rows"
            )));
        } else if columns[at].replace(fitted_field(field, &table[at], &path)?).is_some() {
            return Err(refused(format!(
                "two fields differ from `{path}` only in case, which Delta ignores"
            )));
        }
    }
    let or_null = |(fitted, column): (Option<FieldRef>, &FieldRef)| match fitted {
        Some(fitted) => Ok(fitted),
        None if column.is_nullable() => Ok(column.clone()),
        None => Err(refused(format!(
            "the table's column `{}` is NOT NULL, and the rows have no such field",
            path(above, column)
        ))),
    };
    columns.into_iter().zip(table).map(or_null).collect()
}

fn fitted_field(field: &Field, column: &Field, path: &str) -> Result<FieldRef> {
    use DataType::*;
    let data_type = match (field.data_type(), column.data_type()) {
        (Struct(record), Struct(table)) => {
            Struct(fitted(record, table, record[0].name() == "_1", path)?)
        }
        (List(item), List(stored)) => List(fitted_field(item, stored, path)?),
        (Map(entry, _), Map(stored, _)) => {
            let pairs = parts_of(entry).into_iter().zip(parts_of(stored));
            let parts: Result<Fields> =
                pairs.map(|(part, it)| fitted_field(part, it, path)).collect();
            Map(Field::new_struct(stored.name(), parts?, false).into(), false)
        }
        (own, stored) if holds(stored, own) => stored.clone(),
        _ => return Err(misfit(field, column, path)),
    };
    // The record's metadata says whether its text is JSON.
    Ok(Arc::new(field.clone().with_data_type(data_type).with_nullable(column.is_nullable())))
}

/// Whether a column is meant for such values. One that it still cannot hold, such as a `u64` above
/// the greatest `long` or a decimal with more places, is a bad row.
fn holds(column: &DataType, field: &DataType) -> bool {
    use DataType::*;
    match (field, column) {
        (Null, _) | (Float32, Float64) | (Decimal128(..), Decimal128(..)) => true,
        (_, Decimal128(..)) => field.is_integer(),
        _ if field.is_integer() && column.is_integer() => {
            field.primitive_width() <= column.primitive_width()
        }
        _ => field == column,
    }
}

fn misfit(field: &Field, column: &Field, path: &str) -> Error {
    let named = |it: &Field| match new_type(it, path) {
        Ok(name) if !it.data_type().is_unsigned_integer() => name.to_string(),
        _ => it.data_type().to_string(),
    };
    refused(format!(
        "the table's column `{path}` is of type {}, and the rows have {} there",
        named(column),
        named(field)
    ))
}
