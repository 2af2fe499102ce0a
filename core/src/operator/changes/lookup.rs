//! A join of rows that change with a table. The table may have been read again by the time that a row
//! is taken back, so the step keeps what each row has given, and takes back just that.

use serde::{Deserialize, Serialize};

use super::incoming::{EncodeKeyed, Incoming, encode_keyed, no_such_row};
use super::inner::emitted_by;
use super::outgoing::{Decode, Outgoing, decode_rows};
use crate::chunk::{Chunk, KeyRef, KeyedRows, Origin, Rows, Stamp};
use crate::codec::{Cursor, Encoded, put_bytes};
use crate::error::Result;
use crate::operator::route::Outbound;
use crate::operator::{Closing, NamedTable, Operator, StepContext};
use crate::record::Data;
use crate::state::StateMap;

/// What such a join needs of its types.
#[derive(Clone)]
pub(crate) struct LookupRows {
    encode_input: EncodeKeyed,
    /// A chunk of one input row.
    decode_input: fn(Option<KeyRef<'_>>, Stamp, &Encoded) -> Result<Chunk>,
    encode_output: fn(Chunk) -> Result<Vec<Encoded>>,
    decode_output: Decode<Encoded>,
}

impl LookupRows {
    pub fn of<L: Data, U: Data>() -> Self {
        Self {
            encode_input: encode_keyed::<L>,
            decode_input: |key, stamp, row| {
                let mut rows = KeyedRows::<L>::default();
                rows.push(key, stamp, row.row()?);
                Ok(Chunk::keyed(rows))
            },
            encode_output: |chunk| {
                chunk.get::<Rows<U>>().iter().map(|(_, row)| Encoded::of(row)).collect()
            },
            decode_output: decode_rows::<U>(),
        }
    }
}

/// Sends each row under a key that is all of it: its stamp, its join key and its value.
pub(crate) struct SendByRow {
    pub rows: LookupRows,
    pub workers: usize,
}

impl Operator for SendByRow {
    fn push(&mut self, _: usize, chunk: Chunk, cx: &mut StepContext) -> Result<()> {
        let KeyedRows { keys, rows } = (self.rows.encode_input)(chunk)?;
        let mut out = Outbound::new(self.workers, rows.len(), 0);
        for (key, stamp, row) in rows {
            let key = key.get(&keys);
            let mut whole = [stamp.time.to_le_bytes(), stamp.origin.0.to_le_bytes()].concat();
            whole.push(key.is_some().into());
            put_bytes(&mut whole, key.map_or(&[], |key| key.bytes));
            whole.extend_from_slice(&row);
            out.push(Some(KeyRef::new(&whole)), stamp, Encoded::default());
        }
        out.send(cx);
        Ok(())
    }
}

/// Some copies of a row, and what each of them has given.
#[derive(Clone, Serialize, Deserialize)]
struct Given(u64, Vec<Encoded>);

pub(crate) struct Remembered {
    lookup: Box<dyn Operator>,
    rows: LookupRows,
    incoming: Incoming,
    given: StateMap<Vec<Given>>,
    out: Outgoing,
}

impl Remembered {
    pub fn new(lookup: Box<dyn Operator>, rows: LookupRows) -> Self {
        let (incoming, given) = Default::default();
        Self { lookup, out: Outgoing::new(rows.decode_output.clone()), rows, incoming, given }
    }

    /// What the row of this key gives with the table as it is now.
    fn look_up(&mut self, whole: &[u8], cx: &mut StepContext) -> Result<Vec<Encoded>> {
        let mut parts = Cursor::new(whole);
        let (time, origin) =
            (i64::from_le_bytes(parts.array()?), u64::from_le_bytes(parts.array()?));
        let (has_key, key) = (parts.byte()? != 0, parts.bytes()?);
        let (key, stamp) =
            (has_key.then(|| KeyRef::new(key)), Stamp { time, origin: Origin(origin) });
        let chunk = (self.rows.decode_input)(key, stamp, &parts.rest().into())?;
        let chunks = emitted_by(cx, |cx| self.lookup.push(0, chunk, cx))?;
        Ok(chunks.into_iter().map(self.rows.encode_output).collect::<Result<Vec<_>>>()?.concat())
    }

    fn insert(
        &mut self,
        key: KeyRef<'_>,
        stamp: Stamp,
        copies: u64,
        cx: &mut StepContext,
    ) -> Result<()> {
        let rows = self.look_up(key.bytes, cx)?;
        rows.iter().try_for_each(|row| self.out.push(stamp, row.clone(), copies as i64, cx))?;
        // A row that comes straight from a source, by way of a union, is never taken back.
        if stamp.origin.place().is_none() {
            let id = self
                .given
                .find_in_memory(key)
                .unwrap_or_else(|| self.given.insert(key, Vec::new()));
            let (_, given) = self.given.edit(id);
            match given.last_mut().filter(|last| last.1 == rows) {
                Some(last) => last.0 += copies,
                None => given.push(Given(copies, rows)),
            }
        }
        Ok(())
    }

    fn delete(
        &mut self,
        key: KeyRef<'_>,
        stamp: Stamp,
        mut copies: u64,
        cx: &mut StepContext,
    ) -> Result<()> {
        let id = self.given.find_in_memory(key).ok_or_else(no_such_row)?;
        let (_, given) = self.given.edit(id);
        while copies > 0 {
            let Given(left, rows) = given.last_mut().ok_or_else(no_such_row)?;
            let taken = copies.min(*left);
            (copies, *left) = (copies - taken, *left - taken);
            rows.iter()
                .try_for_each(|row| self.out.push(stamp, row.clone(), -(taken as i64), cx))?;
            given.pop_if(|last| last.0 == 0);
        }
        if given.is_empty() {
            self.given.remove(id);
        }
        Ok(())
    }
}

impl Operator for Remembered {
    fn push(&mut self, port: usize, chunk: Chunk, cx: &mut StepContext) -> Result<()> {
        self.incoming.add(port, chunk.take(), cx.retracting);
        Ok(())
    }

    fn close(&mut self, closing: &Closing, cx: &mut StepContext) -> Result<()> {
        for (key, changes) in self.incoming.take(&mut self.given)?.by_some_key() {
            let (_, stamp, delta) = &changes[0];
            let change = if delta.weight > 0 { Self::insert } else { Self::delete };
            change(self, key, *stamp, delta.weight.unsigned_abs(), cx)?;
            if let Some(id) =
                self.given.find_in_memory(key).filter(|_| stamp.time != Stamp::UNTIMED)
            {
                self.given.set_due_by(id, stamp.time.saturating_add(1));
            }
        }
        if closing.evicts {
            self.given.remove_expired(cx.watermark)?;
        }
        self.out.flush(cx)
    }

    fn tables(&mut self) -> Vec<NamedTable<'_>> {
        vec![NamedTable::new("given", &mut self.given)]
    }
}
