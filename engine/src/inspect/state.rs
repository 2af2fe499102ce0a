//! One table of a checkpoint, as a source.

use std::sync::Arc;

use penstock_core::connector::{
    Backlog, Batch, Description, Ledger, Offset, Planner, Read, ReadContext, Reader, RowBuffer,
    Source, SourceContext, Split,
};
use penstock_core::error::{Context, Result};
use penstock_core::record::Data;
use penstock_core::state::{Entry, Meaning, Merge};

use crate::checkpoint::{Layer, merged, step_of};
use crate::storage::Store;

/// The rows of an entry's key and value.
pub(super) type Rows<T> = fn(&Meaning, &[u8], &[u8]) -> Result<Vec<T>>;

#[derive(Clone)]
pub(super) struct SavedState<T> {
    pub store: Arc<dyn Store>,
    pub layers: Vec<Layer>,
    pub table: String,
    pub meaning: Meaning,
    pub rows: Rows<T>,
}

impl<T: Data> Source<T> for SavedState<T> {
    fn describe(&self) -> Description {
        Description::new("state", step_of(&self.table))
    }

    fn planner(&self, _: &SourceContext) -> Result<Box<dyn Planner>> {
        Ok(Box::new(Once(Some(Split::new("0", &())?))))
    }

    fn open(&self, _: &Split, _: &ReadContext<'_>) -> Result<Box<dyn Reader<T>>> {
        let mut merge = merged(&self.store, &self.layers, true)?;
        while merge.next_table()?.is_some_and(|(table, _)| table != self.table) {}
        Ok(Box::new(StateReader { of: self.clone(), merge, position: 0 }))
    }
}

struct Once(Option<Split>);

impl Planner for Once {
    fn plan(&mut self, _: &mut Ledger) -> Result<Option<Batch>> {
        Ok(self.0.take().map(|split| Batch::new(vec![split], Backlog::None)))
    }

    fn offset(&self) -> Result<Offset> {
        Ok(Offset::default())
    }

    fn freeze(&mut self, _: &mut Ledger) -> Result<()> {
        Ok(())
    }
}

struct StateReader<T> {
    of: SavedState<T>,
    merge: Merge,
    position: u64,
}

impl<T: Data> Reader<T> for StateReader<T> {
    fn read(&mut self, out: &mut RowBuffer<'_, T>) -> Result<Read> {
        while !out.is_full() {
            let Some(Entry { key, value, .. }) = self.merge.next_entry()? else {
                return Ok(Read::Done);
            };
            let rows =
                (self.of.rows)(&self.of.meaning, key, value.unwrap_or_default()).context(|| {
                    format!("the state of step `{}` is not of this type", step_of(&self.of.table))
                })?;
            for row in rows {
                self.position += 1;
                out.push(self.position, size_of::<T>(), row);
            }
        }
        Ok(Read::More)
    }
}
