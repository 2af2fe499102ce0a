//! A number in decimal notation, read without passing through a float.

/// The most places that a `Decimal` has.
pub const MAX_PLACES: u32 = 28;

/// A number of up to 38 significant digits.
#[derive(Clone, Copy, Debug)]
pub struct Digits {
    /// It has no trailing zeros, so equal numbers have equal parts.
    significant: i128,
    /// The power of ten that it is multiplied by.
    exponent: i32,
    /// How many places it was written with.
    places: i32,
}

impl PartialEq for Digits {
    fn eq(&self, other: &Self) -> bool {
        (self.significant, self.exponent) == (other.significant, other.exponent)
    }
}

impl Digits {
    /// Reads a number such as `-12.50` or `1e-3`.
    pub fn parse(text: &str) -> Option<Self> {
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let places = i32::from(i16::try_from(fraction.len()).ok()?);
        let places = places - i32::from(exponent.parse::<i16>().ok()?);
        // Zeros count only once another digit follows them.
        let (mut significant, mut zeros) = (0_i128, 0_u16);
        for byte in whole.bytes().chain(fraction.bytes()) {
            let digit = i128::from(char::from(byte).to_digit(10)?);
            zeros = zeros.checked_add(1)?;
            if digit != 0 {
                let shift = if significant == 0 { 1 } else { 10_i128.checked_pow(zeros.into())? };
                (significant, zeros) = (significant.checked_mul(shift)?.checked_add(digit)?, 0);
            }
        }
        let exponent = if significant == 0 { 0 } else { i32::from(zeros) - places };
        let significant = if mantissa.starts_with('-') { -significant } else { significant };
        (whole.len() + fraction.len() > 0).then_some(Self { significant, exponent, places })
    }

    /// Whether it has no digit but zeros beyond this many places.
    pub fn fits_places(self, places: i32) -> bool {
        self.significant == 0 || self.exponent + places >= 0
    }

    /// The number times ten to the power `places`, if that is whole and an `i128` holds it.
    pub fn scaled(self, places: i32) -> Option<i128> {
        match self.significant {
            0 => Some(0),
            n => n.checked_mul(10_i128.checked_pow((self.exponent + places).try_into().ok()?)?),
        }
    }

    /// Its text for rust_decimal, which would round what it cannot hold. It keeps as many of its
    /// trailing zeros as fit.
    pub fn as_decimal(self) -> Option<String> {
        (0..=self.places.clamp(0, MAX_PLACES as i32)).rev().find_map(|places| {
            let digits = self.scaled(places).filter(|digits| digits.unsigned_abs() < 1 << 96)?;
            Some(with_point(&digits.to_string(), places as usize))
        })
    }
}

/// A whole number's text, with a point before its last `places` digits.
pub fn with_point(number: &str, places: usize) -> String {
    let (sign, digits) = number.split_at(usize::from(number.starts_with('-')));
    let digits = format!("{digits:0>width$}", width = places + 1);
    let (whole, fraction) = digits.split_at(digits.len() - places);
    [sign, whole, if places == 0 { "" } else { "." }, fraction].concat()
}

/// [`Digits::as_decimal`] of a text, or why there is none.
pub fn exact_decimal(text: &str) -> Result<String, String> {
    Digits::parse(text).and_then(Digits::as_decimal).ok_or_else(|| {
        let text = &text[..text.floor_char_boundary(200)];
        format!("expected a decimal of at most 28 digits, found {text:?}")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decimal_keeps_every_digit_or_is_refused() {
        for (text, expected) in [
            ("10.50", "10.50"),
            ("+.5", "0.5"),
            ("-1.20e2", "-120"),
            ("0E-18", "0.000000000000000000"),
            ("1e-28", "0.0000000000000000000000000001"),
            ("79228162514264337593543950335.000", "79228162514264337593543950335"),
            ("12345678901234567890.100000000000000000", "12345678901234567890.100000000"),
        ] {
            assert_eq!(exact_decimal(text).as_deref(), Ok(expected));
        }
        for text in ["", ".", "-", "1e-29", "79228162514264337593543950336", "1_0", "1.2.3", "NaN"]
        {
            assert!(exact_decimal(text).is_err(), "{text}");
        }
    }
}
