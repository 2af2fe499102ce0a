//! `bench WORKLOAD INPUT_DIR OUTPUT_DIR CHECKPOINT_DIR`: runs a workload of `tests/peers`, and
//! carries on from the checkpoint when it is run again. A batch has four files, as Spark's has,
//! unless `--default-batches` comes first.

use std::path::Path;
use std::process::ExitCode;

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

/// Stands for a service that takes 10 ms to answer.
async fn score(price: i64) -> i64 {
    tokio::time::sleep(millis(10)).await;
    price % 97
}

struct Input<'a> {
    folder: &'a Path,
    files_per_batch: Option<usize>,
}

impl Input<'_> {
    fn stream<T: Record>(&self, session: &Session, name: &str) -> penstock::Result<Dataset<T>> {
        let files = Files::json(self.folder.join(name));
        let files = self.files_per_batch.into_iter().fold(files, Files::max_files_per_trigger);
        session.read_stream().source(files).load()
    }
}

fn run(workload: &str, input: Input, output: &Path, checkpoint: &Path) -> Result<(), BoxError> {
    let session = Session::new()?;
    // The input's last row is dated 2100, to close every window.
    session.configure(|settings| settings.future_guard(None))?;
    let bids = || input.stream::<Bid>(&session, "bids");
    let auctions = || input.stream::<Auction>(&session, "auctions");
    macro_rules! start {
        ($($clauses:tt)*) => {
            stream_query! { $($clauses)* into Files::json(output); trigger available_now(); checkpoint checkpoint; }.start()?
        };
    }
    let query = match workload {
        "ysb" => start! {
            from e in input.stream::<AdEvent>(&session, "ad_events")?;
            watermark e.event_time delay 4s;
            where e.event_type == "view";
            join c in session.read().source(Files::json(input.folder.join("campaigns"))).load::<Campaign>()? on e.ad_id == c.ad_id;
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
                from a in auctions()?;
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
            from p in input.stream::<Payment>(&session, "payments")?;
            watermark p.event_time delay 4s;
            distinct by p.id within watermark;
            select { p.id, p.account, p.amount, event_time: p.event_time.as_millis() };
        },
        "category_best" => start! {
            from b in bids()?;
            join a in auctions()? on b.auction == a.id if b.date_time >= a.date_time && b.date_time <= a.expires;
            group by a.id, a.category;
            aggregate best = max(b.price);
            group by category;
            aggregate auctions = count(), total = sum(best);
            mode Changes;
        },
        "top_bids" => start! {
            from b in bids()?;
            top 3 by b.price desc, b.date_time, b.bidder per b.auction as rank;
            select { b.auction, b.bidder, b.price, date_time: b.date_time.as_millis(), rank };
            mode Changes;
        },
        "tiers" => start! {
            from p in input.stream::<Payment>(&session, "payments")?;
            group by p.account;
            aggregate spent = sum(p.amount);
            group by tier = spent / 50_000;
            aggregate accounts = count();
            mode Changes;
        },
        "standing_bids" => start! {
            from b in bids()?;
            latest by b.bidder order by b.date_time, b.price, b.auction;
            join a in auctions()? on b.auction == a.id;
            group by region = a.seller % 1000;
            aggregate bidders = count(), lowest = min(b.price);
            mode Changes;
        },
        "rolling" => start! {
            from b in bids()?;
            watermark b.date_time delay 4s;
            window preceding(10s);
            group by b.bidder;
            over bids = count(), total = sum(b.price);
            select { b.bidder, date_time: b.date_time.as_millis(), b.price, bids, total };
        },
        "as_of" => {
            let auctions = stream_query! { from a in auctions()?; watermark a.date_time delay 4s; select { a.category, a.id }; };
            start! {
                from b in bids()?;
                watermark b.date_time delay 4s;
                join a in auctions on b.bidder % 5 + 10 == a.category as of;
                select { b.auction, b.bidder, date_time: b.date_time.as_millis(), newest: a.id };
            }
        }
        "calls" => start! {
            from b in bids()?;
            let score = score(b.price).await concurrency 100;
            select { b.auction, b.bidder, date_time: b.date_time.as_millis(), score };
        },
        _ => {
            let known = "ysb, etl, hot_items, sessions, join, dedup, category_best, top_bids, tiers, standing_bids, rolling, as_of or calls";
            return Err(format!("unknown workload `{workload}`: try {known}").into());
        }
    };
    Ok(query.await_termination()?)
}

fn main() -> ExitCode {
    let mut arguments = std::env::args_os().skip(1).peekable();
    let files_per_batch =
        arguments.next_if(|first| first == "--default-batches").is_none().then_some(4);
    penstock_tests::exit(match &arguments.collect::<Vec<_>>()[..] {
        [workload, input, output, checkpoint] => {
            let input = Input { folder: input.as_ref(), files_per_batch };
            run(&workload.to_string_lossy(), input, output.as_ref(), checkpoint.as_ref())
        }
        _ => {
            Err("usage: bench [--default-batches] WORKLOAD INPUT_DIR OUTPUT_DIR CHECKPOINT_DIR"
                .into())
        }
    })
}
