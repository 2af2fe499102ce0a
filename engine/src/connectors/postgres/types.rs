//! Which Rust types go with which column types.

use penstock_core::record::{Field, Schema};
use tokio_postgres::types::{Kind as Class, Type};

/// A family of column types whose text forms are read and written alike.
#[derive(Clone, PartialEq)]
pub(super) enum Kind {
    Bool,
    Integer,
    Float,
    /// With its places, if it has a fixed number of them.
    Numeric(Option<i32>),
    Text,
    Uuid,
    Timestamp,
    /// `timestamp without time zone`.
    LocalTimestamp,
    Date,
    Json,
    Bytes,
    Enum(Vec<String>),
    Array(Box<Kind>),
    /// `inet`, `interval` and all else that is a string in Rust.
    Other,
    /// No column has this. Its text is read as a value of this type.
    TextOf(Schema),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Direction {
    Read,
    Write,
}

pub(super) fn may_be_null(schema: &Schema) -> bool {
    matches!(schema, Schema::Optional(_) | Schema::Unit | Schema::Any | Schema::Json)
}

fn is_integer(schema: &Schema) -> bool {
    use Schema::*;
    matches!(schema, I8 | I16 | I32 | I64 | I128 | U8 | U16 | U32 | U64 | U128)
}

/// Whether no variant has fields.
fn are_plain(variants: &[Field]) -> bool {
    variants.iter().all(|variant| variant.schema == Schema::Unit)
}

impl Kind {
    pub fn of(column: &Type) -> Self {
        match (column.kind(), column.name()) {
            (Class::Domain(base), _) => Self::of(base),
            (Class::Enum(labels), _) => Self::Enum(labels.clone()),
            // The two vector types of the catalog have no braces in their text form.
            (Class::Array(item), name) if !matches!(name, "int2vector" | "oidvector") => {
                Self::Array(Box::new(Self::of(item)))
            }
            (Class::Simple, "bool") => Self::Bool,
            (Class::Simple, "int2" | "int4" | "int8" | "oid") => Self::Integer,
            (Class::Simple, "float4" | "float8") => Self::Float,
            (Class::Simple, "numeric") => Self::Numeric(None),
            (Class::Simple, "uuid") => Self::Uuid,
            (Class::Simple, "text" | "varchar" | "bpchar" | "name" | "citext") => Self::Text,
            (Class::Simple, "timestamptz") => Self::Timestamp,
            (Class::Simple, "timestamp") => Self::LocalTimestamp,
            (Class::Simple, "date") => Self::Date,
            (Class::Simple, "json" | "jsonb") => Self::Json,
            (Class::Simple, "bytea") => Self::Bytes,
            _ => Self::Other,
        }
    }

    /// The same, with what a column's `modifier` says, as in `numeric(10, 2)`.
    pub fn modified(self, modifier: i32) -> Self {
        match self {
            // The places are the low 11 bits, with a sign.
            Self::Numeric(_) if modifier >= 4 => Self::Numeric(Some((modifier - 4) << 21 >> 21)),
            Self::Array(item) => Self::Array(Box::new(item.modified(modifier))),
            other => other,
        }
    }

    /// How a field of `schema` is converted for a column of this kind, or `None` if the two do not
    /// go together. Whether a number is within range is left to each row.
    pub fn for_field(&self, schema: &Schema, direction: Direction) -> Option<Self> {
        let (schema, reads) = (schema.present(), direction == Direction::Read);
        let same = match (schema, self) {
            (Schema::String, Self::Bool | Self::Integer | Self::Float) => false,
            (Schema::String, Self::Bytes | Self::Array(_)) => false,
            (Schema::String, Self::Numeric(_)) if !reads => true,
            (Schema::String, _) => return Some(Self::Text),
            (Schema::Json, Self::Text) => return Some(Self::Json),
            (Schema::Any | Schema::Unit, _) | (_, Self::Json) => true,
            (Schema::Json, _) => reads,
            (Schema::Decimal, Self::Integer) if !reads => return Some(Self::Numeric(Some(0))),
            (Schema::Decimal, Self::Numeric(_) | Self::Integer | Self::Text)
            | (Schema::Uuid, Self::Uuid | Self::Text)
            | (Schema::Date, Self::Date | Self::Text)
            | (Schema::LocalDateTime, Self::LocalTimestamp | Self::Text) => {
                return Some(if reads { Self::TextOf(schema.clone()) } else { self.clone() });
            }
            (Schema::Bool, Self::Bool) | (Schema::Bytes, Self::Bytes) => true,
            (Schema::Timestamp, Self::Timestamp | Self::LocalTimestamp) => true,
            (Schema::Bytes, _) => return self.for_field(&Schema::list(Schema::U8), direction),
            // Writing would drop the time of day, in a zone that nobody has chosen.
            (Schema::Timestamp, Self::Date) => reads,
            (Schema::F32 | Schema::F64, Self::Float | Self::Numeric(_)) => {
                return Some(Self::Float);
            }
            (Schema::F32 | Schema::F64, Self::Integer) => return reads.then_some(Self::Float),
            (_, Self::Integer | Self::Numeric(_)) => {
                return is_integer(schema).then_some(Self::Integer);
            }
            (_, Self::Float) => is_integer(schema) && !reads,
            (Schema::Enum(variants), Self::Text) => are_plain(variants),
            (Schema::Enum(variants), Self::Enum(labels)) => {
                let labelled = variants.iter().all(|variant| labels.contains(&variant.name));
                are_plain(variants) && (reads || labelled)
            }
            (Schema::List(item), Self::Bytes) => **item == Schema::U8,
            (Schema::List(item), Self::Array(kind)) => {
                return kind.for_field(item, direction).map(|kind| Self::Array(Box::new(kind)));
            }
            _ => false,
        };
        same.then(|| self.clone())
    }

    /// Why a field does not go with a column of this kind, whose type is called `declared`.
    pub fn mismatch(&self, declared: &str, column: &str, schema: &Schema) -> String {
        let labels = match self {
            Self::Enum(labels) => format!(" ({})", labels.join(", ")),
            _ => String::new(),
        };
        format!(
            "the column `{column}` is {declared}{labels}, and its field is {schema}, which goes with {}",
            column_type(schema)
        )
    }
}

/// The type of a new column, which holds every value of `schema`.
pub(super) fn column_type(schema: &Schema) -> String {
    let name = match schema.present() {
        Schema::Bool => "boolean",
        Schema::I8 | Schema::U8 | Schema::I16 => "smallint",
        Schema::U16 | Schema::I32 => "integer",
        Schema::U32 | Schema::I64 => "bigint",
        Schema::U64 => "numeric(20)",
        Schema::I128 | Schema::U128 => "numeric(39)",
        Schema::F32 => "real",
        Schema::F64 => "double precision",
        Schema::String => "text",
        Schema::Decimal => "numeric",
        Schema::Uuid => "uuid",
        Schema::Timestamp => "timestamptz",
        Schema::Date => "date",
        Schema::LocalDateTime => "timestamp",
        Schema::Bytes => "bytea",
        Schema::Enum(variants) if are_plain(variants) => "text",
        Schema::List(item) if **item == Schema::U8 => "bytea",
        Schema::List(item) => match column_type(item) {
            // The rows of an array of arrays would all have to be of one length.
            nested if nested == "jsonb" || nested.ends_with("[]") => "jsonb",
            scalar => return scalar + "[]",
        },
        _ => "jsonb",
    };
    name.to_owned()
}
