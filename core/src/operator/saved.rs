//! The saved entries of each operator, as rows for a person who reads a checkpoint. Each function
//! takes the name of one of its step's tables, and an entry of it.

pub use super::aggregate::saved_panes;
pub use super::changes::saved_result;
use super::dedup::SEEN;
pub use super::join::{JoinRow, saved_join_rows};
use super::process::{KEYS, saved_value};
use crate::codec::{OwnedKey, decode_key};
use crate::error::Result;
use crate::record::Data;
use crate::state::Entry;

/// A key of `distinct`.
pub fn saved_key<K: OwnedKey>(table: &str, entry: Entry<'_>) -> Result<Vec<K>> {
    (table == SEEN).then(|| decode_key(entry.key)).into_iter().collect()
}

/// A key of `process`, if it has a value.
pub fn saved_state<K: OwnedKey, S: Data>(table: &str, entry: Entry<'_>) -> Result<Vec<(K, S)>> {
    let kept = entry.value.filter(|_| table == KEYS);
    let value = kept.map(saved_value).transpose()?.flatten();
    value.into_iter().map(|value| Ok((decode_key(entry.key)?, value))).collect()
}
