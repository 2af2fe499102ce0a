//! A step that awaits something for each row.
//!
//! Its futures run on a thread of their own, one for each worker, so they need not be `Send`, and one that
//! blocks holds up no stop. Rows leave in the order in which they came. A tick closes only once its calls
//! have ended, so none is ever saved, and a restart makes those after the last commit again.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use futures::channel::oneshot;
use futures::future::{Either, poll_fn, select};

use super::stateless::reject_with;
use super::{AsyncRuntime, Emitter, Operator, Setup, StepContext, Until};
use crate::chunk::{CHUNK_ROWS, Chunk, Rows, Stamp};
use crate::error::{BoxError, Error, ErrorKind, Result, catch_panic};
use crate::record::Data;
use crate::time::{show, to_micros};

/// A stop waits this long for the calls of the running batch. Then it leaves that batch to the next run.
const WAIT_AT_STOP: Duration = Duration::from_secs(1);
const STOP_CHECK_INTERVAL: Duration = Duration::from_millis(50);

/// One slow call holds up no others until this many times the concurrency wait behind it.
const WAITING_PER_CALL: usize = 64;

/// The limits of a step's calls.
///
/// ```
/// use penstock::{Calls, time::secs};
///
/// let limits = Calls::new().concurrency(100).timeout(secs(2));
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Calls {
    pub(crate) concurrency: usize,
    pub(crate) timeout: Option<Duration>,
}

impl Calls {
    /// Up to 16 at once on each worker, with no timeout.
    pub fn new() -> Self {
        Self { concurrency: 16, timeout: None }
    }

    /// How many may run at once on each worker.
    pub fn concurrency(self, calls: usize) -> Self {
        Self { concurrency: calls, ..self }
    }

    /// A call that has run for this long is dropped, and its row is a bad one.
    pub fn timeout(self, limit: Duration) -> Self {
        Self { timeout: Some(limit), ..self }
    }
}

impl Default for Calls {
    fn default() -> Self {
        Self::new()
    }
}

/// The rows that a call has given, why its row is a bad one, or why the query must fail.
type Outcome<U> = Result<Result<Rows<U>, BoxError>>;

/// A row, with the number of those before it.
type Request<T> = (u64, Stamp, T);

/// A row that has not left the step.
struct Pending<T, U> {
    stamp: Stamp,
    /// The row, if only the step can show it in a dead letter.
    copy: Option<T>,
    outcome: Option<Outcome<U>>,
}

/// The worker's ends of the channels to its thread of calls.
struct Channels<T, U> {
    requests: UnboundedSender<Request<T>>,
    answers: mpsc::Receiver<(u64, Outcome<U>)>,
    /// Dropping this drops the calls that are running.
    _cancel: oneshot::Sender<()>,
}

pub(crate) struct RunCalls<T, U, F> {
    call: Arc<F>,
    limits: Calls,
    runtime: AsyncRuntime,
    stopping: Arc<AtomicBool>,
    /// When it first saw that the query is stopping.
    stopping_since: Option<Instant>,
    /// The thread starts with the first row.
    channels: Option<Channels<T, U>>,
    pending: VecDeque<Pending<T, U>>,
    /// The number of the first of those.
    first: u64,
    /// How many of them have no outcome yet.
    unanswered: usize,
}

/// The thread's side of a step.
struct Caller<U, F> {
    call: Arc<F>,
    limits: Calls,
    runtime: AsyncRuntime,
    answers: mpsc::Sender<(u64, Outcome<U>)>,
    worker: Waker,
}

impl<U, F> Caller<U, F> {
    async fn serve<T>(self, requests: UnboundedReceiver<Request<T>>, cancel: oneshot::Receiver<()>)
    where
        F: AsyncFn(T, &mut Emitter<U>) -> Result<(), BoxError>,
    {
        let answer = async |(number, stamp, row)| {
            let outcome = self.call(stamp, row).await;
            // Nobody is waiting if the run has ended.
            let _ = self.answers.send((number, outcome));
            self.worker.wake_by_ref();
        };
        let calls = requests.for_each_concurrent(self.limits.concurrency, answer);
        select(cancel, pin!(calls)).await;
    }

    async fn call<T>(&self, stamp: Stamp, row: T) -> Outcome<U>
    where
        F: AsyncFn(T, &mut Emitter<U>) -> Result<(), BoxError>,
    {
        let mut call = pin!(async {
            let mut out = Emitter::of(stamp);
            (self.call)(row, &mut out).await.map(|()| out.into_rows())
        });
        let call = poll_fn(|cx| match catch_panic(|| Ok(call.as_mut().poll(cx))) {
            Ok(poll) => poll.map(Ok),
            Err(panic) => Poll::Ready(Err(panic)),
        });
        let Some(limit) = self.limits.timeout else { return call.await };
        match select(call, (self.runtime.sleep)(limit)).await {
            Either::Left((outcome, _)) => outcome,
            Either::Right(_) => {
                Ok(Err(format!("the call has timed out after {}", show(to_micros(limit))).into()))
            }
        }
    }
}

impl<T: Data, U: Data, F> RunCalls<T, U, F>
where
    F: AsyncFn(T, &mut Emitter<U>) -> Result<(), BoxError> + Send + Sync + 'static,
{
    pub fn new(call: Arc<F>, limits: Calls, setup: &Setup) -> Self {
        Self {
            call,
            limits,
            runtime: setup.runtime,
            stopping: setup.stopping.clone(),
            stopping_since: None,
            channels: None,
            pending: VecDeque::new(),
            first: 0,
            unanswered: 0,
        }
    }

    fn start_thread(&self) -> Result<Channels<T, U>> {
        let ((requests, inbox), (outbox, answers)) = (unbounded(), mpsc::channel());
        let ((_cancel, cancelled), limits, runtime) =
            (oneshot::channel(), self.limits, self.runtime);
        let (call, worker) = (self.call.clone(), (runtime.waker)());
        let caller = Caller { call, limits, runtime, answers: outbox, worker };
        (runtime.run)(Box::new(move || Box::pin(caller.serve(inbox, cancelled))))?;
        Ok(Channels { requests, answers, _cancel })
    }

    fn must_wait(&self, until: Until) -> bool {
        let concurrency = self.limits.concurrency;
        match until {
            Until::Now => false,
            // As many rows wait to start as can run, so that no call's place stays empty.
            Until::Room => {
                self.unanswered > concurrency.saturating_mul(2)
                    || self.pending.len()
                        > concurrency.saturating_mul(WAITING_PER_CALL).max(CHUNK_ROWS)
            }
            Until::Done => !self.pending.is_empty(),
        }
    }

    /// Notes the outcomes that have come. If it `waits`, there is at least one.
    fn receive(&mut self, waits: bool) -> Result<()> {
        let Some(Channels { answers, .. }) = &self.channels else { return Ok(()) };
        let mut first = None;
        while waits && first.is_none() {
            if self.stopping.load(Relaxed)
                && self.stopping_since.get_or_insert_with(Instant::now).elapsed() > WAIT_AT_STOP
            {
                return Err(Error::new(ErrorKind::Stopped, "the query was stopped during a call"));
            }
            first = match answers.recv_timeout(STOP_CHECK_INTERVAL) {
                Err(mpsc::RecvTimeoutError::Disconnected) => {
                    return Err(Error::new(
                        ErrorKind::User,
                        "a call has panicked as it was dropped",
                    ));
                }
                answer => answer.ok(),
            };
        }
        for (number, outcome) in first.into_iter().chain(answers.try_iter()) {
            self.pending[(number - self.first) as usize].outcome = Some(outcome);
            self.unanswered -= 1;
        }
        Ok(())
    }
}

impl<T: Data, U: Data, F> Operator for RunCalls<T, U, F>
where
    F: AsyncFn(T, &mut Emitter<U>) -> Result<(), BoxError> + Send + Sync + 'static,
{
    fn push(&mut self, _: usize, chunk: Chunk, cx: &mut StepContext) -> Result<()> {
        let channels = match self.channels.take() {
            Some(channels) => channels,
            None => self.start_thread()?,
        };
        for (stamp, row) in chunk.take::<Rows<T>>() {
            let (number, copy) =
                (self.first + self.pending.len() as u64, cx.shows_bad_rows.then(|| row.clone()));
            // If the thread has ended, the wait for its answer says so.
            let _ = channels.requests.unbounded_send((number, stamp, row));
            self.pending.push_back(Pending { stamp, copy, outcome: None });
            self.unanswered += 1;
        }
        self.channels = Some(channels);
        Ok(())
    }

    fn await_calls(&mut self, until: Until, cx: &mut StepContext) -> Result<bool> {
        self.receive(self.must_wait(until))?;
        let mut out = Vec::new();
        while let Some(Pending { stamp, copy, outcome: Some(outcome) }) =
            self.pending.pop_front_if(|row| row.outcome.is_some())
        {
            self.first += 1;
            match outcome? {
                Ok(rows) if rows.is_empty() => cx.counts.filtered += 1,
                Ok(rows) => {
                    rows.into_iter().for_each(|(stamp, row)| cx.emit_row(&mut out, stamp, row))
                }
                Err(error) => {
                    let text = copy.and_then(|row| serde_json::to_string(&row).ok());
                    reject_with(stamp.origin, error, text, cx);
                }
            }
        }
        cx.emit_rows(out);
        Ok(self.must_wait(until))
    }
}
