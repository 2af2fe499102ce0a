//! Makes records, keys and arguments of other crates' types.
//!
//! They meet serde as text. Their schema tells each connector which of its own types that text
//! stands for. A key's bytes are those of the parts that the type's `Eq` compares.

/// Implements the traits of a value. As a key it is written as the `parts`, which are a key themselves.
macro_rules! value_type {
    (
        $type:ty: $schema:ident, joined as $joined:ty, key $key_schema:expr,
        |$value:ident| $to_parts:expr, |$parts:tt: $parts_type:ty| $of_parts:expr
    ) => {
        const _: () = {
            use $crate::aggregate::{Always, Argument};
            use $crate::codec::{Cursor, Key, KeyWriter, OwnedKey, damaged};
            use $crate::record::{Record, Schema};

            #[diagnostic::do_not_recommend]
            impl Record for $type {
                fn schema() -> Schema {
                    Schema::$schema
                }
            }

            #[diagnostic::do_not_recommend]
            impl Argument for $type {
                type Value = Self;
                type Presence = Always;

                #[inline]
                fn value(&self) -> Option<Self> {
                    Some(Clone::clone(self))
                }
            }

            #[diagnostic::do_not_recommend]
            impl Key for $type {
                type Owned = Self;
                type Joined = $joined;

                #[inline]
                fn encode(&self, out: &mut KeyWriter) {
                    let $value = self;
                    let parts: $parts_type = $to_parts;
                    parts.encode(out);
                }
            }

            impl OwnedKey for $type {
                fn decode(input: &mut Cursor<'_>) -> $crate::error::Result<Self> {
                    let $parts = <$parts_type>::decode(input)?;
                    let value: Option<Self> = $of_parts;
                    value.ok_or_else(|| damaged("a key is out of its type's range"))
                }

                fn key_schema() -> Schema {
                    $key_schema
                }
            }
        };
    };
}

#[cfg(feature = "chrono")]
mod chrono_times;
#[cfg(feature = "rust_decimal")]
mod decimals;
#[cfg(feature = "jiff")]
mod jiff_times;

#[cfg(feature = "uuid")]
value_type! {
    uuid::Uuid: Uuid, joined as Self, key Schema::Uuid,
    |id| id.as_u128(), |bits: u128| Some(Self::from_u128(bits))
}

value_type! {
    serde_json::Value: Json, joined as Self, key Schema::Json,
    |value| crate::codec::AsKey(value.clone()), |key: crate::codec::AsKey<Self>| Some(key.0)
}
