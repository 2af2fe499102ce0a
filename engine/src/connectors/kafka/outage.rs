//! Tells a query's status of its source's outage, for as long as any thread is waiting it out.

use std::sync::Arc;

use parking_lot::Mutex;
use penstock_core::connector::SourceContext;

pub(super) struct Outages {
    cx: SourceContext,
    /// The status changes under this lock, so that it ends as the count does.
    noticed: Mutex<usize>,
}

/// One thread's notice of an outage. Dropping the last ends the outage.
pub(super) struct Notice(Arc<Outages>);

impl Outages {
    pub fn new(cx: &SourceContext) -> Self {
        Self { cx: cx.clone(), noticed: Mutex::new(0) }
    }

    pub fn notice(self: &Arc<Self>, cause: String) -> Notice {
        let mut noticed = self.noticed.lock();
        *noticed += 1;
        self.cx.set_outage(Some(cause));
        Notice(self.clone())
    }
}

impl Drop for Notice {
    fn drop(&mut self) {
        let mut noticed = self.0.noticed.lock();
        *noticed -= 1;
        if *noticed == 0 {
            self.0.cx.set_outage(None);
        }
    }
}
