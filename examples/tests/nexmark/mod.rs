//! Compares a query of each kind in the Nexmark example with an answer worked out in plain Rust.
//! `tests/peers/nexmark.py` checks all 24 against DuckDB.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::{Command, Output};

use serde_json::{Value, json};

/// Two files of each stream.
const EVENTS: &str = "52000";

fn nexmark(arguments: &[&str]) -> Output {
    let mut program = Command::new(env!("CARGO_BIN_EXE_nexmark"));
    program.args(arguments).env("PENSTOCK_WORKERS", "3").output().unwrap()
}

fn rows_in(folder: &Path) -> Vec<Value> {
    let files = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let texts = files.filter(|path| path.is_file()).map(|it| std::fs::read_to_string(it).unwrap());
    String::from_iter(texts).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// How often each row is there, once changes are added up.
fn counted(rows: impl IntoIterator<Item = Value>) -> BTreeMap<String, i64> {
    let mut counts = BTreeMap::new();
    for mut row in rows {
        let change = row.as_object_mut().unwrap().remove("_change");
        *counts.entry(row.to_string()).or_default() += change.map_or(1, |it| it.as_i64().unwrap());
    }
    counts.retain(|_, count| *count != 0);
    counts
}

fn int(row: &Value, field: &str) -> i64 {
    row[field].as_i64().unwrap()
}

fn q2(bids: &[Value]) -> Vec<Value> {
    let chosen = bids.iter().filter(|b| int(b, "auction") % 123 == 0);
    chosen.map(|b| json!({"auction": b["auction"], "price": b["price"]})).collect()
}

fn q3(people: &[Value], auctions: &[Value]) -> Vec<Value> {
    let sold = |a: &Value| {
        let p = people.get((int(a, "seller") - 1000) as usize)?;
        (a["category"] == 10 && ["OR", "ID", "CA"].contains(&p["state"].as_str()?)).then(
            || json!({"name": p["name"], "city": p["city"], "state": p["state"], "id": a["id"]}),
        )
    };
    auctions.iter().filter_map(sold).collect()
}

fn q4(auctions: &[Value], bids: &[Value]) -> Vec<Value> {
    let mut best = BTreeMap::<i64, BTreeMap<i64, i64>>::new();
    for b in bids {
        let Some(a) = auctions.get((int(b, "auction") - 1000) as usize) else { continue };
        if (int(a, "date_time")..=int(a, "expires")).contains(&int(b, "date_time")) {
            let price =
                best.entry(int(a, "category")).or_default().entry(int(a, "id")).or_default();
            *price = int(b, "price").max(*price);
        }
    }
    let mean = |prices: &BTreeMap<i64, i64>| prices.values().sum::<i64>() / prices.len() as i64;
    best.iter()
        .map(|(category, prices)| json!({"category": category, "mean": mean(prices)}))
        .collect()
}

fn q5(bids: &[Value]) -> Vec<Value> {
    let mut windows = BTreeMap::<_, BTreeMap<_, i64>>::new();
    for (b, back) in bids.iter().flat_map(|b| (0..5).map(move |back| (b, back))) {
        let counts = windows.entry(int(b, "date_time") / 2000 - back).or_default();
        *counts.entry(int(b, "auction")).or_default() += 1;
    }
    let hottest = windows.values().flat_map(|counts| {
        let most = counts.values().max();
        counts.iter().filter(move |(_, bids)| Some(*bids) == most)
    });
    hottest.map(|(auction, bids)| json!({"auction": auction, "bids": bids})).collect()
}

#[test]
fn a_filter_a_join_a_ranking_and_a_window_give_the_plain_answers() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name).to_str().unwrap().to_owned();
    assert!(nexmark(&["generate", &path("in"), EVENTS, "7"]).status.success());
    let [people, auctions, bids] = ["person", "auction", "bid"].map(|name| {
        let mut rows = rows_in(&folder.path().join("in").join(name));
        rows.sort_by_cached_key(|row| int(row, "date_time"));
        rows
    });
    assert_eq!([people.len(), auctions.len(), bids.len()], [1040, 3120, 47_840]);
    let answers = [q2(&bids), q3(&people, &auctions), q4(&auctions, &bids), q5(&bids)];
    for (query, expected) in ["q2", "q3", "q4", "q5"].into_iter().zip(answers) {
        let run = nexmark(&[query, &path("in"), &path(query), &path(&format!("{query}-state"))]);
        assert!(run.status.success(), "{}", String::from_utf8_lossy(&run.stderr));
        assert!(expected.len() >= 5, "{query} has only {} rows", expected.len());
        assert_eq!(counted(rows_in(path(query).as_ref())), counted(expected), "{query}");
    }
}

#[test]
fn with_no_folders_it_prints_the_rows() {
    let printed = String::from_utf8(nexmark(&["q0", "100"]).stdout).unwrap();
    assert_eq!(printed.lines().filter(|line| line.starts_with(r#"{"auction":"#)).count(), 92);
}

#[test]
fn bad_arguments_get_the_usage() {
    for arguments in [&[][..], &["q24"], &["q1", "many"], &["q1", "1", "2", "3", "4"]] {
        let output = nexmark(arguments);
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && message.contains("usage: nexmark"), "{message}");
    }
}
