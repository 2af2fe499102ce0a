//! The state in a checkpoint: a list of layers, oldest first, each in one or more files.

use std::sync::Arc;

use penstock_core::error::Result;
use penstock_core::state::{LayerWriter, Merge, Pieces};
use serde::{Deserialize, Serialize};

use super::frame;
use super::rewrite::{Rewrite, TableName};
use crate::storage::Store;

const SMALLEST_FILE_BYTES: u64 = 1 << 20;

/// Where layers are written.
#[derive(Clone)]
pub(crate) struct LayerStore {
    pub store: Arc<dyn Store>,
    file_bytes: usize,
}

impl LayerStore {
    /// A merge and a restart hold one file of each layer in memory, so a small budget for state gets
    /// small files.
    pub fn new(store: &Arc<dyn Store>, state_memory: u64) -> Self {
        let file_bytes = (state_memory / 64).clamp(SMALLEST_FILE_BYTES, 4 << 20) as usize;
        Self { store: store.clone(), file_bytes }
    }
}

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

    /// Writes the changes of one epoch: its deltas, and those that the workers have `sorted`.
    pub fn of_changes(
        self,
        store: &LayerStore,
        deltas: Vec<Vec<u8>>,
        mut sorted: Vec<Pieces>,
    ) -> Result<Self> {
        if sorted.is_empty() {
            return self.write(store, |writer| writer.sort(&deltas));
        }
        sorted.push(as_layer(&deltas)?);
        drop(deltas);
        let merge = Merge::of_parts(sorted)?;
        self.write(store, |writer| writer.copy(merge))
    }

    /// Writes what `merge` gives, as `rewrite` changes it.
    pub fn of_merge(self, store: &LayerStore, mut merge: Merge, rewrite: &Rewrite) -> Result<Self> {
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
        LayerStore { store, file_bytes }: &LayerStore,
        fill: impl FnOnce(&mut Writer<'_>) -> Result<()>,
    ) -> Result<Self> {
        let mut put = |piece: Vec<u8>| {
            frame::put(&**store, &format!("{}-{}", self.path, self.files), &[&piece])?;
            (self.files, self.bytes) = (self.files + 1, self.bytes + piece.len() as u64);
            Ok(())
        };
        let mut writer: Writer<'_> = LayerWriter::new(*file_bytes, &mut put);
        fill(&mut writer)?;
        writer.finish()?;
        Ok(self)
    }
}

/// Sorts deltas into a layer in memory.
pub(crate) fn as_layer(deltas: &[Vec<u8>]) -> Result<Pieces> {
    let mut pieces = Vec::new();
    let mut writer = LayerWriter::new(SMALLEST_FILE_BYTES as usize, |piece| {
        pieces.push(Ok(piece));
        Ok(())
    });
    writer.sort(deltas)?;
    writer.finish()?;
    Ok(Box::new(pieces.into_iter()))
}

fn read(store: &Arc<dyn Store>, layer: &Layer) -> Pieces {
    let store = store.clone();
    Box::new(layer.paths().map(move |path| frame::require(&*store, &path)))
}

/// Starts to read `layers` as one. See [`Merge::new`].
pub(crate) fn merged(
    store: &Arc<dyn Store>,
    layers: &[Layer],
    from_nothing: bool,
) -> Result<Merge> {
    Merge::new(layers.iter().map(|layer| read(store, layer)).collect(), from_nothing)
}

/// Starts to read all of a checkpoint's `layers`, and after them `deltas` that it does not have yet.
pub(crate) fn merged_with(
    store: &Arc<dyn Store>,
    layers: &[Layer],
    deltas: &[Vec<u8>],
) -> Result<Merge> {
    let layers = layers.iter().map(|layer| read(store, layer));
    Merge::new(layers.chain([as_layer(deltas)?]).collect(), true)
}
