//! Reads a struct whose fields were each saved as a value of their own.

use std::collections::{BTreeMap, VecDeque, btree_map};

use bumpalo::Bump;
use serde::de::value::{BorrowedStrDeserializer, MapAccessDeserializer};
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, Visitor};

use super::de::Decoder;
use super::failure::Failure;
use crate::error::Result;

/// Reads a struct of the given names and values. Where a name comes more than once, its values are
/// lists, and the field is all their items.
pub(crate) fn decode_fields<'a, T: DeserializeOwned>(
    values: impl Iterator<Item = (&'a str, &'a [u8])>,
) -> Result<T> {
    let (scratch, mut by_name) = (Bump::new(), BTreeMap::<_, VecDeque<_>>::new());
    for (name, bytes) in values {
        by_name.entry(name).or_default().push_back(Decoder::stored(bytes, &scratch));
    }
    let fields = Fields { rest: by_name.into_iter(), next: VecDeque::new() };
    T::deserialize(MapAccessDeserializer::new(fields)).map_err(|failure| failure.0)
}

struct Fields<'de> {
    rest: btree_map::IntoIter<&'de str, VecDeque<Decoder<'de>>>,
    /// The values of the name that was read last.
    next: VecDeque<Decoder<'de>>,
}

impl<'de> de::MapAccess<'de> for Fields<'de> {
    type Error = Failure;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Failure> {
        let Some((name, values)) = self.rest.next() else { return Ok(None) };
        self.next = values;
        seed.deserialize(BorrowedStrDeserializer::new(name)).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Failure> {
        if let [only] = self.next.make_contiguous() {
            return only.value(seed);
        }
        self.next.iter_mut().try_for_each(Decoder::enter_sequence)?;
        seed.deserialize(JoinedLists(std::mem::take(&mut self.next)))
    }
}

/// Several saved lists, read as one.
struct JoinedLists<'de>(VecDeque<Decoder<'de>>);

impl<'de> de::SeqAccess<'de> for JoinedLists<'de> {
    type Error = Failure;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Failure> {
        while self.0.pop_front_if(|list| list.is_at_end()).is_some() {}
        self.0.front_mut().map(|list| list.value(seed)).transpose()
    }
}

impl<'de> Deserializer<'de> for JoinedLists<'de> {
    type Error = Failure;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Failure> {
        visitor.visit_seq(self)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Failure> {
        visitor.visit_some(self)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit
        unit_struct newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}
