//! Joins and windows whose keys hold much, or whose results outnumber their rows.

use penstock::prelude::*;

use crate::case::{Case, Meter, Outcome};
use crate::events::{MIDNIGHT, Tally, event, read_events, write_events};

pub const CASES: &[Case] = &[
    Case { name: "join", size: 100_000, level_memory: false, run: join },
    Case {
        name: "oldest_first",
        size: 100_000,
        level_memory: false,
        run: |size, meter| open_windows(size, meter, |second, _| second),
    },
    Case {
        name: "newest_first",
        size: 100_000,
        level_memory: false,
        run: |size, meter| open_windows(size, meter, |second, size| size - second),
    },
    Case { name: "slide_count", size: 40_000, level_memory: false, run: slide_count },
    Case { name: "slide_min_max", size: 40_000, level_memory: false, run: slide_min_max },
    Case { name: "fan_out_slide", size: 2_000, level_memory: true, run: fan_out_slide },
    Case { name: "fan_out_join", size: 4_000_000, level_memory: true, run: fan_out_join },
];

const FILE_ROWS: usize = 10_000;

/// `size` rows a side over 100 keys, a second apart. Each has one match.
fn join(size: u64, meter: &mut Meter) -> Outcome {
    let (session, tally) = (Session::new()?, Tally::default());
    for (side, later) in [("left", 0), ("right", 100)] {
        let events = (0..size).map(|id| event(id, id % 100, id * 1000 + later));
        write_events(&meter.path(side), FILE_ROWS, events)?;
    }
    meter.start()?;
    let right = read_events(&session, &meter.path("right"))?.watermark(|b| b.at, secs(1));
    let query = stream_query! {
        from a in read_events(&session, &meter.path("left"))?;
        watermark a.at delay 1s;
        join b in right on a.key == b.key within 0s..=500ms;
        select (a.id, b.id);
        into tally.sink(|(a, b): &(u64, u64)| a == b);
        trigger available_now();
        checkpoint meter.path("checkpoint");
    };
    query.start()?.await_termination()?;
    tally.expect(size)
}

/// One file, with `size` windows of one key in the order that `second` gives.
fn open_windows(size: u64, meter: &mut Meter, second: fn(u64, u64) -> u64) -> Outcome {
    let (session, tally) = (Session::new()?, Tally::default());
    let events = (0..size).map(|id| event(id, 0, second(id, size) * 1000));
    write_events(&meter.path("in"), usize::MAX, events)?;
    meter.start()?;
    let query = stream_query! {
        from e in read_events(&session, &meter.path("in"))?;
        watermark e.at delay 1s;
        window tumbling(1s);
        aggregate n = count();
        select n;
        into tally.sink(|n: &i64| *n == 1);
    };
    query.start()?.drain()?;
    tally.expect(size)
}

/// Writes a row for each of `size` seconds, whose id is its second. Gives the first and the last id
/// in a window of half that time, by the window's start.
fn write_seconds(size: u64, meter: &Meter) -> Outcome<impl Fn(Timestamp) -> (u64, u64) + use<>> {
    write_events(&meter.path("in"), FILE_ROWS, (0..size).map(|id| event(id, 0, id * 1000)))?;
    Ok(move |start: Timestamp| {
        let first = (start.as_millis() - MIDNIGHT) / 1000;
        (first.max(0) as u64, ((first + size as i64 / 2) as u64).min(size) - 1)
    })
}

/// A window of half the input slides by a second, so both the results and their overlap grow.
fn slide_count(size: u64, meter: &mut Meter) -> Outcome {
    let (session, tally, ids) = (Session::new()?, Tally::default(), write_seconds(size, meter)?);
    let length = secs(size / 2);
    meter.start()?;
    let query = stream_query! {
        from e in read_events(&session, &meter.path("in"))?;
        watermark e.at delay 1s;
        window sliding(length, every 1s);
        group by e.key;
        aggregate n = count();
        select (window.start, n);
        into tally.sink(move |&(start, n): &(Timestamp, i64)| {
            let (first, last) = ids(start);
            n as u64 == last - first + 1
        });
        checkpoint meter.path("checkpoint");
    };
    query.start()?.drain()?;
    tally.expect(size + size / 2 - 1)
}

/// The same, with aggregates that cannot take a value back.
fn slide_min_max(size: u64, meter: &mut Meter) -> Outcome {
    let (session, tally, ids) = (Session::new()?, Tally::default(), write_seconds(size, meter)?);
    let length = secs(size / 2);
    meter.start()?;
    let query = stream_query! {
        from e in read_events(&session, &meter.path("in"))?;
        watermark e.at delay 1s;
        window sliding(length, every 1s);
        group by e.key;
        aggregate first = min(e.id), last = max(e.id);
        select (window.start, (first, last));
        into tally.sink(move |&(start, found): &(Timestamp, (u64, u64))| found == ids(start));
        checkpoint meter.path("checkpoint");
    };
    query.start()?.drain()?;
    tally.expect(size + size / 2 - 1)
}

/// `size` keys with one row each, which is in 1,440 windows. They all close in one batch.
fn fan_out_slide(size: u64, meter: &mut Meter) -> Outcome {
    let (session, tally) = (Session::new()?, Tally::default());
    write_events(&meter.path("in"), FILE_ROWS, (0..size).map(|id| event(id, id, 0)))?;
    meter.start()?;
    let query = stream_query! {
        from e in read_events(&session, &meter.path("in"))?;
        watermark e.at delay 1s;
        window sliding(1d, every 1min);
        group by e.key;
        aggregate n = count();
        select (key, window.start, n);
        into tally.sink(|(_, _, n): &(u64, Timestamp, i64)| *n == 1);
    };
    query.start()?.drain()?;
    tally.expect(size * 1440)
}

/// About `size` pairs in one batch, from rows that all match each other.
fn fan_out_join(size: u64, meter: &mut Meter) -> Outcome {
    let (session, tally, rows) = (Session::new()?, Tally::default(), size.isqrt());
    write_events(&meter.path("in"), FILE_ROWS, (0..rows).map(|id| event(id, 0, 0)))?;
    meter.start()?;
    let right = read_events(&session, &meter.path("in"))?.watermark(|b| b.at, secs(1));
    let query = stream_query! {
        from a in read_events(&session, &meter.path("in"))?;
        watermark a.at delay 1s;
        join b in right on a.key == b.key within 0s..=1s;
        select (a.id, b.id);
        into tally.sink(move |&(a, b): &(u64, u64)| a < rows && b < rows);
        trigger available_now();
    };
    query.start()?.await_termination()?;
    tally.expect(rows * rows)
}
