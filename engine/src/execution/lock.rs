//! The lock on a checkpoint, which a run holds for as long as any of its threads can commit or publish.
//! On a bucket it excludes nobody, and only the fence does: see `start.rs`.

use std::any::Any;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use penstock_core::error::{Error, ErrorKind, Result};

use crate::storage::Store;

pub(super) struct CheckpointLock {
    location: String,
    /// The store's guard. The mutex only makes it `Sync`.
    _held: Mutex<Box<dyn Any + Send>>,
}

/// The locks of this process's runs that have ended while a sink was still publishing.
static LEFT_BEHIND: Mutex<Vec<Weak<CheckpointLock>>> = Mutex::new(Vec::new());

impl CheckpointLock {
    pub fn take(store: &dyn Store, run_id: &str) -> Result<Arc<Self>> {
        let location = store.location();
        // The store's own refusal would say not to start again, and here that soon works.
        if LEFT_BEHIND.lock().iter().filter_map(Weak::upgrade).any(|lock| lock.location == location)
        {
            let message = format!(
                "a sink of the last run on {location} has still not returned: start again once it has"
            );
            return Err(Error::new(ErrorKind::Io, message));
        }
        let held = store.lock(&format!("process {}, run {run_id}", std::process::id()))?;
        Ok(Arc::new(Self { location, _held: Mutex::new(held) }))
    }

    /// Notes that the run has ended, while a thread that is stuck still holds the lock.
    pub fn leave_behind(self: &Arc<Self>) {
        let mut all = LEFT_BEHIND.lock();
        all.retain(|lock| lock.strong_count() > 0);
        all.push(Arc::downgrade(self));
    }
}
