//! The format value, with its options.

use std::sync::Arc;

use penstock_core::error::{BoxError, Result};
use penstock_core::record::Schema;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::decoder::JsonDecoder;
use super::write;
use crate::format::codec::{Decode, Decoder, Encode};
use crate::format::context::FormatContext;
use crate::format::spelling::Spelling;

/// Any serde type as JSON.
///
/// It also reads keys in another case or spacing, numbers in quotes, and words such as `"NA"` for a
/// missing number. What could mean two things is a bad row, until a method settles it.
///
/// ```
/// use penstock::format::{Decode, Json};
/// use penstock::prelude::*;
///
/// #[derive(Deserialize)]
/// struct Sale { unit_price: u32, at: Timestamp }
///
/// let json = Json.time_format("epoch_seconds");
/// let sale: Sale = json.decode(br#"{"UnitPrice": "250", "at": 1357034400}"#)?;
/// assert_eq!((sale.unit_price, sale.at), (250, "2013-01-01T10:00Z".parse()?));
/// # Ok::<(), BoxError>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Json {
    pub(in crate::format) spelling: Spelling,
}

/// [`Json`](struct@Json) with no options.
#[expect(non_upper_case_globals, reason = "it is written like a unit struct")]
pub const Json: Json = Json { spelling: Spelling::PLAIN };

impl Json {
    /// The strings that read as `None` for a number or a time, in place of `NA`, `N/A`, `n/a`,
    /// `NULL` and `null`.
    pub fn null_values(mut self, words: impl IntoIterator<Item: Into<String>>) -> Self {
        self.spelling.null_values = Some(words.into_iter().map(Into::into).collect());
        self
    }

    /// Reads this character as the decimal point of a number in quotes.
    pub fn decimal_separator(mut self, separator: char) -> Self {
        self.spelling.decimal = Some(separator);
        self
    }

    /// Reads numbers in quotes whose digits are grouped by this character.
    pub fn thousands_separator(mut self, separator: char) -> Self {
        self.spelling.thousands = Some(separator);
        self
    }

    /// Reads times by a strftime pattern, or as `epoch_seconds`, `epoch_millis`, `epoch_micros` or `epoch_nanos`.
    pub fn time_format(mut self, format: impl Into<String>) -> Self {
        self.spelling.times.format = Some(format.into());
        self
    }

    /// Reads times that have no offset in this zone, such as `America/New_York`, and not in UTC.
    pub fn time_zone(mut self, zone: impl Into<String>) -> Self {
        self.spelling.times.zone = Some(zone.into());
        self
    }

    /// Reads a `Vec<u8>` from a string in this form: `base64`, `hex`, `escaped` (`a\x00b`) or `text`.
    pub fn binary_format(mut self, format: impl Into<String>) -> Self {
        self.spelling.binary_format = Some(format.into());
        self
    }
}

impl<T: DeserializeOwned> Decode<T> for Json {
    /// For many frames, a decoder is faster.
    fn decode(&self, bytes: &[u8]) -> Result<T, BoxError> {
        let cx = FormatContext::new(&Schema::Any);
        Ok(JsonDecoder::new::<T>(&self.spelling, &cx, None)?.decode_slowly(bytes)?)
    }

    fn decoder(self: Arc<Self>, cx: &FormatContext<'_>) -> Result<impl Decoder<T> + use<T>> {
        JsonDecoder::new::<T>(&self.spelling, cx, None)
    }
}

impl<T: Serialize> Encode<T> for Json {
    #[inline]
    fn encode(&self, row: &T, out: &mut Vec<u8>) -> Result<(), BoxError> {
        write::write(row, out)
            .map_err(|error| format!("a row cannot be written as JSON: {error}").into())
    }
}
