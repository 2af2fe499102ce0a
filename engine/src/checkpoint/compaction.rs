//! Merges layers on threads of their own, so that a commit does not wait for it.
//!
//! The newest layers are merged with each older one that is not much larger than they are together.
//! So the list stays short, and a large old layer is rewritten only once as much again has changed.
//! While a long merge runs, the layers that come after it are merged by a second.

use std::ops::Range;
use std::thread::JoinHandle;

use penstock_core::error::{Result, catch_panic};

use super::layers::{Layer, LayerStore, merged};
use crate::io::spawn;

/// No merge starts for fewer layers.
const MIN_LAYERS: usize = 8;

/// Once there are this many, the disk is not keeping up, and a commit waits for a merge.
const MAX_LAYERS: usize = 32;

const MAX_MERGES: usize = 2;

/// A merge under way.
struct Running {
    /// The places in the list of the layers that it merges.
    places: Range<usize>,
    thread: JoinHandle<Result<Layer>>,
}

/// The running merges, those of older layers first.
#[derive(Default)]
pub(super) struct Compactor(Vec<Running>);

/// Where in `layers` the merge starts that takes in the newest of them.
fn first_to_merge(layers: &[Layer]) -> usize {
    let mut first = layers.len() - 2;
    let mut newer = layers[first].bytes + layers[first + 1].bytes;
    // Small layers cost their number, not their size.
    while first > 0 && layers[first - 1].bytes <= (2 * newer).max(64 << 10) {
        first -= 1;
        newer += layers[first].bytes;
    }
    first
}

impl Compactor {
    /// Starts a merge of some of `layers` into the empty `target`, if one is due.
    pub fn start(&mut self, store: &LayerStore, layers: &[Layer], target: Layer) -> Result<()> {
        let free = self.0.last().map_or(0, |merge| merge.places.end);
        if self.0.len() == MAX_MERGES || layers.len() < free + MIN_LAYERS {
            return Ok(());
        }
        let places = free + first_to_merge(&layers[free..])..layers.len();
        let (layers, from_nothing) = (layers[places.clone()].to_vec(), places.start == 0);
        let store = store.clone();
        let merge = move || target.of_merge(&store, merged(&store.store, &layers, from_nothing)?);
        let thread = spawn("compaction".to_owned(), || catch_panic(merge))?;
        self.0.push(Running { places, thread });
        Ok(())
    }

    /// Puts each finished merge in the place of the layers that it was made of.
    pub fn adopt(&mut self, layers: &mut Vec<Layer>, wait: bool) -> Result<()> {
        for at in (0..self.0.len()).rev() {
            if wait || layers.len() >= MAX_LAYERS || self.0[at].thread.is_finished() {
                let Running { places, thread } = self.0.remove(at);
                // The later merges' layers move up the list by this much.
                let fewer = places.len() - 1;
                layers.splice(places, [thread.join().expect("the merge catches its panics")?]);
                for Running { places, .. } in &mut self.0[at..] {
                    *places = places.start - fewer..places.end - fewer;
                }
            }
        }
        Ok(())
    }
}

/// No write may outlive the run's lock.
impl Drop for Compactor {
    fn drop(&mut self) {
        self.0.drain(..).for_each(|merge| drop(merge.thread.join()));
    }
}
