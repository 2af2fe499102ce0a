//! The saved entries of each operator, as rows for a person who reads a checkpoint.

use serde::Deserialize;

use super::aggregate::saved_panes;
use crate::codec::{OwnedKey, decode, decode_fields, decode_key};
use crate::error::Result;
use crate::record::Data;
use crate::state::Meaning;
use crate::time::Timestamp;
use crate::window::Window;

/// A key of `distinct`.
pub fn seen<K: OwnedKey>(_: &Meaning, key: &[u8], _: &[u8]) -> Result<Vec<K>> {
    Ok(vec![decode_key(key)?])
}

/// A key of `process`, if it has a value.
pub fn kept<K: OwnedKey, S: Data>(_: &Meaning, key: &[u8], value: &[u8]) -> Result<Vec<(K, S)>> {
    #[derive(Deserialize)]
    struct Kept<S> {
        value: Option<S>,
    }
    decode::<Kept<S>>(value)?.value.into_iter().map(|value| Ok((decode_key(key)?, value))).collect()
}

/// The panes of a key of `aggregate`.
pub fn panes<K: OwnedKey, A: Data>(
    meaning: &Meaning,
    key: &[u8],
    value: &[u8],
) -> Result<Vec<(K, Option<Window>, A)>> {
    let windowed = meaning.get("window").is_some_and(|window| window != "none");
    saved_panes(value, |span, columns| {
        Ok((decode_key(key)?, windowed.then(|| Window::of(span)), decode_fields(columns)?))
    })
}

/// A key of a join, a row's time, and the row on its side.
pub type JoinRow<K, L, R> = (K, Timestamp, Option<L>, Option<R>);

/// The stored rows of a key of a join.
pub fn join_rows<K: OwnedKey, L: Data, R: Data>(
    meaning: &Meaning,
    mut key: &[u8],
    value: &[u8],
) -> Result<Vec<JoinRow<K, L, R>>> {
    if meaning.get("within").is_some_and(|within| within != "any time" && !within.contains("..=")) {
        // Such a key is a flag, the key proper and the window.
        key = key.get(1..key.len().saturating_sub(16)).unwrap_or_default();
    }
    type Side<T> = Vec<(i64, bool, T)>;
    let (lefts, rights) = decode::<(Side<L>, Side<R>)>(value)?;
    let lefts = lefts.into_iter().map(|(time, _, row)| (time, Some(row), None));
    let rows = lefts.chain(rights.into_iter().map(|(time, _, row)| (time, None, Some(row))));
    rows.map(|(time, l, r)| Ok((decode_key(key)?, Timestamp::from_micros(time), l, r))).collect()
}
