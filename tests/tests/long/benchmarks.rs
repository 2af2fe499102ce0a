//! The benchmark programs give right answers. Their speed is measured by `tests/peers`.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

const END: i64 = 4_102_444_800_000;

fn write(folder: &Path, file: usize, rows: impl IntoIterator<Item = Value>) {
    fs::create_dir_all(folder).unwrap();
    let lines: String = rows.into_iter().map(|row| format!("{row}\n")).collect();
    fs::write(folder.join(format!("part-{file:05}.json")), lines).unwrap();
}

/// Event `n` is at second `n`, and the last is the one that closes every window.
fn write_input(root: &Path, file: usize, events: impl Iterator<Item = i64> + Clone) {
    let time = |n: i64| if n == 60 { END } else { n * 1000 };
    let each = |stream: &str, row: &dyn Fn(i64) -> Value| {
        write(&root.join(stream), file, events.clone().map(row))
    };
    each(
        "bids",
        &|n| json!({"auction": n / 20 * 10, "bidder": n / 25, "price": 1001, "channel": "", "url": "u", "date_time": time(n)}),
    );
    each(
        "payments",
        &|n| json!({"id": format!("p{}", n / 2), "account": 1, "amount": n, "event_time": time(n)}),
    );
    each(
        "auctions",
        &|n| json!({"id": n / 2, "item_name": "x", "seller": 7, "category": if n % 20 == 0 { 10 } else { 11 }, "initial_bid": 1, "date_time": time(n), "expires": END}),
    );
    each("ad_events", &|n| {
        let kind = if n % 2 == 0 { "view" } else { "click" };
        json!({"user_id": "", "page_id": "", "ad_id": "ad", "ad_type": "", "event_type": kind, "event_time": time(n), "ip_address": ""})
    });
    write(&root.join("campaigns"), 0, [json!({"ad_id": "ad", "campaign_id": "c"})]);
}

#[test]
fn every_workload_carries_on_from_its_checkpoint() {
    // For each workload: a column, the number of rows, and that column's sum.
    let workloads = [
        ("ysb", "views", 6, 30),
        ("etl", "price_eur", 61, 61 * 908),
        ("hot_items", "bids", 3 * 14, 60 * 5),
        ("sessions", "bids", 3, 60),
        ("join", "seller", 3 * 11 + 1, (3 * 11 + 1) * 7),
        ("dedup", "amount", 31, (0..=60).step_by(2).sum()),
        ("category_best", "total", 2, 7 * 1001),
        ("top_bids", "rank", 10, 3 * 6 + 1),
        ("tiers", "accounts", 1, 1),
        ("standing_bids", "bidders", 1, 2 + 2 + 1),
        // A bidder's first ten bids have 1 to 10 in their frames, and the next fifteen 11 each.
        ("rolling", "bids", 60, 3 * 55 + 2 * 15 * 11),
        // Bidder 0 gets the auctions of seconds 0 and 20, and bidder 1 those of 25 to 49 but for 40.
        (
            "as_of",
            "newest",
            50,
            5 * 10 + (25..50).map(|n| if n == 40 { 19 } else { n / 2 }).sum::<i64>(),
        ),
        ("calls", "score", 61, 61 * (1001 % 97)),
    ];
    let root = tempfile::tempdir().unwrap();
    for (file, events, workers) in [(0, 0..27, "1"), (1, 27..61, "3")] {
        write_input(&root.path().join("in"), file, events);
        for (workload, ..) in workloads {
            let folders =
                ["in".to_owned(), format!("{workload}-out"), format!("{workload}-checkpoint")]
                    .map(|name| root.path().join(name));
            let mut bench = Command::new(env!("CARGO_BIN_EXE_bench"));
            assert!(
                bench
                    .arg(workload)
                    .args(folders)
                    .env("PENSTOCK_WORKERS", workers)
                    .status()
                    .unwrap()
                    .success()
            );
        }
    }
    for (workload, column, rows, sum) in workloads {
        let files = fs::read_dir(root.path().join(format!("{workload}-out")))
            .unwrap()
            .map(|entry| entry.unwrap().path());
        let text: String = files
            .filter(|path| path.is_file())
            .map(|path| fs::read_to_string(path).unwrap())
            .collect();
        let totals = text.lines().fold((0, 0), |(rows, sum), line| {
            let row = serde_json::from_str::<Value>(line).unwrap();
            let sign = row["_change"].as_i64().unwrap_or(1);
            (rows + sign, sum + sign * row[column].as_i64().unwrap())
        });
        assert_eq!(totals, (rows, sum), "{workload}");
    }
}

#[test]
fn latency_reports_each_mode() {
    let output = Command::new(env!("CARGO_BIN_EXE_latency")).args(["0", "1"]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let lines =
        serde_json::Deserializer::from_slice(&output.stdout).into_iter::<BTreeMap<String, Value>>();
    let lines: Vec<_> = lines.map(Result::unwrap).collect();
    let modes: Vec<_> = lines.iter().map(|line| line["mode"].as_str().unwrap()).collect();
    assert_eq!(modes, ["micro_batch", "continuous", "real_time", "real_time_keyed"]);
    for line in &lines {
        assert!(
            line["p50_ms"].as_f64().unwrap() <= line["p99_ms"].as_f64().unwrap()
                && line["first_row_ms"].as_f64().unwrap() > 0.0
        );
    }
}

#[test]
fn the_state_benchmarks_run() {
    for (arguments, figure) in
        [(["spill", "20000"], "/speed_ratio"), (["age", "200"], "/bytes/ratio")]
    {
        let output = Command::new(env!("CARGO_BIN_EXE_state")).args(arguments).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let line: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert!(line.pointer(figure).and_then(Value::as_f64) > Some(0.0), "{line}");
    }
}
