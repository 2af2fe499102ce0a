//! Aggregators that keep some of their values as they are.

use std::cmp::Ordering;
use std::marker::PhantomData;

use super::rank::compare;
use super::values::{InParts, Values};
use super::{Aggregator, Arrival, Total, aggregator};
use crate::error::BoxError;
use crate::record::Data;

type Outcome<T = ()> = Result<T, BoxError>;

/// Keeps `other` if there is nothing yet, or if it `beats` what there is.
#[inline]
fn keep_best<T>(best: &mut Option<T>, other: Option<T>, beats: impl Fn(&T, &T) -> bool) -> Outcome {
    if let Some(other) = other.filter(|other| best.as_ref().is_none_or(|best| beats(other, best))) {
        *best = Some(other);
    }
    Ok(())
}

fn kept<T>(best: &Option<T>) -> Outcome<&T> {
    Ok(best.as_ref().ok_or("there are no values")?)
}

aggregator!(Extreme<V>(Ordering));

/// The least value. NaN counts as the greatest, and text is compared by its bytes.
pub fn min<V: Data + PartialOrd>() -> impl Aggregator<Input = V, Output = V> {
    Extreme(Ordering::Less, PhantomData)
}

/// The greatest value. NaN counts as the greatest, and text is compared by its bytes.
pub fn max<V: Data + PartialOrd>() -> impl Aggregator<Input = V, Output = V> {
    Extreme(Ordering::Greater, PhantomData)
}

impl<V: Data + PartialOrd> Aggregator for Extreme<V> {
    type Input = V;
    type State = Option<V>;
    type Output = V;

    fn name(&self) -> String {
        if self.0.is_lt() { "min" } else { "max" }.to_owned()
    }

    fn init(&self) -> Option<V> {
        None
    }

    #[inline]
    fn add(&self, best: &mut Option<V>, value: V, _: Arrival) -> Outcome {
        self.merge(best, Some(value))
    }

    #[inline]
    fn merge(&self, best: &mut Option<V>, other: Option<V>) -> Outcome {
        keep_best(best, other, |other, best| compare(other, best) == self.0)
    }

    fn finish(&self, best: &Option<V>) -> Outcome<V> {
        kept(best).cloned()
    }
}

aggregator!(ExtremeBy < V, By > (Ordering));

/// Of pairs of a value and a measure, the value with the least measure; the first, on a tie.
pub fn min_by<V: Data, By: Data + PartialOrd>() -> impl Aggregator<Input = (V, By), Output = V> {
    ExtremeBy(Ordering::Less, PhantomData)
}

/// Of pairs of a value and a measure, the value with the greatest measure; the first, on a tie.
pub fn max_by<V: Data, By: Data + PartialOrd>() -> impl Aggregator<Input = (V, By), Output = V> {
    ExtremeBy(Ordering::Greater, PhantomData)
}

impl<V: Data, By: Data + PartialOrd> Aggregator for ExtremeBy<V, By> {
    type Input = (V, By);
    type State = Option<(V, By, Arrival)>;
    type Output = V;

    fn name(&self) -> String {
        if self.0.is_lt() { "min_by" } else { "max_by" }.to_owned()
    }

    fn init(&self) -> Self::State {
        None
    }

    fn add(&self, best: &mut Self::State, (value, by): (V, By), at: Arrival) -> Outcome {
        self.merge(best, Some((value, by, at)))
    }

    fn merge(&self, best: &mut Self::State, other: Self::State) -> Outcome {
        keep_best(best, other, |other, best| match compare(&other.1, &best.1) {
            Ordering::Equal => other.2 < best.2,
            order => order == self.0,
        })
    }

    fn finish(&self, best: &Self::State) -> Outcome<V> {
        Ok(kept(best)?.0.clone())
    }
}

aggregator!(Nth<V>(Ordering));

/// The value that arrived first. For the earliest by event time, use [`min_by`].
pub fn first<V: Data>() -> impl Aggregator<Input = V, Output = V> {
    Nth(Ordering::Less, PhantomData)
}

/// The value that arrived last. For the latest by event time, use [`max_by`].
pub fn last<V: Data>() -> impl Aggregator<Input = V, Output = V> {
    Nth(Ordering::Greater, PhantomData)
}

impl<V: Data> Aggregator for Nth<V> {
    type Input = V;
    type State = Option<(V, Arrival)>;
    type Output = V;

    fn name(&self) -> String {
        if self.0.is_lt() { "first" } else { "last" }.to_owned()
    }

    fn init(&self) -> Self::State {
        None
    }

    fn add(&self, best: &mut Self::State, value: V, at: Arrival) -> Outcome {
        self.merge(best, Some((value, at)))
    }

    /// The rows that a `for` makes of one row arrive together, and in order.
    fn merge(&self, best: &mut Self::State, other: Self::State) -> Outcome {
        keep_best(best, other, |other, best| other.1.cmp(&best.1).then(Ordering::Greater) == self.0)
    }

    fn finish(&self, best: &Self::State) -> Outcome<V> {
        Ok(kept(best)?.0.clone())
    }
}

aggregator!(Collect<V>());

/// All values, in the order of their arrival.
pub fn collect<V: Data>() -> Total<impl Aggregator<Input = V, Output = Vec<V>>> {
    Total(Collect(PhantomData))
}

impl<V: Data> Aggregator for Collect<V> {
    type Input = V;
    type State = Values<Vec<(V, Arrival)>>;
    type Output = Vec<V>;

    fn name(&self) -> String {
        "collect".to_owned()
    }

    fn init(&self) -> Self::State {
        Values::default()
    }

    fn add(&self, values: &mut Self::State, value: V, at: Arrival) -> Outcome {
        values.add((value, at));
        Ok(())
    }

    fn merge(&self, values: &mut Self::State, other: Self::State) -> Outcome {
        values.merge(other);
        Ok(())
    }

    fn finish(&self, values: &Self::State) -> Outcome<Vec<V>> {
        let mut values: Vec<_> = values.iter().collect();
        values.sort_by_key(|(_, at)| *at);
        Ok(values.into_iter().map(|(value, _)| value.clone()).collect())
    }

    fn in_parts(&self) -> Option<InParts<Self::State>> {
        Some(Values::IN_PARTS)
    }
}
