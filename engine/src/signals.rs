//! A clean stop on SIGINT and SIGTERM, for the queries that have asked for it.
//!
//! A handler cannot be taken away again. So while no such query runs, and after the first signal,
//! the handler itself does what the signal would have done without it.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use penstock_core::error::{Context, Error, ErrorKind, Result};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use crate::execution::Control;
use crate::io::spawn;

/// Setting a flag is all that a handler can do on every platform, so a thread looks at it.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// The queries that a signal stops.
static QUERIES: Mutex<Vec<Arc<Control>>> = Mutex::new(Vec::new());
/// Wakes the thread, which does not poll while there are none.
static REGISTERED: Condvar = Condvar::new();
/// Whether `QUERIES` is empty, in a form that a handler may read.
static NO_QUERIES: LazyLock<Arc<AtomicBool>> = LazyLock::new(|| Arc::new(true.into()));
static SIGNALLED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// The thread and the handlers, which are set up with the first query that asks for them.
static INSTALLED: LazyLock<Result<()>> = LazyLock::new(|| {
    spawn("penstock-signals".to_owned(), stop_when_signalled)?;
    let install = |signal| {
        // They run in this order, so the first signal finds `SIGNALLED` still unset.
        flag::register_conditional_default(signal, NO_QUERIES.clone())?;
        flag::register_conditional_default(signal, SIGNALLED.clone())?;
        flag::register(signal, SIGNALLED.clone()).map(drop)
    };
    [SIGINT, SIGTERM].into_iter().try_for_each(install).context(|| "cannot handle signals")
});

fn stop_when_signalled() {
    let mut queries = QUERIES.lock();
    while !was_signalled() {
        if queries.is_empty() {
            REGISTERED.wait(&mut queries);
        } else {
            REGISTERED.wait_for(&mut queries, POLL_INTERVAL);
        }
    }
    queries.iter().for_each(|control| control.request_stop());
}

pub(crate) fn was_signalled() -> bool {
    SIGNALLED.load(SeqCst)
}

/// Has the next signal stop this query. After a signal it refuses, or a program that restarts its
/// query, or goes on to another, would not end.
pub(crate) fn register(control: &Arc<Control>) -> Result<()> {
    INSTALLED.clone()?;
    let mut queries = QUERIES.lock();
    if was_signalled() {
        let refusal = "the query was not started, since a signal has asked the process to stop";
        return Err(Error::new(ErrorKind::Stopped, refusal));
    }
    queries.push(control.clone());
    NO_QUERIES.store(false, SeqCst);
    REGISTERED.notify_one();
    Ok(())
}

pub(crate) fn unregister(control: &Arc<Control>) {
    let mut queries = QUERIES.lock();
    queries.retain(|other| !Arc::ptr_eq(other, control));
    NO_QUERIES.store(queries.is_empty(), SeqCst);
}
