//! Tells a query's handles and listeners how its run is going.

use std::sync::Arc;

use super::control::Control;
use super::sources::Sources;
use super::watermarks::Watermarks;
use crate::activity::{Callee, calling};
use crate::monitor::{Listeners, Progress, QueryEvent};
use crate::runtime::StateSummary;

pub(super) struct StatusReporter {
    control: Arc<Control>,
    listeners: Arc<Listeners>,
    /// The listeners have been told that the query is idle, and nothing has been committed since.
    said_idle: bool,
}

impl StatusReporter {
    pub fn new(control: Arc<Control>, listeners: Arc<Listeners>) -> Self {
        Self { control, listeners, said_idle: false }
    }

    /// Shows where the watermark is, what it waits for, and when it will next close a window.
    pub fn show_watermark(&self, watermarks: &Watermarks, sources: &Sources, state: &StateSummary) {
        let (watermark, holder) = (watermarks.next_shown(), watermarks.holder(sources));
        let next_window_close = watermarks.next_window_close(state);
        self.control.set_status(|status| {
            status.watermark = watermark;
            status.watermark_holder = holder;
            status.next_window_close = next_window_close;
        });
    }

    /// Reports an epoch that has been committed.
    pub fn progress(&mut self, progress: Progress) {
        let progress = Arc::new(progress);
        self.said_idle = false;
        self.control.record(progress.clone());
        self.post(&QueryEvent::Progress(progress));
    }

    /// Tells the listeners that there is nothing to do, once for each such spell.
    pub fn idle(&mut self) {
        if !std::mem::replace(&mut self.said_idle, true) {
            self.post(&QueryEvent::Idle(self.control.info().clone()));
        }
    }

    fn post(&self, event: &QueryEvent) {
        calling(Callee::Listener, || self.listeners.post(event));
    }
}
