//! What a query's threads are in the middle of, so that its status can name what does not return.
//!
//! Each thread notes when it calls into a source, a step, a sink or a listener. That costs a reading
//! of the clock for each chunk, and a lock that only a reader of the status contends for.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// A call that takes longer than this is shown in the status.
const SLOW: Duration = Duration::from_secs(1);

/// A run that has failed waits no longer than this for a call that makes no progress.
const STUCK: Duration = Duration::from_secs(3);

/// How often a thread that waits for another checks whether that one is stuck.
pub(crate) const STUCK_CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// What a thread can call. A source and a step have their index among the plan's steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Callee {
    Source(usize),
    Step(usize),
    Sink(usize),
    Listener,
    /// Another process, which is staging its part of a commit.
    Process(usize),
}

/// The kinds of a query's threads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Thread {
    Query,
    Worker,
    Commit,
}

/// One thread. It holds the only strong reference, so this goes when the thread ends.
struct Watched {
    thread: Thread,
    /// Its present call, and when that last made progress.
    call: Mutex<Option<(Callee, Instant)>>,
}

thread_local!(static THIS_THREAD: OnceCell<Arc<Watched>> = const { OnceCell::new() });

/// Runs `call`, which this thread's query is then seen to wait for. A call within another, as of a
/// sink that collects a table of its own, counts as part of the outer one.
pub(crate) fn calling<T>(callee: Callee, call: impl FnOnce() -> T) -> T {
    /// Goes back to the outer call, if any, when this one returns or panics. A step calls the next
    /// with each chunk that it emits, which shows that it is making progress itself.
    struct Return {
        watched: Arc<Watched>,
        outer: Option<Callee>,
    }
    impl Drop for Return {
        fn drop(&mut self) {
            *self.watched.call.lock() = self.outer.map(|outer| (outer, Instant::now()));
        }
    }
    let watched = THIS_THREAD.with(|this| this.get().cloned());
    let _return = watched.map(|watched| {
        let outer = watched.call.lock().replace((callee, Instant::now())).map(|(outer, _)| outer);
        Return { watched, outer }
    });
    call()
}

/// Notes that this thread's call is making progress, as a sink is that takes further rows.
pub(crate) fn progress() {
    THIS_THREAD.with(|this| {
        if let Some(watched) = this.get() {
            watched.call.lock().iter_mut().for_each(|(_, since)| *since = Instant::now());
        }
    });
}

/// What holds a query up.
pub(crate) enum Delay {
    /// A call that has made no progress for this long.
    Call(Callee, Duration),
    /// The source of this index cannot reach its server, for this reason.
    Outage(usize, String),
    /// The source of this index has this input, which it cannot read yet.
    Input(usize, String),
}

/// The threads of one query.
#[derive(Default)]
pub(crate) struct Activities {
    threads: Mutex<Vec<Weak<Watched>>>,
    /// By source, why it cannot reach its server.
    outages: Mutex<BTreeMap<usize, String>>,
    /// By source, the input that cannot be read yet.
    waiting_inputs: Mutex<BTreeMap<usize, String>>,
    abandoned_a_worker: AtomicBool,
}

impl Activities {
    /// Has the calls of the calling thread count for this query.
    pub fn watch_this(&self, thread: Thread) {
        let watched = Arc::new(Watched { thread, call: Mutex::new(None) });
        let mut threads = self.threads.lock();
        threads.retain(|ended| ended.strong_count() > 0);
        threads.push(Arc::downgrade(&watched));
        THIS_THREAD.with(|this| drop(this.set(watched)));
    }

    pub fn set_outage(&self, source: usize, cause: Option<String>) {
        let mut outages = self.outages.lock();
        outages.remove(&source);
        outages.extend(cause.map(|cause| (source, cause)));
    }

    pub fn set_waiting_input(&self, source: usize, input: Option<String>) {
        let mut inputs = self.waiting_inputs.lock();
        inputs.remove(&source);
        inputs.extend(input.map(|input| (source, input)));
    }

    /// The call that has gone longest without progress, on the threads that are `wanted`.
    fn longest(&self, wanted: impl Fn(Thread) -> bool) -> Option<(Callee, Duration)> {
        let threads = self.threads.lock();
        let threads = threads.iter().filter_map(Weak::upgrade).filter(|one| wanted(one.thread));
        let calls = threads.filter_map(|watched| *watched.call.lock());
        calls.map(|(callee, since)| (callee, since.elapsed())).max_by_key(|(_, took)| *took)
    }

    /// What the status should name, if anything. An outage comes first, since it explains a slow call.
    pub fn delay(&self) -> Option<Delay> {
        let outage =
            self.outages.lock().first_key_value().map(|(at, why)| Delay::Outage(*at, why.clone()));
        let slow = || self.longest(|_| true).filter(|(_, took)| *took >= SLOW);
        let input = || {
            let inputs = self.waiting_inputs.lock();
            inputs.first_key_value().map(|(at, input)| Delay::Input(*at, input.clone()))
        };
        outage.or_else(|| slow().map(|(callee, took)| Delay::Call(callee, took))).or_else(input)
    }

    /// Whether one of these threads is in a call that a failed run should not wait for.
    pub fn is_stuck(&self, thread: Thread) -> bool {
        self.longest(|other| other == thread).is_some_and(|(_, took)| took >= STUCK)
    }

    /// Notes that a run has ended without one of its workers.
    pub fn abandon_a_worker(&self) {
        self.abandoned_a_worker.store(true, Relaxed);
    }

    pub fn has_abandoned_a_worker(&self) -> bool {
        self.abandoned_a_worker.load(Relaxed)
    }
}
