//! `legality FILE`: has the compiler check each case of a JSON Lines file, and prints its verdict.

use std::io::Write;
use std::process::ExitCode;

use penstock::BoxError;
use penstock_tests::legality::{parse_cases, refusals};

fn run() -> Result<(), BoxError> {
    let [path] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err("usage: legality FILE".into());
    };
    let text = std::fs::read_to_string(path).map_err(|error| format!("{path}: {error}"))?;
    let cases = parse_cases(&text).map_err(|error| format!("{path}: {error}"))?;
    let mut out = std::io::stdout().lock();
    for (case, refusal) in cases.iter().zip(refusals(&cases)?) {
        let verdict = if refusal.is_some() { "refuses" } else { "accepts" };
        writeln!(out, "{}", serde_json::json!({"id": case.id, "verdict": verdict}))?;
    }
    Ok(())
}

fn main() -> ExitCode {
    penstock_tests::exit(run())
}
