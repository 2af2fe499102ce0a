//! Tables that are read again while their query runs.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use penstock::prelude::*;
use penstock::{ErrorKind, StreamingQuery};

use penstock_tests::fleet::eventually;

use super::rig::{Rig, assert_mentions, failure};

#[derive(Clone, Serialize, Deserialize, Record)]
struct Price {
    item: u8,
    cents: i64,
}

struct Shop {
    rig: Rig<u8>,
    folder: tempfile::TempDir,
    sink: MemorySink<i64>,
}

impl Shop {
    fn open(continuous: bool) -> (Self, StreamingQuery) {
        let shop =
            Self { rig: Rig::new(), folder: tempfile::tempdir().unwrap(), sink: MemorySink::new() };
        shop.set_price("10");
        let prices = shop.rig.session.read().source(Files::csv(shop.folder.path().join("prices")));
        let prices = prices.load::<Price>().unwrap().refresh_every(mins(1)).filter(|p| p.cents > 0);
        let writer = stream_query! {
            from item in shop.rig.rows();
            join p in prices on item == p.item;
            select p.cents;
            into shop.sink.clone();
        };
        let query = match continuous {
            true => writer.trigger(Trigger::continuous(secs(1))).start(),
            false => writer.start(),
        };
        (shop, query.unwrap())
    }

    fn set_price(&self, cents: &str) {
        fs::create_dir_all(self.folder.path().join("prices")).unwrap();
        fs::write(self.folder.path().join("prices/a.csv"), format!("item,cents\n1,{cents}\n"))
            .unwrap();
    }

    /// The one price that a batch of many rows is given, `seconds` later.
    fn price(&self, query: &StreamingQuery, seconds: u64) -> i64 {
        self.rig.clock.advance(secs(seconds));
        self.rig.feed(query, [1; 3000]);
        let prices = self.sink.take();
        assert_eq!(prices, [prices[0]; 3000]);
        prices[0]
    }
}

#[test]
fn a_batch_sees_the_version_that_was_last_due() {
    let (shop, query) = Shop::open(false);
    shop.set_price("20");
    assert_eq!([59, 1].map(|seconds| shop.price(&query, seconds)), [10, 20]);
    shop.set_price("30");
    assert_eq!([59, 1].map(|seconds| shop.price(&query, seconds)), [20, 30]);
}

#[test]
fn a_continuous_query_takes_a_new_version_between_epochs() {
    let (shop, query) = Shop::open(true);
    shop.set_price("20");
    assert_eq!(shop.price(&query, 59), 10);
    shop.rig.clock.advance(secs(1));
    // The table is read in the background, and the rows do not wait for it.
    assert!((0..10_000).any(|_| shop.price(&query, 0) == 20));
}

#[test]
fn a_table_that_cannot_be_reached_keeps_its_version_and_a_wrong_one_fails() {
    let (shop, query) = Shop::open(false);
    fs::remove_dir_all(shop.folder.path().join("prices")).unwrap();
    assert_eq!(shop.price(&query, 60), 10);

    shop.set_price("ten");
    shop.rig.clock.advance(mins(1));
    shop.rig.input.add([1]);
    let error = failure(&query);
    assert_eq!(error.kind(), ErrorKind::Data);
    assert_mentions(error, &["the table of step `lookup-0`", "a.csv, line 2"]);
    assert_eq!(shop.sink.rows(), [0; 0]);
}

/// A table of one row, whose price is the number of its version. Later versions than `allowed`
/// cannot be read yet.
#[derive(Default)]
struct Versions {
    started: AtomicI64,
    allowed: AtomicI64,
}

#[test]
fn a_refresh_holds_up_neither_the_stream_nor_its_stop_and_needs_no_batch() {
    for continuous in [false, true] {
        let (session, versions) = (Session::new().unwrap(), Arc::new(Versions::default()));
        let (input, sink, own) = (MemoryStream::new(), MemorySink::new(), versions.clone());
        let prices = session.table_of([1_u8]).refresh_every(millis(1)).map(move |item| {
            let version = own.started.fetch_add(1, SeqCst);
            eventually("the version is allowed", || version <= own.allowed.load(SeqCst));
            Price { item, cents: version }
        });
        let writer = stream_query! {
            from item in session.read_stream().source(input.clone()).load::<u8>().unwrap();
            join p in prices on item == p.item;
            select p.cents;
            into sink.clone();
        };
        let query = match continuous {
            true => writer.trigger(Trigger::continuous(millis(5))).start().unwrap(),
            false => writer.start().unwrap(),
        };
        for version in [0, 2] {
            versions.allowed.store(version, SeqCst);
            eventually("the next version is begun", || versions.started.load(SeqCst) > version + 1);
            input.add([1]);
            query.process_all_available().unwrap();
            assert_eq!(sink.take(), [version]);
        }
        query.stop().unwrap();
        assert_eq!(versions.started.load(SeqCst), 4);
        versions.allowed.store(i64::MAX, SeqCst);
    }
}

#[test]
fn the_rows_of_a_key_match_in_the_order_of_their_table() {
    let (rig, sink) = (Rig::<u32>::new(), MemorySink::new());
    let pairs = (0..5000_u32).map(|n| (format!("{:0200}", n % 3), n));
    // The exchange of `distinct` mixes the rows.
    let table = rig.session.table_of(pairs).distinct();
    let query = stream_query! {
        from k in rig.rows();
        join (key, n) in table on format!("{k:0200}") == key;
        select n;
        into sink.clone();
    };
    rig.feed(&query.start().unwrap(), [1, 7]);
    assert!(sink.rows() == Vec::from_iter((1..5000).step_by(3)));
}
