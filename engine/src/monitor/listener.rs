//! A query's events, and the listeners that are told of them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use penstock_core::error::{Error, catch_panic};

use super::progress::Progress;

/// Which run of which query an event is about.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueryInfo {
    /// The id, which is the same in every run from one checkpoint.
    pub id: String,
    /// This run's id.
    pub run_id: String,
    /// The name, if it was given one.
    pub name: Option<String>,
}

/// What a listener is told. A run's events come in order, on the query's own thread.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum QueryEvent {
    /// The query has recovered and is about to read. `start()` returns after this.
    Started(QueryInfo),
    /// A batch or epoch has been committed and published.
    Progress(Arc<Progress>),
    /// The query has run out of input. This comes once for each pause.
    Idle(QueryInfo),
    /// The query has ended, with the error if it failed.
    Terminated(QueryInfo, Option<Error>),
}

/// Names a listener, so that it can be removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ListenerId(u64);

type Listener = Arc<dyn Fn(&QueryEvent) + Send + Sync>;

#[derive(Default)]
pub(crate) struct Listeners {
    next_id: AtomicU64,
    all: Mutex<Vec<(ListenerId, Listener)>>,
}

impl Listeners {
    pub fn add(&self, listener: Listener) -> ListenerId {
        let id = ListenerId(self.next_id.fetch_add(1, Ordering::Relaxed));
        self.all.lock().push((id, listener));
        id
    }

    pub fn remove(&self, id: ListenerId) {
        // The listener is dropped after the lock, since it may own the last session.
        let _removed: Vec<_> = self.all.lock().extract_if(.., |(other, _)| *other == id).collect();
    }

    /// Calls each listener. The lock is not held meanwhile, so a listener may add or remove one. A
    /// panic is logged, and does not fail the query.
    pub fn post(&self, event: &QueryEvent) {
        let listeners = self.all.lock().clone();
        for (_, listener) in listeners {
            let outcome = catch_panic(|| {
                listener(event);
                Ok(())
            });
            if let Err(error) = outcome {
                tracing::warn!("a query listener {error}");
            }
        }
    }
}
