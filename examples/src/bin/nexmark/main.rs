//! The 24 queries of the Nexmark benchmark, over the people, auctions and bids of a simulated auction site.
//!
//! This makes 100,000 events, and prints what q5 writes of them:
//!
//! ```sh
//! cargo run --release -p penstock-examples --bin nexmark q5
//! ```

mod calendar;
mod events;
mod generator;
mod joins;
mod rankings;
mod reports;
mod rows;
mod site;
mod windows;

use std::path::Path;
use std::process::ExitCode;

use penstock::prelude::*;

use generator::generate;
use site::{Site, Started};

/// Rows of many strings spend a third of their time in the system's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const USAGE: &str = "usage: nexmark QUERY [EVENTS [SEED]]
       nexmark generate INPUT_DIR [EVENTS [SEED]]
       nexmark QUERY INPUT_DIR OUTPUT_DIR CHECKPOINT_DIR
QUERY is one of q0 to q23";

type Query = fn(&Site) -> Started;

fn query_named(name: &str) -> Result<Query, BoxError> {
    use {joins::*, rankings::*, reports::*, rows::*, windows::*};
    let all: [Query; 24] = [
        q0, q1, q2, q3, q4, q5, q6, q7, q8, q9, q10, q11, q12, q13, q14, q15, q16, q17, q18, q19,
        q20, q21, q22, q23,
    ];
    let number = name.strip_prefix('q').and_then(|number| number.parse::<usize>().ok());
    Ok(*number.and_then(|number| all.get(number)).ok_or(USAGE)?)
}

/// Reads all the input, and then closes every window.
fn run(query: Query, [input, output, checkpoint]: [&Path; 3]) -> Result<(), BoxError> {
    let (input, output, checkpoint) = (input.into(), output.into(), checkpoint.into());
    let site = Site { session: Session::new()?, input, output, checkpoint };
    Ok(query(&site)?.drain()?)
}

fn generate_in(folder: &Path, numbers: &[&str]) -> Result<(), BoxError> {
    let number = |at: usize, default: u32| {
        numbers.get(at).map_or(Ok(default), |text| {
            text.parse().map_err(|_| format!("`{text}` is not a whole number\n{USAGE}"))
        })
    };
    Ok(generate(folder, number(0, 100_000)?.into(), number(1, 0)?.into())?)
}

fn print(query: Query, numbers: &[&str]) -> Result<(), BoxError> {
    let folder = tempfile::tempdir()?;
    let [input, output, checkpoint] = ["in", "out", "checkpoint"].map(|it| folder.path().join(it));
    generate_in(&input, numbers)?;
    run(query, [&input, &output, &checkpoint])?;
    let lines = Session::new()?.read().source(Files::text(output).recursive()).load::<String>()?;
    lines.collect()?.iter().for_each(|line| println!("{line}"));
    Ok(())
}

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let outcome = match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["generate", input, ref numbers @ ..] if numbers.len() <= 2 => {
            generate_in(input.as_ref(), numbers)
        }
        [name, input, output, checkpoint] => {
            query_named(name).and_then(|it| run(it, [input, output, checkpoint].map(Path::new)))
        }
        [name, ref numbers @ ..] if numbers.len() <= 2 => {
            query_named(name).and_then(|query| print(query, numbers))
        }
        _ => Err(USAGE.into()),
    };
    outcome
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
