//! Many keys under a `state_memory` of 64 MiB, in each kind of state.

use std::collections::HashMap;

use penstock::prelude::*;
use penstock::rules::{CanStream, Emits};
use penstock::shape::Shape;

use crate::case::{Case, Meter, Outcome, peak_mib};
use crate::events::{Event, Tally, event, read_events, write_events};

const fn case(name: &'static str, run: fn(u64, &mut Meter) -> Outcome) -> Case {
    Case { name, size: 200_000, level_memory: true, run }
}

/// A case whose keys are so small that it takes more of them to spill at both sizes.
const fn larger(name: &'static str, run: fn(u64, &mut Meter) -> Outcome) -> Case {
    Case { size: 500_000, ..case(name, run) }
}

pub const CASES: &[Case] = &[
    case("budget_map", |size, meter| process(size, meter, Keep::Map)),
    case("budget_list", |size, meter| process(size, meter, Keep::List)),
    case("budget_value", |size, meter| process(size, meter, Keep::Value)),
    larger("budget_count", count),
    larger("budget_collect", collect_all),
    case("budget_sketches", sketches),
    case("budget_join", join),
    larger("budget_distinct", distinct),
];

type Events = Dataset<Event, Stream<Watermarked>>;

/// Reads `size` rows with ids of their own as one batch, stops, starts again and drains. No window
/// closes and no timer fires before the drain. The query must write `true` that many times.
fn run<S: Shape + CanStream>(
    (size, expected): (u64, u64),
    meter: &mut Meter,
    mode: impl Emits<S> + Copy,
    query: impl Fn(Events) -> Dataset<bool, S>,
) -> Outcome {
    write_events(&meter.path("in"), 100_000, (0..size).map(|id| event(id, id % 1000, id)))?;
    meter.start()?;
    let session = Session::builder().state_memory(64 << 20).max_batch_bytes(u64::MAX).build()?;
    let tally = Tally::default();
    for drains in [false, true] {
        let events = read_events(&session, &meter.path("in"))?.watermark(|e| e.at, days(1));
        let writer = query(events).write_stream().output_mode(mode);
        let writer = writer.sink(tally.sink(|is_right: &bool| *is_right));
        let running = writer.checkpoint_location(meter.path("checkpoint")).start()?;
        running.process_all_available()?;
        if drains { running.drain() } else { running.stop() }?;
    }
    meter.at_most(256.0, "MiB at the peak", peak_mib()?);
    tally.expect(expected)
}

/// Keeps a row's key, and looks for it again when a timer fires.
#[derive(Clone, Copy)]
enum Keep {
    Map,
    List,
    /// In a map of strings in the key's value.
    Value,
}

impl Process for Keep {
    type Key = u64;
    type In = Event;
    type State = HashMap<String, Vec<u64>>;
    type Out = bool;
    type Timers = EventTimers;

    fn on_row(&self, event: Event, cx: &mut Context<Self>) -> Outcome {
        match self {
            Self::Map => cx.map::<u64, u64>("keys").insert(&event.id, &event.key)?,
            Self::List => cx.list::<u64>("keys").push(&event.key)?,
            Self::Value => cx.state().entry("keys".to_owned()).or_default().push(event.key),
        }
        cx.set_timer(event.at + days(1));
        Ok(())
    }

    fn on_timer(&self, _: Timer, cx: &mut Context<Self>) -> Outcome {
        let id = *cx.key();
        let key = match self {
            Self::Map => cx.map::<u64, u64>("keys").get(&id)?,
            Self::List => cx.list::<u64>("keys").items()?.pop(),
            Self::Value => cx.state().get("keys").and_then(|keys| keys.last().copied()),
        };
        cx.emit(key == Some(id % 1000));
        Ok(())
    }
}

fn process(size: u64, meter: &mut Meter, keep: Keep) -> Outcome {
    run((size, size), meter, Append, |events| events.group_by(|e| e.id).process(keep))
}

/// In update mode, which must remember every key until the batch ends.
fn count(size: u64, meter: &mut Meter) -> Outcome {
    run((size, size), meter, Update, |events| {
        stream_query! {
            from e in events;
            window tumbling(1d);
            group by e.id;
            aggregate n = count();
            select n == 1;
        }
    })
}

/// A thousand keys, each with ever more values.
fn collect_all(size: u64, meter: &mut Meter) -> Outcome {
    run((size, 1000), meter, Append, |events| {
        stream_query! {
            from e in events;
            window tumbling(1d);
            group by e.key;
            aggregate texts = collect(format!("{:0200}", e.id)), median = percentile(0.5)(e.key);
            select texts.len() as u64 == size / 1000 && median == key as f64;
        }
    })
}

fn sketches(size: u64, meter: &mut Meter) -> Outcome {
    run((size, size), meter, Append, |events| {
        stream_query! {
            from e in events;
            window tumbling(1d);
            group by e.id;
            aggregate median = approx_percentile(0.5)(e.key), keys = approx_count_distinct(e.key),
                exactly = count_distinct(e.key);
            select median == (id % 1000) as f64 && keys == 1 && exactly == 1;
        }
    })
}

fn join(size: u64, meter: &mut Meter) -> Outcome {
    run((size, size), meter, Append, |events| {
        let texts = events.clone().map(|e| (e.id, format!("{:0100}", e.id)));
        stream_query! {
            from e in events;
            join text in texts on e.id == text.0 within 0s..=1s;
            select text.1.parse() == Ok(e.id);
        }
    })
}

fn distinct(size: u64, meter: &mut Meter) -> Outcome {
    run((size, size), meter, Append, |events| {
        stream_query! {
            from e in events;
            distinct by format!("{:0100}", e.id) within watermark;
            select e.id < size;
        }
    })
}
