//! Starting threads, and waiting for futures and for changes. Nothing here needs the caller to have an
//! async runtime, and all of it may be called inside one.

use std::cell::Cell;
use std::pin::pin;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use penstock_core::error::{Context as _, Error, Result};
use penstock_core::operator::AsyncRuntime;
use tokio::runtime::{Builder, Runtime};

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

/// Starts a named thread of the engine's, with a stack as large as a main thread's, for users' code.
pub(crate) fn spawn<T: Send + 'static>(
    name: String,
    run: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    let thread = thread::Builder::new().name(name.replace('\0', " ")).stack_size(8 << 20);
    let run = || {
        mark_engine_thread();
        run()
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
#[cfg(any(feature = "postgres", feature = "s3"))]
pub(crate) fn on_network<T>(future: impl Future<Output = T>) -> Result<T> {
    let _entered = network()?.enter();
    Ok(block_on(future))
}

/// What steps make their calls with.
pub(crate) const CALLS: AsyncRuntime = AsyncRuntime {
    run: |make| {
        let (runtime, logging) = (network()?, tracing::dispatcher::get_default(Clone::clone));
        let run = move || tracing::dispatcher::with_default(&logging, || runtime.block_on(make()));
        spawn("calls".into(), run).map(drop)
    },
    sleep: |duration| Box::pin(tokio::time::sleep(duration)),
    waker: thread_waker,
};

/// A value whose changes can be awaited.
#[derive(Default)]
pub(crate) struct Watch<T> {
    state: Mutex<Watched<T>>,
}

#[derive(Default)]
struct Watched<T> {
    value: T,
    waiters: Waiters,
}

/// The calls of [`Watch::wait`] that are pending, each with an id of its own.
#[derive(Default)]
struct Waiters {
    next_id: u64,
    wakers: Vec<(u64, Waker)>,
}

impl<T> Watch<T> {
    pub fn read<R>(&self, read: impl FnOnce(&T) -> R) -> R {
        read(&self.state.lock().value)
    }

    /// Whether anyone is waiting for a change.
    pub fn is_awaited(&self) -> bool {
        !self.state.lock().waiters.wakers.is_empty()
    }

    /// Changes the value, and wakes all who wait once the lock is free.
    pub fn update<R>(&self, update: impl FnOnce(&mut T) -> R) -> R {
        let mut state = self.state.lock();
        let result = update(&mut state.value);
        let wakers = std::mem::take(&mut state.waiters.wakers);
        drop(state);
        wakers.into_iter().for_each(|(_, waker)| waker.wake());
        result
    }

    /// Waits until `ready` gives a value. A wait that is dropped leaves nothing behind.
    pub async fn wait<R>(&self, mut ready: impl FnMut(&T) -> Option<R>) -> R {
        struct Unregister<'a, T> {
            watch: &'a Watch<T>,
            id: u64,
        }
        impl<T> Drop for Unregister<'_, T> {
            fn drop(&mut self) {
                self.watch.state.lock().waiters.wakers.retain(|(id, _)| *id != self.id);
            }
        }
        let id = {
            let waiters = &mut self.state.lock().waiters;
            waiters.next_id += 1;
            waiters.next_id
        };
        let _unregister = Unregister { watch: self, id };
        std::future::poll_fn(|cx| {
            let Watched { value, waiters } = &mut *self.state.lock();
            ready(value).map(Poll::Ready).unwrap_or_else(|| {
                waiters.wakers.retain(|(other, _)| *other != id);
                waiters.wakers.push((id, cx.waker().clone()));
                Poll::Pending
            })
        })
        .await
    }
}
