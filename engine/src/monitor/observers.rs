//! Everything that is told of a session's query events, and in which order.

use std::sync::Arc;

use penstock_core::plan::Plan;

use super::bar::BacklogBar;
use super::metrics::record_metrics;
use super::{Listeners, Status};

#[derive(Default)]
pub(crate) struct Observers {
    /// The application's own.
    pub listeners: Listeners,
    #[cfg(feature = "monitor")]
    pub servers: super::web::Servers,
}

impl Observers {
    /// The listeners of one run. The application's come after the metrics and the monitor, so they
    /// find both up to date.
    #[cfg_attr(not(feature = "monitor"), expect(unused_variables))]
    pub fn of_run(
        self: &Arc<Self>,
        plan: &Plan,
        status: impl Fn() -> Status + Send + Sync + 'static,
        progress_bar: bool,
    ) -> Arc<Listeners> {
        let (run, session) = (Listeners::default(), self.clone());
        run.add(Arc::new(record_metrics));
        #[cfg(feature = "monitor")]
        run.add(Arc::new(self.servers.run_log.listener(plan, status)));
        let bar = progress_bar.then(BacklogBar::if_on_terminal).flatten();
        run.add(Arc::new(move |event| {
            bar.iter().for_each(BacklogBar::hide);
            session.listeners.post(event);
            bar.iter().for_each(|bar| bar.show(event));
        }));
        Arc::new(run)
    }
}
