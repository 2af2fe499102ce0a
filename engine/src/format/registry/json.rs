//! JSON is read by its keys, whatever its schema. The schema that a sink registers comes from its record.

use std::sync::Arc;

use penstock_core::error::Result;
use penstock_core::record::{Record, Schema};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::framing::{ReadMessage, ReadsRegistered, WritesRegistered, plain};
use crate::format::codec::{Decode, Encode, Encoder};
use crate::format::context::FormatContext;
use crate::format::json::Json;

impl<T: DeserializeOwned + 'static> ReadsRegistered<T> for Json {
    const KIND: &str = "JSON";

    fn reader(this: &Arc<Self>, _: &[String]) -> Result<ReadMessage<T>, String> {
        let decoder = this.clone().decoder(&FormatContext::new(&Schema::Any));
        decoder.map(plain).map_err(|error| error.to_string())
    }
}

impl<T: Record> WritesRegistered<T> for Json {
    const KIND: &str = "JSON";

    fn schema_text(&self) -> Result<Option<String>> {
        let mut schema = json_schema(&T::schema());
        schema["$schema"] = json!("http://json-schema.org/draft-07/schema#");
        Ok(Some(schema.to_string()))
    }

    fn writer(this: &Arc<Self>, _: &[String], _: &mut Vec<u8>) -> Result<Box<dyn Encoder<T>>> {
        Ok(Box::new(this.clone().encoder(&FormatContext::new(&Schema::Any))?))
    }
}

/// A JSON Schema that all the rows fit. It requires no field, since serde may skip any.
fn json_schema(schema: &Schema) -> Value {
    use Schema::*;
    match schema {
        Unit => json!({ "type": "null" }),
        Bool => json!({ "type": "boolean" }),
        I8 | I16 | I32 | I64 | I128 | U8 | U16 | U32 | U64 | U128 => json!({ "type": "integer" }),
        F32 | F64 => {
            json!({ "oneOf": [{ "type": "number" }, { "enum": ["NaN", "Infinity", "-Infinity"] }] })
        }
        Decimal | String | Uuid | Timestamp | Date | LocalDateTime => json!({ "type": "string" }),
        Bytes => json!({ "type": "array", "items": { "type": "integer" } }),
        Optional(value) => json!({ "anyOf": [{ "type": "null" }, json_schema(value.present())] }),
        List(item) => json!({ "type": "array", "items": json_schema(item) }),
        Tuple(items) => {
            json!({ "type": "array", "items": Vec::from_iter(items.iter().map(json_schema)) })
        }
        Map(_, value) => json!({ "type": "object", "additionalProperties": json_schema(value) }),
        Struct(fields) => {
            let properties =
                fields.iter().map(|field| (field.name.clone(), json_schema(&field.schema)));
            // Only where no other key is allowed does a registry accept a new field.
            json!({ "type": "object", "properties": Value::from_iter(properties), "additionalProperties": false })
        }
        Enum(variants) if variants.iter().all(|variant| variant.schema == Unit) => {
            json!({ "enum": Vec::from_iter(variants.iter().map(|variant| &variant.name)) })
        }
        _ => json!({}),
    }
}
