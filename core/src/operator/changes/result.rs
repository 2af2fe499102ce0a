//! The last step of an output in changes mode. It holds the result, nets an epoch's changes, and
//! writes them when the epoch ends. So a sink sees no half of an update, and no deletion of a row that
//! it lacks.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::incoming::{Incoming, net, no_such_row};
use super::outgoing::Outgoing;
use crate::chunk::{Chunk, KeyRef, Origin, Stamp};
use crate::codec::{self, Encoded};
use crate::connector::engine::ChangeRows;
use crate::error::{Error, ErrorKind, Result};
use crate::operator::{Closing, NamedTable, Operator, StepContext};
use crate::state::{Entry, NEVER, Notes, StateMap};

const ROWS: &str = "rows";

/// A key's row, and how many copies of it the sink has. Where the key is the row's hash, the row is kept
/// only while a change of it is pending.
type Written = (Encoded, i64);

/// The changes of a key in this epoch.
#[derive(Clone, Serialize, Deserialize)]
struct Pending {
    rows: Vec<Written>,
    /// The greatest event time among them.
    time: i64,
}

pub(crate) struct Netted {
    rows: ChangeRows,
    /// Whether it may forget a row that the watermark has passed, which can no longer be taken back.
    forgets: bool,
    incoming: Incoming,
    pending: Notes<Pending>,
    written: StateMap<Written>,
    out: Outgoing,
}

/// The row that a saved entry of this step has for a sink with a key.
pub fn saved_result(table: &str, entry: Entry<'_>) -> Result<Option<Encoded>> {
    let written = entry.value.filter(|_| table == ROWS).map(codec::decode::<Written>);
    Ok(written.transpose()?.map(|(row, _)| row))
}

impl Netted {
    pub fn new(rows: ChangeRows, forgets: bool) -> Self {
        let (incoming, (pending, written)) = (Incoming::new(forgets), Default::default());
        Self {
            out: Outgoing::new(Arc::new(rows.changes)),
            rows,
            forgets,
            incoming,
            pending,
            written,
        }
    }

    fn write(&mut self, key: KeyRef<'_>, pending: Pending, cx: &mut StepContext) -> Result<()> {
        let Pending { mut rows, time } = pending;
        let found = self.written.find_in_memory(key);
        // Changes that cancel out count too: an equal row of a later time has taken the old one's place.
        let due = found.map_or(i64::MIN, |id| self.written.due(id)).max(time.saturating_add(1));
        let due = Some(due.min(NEVER - 1)).filter(|_| self.forgets);
        net(&mut rows);
        if rows.is_empty() {
            found.zip(due).into_iter().for_each(|(id, due)| self.written.set_due(id, due));
            return Ok(());
        }
        let old = found.map(|id| self.written.get(id).clone());
        let stamp = Stamp { time, origin: Origin::made(key.hash) };
        let new = match self.rows.key {
            Some(_) => self.replace_row(old, rows, stamp, cx)?,
            None => self.change_copies(old, rows, stamp, cx)?,
        };
        let id = match (found, new) {
            (Some(id), Some(new)) => {
                *self.written.edit(id).1 = new;
                id
            }
            (None, Some(new)) => self.written.insert(key, new),
            (found, None) => {
                found.map(|id| self.written.remove(id));
                return Ok(());
            }
        };
        due.into_iter().for_each(|due| self.written.set_due(id, due));
        Ok(())
    }

    /// Emits the changes of a key in the sink, and gives what it then has.
    fn replace_row(
        &mut self,
        old: Option<Written>,
        mut rows: Vec<Written>,
        stamp: Stamp,
        cx: &mut StepContext,
    ) -> Result<Option<Written>> {
        rows.extend(old.clone());
        net(&mut rows);
        if rows.iter().any(|(_, copies)| *copies < 0) {
            return Err(no_such_row());
        }
        match (&rows[..], old) {
            ([], Some((old, _))) => self.out.push(stamp, old, -1, cx)?,
            ([(new, 1)], _) => self.out.push(stamp, new.clone(), 1, cx)?,
            (several, _) => return Err(self.two_rows(several)),
        }
        Ok(rows.pop())
    }

    /// The same for a sink with no key.
    fn change_copies(
        &mut self,
        old: Option<Written>,
        rows: Vec<Written>,
        stamp: Stamp,
        cx: &mut StepContext,
    ) -> Result<Option<Written>> {
        let mut copies = old.map_or(0, |(_, copies)| copies);
        for (row, weight) in rows {
            copies = Some(copies + weight).filter(|it| *it >= 0).ok_or_else(no_such_row)?;
            self.out.push(stamp, row, weight, cx)?;
        }
        Ok((copies > 0).then(|| (Encoded::default(), copies)))
    }

    #[cold]
    fn two_rows(&self, rows: &[Written]) -> Error {
        let [first, last] = [0, rows.len() - 1].map(|at| (self.rows.shown)(&rows[at].0));
        let message = format!(
            "two rows of the result have one key in the sink: {first} and {last}. Add the columns that \
             tell them apart to the key, or keep one of them with `top 1 by .. per ..`"
        );
        Error::new(ErrorKind::Data, message)
    }
}

impl Operator for Netted {
    fn push(&mut self, port: usize, chunk: Chunk, cx: &mut StepContext) -> Result<()> {
        self.incoming.add(port, chunk.take(), cx.retracting);
        Ok(())
    }

    fn close(&mut self, _: &Closing, _: &mut StepContext) -> Result<()> {
        for (key, changes) in self.incoming.take(self.pending.entries())?.by_some_key() {
            let rows =
                changes.iter().map(|(.., delta)| (delta.row.clone(), delta.weight)).collect();
            let time = changes.iter().fold(i64::MIN, |time, (_, stamp, _)| time.max(stamp.time));
            self.pending.add(key.bytes, Pending { rows, time }, |all, mut more| {
                all.time = all.time.max(more.time);
                all.rows.append(&mut more.rows);
                net(&mut all.rows);
            })?;
        }
        Ok(())
    }

    fn close_further(&mut self, cx: &mut StepContext) -> Result<bool> {
        if !cx.ends_epoch {
            return Ok(false);
        } else if self.pending.is_empty() {
            // Only now, since a change that was pending may have been of a row that is due.
            return self.written.remove_expired(cx.watermark).map(|()| false);
        }
        for (key, pending) in self.pending.take_some(&mut self.written)? {
            self.write(KeyRef::new(&key), pending, cx)?;
        }
        self.out.flush(cx).map(|()| true)
    }

    fn tables(&mut self) -> Vec<NamedTable<'_>> {
        let written =
            NamedTable { asks_for_batch: false, ..NamedTable::new(ROWS, &mut self.written) };
        vec![written, NamedTable::new("pending", &mut self.pending)]
    }
}
