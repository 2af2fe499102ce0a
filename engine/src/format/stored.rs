//! How decimals and UUIDs are stored, in the formats that have types for them.

use std::collections::BTreeMap;
use std::str::FromStr;

use penstock_core::record::Digits;

use super::flaw::Flaw;

pub(super) const FLOAT_FOR_DECIMAL: &str = "serde writes it as a float, which may have lost digits: \
    turn off rust_decimal's feature `serde-float`, or add \
    `#[serde(with = \"rust_decimal::serde::str\")]` and `#[record(with = Decimal)]`";

/// The most digits that other programs read as a decimal.
pub(super) const MAX_DIGITS: u8 = 38;

/// How many of them follow the point, unless the user says. It is Spark's choice too.
const DEFAULT_PLACES: u8 = 18;

/// The types that the user has chosen for some values.
#[derive(Clone, Debug, Default)]
pub(crate) struct Types {
    /// The digits and the places of decimals, by paths such as `lines.price`.
    pub decimals: BTreeMap<String, (u8, u8)>,
    pub uuids_as_text: bool,
}

/// Reads decimal types, such as `price:12:2,rate:38:28`.
impl FromStr for Types {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let decimal = |text: &str| {
            let (rest, places) = text.trim().rsplit_once(':')?;
            let (column, digits) = rest.rsplit_once(':')?;
            Some((column.to_owned(), (digits.parse().ok()?, places.parse().ok()?)))
        };
        let decimals = text.split(',').map(decimal).collect::<Option<_>>();
        let decimals =
            decimals.ok_or("expected columns with digits and places, such as price:12:2")?;
        Ok(Self { decimals, ..Self::default() })
    }
}

impl Types {
    /// The digits and places of the decimal at `path`. Each is taken out as it is used.
    pub(super) fn take_decimal(&mut self, path: &str) -> Result<(u8, u8), Flaw> {
        match self.decimals.remove(path).unwrap_or((MAX_DIGITS, DEFAULT_PLACES)) {
            (digits @ 1..=MAX_DIGITS, places) if places <= digits => Ok((digits, places)),
            _ => Err(Flaw::new(
                "a `decimal_type` has 1 to 38 digits, and no more places than digits",
            )),
        }
    }

    pub(super) fn check_all_used(&self) -> Result<(), Flaw> {
        let why = "it has a `decimal_type`, and is no decimal of these rows";
        self.decimals.keys().next().map_or(Ok(()), |path| Err(Flaw::new(why).within(path)))
    }
}

/// The whole number that a decimal column stores for `text`. What it would round is refused.
pub(super) fn unscaled(text: &str, digits: u32, places: i32) -> Result<i128, Flaw> {
    let number = Digits::parse(text).and_then(|number| number.scaled(places));
    number.filter(|number| number.unsigned_abs() < 10_u128.saturating_pow(digits)).ok_or_else(
        || {
            Flaw::new(format_args!(
                "{text} does not fit decimal({digits}, {places}): round it, as with \
             `round_dp({places})`, or give the column another `decimal_type`"
            ))
        },
    )
}
