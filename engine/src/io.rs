//! Starting threads, and waiting for futures and for changes. Nothing here needs the caller to have an
//! async runtime, and all of it may be called inside one.

use std::cell::Cell;
use std::pin::pin;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use penstock_core::error::{Context as _, Error, Result};
use penstock_core::operator::AsyncRuntime;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::watch;
use tracing::dispatcher;

thread_local!(static ENGINE_THREAD: Cell<bool> = const { Cell::new(false) });

/// Whether this thread is one of a query's own, in a listener, a sink or a closure. It must not
/// wait for a query, since that query may be its own, or may be waiting for its own likewise.
pub(crate) fn on_engine_thread() -> bool {
    ENGINE_THREAD.get()
}

/// Makes [`on_engine_thread`] true, on a thread that [`spawn`] has not started.
pub(crate) fn mark_engine_thread() {
    ENGINE_THREAD.set(true);
}

/// Starts a named thread of the engine's, which logs where the calling thread does. Its stack is as
/// large as a main thread's, since listeners, sinks and calls run on such threads.
pub(crate) fn spawn<T: Send + 'static>(
    name: String,
    run: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    let thread = thread::Builder::new().name(name.replace('\0', " ")).stack_size(8 << 20);
    let subscriber = dispatcher::get_default(Clone::clone);
    let run = move || {
        mark_engine_thread();
        dispatcher::with_default(&subscriber, run)
    };
    thread.spawn(run).context(|| format!("cannot start the thread `{name}`"))
}

/// A waker that unparks the calling thread.
pub(crate) fn thread_waker() -> Waker {
    struct Unpark(thread::Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    Arc::new(Unpark(thread::current())).into()
}

/// Blocks on `future`. Each time it is pending, `time_left` says how much longer to sleep, or
/// `None` to give up.
pub(crate) fn block_while<T>(
    future: impl Future<Output = T>,
    mut time_left: impl FnMut() -> Option<Duration>,
) -> Option<T> {
    // On a tokio thread, a spent task budget would keep tokio's channels pending for ever.
    let mut future = pin!(tokio::task::coop::unconstrained(future));
    let waker = thread_waker();
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(value) => return Some(value),
            Poll::Pending => thread::park_timeout(time_left()?),
        }
    }
}

pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    block_while(future, || Some(Duration::from_secs(3600))).expect("it never gives up")
}

pub(crate) fn block_timeout<T>(future: impl Future<Output = T>, timeout: Duration) -> Option<T> {
    let start = Instant::now();
    block_while(future, || timeout.checked_sub(start.elapsed()))
}

/// The process's runtime for network clients and users' calls. It lasts as long as the process, since a
/// client's connections are its tasks, and outlive any query.
fn network() -> Result<&'static Runtime> {
    static RUNTIME: LazyLock<Result<Runtime>> = LazyLock::new(|| {
        let mut builder = Builder::new_multi_thread();
        let built = builder.worker_threads(2).thread_name("penstock-io").enable_all().build();
        built.context(|| "cannot start the network threads")
    });
    RUNTIME.as_ref().map_err(Error::clone)
}

/// Runs `future` on that runtime, and waits for it. Tasks that it spawns live on.
#[cfg(any(feature = "postgres", feature = "s3", feature = "schema-registry"))]
pub(crate) fn on_network<T>(future: impl Future<Output = T>) -> Result<T> {
    let _entered = network()?.enter();
    Ok(block_on(future))
}

/// What steps make their calls with.
pub(crate) const CALLS: AsyncRuntime = AsyncRuntime {
    run: |make| {
        let runtime = network()?;
        spawn("calls".into(), move || runtime.block_on(make())).map(drop)
    },
    sleep: |duration| Box::pin(tokio::time::sleep(duration)),
    waker: thread_waker,
};

/// A value whose changes can be awaited.
#[derive(Default)]
pub(crate) struct Watch<T>(watch::Sender<T>);

impl<T> Watch<T> {
    pub fn read<R>(&self, read: impl FnOnce(&T) -> R) -> R {
        read(&self.0.borrow())
    }

    /// Whether anyone is waiting for a change.
    pub fn is_awaited(&self) -> bool {
        self.0.receiver_count() > 0
    }

    /// Changes the value, and wakes all who wait.
    pub fn update<R>(&self, update: impl FnOnce(&mut T) -> R) -> R {
        let mut result = None;
        self.0.send_modify(|value| result = Some(update(value)));
        result.expect("the closure has run")
    }

    /// Waits until `ready` gives a value.
    pub async fn wait<R>(&self, mut ready: impl FnMut(&T) -> Option<R>) -> R {
        let mut changes = self.0.subscribe();
        loop {
            if let Some(result) = ready(&changes.borrow_and_update()) {
                return result;
            }
            changes.changed().await.expect("the sender outlives this call");
        }
    }
}
