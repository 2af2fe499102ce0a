//! Named maps and lists beside a key's value.
//!
//! Reading an item may read a page from disk, and so needs `&mut`. The methods that take `&self`
//! get that from a mutex, which nothing else can hold.

use std::marker::PhantomData;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::kept::{Bytes, MapEntry};
use crate::codec::{self, Key, KeyWriter, OwnedKey, decode_key};
use crate::error::Result;
use crate::record::Data;
use crate::state::{Item, Items, Visit};

fn encoded(value: &impl Data) -> Result<Bytes> {
    let mut bytes = Vec::new();
    codec::encode(value, &mut bytes).map(|()| Bytes(bytes))
}

fn encoded_key(key: &(impl Key + ?Sized)) -> Result<Bytes> {
    KeyWriter::bytes_of(key).map(Bytes)
}

fn decoded<T: Data>(bytes: &Bytes) -> Result<T> {
    codec::decode(&bytes.0)
}

/// What maps and lists have in common.
struct Shared<'a, T: Item>(Mutex<Items<'a, T>>);

impl<'a, T: Item> Shared<'a, T> {
    fn lock(&self) -> MutexGuard<'_, Items<'a, T>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn get_mut(&mut self) -> &mut Items<'a, T> {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner)
    }

    fn all<R>(&self, read: impl Fn(&T) -> Result<R>) -> Result<Vec<R>> {
        let mut all = Vec::new();
        self.lock()
            .scan(|_| false, |item| read(item).map(|read| all.push(read)).map(|()| Visit::Next))?;
        Ok(all)
    }

    fn clear(&mut self) {
        // A page that cannot be read fails the query once the processor's call has returned.
        _ = self.get_mut().clear();
    }
}

/// A map of one key's state. See [`Context::map`](super::Context::map).
///
/// A call for one key of the map costs the logarithm of the map's size, and so does saving it.
pub struct MapState<'a, K, V>(Shared<'a, MapEntry>, PhantomData<(K, V)>);

opaque_debug!(MapState<'a, K, V>);

impl<'a, K: OwnedKey, V: Data> MapState<'a, K, V> {
    pub(super) fn new(items: Items<'a, MapEntry>) -> Self {
        Self(Shared(Mutex::new(items)), PhantomData)
    }

    /// The value of `key`.
    pub fn get(&self, key: &(impl Key<Owned = K> + ?Sized)) -> Result<Option<V>> {
        let key = encoded_key(key)?;
        let value = |(other, value): &MapEntry| (*other == key).then(|| decoded(value));
        self.0.lock().first(|other| *other < key, value)?.flatten().transpose()
    }

    /// Sets the value of `key`.
    pub fn insert(&mut self, key: &(impl Key<Owned = K> + ?Sized), value: &V) -> Result<()> {
        self.0.get_mut().insert_or_merge((encoded_key(key)?, encoded(value)?), |old, new| {
            *old = new;
            Ok(())
        })
    }

    /// Removes `key`, and gives its value.
    pub fn remove(&mut self, key: &(impl Key<Owned = K> + ?Sized)) -> Result<Option<V>> {
        let removed = self.0.get_mut().remove(&encoded_key(key)?)?;
        removed.map(|(_, value)| decoded(&value)).transpose()
    }

    /// All keys and values, in an order that is fixed but not the keys' own.
    pub fn entries(&self) -> Result<Vec<(K, V)>> {
        self.0.all(|(key, value)| Ok((decode_key(&key.0)?, decoded(value)?)))
    }

    /// The number of keys.
    pub fn len(&self) -> usize {
        self.0.lock().root.len()
    }

    /// Whether there are no keys.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Removes every key.
    pub fn clear(&mut self) {
        self.0.clear();
    }
}

/// A list of one key's state. See [`Context::list`](super::Context::list).
///
/// Adding or removing an item costs the logarithm of the list's length, and so does saving it.
pub struct ListState<'a, T>(Shared<'a, Bytes>, PhantomData<T>);

opaque_debug!(ListState<'a, T>);

impl<'a, T: Data> ListState<'a, T> {
    pub(super) fn new(items: Items<'a, Bytes>) -> Self {
        Self(Shared(Mutex::new(items)), PhantomData)
    }

    /// Appends an item.
    pub fn push(&mut self, item: &T) -> Result<()> {
        self.0.get_mut().insert(encoded(item)?)
    }

    /// Removes the oldest item, and gives it.
    pub fn pop_front(&mut self) -> Result<Option<T>> {
        self.0.get_mut().remove(&())?.as_ref().map(decoded).transpose()
    }

    /// All items, oldest first.
    pub fn items(&self) -> Result<Vec<T>> {
        self.0.all(decoded)
    }

    /// The number of items.
    pub fn len(&self) -> usize {
        self.0.lock().root.len()
    }

    /// Whether there are no items.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Removes every item.
    pub fn clear(&mut self) {
        self.0.clear();
    }
}
