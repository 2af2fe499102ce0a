//! How text spells missing values, numbers, times and bytes. What could mean two things is
//! refused, with the option that settles it.

use penstock_core::error::{Error, ErrorKind, Result};

use super::binary;
use super::messages::shown;
use super::times::Times;

const NULL_WORDS: [&str; 5] = ["NA", "NULL", "null", "N/A", "n/a"];

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Spelling {
    /// The words for a missing value, in place of [`NULL_WORDS`].
    pub null_values: Option<Vec<String>>,
    /// The decimal point, and the character that groups digits.
    pub decimal: Option<char>,
    pub thousands: Option<char>,
    pub times: Times,
    /// The name of the form in which text has bytes.
    pub binary_format: Option<String>,
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

impl Spelling {
    /// With no option set.
    pub const PLAIN: Self = Self {
        null_values: None,
        decimal: None,
        thousands: None,
        times: Times { format: None, zone: None },
        binary_format: None,
    };

    /// Refuses options that cannot do what they say.
    pub fn check(&self) -> Result<()> {
        let refused = |message: String| Err(Error::new(ErrorKind::Query, message));
        self.times.check().or_else(refused)?;
        self.binary_format.as_deref().map_or(Ok(()), binary::check).or_else(refused)?;
        let unusable = |c: &char| c.is_alphanumeric() || "+-".contains(*c);
        if let Some(c) = self.decimal.into_iter().chain(self.thousands).find(unusable) {
            return refused(format!("{c:?} cannot separate the digits of a number"));
        }
        if self.decimal.is_some() && self.decimal == self.thousands {
            return refused("`decimal_separator` and `thousands_separator` must differ".to_owned());
        }
        Ok(())
    }

    #[inline]
    pub fn is_null(&self, text: &[u8]) -> bool {
        text.is_empty()
            || match &self.null_values {
                // Each of the usual words starts with an n, which rules out most text at once.
                None => text[0] | 0x20 == b'n' && NULL_WORDS.iter().any(|w| w.as_bytes() == text),
                Some(words) => words.iter().any(|word| word.as_bytes() == text),
            }
    }

    /// A word that reads as a missing value, if there is one.
    pub fn null_word(&self) -> Option<&str> {
        match &self.null_values {
            None => Some("NULL"),
            Some(words) => words.iter().map(String::as_str).find(|word| !word.is_empty()),
        }
    }

    #[inline]
    pub fn has_plain_numbers(&self) -> bool {
        self.decimal.is_none() && self.thousands.is_none()
    }

    /// A number as Rust spells it, unless its separators are not the stated ones.
    pub fn number(&self, text: &str) -> Option<String> {
        let decimal = self.decimal.unwrap_or(if self.thousands == Some('.') { ',' } else { '.' });
        let text = text.trim();
        let (sign, text) = match text.strip_prefix(['-', '\u{2212}']) {
            Some(rest) => ("-", rest),
            None => ("", text.strip_prefix('+').unwrap_or(text)),
        };
        let (whole, fraction) = text.split_once(decimal).map_or((text, None), |p| (p.0, Some(p.1)));
        let groups: Vec<_> = match self.thousands {
            Some(space) if space.is_whitespace() => whole.splitn(16, char::is_whitespace).collect(),
            Some(separator) => whole.splitn(16, separator).collect(),
            None => vec![whole],
        };
        if let [first, middle @ .., last] = &groups[..] {
            // India groups by two, but for the last three.
            let regular = (1..=3).contains(&first.len())
                && !first.starts_with('0')
                && middle.iter().all(|group| (2..=3).contains(&group.len()))
                && last.len() == 3;
            if !regular || !groups.iter().all(|group| is_digits(group)) {
                return None;
            }
        }
        let whole = groups.concat();
        match fraction {
            _ if whole.contains('.') || whole.starts_with(['+', '-']) => None,
            Some(fraction) => Some(format!("{sign}{whole}.{fraction}")),
            None => Some(format!("{sign}{whole}")),
        }
    }

    /// The digits of a number that is exactly whole, such as `12.0` or `1.2e1`.
    pub fn whole_number(&self, text: &str) -> Option<String> {
        let number = self.number(text)?;
        let (sign, number) = number.strip_prefix('-').map_or(("", &*number), |rest| ("-", rest));
        let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        // `1.000` is a thousand in much of the world.
        let grouped = mantissa == number && whole.len() <= 3 && whole != "0" && fraction.len() == 3;
        let digits = format!("{whole}{fraction}");
        if grouped && self.has_plain_numbers() || !is_digits(&digits) {
            return None;
        }
        let point = whole.len().saturating_add_signed(exponent.parse::<i8>().ok()?.into());
        let (kept, dropped) = digits.split_at(point.min(digits.len()));
        let zeros = "0".repeat(point - kept.len());
        dropped.bytes().all(|digit| digit == b'0').then(|| format!("{sign}0{kept}{zeros}"))
    }

    /// Why `text` is not `expected`, a kind of number, and what would make it one.
    pub fn not_a_number(&self, text: &str, expected: &str) -> String {
        let is_separator = |c: char| ",.'’".contains(c) || c.is_whitespace();
        let parts: Vec<_> =
            text.trim().trim_start_matches(['-', '+']).splitn(16, is_separator).collect();
        let plain_fraction = self.has_plain_numbers()
            && text.contains('.')
            && matches!(parts[..], [_, fraction] if fraction.len() != 3);
        let hint = if self.is_null(text.trim().as_bytes()) {
            "; an `Option` field takes missing values"
        } else if parts.len() > 1 && parts.iter().all(|part| is_digits(part)) && !plain_fraction {
            "; say what its separators mean with the options `thousands_separator` and `decimal_separator`"
        } else if !text.contains(char::is_numeric) {
            "; if that stands for a missing value, list it in the option `null_values`"
        } else {
            ""
        };
        format!("expected {expected}, found {}{hint}", shown(text.as_bytes()))
    }
}
