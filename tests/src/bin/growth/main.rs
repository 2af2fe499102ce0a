//! Shows that a job's cost grows only as the job does. It needs Linux.
//!
//! `growth [NAME..]` runs each case whose name starts with a `NAME`, or every case, at its size and
//! at ten times that size. It fails if a case gives a wrong result or misses a target.
//!
//! Each run is a process of its own, `growth --one CASE SIZE`, so that it has its own peak memory.

mod budget;
mod case;
mod changes;
mod events;
mod files;
mod lookup;
mod one_more;
mod order;
mod steps;

use std::process::{Command, ExitCode, Stdio};

use penstock::BoxError;

use case::{Case, Cost, Meter, Outcome};

/// The lists of cases.
const CASES: &[&[Case]] = &[
    steps::CASES,
    one_more::CASES,
    budget::CASES,
    lookup::CASES,
    files::CASES,
    changes::CASES,
    order::CASES,
];

/// How many times the CPU time ten times the size may take.
const MAX_CPU_GROWTH: f64 = 15.0;

/// A shorter CPU time counts as this many seconds, since Linux gives it in hundredths.
const LEAST_CPU: f64 = 0.05;

/// Memory is level if it grows by no more than half, and this many MiB for buffers that a small job
/// does not fill.
const BUFFERS_MIB: f64 = 32.0;

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    penstock_tests::exit(match &arguments[..] {
        [flag, name, size] if flag == "--one" => run_one(name, size),
        [flag, folder] if flag == "--restart" => files::restart(folder.as_ref()),
        names => compare_all(names),
    })
}

fn cases() -> impl Iterator<Item = &'static Case> {
    CASES.iter().copied().flatten()
}

/// Runs a case in this process, and prints its cost as JSON.
fn run_one(name: &str, size: &str) -> Outcome {
    let case = cases().find(|case| case.name == name).ok_or("there is no such case")?;
    let mut meter = Meter::new()?;
    (case.run)(size.parse()?, &mut meter)?;
    println!("{}", serde_json::to_string(&meter.finish()?)?);
    Ok(())
}

fn run_apart(case: &Case, size: u64) -> Result<Cost, BoxError> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["--one", case.name, &size.to_string()]).stderr(Stdio::inherit());
    let output = command.output()?;
    if !output.status.success() {
        return Err(format!("it failed at size {size}").into());
    }
    Ok(serde_json::from_slice(&output.stdout)?)
}

/// Prints a case's row of the table, and gives the targets that it has missed.
fn compare(case: &Case) -> Result<Vec<String>, BoxError> {
    let (small, large) = (run_apart(case, case.size)?, run_apart(case, 10 * case.size)?);
    let growth = large.cpu / small.cpu.max(LEAST_CPU);
    let figures: Vec<_> = large.figures.iter().map(ToString::to_string).collect();
    println!(
        "| `{}` | {} | {:.2}, {:.2} | {growth:.1} | {:.0}, {:.0} | {} |",
        case.name,
        10 * case.size,
        small.cpu,
        large.cpu,
        small.peak_mib,
        large.peak_mib,
        figures.join("; "),
    );
    let over = small.figures.iter().chain(&large.figures).filter(|figure| figure.is_over());
    let mut missed: Vec<_> =
        over.map(|figure| format!("{figure} is over {}", figure.limit)).collect();
    if growth > MAX_CPU_GROWTH {
        missed.push(format!("the CPU time grows {growth:.1} times"));
    }
    if case.level_memory && large.peak_mib > 1.5 * small.peak_mib + BUFFERS_MIB {
        missed.push("the memory is not level".to_owned());
    }
    Ok(missed)
}

fn compare_all(names: &[String]) -> Outcome {
    if let Some(name) = names.iter().find(|name| !cases().any(|case| case.name.starts_with(*name)))
    {
        let all: Vec<_> = cases().map(|case| case.name).collect();
        return Err(format!("no case starts with `{name}`. They are {}", all.join(", ")).into());
    }
    println!("| Case | Size | CPU s at a tenth, and in full | Ratio | Peak MiB | In full |");
    println!("| --- | ---: | ---: | ---: | ---: | --- |");
    let is_wanted =
        |case: &&Case| names.is_empty() || names.iter().any(|name| case.name.starts_with(name));
    let mut missed = Vec::new();
    for case in cases().filter(is_wanted) {
        let own = compare(case).unwrap_or_else(|error| vec![error.to_string()]);
        missed.extend(own.iter().map(|miss| format!("\n  {}: {miss}", case.name)));
    }
    if missed.is_empty() { Ok(()) } else { Err(format!("missed:{}", missed.concat()).into()) }
}
