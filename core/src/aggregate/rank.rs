//! Sort orders, and the aggregator behind `top`.

use std::cmp::Ordering;
use std::marker::PhantomData;

use serde::{Deserialize, Serialize};

use super::{Aggregator, Arrival};
use crate::error::BoxError;
use crate::record::Data;
use crate::sealed::Sealed;

/// Orders as `PartialOrd` does. A value that is not equal to itself, such as NaN, comes last.
#[inline]
pub(super) fn compare<T: PartialOrd>(a: &T, b: &T) -> Ordering {
    let unordered = |x: &T| x.partial_cmp(x).is_none();
    match (unordered(a), unordered(b)) {
        (false, false) => a.partial_cmp(b).unwrap_or(Ordering::Equal),
        (a, b) => a.cmp(&b),
    }
}

/// What rows are sorted by: [`asc`], [`desc`], or a tuple of them.
/// `None` is the least value and NaN the greatest, as in Spark.
#[diagnostic::on_unimplemented(
    message = "rows cannot be sorted by `{Self}`",
    note = "wrap each part in `asc(..)` or `desc(..)`"
)]
pub trait Rank: Sealed + Data {
    #[doc(hidden)]
    fn rank(&self, other: &Self) -> Ordering;
    #[doc(hidden)]
    fn directions() -> String;
}

macro_rules! directions {
    ($($(#[$doc:meta])* $function:ident, $name:ident, $turn:expr;)*) => {$(
        #[doc = concat!("See [`", stringify!($function), "`].")]
        #[derive(Clone, Copy, Debug, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name<T>(T);

        $(#[$doc])*
        pub fn $function<T: Data + PartialOrd>(value: T) -> $name<T> {
            $name(value)
        }

        impl<T> Sealed for $name<T> {}

        impl<T: Data + PartialOrd> Rank for $name<T> {
            fn rank(&self, other: &Self) -> Ordering {
                $turn(compare(&self.0, &other.0))
            }

            fn directions() -> String {
                stringify!($function).to_owned()
            }
        }
    )*};
}

directions! {
    /// Sorts the least value first.
    asc, Asc, std::convert::identity;
    /// Sorts the greatest value first.
    desc, Desc, Ordering::reverse;
}

macro_rules! tuple {
    ($($name:ident $index:tt)+) => {
        impl<$($name: Rank),+> Sealed for ($($name,)+) {}

        impl<$($name: Rank),+> Rank for ($($name,)+) {
            fn rank(&self, other: &Self) -> Ordering {
                Ordering::Equal$(.then_with(|| self.$index.rank(&other.$index)))+
            }

            fn directions() -> String {
                [$($name::directions()),+].join(", ")
            }
        }
    };
}

tuple!(A 0);
tuple!(A 0 B 1);
tuple!(A 0 B 1 C 2);
tuple!(A 0 B 1 C 2 D 3);
tuple!(A 0 B 1 C 2 D 3 E 4);
tuple!(A 0 B 1 C 2 D 3 E 4 F 5);
tuple!(A 0 B 1 C 2 D 3 E 4 F 5 G 6);
tuple!(A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7);

/// The best rows so far, best first; of equal ones, the first to arrive.
pub(crate) struct Top<R, T> {
    /// How many rows to keep.
    pub count: usize,
    /// Whether the rows that rank with the last of those are kept too.
    pub ties: bool,
    pub rows: PhantomData<fn(R, T)>,
}

impl<R: Rank, T: Data> Top<R, T> {
    /// Puts a row in its place, and drops those that are no longer among the best.
    fn insert(&self, best: &mut Vec<(R, Arrival, T)>, new: (R, Arrival, T)) {
        let (new_rank, new_at, _) = &new;
        // Most rows are worse than all that are kept.
        let is_better = |(rank, ..): &(R, _, _)| rank.rank(new_rank).is_lt();
        if best.len() >= self.count && best.last().is_some_and(is_better) {
            return;
        }
        let place =
            best.partition_point(|(rank, at, _)| rank.rank(new_rank).then(at.cmp(new_at)).is_le());
        best.insert(place, new);
        self.drop_worst(best);
    }

    fn drop_worst(&self, best: &mut Vec<(R, Arrival, T)>) {
        let tied = match self.count.checked_sub(1).and_then(|last| best.get(last)) {
            Some((last, ..)) if self.ties => {
                best.partition_point(|(rank, ..)| rank.rank(last).is_le())
            }
            _ => 0,
        };
        best.truncate(self.count.max(tied));
    }
}

impl<R: Rank, T: Data> Aggregator for Top<R, T> {
    type Input = (R, T);
    type State = Vec<(R, Arrival, T)>;
    /// Each row after its rank, which counts from 1. With `ties`, rows that rank alike share one.
    type Output = Vec<(i64, T)>;

    fn name(&self) -> String {
        let ties = if self.ties { " with ties" } else { "" };
        format!("top {} by {}{ties}", self.count, R::directions())
    }

    fn init(&self) -> Self::State {
        Vec::new()
    }

    fn add(
        &self,
        best: &mut Self::State,
        (rank, row): (R, T),
        at: Arrival,
    ) -> Result<(), BoxError> {
        self.insert(best, (rank, at, row));
        Ok(())
    }

    fn merge(&self, best: &mut Self::State, other: Self::State) -> Result<(), BoxError> {
        // A few rows are quickest one by one, and many would take the square of their number.
        if other.len() <= 16 {
            other.into_iter().for_each(|row| self.insert(best, row));
        } else {
            best.extend(other);
            best.sort_by(|(a, a_at, _), (b, b_at, _)| a.rank(b).then(a_at.cmp(b_at)));
            self.drop_worst(best);
        }
        Ok(())
    }

    fn finish(&self, best: &Self::State) -> Result<Self::Output, BoxError> {
        let tied = best.chunk_by(|(a, ..), (b, ..)| self.ties && a.rank(b).is_eq());
        let mut ranked = Vec::with_capacity(best.len());
        for rows in tied {
            let place = ranked.len() as i64 + 1;
            ranked.extend(rows.iter().map(|(_, _, row)| (place, row.clone())));
        }
        Ok(ranked)
    }
}
