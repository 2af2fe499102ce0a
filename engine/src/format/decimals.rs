//! Reads a decimal that is stored as a whole number and a scale.

use penstock_core::record::with_point;

/// The number that `bytes` are in two's complement, the most significant first, if an `i128` holds it.
#[cfg(any(feature = "avro", feature = "kafka"))]
pub(super) fn whole_of(bytes: &[u8]) -> Option<i128> {
    let sign = if bytes.first().is_some_and(|byte| *byte >= 0x80) { -1 } else { 0 };
    bytes.iter().try_fold(sign, |sum: i128, byte| sum.checked_mul(256)?.checked_add((*byte).into()))
}

/// The text of the whole number `digits`, divided by ten to the power `scale`. Each place takes
/// memory, so the caller limits the scale.
pub(super) fn scaled_text(digits: &str, scale: i32) -> String {
    match usize::try_from(scale) {
        Ok(places) => with_point(digits, places),
        Err(_) if digits == "0" => digits.to_owned(),
        Err(_) => digits.to_owned() + &"0".repeat(scale.unsigned_abs() as usize),
    }
}
