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

aggregator! { Extreme<V> { keeps: Ordering } }

/// The least value. NaN counts as the greatest, and text is compared by its bytes.
pub fn min<V: Data + PartialOrd>() -> impl Aggregator<Input = V, Output = V> {
    Extreme { keeps: Ordering::Less, input: PhantomData }
}

/// The greatest value. NaN counts as the greatest, and text is compared by its bytes.
pub fn max<V: Data + PartialOrd>() -> impl Aggregator<Input = V, Output = V> {
    Extreme { keeps: Ordering::Greater, input: PhantomData }
}

impl<V: Data + PartialOrd> Aggregator for Extreme<V> {
    type Input = V;
    type State = Option<V>;
    type Output = V;

    fn name(&self) -> String {
        if self.keeps.is_lt() { "min" } else { "max" }.to_owned()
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
        keep_best(best, other, |other, best| compare(other, best) == self.keeps)
    }

    fn finish(&self, best: &Option<V>) -> Outcome<V> {
        kept(best).cloned()
    }
}

aggregator! { ExtremeBy<V, By> { keeps: Ordering } }

/// Of pairs of a value and a measure, the value with the least measure; the first, on a tie.
pub fn min_by<V: Data, By: Data + PartialOrd>() -> impl Aggregator<Input = (V, By), Output = V> {
    ExtremeBy { keeps: Ordering::Less, input: PhantomData }
}

/// Of pairs of a value and a measure, the value with the greatest measure; the first, on a tie.
pub fn max_by<V: Data, By: Data + PartialOrd>() -> impl Aggregator<Input = (V, By), Output = V> {
    ExtremeBy { keeps: Ordering::Greater, input: PhantomData }
}

impl<V: Data, By: Data + PartialOrd> Aggregator for ExtremeBy<V, By> {
    type Input = (V, By);
    type State = Option<(V, By, Arrival)>;
    type Output = V;

    fn name(&self) -> String {
        if self.keeps.is_lt() { "min_by" } else { "max_by" }.to_owned()
    }

    fn init(&self) -> Self::State {
        None
    }

    fn add(&self, best: &mut Self::State, (value, by): (V, By), at: Arrival) -> Outcome {
        self.merge(best, Some((value, by, at)))
    }

    fn merge(&self, best: &mut Self::State, other: Self::State) -> Outcome {
        keep_best(best, other, |(_, by, at), (_, best_by, best_at)| match compare(by, best_by) {
            Ordering::Equal => at < best_at,
            order => order == self.keeps,
        })
    }

    fn finish(&self, best: &Self::State) -> Outcome<V> {
        Ok(kept(best)?.0.clone())
    }
}

aggregator! { FirstOrLast<V> { keeps: Ordering } }

/// The value that arrived first. For the earliest by event time, use [`min_by`].
pub fn first<V: Data>() -> impl Aggregator<Input = V, Output = V> {
    FirstOrLast { keeps: Ordering::Less, input: PhantomData }
}

/// The value that arrived last. For the latest by event time, use [`max_by`].
pub fn last<V: Data>() -> impl Aggregator<Input = V, Output = V> {
    FirstOrLast { keeps: Ordering::Greater, input: PhantomData }
}

impl<V: Data> Aggregator for FirstOrLast<V> {
    type Input = V;
    type State = Option<(V, Arrival)>;
    type Output = V;

    fn name(&self) -> String {
        if self.keeps.is_lt() { "first" } else { "last" }.to_owned()
    }

    fn init(&self) -> Self::State {
        None
    }

    fn add(&self, best: &mut Self::State, value: V, at: Arrival) -> Outcome {
        self.merge(best, Some((value, at)))
    }

    /// The rows that a `for` makes of one row have the same arrival and are added in order, so on a
    /// tie the new value counts as the later.
    fn merge(&self, best: &mut Self::State, other: Self::State) -> Outcome {
        keep_best(best, other, |(_, at), (_, best_at)| {
            at.cmp(best_at).then(Ordering::Greater) == self.keeps
        })
    }

    fn finish(&self, best: &Self::State) -> Outcome<V> {
        Ok(kept(best)?.0.clone())
    }
}

aggregator! { Collect<V> {} }

/// All values, in the order of their arrival.
pub fn collect<V: Data>() -> Total<impl Aggregator<Input = V, Output = Vec<V>>> {
    Total(Collect { input: PhantomData })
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

    fn heap(&self, values: &Self::State) -> usize {
        values.heap()
    }
}
