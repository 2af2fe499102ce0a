//! The Arrow type that each shape of a record is written as.

use std::sync::Arc;

use arrow_schema::{DataType, Field as ArrowField, Fields, SchemaRef, TimeUnit};
use penstock_core::error::{Error, ErrorKind, Result};
use penstock_core::record::{Field, Schema};

use super::flaw::Flaw;

/// The most digits that other programs read as a decimal.
pub(super) const MAX_DIGITS: u8 = 38;

/// The schema that rows of `schema` are written with. It refuses rows that have no fixed type.
pub(crate) fn arrow_schema_of(schema: &Schema) -> Result<SchemaRef> {
    let columns = match schema {
        Schema::Any => Err(Flaw::new(
            "these rows have no fixed columns, which Parquet and Arrow need: map them to a struct \
             with `#[derive(Record)]`",
        )),
        _ => fields_of(&schema.columns()),
    };
    let columns = columns.map_err(|flaw| Error::new(ErrorKind::Query, flaw))?;
    Ok(Arc::new(arrow_schema::Schema::new(columns)))
}

fn fields_of(fields: &[Field]) -> Result<Fields, Flaw> {
    if fields.is_empty() {
        return Err(Flaw::new("a struct of Parquet or Arrow needs at least one field"));
    }
    let field = |(at, Field { name, schema, .. }): (usize, &Field)| {
        let field = match fields[..at].iter().any(|earlier| earlier.name == *name) {
            true => Err(Flaw::new("two fields have this name")),
            false => field_of(name, schema),
        };
        field.map_err(|flaw| flaw.within(name))
    };
    fields.iter().enumerate().map(field).collect()
}

/// A field for each variant, of which a row sets one. Parquet has no unions.
fn variant_fields(variants: &[Field]) -> Vec<Field> {
    let field = |Field { name, schema, .. }: &Field| {
        let schema = if *schema == Schema::Unit { Schema::Bool } else { schema.clone() };
        Field::new(name, Schema::optional(schema))
    };
    variants.iter().map(field).collect()
}

fn field_of(name: &str, schema: &Schema) -> Result<ArrowField, Flaw> {
    let data_type = match schema {
        Schema::Optional(value) => return Ok(field_of(name, value)?.with_nullable(true)),
        Schema::Unit => return Ok(ArrowField::new(name, DataType::Null, true)),
        Schema::Bool => DataType::Boolean,
        Schema::I8 => DataType::Int8,
        Schema::I16 => DataType::Int16,
        Schema::I32 => DataType::Int32,
        Schema::I64 => DataType::Int64,
        Schema::U8 => DataType::UInt8,
        Schema::U16 => DataType::UInt16,
        Schema::U32 => DataType::UInt32,
        Schema::U64 => DataType::UInt64,
        Schema::I128 | Schema::U128 => DataType::Decimal128(MAX_DIGITS, 0),
        Schema::F32 => DataType::Float32,
        Schema::F64 => DataType::Float64,
        Schema::String => DataType::Utf8,
        Schema::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        Schema::List(item) => DataType::List(field_of("item", item)?.into()),
        Schema::Map(key, value) => {
            let (key, value) = (field_of("key", key)?, field_of("value", value)?);
            if key.is_nullable() {
                return Err(Flaw::new("the keys of a map cannot be optional in Parquet or Arrow"));
            }
            DataType::Map(ArrowField::new_struct("entries", vec![key, value], false).into(), false)
        }
        Schema::Struct(_) | Schema::Tuple(_) => DataType::Struct(fields_of(&schema.columns())?),
        Schema::Enum(variants) if variants.iter().all(|each| each.schema == Schema::Unit) => {
            DataType::Utf8
        }
        Schema::Enum(variants) => DataType::Struct(fields_of(&variant_fields(variants))?),
        _ => {
            return Err(Flaw::new(
                "it has no fixed type, which Parquet and Arrow need, since it contains itself or \
                 chooses how it is serialized; if serde always writes it as one type, name that: \
                 `#[record(with = String)]`",
            ));
        }
    };
    Ok(ArrowField::new(name, data_type, false))
}
