//! `rust_decimal::Decimal`.

use ethnum::I256;
use rust_decimal::Decimal;
use serde::{Deserializer, Serialize, Serializer};

use crate::aggregate::{Number, WideSum};
use crate::codec::derived::{Derived, Root, register};
use crate::error::BoxError;
use crate::record::MAX_PLACES;

value_type! {
    Decimal: Decimal, joined as Self, key Schema::Decimal,
    |number| {
        let plain = number.normalize();
        (plain.mantissa(), plain.scale() as u8)
    },
    |(digits, places): (i128, u8)| Self::try_from_i128_with_scale(digits, places.into()).ok()
}

fn decimal(digits: I256, places: u32) -> Option<Decimal> {
    Decimal::try_from_i128_with_scale(digits.try_into().ok()?, places).ok()
}

/// Drops a last zero, unless that would leave fewer than `least` places.
fn without_a_zero(number: WideSum, least: u32) -> Option<WideSum> {
    let WideSum { digits, places } = number;
    (places > least && digits % 10 == 0)
        .then(|| WideSum { digits: digits / 10, places: places - 1 })
}

fn rounded_half_to_even(dividend: I256, divisor: I256) -> I256 {
    let (quotient, twice_the_rest) = (dividend / divisor, (dividend % divisor).abs() * 2);
    let rounds_away = twice_the_rest > divisor || twice_the_rest == divisor && quotient % 2 != 0;
    if rounds_away { quotient + dividend.signum() } else { quotient }
}

#[diagnostic::do_not_recommend]
impl Number for Decimal {
    type Sum = Self;
    type Mean = Self;
    type Wide = WideSum;

    #[inline]
    fn widen(self) -> WideSum {
        WideSum { digits: self.mantissa().into(), places: self.scale() }
    }

    /// `Decimal`'s own `+` would round a sum that has too many digits.
    fn narrow(sum: WideSum) -> Result<Self, BoxError> {
        std::iter::successors(Some(sum), |sum| without_a_zero(*sum, 0))
            .find_map(|sum| decimal(sum.digits, sum.places))
            .ok_or_else(|| {
                let advice = "round its values first, as with `round_dp(6)`";
                format!("the sum {sum} overflows Decimal, which has 28 digits: {advice}").into()
            })
    }

    fn of_sum(sum: WideSum) -> Result<Self, BoxError> {
        Self::narrow(sum)
    }

    fn mean(sum: WideSum, count: u64) -> Result<Self, BoxError> {
        let with_places = |places: u32| {
            let divisor = I256::from(count) * I256::new(10_i128.pow(MAX_PLACES - places));
            let digits = rounded_half_to_even(sum.digits_with(MAX_PLACES), divisor);
            let mean = WideSum { digits, places };
            decimal(digits, places)?;
            let shortest = std::iter::successors(Some(mean), |it| without_a_zero(*it, sum.places));
            shortest.last().and_then(|mean| decimal(mean.digits, mean.places))
        };
        Ok((0..=MAX_PLACES).rev().find_map(with_places).expect("a mean lies between its values"))
    }

    fn float(sum: WideSum) -> f64 {
        sum.float()
    }
}

/// Any crate of a program can turn on rust_decimal's feature `serde-float`, under which a decimal is
/// written as a float. State then stores its digits all the same.
impl Derived for Decimal {
    const SERIALIZES_AS_DERIVED: bool = true;

    fn is_possible() -> bool {
        !Serialize::serialize(&Self::ONE, serde_json::value::Serializer)
            .is_ok_and(|it| it.is_string())
    }

    fn register_fields() {}

    fn write<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }

    fn read<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        serde::Deserialize::deserialize(deserializer)
    }
}

inventory::submit!(Root(register::<Decimal>));
