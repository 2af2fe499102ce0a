//! The state in a checkpoint: for each range of key groups, a list of layers, oldest first.
//!
//! The processes of a cluster write and merge their lists at their own pace. So a layer's expiry
//! times say nothing of other ranges, and layers are only ever merged within one range.

use std::ops::Range;
use std::sync::Arc;

use penstock_core::codec::group_of;
use penstock_core::error::Result;
use penstock_core::state::{Entry, LayerWriter, Merge, MergedTable, Pieces};
use serde::{Deserialize, Serialize};

use super::frame;
use super::index::Index;
use super::rewrite::{Rewrite, TableName};
use super::share::{Share, overlap};
use crate::storage::Store;

const SMALLEST_FILE_BYTES: u64 = 1 << 20;

/// Where layers are written.
#[derive(Clone)]
pub(super) struct LayerStore {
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
    /// The key groups of the process that wrote it. In format 1, one process wrote all.
    #[serde(default = "all_groups")]
    pub groups: Range<usize>,
    /// Whether it also has the file `<path>-index`.
    #[serde(default)]
    pub has_index: bool,
}

fn all_groups() -> Range<usize> {
    Share::ALL.0
}

type Writer<'a> = LayerWriter<&'a mut dyn FnMut(Vec<u8>) -> Result<()>>;

impl Layer {
    /// A layer with no files yet. `label` tells a process's layers of one epoch and run apart.
    pub(super) fn named(epoch: u64, run_id: &str, label: &str, share: &Share) -> Self {
        let path = frame::staged_name("state", epoch, run_id, &format!("{label}{}", share.0.start));
        Self { path, files: 0, bytes: 0, groups: share.0.clone(), has_index: false }
    }

    fn file(&self, name: impl std::fmt::Display) -> String {
        format!("{}-{name}", self.path)
    }

    pub fn paths(&self) -> impl Iterator<Item = String> {
        let index = self.has_index.then(|| self.file("index"));
        (0..self.files).map(|number| self.file(number)).chain(index)
    }

    /// Writes the changes of one epoch: its deltas, and those that the workers have `sorted`.
    pub(super) fn of_changes(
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
        self.of_merge(store, Merge::of_parts(sorted)?)
    }

    pub(super) fn of_merge(self, store: &LayerStore, merge: Merge) -> Result<Self> {
        self.write(store, |writer| writer.copy(merge))
    }

    /// Writes what `part` gives, as `rewrite` changes it.
    pub(super) fn of_part(
        self,
        store: &LayerStore,
        mut part: Part,
        rewrite: &Rewrite,
    ) -> Result<Self> {
        self.write(store, |writer| {
            while let Some(table) = part.next_table()? {
                let name = TableName::of(&table.name);
                if !rewrite.drops(name.step) {
                    writer.table(&table.name, table.expired_through);
                    part.each_entry(|entry| rewrite.entry(&name, entry, |it| writer.push(it)))?;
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
        let mut index = Index::default();
        let mut put = |piece: Vec<u8>| {
            index.add(&piece)?;
            frame::put(&**store, &self.file(self.files), &[&piece])?;
            (self.files, self.bytes) = (self.files + 1, self.bytes + piece.len() as u64);
            Ok(())
        };
        let mut writer: Writer<'_> = LayerWriter::new(*file_bytes, &mut put);
        fill(&mut writer)?;
        writer.finish()?;
        // With fewer files it would cost a commit more than it could ever save.
        if self.files > 2 {
            let json = serde_json::to_vec(&index).expect("an index is names and numbers");
            frame::put(&**store, &self.file("index"), &[&json])?;
            self.has_index = true;
        }
        Ok(self)
    }

    /// Starts to read the files that may have anything of `share`.
    fn read(&self, store: &Arc<dyn Store>, share: &Share) -> Result<Pieces> {
        let mut numbers = Vec::from_iter(0..self.files);
        if self.has_index && (share.0.start > self.groups.start || share.0.end < self.groups.end) {
            let path = self.file("index");
            let index = serde_json::from_slice::<Index>(&frame::require(&**store, &path)?);
            numbers =
                index.map_err(|error| frame::corrupt(&**store, &path, error))?.files_of(share);
        }
        let (store, layer) = (store.clone(), self.clone());
        Ok(Box::new(numbers.into_iter().map(move |at| frame::require(&*store, &layer.file(at)))))
    }
}

/// Sorts deltas into a layer in memory.
fn as_layer(deltas: &[impl AsRef<[u8]>]) -> Result<Pieces> {
    let mut pieces = Vec::new();
    let mut writer = LayerWriter::new(SMALLEST_FILE_BYTES as usize, |piece| {
        pieces.push(Ok(piece));
        Ok(())
    });
    writer.sort(deltas)?;
    writer.finish()?;
    Ok(Box::new(pieces.into_iter()))
}

/// Starts to read `layers` of one range as one. See [`Merge::new`].
pub(super) fn merged(
    store: &Arc<dyn Store>,
    layers: &[Layer],
    from_nothing: bool,
) -> Result<Merge> {
    let layers = layers.iter().map(|layer| layer.read(store, &Share::ALL));
    Merge::new(layers.collect::<Result<_>>()?, from_nothing)
}

/// Reads the entries that one range's layers have of a share, table by table in order of name.
pub(crate) struct Part {
    merge: Merge,
    share: Share,
    /// What the share has of the current table.
    groups: Range<usize>,
}

impl Part {
    /// Reads deltas that no checkpoint has yet.
    pub fn of_deltas(deltas: &[impl AsRef<[u8]>], share: &Share) -> Result<Self> {
        Self::new(vec![as_layer(deltas)?], share)
    }

    fn new(layers: Vec<Pieces>, share: &Share) -> Result<Self> {
        Ok(Self { merge: Merge::new(layers, true)?, share: share.clone(), groups: 0..0 })
    }

    pub fn next_table(&mut self) -> Result<Option<MergedTable>> {
        let table = self.merge.next_table()?;
        self.groups = table.as_ref().map_or(0..0, |table| self.share.groups_in(&table.name));
        Ok(table)
    }

    /// Calls `take` with the table's next entry, if there is one.
    pub fn next_entry<T>(&mut self, take: impl FnOnce(Entry<'_>) -> T) -> Result<Option<T>> {
        let has_all = self.groups == Share::ALL.0;
        while let Some(entry) = self.merge.next_entry()? {
            if has_all || self.groups.contains(&group_of(entry.hash())) {
                return Ok(Some(take(entry)));
            }
        }
        Ok(None)
    }

    /// Calls `take` with each entry that is left of the table.
    pub fn each_entry(&mut self, mut take: impl FnMut(Entry<'_>) -> Result<()>) -> Result<()> {
        while self.next_entry(&mut take)?.transpose()?.is_some() {}
        Ok(())
    }
}

/// The layers of each range of `state` that has anything of `share`.
pub(super) fn ranges<'a>(state: &'a [Layer], share: &Share) -> impl Iterator<Item = &'a [Layer]> {
    let all = state.chunk_by(|a, b| a.groups == b.groups);
    all.filter(|layers| overlap(&layers[0].groups, &share.0))
}

/// Reads what `state` has of `share`. No key is in two parts, and each is opened only in its turn.
pub(crate) fn parts(
    store: &Arc<dyn Store>,
    state: &[Layer],
    share: Share,
) -> impl Iterator<Item = Result<Part>> + use<> {
    let (store, ranges) = (store.clone(), Vec::from_iter(ranges(state, &share).map(<[_]>::to_vec)));
    ranges.into_iter().map(move |layers| {
        let layers = layers.iter().map(|layer| layer.read(&store, &share));
        Part::new(layers.collect::<Result<_>>()?, &share)
    })
}
