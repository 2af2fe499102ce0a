//! What is stored by serde alone, what cannot be stored, and what an edit of the attributes does.

use std::collections::{HashMap, HashSet};

use penstock::prelude::*;
use penstock::storage::MemoryStore;
use penstock::{Data, ErrorKind};
use penstock_tests::checks::assert_mentions;

use super::shapes::{Cents, Foreign, Mixed, from_text, records, times_100};

macro_rules! serde_alone {
    ($($item:item)*) => {$(#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)] $item)*};
}

/// What a sink is handed of `row`, and whether the batch was committed.
fn delivered<T: Data>(row: T) -> (penstock::Result<Vec<T>>, bool) {
    let (session, input, sink, store) =
        (Session::new().unwrap(), MemoryStream::new(), MemorySink::new(), MemoryStore::new());
    input.add([row]);
    let writer =
        session.read_stream().source(input).load().unwrap().write_stream().sink(sink.clone());
    let ended = writer
        .checkpoint_store(store.clone())
        .trigger(Trigger::once())
        .start()
        .unwrap()
        .await_termination();
    let commit = penstock::inspect::Checkpoint::in_store(&session, store).unwrap().commit();
    (ended.map(|()| sink.rows()), commit.batches > 0)
}

#[track_caller]
fn assert_refused<T: Data>(row: T, parts: &[&str]) {
    let (outcome, committed) = delivered(row);
    assert_mentions(outcome.err().expect("the row is refused"), parts);
    assert!(!committed);
}

#[track_caller]
fn assert_delivered<T: Data + PartialEq + std::fmt::Debug>(row: T) {
    assert_eq!(delivered(row.clone()).0.unwrap(), [row]);
}

#[test]
fn a_field_is_converted_once_on_its_way_from_a_file_to_a_sink() {
    records! {
        struct Sale {
            #[serde(deserialize_with = "times_100")] cents: i64,
            #[serde(deserialize_with = "from_text")] count: i64,
            #[serde(rename(deserialize = "w"))] weight: Option<i64>,
        }
        struct Generic<T> { #[serde(deserialize_with = "times_100")] cents: i64, count: T }
    }
    let (folder, session) = (tempfile::tempdir().unwrap(), Session::new().unwrap());
    std::fs::write(folder.path().join("a.json"), "{\"cents\":7,\"count\":\"12\",\"w\":3}\n")
        .unwrap();
    let (sales, generic, files) = (MemorySink::new(), MemorySink::new(), || {
        session.read_stream().source(Files::json(folder.path()))
    });
    let writer = files().load::<Sale>().unwrap().write_stream().sink(sales.clone());
    let writer = writer.also(files().load::<Generic<String>>().unwrap(), Append, generic.clone());
    writer.trigger(Trigger::once()).start().unwrap().await_termination().unwrap();
    assert_eq!(sales.rows(), [Sale { cents: 700, count: 12, weight: Some(3) }]);
    assert_eq!(generic.rows(), [Generic { cents: 700, count: "12".to_owned() }]);
}

#[test]
fn a_record_is_found_in_reverse_and_in_a_tagged_one() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
    struct Scored<T> {
        id: T,
        #[serde(skip)]
        score: i64,
    }
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
    #[serde(tag = "type")]
    enum Event {
        Order { best: Scored<u8> },
    }
    let order = Event::Order { best: Scored { id: 1, score: 9 } };
    assert_delivered(order.clone());
    assert_delivered(vec![std::cmp::Reverse(order)]);
}

#[test]
fn each_kind_of_record_comes_back_as_a_row_of_its_own() {
    for seed in 0..4 {
        let row = Mixed::random(0, &mut fastrand::Rng::with_seed(seed));
        assert_delivered(row.with);
        assert_delivered(row.renamed);
        assert_delivered(*row.skipped);
        assert_delivered(row.converted.0);
        assert_delivered(row.converted.1);
        assert_delivered(row.flattened[0].clone());
        row.tagged.into_values().for_each(assert_delivered);
        row.untagged.flatten().into_iter().for_each(assert_delivered);
        assert_delivered(row.adjacent);
        assert_delivered(row.generic);
    }
}

#[test]
fn a_type_with_serde_alone_that_would_change_fails_before_the_commit() {
    serde_alone! {
        struct Scaled { id: u8, #[serde(deserialize_with = "times_100")] cents: i64 }
        struct Parsed { #[serde(deserialize_with = "from_text")] count: i64 }
        struct Renamed { #[serde(rename(deserialize = "w"))] weight: Option<i64> }
    }
    assert_refused(
        Scaled { id: 1, cents: 7 },
        &["Scaled", "field `cents` comes back with another value", "Record"],
    );
    assert_refused(Parsed { count: 12 }, &["Parsed", "field `count`", "expected a string"]);
    assert_refused((1, Renamed { weight: Some(3) }), &["Renamed", "field `weight`"]);
    assert_eq!(delivered(Scaled { id: 1, cents: 7 }).0.unwrap_err().kind(), ErrorKind::Query);
}

#[test]
fn the_order_of_a_hash_map_is_no_change() {
    serde_alone! {
        enum Size { Small, Large }
        struct Stock { sizes: HashMap<String, Size>, ids: HashSet<u32>, prices: HashMap<u32, Cents> }
    }
    let sizes =
        (0..50).map(|n| (n.to_string(), if n % 2 == 0 { Size::Small } else { Size::Large }));
    assert_delivered(Stock {
        sizes: sizes.collect(),
        ids: (0..50).collect(),
        prices: (0..50).map(|n| (n, Cents(n.into()))).collect(),
    });
}

#[test]
fn a_record_inside_a_type_that_serde_buffers_is_left_to_serde() {
    records! {
        #[serde(rename_all = "camelCase")]
        struct Visit { user_id: Option<u64>, kind: Kind }
        #[serde(rename_all = "lowercase")]
        enum Kind { Click }
    }
    serde_alone! {
        #[serde(tag = "type")]
        enum Event { Seen { visit: Visit, kinds: Vec<Kind> }, Paid { cents: Cents } }
    }
    assert_delivered(Event::Seen {
        visit: Visit { user_id: Some(1), kind: Kind::Click },
        kinds: vec![Kind::Click],
    });
    assert_refused(Event::Paid { cents: Cents(7) }, &["Event", "field `cents`"]);
}

#[test]
fn a_skipped_field_that_cannot_be_written_fails_once_it_has_a_value() {
    records! { struct Cached { id: u8, #[serde(skip)] cache: Foreign } }
    assert_delivered(Cached { id: 1, cache: Foreign::default() });
    assert_refused(Cached { id: 1, cache: Foreign(2) }, &["`Cached.cache` cannot be stored"]);
}

/// Stores `before` as a processor's state, and gives what a processor with state `B` then finds.
fn restored<A: Data, B: Data>(before: A) -> penstock::Result<B> {
    struct Swap<S>(Option<S>);
    impl<S: Data> Process for Swap<S> {
        type Key = ();
        type In = ();
        type State = Option<S>;
        type Out = S;
        type Timers = NoTimers;

        fn on_row(&self, (): (), cx: &mut Context<Self>) -> Result<(), BoxError> {
            std::mem::replace(cx.state(), self.0.clone())
                .into_iter()
                .for_each(|found| cx.emit(found));
            Ok(())
        }
    }
    fn run<S: Data>(
        input: &MemoryStream<()>,
        store: &MemoryStore,
        state: Option<S>,
    ) -> penstock::Result<Vec<S>> {
        let (session, sink) = (Session::new()?, MemorySink::new());
        input.add([()]);
        let rows = session
            .read_stream()
            .source(input.clone())
            .load()?
            .group_by(|()| ())
            .process(Swap(state));
        let writer = rows.write_stream().sink(sink.clone()).checkpoint_store(store.clone());
        writer.trigger(Trigger::once()).start()?.await_termination().map(|()| sink.rows())
    }
    let (input, store) = (MemoryStream::new(), MemoryStore::new());
    run(&input, &store, Some(before))?;
    run(&input, &store, None).map(|mut found| found.remove(0))
}

#[test]
fn stored_records_outlast_edits_of_their_attributes() {
    records! {
        struct Plain { cents: i64, note: Option<u8> }
        struct Attributed { #[serde(deserialize_with = "times_100")] cents: i64, #[serde(rename = "n")] note: Option<u8> }
        struct Grown {
            #[serde(rename = "cents")] amount: i64,
            #[serde(alias = "note")] remark: Option<u8>,
            #[serde(default)] added: u8,
            #[serde(skip)] skipped: u8,
        }
        struct Lacking { cents: i64, #[serde(rename = "q")] quantity: u8 }
    }
    let (plain, attributed) =
        (Plain { cents: 7, note: Some(1) }, Attributed { cents: 7, note: Some(1) });
    assert_eq!(restored::<_, Attributed>(plain.clone()).unwrap(), attributed);
    assert_eq!(
        restored::<_, Grown>(attributed).unwrap(),
        Grown { amount: 7, remark: Some(1), added: 0, skipped: 0 }
    );
    assert_mentions(restored::<_, Lacking>(plain).unwrap_err(), &["does not fit", "missing field"]);
}
