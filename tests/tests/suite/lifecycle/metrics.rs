//! What the application's recorder is told. The names and labels here are those of dashboards.

use std::collections::BTreeMap;

use penstock::prelude::*;
use penstock::testing::ManualClock;
use penstock_tests::recorder;

use super::rig::*;

/// The values of a query's series, each under its name and its other labels.
fn values(query: &str) -> BTreeMap<String, f64> {
    let written = |((name, labels), value): (recorder::Series, f64)| {
        let labels = labels[1..].iter().map(|(key, value)| format!(" {key}={value}"));
        (name + &labels.collect::<String>(), value)
    };
    recorder::recorded(query).into_iter().map(written).collect()
}

#[test]
fn every_row_is_counted_by_step_and_outcome() {
    recorder::watch("measured");
    let clock = ManualClock::new(Timestamp::from_secs(1000));
    let session = Session::builder().workers(2).clock(clock).build().unwrap();
    let input = MemoryStream::new();
    let writer = stream_query! {
        from text in read::<String>(&session, input.clone());
        let second = text.parse::<i64>()?;
        where second >= 0;
        watermark Timestamp::from_secs(second) delay 5s;
        distinct by second within watermark;
        name "once";
        window tumbling(1min);
        aggregate n = count();
        name "minutes";
        select n;
        into MemorySink::new();
    };
    let query = writer.skip_bad_rows().query_name("measured").start().unwrap();
    for batch in ["10 10 10 20 -1 -2 -3 x 130", "1 2 3 4 9000"] {
        input.add(batch.split(' ').map(str::to_owned));
        query.process_all_available().unwrap();
    }

    let (values, batches) = (values("measured"), query.recent_progress());
    let outcome = |outcome: &str| -> f64 {
        let ending = format!(" outcome={outcome}");
        values.iter().filter(|(name, _)| name.ends_with(&ending)).map(|(_, rows)| rows).sum()
    };
    assert_eq!(["rejected", "duplicate", "filtered", "late"].map(outcome), [1.0, 2.0, 3.0, 4.0]);
    let memory = batches.last().unwrap().state_operators[1].memory_used_bytes;
    let seconds = |phase| batches.iter().map(|batch| batch.duration_ms[phase] as f64 / 1e3).sum();
    for (name, expected) in [
        ("query_active", 1.0),
        ("query_failures_total", 0.0),
        ("batches_total", batches.len() as f64),
        ("last_batch_timestamp_seconds", 1000.0),
        ("batch_duration_seconds_count", batches.len() as f64),
        ("batch_duration_seconds_sum", seconds("triggerExecution")),
        ("batch_phase_duration_seconds_sum phase=plan", seconds("latestOffset")),
        ("batch_phase_duration_seconds_sum phase=run", seconds("addBatch")),
        ("batch_phase_duration_seconds_sum phase=commit", seconds("commitOffsets")),
        ("batch_phase_duration_seconds_sum phase=publish", seconds("publish")),
        ("source_rows_total source=source-0", 14.0),
        ("step_input_rows_total step=minutes", 4.0),
        ("step_rows_total step=once outcome=duplicate", 2.0),
        ("step_rows_total step=minutes outcome=emitted", 1.0),
        ("step_future_rows_total step=watermark-0", 1.0),
        ("sink_rows_total sink=sink-0", 1.0),
        ("state_rows step=minutes", 2.0),
        ("state_bytes step=minutes location=memory", memory as f64),
        ("state_bytes step=minutes location=disk", 0.0),
        ("watermark_timestamp_seconds", 125.0),
        ("watermark_lag_seconds", 875.0),
    ] {
        assert_eq!(values.get(&format!("penstock_{name}")), Some(&expected), "{name}: {values:#?}");
    }

    // The watermark of a drain is the end of time, which is no reading.
    query.drain().unwrap();
    let values = self::values("measured");
    assert_eq!(values["penstock_watermark_timestamp_seconds"], 125.0);
    assert_eq!(values["penstock_query_active"], 0.0);
}

#[test]
fn counters_go_on_over_a_failure_and_a_restart() {
    recorder::watch("restarted");
    let (session, folder) = (session(1), tempfile::tempdir().unwrap());
    let (input, checkpoint) = (folder.path().join("in"), folder.path().join("checkpoint"));
    std::fs::create_dir(&input).unwrap();
    for (name, text) in [("a", "one\n"), ("b", "two\nthree\n")] {
        std::fs::write(input.join(name), text).unwrap();
    }
    let run = |refused: &'static str| {
        let lines = read::<String>(&session, Files::text(&input).max_files_per_trigger(1));
        let sink = foreach(move |line| if line == refused { Err("no".into()) } else { Ok(()) });
        let writer = lines.write_stream().sink(sink).trigger(Trigger::available_now());
        let query = writer.query_name("restarted").checkpoint_location(&checkpoint).start();
        let (succeeded, values) = (query.unwrap().await_termination().is_ok(), values("restarted"));
        let names = [
            "source_rows_total source=source-0",
            "source_lag source=source-0",
            "query_failures_total",
        ];
        (succeeded, names.map(|name| values[&format!("penstock_{name}")]))
    };
    assert_eq!(run("two"), (false, [1.0, 10.0, 1.0]));
    assert_eq!(run(""), (true, [3.0, 0.0, 1.0]));
}

#[test]
fn the_manual_lists_exactly_the_metrics_that_are_described() {
    recorder::watch("described");
    let session = session(1);
    numbers(&session).1.write_stream().format("noop").query_name("described").start().unwrap();
    let rows = include_str!("../../../../docs/monitoring.md").lines();
    let listed = rows.filter(|row| row.starts_with("| `penstock_"));
    let listed = listed.map(|row| row.split('`').nth(1).unwrap().to_owned());
    assert_eq!(sorted(listed.collect()), recorder::described().into_keys().collect::<Vec<_>>());
}
