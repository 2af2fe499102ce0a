//! Refuses a record that writes a field under one name and reads it under another. Columns have the
//! written names, so serde would pass over that column and give the field its default.

use penstock_core::error::{Result, refused};
use penstock_core::record::Record;
use serde::de::value::Error;
use serde::de::{Deserializer, Error as _, Visitor};

pub(in crate::connectors::postgres) fn check<T: Record>() -> Result<()> {
    let mut read: &[&str] = &[];
    drop(T::deserialize(FieldNames(&mut read)));
    let columns = T::schema().columns();
    let unread = columns.iter().find(|column| !read.contains(&&*column.name));
    // Without such a name, an unread column is that of a field which serde is told to skip.
    let has_other_name = read.iter().any(|name| columns.iter().all(|column| column.name != *name));
    match unread.filter(|_| has_other_name) {
        Some(column) => Err(refused(format!(
            "the field of the column `{0}` is deserialized under another name, and would not get \
             its value: add `#[serde(alias = \"{0}\")]` to it",
            column.name
        ))),
        None => Ok(()),
    }
}

/// Notes the names that a struct reads, and gives it no value.
struct FieldNames<'a>(&'a mut &'static [&'static str]);

impl<'de> Deserializer<'de> for FieldNames<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        Err(Error::custom("there is no value"))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        *self.0 = fields;
        self.deserialize_any(visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option
        unit unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}
