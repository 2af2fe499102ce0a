//! How a record's derived form holds a field whose type may not have serde's traits, such as one
//! that is skipped or has `with`.
//!
//! The derive calls the methods of a [`Field`] at the field's own type. Rust takes an inherent
//! method where its bounds hold, and else the one of [`Otherwise`].

use std::marker::PhantomData;

use serde::de::{self, DeserializeOwned, IgnoredAny, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};

use crate::record::{Record, Schema};

/// The name of the newtype that a field is written in, so that a record in it is still noticed.
pub(super) const NAME: &str = "$penstock::Field";

/// A field of type `T`.
pub struct Field<T>(pub PhantomData<T>);

impl<T: Serialize + DeserializeOwned> Field<T> {
    /// Whether it has serde's traits.
    pub fn has_serde(self) -> bool {
        true
    }

    /// Writes it as it is.
    pub fn write<S: Serializer>(
        self,
        value: &T,
        serializer: S,
        _: impl FnOnce(&T, S) -> Result<S::Ok, S::Error>,
    ) -> Result<S::Ok, S::Error> {
        serializer.serialize_newtype_struct(NAME, value)
    }

    /// Reads it as it is.
    pub fn read<'de, D: Deserializer<'de>>(
        self,
        deserializer: D,
        _: impl FnOnce(D) -> Result<T, D::Error>,
    ) -> Result<T, D::Error> {
        deserializer.deserialize_newtype_struct(NAME, self)
    }
}

impl<T: Record> Field<T> {
    /// Has the record, and those in it, stored in their derived form.
    pub fn register(self) {
        T::schema();
    }

    /// The same for a type that has no parameters, which is then known to be a record.
    pub fn register_root(self) {
        super::schemas::register_schema::<T>();
        self.register();
    }

    /// Its schema.
    pub fn schema(self) -> Schema {
        T::schema()
    }
}

impl<T: PartialEq> Field<T> {
    /// Whether the two are known to differ.
    pub fn differ(self, a: &T, b: impl FnOnce() -> T) -> bool {
        *a != b()
    }
}

/// The methods of a [`Field`] whose type lacks the traits.
pub trait Otherwise<T>: Sized {
    /// It has not.
    fn has_serde(self) -> bool {
        false
    }

    /// Writes it in the way that its attributes give.
    fn write<S: Serializer>(
        self,
        value: &T,
        serializer: S,
        write: impl FnOnce(&T, S) -> Result<S::Ok, S::Error>,
    ) -> Result<S::Ok, S::Error> {
        write(value, serializer)
    }

    /// Reads it in that way.
    fn read<'de, D: Deserializer<'de>>(
        self,
        deserializer: D,
        read: impl FnOnce(D) -> Result<T, D::Error>,
    ) -> Result<T, D::Error> {
        read(deserializer)
    }

    /// It is no record, and the compiler has said why.
    fn register(self) {}

    /// The same.
    fn register_root(self) {}

    /// Nothing is known of it.
    fn schema(self) -> Schema {
        Schema::Any
    }

    /// Values that cannot be compared are not known to differ.
    fn differ(self, _: &T, _: impl FnOnce() -> T) -> bool {
        false
    }
}

impl<T> Otherwise<T> for Field<T> {}

impl<'de, T: DeserializeOwned> Visitor<'de> for Field<T> {
    type Value = T;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a field")
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut content: A) -> Result<T, A::Error> {
        content.next_element()?.ok_or_else(|| de::Error::invalid_length(0, &self))
    }
}

/// Writes nothing for the field `name`, which will come back as its default, unless that would lose something.
pub fn write_skipped<S: Serializer>(name: &str, is_lost: bool, out: S) -> Result<S::Ok, S::Error> {
    if is_lost {
        return Err(ser::Error::custom(format_args!(
            "`{name}` cannot be stored, because serde skips it and its type has no `Serialize` and \
             `Deserialize`: give the type those, or fill the field after the step that stores it"
        )));
    }
    out.serialize_unit()
}

/// Reads what [`write_skipped`] wrote.
pub fn read_skipped<'de, D: Deserializer<'de>, T>(input: D, default: T) -> Result<T, D::Error> {
    IgnoredAny::deserialize(input).map(|_| default)
}
