//! Keeps a copy of a table that a source edits, to turn each edit into the old row and the new one.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::outgoing::Outgoing;
use crate::chunk::{CHUNK_ROWS, Chunk, KeyRef, KeyedRows, Origin, Stamp};
use crate::codec::{Encoded, hash_key};
use crate::connector::edit::{Action, Cell, CellDecoder, Edit};
use crate::error::Result;
use crate::operator::route::{InOrder, Outbound};
use crate::operator::stateless::reject_with;
use crate::operator::{Closing, NamedTable, Operator, StepContext, Target};
use crate::record::Data;
use crate::state::{BySerde, Found, Id, Scan, StateMap, allocation};
use crate::time::Timestamp;

/// Sends each edit to the worker of its key, and one that clears rows to all workers.
pub(crate) struct SendEdits {
    pub workers: usize,
}

impl Operator for SendEdits {
    fn push(&mut self, _: usize, chunk: Chunk, cx: &mut StepContext) -> Result<()> {
        let edits = chunk.take::<Vec<(Stamp, Edit)>>();
        let key_bytes = edits.iter().map(|(_, edit)| edit.key.len()).sum();
        let mut out = Outbound::new(self.workers, edits.len(), key_bytes);
        for (stamp, Edit { key, action, committed }) in edits {
            let stamp =
                Stamp { time: committed.map_or(Stamp::UNTIMED, Timestamp::as_micros), ..stamp };
            let key = Some(KeyRef::new(&key));
            match action {
                Action::Clear => out.push_to_all(key, stamp, action),
                Action::Replace { row, removed } => {
                    out.push(Some(KeyRef::new(&removed)), stamp, Action::Remove);
                    out.push(key, stamp, Action::Add(row));
                }
                action => out.push(key, stamp, action),
            }
        }
        out.send(cx);
        Ok(())
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Held {
    /// `None` until a row has come.
    cells: Option<Encoded>,
    /// It is negative while a removal waits for its row.
    copies: i64,
    /// Whether the row stands for its own key.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_keyless: bool,
    /// Whether [`EditedTable::before`] has it.
    #[serde(skip)]
    is_edited: bool,
}

pub(crate) struct EditedTable {
    waiting: InOrder<Action>,
    held: StateMap<Held>,
    /// The entries that have been edited since they were last emitted, as they were then.
    before: Vec<(Id, Held)>,
    out: Outgoing,
    /// Whether it emits the table's history: each commit's changes apart, with the commit's time.
    is_history: bool,
    /// The time of the changes that are emitted next.
    time: i64,
}

impl EditedTable {
    pub fn new(is_history: bool) -> Self {
        let heap =
            |held: &Held| held.cells.as_ref().map_or(0, |cells| allocation(16 + cells.len()));
        Self {
            waiting: InOrder::default(),
            held: StateMap::with_codec(Arc::new(BySerde { rows: |_| 1, heap })),
            before: Vec::new(),
            out: Outgoing::new(Arc::new(|rows, _| Ok(Chunk::of(rows)))),
            is_history,
            time: Stamp::UNTIMED,
        }
    }

    fn apply(&mut self, chunk: KeyedRows<Action>, now: i64, cx: &mut StepContext) -> Result<()> {
        let mut edits = self.held.look_up(&chunk.keys, chunk.rows)?;
        while let Some(Found { key, mut entry, stamp, value: action }) = edits.next(&self.held) {
            let key = key.of(&chunk.keys);
            let time = if stamp.time == Stamp::UNTIMED { now } else { stamp.time };
            if self.is_history && time != self.time {
                self.emit(cx)?;
                self.time = time;
                // That has removed the entries of deleted rows.
                entry = self.held.find_in_memory(key);
            }
            if matches!(action, Action::Clear) {
                self.clear(key.bytes, cx)?;
                continue;
            }
            let id = entry.unwrap_or_else(|| self.held.insert(key, Held::default()));
            let held = self.edit(id);
            held.is_keyless |= matches!(action, Action::Add(_));
            match (action, held.cells.as_ref().filter(|_| held.copies > 0)) {
                (Action::Put(cells), _) => (held.cells, held.copies) = (Some(cells), 1),
                (Action::Patch(cells), Some(old)) => held.cells = Some(patched(old, &cells)?),
                (Action::Patch(_), None) => reject_with(stamp.origin, NO_OLD_ROW.into(), None, cx),
                (Action::Delete, _) => held.copies = 0,
                (Action::Add(cells), _) => {
                    (held.cells, held.copies) = (Some(cells), held.copies + 1)
                }
                (Action::Remove, _) => held.copies -= 1,
                (Action::Replace { .. } | Action::Clear, _) => {
                    unreachable!("it has been dealt with")
                }
            }
        }
        Ok(())
    }

    fn edit(&mut self, id: Id) -> &mut Held {
        let (_, held) = self.held.edit(id);
        if !std::mem::replace(&mut held.is_edited, true) {
            self.before.push((id, held.clone()));
        }
        held
    }

    /// Emits the difference that the edits so far have made.
    fn emit(&mut self, cx: &mut StepContext) -> Result<()> {
        for (id, old) in self.before.drain(..) {
            let (key, new) = self.held.edit_unsaved(id);
            let origin = Origin::in_table(hash_key(key), new.is_keyless);
            let stamp = Stamp { time: self.time, origin };
            let (mut gone, mut come) = (old.copies.max(0), new.copies.max(0));
            if old.cells == new.cells {
                (gone, come) = ((gone - come).max(0), (come - gone).max(0));
            }
            for (cells, weight) in [(old.cells, -gone), (new.cells.clone(), come)] {
                cells.map_or(Ok(()), |cells| self.out.push(stamp, cells, weight, cx))?;
            }
            new.is_edited = false;
            if new.copies == 0 {
                self.held.remove(id);
            }
        }
        Ok(())
    }

    /// Removes the rows whose keys start with `prefix`.
    fn clear(&mut self, prefix: &[u8], cx: &mut StepContext) -> Result<()> {
        // A scan of spilled entries would lose its place if any were taken meanwhile.
        let (mut keys, mut next) = (Vec::<Box<[u8]>>::new(), Some(Scan::Start));
        while let Some(from) = next {
            next = self.held.scan(from, |key, _| {
                keys.extend(key.starts_with(prefix).then(|| key.into()));
                Ok(())
            })?;
        }
        for some in keys.chunks(CHUNK_ROWS) {
            self.held.bring_back(some.iter().map(|key| KeyRef::new(key)))?;
            for key in some {
                // An earlier round may have removed one that an edit had just deleted.
                if let Some(id) = self.held.find_in_memory(KeyRef::new(key)) {
                    self.edit(id).copies = 0;
                }
            }
            self.emit(cx)?;
        }
        Ok(())
    }
}

const NO_OLD_ROW: &str = "the change leaves out a large value that it has not changed, and the row that \
     had that value has not been read. With `ALTER TABLE .. REPLICA IDENTITY FULL`, changes have every value";

/// The cells of `new`, with those of `old` where they are unchanged.
fn patched(old: &[u8], new: &[u8]) -> Result<Encoded> {
    Encoded::written(&mut |out| {
        for (old, new) in Cell::all(old).zip(Cell::all(new)) {
            let cell = if new == Cell::Unchanged { old } else { new };
            cell.write(out);
        }
        Ok(())
    })
}

impl Operator for EditedTable {
    fn push(&mut self, _: usize, chunk: Chunk, _: &mut StepContext) -> Result<()> {
        self.waiting.push(chunk);
        Ok(())
    }

    fn close(&mut self, closing: &Closing, cx: &mut StepContext) -> Result<()> {
        self.waiting.take().into_iter().try_for_each(|chunk| self.apply(chunk, closing.now, cx))?;
        self.emit(cx)?;
        self.out.flush(cx)
    }

    fn tables(&mut self) -> Vec<NamedTable<'_>> {
        vec![NamedTable::new("rows", &mut self.held)]
    }
}

/// Makes the user's rows of the table's.
pub(crate) struct DecodeCells<T>(pub Result<Box<dyn CellDecoder<T>>>);

impl<T: Data> Operator for DecodeCells<T> {
    fn push(&mut self, _: usize, chunk: Chunk, cx: &mut StepContext) -> Result<()> {
        let decoder = self.0.as_mut().map_err(|error| error.clone())?;
        let mut rows = Vec::with_capacity(chunk.len());
        for (stamp, cells) in chunk.take::<Vec<(Stamp, Encoded)>>() {
            match decoder.decode(&cells) {
                Ok(row) => rows.push((stamp, row)),
                Err(why) => reject_with(stamp.origin, why.into(), Some(decoder.show(&cells)), cx),
            }
        }
        cx.emit(Target::Local, Chunk::of(rows));
        Ok(())
    }
}
