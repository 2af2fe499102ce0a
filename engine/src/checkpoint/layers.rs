//! The state in a checkpoint: a list of layers, oldest first, each in one or more files.

use std::sync::Arc;

use penstock_core::error::Result;
use penstock_core::state::{LayerWriter, Merge, Pieces};
use serde::{Deserialize, Serialize};

use super::frame;
use super::rewrite::{Rewrite, TableName};
use crate::storage::Store;

/// A merge holds one file of each of its layers in memory.
const FILE_BYTES: usize = 4 << 20;

/// The files `<path>-0`, `<path>-1` and so on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Layer {
    pub path: String,
    pub files: u64,
    pub bytes: u64,
}

type Writer<'a> = LayerWriter<&'a mut dyn FnMut(Vec<u8>) -> Result<()>>;

impl Layer {
    /// A layer with no files yet. `label` tells a run's layers of one epoch apart.
    pub fn named(epoch: u64, run_id: &str, label: &str) -> Self {
        Self { path: frame::staged_name("state", epoch, run_id, label), files: 0, bytes: 0 }
    }

    pub fn paths(&self) -> impl Iterator<Item = String> + use<> {
        let path = self.path.clone();
        (0..self.files).map(move |number| format!("{path}-{number}"))
    }

    /// Writes the deltas of one epoch.
    pub fn of_deltas(self, store: &dyn Store, deltas: &[Vec<u8>]) -> Result<Self> {
        self.write(store, |writer| writer.sort(deltas))
    }

    /// Writes what `merge` gives, as `rewrite` changes it.
    pub fn of_merge(self, store: &dyn Store, mut merge: Merge, rewrite: &Rewrite) -> Result<Self> {
        self.write(store, |writer| {
            while let Some(table) = merge.next_table()? {
                let name = TableName::of(&table.name);
                if rewrite.drops(name.step) {
                    continue;
                }
                writer.table(&table.name, table.expired_through);
                while let Some(entry) = merge.next_entry()? {
                    rewrite.entry(&name, entry, |entry| writer.push(entry))?;
                }
            }
            Ok(())
        })
    }

    fn write(
        mut self,
        store: &dyn Store,
        fill: impl FnOnce(&mut Writer<'_>) -> Result<()>,
    ) -> Result<Self> {
        let mut put = |piece: Vec<u8>| {
            frame::put(store, &format!("{}-{}", self.path, self.files), &[&piece])?;
            (self.files, self.bytes) = (self.files + 1, self.bytes + piece.len() as u64);
            Ok(())
        };
        let mut writer: Writer<'_> = LayerWriter::new(FILE_BYTES, &mut put);
        fill(&mut writer)?;
        writer.finish()?;
        Ok(self)
    }
}

/// Starts to read `layers` as one. See [`Merge::new`].
pub(crate) fn merged(
    store: &Arc<dyn Store>,
    layers: &[Layer],
    from_nothing: bool,
) -> Result<Merge> {
    let pieces = |layer: &Layer| -> Pieces {
        let store = store.clone();
        Box::new(layer.paths().map(move |path| frame::require(&*store, &path)))
    };
    Merge::new(layers.iter().map(pieces).collect(), from_nothing)
}
