//! The handle of a running query.

use std::sync::Arc;
use std::time::Duration;

use penstock_core::error::{Error, ErrorKind, Result};
use tokio_stream::Stream;

use crate::execution::{Completion, Control};
use crate::io::{block_on, block_timeout, on_engine_thread};
use crate::monitor::{Progress, QueryState, Status};

/// A query that has been started. Dropping the handle leaves it running; dropping the last
/// [`Session`](crate::Session) stops it.
///
/// Each call that blocks is safe inside an async runtime, and has an `_async` form that can be
/// cancelled at any point. Inside a listener or a sink, `stop` and `drain` ask and do not wait.
///
/// ```
/// use penstock::prelude::*;
///
/// let session = Session::new()?;
/// let (input, output) = (MemoryStream::new(), MemorySink::new());
/// let numbers = session.read_stream().source(input.clone()).load::<i64>()?;
/// let query = numbers.map(|n| n * 2).write_stream().sink(output.clone()).start()?;
///
/// input.add([1, 2]);
/// query.process_all_available()?;
/// assert_eq!(output.rows(), [2, 4]);
/// assert_eq!(query.last_progress().unwrap().num_input_rows, 2);
/// query.stop()?;
/// # Ok::<(), penstock::Error>(())
/// ```
#[derive(Clone)]
pub struct StreamingQuery(pub(crate) Arc<Control>);

impl StreamingQuery {
    /// The id, which is the same in every run from one checkpoint.
    pub fn id(&self) -> &str {
        &self.0.info().id
    }

    /// This run's id.
    pub fn run_id(&self) -> &str {
        &self.0.info().run_id
    }

    /// The name, if it was given one.
    pub fn name(&self) -> Option<&str> {
        self.0.name.as_deref()
    }

    /// The plan as text: a line for each step, and for each sink with its guarantee.
    pub fn explain(&self) -> String {
        self.0.identity.get().map(|identity| identity.plan.clone()).unwrap_or_default()
    }

    /// What it is doing now.
    pub fn status(&self) -> Status {
        self.0.status()
    }

    /// Whether it has neither stopped nor failed.
    pub fn is_active(&self) -> bool {
        self.status().state != QueryState::Terminated
    }

    /// Why it failed, if it has.
    pub fn exception(&self) -> Option<Error> {
        self.0.observed.read(|seen| seen.failure.clone())
    }

    /// The progress of the last committed batch.
    pub fn last_progress(&self) -> Option<Arc<Progress>> {
        self.0.observed.read(|seen| seen.recent.back().cloned())
    }

    /// The progress of the last 100 batches, oldest first.
    pub fn recent_progress(&self) -> Vec<Arc<Progress>> {
        self.0.observed.read(|seen| seen.recent.iter().cloned().collect())
    }

    /// The recent progress and then each new one, until the query ends. It buffers nothing and
    /// never slows the query: a consumer that is 100 batches behind misses the oldest.
    pub fn progress_stream(&self) -> impl Stream<Item = Arc<Progress>> + Send + Unpin + use<> {
        Box::pin(futures::stream::unfold((self.0.clone(), 0), async |(control, wanted)| {
            let next = control.observed.wait(|seen| {
                let oldest = seen.reported - seen.recent.len() as u64;
                let at = oldest.max(wanted);
                match seen.recent.get((at - oldest) as usize) {
                    Some(progress) => Some(Some((progress.clone(), at + 1))),
                    None => seen.outcome.is_some().then_some(None),
                }
            });
            let (progress, wanted) = next.await?;
            Some((progress, (control, wanted)))
        }))
    }

    /// Waits until the query ends, and gives its error if it failed. If it ended because its
    /// session was dropped, that is a [`Stopped`](ErrorKind::Stopped) error.
    pub fn await_termination(&self) -> Result<()> {
        refuse_from_inside()?;
        block_on(self.await_termination_async())
    }

    /// Like [`Self::await_termination`], for at most `timeout`. Says whether the query has ended.
    pub fn await_termination_timeout(&self, timeout: Duration) -> Result<bool> {
        block_timeout(self.await_termination_async(), timeout)
            .transpose()
            .map(|ended| ended.is_some())
    }

    /// See [`Self::await_termination`].
    pub async fn await_termination_async(&self) -> Result<()> {
        self.0.ended().await
    }

    /// Waits until the query has committed and published all its input, and finds no more. Under
    /// input that never pauses it never returns, so it is for tests and for one-off jobs. It is a
    /// [`Stopped`](ErrorKind::Stopped) error if the query is stopped first.
    pub fn process_all_available(&self) -> Result<()> {
        refuse_from_inside()?;
        block_on(self.process_all_available_async())
    }

    /// See [`Self::process_all_available`].
    pub async fn process_all_available_async(&self) -> Result<()> {
        let request = self.0.request_catch_up();
        let cut_short = || {
            Error::new(ErrorKind::Stopped, "the query was stopped before it had read all its input")
        };
        let ended = self.0.observed.wait(|seen| {
            let is_met = seen.answered >= request;
            match seen.outcome.clone() {
                Some(Ok(())) if !is_met && seen.completion == Completion::Incomplete => {
                    Some(Err(cut_short()))
                }
                outcome => outcome.or(is_met.then_some(Ok(()))),
            }
        });
        ended.await
    }

    /// Commits the batch that is running, and ends the query with its windows open.
    /// Gives the query's error if it has failed.
    pub fn stop(&self) -> Result<()> {
        self.0.request_stop();
        if on_engine_thread() { Ok(()) } else { self.await_termination() }
    }

    /// See [`Self::stop`].
    pub async fn stop_async(&self) -> Result<()> {
        self.0.request_stop();
        self.0.ended().await
    }

    /// Reads the input that there is, closes every window, fires every event-time timer, and ends
    /// the query. It will not start again from its checkpoint without `resume_after_drain()`.
    /// It is an error if the query ends in another way first.
    pub fn drain(&self) -> Result<()> {
        self.0.request_drain();
        if on_engine_thread() { Ok(()) } else { block_on(self.drain_async()) }
    }

    /// See [`Self::drain`].
    pub async fn drain_async(&self) -> Result<()> {
        self.0.request_drain();
        self.0.ended().await?;
        let undrained = || {
            Error::new(
                ErrorKind::Stopped,
                "the query ended before it could be drained, with its windows open",
            )
        };
        match self.0.observed.read(|seen| seen.completion) {
            Completion::Drained => Ok(()),
            Completion::Finished | Completion::Incomplete => Err(undrained()),
        }
    }
}

fn refuse_from_inside() -> Result<()> {
    if on_engine_thread() {
        return Err(Error::new(
            ErrorKind::Query,
            "a listener or sink cannot wait for a query, which may be waiting for it",
        ));
    }
    Ok(())
}

impl std::fmt::Debug for StreamingQuery {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("StreamingQuery").field(self.0.info()).finish()
    }
}
