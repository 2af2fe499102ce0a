//! Bytes that are spelled as text. `abcd` is a value in each of the forms, so the user has to name one.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::messages::shown;

const FORMATS: &str = "`base64`, `hex`, `escaped` or `text`";

pub(super) fn check(format: &str) -> Result<(), String> {
    let unknown = |_| format!("the `binary_format` cannot be {format:?}: give {FORMATS}");
    decode(b"", Some(format)).map(drop).map_err(unknown)
}

pub(super) fn decode(text: &[u8], format: Option<&str>) -> Result<Vec<u8>, String> {
    let bytes = match format {
        Some("base64") => STANDARD.decode(text).ok(),
        Some("hex") => hex(text),
        Some("escaped") => unescaped(text),
        Some("text") => Some(text.to_vec()),
        _ => {
            return Err(format!(
                "expected bytes as a list of numbers, found {}: set the option `binary_format` to {FORMATS}",
                shown(text)
            ));
        }
    };
    let format = format.unwrap_or_default();
    bytes.ok_or_else(|| format!("{} does not fit the `binary_format` `{format}`", shown(text)))
}

fn byte([high, low]: &[u8; 2]) -> Option<u8> {
    Some((char::from(*high).to_digit(16)? << 4 | char::from(*low).to_digit(16)?) as u8)
}

/// `00ff`, or Postgres's `\x00ff`, or Spark's `[00 FF]`.
pub(crate) fn hex(text: &[u8]) -> Option<Vec<u8>> {
    let bracketed = || text.strip_prefix(b"[")?.strip_suffix(b"]");
    let digits = text.strip_prefix(b"\\x").or_else(bracketed).unwrap_or(text);
    let digits: Vec<_> = digits.iter().copied().filter(|digit| *digit != b' ').collect();
    let (pairs, []) = digits.as_chunks() else { return None };
    pairs.iter().map(byte).collect()
}

/// DuckDB's `a\x00b`.
fn unescaped(mut text: &[u8]) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(text.len());
    while let Some(&first) = text.split_off_first() {
        bytes.push(match first {
            b'\\' => byte(text.split_off(..3)?.strip_prefix(b"x")?.try_into().ok()?)?,
            plain => plain,
        });
    }
    Some(bytes)
}
