//! The first bytes of the objects that were read last.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use penstock_core::error::Result;

use super::super::object::Object;

const KEPT: usize = 64;

/// Newest first. Each is kept with its object's version, so none is ever stale.
#[derive(Default)]
pub(super) struct Starts(Mutex<VecDeque<Arc<Start>>>);

pub(super) struct Start {
    url: PathBuf,
    object: Object,
    pub bytes: Vec<u8>,
}

impl Starts {
    pub fn get(
        &self,
        url: &Path,
        object: &Object,
        fetch: impl FnOnce() -> Result<Vec<u8>>,
    ) -> Result<Arc<Start>> {
        let is_it = |start: &&Arc<Start>| start.object == *object && start.url == url;
        if let Some(start) = self.0.lock().iter().find(is_it) {
            return Ok(start.clone());
        }
        let start = Arc::new(Start { url: url.into(), object: object.clone(), bytes: fetch()? });
        let mut kept = self.0.lock();
        kept.truncate(KEPT - 1);
        kept.push_front(start.clone());
        Ok(start)
    }
}
