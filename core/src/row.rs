//! Rows whose columns are known only at run time.

use std::fmt;

use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::error::{Error, ErrorKind, Result};
use crate::record::{Field, Record, Schema, Text, exact_decimal};
use crate::time::{TIMESTAMP_NAME, Timestamp, WrittenTime};

/// The value of a column of a [`Row`].
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// A missing value.
    #[default]
    Null,
    /// A `bool`.
    Bool(bool),
    /// An integer of any width.
    Int(i128),
    /// A float of either width.
    Float(f64),
    /// Text, or the text of a decimal, a UUID, a date or a local time.
    Text(Text),
    /// An instant.
    Timestamp(Timestamp),
    /// A list, a tuple or bytes.
    List(Vec<Value>),
    /// A struct or a map.
    Row(Row),
}

/// Named values, in order: the row of a `DataFrame`.
///
/// ```
/// use penstock::{Row, Value};
///
/// let row: Row = [("id", Value::Int(7)), ("note", Value::Null)].into_iter().collect();
/// assert_eq!(row.get::<u32>("id")?, 7);
/// assert_eq!(row.get::<Option<String>>("note")?, None);
/// assert!(row.get::<u32>("age").is_err());
/// # Ok::<(), penstock::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Row(Vec<(Text, Value)>);

impl Row {
    /// The value of the column `name`.
    pub fn value(&self, name: &str) -> Option<&Value> {
        self.iter().find(|(other, _)| *other == name).map(|(_, value)| value)
    }

    /// The names and values.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value))
    }

    /// The value of the column `name`, as a `T`.
    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        let known = || self.iter().map(|(name, _)| name).collect::<Vec<_>>().join(", ");
        let value =
            self.value(name).ok_or_else(|| format!("there is no such column among {}", known()));
        value.and_then(convert).map_err(|error| bad_data(format!("column `{name}`: {error}")))
    }

    /// The columns of a record, as [`Schema::columns`] names them.
    pub fn from_record<T: Record>(record: &T) -> Result<Self> {
        let schema = T::schema();
        let names = schema.columns().into_iter().map(|column| column.name);
        Ok(match (convert(record).map_err(bad_data)?, &schema) {
            (Value::Row(row), Schema::Struct(_) | Schema::Any) => row,
            (Value::List(items), Schema::Tuple(_)) => names.zip(items).collect(),
            (value, _) => names.zip([value]).collect(),
        })
    }

    /// The record with these columns.
    pub fn to_record<T: Record>(&self) -> Result<T> {
        let values = || self.iter().map(|(_, value)| value).collect::<Vec<_>>();
        match (T::schema(), &self.0[..]) {
            (Schema::Struct(_) | Schema::Any, _) => convert(self),
            (Schema::Tuple(_), _) => convert(&values()),
            (_, [(_, only)]) => convert(only),
            _ => return self.get("value"),
        }
        .map_err(bad_data)
    }

    /// The row with exactly the columns of `schema`, each checked and converted to its type.
    pub fn conform(self, schema: &Schema) -> Result<Self> {
        self.with_fields(&schema.columns()).map_err(bad_data)
    }

    fn with_fields(mut self, fields: &[Field]) -> Result<Self, String> {
        // Columns mostly come in order, so each search starts where the last one ended.
        let mut next = 0;
        let column = |Field { name, schema }: &Field| {
            let found = (next..self.0.len()).chain(0..next).find(|at| self.0[*at].0 == *name);
            next = found.map_or(next, |at| at + 1);
            let value = found.map(|at| std::mem::take(&mut self.0[at].1)).unwrap_or_default();
            Ok((
                name.as_str().into(),
                value.conform(schema).map_err(|e| format!("field `{name}`: {e}"))?,
            ))
        };
        fields.iter().map(column).collect::<Result<_, _>>().map(Self)
    }
}

fn bad_data(message: String) -> Error {
    Error::new(ErrorKind::Data, message)
}

/// Turns one serde type into another, through the value encoding.
fn convert<T: DeserializeOwned>(value: &impl Serialize) -> Result<T, String> {
    let mut bytes = Vec::new();
    let encoded = crate::codec::encode_by_serde(value, &mut bytes);
    encoded.and_then(|()| crate::codec::decode_by_serde(&bytes)).map_err(|error| error.to_string())
}

impl Value {
    fn conform(self, schema: &Schema) -> Result<Self, String> {
        let fits = |n: i128| match schema {
            Schema::I8 => i8::try_from(n).is_ok(),
            Schema::I16 => i16::try_from(n).is_ok(),
            Schema::I32 => i32::try_from(n).is_ok(),
            Schema::I64 => i64::try_from(n).is_ok(),
            Schema::U8 => u8::try_from(n).is_ok(),
            Schema::U16 => u16::try_from(n).is_ok(),
            Schema::U32 => u32::try_from(n).is_ok(),
            Schema::U64 => u64::try_from(n).is_ok(),
            Schema::U128 => n >= 0,
            other => *other == Schema::I128,
        };
        Ok(match (self, schema) {
            (Self::Null, Schema::Optional(_) | Schema::Unit) => Self::Null,
            (value, Schema::Optional(inner)) => value.conform(inner)?,
            (Self::Int(n), _) if fits(n) => Self::Int(n),
            (Self::Int(n), Schema::F32 | Schema::F64) => Self::Float(n as f64),
            (value @ (Self::Int(_) | Self::Text(_)), Schema::Timestamp) => {
                Self::Timestamp(convert(&value)?)
            }
            (Self::Int(n), Schema::Decimal) => Self::Text(exact_decimal(&n.to_string())?.into()),
            (Self::Text(text), Schema::Decimal) => Self::Text(exact_decimal(&text)?.into()),
            (Self::Text(text), Schema::Uuid) if let Ok(id) = text.parse::<uuid::Uuid>() => {
                Self::Text(id.to_string().into())
            }
            (Self::Timestamp(time), Schema::Date | Schema::LocalDateTime) => {
                Self::Text(time.to_string().into()).conform(schema)?
            }
            (Self::Text(text), Schema::Date | Schema::LocalDateTime)
                if let Some(time) = WrittenTime::parse(&text) =>
            {
                let text = if *schema == Schema::Date { time.as_date() } else { time.as_local() };
                Self::Text(text?.into())
            }
            (value @ Self::List(_), Schema::Bytes) => value.conform(&Schema::list(Schema::U8))?,
            (Self::Row(row), Schema::Map(_, item)) => {
                let entry = |(key, value): (Text, Self)| Ok((key, value.conform(item)?));
                Self::Row(Row(row.0.into_iter().map(entry).collect::<Result<_, String>>()?))
            }
            (Self::List(items), Schema::List(item)) => Self::List(
                items.into_iter().map(|value| value.conform(item)).collect::<Result<_, _>>()?,
            ),
            (Self::Row(row), Schema::Struct(fields)) => Self::Row(row.with_fields(fields)?),
            (value @ Self::Bool(_), Schema::Bool)
            | (value @ Self::Float(_), Schema::F32 | Schema::F64)
            | (value @ Self::Text(_), Schema::String | Schema::Enum(_))
            | (value @ Self::Timestamp(_), Schema::Timestamp)
            | (value @ Self::List(_), Schema::Tuple(_))
            | (value @ Self::Row(_), Schema::Enum(_))
            | (value, Schema::Any | Schema::Json) => value,
            (value, _) => return Err(format!("expected {schema}, found {value:?}")),
        })
    }
}

impl<N: Into<Text>> FromIterator<(N, Value)> for Row {
    fn from_iter<I: IntoIterator<Item = (N, Value)>>(columns: I) -> Self {
        Self(columns.into_iter().map(|(name, value)| (name.into(), value)).collect())
    }
}

#[diagnostic::do_not_recommend]
impl Record for Row {
    fn schema() -> Schema {
        Schema::Any
    }
}

#[diagnostic::do_not_recommend]
impl Record for Value {
    fn schema() -> Schema {
        Schema::Any
    }
}

impl Serialize for Row {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => serializer.serialize_none(),
            Self::Bool(value) => value.serialize(serializer),
            Self::Int(n) => match (i64::try_from(*n), u64::try_from(*n)) {
                (Ok(n), _) => serializer.serialize_i64(n),
                (_, Ok(n)) => serializer.serialize_u64(n),
                _ => serializer.serialize_i128(*n),
            },
            Self::Float(value) => value.serialize(serializer),
            Self::Text(value) => value.serialize(serializer),
            Self::Timestamp(value) => value.serialize(serializer),
            Self::List(value) => value.serialize(serializer),
            Self::Row(value) => value.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Row {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match deserializer.deserialize_map(Visitor)? {
            Value::Row(row) => Ok(row),
            other => {
                Err(de::Error::custom(format_args!("expected named columns, found {other:?}")))
            }
        }
    }
}

/// It asks for a timestamp's newtype. A format that knows timestamps then shows one as such, and
/// any other value is read as whatever it is.
impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_newtype_struct(TIMESTAMP_NAME, Visitor)
    }
}

struct Visitor;

macro_rules! scalars {
    ($($method:ident($type:ty) => $variant:ident;)*) => {$(
        fn $method<E>(self, value: $type) -> Result<Value, E> {
            Ok(Value::$variant(value.into()))
        }
    )*};
}

impl<'de> de::Visitor<'de> for Visitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("named columns")
    }

    scalars! {
        visit_bool(bool) => Bool;
        visit_i64(i64) => Int;
        visit_u64(u64) => Int;
        visit_i128(i128) => Int;
        visit_f64(f64) => Float;
        visit_str(&str) => Text;
    }

    fn visit_u128<E: de::Error>(self, value: u128) -> Result<Value, E> {
        let too_large = |_| E::custom(format_args!("{value} is too large for an untyped row"));
        value.try_into().map(Value::Int).map_err(too_large)
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Value, E> {
        Ok(Value::List(bytes.iter().map(|byte| Value::Int((*byte).into())).collect()))
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_some<D: Deserializer<'de>>(self, value: D) -> Result<Value, D::Error> {
        Value::deserialize(value)
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, body: D) -> Result<Value, D::Error> {
        if body.is_human_readable() {
            body.deserialize_any(self)
        } else {
            i64::deserialize(body).map(|micros| Value::Timestamp(Timestamp::from_micros(micros)))
        }
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Value::List)
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let entries = std::iter::from_fn(|| entries.next_entry::<Text, Value>().transpose());
        entries.collect::<Result<_, _>>().map(Value::Row)
    }
}
