//! Reads a row from the text forms of its columns.

use penstock_core::record::Schema;
use penstock_core::time::{TIMESTAMP_NAME, Timestamp};
use serde::de::value::{MapDeserializer, SeqDeserializer, StrDeserializer};
use serde::de::{DeserializeOwned, Deserializer, Error as _, IntoDeserializer, Visitor};
use serde::forward_to_deserialize_any;
use serde_json::Error;

use crate::connectors::postgres::time;
use crate::connectors::postgres::types::Kind;
use crate::format::binary;
use crate::format::json::{self, Lenient, Misread};
use crate::format::micros::Micros;
use crate::format::scalar::Scalar;

/// How a row type takes its columns.
#[derive(Clone, Copy)]
pub(in crate::connectors::postgres) enum Layout {
    Named,
    Ordered,
    Single,
}

#[derive(Clone, Copy)]
pub(in crate::connectors::postgres) struct Cell<'a> {
    pub name: &'a str,
    pub kind: &'a Kind,
    pub text: Option<&'a str>,
}

pub(in crate::connectors::postgres) fn decode<T: DeserializeOwned>(
    layout: Layout,
    cells: &[Cell<'_>],
) -> Result<T, String> {
    let row = Columns { cells, named: matches!(layout, Layout::Named) };
    if let (Layout::Single, [cell]) = (layout, cells) {
        return T::deserialize(*cell).map_err(|error| error.to_string());
    }
    // Tracking the path costs time, so it is done only for a row that has failed.
    T::deserialize(row).or_else(|_| serde_path_to_error::deserialize(row)).map_err(|error| {
        match error.path().iter().next() {
            Some(_) => format!("field `{}`: {}", error.path(), error.inner()),
            None => error.inner().to_string(),
        }
    })
}

#[derive(Clone, Copy)]
struct Columns<'a> {
    cells: &'a [Cell<'a>],
    named: bool,
}

impl<'de> Deserializer<'de> for Columns<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let cells = self.cells.iter().copied();
        match self.named {
            true => visitor.visit_map(MapDeserializer::new(cells.map(|cell| (cell.name, cell)))),
            false => visitor.visit_seq(SeqDeserializer::new(cells)),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option
        unit unit_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

fn unexpected(expected: &str, text: &str) -> Error {
    Error::custom(format_args!("expected {expected}, found {text:?}"))
}

fn timestamp(text: &str) -> Result<Timestamp, Error> {
    time::parse(text).ok_or_else(|| unexpected("a time that a `Timestamp` can hold", text))
}

fn integer<'de, V: Visitor<'de>>(text: &str, visitor: V) -> Result<V::Value, Error> {
    // A `numeric` with a scale shows a whole number as `5.00`.
    let whole = text.split_once('.').filter(|(_, rest)| rest.bytes().all(|digit| digit == b'0'));
    let digits = whole.map_or(text, |(digits, _)| digits);
    if let Ok(n) = digits.parse() {
        visitor.visit_i64(n)
    } else if let Ok(n) = digits.parse() {
        visitor.visit_u64(n)
    } else if let Ok(n) = digits.parse() {
        visitor.visit_i128(n)
    } else {
        visitor.visit_u128(digits.parse().map_err(|_| unexpected("a whole number", text))?)
    }
}

fn bytes(text: &str) -> Option<Vec<u8>> {
    text.starts_with("\\x").then(|| binary::hex(text.as_bytes()))?
}

/// The items of an array of one dimension, which may start with its bounds, as in `[0:1]={a,b}`.
fn items(text: &str) -> Option<Vec<Option<String>>> {
    let body = text.split_once('{')?.1.strip_suffix('}')?;
    let (mut chars, mut items) = (body.chars(), Vec::new());
    while !chars.as_str().is_empty() {
        let (mut item, mut in_quotes, mut was_quoted) = (String::new(), false, false);
        while let Some(c) = chars.next() {
            match c {
                '"' => (in_quotes, was_quoted) = (!in_quotes, true),
                '\\' => item.push(chars.next()?),
                ',' if !in_quotes => break,
                '{' if !in_quotes => return None,
                c => item.push(c),
            }
        }
        if in_quotes {
            return None;
        }
        items.push((was_quoted || item != "NULL").then_some(item));
    }
    Some(items)
}

impl<'a> Cell<'a> {
    /// Has `read` read its JSON.
    fn json<T>(self, read: impl FnOnce(Lenient<'_>) -> Result<T, Misread>) -> Result<T, Error> {
        json::read_value(self.required()?, &Schema::Any, read).map_err(Error::custom)
    }

    /// Gives its text, in the form that the visitor's type or else `schema` needs.
    fn text<'de, V: Visitor<'de>>(self, schema: &Schema, visitor: V) -> Result<V::Value, Error> {
        let text = self.required()?;
        // East of Greenwich the last hours of 9999 are in a year that no other text of a time can have.
        let is_past_9999 = matches!(self.kind, Kind::Timestamp) && text.starts_with("10000-01-01");
        let in_utc = is_past_9999.then(|| timestamp(text).map(time::format)).transpose()?;
        Scalar::plain(Some(in_utc.as_deref().unwrap_or(text)), schema)
            .deserialize_any(visitor)
            .map_err(Error::custom)
    }

    fn required(self) -> Result<&'a str, Error> {
        self.text.ok_or_else(|| Error::custom("it is NULL; an `Option` field takes missing values"))
    }

    /// Gives the visitor the value as what its column says that it is.
    fn visit<'de, V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let text = self.required()?;
        match self.kind {
            Kind::Bool => visitor.visit_bool(text == "t"),
            Kind::Integer => integer(text, visitor),
            Kind::Float => {
                visitor.visit_f64(text.parse().map_err(|_| unexpected("a number", text))?)
            }
            Kind::Timestamp | Kind::LocalTimestamp | Kind::Date => {
                visitor.visit_string(timestamp(text)?.to_string())
            }
            Kind::Bytes => {
                let bytes = bytes(text).ok_or_else(|| unexpected("bytes", text))?;
                SeqDeserializer::new(bytes.into_iter()).deserialize_any(visitor)
            }
            Kind::Array(kind) => {
                let items =
                    items(text).ok_or_else(|| unexpected("an array of one dimension", text))?;
                let cells =
                    items.iter().map(|item| Cell { name: self.name, kind, text: item.as_deref() });
                SeqDeserializer::new(cells).deserialize_any(visitor)
            }
            Kind::TextOf(schema) => self.text(schema, visitor),
            _ => self.text(&Schema::String, visitor),
        }
    }
}

/// Implements methods that hand JSON to its own reader, and any other cell to `$otherwise`.
macro_rules! methods {
    ($otherwise:expr; $($method:ident($($argument:ident: $type:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value, Error> {
            let otherwise: fn(Self, V) -> Result<V::Value, Error> = $otherwise;
            match (self.kind, self.text) {
                (Kind::Json, Some(_)) => self.json(|json| json.$method($($argument,)* visitor)),
                _ => otherwise(self, visitor),
            }
        }
    )*};
}

impl<'de> Deserializer<'de> for Cell<'_> {
    type Error = Error;

    methods! {
        |cell, visitor| cell.visit(visitor);
        deserialize_bool() deserialize_f32() deserialize_f64() deserialize_seq() deserialize_map()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_bytes() deserialize_byte_buf() deserialize_tuple(len: usize)
        deserialize_tuple_struct(name: &'static str, len: usize)
        deserialize_struct(name: &'static str, fields: &'static [&'static str])
    }

    methods! {
        |cell, visitor| cell.text(&Schema::String, visitor);
        deserialize_str() deserialize_string() deserialize_char() deserialize_identifier()
    }

    methods! {
        |_, visitor| visitor.visit_unit();
        deserialize_unit() deserialize_unit_struct(name: &'static str) deserialize_ignored_any()
    }

    methods! {
        |cell, visitor| if cell.text.is_some() { cell.visit(visitor) } else { visitor.visit_unit() };
        deserialize_any()
    }

    methods! {
        |cell, visitor| if cell.text.is_some() { visitor.visit_some(cell) } else { visitor.visit_none() };
        deserialize_option()
    }

    methods! {
        |cell, visitor| visitor.visit_enum(StrDeserializer::new(cell.required()?));
        deserialize_enum(name: &'static str, variants: &'static [&'static str])
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        match (self.text, self.kind) {
            (Some(text), Kind::Timestamp | Kind::LocalTimestamp | Kind::Date)
                if name == TIMESTAMP_NAME =>
            {
                visitor.visit_newtype_struct(Micros::of(timestamp(text)?))
            }
            _ => visitor.visit_newtype_struct(self),
        }
    }
}

impl IntoDeserializer<'_, Error> for Cell<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
