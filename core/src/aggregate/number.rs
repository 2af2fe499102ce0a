//! What the numeric aggregators take, and the wide sums that keep them exact.

use std::ops::AddAssign;

use ethnum::I256;
use serde::{Deserialize, Serialize};

use crate::error::BoxError;
use crate::record::{Data, with_point};

type Outcome<T> = Result<T, BoxError>;

/// An integer, a float, a decimal, or a newtype around one that has `#[record(number)]`.
/// Only the derive implements this trait.
///
/// ```
/// use penstock::prelude::*;
///
/// #[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, Record)]
/// #[record(number)]
/// struct Cents(i64);
///
/// let prices = Session::new()?.table_of([Cents(250), Cents(100)]);
/// let total = stream_query! { from price in prices; aggregate total = sum(price); };
/// assert_eq!(total.collect()?, [Some(Cents(350))]);
/// # Ok::<(), penstock::Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a number",
    label = "this aggregator takes integers, floats and decimals",
    note = "`Decimal` needs the cargo feature `rust_decimal`, and a newtype around a number `#[record(number)]`"
)]
pub trait Number: Copy + 'static {
    /// What such numbers add up to: `i64`, `u64` or `f64` for those of up to 64 bits, and otherwise
    /// their own type.
    type Sum: Data;
    /// Their mean: a decimal for decimals, and otherwise `f64`.
    type Mean: Data;
    /// Wide enough that the order of additions cannot decide whether a sum overflows.
    #[doc(hidden)]
    type Wide: Data + Copy + Default + AddAssign;
    #[doc(hidden)]
    fn widen(self) -> Self::Wide;
    #[doc(hidden)]
    fn narrow(sum: Self::Wide) -> Outcome<Self::Sum>;
    /// The sum in this very type, which a newtype needs.
    #[doc(hidden)]
    fn of_sum(sum: Self::Wide) -> Outcome<Self>;
    #[doc(hidden)]
    fn mean(sum: Self::Wide, count: u64) -> Outcome<Self::Mean>;
    #[doc(hidden)]
    fn float(sum: Self::Wide) -> f64;
}

/// A sum of 128-bit integers or of decimals. No count of rows can overflow it.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(from = "(i128, i128, u32)", into = "(i128, i128, u32)")]
pub struct WideSum {
    pub(crate) digits: I256,
    /// How many of them follow the point.
    pub(crate) places: u32,
}

impl WideSum {
    /// Its digits with as many places, which must be no fewer than it has.
    #[inline]
    pub(crate) fn digits_with(self, places: u32) -> I256 {
        if places == self.places {
            self.digits
        } else {
            self.digits * I256::new(10_i128.pow(places - self.places))
        }
    }

    pub(crate) fn float(self) -> f64 {
        match self.places {
            0 => self.digits.as_f64(),
            _ => self.to_string().parse().expect("digits with a point are a float"),
        }
    }
}

impl AddAssign for WideSum {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        let places = self.places.max(other.places);
        *self = Self { digits: self.digits_with(places) + other.digits_with(places), places };
    }
}

impl std::fmt::Display for WideSum {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&with_point(&self.digits.to_string(), self.places as usize))
    }
}

impl From<(i128, i128, u32)> for WideSum {
    fn from((high, low, places): (i128, i128, u32)) -> Self {
        Self { digits: I256::from_words(high, low), places }
    }
}

impl From<WideSum> for (i128, i128, u32) {
    fn from(sum: WideSum) -> Self {
        let (high, low) = sum.digits.into_words();
        (high, low, sum.places)
    }
}

fn overflow<T>(sum: impl std::fmt::Display) -> BoxError {
    format!("the sum {sum} overflows {}", std::any::type_name::<T>()).into()
}

/// Each group has its types, their sum, their wide sum, and the three conversions.
macro_rules! numbers {
    ($($($type:ty),+ => $sum:ty, $wide:ty: $widen:expr, $narrow:expr, $float:expr;)*) => {$($(
        #[diagnostic::do_not_recommend]
        impl Number for $type {
            type Sum = $sum;
            type Mean = f64;
            type Wide = $wide;

            #[inline]
            fn widen(self) -> $wide {
                $widen(self)
            }

            #[inline]
            fn narrow(sum: $wide) -> Outcome<$sum> {
                $narrow(sum).ok_or_else(|| overflow::<$sum>(sum))
            }

            fn of_sum(sum: $wide) -> Outcome<Self> {
                $narrow(sum).ok_or_else(|| overflow::<Self>(sum))
            }

            fn mean(sum: $wide, count: u64) -> Outcome<f64> {
                Ok(Self::float(sum) / count as f64)
            }

            #[inline]
            fn float(sum: $wide) -> f64 {
                $float(sum)
            }
        }
    )+)*};
}

numbers! {
    i8, i16, i32, i64, isize => i64, i128: |n| n as i128, |n: i128| n.try_into().ok(), |n| n as f64;
    u8, u16, u32, u64, usize => u64, i128: |n| n as i128, |n: i128| n.try_into().ok(), |n| n as f64;
    f32, f64 => f64, f64: f64::from, |x| Some(x as _), f64::from;
    i128, u128 => Self, WideSum:
        |n| WideSum { digits: I256::from(n), places: 0 },
        |sum: WideSum| sum.digits.try_into().ok(),
        WideSum::float;
}
