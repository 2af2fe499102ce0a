//! The numbers that serde_json cannot read: those that are not finite, and those that a float would round.

use std::borrow::Cow;

use penstock_core::record::Digits;

use super::keys::string_len;

/// Python's and Java's words, each with a number that stands in for it, since a parser takes only those.
const NOT_FINITE: [(&str, &str, f64); 3] = [
    ("NaN", "0e77777777", f64::NAN),
    ("Infinity", "1e77777777", f64::INFINITY),
    ("-Infinity", "-1e77777777", f64::NEG_INFINITY),
];

/// `json` with a stand-in for each of those words that is outside quotes.
pub(super) fn with_stand_ins(json: &str) -> Cow<'_, str> {
    let (bytes, mut changed, mut copied, mut at) = (json.as_bytes(), String::new(), 0, 0);
    while let Some(skipped) = memchr::memchr3(b'"', b'N', b'I', &bytes[at..]) {
        at += skipped;
        if let Some((word, number, _)) = NOT_FINITE.iter().find(|it| json[at..].starts_with(it.0))
            && !touches_a_number(&bytes[..at], word, &bytes[at + word.len()..])
        {
            changed.extend([&json[copied..at], number]);
            (at, copied) = (at + word.len(), at + word.len());
        } else if bytes[at] == b'"' {
            at += string_len(&bytes[at..]).unwrap_or(bytes.len() - at);
        } else {
            at += 1;
        }
    }
    if copied == 0 { json.into() } else { (changed + &json[copied..]).into() }
}

/// Whether the stand-in for `word` would run together with its neighbours, and make another number.
fn touches_a_number(before: &[u8], word: &str, after: &[u8]) -> bool {
    matches!((before.last(), word), (Some(b'0'..=b'9' | b'.'), _) | (Some(b'-'), "NaN"))
        || after.first().is_some_and(u8::is_ascii_digit)
}

/// The value that a number stands in for.
pub(super) fn stood_in_for(number: &str) -> Option<f64> {
    NOT_FINITE.iter().find(|(_, stand_in, _)| *stand_in == number).map(|(.., value)| *value)
}

/// Whether `json` may have a number that a float would round. A float holds any 15 digits.
pub(super) fn may_have_long_number(json: &[u8]) -> bool {
    json.split(|byte| !byte.is_ascii_digit() && *byte != b'.').any(|digits| digits.len() > 15)
}

/// Whether `float`, which was read from `number`, prints as another number.
pub(super) fn is_rounded(number: &str, float: f64) -> bool {
    number.len() > 15 && Digits::parse(number) != Digits::parse(&format!("{float:e}"))
}
