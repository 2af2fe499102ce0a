//! The format value, and the decoder that chooses which way a row is read.

use std::sync::Arc;

use penstock_core::error::{BoxError, Result};
use penstock_core::record::Schema;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::keys::{KeyMatcher, NestedFields};
use super::read::FastPath;
use super::{probe, repair, write};
use crate::format::codec::{Decode, Decoder, Encode, Frame, RowError};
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

    /// Reads times by a strftime pattern, or as `epoch_seconds`, `epoch_millis` or `epoch_micros`.
    pub fn time_format(mut self, format: impl Into<String>) -> Self {
        self.spelling.time_format = Some(format.into());
        self
    }

    /// Reads times that have no offset in this zone, such as `America/New_York`, and not in UTC.
    pub fn time_zone(mut self, zone: impl Into<String>) -> Self {
        self.spelling.time_zone = Some(zone.into());
        self
    }
}

impl<T: DeserializeOwned> Decode<T> for Json {
    /// This learns the type's fields anew each time. For many frames, make a decoder.
    fn decode(&self, bytes: &[u8]) -> Result<T, BoxError> {
        let cx = FormatContext::new(&Schema::Any);
        Ok(JsonDecoder::new(self, probe::schema_of::<T>(), &cx)?.decode_slowly(bytes)?)
    }

    fn decoder(self: Arc<Self>, cx: &FormatContext<'_>) -> Result<impl Decoder<T> + use<T>> {
        let schema = match cx.schema() {
            Schema::Any => probe::schema_of::<T>(),
            schema => schema.clone(),
        };
        JsonDecoder::new(&self, schema, cx)
    }
}

impl<T: Serialize> Encode<T> for Json {
    #[inline]
    fn encode(&self, row: &T, out: &mut Vec<u8>) -> Result<(), BoxError> {
        write::write(row, out)
            .map_err(|error| format!("a row cannot be written as JSON: {error}").into())
    }
}

struct JsonDecoder {
    schema: Schema,
    spelling: Spelling,
    /// There is none unless rows are structs whose times need no repair.
    fast: Option<FastPath>,
    /// Knows the names of the fields at any depth.
    keys: KeyMatcher,
    indexes: repair::Indexes,
    /// How many more rows to search for respelled keys before the fast path gets them. That path
    /// matches a row's own keys, but leaves nested values to serde_json, which ignores such a key.
    rows_to_search: u64,
}

impl JsonDecoder {
    fn new(json: &Json, schema: Schema, cx: &FormatContext<'_>) -> Result<Self> {
        let spelling = json.spelling.clone();
        spelling.check()?;
        let (keys, nested) = KeyMatcher::at_any_depth(&schema);
        let rows_to_search = match nested {
            NestedFields::None => 0,
            // An ignored key is an error, unless serde has a default. The first rows tell.
            NestedFields::Required => 20,
            NestedFields::Optional => u64::MAX,
        };
        let fast = FastPath::new(&schema, &cx.unused_text).filter(|_| spelling.has_plain_times());
        Ok(Self { schema, spelling, fast, keys, indexes: repair::Indexes::new(), rows_to_search })
    }

    /// The fast path, unless it could misread the row on the first line of `text`.
    #[inline(always)]
    fn fast_path_for(&mut self, text: &str) -> Option<&mut FastPath> {
        if self.rows_to_search > 0 && self.search_first_line(text.as_bytes()) {
            return None;
        }
        self.fast.as_mut()
    }

    #[inline(never)]
    fn search_first_line(&mut self, text: &[u8]) -> bool {
        let line = &text[..memchr::memchr(b'\n', text).unwrap_or(text.len())];
        let is_respelled = self.fast.is_some() && self.keys.has_respelled_key(line);
        self.rows_to_search = if is_respelled { u64::MAX } else { self.rows_to_search - 1 };
        is_respelled
    }

    #[inline(never)]
    fn decode_slowly<T: DeserializeOwned>(&mut self, bytes: &[u8]) -> Result<T, RowError> {
        // With a time format or a respelled key, serde_json could succeed and be wrong.
        if self.spelling.has_plain_times()
            && !self.keys.has_respelled_key(bytes)
            && let Ok(row) = serde_json::from_slice(bytes)
        {
            return Ok(row);
        }
        repair::decode(bytes, &self.schema, &self.spelling, &mut self.indexes)
            .map_err(RowError::Bad)
    }
}

impl<T: DeserializeOwned> Decoder<T> for JsonDecoder {
    fn decode(&mut self, frame: Frame<'_>) -> Result<T, RowError> {
        let mut row = None;
        if let Ok(text) = str::from_utf8(frame.bytes())
            && let Some(fast) = self.fast_path_for(text)
        {
            fast.decode::<T, false>(text, |decoded, _| row = Some(decoded));
        }
        row.map_or_else(|| self.decode_slowly(frame.bytes()), Ok)
    }

    #[inline]
    fn decode_first_line(&mut self, lines: &str, take: impl FnOnce(T, usize)) -> Option<usize> {
        self.fast_path_for(lines)?.decode::<T, true>(lines, take)
    }
}
