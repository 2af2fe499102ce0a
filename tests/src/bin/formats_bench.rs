//! `formats_bench WORKLOAD INPUT_DIR OUTPUT_DIR CHECKPOINT_DIR`: runs a workload of
//! `tests/peers/formats.py`, over bids in CSV, in Parquet or in wide and nested JSON.

use std::process::ExitCode;

use penstock::prelude::*;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Clone, Serialize, Deserialize, Record)]
struct Bid {
    auction: i64,
    bidder: i64,
    price: i64,
    channel: Text,
    url: Text,
    date_time: Timestamp,
}

#[derive(Clone, Serialize, Deserialize, Record)]
struct Lot {
    auction: i64,
    price: i64,
}

#[derive(Clone, Serialize, Deserialize, Record)]
struct Bidder {
    id: i64,
}

/// What a program would declare of an event that has many more keys.
#[derive(Clone, Serialize, Deserialize, Record)]
struct Event {
    date_time: Timestamp,
    lot: Lot,
    bidder: Bidder,
}

fn run(workload: &str, input: &str, output: &str, checkpoint: &str) -> Result<(), BoxError> {
    let session = Session::new()?;
    let (format, query) = workload.split_once('_').unwrap_or_default();
    let files = match format {
        "csv" => Files::csv(input),
        "parquet" => Files::parquet(input),
        _ => Files::json(input),
    };
    let source = session.read_stream().source(files);
    macro_rules! start {
        ($($clauses:tt)*) => {
            stream_query! { $($clauses)* into Files::json(output); checkpoint checkpoint; }.start()?
        };
    }
    let query = match (format, query) {
        ("csv" | "parquet", "etl") => start! {
            from b in source.load::<Bid>()?;
            where b.auction % 10 == 0;
            select { b.auction, b.bidder, price_eur: b.price * 908 / 1000, date_time: b.date_time.as_millis() };
        },
        ("csv" | "parquet", "hot_items") => start! {
            from b in source.load::<Bid>()?;
            watermark b.date_time delay 4s;
            window sliding(10s, every 2s);
            group by b.auction;
            aggregate bids = count();
            select { auction, window_start: window.start.as_millis(), bids };
        },
        ("nested", "etl") => start! {
            from e in source.load::<Event>()?;
            where e.lot.auction % 10 == 0;
            select { e.lot.auction, bidder: e.bidder.id, price_eur: e.lot.price * 908 / 1000, date_time: e.date_time.as_millis() };
        },
        _ => return Err(format!("unknown workload `{workload}`").into()),
    };
    Ok(query.drain()?)
}

fn main() -> ExitCode {
    penstock_tests::exit(match &Vec::from_iter(std::env::args().skip(1))[..] {
        [workload, input, output, checkpoint] => run(workload, input, output, checkpoint),
        _ => Err("usage: formats_bench WORKLOAD INPUT_DIR OUTPUT_DIR CHECKPOINT_DIR".into()),
    })
}
