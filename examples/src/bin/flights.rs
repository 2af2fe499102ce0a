//! Departure delays for each day, airport and airline.
//!
//! With no arguments it prints the worst days of the two months in `examples/data`. With
//! `INPUT_DIR OUTPUT_DIR CHECKPOINT_DIR` it writes CSV files, and carries on where it left off
//! when it is run again, also after Ctrl-C.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use penstock::prelude::*;
use penstock::shape::ClosingWindows;

#[derive(Clone, Serialize, Deserialize, Record)]
struct Flight {
    time_hour: Timestamp,
    origin: Text,
    carrier: Text,
    // With a function of its own, serde insists on the column. Otherwise a file without it would
    // read as flights that never left.
    #[serde(deserialize_with = "Option::deserialize")]
    dep_delay: Option<i64>,
}

#[derive(Clone, Serialize, Deserialize, Record)]
struct Airline {
    carrier: Text,
    name: Text,
}

#[derive(Clone, Serialize, Deserialize, Record)]
struct DailyDelay {
    window_start: Timestamp,
    origin: Text,
    airline: Text,
    flights: i64,
    total_delay: i64,
    max_delay: i64,
}

type Daily = Dataset<DailyDelay, Stream<Watermarked, Bounded, ClosingWindows>>;

fn daily_delays(session: &Session, input: &Path) -> penstock::Result<Daily> {
    let months = Files::csv(input).glob("flights-*.{csv,csv.gz}").max_files_per_trigger(1);
    let flights = session.read_stream().source(months).load::<Flight>()?;
    let airlines =
        session.read().source(Files::csv(input.join("airlines.csv"))).load::<Airline>()?;
    Ok(stream_query! {
        from f in flights;
        watermark f.time_hour delay 1d;
        where let Some(delay) = f.dep_delay;
        join a in airlines on f.carrier == a.carrier;
        window tumbling(1d);
        group by origin = f.origin, airline = a.name;
        aggregate flights = count(), total_delay = sum(delay), max_delay = max(delay);
        select DailyDelay { window_start: window.start, origin, airline, flights, total_delay, max_delay };
    })
}

fn write_files(
    session: &Session,
    input: &Path,
    output: &Path,
    checkpoint: &Path,
) -> penstock::Result<()> {
    session.streams().add_listener(|event| {
        if let penstock::monitor::QueryEvent::Progress(batch) = event {
            let late: u64 = batch.steps.iter().map(|step| step.late).sum();
            let (read, written) = (batch.num_input_rows, batch.sink.num_output_rows);
            eprintln!(
                "batch {}: {read} flights read, {late} too late, {written} rows written",
                batch.batch_id
            );
        }
    });
    daily_delays(session, input)?
        .write_stream()
        .query_name("flights")
        .sink(Files::csv(output))
        .checkpoint_location(checkpoint)
        .trigger(Trigger::available_now())
        .start()?
        .await_termination()
}

fn print_worst_days(session: &Session) -> penstock::Result<()> {
    let daily = daily_delays(session, &Path::new(env!("CARGO_MANIFEST_DIR")).join("data"))?;
    println!(
        "The five worst days of an airline at a New York airport in each month, by minutes of delay:\n"
    );
    stream_query! {
        from day in daily;
        window calendar(Month, "UTC");
        top 5 by day.total_delay desc;
        select day;
        into Console::new();
        trigger available_now().then_drain();
    }
    .start()?
    .await_termination()
}

fn run() -> penstock::Result<ExitCode> {
    let session = Session::builder().progress_bar(true).stop_on_signal(true).build()?;
    match &std::env::args_os().skip(1).map(PathBuf::from).collect::<Vec<_>>()[..] {
        [] => print_worst_days(&session)?,
        [input, output, checkpoint] => write_files(&session, input, output, checkpoint)?,
        _ => {
            eprintln!("usage: flights [INPUT_DIR OUTPUT_DIR CHECKPOINT_DIR]");
            return Ok(ExitCode::from(2));
        }
    }
    if session.was_signalled() {
        eprintln!("interrupted, so some flights may not have been read");
        return Ok(ExitCode::FAILURE);
    }
    Ok(ExitCode::SUCCESS)
}

fn main() -> ExitCode {
    run().inspect_err(|error| eprintln!("error: {error}")).unwrap_or(ExitCode::FAILURE)
}
