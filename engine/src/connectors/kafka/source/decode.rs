//! From the bytes of a key or a value to its type.

use penstock_core::error::BoxError;
use penstock_core::record::Text;
use serde::de::DeserializeOwned;

/// Reads a key or a value as a `T`. A function from `&[u8]` to a `Result` is one.
///
/// An error makes the record a bad row. A missing key and a tombstone are not decoded.
///
/// ```
/// use penstock::connectors::kafka::{Kafka, Message};
/// use penstock::prelude::*;
///
/// // What Java's `LongSerializer` writes.
/// let long = |bytes: &[u8]| bytes.try_into().map(i64::from_be_bytes);
/// let source = Kafka::new("localhost:9092").subscribe(["counts"]).value(long);
/// let counts = Session::new()?.read_stream().source(source).load::<Message<String, i64>>()?;
/// # Ok::<(), penstock::Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not decode a Kafka key or value as `{T}`",
    note = "choose a decoder with `key(..)` or `value(..)`: `Json` for a serde type, `Utf8` for \
            `String`, `Raw` for `Vec<u8>`, or a function of `&[u8]`"
)]
pub trait Decode<T>: Send + Sync + 'static {
    /// Decodes `bytes`, which may be empty.
    fn decode(&self, bytes: &[u8]) -> Result<T, BoxError>;
}

#[diagnostic::do_not_recommend]
impl<T, E, F> Decode<T> for F
where
    E: Into<BoxError>,
    F: Fn(&[u8]) -> Result<T, E> + Send + Sync + 'static,
{
    fn decode(&self, bytes: &[u8]) -> Result<T, BoxError> {
        self(bytes).map_err(Into::into)
    }
}

/// Decodes JSON as any serde type. It is the default for values.
#[derive(Clone, Copy, Debug, Default)]
pub struct Json;

impl<T: DeserializeOwned> Decode<T> for Json {
    fn decode(&self, bytes: &[u8]) -> Result<T, BoxError> {
        serde_json::from_slice(bytes).map_err(|error| explain::<T>(bytes, &error).into())
    }
}

/// Parses bad JSON again, to name the field.
#[cold]
fn explain<T: DeserializeOwned>(bytes: &[u8], error: &serde_json::Error) -> String {
    if bytes.is_empty() {
        return "it is empty, which is neither JSON nor a tombstone".to_owned();
    }
    let mut input = serde_json::Deserializer::from_slice(bytes);
    let again = serde_path_to_error::deserialize::<_, T>(&mut input).err();
    match again.map(|again| again.path().to_string()) {
        Some(field) if field != "." && field != "?" => format!("field `{field}`: {error}"),
        _ => error.to_string(),
    }
}

/// Decodes UTF-8 as a `String` or a [`Text`]. It is the default for keys.
#[derive(Clone, Copy, Debug, Default)]
pub struct Utf8;

impl Decode<String> for Utf8 {
    fn decode(&self, bytes: &[u8]) -> Result<String, BoxError> {
        Ok(std::str::from_utf8(bytes)?.to_owned())
    }
}

impl Decode<Text> for Utf8 {
    fn decode(&self, bytes: &[u8]) -> Result<Text, BoxError> {
        Ok(std::str::from_utf8(bytes)?.into())
    }
}

/// Keeps the bytes, as a `Vec<u8>`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Raw;

impl Decode<Vec<u8>> for Raw {
    fn decode(&self, bytes: &[u8]) -> Result<Vec<u8>, BoxError> {
        Ok(bytes.to_vec())
    }
}
