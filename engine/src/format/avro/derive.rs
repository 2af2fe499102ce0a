//! The Avro schema that a record's type is written with.

use std::collections::HashSet;

use penstock_core::error::{Result, refused};
use penstock_core::record::{Field, Schema};
use serde_json::{Value, json};

use crate::format::flaw::Flaw;
use crate::format::stored::{MAX_DIGITS, Types};

const PRIMITIVES: [&str; 8] =
    ["null", "boolean", "int", "long", "float", "double", "bytes", "string"];

/// The name of a Rust type, without its path and its parameters.
pub(super) fn name_of<T>() -> &'static str {
    let path = std::any::type_name::<T>().split('<').next().unwrap_or_default();
    if path.starts_with(['(', '[']) { "Row" } else { path.rsplit("::").next().unwrap_or(path) }
}

/// The schema's JSON. `name` may have a namespace. The types within get names that start with it.
pub(super) fn schema_text(schema: &Schema, name: &str, types: &Types) -> Result<String> {
    let name = Vec::from_iter(name.split('.').map(legal)).join(".");
    let mut deriver = Deriver { types: types.clone(), names: HashSet::new() };
    let json = match schema {
        Schema::Any => Err(Flaw::new(
            "these rows have no fixed columns, which Avro needs: map them to a struct with \
             `#[derive(Record)]`",
        )),
        _ => deriver.type_of(schema, &name, ""),
    };
    let json = json.and_then(|json| deriver.types.check_all_used().map(|()| json));
    Ok(json.map_err(refused)?.to_string())
}

/// Avro's names have only ASCII letters, digits and `_`, and start with no digit.
pub(super) fn legal(name: &str) -> String {
    let start = if name.starts_with(|c: char| !c.is_ascii_digit()) { "" } else { "_" };
    let rest = name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' });
    start.chars().chain(rest).collect()
}

/// The legal names of fields or variants, which must differ.
fn legal_names(fields: &[Field]) -> Result<Vec<String>, Flaw> {
    let mut seen = HashSet::new();
    let name = |field: &Field| match legal(&field.name) {
        name if seen.insert(name.clone()) => Ok(name),
        name => {
            Err(Flaw::new(format_args!("in Avro, it and another are both `{name}`: rename it"))
                .within(&field.name))
        }
    };
    fields.iter().map(name).collect()
}

struct Deriver {
    types: Types,
    /// The full names that have been given out.
    names: HashSet<String>,
}

impl Deriver {
    fn unique(&mut self, name: &str) -> String {
        let mut name = name.to_owned();
        let is_primitive =
            |name: &str| PRIMITIVES.iter().any(|it| name.rsplit('.').next() == Some(it));
        while is_primitive(&name) || !self.names.insert(name.clone()) {
            name.push('_');
        }
        name
    }

    fn type_of(&mut self, schema: &Schema, name: &str, path: &str) -> Result<Value, Flaw> {
        use Schema::*;
        let logical = |kind, logical| json!({ "type": kind, "logicalType": logical });
        let decimal = |(digits, places): (u8, u8)| json!({ "type": "bytes", "logicalType": "decimal", "precision": digits, "scale": places });
        Ok(match schema {
            Unit => json!("null"),
            Bool => json!("boolean"),
            I8 | I16 | I32 | U8 | U16 => json!("int"),
            I64 | U32 | U64 => json!("long"),
            I128 | U128 => decimal((MAX_DIGITS, 0)),
            F32 => json!("float"),
            F64 => json!("double"),
            Decimal => decimal(self.types.take_decimal(path)?),
            String => json!("string"),
            Bytes => json!("bytes"),
            Uuid => logical("string", "uuid"),
            Timestamp => logical("long", "timestamp-micros"),
            Date => logical("int", "date"),
            LocalDateTime => logical("long", "local-timestamp-micros"),
            Optional(value) => match self.type_of(value.present(), name, path)? {
                null if null == "null" => null,
                Value::Array(branches) => std::iter::once(json!("null")).chain(branches).collect(),
                value => json!(["null", value]),
            },
            List(item) => json!({ "type": "array", "items": self.type_of(item, name, path)? }),
            Map(key, _)
                if matches!(**key, Optional(_) | List(_) | Map(..) | Tuple(_) | Struct(_)) =>
            {
                return Err(Flaw::new(
                    "the keys of an Avro map are text, and cannot be nested or missing",
                ));
            }
            Map(_, value) => json!({ "type": "map", "values": self.type_of(value, name, path)? }),
            Struct(_) | Tuple(_) => self.record(&schema.columns(), name, path)?,
            Enum(variants) if variants.iter().all(|variant| variant.schema == Unit) => {
                json!({ "type": "enum", "name": self.unique(name), "symbols": legal_names(variants)? })
            }
            Enum(variants) => self.union(variants, name, path)?,
            // A JSON value, or one that contains itself or chooses how it is serialized.
            _ => logical("string", "json"),
        })
    }

    fn record(&mut self, fields: &[Field], name: &str, above: &str) -> Result<Value, Flaw> {
        let (name, mut members) = (self.unique(name), Vec::new());
        for (field, legal) in fields.iter().zip(legal_names(fields)?) {
            let kind =
                self.type_of(&field.schema, &format!("{name}_{legal}"), &below(above, field));
            let kind = kind.map_err(|flaw| flaw.within(&field.name))?;
            // With a default, adding the field is a change that a registry accepts.
            members.push(match field.schema {
                Schema::Optional(_) => json!({ "name": legal, "type": kind, "default": null }),
                _ => json!({ "name": legal, "type": kind }),
            });
        }
        Ok(json!({ "type": "record", "name": name, "fields": members }))
    }

    /// A record for each variant, under the variant's name.
    fn union(&mut self, variants: &[Field], name: &str, above: &str) -> Result<Value, Flaw> {
        let branch = |(variant, legal): (&Field, String)| {
            let fields =
                if variant.schema == Schema::Unit { Vec::new() } else { variant.schema.columns() };
            let record = self.record(&fields, &format!("{name}.{legal}"), &below(above, variant));
            record.map_err(|flaw| flaw.within(&variant.name))
        };
        variants.iter().zip(legal_names(variants)?).map(branch).collect()
    }
}

fn below(above: &str, field: &Field) -> String {
    if above.is_empty() { field.name.clone() } else { format!("{above}.{}", field.name) }
}
