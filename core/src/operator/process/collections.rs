//! Named maps and lists beside a key's value. Their items stay encoded until they are read.

use std::collections::{BTreeMap, VecDeque};
use std::marker::PhantomData;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::codec::{self, Key, KeyWriter, OwnedKey, decode_key};
use crate::error::Result;
use crate::record::Data;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Bytes(Vec<u8>);

impl Bytes {
    fn of(value: &impl Data) -> Result<Self> {
        let mut bytes = Vec::new();
        codec::encode(value, &mut bytes).map(|()| Self(bytes))
    }

    fn key(key: &(impl Key + ?Sized)) -> Result<Self> {
        KeyWriter::bytes_of(key).map(Self)
    }

    fn read<T: Data>(&self) -> Result<T> {
        codec::decode(&self.0)
    }
}

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&[u8]>::deserialize(deserializer).map(|bytes| Self(bytes.to_vec()))
    }
}

/// A map of one key's state. See [`Context::map`](super::Context::map).
pub struct MapState<'a, K, V>(
    pub(super) &'a mut BTreeMap<Bytes, Bytes>,
    pub(super) PhantomData<(K, V)>,
);

opaque_debug!(MapState<'a, K, V>);

impl<K: OwnedKey, V: Data> MapState<'_, K, V> {
    /// The value of `key`.
    pub fn get(&self, key: &(impl Key<Owned = K> + ?Sized)) -> Result<Option<V>> {
        self.0.get(&Bytes::key(key)?).map(Bytes::read).transpose()
    }

    /// Sets the value of `key`.
    pub fn insert(&mut self, key: &(impl Key<Owned = K> + ?Sized), value: &V) -> Result<()> {
        self.0.insert(Bytes::key(key)?, Bytes::of(value)?);
        Ok(())
    }

    /// Removes `key`, and gives its value.
    pub fn remove(&mut self, key: &(impl Key<Owned = K> + ?Sized)) -> Result<Option<V>> {
        self.0.remove(&Bytes::key(key)?).as_ref().map(Bytes::read).transpose()
    }

    /// All keys and values, in an order that is fixed but not the keys' own.
    pub fn entries(&self) -> Result<Vec<(K, V)>> {
        self.0.iter().map(|(key, value)| Ok((decode_key(&key.0)?, value.read()?))).collect()
    }

    /// The number of keys.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are no keys.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Removes every key.
    pub fn clear(&mut self) {
        self.0.clear();
    }
}

/// A list of one key's state. See [`Context::list`](super::Context::list).
pub struct ListState<'a, T>(pub(super) &'a mut VecDeque<Bytes>, pub(super) PhantomData<T>);

opaque_debug!(ListState<'a, T>);

impl<T: Data> ListState<'_, T> {
    /// Appends an item.
    pub fn push(&mut self, item: &T) -> Result<()> {
        self.0.push_back(Bytes::of(item)?);
        Ok(())
    }

    /// Removes the oldest item, and gives it.
    pub fn pop_front(&mut self) -> Result<Option<T>> {
        self.0.pop_front().as_ref().map(Bytes::read).transpose()
    }

    /// All items, oldest first.
    pub fn items(&self) -> Result<Vec<T>> {
        self.0.iter().map(Bytes::read).collect()
    }

    /// The number of items.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are no items.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Removes every item.
    pub fn clear(&mut self) {
        self.0.clear();
    }
}
