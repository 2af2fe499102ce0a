//! Counts of distinct values.

use std::collections::HashSet;
use std::hash::Hash;
use std::marker::PhantomData;

use datasketches::hll::{HllSketch, HllType, HllUnion};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Aggregator, Arrival, Total, aggregator};
use crate::codec::{Key, KeyWriter, hash_key};
use crate::error::BoxError;
use crate::record::Data;

aggregator!(CountDistinct<V>());

/// The exact number of distinct values. It keeps each of them.
pub fn count_distinct<V: Data + Eq + Hash>() -> Total<impl Aggregator<Input = V, Output = i64>> {
    Total(CountDistinct(PhantomData))
}

impl<V: Data + Eq + Hash> Aggregator for CountDistinct<V> {
    type Input = V;
    type State = HashSet<V>;
    type Output = i64;

    fn name(&self) -> String {
        "count_distinct".to_owned()
    }

    fn init(&self) -> HashSet<V> {
        HashSet::new()
    }

    fn add(&self, seen: &mut HashSet<V>, value: V, _: Arrival) -> Result<(), BoxError> {
        seen.insert(value);
        Ok(())
    }

    fn merge(&self, seen: &mut HashSet<V>, other: HashSet<V>) -> Result<(), BoxError> {
        seen.extend(other);
        Ok(())
    }

    fn finish(&self, seen: &HashSet<V>) -> Result<i64, BoxError> {
        Ok(seen.len() as i64)
    }
}

aggregator!(ApproxCountDistinct<V>());

/// The number of distinct values, from a HyperLogLog sketch of at most 4 KiB. Its standard error
/// is 1.6%.
pub fn approx_count_distinct<V: Key + 'static>() -> Total<impl Aggregator<Input = V, Output = i64>>
{
    Total(ApproxCountDistinct(PhantomData))
}

const LOG_BUCKETS: u8 = 12;

#[derive(Clone, Debug)]
struct Sketch(HllSketch);

impl Serialize for Sketch {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0.serialize())
    }
}

impl<'de> Deserialize<'de> for Sketch {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = <&[u8]>::deserialize(deserializer)?;
        HllSketch::deserialize(bytes).map(Self).map_err(serde::de::Error::custom)
    }
}

impl<V: Key + 'static> Aggregator for ApproxCountDistinct<V> {
    type Input = V;
    type State = Sketch;
    type Output = i64;

    fn name(&self) -> String {
        "approx_count_distinct".to_owned()
    }

    fn init(&self) -> Sketch {
        Sketch(HllSketch::new(LOG_BUCKETS, HllType::Hll8).expect("the size is in range"))
    }

    fn add(&self, sketch: &mut Sketch, value: V, _: Arrival) -> Result<(), BoxError> {
        // The key's bytes are fixed for good, as the value's own `Hash` is not.
        sketch.0.update(hash_key(&KeyWriter::bytes_of(&value)?));
        Ok(())
    }

    fn merge(&self, sketch: &mut Sketch, other: Sketch) -> Result<(), BoxError> {
        let mut union = HllUnion::new(LOG_BUCKETS)?;
        union.update(&sketch.0);
        union.update(&other.0);
        sketch.0 = union.to_sketch(HllType::Hll8);
        Ok(())
    }

    fn finish(&self, sketch: &Sketch) -> Result<i64, BoxError> {
        Ok(sketch.0.estimate().round() as i64)
    }
}
