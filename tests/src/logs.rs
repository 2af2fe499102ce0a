//! Hears what a query logs.

use std::fmt::{Debug, Write};
use std::sync::LazyLock;

use tracing::span::{Attributes, Id, Record};
use tracing::{Dispatch, Event, Metadata, Subscriber};

struct Lines<F>(F);

impl<F: Fn(String) + Send + Sync + 'static> Subscriber for Lines<F> {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn event(&self, event: &Event<'_>) {
        let mut line = event.metadata().level().to_string();
        event.record(&mut |field: &tracing::field::Field, value: &dyn Debug| {
            write!(line, " | {field}={value:?}").unwrap();
        });
        self.0(line);
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

/// Calls `start`. Each event of the queries that it starts goes to `hear`, as `LEVEL | field=value | ..`.
pub fn listening<T>(hear: impl Fn(String) + Send + Sync + 'static, start: impl FnOnce() -> T) -> T {
    // While only one subscriber exists, tracing lets a thread that has none disable an event for all.
    static SECOND: LazyLock<Dispatch> = LazyLock::new(|| Dispatch::new(Lines(drop::<String>)));
    LazyLock::force(&SECOND);
    tracing::subscriber::with_default(Lines(hear), start)
}
