//! Turns a column's value, as Kafka Connect encodes it, into the JSON that its field reads.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use penstock_core::record::Schema;
use penstock_core::time::{Timestamp, WrittenTime};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::format::decimals::{scaled_text, whole_of};
use crate::format::messages::{MAX_DEPTH, TOO_DEEP};

/// What stands for a large value that an update has not changed.
const PLACEHOLDER: &str = "__debezium_unavailable_value";
const UUID_PLACEHOLDER: &str = "b68a35a7-17ad-35b3-af2a-ae46edb4545a";

/// What stands for `infinity` and `-infinity` in a column of times.
const INFINITY: i64 = 9_223_372_036_825_200_000;
const NEGATIVE_INFINITY: i64 = -9_223_372_036_832_400_000;

const NANOS_OF_DAY: i128 = 86_400_000_000_000;
/// The most places that a column of Postgres can be declared with.
const MAX_SCALE: u32 = 1000;

/// What a column's values, or the items of its arrays, stand for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Encoding {
    /// There is no schema, so only the field and the value tell.
    Unknown,
    Plain,
    /// The bytes of a whole number, which has this many places.
    Decimal(i32),
    /// A count since 1970, of units of this many nanoseconds.
    Time(i128),
    /// JSON in a string.
    Json,
}

impl Encoding {
    pub const MILLIS: Self = Self::Time(1_000_000);
    pub const MICROS: Self = Self::Time(1_000);

    /// By the name and the scale that a schema gives.
    pub(super) fn named(name: &str, scale: Option<i32>) -> Self {
        match name.rsplit('.').next().unwrap_or_default() {
            "Decimal" | "VariableScaleDecimal" => Self::Decimal(scale.unwrap_or(0)),
            "Date" => Self::Time(NANOS_OF_DAY),
            "Timestamp" => Self::MILLIS,
            "MicroTimestamp" => Self::MICROS,
            "NanoTimestamp" => Self::Time(1),
            "Json" => Self::Json,
            _ => Self::Plain,
        }
    }
}

/// Whether this is the placeholder, in the form that it has for any type of column.
pub(super) fn is_unchanged(json: &str) -> bool {
    use serde_json::Value;
    let is_placeholder = |text: &str| {
        text == PLACEHOLDER
            || text == UUID_PLACEHOLDER
            || text.strip_prefix("{\"").is_some_and(|map| map.starts_with(PLACEHOLDER))
            || BASE64_STANDARD.decode(text).is_ok_and(|bytes| bytes == PLACEHOLDER.as_bytes())
    };
    // Each form has about this length, and few values need a closer look.
    let value = (30..200).contains(&json.len()).then(|| serde_json::from_str(json).ok());
    match value.flatten() {
        Some(Value::String(text)) => is_placeholder(&text),
        Some(Value::Array(items)) => match &items[..] {
            [Value::String(text)] => is_placeholder(text),
            numbers => numbers
                .iter()
                .map(Value::as_u64)
                .eq(PLACEHOLDER.bytes().map(|byte| Some(byte.into()))),
        },
        Some(Value::Object(entries)) => entries.contains_key(PLACEHOLDER),
        _ => false,
    }
}

fn is_number(schema: &Schema) -> bool {
    use Schema::*;
    matches!(
        schema,
        I8 | I16 | I32 | I64 | I128 | U8 | U16 | U32 | U64 | U128 | F32 | F64 | Decimal
    )
}

fn is_nested(schema: &Schema) -> bool {
    use Schema::*;
    matches!(schema, Json | Struct(_) | Map(..) | Tuple(_) | List(_) | Enum(_))
}

/// The JSON of a value for a field of `schema`, or why there is none.
pub(super) fn plain(json: &str, encoding: Encoding, schema: &Schema) -> Result<String, String> {
    plain_at(0, json, encoding, schema)
}

/// The same, within `depth` arrays. serde_json does not limit the depth of a raw value.
fn plain_at(depth: u8, json: &str, encoding: Encoding, schema: &Schema) -> Result<String, String> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Scaled {
        scale: i32,
        value: String,
    }

    let (schema, is_unknown) = (schema.present(), encoding == Encoding::Unknown);
    let is_time = matches!(schema, Schema::Timestamp | Schema::LocalDateTime | Schema::Date);
    let may_be_decimal = is_unknown && (is_number(schema) || *schema == Schema::String)
        || matches!(encoding, Encoding::Decimal(_));
    if let Ok(text) = serde_json::from_str::<String>(json) {
        let is_json = encoding == Encoding::Json && *schema != Schema::String
            || is_unknown && is_nested(schema);
        match (encoding, &*text) {
            (Encoding::Decimal(scale), bytes) => decimal(bytes, scale, schema),
            (_, "infinity") if is_time => time(INFINITY, 1, schema),
            (_, "-infinity") if is_time => time(NEGATIVE_INFINITY, 1, schema),
            _ if is_json && serde_json::from_str::<&RawValue>(&text).is_ok() => Ok(text),
            _ if is_unknown && is_number(schema) && text.parse::<f64>().is_err() => Err(format!(
                "{json} is no number. If it is a decimal, only the schema has its scale: call `decimal(..)`, \
                 or set the connector's `decimal.handling.mode` to `string`"
            )),
            _ => Ok(json.to_owned()),
        }
    } else if let Ok(count) = json.parse::<i64>() {
        match encoding {
            Encoding::Time(unit) if !is_number(schema) => time(count, unit, schema),
            Encoding::Unknown if *schema == Schema::Date => time(count, NANOS_OF_DAY, schema),
            // As milliseconds, these would lie outside the years 1 to 9999.
            Encoding::Unknown
                if is_time && !(-100_000_000_000_000..300_000_000_000_000).contains(&count) =>
            {
                time(count, 1_000, schema)
            }
            Encoding::Unknown if is_time => Err(format!(
                "only the schema says what {count} counts: call `millis(..)` or `micros(..)`"
            )),
            _ => Ok(json.to_owned()),
        }
    } else if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(json) {
        if depth == MAX_DEPTH {
            return Err(TOO_DEEP.to_owned());
        }
        let item = if let Schema::List(item) = schema { item } else { &Schema::Any };
        let items = items.iter().map(|json| plain_at(depth + 1, json.get(), encoding, item));
        Ok(format!("[{}]", items.collect::<Result<Vec<_>, _>>()?.join(",")))
    } else if let Some(Scaled { scale, value }) =
        serde_json::from_str(json).ok().filter(|_| may_be_decimal)
    {
        decimal(&value, scale, schema)
    } else {
        Ok(json.to_owned())
    }
}

/// Reads base64 of a number in two's complement, with its high byte first.
fn decimal(text: &str, scale: i32, schema: &Schema) -> Result<String, String> {
    let bytes = BASE64_STANDARD.decode(text).ok().filter(|bytes| !bytes.is_empty());
    let bytes = bytes.ok_or_else(|| format!("{text:?} is not a decimal in base64"))?;
    let refused = |what: &str| {
        format!("the decimal has {what}: set the connector's `decimal.handling.mode` to `string`")
    };
    if scale.unsigned_abs() > MAX_SCALE {
        return Err(refused(&format!("the scale {scale}, and the limit is {MAX_SCALE}")));
    }
    let whole = whole_of(&bytes).ok_or_else(|| refused("over 38 digits"))?;
    let number = scaled_text(&whole.to_string(), scale);
    Ok(if is_number(schema) { number } else { format!("\"{number}\"") })
}

fn time(count: i64, unit: i128, schema: &Schema) -> Result<String, String> {
    let nanos = i128::from(count) * unit;
    let beyond = || format!("{count} is no time that its field can hold");
    let text = match (count, schema) {
        (INFINITY, Schema::Timestamp) => Timestamp::MAX.to_string(),
        (NEGATIVE_INFINITY, Schema::Timestamp) => Timestamp::MIN.to_string(),
        (INFINITY | NEGATIVE_INFINITY, _) => return Err(beyond()),
        _ => {
            let time = WrittenTime::utc(nanos).ok_or_else(beyond)?;
            match schema {
                Schema::Timestamp => format!("{}Z", time.as_local()?),
                _ if unit == NANOS_OF_DAY => time.as_date()?,
                _ => time.as_local()?,
            }
        }
    };
    Ok(format!("\"{text}\""))
}
