//! `latency [WARM_UP_SECONDS SECONDS [MODE]]`: sends 10,000 rows a second through each execution,
//! and prints how long after it was due a row reached an immediate sink.
//!
//! Each mode runs in a process of its own, so that the time to the first row counts from a launch.

use std::process::{Command, ExitCode};
use std::sync::{Arc, Mutex, mpsc};

use penstock::connectors::{Rate, RateRow};
use penstock::prelude::*;

const RATE: u64 = 10_000;
const MODES: [&str; 4] = ["micro_batch", "continuous", "real_time", "real_time_keyed"];
const LAUNCHED: &str = "PENSTOCK_LATENCY_LAUNCHED";

fn measure(mode: &str, warm_up: u64, seconds: u64) -> Result<(), BoxError> {
    let launched = std::env::var(LAUNCHED).map_or(Ok(Timestamp::now()), |time| time.parse())?;
    let (skip, total) = ((warm_up * RATE) as i64, ((warm_up + seconds) * RATE) as i64);
    let seen = Arc::new(Mutex::new((None, Vec::with_capacity((seconds * RATE) as usize))));
    let ((finish, finished), shared) = (mpsc::channel(), seen.clone());
    let sink = foreach(move |(row, _): (RateRow, i64)| {
        let (now, (first, delays)) =
            (Timestamp::now(), &mut *shared.lock().map_err(|_| "a worker panicked")?);
        first.get_or_insert(now);
        if (skip..total).contains(&row.value) {
            delays.push(now.since(row.timestamp));
        }
        // The second more lets the slowest of the measured rows arrive.
        if row.value >= total + RATE as i64 {
            finish.send(()).ok();
        }
        Ok(())
    });

    let (session, checkpoint) = (Session::new()?, tempfile::tempdir()?);
    let rows = session.read_stream().source(Rate::per_second(RATE)).load::<RateRow>()?;
    let writer = rows
        .clone()
        .map(|row| (row, row.value * 908 / 1000))
        .write_stream()
        .checkpoint_location(&checkpoint);
    let query = match mode {
        "micro_batch" => writer.sink(sink).start()?,
        "continuous" => writer.sink(sink).trigger(Trigger::continuous(secs(1))).start()?,
        "real_time" => writer.sink(sink).trigger(Trigger::real_time(secs(1))).start()?,
        // With a thousand keys, no two rows of a tick share an update, unless the tick takes 100 ms.
        "real_time_keyed" => stream_query! {
            from row in rows;
            group by key = row.value % 1000;
            aggregate n = count(), newest = last(AsKey(row));
            select (newest.0, n);
            into sink;
            mode Update;
            trigger real_time(1s);
            checkpoint &checkpoint;
        }
        .start()?,
        _ => {
            return Err(format!("unknown mode `{mode}`: the modes are {}", MODES.join(", ")).into());
        }
    };
    // The sender goes with the query, so a failure ends this wait too.
    let _ = finished.recv();
    query.stop()?;

    let (first, delays) = &mut *seen.lock().map_err(|_| "a worker panicked")?;
    delays.sort_unstable();
    let ms = |time: std::time::Duration| time.as_micros() as f64 / 1000.0;
    let quantile = |share: f64| {
        delays
            .get((delays.len() as f64 * share) as usize)
            .copied()
            .map(ms)
            .ok_or("no row was measured")
    };
    let first_row = first.map(|first| ms(first.since(launched)));
    println!(
        r#"{{"mode": "{mode}", "p50_ms": {}, "p99_ms": {}, "first_row_ms": {}}}"#,
        quantile(0.5)?,
        quantile(0.99)?,
        first_row.unwrap_or(0.0)
    );
    Ok(())
}

fn run() -> Result<(), BoxError> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let (warm_up, seconds) = match &arguments[..] {
        [] => ("30", "20"),
        [warm_up, seconds] => (&**warm_up, &**seconds),
        [warm_up, seconds, mode] => return measure(mode, warm_up.parse()?, seconds.parse()?),
        _ => return Err("usage: latency [WARM_UP_SECONDS SECONDS [MODE]]".into()),
    };
    for mode in MODES {
        let mut child = Command::new(std::env::current_exe()?);
        if !child
            .args([warm_up, seconds, mode])
            .env(LAUNCHED, Timestamp::now().to_string())
            .status()?
            .success()
        {
            return Err(format!("the mode `{mode}` failed").into());
        }
    }
    Ok(())
}

fn main() -> ExitCode {
    penstock_tests::exit(run())
}
