//! What one more row costs, in a batch of its own, once the state is large.

use std::sync::{Arc, Mutex};

use penstock::StreamingQuery;
use penstock::prelude::*;

use crate::case::{Case, Meter, Outcome, cpu_seconds, written_kib};
use crate::events::{Event, Tally, event};

const fn case(name: &'static str, run: fn(u64, &mut Meter) -> Outcome) -> Case {
    Case { name, size: 100_000, level_memory: false, run }
}

pub const CASES: &[Case] = &[
    case("big_key_map", |size, meter| process(size, meter, Keep::Map)),
    case("big_key_list", |size, meter| process(size, meter, Keep::List)),
    case("big_key_timer", |size, meter| process(size, meter, Keep::Timers)),
    case("big_key_collect", collect_all),
    case("big_key_percentile", median),
    case("big_key_count_distinct", distinct),
    case("complete", top_ten),
];

/// How many batches of one row are measured.
const BATCHES: u64 = 100;

/// A stream that is fed by hand.
struct Feed {
    session: Session,
    input: MemoryStream<Event>,
}

impl Feed {
    fn new() -> Outcome<Self> {
        Ok(Self { session: Session::new()?, input: MemoryStream::new() })
    }

    fn rows(&self) -> Outcome<Dataset<Event>> {
        Ok(self.session.read_stream().source(self.input.clone()).load()?)
    }

    /// Adds `size` rows, and then measures batches of one. Their ids count from 0.
    fn run(
        &self,
        query: &StreamingQuery,
        size: u64,
        meter: &mut Meter,
        row: impl Fn(u64) -> Event,
    ) -> Outcome {
        self.input.add((0..size).map(&row));
        query.process_all_available()?;
        let (cpu, written) = (cpu_seconds()?, written_kib()?);
        for id in size..size + BATCHES {
            self.input.add([row(id)]);
            query.process_all_available()?;
        }
        meter.at_most(5.0, "ms a row", (cpu_seconds()? - cpu) * 1000.0 / BATCHES as f64);
        meter.at_most(24.0, "KiB written", (written_kib()? - written) / BATCHES as f64);
        Ok(())
    }

    /// The same for rows of one key, a millisecond apart. It then drains the query.
    fn run_one_key(&self, query: StreamingQuery, size: u64, meter: &mut Meter) -> Outcome {
        self.run(&query, size, meter, |id| event(id, 0, id))?;
        Ok(query.drain()?)
    }
}

/// Keeps an item for each row, and at the end emits a row for each item.
enum Keep {
    Map,
    List,
    Timers,
}

impl Process for Keep {
    type Key = u64;
    type In = Event;
    type State = ();
    type Out = ();
    type Timers = EventTimers;

    fn on_row(&self, event: Event, cx: &mut Context<Self>) -> Outcome {
        match self {
            Self::Map => cx.map::<u64, u64>("items").insert(&event.id, &event.id)?,
            Self::List => cx.list::<u64>("items").push(&event.id)?,
            Self::Timers => {}
        }
        if event.id == 0 || matches!(self, Self::Timers) {
            cx.set_timer(event.at + days(1));
        }
        Ok(())
    }

    fn on_timer(&self, _: Timer, cx: &mut Context<Self>) -> Outcome {
        let items = match self {
            Self::Map => cx.map::<u64, u64>("items").len(),
            Self::List => cx.list::<u64>("items").len(),
            Self::Timers => 1,
        };
        (0..items).for_each(|_| cx.emit(()));
        Ok(())
    }
}

fn process(size: u64, meter: &mut Meter, keep: Keep) -> Outcome {
    let (feed, tally) = (Feed::new()?, Tally::default());
    let query = stream_query! {
        from e in feed.rows()?;
        watermark e.at delay 1s;
        group by e.key;
        process item = keep;
        into tally.sink(|(): &()| true);
        checkpoint meter.path("checkpoint");
    };
    feed.run_one_key(query.start()?, size, meter)?;
    tally.expect(size + BATCHES)
}

fn collect_all(size: u64, meter: &mut Meter) -> Outcome {
    let (feed, tally) = (Feed::new()?, Tally::default());
    let query = stream_query! {
        from e in feed.rows()?;
        watermark e.at delay 1s;
        window tumbling(1d);
        group by e.key;
        aggregate ids = collect(e.id);
        select ids.into_iter().eq(0..size + BATCHES);
        into tally.sink(|is_right: &bool| *is_right);
        checkpoint meter.path("checkpoint");
    };
    feed.run_one_key(query.start()?, size, meter)?;
    tally.expect(1)
}

fn median(size: u64, meter: &mut Meter) -> Outcome {
    let (feed, tally) = (Feed::new()?, Tally::default());
    let query = stream_query! {
        from e in feed.rows()?;
        watermark e.at delay 1s;
        window tumbling(1d);
        group by e.key;
        aggregate median = percentile(0.5)(e.id);
        select median;
        into tally.sink(move |median: &f64| *median == (size + BATCHES - 1) as f64 / 2.0);
        checkpoint meter.path("checkpoint");
    };
    feed.run_one_key(query.start()?, size, meter)?;
    tally.expect(1)
}

fn distinct(size: u64, meter: &mut Meter) -> Outcome {
    let (feed, tally) = (Feed::new()?, Tally::default());
    let query = stream_query! {
        from e in feed.rows()?;
        watermark e.at delay 1s;
        window tumbling(1d);
        group by e.key;
        aggregate ids = count_distinct(e.id);
        select ids;
        into tally.sink(move |ids: &i64| *ids as u64 == size + BATCHES);
        checkpoint meter.path("checkpoint");
    };
    feed.run_one_key(query.start()?, size, meter)?;
    tally.expect(1)
}

/// The ten greatest of `size` totals. Each further row takes the greatest down to the least.
fn top_ten(size: u64, meter: &mut Meter) -> Outcome {
    let (feed, last) = (Feed::new()?, Arc::new(Mutex::new(Vec::new())));
    let written = last.clone();
    let query = stream_query! {
        from e in feed.rows()?;
        group by e.key;
        aggregate total = sum(if e.id < size { e.key as i64 } else { -(size as i64) });
        order by total desc;
        limit 10;
        select key;
        into foreach_batch(move |keys: Vec<u64>, _| {
            *written.lock().unwrap() = keys;
            Ok(())
        });
        mode Complete;
        checkpoint meter.path("checkpoint");
    };
    let query = query.start()?;
    feed.run(&query, size, meter, |id| event(id, id.min(2 * size - 1 - id), 0))?;
    query.stop()?;
    let expected: Vec<_> = (0..size - BATCHES).rev().take(10).collect();
    assert_eq!(*last.lock().unwrap(), expected);
    Ok(())
}
