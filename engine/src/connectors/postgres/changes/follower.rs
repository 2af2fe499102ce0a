//! The thread that reads one database for a query.

use std::convert::Infallible;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use penstock_core::error::{Result, catch_panic};
use penstock_core::time::secs;

use super::copy::copy;
use super::feed::Feed;
use super::login::SETTINGS;
use super::queue::{Queue, Trouble};
use super::socket::READ_TIMEOUT;
use super::stream;
use crate::connectors::postgres::connection::Connection;
use crate::connectors::postgres::failure::{Attempt, Backoff, Failure};
use crate::io::spawn;

/// A connection that has worked for this long has ended an outage, even if no change has come.
const RECOVERED_AFTER: Duration = secs(5);

/// Dropping it ends the thread.
pub(super) struct Follower {
    queue: Arc<Queue>,
    /// Nothing is sent on this. It disconnects when the thread ends.
    running: mpsc::Receiver<()>,
}

impl Follower {
    pub fn start(mut feed: Feed) -> Result<Self> {
        let ((alive, running), queue) = (mpsc::channel(), feed.queue.clone());
        spawn("postgres-changes".to_owned(), move || {
            let _until_the_end = alive;
            let Err(error) = catch_panic(|| keep_following(&mut feed));
            feed.queue.fail(error);
        })?;
        Ok(Self { queue, running })
    }
}

impl Drop for Follower {
    /// The thread confirms the last commit as it ends. One that waits for a server is left to end later.
    fn drop(&mut self) {
        self.queue.stopping.store(true, Ordering::Relaxed);
        let _ = self.running.recv_timeout(secs(2));
    }
}

fn keep_following(feed: &mut Feed) -> Result<Infallible> {
    let mut backoff = Backoff::new(feed.server.retry_for);
    loop {
        let (position, mut connected_at) = (feed.position, None);
        let cause = match follow(feed, &mut connected_at) {
            Err(Failure::Transient(cause)) => cause,
            Err(failure) => return Err(failure.into()),
        };
        let has_moved = feed.position != position && !feed.needs_copy;
        if has_moved || connected_at.is_some_and(|at: Instant| at.elapsed() > RECOVERED_AFTER) {
            backoff = Backoff::new(feed.server.retry_for);
        }
        let (pause, failed_at) = (backoff.pause(&cause)?, Instant::now());
        feed.queue.set_trouble(Trouble { outage: Some(cause), waits_for_transactions: false });
        while failed_at.elapsed() < pause {
            feed.check_running()?;
            std::thread::sleep(READ_TIMEOUT);
        }
    }
}

/// Copies and streams until something fails.
fn follow(feed: &mut Feed, connected_at: &mut Option<Instant>) -> Attempt<Infallible> {
    let stopping = feed.queue.stopping.clone();
    let db = Connection::open_until(&feed.server, move || stopping.load(Ordering::Relaxed))?;
    db.run(SETTINGS)?;
    *connected_at = Some(Instant::now());
    loop {
        feed.check_running()?;
        let tables = feed.find_tables(&db)?;
        if feed.needs_copy {
            copy(feed, &db)?;
        } else {
            stream::read(feed, &db, &tables, None)?;
        }
    }
}
