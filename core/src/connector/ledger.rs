//! The table that each source has in the checkpoint.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Offset;
use crate::chunk::KeyRef;
use crate::codec;
use crate::error::Result;
use crate::state::{Codec, Id, StateMap, Table, allocation};

/// A source's own table in the checkpoint, for what is too large for an offset, such as the names
/// of the files that it has read. It is committed with the offset, and only its changes are written.
pub struct Ledger(StateMap<Box<[u8]>>);

opaque_debug!(Ledger);

/// Values stay encoded in memory, where a tree of JSON would take ten times as much.
struct AsEncoded;

impl Codec<Box<[u8]>> for AsEncoded {
    fn encode(&self, value: &Box<[u8]>, out: &mut Vec<u8>) -> Result<()> {
        out.extend_from_slice(value);
        Ok(())
    }

    fn decode(&self, bytes: &[u8]) -> Result<Box<[u8]>> {
        Ok(bytes.into())
    }

    fn rows(&self, _: &Box<[u8]>) -> usize {
        1
    }

    fn heap(&self, value: &Box<[u8]>) -> usize {
        allocation(value.len())
    }
}

impl Default for Ledger {
    fn default() -> Self {
        Self(StateMap::with_codec(Arc::new(AsEncoded)))
    }
}

/// A [`Ledger`] as a table.
pub fn ledger_table(ledger: &mut Ledger) -> &mut dyn Table {
    &mut ledger.0
}

impl Ledger {
    /// A ledger is never spilled to disk, so a look-up in memory is enough.
    fn find(&self, key: &str) -> Option<Id> {
        self.0.find_in_memory(KeyRef::new(key.as_bytes()))
    }

    /// Whether `key` has a value.
    pub fn contains(&self, key: &str) -> bool {
        self.find(key).is_some()
    }

    /// The value of `key`.
    pub fn get<V: DeserializeOwned>(&self, key: &str) -> Result<Option<V>> {
        self.find(key).map(|id| Offset(codec::decode(self.0.get(id))?).read()).transpose()
    }

    /// Sets the value of `key`.
    pub fn insert(&mut self, key: &str, value: &impl Serialize) -> Result<()> {
        let mut encoded = Vec::new();
        codec::encode(&Offset::new(value)?.0, &mut encoded)?;
        let value = encoded.as_slice().into();
        match self.find(key) {
            Some(id) => *self.0.edit(id).1 = value,
            None => drop(self.0.insert(KeyRef::new(key.as_bytes()), value)),
        }
        Ok(())
    }

    /// Forgets `key`.
    pub fn remove(&mut self, key: &str) {
        if let Some(id) = self.find(key) {
            self.0.remove(id);
        }
    }

    /// Every key, in no order.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.ids().filter_map(|id| std::str::from_utf8(self.0.key(id)).ok())
    }
}
