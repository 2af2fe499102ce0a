//! Protocol Buffers, through the types that `prost` generates.

use penstock_core::error::BoxError;

use super::codec::{Decode, Encode};

/// A message of a type that `prost` has generated. It needs the cargo feature `protobuf`.
///
/// Rows also need serde's traits, which `prost_build` adds with
/// `type_attribute(".", "#[derive(serde::Serialize, serde::Deserialize)]")`.
///
/// ```
/// use penstock::format::{Decode, Protobuf};
///
/// #[derive(Clone, prost::Message)]
/// struct Sale {
///     #[prost(int64, tag = "1")]
///     cents: i64,
/// }
///
/// let sale: Sale = Protobuf::new().decode(&[8, 42])?;
/// assert_eq!(sale.cents, 42);
/// # Ok::<(), penstock::BoxError>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
#[cfg_attr(
    not(feature = "schema-registry"),
    expect(dead_code, reason = "only a registry reads them")
)]
pub struct Protobuf {
    pub(super) schema: Option<String>,
    pub(super) message: Option<String>,
}

impl Protobuf {
    /// Messages with nothing around them, until a `SchemaRegistry` frames them.
    pub fn new() -> Self {
        Self::default()
    }

    /// The text of the `.proto` file that a sink registers. It may import only Google's well-known
    /// types. Without it, a sink uses the subject's latest version.
    pub fn schema(self, proto: impl Into<String>) -> Self {
        Self { schema: Some(proto.into()), ..self }
    }

    /// The message's name in a registry's schemas, such as `shop.Sale`, if it is not the Rust type's.
    pub fn message(self, name: impl Into<String>) -> Self {
        Self { message: Some(name.into()), ..self }
    }
}

impl<T: prost::Message + Default> Decode<T> for Protobuf {
    fn decode(&self, bytes: &[u8]) -> Result<T, BoxError> {
        Ok(T::decode(bytes)?)
    }
}

impl<T: prost::Message> Encode<T> for Protobuf {
    fn encode(&self, row: &T, out: &mut Vec<u8>) -> Result<(), BoxError> {
        Ok(row.encode(out)?)
    }
}
