//! Gets each version of a lookup table to the followers, while the stream goes on.
//!
//! The leader sends a version's chunks, and each follower builds it on a thread of its own and says
//! when it is done. Later the leader says to use it. That message keeps its place among the ticks,
//! so every process changes version at the same tick. No further version is sent before then.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use penstock_core::error::{Result, catch_panic};
use penstock_core::plan::TableInput;
use serde_bytes::ByteBuf;

use super::tick::LookupTable;
use super::wire::{ToFollower, ToLeader};
use crate::cluster::PeerConnection;
use crate::io::spawn;

/// The leader's end. Outside a cluster it does nothing.
pub(crate) struct TableSender {
    followers: Vec<Arc<PeerConnection>>,
    /// By step, how many of the followers' builds have been asked for and not reported.
    unbuilt: Vec<AtomicUsize>,
}

impl TableSender {
    pub(super) fn new(followers: Vec<Arc<PeerConnection>>, steps: usize) -> Self {
        Self { followers, unbuilt: (0..steps).map(|_| AtomicUsize::new(0)).collect() }
    }

    fn send_all(&self, message: &ToFollower) {
        self.followers.iter().for_each(|follower| follower.send(message));
    }

    /// Sends the encoded chunks of the next version of a step's table.
    pub fn send(&self, step: usize, chunks: Vec<ByteBuf>) {
        self.unbuilt[step].fetch_add(self.followers.len(), SeqCst);
        for chunk in chunks.into_iter().map(Some).chain([None]) {
            self.send_all(&ToFollower::TableChunk { step, chunk });
        }
    }

    pub(super) fn note_built(&self, step: usize) {
        self.unbuilt[step].fetch_sub(1, SeqCst);
    }

    /// Whether every follower has built that version.
    pub fn is_built(&self, step: usize) -> bool {
        self.unbuilt[step].load(SeqCst) == 0
    }

    /// Has the ticks that are sent from now on use it. A follower that is still building waits.
    pub fn switch(&self, step: usize) {
        self.send_all(&ToFollower::UseTable { step });
    }
}

/// A follower's build of the next version of one table.
pub(super) struct TableBuild {
    /// `None` ends the chunks.
    chunks: mpsc::Sender<Option<ByteBuf>>,
    thread: JoinHandle<Result<LookupTable>>,
}

impl TableBuild {
    pub fn start(step: usize, input: &TableInput, leader: Arc<PeerConnection>) -> Result<Self> {
        let (chunks, received) = mpsc::channel::<Option<ByteBuf>>();
        let (mut builder, decode) = ((input.builder)(), input.wire.decode);
        let thread = spawn("table".into(), move || {
            let built = catch_panic(|| {
                let mut rows = 0;
                // If the run ends first, the part that has come is built and never used.
                for chunk in received.iter().map_while(|chunk| chunk) {
                    let chunk = decode(&chunk)?;
                    rows += chunk.len();
                    builder.add(chunk);
                }
                Ok(LookupTable { loaded: builder.finish(), rows })
            });
            // A failure comes out when the leader says to use the table.
            leader.send(&ToLeader::TableBuilt { step });
            built
        })?;
        Ok(Self { chunks, thread })
    }

    pub fn add(&self, chunk: Option<ByteBuf>) {
        // The thread ends early only with an error, which `finish` gives.
        let _ = self.chunks.send(chunk);
    }

    pub fn finish(self) -> Result<LookupTable> {
        self.thread.join().expect("the thread catches its panics")
    }
}
