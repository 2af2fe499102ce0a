//! Counts, sums and statistics.

use std::marker::PhantomData;

use datasketches::tdigest::TDigestMut;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::number::Number;
use super::rank::compare;
use super::values::{ByRank, InParts, Values};
use super::{Aggregator, Arrival, Total, aggregator};
use crate::error::BoxError;
use crate::state::allocation;

type Outcome<T = ()> = Result<T, BoxError>;

fn float<V: Number>(value: V) -> f64 {
    V::float(value.widen())
}

aggregator! { Count<V> {} }

/// The number of rows, or with an argument the number of its values.
pub fn count<V: 'static>() -> Total<impl Aggregator<Input = V, Output = i64>> {
    Total(Count { input: PhantomData })
}

impl<V: 'static> Aggregator for Count<V> {
    type Input = V;
    type State = i64;
    type Output = i64;

    fn name(&self) -> String {
        "count".to_owned()
    }

    fn init(&self) -> i64 {
        0
    }

    #[inline]
    fn add(&self, count: &mut i64, _: V, _: Arrival) -> Outcome {
        self.merge(count, 1)
    }

    #[inline]
    fn merge(&self, count: &mut i64, other: i64) -> Outcome {
        *count += other;
        Ok(())
    }

    #[inline]
    fn finish(&self, count: &i64) -> Outcome<i64> {
        Ok(*count)
    }
}

aggregator! { Sum<V> {} }

/// The sum. That of integers or decimals is exact, and fails the query if it does not fit its type.
/// One NaN makes a float sum NaN, and its last digits can vary with the order of the rows.
pub fn sum<V: Number>() -> impl Aggregator<Input = V, Output = V::Sum> {
    Sum { input: PhantomData }
}

impl<V: Number> Aggregator for Sum<V> {
    type Input = V;
    type State = V::Wide;
    type Output = V::Sum;

    fn name(&self) -> String {
        "sum".to_owned()
    }

    fn init(&self) -> V::Wide {
        V::Wide::default()
    }

    #[inline]
    fn add(&self, sum: &mut V::Wide, value: V, _: Arrival) -> Outcome {
        self.merge(sum, value.widen())
    }

    #[inline]
    fn merge(&self, sum: &mut V::Wide, other: V::Wide) -> Outcome {
        *sum += other;
        Ok(())
    }

    #[inline]
    fn finish(&self, sum: &V::Wide) -> Outcome<V::Sum> {
        V::narrow(*sum)
    }
}

aggregator! { Avg<V> {} }

/// The mean. Integers and decimals are added exactly, and never overflow. The mean of decimals is
/// rounded to a decimal's 28 digits, half to even. One NaN makes it NaN.
pub fn avg<V: Number>() -> impl Aggregator<Input = V, Output = V::Mean> {
    Avg { input: PhantomData }
}

impl<V: Number> Aggregator for Avg<V> {
    type Input = V;
    type State = (V::Wide, u64);
    type Output = V::Mean;

    fn name(&self) -> String {
        "avg".to_owned()
    }

    fn init(&self) -> Self::State {
        Default::default()
    }

    #[inline]
    fn add(&self, state: &mut Self::State, value: V, _: Arrival) -> Outcome {
        self.merge(state, (value.widen(), 1))
    }

    #[inline]
    fn merge(&self, (sum, count): &mut Self::State, other: Self::State) -> Outcome {
        let (other_sum, other_count) = other;
        *sum += other_sum;
        *count += other_count;
        Ok(())
    }

    fn finish(&self, (sum, count): &Self::State) -> Outcome<V::Mean> {
        V::mean(*sum, *count)
    }
}

aggregator! { Spread<V> { takes_root: bool } }

/// The sample variance, or `None` for fewer than two values. One NaN makes it NaN.
pub fn variance<V: Number>() -> Total<impl Aggregator<Input = V, Output = Option<f64>>> {
    Total(Spread { takes_root: false, input: PhantomData })
}

/// The sample standard deviation, or `None` for fewer than two values. One NaN makes it NaN.
pub fn stddev<V: Number>() -> Total<impl Aggregator<Input = V, Output = Option<f64>>> {
    Total(Spread { takes_root: true, input: PhantomData })
}

impl<V: Number> Aggregator for Spread<V> {
    type Input = V;
    /// The count, the mean, and the sum of squared distances from the mean.
    type State = (f64, f64, f64);
    type Output = Option<f64>;

    fn name(&self) -> String {
        if self.takes_root { "stddev" } else { "variance" }.to_owned()
    }

    fn init(&self) -> Self::State {
        (0.0, 0.0, 0.0)
    }

    fn add(&self, state: &mut Self::State, value: V, _: Arrival) -> Outcome {
        self.merge(state, (1.0, float(value), 0.0))
    }

    fn merge(&self, (count, mean, squares): &mut Self::State, other: Self::State) -> Outcome {
        // Merging means, and not sums of squares, keeps the precision of large values that lie close.
        let (other_count, other_mean, other_squares) = other;
        let (distance, share) = (other_mean - *mean, other_count / (*count + other_count));
        *squares += other_squares + *count * share * distance * distance;
        *mean += distance * share;
        *count += other_count;
        Ok(())
    }

    fn finish(&self, &(count, _, squares): &Self::State) -> Outcome<Option<f64>> {
        let variance = (count > 1.0).then(|| squares / (count - 1.0));
        Ok(if self.takes_root { variance.map(f64::sqrt) } else { variance })
    }
}

fn checked(fraction: f64) -> Outcome<f64> {
    if (0.0..=1.0).contains(&fraction) {
        Ok(fraction)
    } else {
        Err(format!("a percentile must lie between 0 and 1, as 0.99 does, but this is {fraction}")
            .into())
    }
}

/// The percentile of `count` values, which `nth` gives in order of size.
pub(super) fn interpolated(
    fraction: f64,
    count: usize,
    mut nth: impl FnMut(usize) -> Outcome<f64>,
) -> Outcome<f64> {
    let rank = checked(fraction)? * count.checked_sub(1).ok_or("no values")? as f64;
    let (low, high) = (nth(rank.floor() as usize)?, nth(rank.ceil() as usize)?);
    Ok(if low == high { low } else { low * (1.0 - rank.fract()) + high * rank.fract() })
}

aggregator! { Percentile<V> { fraction: f64 } }

/// The exact percentile at `fraction`, between 0 and 1, interpolated as Spark's is. It keeps every
/// value. NaN counts as the greatest.
pub fn percentile<V: Number>(fraction: f64) -> impl Aggregator<Input = V, Output = f64> {
    Percentile { fraction, input: PhantomData }
}

impl<V: Number> Aggregator for Percentile<V> {
    type Input = V;
    type State = Values<Vec<f64>>;
    type Output = f64;

    fn name(&self) -> String {
        format!("percentile({})", self.fraction)
    }

    fn init(&self) -> Self::State {
        Values::default()
    }

    fn add(&self, values: &mut Self::State, value: V, _: Arrival) -> Outcome {
        checked(self.fraction)?;
        values.add(float(value));
        Ok(())
    }

    fn merge(&self, values: &mut Self::State, other: Self::State) -> Outcome {
        values.merge(other);
        Ok(())
    }

    fn finish(&self, values: &Self::State) -> Outcome<f64> {
        let mut values: Vec<_> = values.iter().copied().collect();
        values.sort_unstable_by(compare);
        interpolated(self.fraction, values.len(), |place| Ok(values[place]))
    }

    fn by_rank(&self) -> Option<ByRank<Self::State, f64>> {
        let only = |values: &Self::State| *values.iter().next().expect("a value has been added");
        Some(ByRank { fraction: self.fraction, only, output: |value| value })
    }

    fn in_parts(&self) -> Option<InParts<Self::State>> {
        Some(Values::IN_PARTS)
    }

    fn heap(&self, values: &Self::State) -> usize {
        values.heap()
    }
}

aggregator! { ApproxPercentile<V> { fraction: f64 } }

/// The percentile at `fraction`, between 0 and 1, from a t-digest of a few KiB. It is closest
/// near 0 and 1, and can vary a little with the order of the rows. Values that are not finite are
/// skipped, and if there are no others the result is NaN.
pub fn approx_percentile<V: Number>(fraction: f64) -> impl Aggregator<Input = V, Output = f64> {
    ApproxPercentile { fraction, input: PhantomData }
}

#[derive(Clone, Debug)]
struct Digest(TDigestMut);

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0.clone().serialize())
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = <&[u8]>::deserialize(deserializer)?;
        TDigestMut::deserialize(bytes).map(Self).map_err(serde::de::Error::custom)
    }
}

impl<V: Number> Aggregator for ApproxPercentile<V> {
    type Input = V;
    type State = Digest;
    type Output = f64;

    fn name(&self) -> String {
        format!("approx_percentile({})", self.fraction)
    }

    fn init(&self) -> Digest {
        Digest(TDigestMut::default())
    }

    fn add(&self, digest: &mut Digest, value: V, _: Arrival) -> Outcome {
        checked(self.fraction)?;
        if float(value).is_finite() {
            digest.0.update(float(value));
        }
        Ok(())
    }

    fn merge(&self, digest: &mut Digest, other: Digest) -> Outcome {
        digest.0.merge(&other.0);
        Ok(())
    }

    fn finish(&self, digest: &Digest) -> Outcome<f64> {
        Ok(digest.0.clone().quantile(self.fraction)?.unwrap_or(f64::NAN))
    }

    fn heap(&self, digest: &Digest) -> usize {
        allocation(digest.0.estimated_size())
    }
}
