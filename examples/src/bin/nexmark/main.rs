//! The Nexmark queries, over the people, auctions and bids of a simulated auction site.
//!
//! `nexmark QUERY [EVENTS [SEED]]` prints the rows of one of q1 to q8 and q11, batch by batch:
//!
//! ```sh
//! cargo run --release -p penstock-examples --bin nexmark q5
//! ```

mod events;
mod generator;
mod queries;
mod sales;

use std::process::ExitCode;

use penstock::StreamingQuery;
use penstock::prelude::*;
use penstock::rules::Emits;
use penstock::shape::{OutputFact, StateFact, TimeFact};

use events::Event;
use queries::{auctions, bids, people};

const USAGE: &str = "usage: nexmark QUERY [EVENTS [SEED]], where QUERY is one of q1 to q8, or q11";

/// Starts any stream that `mode` can write.
fn print<Row: Record, Time: TimeFact, State: StateFact, Output: OutputFact>(
    rows: Dataset<Row, Stream<Time, State, Output>>,
    mode: impl Emits<Stream<Time, State, Output>>,
) -> penstock::Result<StreamingQuery> {
    let console = Console::new().num_rows(usize::MAX).truncate(false);
    rows.write_stream().output_mode(mode).sink(console).start()
}

fn start(query: &str, events: Dataset<Event>) -> Result<StreamingQuery, BoxError> {
    let events = &events.watermark(Event::at, generator::DISORDER);
    Ok(match query {
        "q1" => print(queries::q1(bids(events)), Append),
        "q2" => print(queries::q2(bids(events)), Append),
        "q3" => print(queries::q3(people(events), auctions(events)), Append),
        "q4" => print(queries::q4(sales::of(events)), Update),
        "q5" => print(queries::q5(bids(events)), Append),
        "q6" => print(queries::q6(sales::of(events)), Append),
        "q7" => print(queries::q7(bids(events)), Append),
        "q8" => print(queries::q8(people(events), auctions(events)), Append),
        "q11" => print(queries::q11(bids(events)), Append),
        _ => return Err(USAGE.into()),
    }?)
}

fn run(arguments: &[String]) -> Result<(), BoxError> {
    let ([name] | [name, _] | [name, _, _]) = arguments else { return Err(USAGE.into()) };
    let number = |at: usize, default: u64| {
        arguments.get(at).map_or(Ok(default), |text| {
            text.parse().map_err(|_| format!("`{text}` is not a whole number; {USAGE}"))
        })
    };
    let (count, seed) = (number(1, 10_000)?, number(2, 0)?);

    let (session, feed) = (Session::new()?, MemoryStream::new());
    let query = start(name, session.read_stream().source(feed.clone()).load()?)?;
    for batch in generator::events(count, seed).chunks(500) {
        feed.add(batch.iter().cloned());
        query.process_all_available()?;
    }
    Ok(query.drain()?)
}

fn main() -> ExitCode {
    run(&std::env::args().skip(1).collect::<Vec<_>>())
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
