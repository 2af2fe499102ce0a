//! Penstock against what real Spark accepts and emits.

use std::path::{Path, PathBuf};

use penstock_tests::legality::{Case, parse_cases, refusals};
use penstock_tests::replay::{Setup, replay};
use serde_json::Value;

fn data(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("data").join(name)
}

fn gunzip(path: &Path) -> String {
    std::io::read_to_string(flate2::read::GzDecoder::new(std::fs::File::open(path).unwrap()))
        .unwrap()
}

fn rows(rows: &[Value], ordered: bool) -> Vec<String> {
    let mut rows: Vec<_> = rows.iter().map(Value::to_string).collect();
    if !ordered {
        rows.sort();
    }
    rows
}

fn matches_spark(setup: Setup) {
    let (mut compared, mut wrong) = (0, Vec::new());
    for entry in std::fs::read_dir(data("traces")).unwrap() {
        let text = gunzip(&entry.unwrap().path());
        let recorded: Value = serde_json::from_str(&text).unwrap();
        let ordered = recorded["ordered"] == true;
        let mut steps = recorded["traces"]
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|trace| trace["steps"].as_array().unwrap());
        replay(&serde_json::from_str(&text).unwrap(), setup, |ours| {
            let spark = steps.next().unwrap();
            let expected =
                (rows(spark["output"].as_array().unwrap(), ordered), spark["watermark"].as_i64());
            // We keep slices where Spark keeps windows, and a slide has up to two of them.
            let allowed = spark["state_rows"].as_u64().unwrap()
                * if ours.query.starts_with("sliding_offset") { 2 } else { 1 };
            if (rows(&ours.output, ordered), ours.watermark) != expected
                || ours.state_rows > allowed
            {
                wrong.push(format!("{ours:?}\nSpark: {expected:?}, {allowed} rows in state"));
            }
            compared += 1;
            Ok(())
        })
        .unwrap();
    }
    assert!(
        wrong.is_empty(),
        "{} steps differ:\n{}",
        wrong.len(),
        wrong[..wrong.len().min(5)].join("\n\n")
    );
    assert_eq!(compared, 1022);
}

#[test]
fn traces_on_one_worker() {
    matches_spark(Setup { workers: Some(1), ..Setup::default() });
}

#[test]
fn traces_on_three_workers_through_serialization() {
    matches_spark(Setup { workers: Some(3), serialize: true, restart: false });
}

#[test]
fn traces_on_one_worker_with_restarts() {
    matches_spark(Setup { workers: Some(1), restart: true, serialize: false });
}

#[test]
fn traces_on_three_workers_with_restarts() {
    matches_spark(Setup { workers: Some(3), restart: true, serialize: false });
}

#[test]
fn the_compiler_gives_every_intended_verdict() {
    let text = gunzip(&data("cases.jsonl.gz"));
    let cases = parse_cases(&text).unwrap();
    assert_eq!(cases.len(), 9782);
    let refused =
        |line: &str| serde_json::from_str::<Value>(line).unwrap()["penstock"] == "refuses";
    let verdicts = cases.iter().zip(refusals(&cases).unwrap()).zip(text.lines());
    let wrong: Vec<_> = verdicts
        .filter(|((_, ours), line)| ours.is_some() != refused(line))
        .map(|(case, _)| case)
        .collect();
    assert!(
        wrong.is_empty(),
        "{} verdicts differ, such as {:#?}",
        wrong.len(),
        &wrong[..wrong.len().min(5)]
    );
}

#[test]
fn a_step_that_legality_does_not_know_is_an_error_and_no_refusal() {
    let case = Case {
        id: 7.into(),
        steps: vec!["sample".into()],
        mode: "append".into(),
        trigger: "micro_batch".into(),
    };
    assert_eq!(refusals(&[case]).unwrap_err().to_string(), "case 7: unknown step `sample`");
}
