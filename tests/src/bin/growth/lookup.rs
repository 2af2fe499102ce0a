//! A stream that is joined with a large table.

use std::thread::sleep;
use std::time::Instant;

use penstock::prelude::*;

use crate::case::{Case, Meter, Outcome, peak_mib};
use crate::events::{Event, event, write_events};

pub const CASES: &[Case] = &[Case { name: "lookup", size: 1_200_000, level_memory: false, run }];

/// Feeds single rows until a refresh shows a new pair. The table has `size` pairs of 16 bytes.
fn run(size: u64, meter: &mut Meter) -> Outcome {
    let folder = meter.path("table");
    write_events(&folder.join("old"), 100_000, (0..size).map(|id| event(id, 2 * id, 0)))?;
    meter.start()?;
    let (session, input, sink) = (Session::new()?, MemoryStream::new(), MemorySink::new());
    let table = session.read().source(Files::json(&folder).recursive()).load::<Event>()?;
    let query = stream_query! {
        from id in session.read_stream().source(input.clone()).load::<u64>()?;
        join e in table.refresh_every(secs(1)) on id == e.id;
        select e.key;
        into sink.clone();
    };
    let query = query.start()?;
    meter.at_most(64.0 + 40.0 * size as f64 / 1048576.0, "MiB at the start", peak_mib()?);

    write_events(&meter.path("new"), 1, [event(size, 2 * size, 0)])?;
    std::fs::rename(meter.path("new"), folder.join("new"))?;
    let (mut longest, mut keys) = (0.0_f64, Vec::new());
    while keys.len() < 2 {
        sleep(millis(100));
        let started = Instant::now();
        input.add([7, size]);
        query.process_all_available()?;
        longest = longest.max(started.elapsed().as_secs_f64());
        keys = sink.take();
        assert!(keys == [14] || keys == [14, 2 * size], "{keys:?}");
    }
    meter.at_most(500.0, "ms for the slowest batch", longest * 1000.0);
    let started = Instant::now();
    query.stop()?;
    meter.at_most(500.0, "ms to stop", started.elapsed().as_secs_f64() * 1000.0);
    Ok(())
}
