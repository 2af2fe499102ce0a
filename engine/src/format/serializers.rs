//! What the serde serializers of rows have in common, here and in the connectors.

use serde::ser::Error as _;

/// Their error. It is serde_json's, since they write a nested value as JSON.
pub(crate) type Failure = serde_json::Error;

/// Implements the listed methods of a serializer as errors.
macro_rules! refuse {
    ($error:expr; $($method:ident$(<$value:ident>)?($($argument:ty),*) -> $ok:ty;)*) => {$(
        #[inline(always)]
        fn $method$(<$value: ?Sized>)?(self, $(_: $argument),*) -> Result<$ok, Self::Error> {
            Err($error)
        }
    )*};
}
pub(crate) use refuse;

pub(crate) fn no_columns() -> Failure {
    Failure::custom("it has no named fields")
}

/// Makes a row's writer a serializer of tuples, structs and maps, through its `seek`, `seek_key` and `put`.
macro_rules! columns {
    ($writer:ty) => {
        const _: () = {
            use serde::ser::{self, Impossible};
            use $crate::format::serializers::{no_columns, refuse};

            impl ser::Serializer for &mut $writer {
                type Ok = ();
                type Error = Failure;
                type SerializeSeq = Impossible<(), Failure>;
                type SerializeTuple = Self;
                type SerializeTupleStruct = Self;
                type SerializeTupleVariant = Self::SerializeSeq;
                type SerializeMap = Self;
                type SerializeStruct = Self;
                type SerializeStructVariant = Self::SerializeSeq;

                refuse! {
                    no_columns();
                    serialize_bool(bool) -> (); serialize_char(char) -> (); serialize_str(&str) -> ();
                    serialize_i8(i8) -> (); serialize_i16(i16) -> (); serialize_i32(i32) -> (); serialize_i64(i64) -> ();
                    serialize_u8(u8) -> (); serialize_u16(u16) -> (); serialize_u32(u32) -> (); serialize_u64(u64) -> ();
                    serialize_f32(f32) -> (); serialize_f64(f64) -> (); serialize_bytes(&[u8]) -> ();
                    serialize_none() -> (); serialize_unit() -> (); serialize_unit_struct(&'static str) -> ();
                    serialize_unit_variant(&'static str, u32, &'static str) -> ();
                    serialize_newtype_variant<T>(&'static str, u32, &'static str, &T) -> ();
                    serialize_seq(Option<usize>) -> Self::SerializeSeq;
                    serialize_tuple_variant(&'static str, u32, &'static str, usize) -> Self::SerializeSeq;
                    serialize_struct_variant(&'static str, u32, &'static str, usize) -> Self::SerializeSeq;
                }

                fn serialize_some<T: Serialize + ?Sized>(self, row: &T) -> Result<(), Failure> {
                    row.serialize(self)
                }

                fn serialize_newtype_struct<T: Serialize + ?Sized>(
                    self,
                    _: &'static str,
                    row: &T,
                ) -> Result<(), Failure> {
                    row.serialize(self)
                }

                fn serialize_tuple(self, _: usize) -> Result<Self, Failure> {
                    Ok(self)
                }

                fn serialize_tuple_struct(self, _: &'static str, _: usize) -> Result<Self, Failure> {
                    Ok(self)
                }

                fn serialize_map(self, _: Option<usize>) -> Result<Self, Failure> {
                    Ok(self)
                }

                fn serialize_struct(self, _: &'static str, _: usize) -> Result<Self, Failure> {
                    Ok(self)
                }
            }

            columns!($writer, SerializeTuple, serialize_element());
            columns!($writer, SerializeTupleStruct, serialize_field());
            columns!($writer, SerializeStruct, serialize_field(name));
            columns!($writer, SerializeMap, serialize_value()
                fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), Failure> {
                    self.seek_key(key)
                }
            );
        };
    };
    ($writer:ty, $trait:ident, $method:ident($($name:ident)?) $($more:tt)*) => {
        impl ser::$trait for &mut $writer {
            type Ok = ();
            type Error = Failure;

            fn $method<T: Serialize + ?Sized>(&mut self, $($name: &'static str,)? value: &T) -> Result<(), Failure> {
                $(self.seek($name)?;)?
                self.put(value)
            }

            $($more)*

            fn end(self) -> Result<(), Failure> {
                Ok(())
            }
        }
    };
}
pub(crate) use columns;
