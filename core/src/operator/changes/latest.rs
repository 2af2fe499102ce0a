//! `latest by`, which makes a changing table of a stream.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::outgoing::{Outgoing, decode_rows};
use crate::aggregate::Rank;
use crate::chunk::{Chunk, Origin, Stamp};
use crate::codec::{Encoded, hash_key};
use crate::error::Result;
use crate::operator::route::InOrder;
use crate::operator::{Closing, NamedTable, Operator, StepContext};
use crate::record::Data;
use crate::state::{Found, Id, StateMap};

type Of<V, T> = Box<dyn Fn(&V) -> T + Send + Sync>;

/// The closures of a `latest by`.
pub(crate) struct LatestRules<V, R, U> {
    /// Without an order, the row that arrives last is the latest.
    pub order: Option<Of<V, R>>,
    pub deletes: Option<Of<V, bool>>,
    pub row: Box<dyn Fn(V) -> U + Send + Sync>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Held<R> {
    /// Where the key's latest row stands in the order. A deleted key keeps this, so that an older row
    /// which comes later does not bring it back.
    order: Option<R>,
    /// Its event time and the row, unless it is deleted.
    row: Option<(i64, Encoded)>,
    /// The key's place among the winners, if it has one.
    #[serde(skip)]
    winner: Option<u32>,
}

pub(crate) struct Latest<V, R, U> {
    rules: Arc<LatestRules<V, R, U>>,
    /// Over a table, only the last row of each key is emitted, at the end.
    is_table: bool,
    waiting: InOrder<V>,
    held: StateMap<Held<R>>,
    /// The latest row of each key that has a later one than it holds, with its event time.
    winners: Vec<(Id, i64, V)>,
    /// What storing winners has changed, until a tick applies changes.
    changes: Vec<(Stamp, Encoded, i64)>,
    out: Outgoing,
}

impl<V: Data, R: Rank, U: Data> Latest<V, R, U> {
    pub fn new(rules: Arc<LatestRules<V, R, U>>, is_table: bool) -> Self {
        let (waiting, held, winners, changes) = Default::default();
        Self {
            rules,
            is_table,
            waiting,
            held,
            winners,
            changes,
            out: Outgoing::new(decode_rows::<U>()),
        }
    }

    fn find_winners(&mut self, cx: &mut StepContext) -> Result<()> {
        let winners = &mut self.winners;
        for chunk in self.waiting.take() {
            let mut rows = self.held.look_up(&chunk.keys, chunk.rows)?;
            while let Some(Found { key, entry, stamp, value }) = rows.next(&self.held) {
                let order = self.rules.order.as_ref().map(|order| order(&value));
                let new = Held { order: None, row: None, winner: None };
                let id = entry.unwrap_or_else(|| self.held.insert(key.of(&chunk.keys), new));
                let both = order.as_ref().zip(self.held.get(id).order.as_ref());
                if both.is_some_and(|(new, held)| new.rank(held).is_lt()) {
                    cx.counts.filtered += 1;
                    continue;
                }
                let (_, held) = self.held.edit(id);
                held.order = order;
                match held.winner {
                    Some(at) => winners[at as usize] = (id, stamp.time, value),
                    None => {
                        held.winner = Some(winners.len() as u32);
                        winners.push((id, stamp.time, value));
                    }
                }
            }
        }
        Ok(())
    }

    /// Notes that the row which a key holds comes or goes.
    fn note_change(&mut self, id: Id, weight: i64) {
        if let Some((time, row)) = self.held.get(id).row.clone().filter(|_| weight != 0) {
            let origin = Origin::made(hash_key(self.held.key(id)));
            self.changes.push((Stamp { time, origin }, row, weight));
        }
    }

    fn store_winners(&mut self) -> Result<()> {
        for (id, time, value) in std::mem::take(&mut self.winners) {
            let is_deleted = self.rules.deletes.as_ref().is_some_and(|deletes| deletes(&value));
            let row = (!is_deleted).then(|| Encoded::of(&(self.rules.row)(value))).transpose()?;
            let row = row.map(|row| (time, row));
            let emits = !self.is_table && row != self.held.get(id).row;
            self.note_change(id, -i64::from(emits));
            let (_, held) = self.held.edit(id);
            (held.row, held.winner) = (row, None);
            self.note_change(id, i64::from(emits));
            if is_deleted && self.rules.order.is_none() {
                self.held.remove(id);
            } else if self.is_table {
                self.held.set_due_by(id, 0);
            }
        }
        Ok(())
    }

    fn emit_changes(&mut self, cx: &mut StepContext) -> Result<()> {
        for (stamp, row, weight) in std::mem::take(&mut self.changes) {
            self.out.push(stamp, row, weight, cx)?;
        }
        self.out.flush(cx)
    }
}

impl<V: Data, R: Rank, U: Data> Operator for Latest<V, R, U> {
    fn push(&mut self, _: usize, chunk: Chunk, _: &mut StepContext) -> Result<()> {
        self.waiting.push(chunk);
        Ok(())
    }

    fn close(&mut self, closing: &Closing, cx: &mut StepContext) -> Result<()> {
        self.find_winners(cx)?;
        if !closing.applies_changes {
            return Ok(());
        }
        self.store_winners()?;
        if self.is_table && closing.ends_batch {
            self.held.start_expiry(0);
        }
        self.emit_changes(cx)
    }

    fn close_further(&mut self, cx: &mut StepContext) -> Result<bool> {
        let Some(all) = self.held.next_expired()? else { return Ok(false) };
        for id in all {
            self.note_change(id, 1);
            self.held.remove(id);
        }
        self.emit_changes(cx).map(|()| true)
    }

    fn prepare_to_spill(&mut self, _: &mut StepContext) -> Result<()> {
        self.store_winners()
    }

    fn tables(&mut self) -> Vec<NamedTable<'_>> {
        vec![NamedTable::new("latest", &mut self.held)]
    }
}
