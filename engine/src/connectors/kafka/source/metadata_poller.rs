//! Under a continuous trigger, asks where the partitions end on a thread of its own, since the
//! query's thread must not wait for the brokers then.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::Mutex;
use penstock_core::error::{Error, ErrorKind, Result};

use super::fetch_state::FetchState;
use super::metadata::PartitionBounds;

/// The longest that the lag, and the readers' knowledge of their backlog, go without an update.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);

/// Dropping it stops the thread, and waits for it.
pub(super) struct MetadataPoller {
    shared: Arc<Shared>,
    /// `None` only while it is dropped.
    thread: Option<PollingThread>,
}

#[derive(Default)]
struct Shared {
    /// The newest answer that has not been taken. An error is the thread's last.
    latest: Mutex<Option<Result<PartitionBounds>>>,
    /// Ends the thread's retries.
    stopped: AtomicBool,
}

struct PollingThread {
    /// Nothing is sent. Dropping it ends the thread's pause.
    keep_alive: mpsc::Sender<()>,
    handle: JoinHandle<()>,
}

impl MetadataPoller {
    pub fn start(fetch_state: Arc<FetchState>, discovery_interval: Duration) -> Result<Self> {
        let shared = Arc::<Shared>::default();
        let (keep_alive, alive) = mpsc::channel();
        let pause = discovery_interval.clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        let own = shared.clone();
        let run = move || {
            while alive.recv_timeout(pause) == Err(mpsc::RecvTimeoutError::Timeout) {
                let bounds = fetch_state.fetcher.retry_policy.retry(|timeout| {
                    if own.stopped.load(Ordering::Relaxed) {
                        return Err(Error::new(ErrorKind::Stopped, "the run has ended").into());
                    }
                    fetch_state.refresh_bounds(timeout)
                });
                let failed = bounds.is_err();
                *own.latest.lock() = Some(bounds);
                if failed {
                    return;
                }
            }
        };
        let handle = crate::io::spawn("kafka-metadata".to_owned(), run)?;
        Ok(Self { shared, thread: Some(PollingThread { keep_alive, handle }) })
    }

    /// The newest bounds, unless they have been taken, or the error with which the thread gave up.
    pub fn take_latest(&self) -> Result<Option<PartitionBounds>> {
        self.shared.latest.lock().take().transpose()
    }
}

impl Drop for MetadataPoller {
    fn drop(&mut self) {
        self.shared.stopped.store(true, Ordering::Relaxed);
        if let Some(PollingThread { keep_alive, handle }) = self.thread.take() {
            drop(keep_alive);
            let _ = handle.join();
        }
    }
}
