//! Steps that take rows in order of time, on one key whose frame or versions grow with the input.

use penstock::prelude::*;

use crate::case::{Case, Meter, Outcome};
use crate::events::{Tally, event, read_events, write_events};

pub const CASES: &[Case] = &[
    Case { name: "over_merged", size: 200_000, level_memory: false, run: over_merged },
    Case { name: "over_values", size: 50_000, level_memory: false, run: over_values },
    Case { name: "as_of", size: 200_000, level_memory: true, run: as_of },
    Case { name: "as_of_ended", size: 100_000, level_memory: false, run: as_of_ended },
];

/// Writes a row for each of `size` seconds, whose id is its second.
fn write_seconds(size: u64, meter: &Meter) -> Outcome {
    write_events(&meter.path("in"), 10_000, (0..size).map(|id| event(id, 0, id * 1000)))
}

/// The frame is a quarter of the input.
fn over_merged(size: u64, meter: &mut Meter) -> Outcome {
    let (session, tally, length) = (Session::new()?, Tally::default(), size / 4);
    write_seconds(size, meter)?;
    meter.start()?;
    let query = stream_query! {
        from e in read_events(&session, &meter.path("in"))?;
        watermark e.at delay 1s;
        window preceding(secs(length));
        over n = count(), least = min(e.id);
        select (e.id, n, least);
        into tally.sink(move |&(id, n, least): &(u64, i64, u64)| {
            least == id.saturating_sub(length) && n as u64 == id - least + 1
        });
        checkpoint meter.path("checkpoint");
    };
    query.start()?.drain()?;
    tally.expect(size)
}

/// The same, with the columns that keep each value.
fn over_values(size: u64, meter: &mut Meter) -> Outcome {
    let (session, tally, length) = (Session::new()?, Tally::default(), size / 4);
    write_seconds(size, meter)?;
    meter.start()?;
    let query = stream_query! {
        from e in read_events(&session, &meter.path("in"))?;
        watermark e.at delay 1s;
        window preceding(length rows);
        over ids = count_distinct(e.id), middle = percentile(0.5)(e.id), oldest = lag(length)(e.id);
        select (e.id, ids, middle, oldest);
        into tally.sink(move |&(id, ids, middle, oldest): &(u64, i64, f64, Option<u64>)| {
            let least = id.saturating_sub(length);
            (ids as u64, middle, oldest) == (id - least + 1, (least + id) as f64 / 2.0, id.checked_sub(length))
        });
        checkpoint meter.path("checkpoint");
    };
    query.start()?.drain()?;
    tally.expect(size)
}

/// Each row is a version of one key of a changing table, and is joined with itself.
fn as_of(size: u64, meter: &mut Meter) -> Outcome {
    let session = Session::builder().max_batch_bytes(4 << 20).build()?;
    let tally = Tally::default();
    write_seconds(size, meter)?;
    meter.start()?;
    let events = read_events(&session, &meter.path("in"))?.watermark(|e| e.at, secs(1));
    let table = stream_query! { from v in events.clone(); latest by v.key; };
    let query = stream_query! {
        from e in events;
        join v in table on e.key == v.key as of;
        select (e.id, v.id);
        into tally.sink(|(id, version): &(u64, u64)| id == version);
        checkpoint meter.path("checkpoint");
    };
    query.start()?.drain()?;
    tally.expect(size)
}

/// The first row of a changing table stays, while a second one of its key comes and goes.
fn as_of_ended(size: u64, meter: &mut Meter) -> Outcome {
    let (session, tally) = (Session::new()?, Tally::default());
    write_seconds(size, meter)?;
    meter.start()?;
    let events = read_events(&session, &meter.path("in"))?.watermark(|e| e.at, secs(1));
    let table = stream_query! { from v in events.clone(); latest by v.id.min(1) delete if v.id > 0 && v.id % 2 == 0; };
    let query = stream_query! {
        from e in events;
        join v in table on e.key == v.key as of;
        select (e.id, v.id);
        into tally.sink(|&(id, version): &(u64, u64)| version == id % 2 * id);
        checkpoint meter.path("checkpoint");
    };
    query.start()?.drain()?;
    tally.expect(size)
}
