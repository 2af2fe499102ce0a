//! Standard error, which the progress bars of all the process's queries share with what is printed.

use std::collections::BTreeSet;
use std::sync::OnceLock;

use indicatif::MultiProgress;
use parking_lot::Mutex;
use tracing::subscriber::NoSubscriber;

static BARS: OnceLock<MultiProgress> = OnceLock::new();

pub(crate) fn bars() -> &'static MultiProgress {
    BARS.get_or_init(MultiProgress::new)
}

/// Runs `print` with the bars out of its way. It must not wait for a query.
pub(crate) fn above_bars<T>(print: impl FnOnce() -> T) -> T {
    match BARS.get() {
        Some(bars) => bars.suspend(print),
        None => print(),
    }
}

/// Logs a warning that may mean missing rows, and so must be seen. See [`print_once`].
pub(crate) fn warn_of_loss(cause: &str, message: std::fmt::Arguments<'_>) {
    tracing::warn!("{message}");
    print_once(cause, message);
}

/// In a program that has no `tracing` subscriber, prints the first message of each `cause`.
pub(crate) fn print_once(cause: &str, message: std::fmt::Arguments<'_>) {
    static PRINTED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if tracing::dispatcher::get_default(|subscriber| subscriber.is::<NoSubscriber>())
        && PRINTED.lock().insert(cause.to_owned())
    {
        // A message can quote a row, whose line breaks and escape codes must stay text.
        let line = message.to_string().replace(char::is_control, " ");
        // A test harness captures only the macro's output. It panics if nobody reads standard error.
        let _ = above_bars(|| std::panic::catch_unwind(|| eprintln!("penstock: {line}")));
    }
}
