//! The functions that read a value.

use bumpalo::Bump;
use serde::de::DeserializeOwned;

use super::de::Decoder;
use crate::codec::bytes::{Cursor, damaged};
use crate::error::Result;

/// Reads one value, which must fill `bytes`.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let mut input = Cursor::new(bytes);
    let value = decode_from(&mut input)?;
    match input.rest() {
        [] => Ok(value),
        _ => Err(damaged("bytes follow the value")),
    }
}

/// Whether a stored value was written in checkpoint format 1.
pub fn is_of_format_1(bytes: &[u8]) -> bool {
    bytes.first() != Some(&super::tag::DERIVED)
}

/// Reads the next value.
pub fn decode_from<T: DeserializeOwned>(input: &mut Cursor<'_>) -> Result<T> {
    let scratch = Bump::new();
    let mut decoder = Decoder::stored(input.rest(), &scratch);
    let value =
        decoder.value(std::marker::PhantomData).map_err(|failure| decoder.located(failure))?;
    input.take(input.rest().len() - decoder.rest().len())?;
    Ok(value)
}

/// Gives what [`encode_by_serde`](super::encode_by_serde) wrote to the type's own `Deserialize`, as
/// a source would.
pub(crate) fn decode_by_serde<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    T::deserialize(&mut Decoder::by_serde(bytes, &Bump::new())).map_err(|failure| failure.0)
}

/// The same, with text in its canonical spelling.
pub(super) fn decode_respelled<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let scratch = Bump::new();
    let mut decoder = Decoder::by_serde(bytes, &scratch);
    decoder.respells = true;
    T::deserialize(&mut decoder).map_err(|failure| failure.0)
}
