//! Finds out whether serde's derive reads a type, and so whether its attributes say all that happens
//! to its input.

use std::any::{TypeId, type_name};

use serde::de::value::Error;
use serde::de::{DeserializeOwned, Deserializer, Error as _, Visitor};

/// Whether serde's derive made this visitor, judging by its name. If serde ever names them otherwise,
/// every type counts as written by hand, which is the safe side.
pub(crate) fn is_derived_visitor<V>() -> bool {
    type_name::<V>()
        .rsplit("::deserialize::")
        .next()
        .is_some_and(|own| own.starts_with("__Visitor"))
}

/// Whether `T` is filled field by field. A `Deserialize` that is written by hand may compute one
/// field from another, so none of its input can be left out.
pub fn is_read_by_derive<T: DeserializeOwned + 'static>() -> bool {
    /// Reads nothing, and only looks at the visitor that it is handed.
    struct Probe<'a> {
        target: TypeId,
        derived: &'a mut bool,
    }

    impl<'de> Deserializer<'de> for Probe<'_> {
        type Error = Error;

        fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
            *self.derived = typeid::of::<V::Value>() == self.target && is_derived_visitor::<V>();
            Err(Error::custom("only the visitor was wanted"))
        }

        serde::forward_to_deserialize_any! {
            bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option
            unit unit_struct newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
        }
    }

    let mut derived = false;
    drop(T::deserialize(Probe { target: TypeId::of::<T>(), derived: &mut derived }));
    derived
}
