//! What [`ChangingGroups`](super::ChangingGroups) needs of a step's types.

use std::marker::PhantomData;
use std::sync::Arc;

use super::incoming::EncodeKeyed;
use crate::aggregate::{Columns, Folded, Keeping, States};
use crate::chunk::{Chunk, KeyedRows, Origin, Stamp};
use crate::codec::{Cursor, Encoded, hash_key, put_bytes};
use crate::error::Result;
use crate::operator::aggregate::{MakeRows, Partial};
use crate::record::Data;
use crate::window::Span;

pub(crate) trait Folds: Send + Sync {
    /// How each aggregate is kept.
    fn keepings(&self) -> Vec<Keeping>;
    /// Makes each row the list of its states, as [`Columns::encode_each`] writes it.
    fn encode(&self, chunk: Chunk) -> Result<KeyedRows<Encoded>>;
    /// See [`Columns::fold`].
    fn merge(&self, later: usize, states: States<'_>) -> Result<Encoded>;
    /// When the group of this key can change no more, if it has a window.
    fn end(&self, key: &[u8]) -> Option<i64>;
    /// A group's rows, and the stamp that they all have.
    fn rows(&self, key: &[u8], columns: &[Folded]) -> Result<(Stamp, Vec<Encoded>)>;
}

/// The folds of an aggregate or a `top`. Each key ends in its window.
pub(crate) struct ColumnFolds<V, G, C, F, U> {
    pub columns: Arc<C>,
    pub make_rows: Arc<F>,
    pub types: PhantomData<fn(V, G) -> U>,
}

impl<V, G, C: Columns<V, G>, F: MakeRows<C::Output, U> + Send + Sync, U: Data> Folds
    for ColumnFolds<V, G, C, F, U>
{
    fn keepings(&self) -> Vec<Keeping> {
        self.columns.keepings()
    }

    fn encode(&self, chunk: Chunk) -> Result<KeyedRows<Encoded>> {
        let KeyedRows { keys, rows } = chunk.take::<KeyedRows<Partial<C::State>>>();
        let mut encoded = Vec::with_capacity(rows.len());
        for (key, stamp, Partial(_, state)) in &rows {
            let states = Encoded::written(&mut |out| self.columns.encode_each(state, out))?;
            encoded.push((*key, *stamp, states));
        }
        Ok(KeyedRows { keys, rows: encoded })
    }

    fn merge(&self, later: usize, states: States<'_>) -> Result<Encoded> {
        self.columns.fold(later, states)
    }

    fn end(&self, key: &[u8]) -> Option<i64> {
        window_end(key)
    }

    fn rows(&self, key: &[u8], columns: &[Folded]) -> Result<(Stamp, Vec<Encoded>)> {
        let time = window_end(key).map_or(Stamp::UNTIMED, |end| end - 1);
        let ((key, window), mut rows) = (Span::split_off(key), Vec::new());
        let output = self.columns.finish_folded(columns)?;
        (self.make_rows)(key, window, output, &mut |row| rows.push(Encoded::of(&row)))?;
        let stamp = Stamp { time, origin: Origin::made(hash_key(key)) };
        Ok((stamp, rows.into_iter().collect::<Result<_>>()?))
    }
}

fn window_end(key: &[u8]) -> Option<i64> {
    let (_, window) = Span::split_off(key);
    (window != Span::NO_WINDOW).then_some(window.end)
}

/// The fold of `distinct`, which keeps the first of a key's rows. Rows that change have no order of
/// arrival, so that is the earliest, and of those the least by origin.
pub(crate) struct FirstRow(pub EncodeKeyed);

/// Turns a time into bytes that sort as times do, and back.
const TIME_SIGN: i64 = i64::MIN;

impl Folds for FirstRow {
    fn keepings(&self) -> Vec<Keeping> {
        vec![Keeping::Merged]
    }

    fn encode(&self, chunk: Chunk) -> Result<KeyedRows<Encoded>> {
        let mut rows = self.0(chunk)?;
        for (_, Stamp { time, origin }, row) in &mut rows.rows {
            let order = [(*time ^ TIME_SIGN).to_be_bytes(), origin.0.to_be_bytes()];
            let mut states = Vec::new();
            put_bytes(&mut states, &[order.as_flattened(), row].concat());
            *row = states[..].into();
        }
        Ok(rows)
    }

    fn merge(&self, _: usize, states: States<'_>) -> Result<Encoded> {
        Ok(states.map(|(state, _)| state).min().unwrap_or_default().into())
    }

    fn end(&self, _: &[u8]) -> Option<i64> {
        None
    }

    fn rows(&self, _: &[u8], columns: &[Folded]) -> Result<(Stamp, Vec<Encoded>)> {
        let mut first = Cursor::new(columns[0].state.as_deref().unwrap_or_default());
        let time = i64::from_be_bytes(first.array()?) ^ TIME_SIGN;
        let origin = Origin::made(u64::from_be_bytes(first.array()?));
        Ok((Stamp { time, origin }, vec![first.rest().into()]))
    }
}
