//! The Arrow type that each shape of a record is written as.

use std::sync::Arc;

use arrow_schema::extension;
use arrow_schema::{DataType, Field as ArrowField, Fields, SchemaRef, TimeUnit};
use penstock_core::error::{Error, ErrorKind, Result};
use penstock_core::record::{Field, Schema};

use crate::format::flaw::Flaw;
use crate::format::stored::{MAX_DIGITS, Types};

/// The schema that rows of `schema` are written with. It refuses rows that have no fixed columns.
pub(crate) fn arrow_schema_of(schema: &Schema, types: &Types) -> Result<SchemaRef> {
    let mut left = types.clone();
    let columns = match schema {
        Schema::Any => Err(Flaw::new(
            "these rows have no fixed columns, which Parquet and Arrow need: map them to a struct \
             with `#[derive(Record)]`",
        )),
        _ => left.fields_of(&schema.columns(), ""),
    };
    let columns = columns.and_then(|columns| left.check_all_used().map(|()| columns));
    let columns = columns.map_err(|flaw| Error::new(ErrorKind::Query, flaw))?;
    Ok(Arc::new(arrow_schema::Schema::new(columns)))
}

/// A field for each variant, of which a row sets one. Parquet has no unions.
fn variant_fields(variants: &[Field]) -> Vec<Field> {
    let field = |Field { name, schema, .. }: &Field| {
        let schema = if *schema == Schema::Unit { Schema::Bool } else { schema.clone() };
        Field::new(name, Schema::optional(schema))
    };
    variants.iter().map(field).collect()
}

impl Types {
    fn fields_of(&mut self, fields: &[Field], above: &str) -> Result<Fields, Flaw> {
        if fields.is_empty() {
            return Err(Flaw::new("a struct of Parquet or Arrow needs at least one field"));
        }
        let field = |(at, Field { name, schema, .. }): (usize, &Field)| {
            let path = if above.is_empty() { name.clone() } else { format!("{above}.{name}") };
            let field = match fields[..at].iter().any(|earlier| earlier.name == *name) {
                true => Err(Flaw::new("two fields have this name")),
                false => self.field_of(name, schema, &path),
            };
            field.map_err(|flaw| flaw.within(name))
        };
        fields.iter().enumerate().map(field).collect()
    }

    fn field_of(&mut self, name: &str, schema: &Schema, path: &str) -> Result<ArrowField, Flaw> {
        let data_type = match schema {
            Schema::Optional(value) => {
                return Ok(self.field_of(name, value, path)?.with_nullable(true));
            }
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
            Schema::Decimal => {
                let (digits, places) = self.take_decimal(path)?;
                DataType::Decimal128(digits, places as i8)
            }
            Schema::String => DataType::Utf8,
            Schema::Bytes => DataType::Binary,
            Schema::Uuid if self.uuids_as_text => DataType::Utf8,
            Schema::Uuid => {
                let field = ArrowField::new(name, DataType::FixedSizeBinary(16), false);
                return Ok(field.with_extension_type(extension::Uuid));
            }
            Schema::Date => DataType::Date32,
            Schema::LocalDateTime => DataType::Timestamp(TimeUnit::Microsecond, None),
            Schema::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            Schema::List(item) => DataType::List(self.field_of("item", item, path)?.into()),
            Schema::Map(key, value) => {
                let (key, value) =
                    (self.field_of("key", key, "")?, self.field_of("value", value, path)?);
                if key.is_nullable() {
                    return Err(Flaw::new(
                        "the keys of a map cannot be optional in Parquet or Arrow",
                    ));
                }
                DataType::Map(
                    ArrowField::new_struct("entries", vec![key, value], false).into(),
                    false,
                )
            }
            Schema::Struct(_) | Schema::Tuple(_) => {
                DataType::Struct(self.fields_of(&schema.columns(), path)?)
            }
            Schema::Enum(variants) if variants.iter().all(|each| each.schema == Schema::Unit) => {
                DataType::Utf8
            }
            Schema::Enum(variants) => {
                DataType::Struct(self.fields_of(&variant_fields(variants), path)?)
            }
            // A JSON value, or one that contains itself or chooses how it is serialized.
            _ => {
                let field = ArrowField::new(name, DataType::Utf8, true);
                return Ok(field.with_extension_type(extension::Json::default()));
            }
        };
        Ok(ArrowField::new(name, data_type, false))
    }
}
