//! One step's state in a checkpoint, as a source.

use std::sync::Arc;

use penstock_core::connector::{
    Backlog, Batch, Description, Ledger, Offset, Planner, Read, ReadContext, Reader, RowBuffer,
    Source, SourceContext, Split,
};
use penstock_core::error::{Context, Result};
use penstock_core::record::Data;
use penstock_core::state::Entry;

use crate::checkpoint::{Layer, Part, Share, TableName, parts};
use crate::storage::Store;

/// Gives the rows of an entry of the table with this name. It is given the entries of a
/// key in the order of their tables' names.
pub(super) type EntryRows<T> = Box<dyn FnMut(&str, Entry<'_>) -> Result<Vec<T>> + Send>;

pub(super) struct SavedState<T> {
    pub store: Arc<dyn Store>,
    pub layers: Vec<Layer>,
    /// The step's id.
    pub step: String,
    /// Makes the function for one reader.
    pub rows: Box<dyn Fn() -> EntryRows<T> + Send + Sync>,
}

impl<T: Data> Source<T> for SavedState<T> {
    fn describe(&self) -> Description {
        Description::new("state", &self.step)
    }

    fn planner(&self, _: &SourceContext) -> Result<Box<dyn Planner>> {
        Ok(Box::new(Once(Some(Split::new("0", &())?))))
    }

    fn open(&self, _: &Split, _: &ReadContext<'_>) -> Result<Box<dyn Reader<T>>> {
        let parts = Box::new(parts(&self.store, &self.layers, Share::ALL));
        let (step, rows) = (self.step.clone(), (self.rows)());
        Ok(Box::new(StateReader { step, rows, parts, part: None, table: None, position: 0 }))
    }
}

/// Plans one split.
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
    step: String,
    rows: EntryRows<T>,
    parts: Box<dyn Iterator<Item = Result<Part>> + Send>,
    /// `None` between two parts.
    part: Option<Part>,
    /// The table that the part is in, if it is one of the step's.
    table: Option<String>,
    position: u64,
}

impl<T: Data> Reader<T> for StateReader<T> {
    fn read(&mut self, out: &mut RowBuffer<'_, T>) -> Result<Read> {
        while !out.is_full() {
            let Some(part) = &mut self.part else {
                self.part = self.parts.next().transpose()?;
                if self.part.is_none() {
                    return Ok(Read::Done);
                }
                continue;
            };
            if let Some(table) = &self.table
                && let Some(rows) = part.next_entry(|entry| (self.rows)(table, entry))?
            {
                let unfit = || format!("the state of step `{}` is not of this type", self.step);
                for row in rows.context(unfit)? {
                    self.position += 1;
                    out.push(self.position, size_of::<T>(), row);
                }
            } else if let Some(next) = part.next_table()? {
                let TableName { step, table } = TableName::of(&next.name);
                self.table = (step == self.step).then(|| table.to_owned());
            } else {
                (self.part, self.table) = (None, None);
            }
        }
        Ok(Read::More)
    }
}
