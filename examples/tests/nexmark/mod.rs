//! Compares what the Nexmark example prints with answers worked out in plain Rust, from all the
//! events at once. The two share only the generator.

#[path = "../../src/bin/nexmark/events.rs"]
mod events;
#[path = "../../src/bin/nexmark/generator.rs"]
mod generator;

use std::collections::BTreeMap;
use std::process::{Command, Output};

use penstock::Timestamp;
use penstock::time::secs;

use events::{Auction, Bid, Event, Person};

const EVENTS: u64 = 10_000;

/// A row as the text of its cells.
macro_rules! row {
    ($($cell:expr),+) => { vec![$($cell.to_string()),+] };
}

type Rows = Vec<Vec<String>>;

/// The events of each kind, in order of time.
#[derive(Default)]
struct Site {
    people: Vec<Person>,
    auctions: Vec<Auction>,
    bids: Vec<Bid>,
}

impl Site {
    fn new(seed: u64) -> Self {
        let (mut site, mut events) = (Self::default(), generator::events(EVENTS, seed));
        assert!(!events.is_sorted_by_key(Event::at));
        events.sort_by_key(Event::at);
        for event in events {
            match event {
                Event::Person(person) => site.people.push(person),
                Event::Auction(auction) => site.auctions.push(auction),
                Event::Bid(bid) => site.bids.push(bid),
            }
        }
        site
    }

    /// Each auction that sells, and its price, in order of expiry.
    fn sales(&self) -> Vec<(&Auction, u64)> {
        let on = grouped(&self.bids, |bid| bid.auction);
        let price = |a: &Auction| {
            let in_time = on.get(&a.id)?.iter().filter(|b| (a.at..=a.expires).contains(&b.at));
            in_time.map(|b| b.price).max().filter(|price| *price >= a.reserve)
        };
        let mut sales: Vec<_> = self.auctions.iter().filter_map(|a| Some((a, price(a)?))).collect();
        sales.sort_by_key(|(a, _)| (a.expires, a.id));
        sales
    }
}

fn grouped<T, K: Ord>(items: &[T], key: impl Fn(&T) -> K) -> BTreeMap<K, Vec<&T>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    items.iter().for_each(|item| groups.entry(key(item)).or_default().push(item));
    groups
}

fn floor(time: Timestamp, seconds: i64) -> Timestamp {
    Timestamp::from_secs(time.as_secs() / seconds * seconds)
}

fn average(sales: &[&(&Auction, u64)]) -> f64 {
    sales.iter().map(|(_, price)| price).sum::<u64>() as f64 / sales.len() as f64
}

fn nexmark(arguments: &[&str], workers: &str) -> Output {
    let mut program = Command::new(env!("CARGO_BIN_EXE_nexmark"));
    program.args(arguments).env("PENSTOCK_WORKERS", workers).output().unwrap()
}

/// The rows of every table that the query prints.
fn printed(query: &str, seed: u64, workers: &str) -> Rows {
    let output = nexmark(&[query, &EVENTS.to_string(), &seed.to_string()], workers);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    // A whole float is printed with a fraction, which `to_string` leaves out.
    let cell = |text: &str| text.trim().trim_end_matches(".0").to_owned();
    let text = String::from_utf8(output.stdout).unwrap();
    let tables = text.split("\n\n").map(|table| table.lines().filter(|line| line.starts_with('|')));
    let rows = tables.flat_map(|table| table.skip(1));
    rows.map(|row| row.trim_matches('|').split('|').map(cell).collect()).collect()
}

fn check(query: &str, answer: impl Fn(&Site) -> Rows) {
    check_result(query, |rows| rows, answer);
}

fn check_result(query: &str, result: impl Fn(Rows) -> Rows, answer: impl Fn(&Site) -> Rows) {
    for (seed, workers) in [(1, "1"), (2, "3")] {
        let (mut found, mut expected) =
            (result(printed(query, seed, workers)), answer(&Site::new(seed)));
        found.sort();
        expected.sort();
        assert!(expected.len() >= 5, "{query} has only {} rows", expected.len());
        assert_eq!(found, expected, "{query}, with the seed {seed} on {workers} workers");
    }
}

#[test]
fn q1_converts_every_bid() {
    let euros = |b: &Bid| row![b.auction, b.bidder, b.price * 908 / 1000, b.at];
    check("q1", |site| site.bids.iter().map(euros).collect());
}

#[test]
fn q2_selects_some_auctions() {
    check("q2", |site| {
        let chosen = site.bids.iter().filter(|b| b.auction % 123 == 0);
        chosen.map(|b| row![b.auction, b.price]).collect()
    });
}

#[test]
fn q3_finds_local_sellers() {
    check("q3", |site| {
        let local = site.people.iter().filter(|p| matches!(&*p.state, "OR" | "ID" | "CA"));
        let pairs = local.flat_map(|p| site.auctions.iter().map(move |a| (p, a)));
        let pairs = pairs.filter(|(p, a)| a.seller == p.id && a.category == 10);
        pairs.map(|(p, a)| row![p.name, p.city, p.state, a.id]).collect()
    });
}

#[test]
fn q4_ends_with_the_average_of_each_category() {
    let newest = |rows: Rows| {
        let updates = grouped(&rows, |row| row[0].clone());
        updates.values().map(|rows| rows[rows.len() - 1].clone()).collect()
    };
    check_result("q4", newest, |site| {
        let sales = site.sales();
        let categories = grouped(&sales, |(a, _)| a.category);
        categories.iter().map(|(category, sales)| row![category, average(sales)]).collect()
    });
}

#[test]
fn q5_finds_the_hot_items() {
    check("q5", |site| {
        let mut windows = BTreeMap::<_, BTreeMap<_, u64>>::new();
        for b in &site.bids {
            for back in [0, 2, 4, 6, 8] {
                let counts = windows.entry(floor(b.at, 2) - secs(back)).or_default();
                *counts.entry(b.auction).or_default() += 1;
            }
        }
        let hottest = windows.iter().flat_map(|(start, counts)| {
            let most = counts.values().max();
            let hot = counts.iter().filter(move |(_, bids)| Some(*bids) == most);
            hot.map(move |(auction, bids)| row![start, auction, bids])
        });
        hottest.collect()
    });
}

#[test]
fn q6_averages_the_last_ten_sales_of_a_seller() {
    check("q6", |site| {
        let (sales, mut rows) = (site.sales(), Vec::new());
        let sellers = grouped(&sales, |(a, _)| a.seller);
        assert!(sellers.values().any(|sales| sales.len() > 10));
        for (seller, sales) in sellers {
            for (at, (a, _)) in sales.iter().enumerate() {
                rows.push(row![seller, a.id, average(&sales[at.saturating_sub(9)..=at])]);
            }
        }
        rows
    });
}

#[test]
fn q7_finds_the_highest_bids() {
    check("q7", |site| {
        let highest = grouped(&site.bids, |b| floor(b.at, 10)).into_values().flat_map(|bids| {
            let most = bids.iter().map(|b| b.price).max();
            bids.into_iter().filter(move |b| Some(b.price) == most)
        });
        highest.map(|b| row![b.auction, b.bidder, b.price, b.at]).collect()
    });
}

#[test]
fn q8_finds_the_new_users_who_sell() {
    check("q8", |site| {
        let sells = |p: &&Person| {
            site.auctions.iter().any(|a| a.seller == p.id && floor(a.at, 10) == floor(p.at, 10))
        };
        site.people.iter().filter(sells).map(|p| row![p.id, p.name, floor(p.at, 10)]).collect()
    });
}

#[test]
fn q11_counts_the_bids_of_each_session() {
    check("q11", |site| {
        let (bidders, mut rows) = (grouped(&site.bids, |b| b.bidder), Vec::new());
        for (bidder, bids) in &bidders {
            for session in bids.chunk_by(|a, b| b.at <= a.at + secs(10)) {
                let end = session[session.len() - 1].at + secs(10);
                rows.push(row![bidder, session.len(), session[0].at, end]);
            }
        }
        assert!(rows.len() > bidders.len());
        rows
    });
}

#[test]
fn bad_arguments_get_the_usage() {
    for arguments in [&[][..], &["q9"], &["q1", "many"], &["q1", "1", "2", "3"]] {
        let output = nexmark(arguments, "1");
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && message.contains("usage: nexmark"), "{message}");
    }
}
