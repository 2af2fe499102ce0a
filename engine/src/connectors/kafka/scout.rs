//! Surveys the topics on a thread of its own, since a continuous query's thread must not wait.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;
use penstock_core::error::{Context, Error, ErrorKind, Result};

use super::feed::Feed;
use super::survey::Survey;

/// The longest that the lag, and the readers' knowledge of their backlog, go without an update.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);

pub(super) struct Scout {
    news: Arc<Mutex<Option<Result<Survey>>>>,
    recalled: Arc<AtomicBool>,
    /// Dropping the sender ends the thread's pause.
    thread: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl Scout {
    pub fn start(feed: Arc<Feed>, discovery_interval: Duration) -> Result<Self> {
        let (news, recalled) = (Arc::new(Mutex::new(None)), Arc::new(AtomicBool::new(false)));
        let (recall, recalls) = mpsc::channel();
        let (report, is_recalled) = (news.clone(), recalled.clone());
        let pause = discovery_interval.clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        let subscriber = tracing::dispatcher::get_default(Clone::clone);
        let run = move || {
            let _logging = tracing::dispatcher::set_default(&subscriber);
            while recalls.recv_timeout(pause) == Err(mpsc::RecvTimeoutError::Timeout) {
                let survey = feed.patience.retry(|timeout| {
                    if is_recalled.load(Ordering::Relaxed) {
                        return Err(Error::new(ErrorKind::Stopped, "the run has ended").into());
                    }
                    feed.look(timeout)
                });
                let failed = survey.is_err();
                *report.lock() = Some(survey);
                if failed {
                    return;
                }
            }
        };
        let thread = thread::Builder::new().name("kafka-scout".to_owned()).spawn(run);
        let thread = thread.context(|| "cannot start the thread `kafka-scout`")?;
        Ok(Self { news, recalled, thread: Some((recall, thread)) })
    }

    /// The newest survey that has not been taken, or why there will be no more.
    pub fn take(&self) -> Result<Option<Survey>> {
        self.news.lock().take().transpose()
    }
}

impl Drop for Scout {
    fn drop(&mut self) {
        self.recalled.store(true, Ordering::Relaxed);
        if let Some((recall, thread)) = self.thread.take() {
            drop(recall);
            let _ = thread.join();
        }
    }
}
