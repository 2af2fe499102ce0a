//! The four workloads of changes in `dbsp`, on two workers, with no checkpoints.
//!
//! `peer-dbsp WORKLOAD INPUT_DIR OUTPUT_DIR` reads four files of each stream a transaction, as `bench`
//! does a batch. Two threads parse them, with borrowed `sonic-rs`.

use std::cmp::Ordering;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use dbsp::operator::{CmpFunc, Max, Min};
use dbsp::typed_batch::{IndexedZSetReader, SpineSnapshot};
use dbsp::utils::{Tup2, Tup3, Tup4, Tup5};
use dbsp::{DBData, OrdZSet, OutputHandle, RootCircuit, Runtime, Stream, ZSetHandle};
use serde::Deserialize;
use serde::de::DeserializeOwned;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const THREADS: usize = 2;
const FILES_PER_STEP: usize = 4;

#[derive(Deserialize)]
struct Bid {
    auction: i64,
    bidder: i64,
    price: i64,
    date_time: i64,
}

#[derive(Deserialize)]
struct Auction {
    id: i64,
    seller: i64,
    category: i64,
    date_time: i64,
    expires: i64,
}

#[derive(Deserialize)]
struct Payment {
    account: i64,
    amount: i64,
}

type Rows<T> = Stream<RootCircuit, OrdZSet<T>>;

/// Gives a stream's files of one step to the circuit, and says whether there were any.
type Feed = Box<dyn Fn(&Path, usize) -> bool + Send>;

/// A result's changes, with zeros after its last column.
type Changes = OutputHandle<SpineSnapshot<OrdZSet<Tup5<i64, i64, i64, i64, i64>>>>;

fn read<R: DeserializeOwned, T: DBData>(file: &Path, pick: fn(R) -> T, into: &ZSetHandle<T>) {
    let text = fs::read_to_string(file).unwrap();
    let row = |line| Tup2(pick(sonic_rs::from_str(line).unwrap()), 1);
    into.append(&mut text.lines().map(row).collect());
}

/// A stream of what `pick` takes of each row in the folder `name`.
fn input<R: DeserializeOwned + 'static, T: DBData>(
    circuit: &RootCircuit,
    feeds: &mut Vec<Feed>,
    name: &'static str,
    pick: fn(R) -> T,
) -> Rows<T> {
    let (rows, handle) = circuit.add_input_zset();
    feeds.push(Box::new(move |folder, step| {
        let entries = fs::read_dir(folder.join(name)).unwrap();
        let mut files: Vec<PathBuf> = entries.map(|entry| entry.unwrap().path()).collect();
        files.sort();
        let Some(files) = files.chunks(FILES_PER_STEP).nth(step) else { return false };
        std::thread::scope(|scope| {
            for share in files.chunks(files.len().div_ceil(THREADS)) {
                let handle = handle.clone();
                scope.spawn(move || share.iter().for_each(|file| read(file, pick, &handle)));
            }
        });
        true
    }));
    rows
}

fn category_best(circuit: &RootCircuit, feeds: &mut Vec<Feed>) -> Changes {
    let bids = input(circuit, feeds, "bids", |b: Bid| Tup3(b.auction, b.price, b.date_time));
    let pick = |a: Auction| Tup4(a.id, a.category, a.date_time, a.expires);
    let auctions =
        input(circuit, feeds, "auctions", pick).map_index(|a| (a.0, Tup3(a.1, a.2, a.3)));
    let in_time = bids.map_index(|b| (b.0, Tup2(b.1, b.2))).join_index(&auctions, |id, b, a| {
        (a.1..=a.2).contains(&b.1).then_some((Tup2(*id, a.0), b.0))
    });
    let best = in_time.aggregate(Max).map_index(|(auction, price)| (auction.1, *price));
    let totals = best.aggregate_linear(|price| Tup2(1_i64, *price));
    totals.map(|(category, sums)| Tup5(*category, sums.0, sums.1, 0, 0)).accumulate_output()
}

struct Ascending;

impl<T: Ord> CmpFunc<T> for Ascending {
    fn cmp(left: &T, right: &T) -> Ordering {
        left.cmp(right)
    }
}

fn top_bids(circuit: &RootCircuit, feeds: &mut Vec<Feed>) -> Changes {
    let bids =
        input(circuit, feeds, "bids", |b: Bid| Tup4(b.auction, b.price, b.date_time, b.bidder));
    let by_auction = bids.map_index(|b| (b.0, Tup3(-b.1, b.2, b.3)));
    let top =
        by_auction.topk_row_number_custom_order::<Ascending, _, _>(3, |rank, b| Tup2(rank, *b));
    top.map(|(auction, Tup2(rank, b))| Tup5(*auction, b.2, -b.0, b.1, *rank)).accumulate_output()
}

fn tiers(circuit: &RootCircuit, feeds: &mut Vec<Feed>) -> Changes {
    let payments = input(circuit, feeds, "payments", |p: Payment| Tup2(p.account, p.amount));
    let spent = payments.map_index(|p| (p.0, p.1)).aggregate_linear(|amount| *amount);
    let accounts = spent.map(|(_, spent)| spent / 50_000).weighted_count();
    accounts.map(|(tier, accounts)| Tup5(*tier, *accounts, 0, 0, 0)).accumulate_output()
}

fn standing_bids(circuit: &RootCircuit, feeds: &mut Vec<Feed>) -> Changes {
    let bids =
        input(circuit, feeds, "bids", |b: Bid| Tup4(b.bidder, b.date_time, b.price, b.auction));
    let auctions = input(circuit, feeds, "auctions", |a: Auction| Tup2(a.id, a.seller));
    let latest = bids.map_index(|b| (b.0, Tup3(b.1, b.2, b.3))).aggregate(Max);
    let sellers = auctions.map_index(|a| (a.0, a.1));
    let prices = (latest.map_index(|(_, b)| (b.2, b.1)))
        .join_index(&sellers, |_, price, seller| Some((seller % 1000, *price)));
    let (bidders, lowest) = (prices.aggregate_linear(|_| 1_i64), prices.aggregate(Min));
    bidders.join(&lowest, |region, n, low| Tup5(*region, *n, *low, 0, 0)).accumulate_output()
}

fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    let [_, workload, input, output, ..] = &arguments[..] else {
        panic!("usage: peer-dbsp WORKLOAD INPUT_DIR OUTPUT_DIR");
    };
    let (build, columns): (fn(&RootCircuit, &mut Vec<Feed>) -> Changes, _) = match &**workload {
        "category_best" => (category_best, "category auctions total"),
        "top_bids" => (top_bids, "auction bidder price date_time rank"),
        "tiers" => (tiers, "tier accounts"),
        "standing_bids" => (standing_bids, "region bidders lowest"),
        other => panic!("unknown workload: {other}"),
    };
    let (mut circuit, (changes, feeds)) = Runtime::init_circuit(THREADS, move |circuit| {
        let mut feeds = Vec::new();
        Ok((build(circuit, &mut feeds), feeds))
    })
    .unwrap();
    fs::create_dir_all(output).unwrap();
    let mut out = BufWriter::new(File::create(Path::new(output).join("changes.json")).unwrap());
    for step in 0.. {
        if feeds.iter().filter(|feed| feed(input.as_ref(), step)).count() == 0 {
            break;
        }
        circuit.transaction().unwrap();
        for (Tup5(a, b, c, d, e), (), weight) in changes.concat().iter() {
            write!(out, "{{\"_change\":{weight}").unwrap();
            for (name, value) in columns.split(' ').zip([a, b, c, d, e]) {
                write!(out, ",\"{name}\":{value}").unwrap();
            }
            writeln!(out, "}}").unwrap();
        }
    }
    out.flush().unwrap();
}
