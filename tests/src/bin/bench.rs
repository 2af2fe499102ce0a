//! `bench WORKLOAD INPUT_DIR OUTPUT_DIR CHECKPOINT_DIR`: runs a workload of `tests/peers`, and
//! carries on from the checkpoint when it is run again.

use std::path::Path;
use std::process::ExitCode;

use penstock::NoDataBatches;
use penstock::prelude::*;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Building with `--features plain-strings` shows what `String` costs.
type Str = std::cfg_select! {
    feature = "plain-strings" => String,
    _ => Text,
};

#[derive(Clone, Serialize, Deserialize, Record)]
struct AdEvent {
    user_id: Str,
    page_id: Str,
    ad_id: Str,
    ad_type: Str,
    event_type: Str,
    event_time: Timestamp,
    ip_address: Str,
}

#[derive(Clone, Serialize, Deserialize, Record)]
struct Campaign {
    ad_id: Str,
    campaign_id: Str,
}

#[derive(Clone, Serialize, Deserialize, Record)]
struct Bid {
    auction: i64,
    bidder: i64,
    price: i64,
    channel: Str,
    url: Str,
    date_time: Timestamp,
}

#[derive(Clone, Serialize, Deserialize, Record)]
struct Auction {
    id: i64,
    item_name: Str,
    seller: i64,
    category: i64,
    initial_bid: i64,
    date_time: Timestamp,
    expires: Timestamp,
}

#[derive(Clone, Serialize, Deserialize, Record)]
struct Payment {
    id: Str,
    account: i64,
    amount: i64,
    event_time: Timestamp,
}

fn stream<T: Record>(session: &Session, folder: &Path) -> penstock::Result<Dataset<T>> {
    session.read_stream().source(Files::json(folder).max_files_per_trigger(4)).load()
}

fn run(workload: &str, input: &Path, output: &Path, checkpoint: &Path) -> Result<(), BoxError> {
    let session = Session::new()?;
    // The input's last row is dated 2100, to close every window.
    session
        .configure(|settings| settings.future_guard(None).no_data_batches(NoDataBatches::Always))?;
    let bids = || stream::<Bid>(&session, &input.join("bids"));
    macro_rules! start {
        ($($clauses:tt)*) => {
            stream_query! { $($clauses)* into Files::json(output); trigger available_now(); checkpoint checkpoint; }.start()?
        };
    }
    let query = match workload {
        "ysb" => start! {
            from e in stream::<AdEvent>(&session, &input.join("ad_events"))?;
            watermark e.event_time delay 4s;
            where e.event_type == "view";
            join c in session.read().source(Files::json(input.join("campaigns"))).load::<Campaign>()? on e.ad_id == c.ad_id;
            window tumbling(10s);
            group by c.campaign_id;
            aggregate views = count();
            select { campaign_id, window_start: window.start.as_millis(), views };
        },
        "etl" => start! {
            from b in bids()?;
            where b.auction % 10 == 0;
            select { b.auction, b.bidder, price_eur: (b.price * 908).div_euclid(1000), date_time: b.date_time.as_millis() };
        },
        "hot_items" => start! {
            from b in bids()?;
            watermark b.date_time delay 4s;
            window sliding(10s, every 2s);
            group by b.auction;
            aggregate bids = count();
            select { auction, window_start: window.start.as_millis(), bids };
        },
        "sessions" => start! {
            from b in bids()?;
            watermark b.date_time delay 4s;
            window session(10s);
            group by b.bidder;
            aggregate bids = count();
            select { bidder, session_start: window.start.as_millis(), session_end: window.end.as_millis(), bids };
        },
        "join" => {
            let auctions = stream_query! {
                from a in stream::<Auction>(&session, &input.join("auctions"))?;
                watermark a.date_time delay 4s;
                where a.category == 10;
            };
            start! {
                from b in bids()?;
                watermark b.date_time delay 4s;
                join a in auctions on b.auction == a.id within -10s..=0s;
                select { b.auction, b.bidder, b.price, date_time: b.date_time.as_millis(), a.seller, a.item_name };
            }
        }
        "dedup" => start! {
            from p in stream::<Payment>(&session, &input.join("payments"))?;
            watermark p.event_time delay 4s;
            distinct by p.id within watermark;
            select { p.id, p.account, p.amount, event_time: p.event_time.as_millis() };
        },
        _ => {
            return Err(format!(
                "unknown workload `{workload}`: try ysb, etl, hot_items, sessions, join or dedup"
            )
            .into());
        }
    };
    Ok(query.await_termination()?)
}

fn main() -> ExitCode {
    penstock_tests::exit(match &std::env::args_os().skip(1).collect::<Vec<_>>()[..] {
        [workload, input, output, checkpoint] => {
            run(&workload.to_string_lossy(), input.as_ref(), output.as_ref(), checkpoint.as_ref())
        }
        _ => Err("usage: bench WORKLOAD INPUT_DIR OUTPUT_DIR CHECKPOINT_DIR".into()),
    })
}
