//! Aggregators: the trait, the built-in ones, and the lists that `.agg(..)` builds of them.

mod argument;
mod columns;
mod distinct;
mod frame_values;
mod framed;
mod kept;
mod number;
mod numeric;
mod pick;
mod rank;
mod values;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub use argument::{Always, Arg, Argument, Maybe, Presence};
pub use columns::SavedColumn;
pub(crate) use columns::split_saved;
pub use columns::{Column, Columns, Extend, Named};
pub use frame_values::FrameValues;
pub(crate) use frame_values::{FrameValue, ValueCopies};
pub use framed::{FrameColumns, Lag};
pub use kept::{Folded, Keeping, States};
pub use number::{Number, WideSum};
pub(crate) use rank::Top;
pub use rank::{Asc, Desc, Rank, asc, desc};
pub use values::{ByRank, InParts};

/// The built-in aggregators. `stream_query!` finds them without an import.
///
/// All skip `None`. Over no values, the counts give 0, `collect` an empty list, and the others
/// `None`; so those are an `Option` wherever a group can have no values: when the argument is an
/// `Option`, when there is an `if`, and when the aggregate has neither key nor window.
pub mod functions {
    pub use super::distinct::{approx_count_distinct, count_distinct};
    pub use super::numeric::{approx_percentile, avg, count, percentile, stddev, sum, variance};
    pub use super::pick::{collect, first, last, max, max_by, min, min_by};
}

use crate::chunk::{Origin, RowOrder, Stamp};
use crate::error::BoxError;
use crate::record::Data;
use crate::state::heap_of;

/// Folds values into a result. Values are added on many workers and in any order, and the states
/// are then merged, so the result must not depend on either. An error fails the query.
///
/// That is all it takes for rows that change, too: the step then keeps a state for each value, and
/// merges those that are left.
///
/// ```
/// use penstock::aggregate::{Aggregator, Arrival};
/// use penstock::prelude::*;
///
/// struct AnyBits;
///
/// impl Aggregator for AnyBits {
///     type Input = u8;
///     type State = u8;
///     type Output = u8;
///
///     fn name(&self) -> String { "any_bits".into() }
///     fn init(&self) -> u8 { 0 }
///     fn add(&self, bits: &mut u8, value: u8, _: Arrival) -> Result<(), BoxError> {
///         self.merge(bits, value)
///     }
///     fn merge(&self, bits: &mut u8, other: u8) -> Result<(), BoxError> { Ok(*bits |= other) }
///     fn finish(&self, bits: &u8) -> Result<u8, BoxError> { Ok(*bits) }
/// }
///
/// fn any_bits() -> AnyBits { AnyBits }
///
/// let flags = Session::new()?.table_of([1_u8, 4]);
/// let all = stream_query! { from f in flags; aggregate bits = any_bits(f); };
/// assert_eq!(all.collect()?, [Some(5)]);
/// # Ok::<(), penstock::Error>(())
/// ```
pub trait Aggregator: Send + Sync + 'static {
    /// The values.
    type Input;
    /// What is kept for each group. It is saved in the checkpoint.
    type State: Data;
    /// The result.
    type Output;

    /// What it computes, with any parameters. A checkpoint does not open if this has changed.
    fn name(&self) -> String;

    /// The state before any value.
    fn init(&self) -> Self::State;

    /// Adds a value.
    fn add(&self, state: &mut Self::State, value: Self::Input, at: Arrival)
    -> Result<(), BoxError>;

    /// Adds the values of another state.
    fn merge(&self, state: &mut Self::State, other: Self::State) -> Result<(), BoxError>;

    /// The result so far. Unless the aggregator is [`Total`], at least one value has been added.
    fn finish(&self, state: &Self::State) -> Result<Self::Output, BoxError>;

    /// For the built-in aggregators that keep every value.
    #[doc(hidden)]
    fn in_parts(&self) -> Option<InParts<Self::State>> {
        None
    }

    /// The result for so many distinct values, for the built-in aggregator that counts them.
    #[doc(hidden)]
    fn of_distinct(&self, _count: u64) -> Option<Self::Output> {
        None
    }

    /// For the built-in aggregator that needs only two of its values, in order of size.
    #[doc(hidden)]
    fn by_rank(&self) -> Option<ByRank<Self::State, Self::Output>> {
        None
    }

    /// What a state has allocated, for the built-in aggregators that know better than serde.
    #[doc(hidden)]
    #[inline]
    fn heap(&self, state: &Self::State) -> usize {
        heap_of(state)
    }
}

/// An aggregator that has a result over no values too, as a count has, and so is never `None`.
#[derive(Clone, Copy, Debug)]
pub struct Total<A>(pub A);

/// Orders values as they arrived: in source order within a partition, whatever the worker count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Arrival {
    epoch: u64,
    /// Orders the rows of one epoch.
    order: RowOrder,
}

impl Arrival {
    #[inline]
    pub(crate) fn new(epoch: u64, stamp: Stamp) -> Self {
        Self { epoch, order: stamp.order() }
    }

    /// That of the row which has `number` others before it, in its key's order of time.
    #[inline]
    fn in_frame(number: u64) -> Self {
        Self::new(number, Stamp { time: 0, origin: Origin(0) })
    }
}

/// An [`Arrival`] as checkpoints hold it: the epoch, and the fields of the [`RowOrder`].
#[derive(Serialize, Deserialize)]
#[serde(rename = "Arrival")]
struct SavedArrival(u64, (bool, i64, u64));

impl Serialize for Arrival {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let RowOrder { made, time, origin } = self.order;
        SavedArrival(self.epoch, (made, time, origin.0)).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Arrival {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let SavedArrival(epoch, (made, time, origin)) = SavedArrival::deserialize(deserializer)?;
        Ok(Self { epoch, order: RowOrder { made, time, origin: Origin(origin) } })
    }
}

/// Declares an aggregator's struct, generic in its input and with no fields but those listed.
/// Its function hides the type, so that what it keeps is no part of the API.
macro_rules! aggregator {
    ($name:ident<$($input:ident),+> { $($field:ident: $type:ty),* }) => {
        struct $name<$($input),+> {
            $($field: $type,)*
            input: std::marker::PhantomData<fn($($input),+)>,
        }
    };
}

use aggregator;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec::{decode, encode};

    #[test]
    fn an_arrival_is_saved_as_nested_tuples() {
        let arrival = Arrival::new(7, Stamp { time: -3, origin: Origin::made(5) });
        let (mut bytes, mut expected) = (Vec::new(), Vec::new());
        encode(&arrival, &mut bytes).unwrap();
        encode(&(7_u64, (true, -3_i64, (1_u64 << 63) + 5)), &mut expected).unwrap();
        assert_eq!(bytes, expected);
        assert_eq!(decode::<Arrival>(&bytes).unwrap(), arrival);
    }
}
