//! Times the Delta sink's commits as its log grows, and its rows beside those of Parquet files.
//!
//! `delta_bench [COMMITS]` works in a temporary folder.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use penstock::connector::{AnyTrigger, AppendOnly, Sink, Source};
use penstock::connectors::delta::Delta;
use penstock::prelude::*;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// So many commits are timed together. That is enough to have checkpoints of the log among them.
const SAMPLE: usize = 500;

#[derive(Clone, Serialize, Deserialize, Record)]
struct Sale {
    id: i64,
    shop: String,
    cents: i64,
    at: Timestamp,
}

fn sale(id: i64) -> Sale {
    Sale {
        id,
        shop: format!("shop {}", id % 50),
        cents: id * 7919 % 10_000,
        at: Timestamp::from_millis(id),
    }
}

/// The mean and the median time of one-row commits after 100 others, and after `commits`.
fn time_commits(session: &Session, commits: usize) -> Result<(), BoxError> {
    let (folder, input) = (tempfile::tempdir()?, MemoryStream::new());
    let table = Delta::new(folder.path().join("table"));
    let writer = session.read_stream().source(input.clone()).load::<Sale>()?.write_stream();
    let query = writer.sink(table.clone()).checkpoint_location(folder.path().join("c")).start()?;
    let mut times = Vec::new();
    for id in 0..commits + SAMPLE {
        let started = Instant::now();
        input.add([sale(id as i64)]);
        query.process_all_available()?;
        times.push(started.elapsed());
    }
    query.stop()?;
    check_rows(session, table, times.len() as i64)?;
    let [early, late] = [100, commits].map(|after| {
        let mut sample = times[after..after + SAMPLE].to_vec();
        sample.sort_unstable();
        let (mean, median) = (sample.iter().sum::<Duration>() / SAMPLE as u32, sample[SAMPLE / 2]);
        println!("after {after} commits: mean {mean:.2?}, median {median:.2?}");
        mean
    });
    println!("ratio of the means: {:.2}", late.div_duration_f64(early));
    Ok(())
}

/// Gives how long it takes to read them all.
fn check_rows(
    session: &Session,
    source: impl Source<Sale>,
    rows: i64,
) -> Result<Duration, BoxError> {
    let started = Instant::now();
    let sums = stream_query! {
        from s in session.read().source(source).load::<Sale>()?;
        aggregate ids = sum(s.id), last = max((s.at, s.cents, s.shop));
        select (ids, last.map(|last| last.0));
    };
    match sums.collect()?[..] {
        [found] if found == (Some(rows * (rows - 1) / 2), Some(sale(rows - 1).at)) => {
            Ok(started.elapsed())
        }
        _ => Err("the rows are not those that were written".into()),
    }
}

fn time_rows<P>(
    session: &Session,
    name: &str,
    place: impl FnOnce(&std::path::Path) -> P,
    rows: i64,
) -> Result<(), BoxError>
where
    P: Sink<Sale, Modes = AppendOnly, Triggers = AnyTrigger> + Source<Sale> + Clone,
{
    let (folder, input) = (tempfile::tempdir()?, MemoryStream::new());
    let place = place(&folder.path().join("table"));
    (0..rows).step_by(10_000).for_each(|first| input.add(first..first + 10_000));
    let writer = session.read_stream().source(input).load::<i64>()?.map(sale).write_stream();
    let writer = writer.sink(place.clone()).checkpoint_location(folder.path().join("c"));
    let started = Instant::now();
    writer.trigger(Trigger::available_now()).start()?.await_termination()?;
    let speed = |took: Duration| rows as f64 / took.as_secs_f64() / 1e6;
    let (written, read) = (speed(started.elapsed()), speed(check_rows(session, place, rows)?));
    println!("{name}, {rows} rows: written at {written:.2} million a second, read at {read:.2}");
    Ok(())
}

fn run() -> Result<(), BoxError> {
    let commits = std::env::args().nth(1).map_or(Ok(10_000), |commits| commits.parse())?;
    let session = Session::new()?;
    for rows in [2_000_000, 20_000_000] {
        time_rows(&session, "Parquet", |path| Files::parquet(path), rows)?;
        time_rows(&session, "Delta", |path| Delta::new(path), rows)?;
    }
    time_commits(&session, commits)
}

fn main() -> ExitCode {
    penstock_tests::exit(run())
}
