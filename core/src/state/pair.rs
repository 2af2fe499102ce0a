//! The simplest item of a collection.

use serde::{Deserialize, Deserializer, Serialize, Serializer, ser::SerializeTuple};

use super::collection::Item;
use crate::record::Data;

/// A value at a place in its collection's order.
#[derive(Clone)]
pub(crate) struct At<P, T> {
    pub place: P,
    pub value: T,
}

impl<P: Data + Ord, T: Send + 'static> Item for At<P, T> {
    type SubKey = P;

    #[inline]
    fn sub_key(&self) -> &P {
        &self.place
    }
}

/// It is saved as a tuple, in which the codec can see that the value is a record.
impl<P: Serialize, T: Serialize> Serialize for At<P, T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut tuple = serializer.serialize_tuple(2)?;
        tuple.serialize_element(&self.place)?;
        tuple.serialize_element(&self.value)?;
        tuple.end()
    }
}

impl<'de, P: Deserialize<'de>, T: Deserialize<'de>> Deserialize<'de> for At<P, T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Deserialize::deserialize(deserializer).map(|(place, value)| Self { place, value })
    }
}
