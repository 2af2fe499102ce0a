//! The columns of a record, as sources, sinks and checkpoints see them.

use std::any::TypeId;
use std::cell::RefCell;
use std::fmt;

/// The shape of a record or of one of its fields, under the names that serde uses.
///
/// ```
/// use penstock::prelude::*;
///
/// #[derive(Clone, Serialize, Deserialize, Record)]
/// #[serde(rename_all = "camelCase")]
/// struct Visit { user_id: u64, tags: Vec<String>, left_at: Option<Timestamp> }
///
/// assert_eq!(Visit::schema().to_string(), "{userId: u64, tags: [string], leftAt: timestamp?}");
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Schema {
    /// `()`.
    Unit,
    /// `bool`.
    Bool,
    /// `i8`.
    I8,
    /// `i16`.
    I16,
    /// `i32`.
    I32,
    /// `i64`.
    I64,
    /// `i128`.
    I128,
    /// `u8`.
    U8,
    /// `u16`.
    U16,
    /// `u32`.
    U32,
    /// `u64`.
    U64,
    /// `u128`.
    U128,
    /// `f32`.
    F32,
    /// `f64`.
    F64,
    /// An exact number of up to 28 digits, as `rust_decimal::Decimal` is.
    Decimal,
    /// Text.
    String,
    /// `Vec<u8>`.
    Bytes,
    /// A UUID.
    Uuid,
    /// An instant.
    Timestamp,
    /// A day of the calendar.
    Date,
    /// A date and a time of day, in no zone.
    LocalDateTime,
    /// Any JSON value.
    Json,
    /// A value that may be missing.
    Optional(Box<Schema>),
    /// A sequence.
    List(Box<Schema>),
    /// Keys and values.
    Map(Box<Schema>, Box<Schema>),
    /// Unnamed fields.
    Tuple(Vec<Schema>),
    /// Named fields.
    Struct(Vec<Field>),
    /// One of several variants.
    Enum(Vec<Field>),
    /// Whatever serde writes: the type is recursive, or chooses its own representation.
    Any,
}

/// A named part of a [`Schema`]: a field, a column or a variant.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Field {
    /// The name in files.
    pub name: String,
    /// The shape of its values.
    pub schema: Schema,
}

impl Field {
    /// A field of the given name and shape.
    pub fn new(name: impl Into<String>, schema: Schema) -> Self {
        Self { name: name.into(), schema }
    }
}

impl Schema {
    /// A [`Schema::Struct`] of the given fields.
    pub fn record<N: Into<String>>(fields: impl IntoIterator<Item = (N, Schema)>) -> Self {
        Self::Struct(fields.into_iter().map(|(name, schema)| Field::new(name, schema)).collect())
    }

    /// A [`Schema::Optional`].
    pub fn optional(value: Schema) -> Self {
        Self::Optional(Box::new(value))
    }

    /// A [`Schema::List`].
    pub fn list(item: Schema) -> Self {
        Self::List(Box::new(item))
    }

    /// A [`Schema::Map`].
    pub fn map(key: Schema, value: Schema) -> Self {
        Self::Map(Box::new(key), Box::new(value))
    }

    /// The schema of a value that is not missing.
    #[doc(hidden)]
    pub fn present(&self) -> &Self {
        if let Self::Optional(value) = self { value.present() } else { self }
    }

    pub(super) fn or_missing(self) -> Self {
        if let Self::Optional(_) = self { self } else { Self::optional(self) }
    }

    /// Whether `test` holds for it, or for any part of it.
    #[doc(hidden)]
    pub fn contains(&self, test: &dyn Fn(&Self) -> bool) -> bool {
        test(self)
            || match self {
                Self::Optional(inner) | Self::List(inner) => inner.contains(test),
                Self::Map(key, value) => key.contains(test) || value.contains(test),
                Self::Tuple(items) => items.iter().any(|item| item.contains(test)),
                Self::Struct(parts) | Self::Enum(parts) => {
                    parts.iter().any(|part| part.schema.contains(test))
                }
                _ => false,
            }
    }

    /// The columns of a table of such rows. As in Spark, a tuple's are `_1`, `_2` and so on,
    /// and anything else that is not a struct has the one column `value`.
    pub fn columns(&self) -> Vec<Field> {
        match self {
            Self::Struct(fields) => fields.clone(),
            Self::Tuple(items) => (1..)
                .zip(items)
                .map(|(n, item)| Field::new(format!("_{n}"), item.clone()))
                .collect(),
            other => vec![Field::new("value", other.clone())],
        }
    }
}

/// Checkpoints compare keys by this text, so it is part of their format.
impl fmt::Display for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let named = |fields: &[Field], separator| {
            let shown = fields.iter().map(|Field { name, schema }| match schema {
                Self::Unit => name.clone(),
                _ => format!("{name}: {schema}"),
            });
            shown.collect::<Vec<_>>().join(separator)
        };
        match self {
            Self::Optional(value) => write!(f, "{value}?"),
            Self::List(item) => write!(f, "[{item}]"),
            Self::Map(key, value) => write!(f, "[{key} => {value}]"),
            Self::Tuple(items) => {
                write!(f, "({})", items.iter().map(Self::to_string).collect::<Vec<_>>().join(", "))
            }
            Self::Struct(fields) => write!(f, "{{{}}}", named(fields, ", ")),
            Self::Enum(variants) => write!(f, "<{}>", named(variants, " | ")),
            Self::LocalDateTime => f.write_str("local date and time"),
            scalar => f.write_str(&format!("{scalar:?}").to_lowercase()),
        }
    }
}

/// The schema that `build` gives, or [`Schema::Any`] where `T` contains itself.
pub fn guarded<T: 'static>(build: impl FnOnce() -> Schema) -> Schema {
    thread_local!(static OPEN: RefCell<Vec<TypeId>> = const { RefCell::new(Vec::new()) });
    if OPEN.with_borrow(|open| open.contains(&TypeId::of::<T>())) {
        return Schema::Any;
    }
    OPEN.with_borrow_mut(|open| open.push(TypeId::of::<T>()));
    let schema = build();
    OPEN.with_borrow_mut(Vec::pop);
    schema
}

/// The columns that a `#[serde(flatten)]` field adds to its parent, as far as they are known.
pub fn flattened(schema: Schema) -> Vec<Field> {
    match schema {
        Schema::Struct(fields) => fields,
        Schema::Optional(inner) => {
            let optional = |field: Field| Field::new(field.name, field.schema.or_missing());
            flattened(*inner).into_iter().map(optional).collect()
        }
        _ => Vec::new(),
    }
}
