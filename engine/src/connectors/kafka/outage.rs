//! Shows a source's outage in the query's status, for as long as any thread is waiting for the brokers.

use std::sync::Arc;

use parking_lot::Mutex;
use penstock_core::connector::SourceContext;

/// Shared by all the threads of one source's run.
pub(super) struct OutageReporter {
    cx: SourceContext,
    /// How many guards there are. The status changes under this lock, so it always agrees with the
    /// count.
    waiting_threads: Mutex<usize>,
}

/// Held by a thread that is waiting. Dropping the last one ends the outage.
pub(super) struct OutageGuard(Arc<OutageReporter>);

impl OutageReporter {
    pub fn new(cx: &SourceContext) -> Self {
        Self { cx: cx.clone(), waiting_threads: Mutex::new(0) }
    }

    pub fn report(self: &Arc<Self>, cause: String) -> OutageGuard {
        let mut waiting_threads = self.waiting_threads.lock();
        *waiting_threads += 1;
        self.cx.set_outage(Some(cause));
        OutageGuard(self.clone())
    }
}

impl Drop for OutageGuard {
    fn drop(&mut self) {
        let mut waiting_threads = self.0.waiting_threads.lock();
        *waiting_threads -= 1;
        if *waiting_threads == 0 {
            self.0.cx.set_outage(None);
        }
    }
}
