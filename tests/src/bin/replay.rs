//! `replay [--workers N] [--restart] FILE...`: runs trace files, and prints a line of JSON for each step.

use std::io::Write;
use std::process::ExitCode;

use penstock::BoxError;
use penstock_tests::replay::{Setup, replay};

const USAGE: &str = "usage: replay [--workers N] [--restart] FILE...";

fn run() -> Result<(), BoxError> {
    let (mut arguments, mut setup, mut paths) =
        (std::env::args().skip(1), Setup::default(), Vec::new());
    while let Some(argument) = arguments.next() {
        match &*argument {
            "--workers" => {
                setup.workers = Some(arguments.next().and_then(|n| n.parse().ok()).ok_or(USAGE)?)
            }
            "--restart" => setup.restart = true,
            flag if flag.starts_with("--") => return Err(USAGE.into()),
            _ => paths.push(argument),
        }
    }
    if paths.is_empty() {
        return Err(USAGE.into());
    }
    for path in paths {
        let run_file = || {
            let file = serde_json::from_slice(&std::fs::read(&path)?)?;
            replay(&file, setup, |outcome| {
                Ok(writeln!(std::io::stdout(), "{}", serde_json::to_string(&outcome)?)?)
            })
        };
        run_file().map_err(|error| format!("{path}: {error}"))?;
    }
    Ok(())
}

fn main() -> ExitCode {
    penstock_tests::exit(run())
}
