//! Counts of distinct values.

use std::hash::Hash;
use std::marker::PhantomData;

use datasketches::hll::{HllSketch, HllType, HllUnion};
use foldhash::HashSet;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::values::{InParts, Values};
use super::{Aggregator, Arrival, Total, aggregator};
use crate::codec::{Cursor, Key, KeyWriter, OwnedKey, hash_key, put_bytes};
use crate::error::BoxError;
use crate::record::Data;
use crate::state::allocation;

aggregator! { CountDistinct<V> {} }

/// The exact number of distinct values. It keeps each of them.
pub fn count_distinct<V: Data + Eq + Hash>() -> Total<impl Aggregator<Input = V, Output = i64>> {
    Total(CountDistinct { input: PhantomData })
}

impl<V: Data + Eq + Hash> Aggregator for CountDistinct<V> {
    type Input = V;
    type State = Values<HashSet<V>>;
    type Output = i64;

    fn name(&self) -> String {
        "count_distinct".to_owned()
    }

    fn init(&self) -> Self::State {
        Values::default()
    }

    fn add(&self, seen: &mut Self::State, value: V, _: Arrival) -> Result<(), BoxError> {
        seen.add(value);
        Ok(())
    }

    fn merge(&self, seen: &mut Self::State, other: Self::State) -> Result<(), BoxError> {
        seen.merge(other);
        Ok(())
    }

    fn finish(&self, seen: &Self::State) -> Result<i64, BoxError> {
        Ok(seen.count() as i64)
    }

    fn of_distinct(&self, count: u64) -> Option<i64> {
        Some(count as i64)
    }

    fn in_parts(&self) -> Option<InParts<Self::State>> {
        Some(Values::IN_PARTS)
    }

    fn heap(&self, values: &Self::State) -> usize {
        values.heap()
    }
}

aggregator! { ApproxCountDistinct<V> {} }

/// The number of distinct values, from a HyperLogLog sketch of at most 4 KiB. Its standard error
/// is 1.6%.
pub fn approx_count_distinct<V: Key + 'static>() -> Total<impl Aggregator<Input = V, Output = i64>>
{
    Total(ApproxCountDistinct { input: PhantomData })
}

const LOG_BUCKETS: u8 = 12;

/// A sketch of the keys `K`. Equal values of two types have other hashes, so it is saved with its
/// type.
struct Sketch<K>(HllSketch, PhantomData<fn(K)>);

/// Comes before that type. Format 1 has the sketch alone, which never starts with this.
const TYPED: u8 = 0;

impl<K> Clone for Sketch<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<K: OwnedKey> Serialize for Sketch<K> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut bytes = vec![TYPED];
        put_bytes(&mut bytes, K::key_schema().to_string().as_bytes());
        bytes.append(&mut self.0.serialize());
        serializer.serialize_bytes(&bytes)
    }
}

impl<'de, K: OwnedKey> Deserialize<'de> for Sketch<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut bytes = <&[u8]>::deserialize(deserializer)?;
        if let [TYPED, rest @ ..] = bytes {
            let mut input = Cursor::new(rest);
            let (before, now) = (input.str().map_err(D::Error::custom)?, K::key_schema());
            if before != now.to_string() {
                let message =
                    format!("`approx_count_distinct` has counted {before}, and not {now}");
                return Err(D::Error::custom(message));
            }
            bytes = input.rest();
        }
        Ok(Self(HllSketch::deserialize(bytes).map_err(D::Error::custom)?, PhantomData))
    }
}

impl<V: Key + 'static> Aggregator for ApproxCountDistinct<V> {
    type Input = V;
    type State = Sketch<V::Owned>;
    type Output = i64;

    fn name(&self) -> String {
        "approx_count_distinct".to_owned()
    }

    fn init(&self) -> Self::State {
        Sketch(
            HllSketch::new(LOG_BUCKETS, HllType::Hll8).expect("the size is in range"),
            PhantomData,
        )
    }

    fn add(&self, sketch: &mut Self::State, value: V, _: Arrival) -> Result<(), BoxError> {
        // The key's bytes are fixed for good, as the value's own `Hash` is not.
        sketch.0.update(hash_key(&KeyWriter::bytes_of(&value)?));
        Ok(())
    }

    fn merge(&self, sketch: &mut Self::State, other: Self::State) -> Result<(), BoxError> {
        let mut union = HllUnion::new(LOG_BUCKETS)?;
        union.update(&sketch.0);
        union.update(&other.0);
        sketch.0 = union.to_sketch(HllType::Hll8);
        Ok(())
    }

    fn finish(&self, sketch: &Self::State) -> Result<i64, BoxError> {
        Ok(sketch.0.estimate().round() as i64)
    }

    fn heap(&self, sketch: &Self::State) -> usize {
        allocation(sketch.0.estimated_size())
    }
}
