//! Writes and compacts the layers of one process's share of the state. None of what it writes counts
//! until a commit names it, and it deletes nothing.

use std::sync::Arc;

use penstock_core::error::Result;
use penstock_core::state::Pieces;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::compaction::Compactor;
use super::layers::{Layer, LayerStore, Part, parts, ranges};
use super::rewrite::Rewrite;
use super::share::Share;
use crate::storage::Store;

/// The state that a run starts from, of all processes.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct SavedState {
    /// Those of the newest commit.
    pub layers: Vec<Layer>,
    /// What an edit of the query changes in them.
    pub rewrite: Rewrite,
    /// What new processors start from, as deltas.
    pub first_states: Vec<ByteBuf>,
}

impl SavedState {
    /// Reads a share of it, which is still to be changed as `rewrite` says.
    pub fn parts(
        &self,
        store: &Arc<dyn Store>,
        share: &Share,
    ) -> impl Iterator<Item = Result<Part>> + use<> {
        parts(store, &self.layers, share.clone()).chain(self.first_part(share))
    }

    fn first_part(&self, share: &Share) -> Option<Result<Part>> {
        (!self.first_states.is_empty()).then(|| Part::of_deltas(&self.first_states, share))
    }
}

pub(crate) struct Keeper {
    store: LayerStore,
    run_id: String,
    share: Share,
    /// Oldest first.
    layers: Vec<Layer>,
    compactor: Compactor,
}

impl Keeper {
    pub fn new(store: &Arc<dyn Store>, state_memory: u64, run_id: &str, share: Share) -> Self {
        let (store, run_id) = (LayerStore::new(store, state_memory), run_id.to_owned());
        Self { store, run_id, share, layers: Vec::new(), compactor: Compactor::default() }
    }

    /// What the next commit must have of this share.
    pub fn layers(&self) -> &[Layer] {
        &self.layers
    }

    fn new_layer(&self, epoch: u64, label: &str) -> Layer {
        Layer::named(epoch, &self.run_id, label, &self.share)
    }

    /// Takes its share of `saved`, for the run's first commit. That is written anew if the query has
    /// been edited, or if another number of processes wrote it.
    pub fn take_over(&mut self, epoch: u64, saved: &SavedState) -> Result<()> {
        let mut own = Vec::from_iter(ranges(&saved.layers, &self.share).flatten().cloned());
        if !saved.rewrite.is_empty() || own.iter().any(|layer| layer.groups != self.share.0) {
            // The parts have no key in common and no expiry times, so their order does not matter.
            let parts = parts(&self.store.store, &saved.layers, self.share.clone());
            let write = |(at, part): (usize, Result<Part>)| {
                let layer = self.new_layer(epoch, &format!("{at}-rewritten"));
                layer.of_part(&self.store, part?, &saved.rewrite)
            };
            own = parts.enumerate().map(write).collect::<Result<_>>()?;
        }
        // A first state may have been made of state that this very commit drops.
        if let Some(first) = saved.first_part(&self.share) {
            own.push(self.new_layer(epoch, "first").of_part(
                &self.store,
                first?,
                &Rewrite::default(),
            )?);
        }
        self.layers = own;
        Ok(())
    }

    /// Writes an epoch's changes. A compaction that has finished takes effect with them.
    pub fn add(&mut self, epoch: u64, deltas: Vec<Vec<u8>>, spilled: Vec<Pieces>) -> Result<()> {
        self.compactor.adopt(&mut self.layers, false)?;
        if !spilled.is_empty() || deltas.iter().any(|delta| !delta.is_empty()) {
            let layer = self.new_layer(epoch, "delta").of_changes(&self.store, deltas, spilled)?;
            self.layers.push(layer);
        }
        let target = self.new_layer(epoch, "merged");
        self.compactor.start(&self.store, &self.layers, target)
    }

    /// Waits for the compactions that are under way.
    pub fn finish(&mut self) -> Result<()> {
        self.compactor.adopt(&mut self.layers, true)
    }
}
