//! A follower's way to a checkpoint that only the leader has: a temporary one, or one in memory.

use std::sync::{Arc, mpsc};

use parking_lot::Mutex;
use penstock_core::error::Result;
use serde_bytes::ByteBuf;

use super::wire::{StoreAnswer, StoreCall, ToLeader};
use crate::cluster::PeerConnection;
use crate::storage::Store;

/// It serves every run of its query, over that run's connection, one call at a time.
pub(crate) struct LeaderStore {
    link: Mutex<Option<Link>>,
}

struct Link {
    leader: Arc<PeerConnection>,
    answers: mpsc::Receiver<Result<StoreAnswer>>,
}

impl LeaderStore {
    pub fn new() -> Self {
        Self { link: Mutex::default() }
    }

    /// Starts on a run. The result takes the leader's answers, and calls fail once it is dropped.
    pub(super) fn connect(&self, leader: Arc<PeerConnection>) -> mpsc::Sender<Result<StoreAnswer>> {
        let (sender, answers) = mpsc::channel();
        *self.link.lock() = Some(Link { leader, answers });
        sender
    }

    fn call(&self, call: StoreCall) -> Result<StoreAnswer> {
        let link = self.link.lock();
        let Link { leader, answers } = link.as_ref().expect("a run connects before it stores");
        leader.send(&ToLeader::Store(call));
        answers.recv().map_err(|_| leader.lost("the run has ended"))?
    }
}

impl Store for LeaderStore {
    fn location(&self) -> String {
        "of process 0".to_owned()
    }

    fn is_lasting(&self) -> bool {
        false
    }

    fn put_if_absent(&self, path: &str, parts: &[&[u8]]) -> Result<bool> {
        let (path, bytes) = (path.to_owned(), parts.concat().into());
        Ok(self.call(StoreCall::Put { path, bytes })?.has_written)
    }

    fn get(&self, path: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.call(StoreCall::Get { path: path.to_owned() })?.bytes.map(ByteBuf::into_vec))
    }

    fn list(&self, _: &str) -> Result<Vec<String>> {
        unreachable!("only the leader lists a checkpoint")
    }

    fn delete(&self, _: &str) -> Result<()> {
        unreachable!("only the leader deletes from a checkpoint")
    }
}

/// In the leader: makes a follower's call of its own store.
pub(super) fn serve(store: &dyn Store, call: StoreCall) -> Result<StoreAnswer> {
    Ok(match call {
        StoreCall::Put { path, bytes } => {
            StoreAnswer { has_written: store.put_if_absent(&path, &[&bytes])?, bytes: None }
        }
        StoreCall::Get { path } => {
            StoreAnswer { has_written: false, bytes: store.get(&path)?.map(ByteBuf::from) }
        }
    })
}
