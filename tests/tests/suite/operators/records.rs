//! `derive(Record)`: schemas, keys, and round trips through files.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::path::Path;

use penstock::prelude::*;
use penstock::{Key, Row};
use uuid::Uuid;

use super::rig::{Rig, at, session};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
struct Scalars {
    flag: bool,
    small: i8,
    large: u64,
    huge: i128,
    wide: u128,
    single: f32,
    double: f64,
    letter: char,
    text: String,
    shared: Text,
    time: Timestamp,
    maybe: Option<i32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
#[serde(rename_all = "snake_case")]
enum Payment {
    InCash,
    Voucher(u32),
    Split(u8, u8),
    #[serde(rename = "cc")]
    Card {
        last_digits: String,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
struct Place {
    city: String,
    floor: Option<i16>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
struct Cents(i64);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
#[serde(rename_all = "camelCase")]
struct Order {
    #[record(with = String)]
    order_id: Uuid,
    #[serde(rename = "sum")]
    total: Cents,
    ship_to: Option<Place>,
    items: Vec<String>,
    paid: Payment,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    coupon: Option<u8>,
    #[serde(skip)]
    cached: u8,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
struct Delivery {
    due: Timestamp,
    #[serde(flatten)]
    to: Place,
    notes: BTreeMap<String, u8>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
#[serde(tag = "type")]
enum Click {
    Open { page: String },
    Scroll { page: String, pixels: i64 },
    Close,
}

fn places() -> Vec<Place> {
    [("Oslo", Some(-1)), ("007", None), ("", Some(0))]
        .map(|(city, floor)| Place { city: city.into(), floor })
        .into()
}

fn payments() -> Vec<Payment> {
    let card = Payment::Card { last_digits: "0042".into() };
    vec![Payment::InCash, Payment::Voucher(7), Payment::Split(1, 2), card]
}

fn orders() -> Vec<Order> {
    let order = |(n, paid): (usize, _)| Order {
        order_id: Uuid::from_u128(n as u128 + 99),
        total: Cents(n as i64 - 1),
        ship_to: places().get(n).cloned(),
        items: vec!["a \"b\", c".to_owned(); n],
        paid,
        coupon: (n == 2).then_some(10),
        cached: 0,
    };
    payments().into_iter().enumerate().map(order).collect()
}

#[test]
fn schemas_follow_serde() {
    assert_eq!(
        Scalars::schema().to_string(),
        "{flag: bool, small: i8, large: u64, huge: i128, wide: u128, single: f32, double: f64, \
         letter: string, text: string, shared: string, time: timestamp, maybe: i32?}"
    );
    assert_eq!(
        Order::schema().to_string(),
        "{orderId: string, sum: i64, shipTo: {city: string, floor: i16?}?, items: [string], \
         paid: <in_cash | voucher: u32 | split: (u8, u8) | cc: {last_digits: string}>, coupon: u8?}"
    );
    assert_eq!(
        Delivery::schema().to_string(),
        "{due: timestamp, city: string, floor: i16?, notes: [string => u8]}"
    );
    assert_eq!(<(String, Option<u8>)>::schema().to_string(), "(string, u8?)");
}

#[track_caller]
fn assert_round_trip_as<T: Record + Debug + PartialEq>(format: fn(&Path) -> Files, rows: &[T]) {
    let (folder, rig) = (tempfile::tempdir().unwrap(), Rig::<T>::new());
    let writer = rig.rows().write_stream().sink(format(folder.path()));
    let query = writer.checkpoint_store(rig.store.clone()).start().unwrap();
    rig.feed(&query, rows.to_vec());
    query.stop().unwrap();
    let read = rig.session.read().source(format(folder.path())).load::<T>().unwrap();
    assert_eq!(read.collect().unwrap(), rows, "{:?}", format(folder.path()));
}

/// Checks CSV files, JSON Lines files, and untyped rows.
#[track_caller]
fn assert_round_trips<T: Record + Debug + PartialEq>(rows: &[T]) {
    assert_round_trip_as(|path| Files::json(path), rows);
    assert_round_trip_as(|path| Files::csv(path), rows);
    assert_round_trip_as(|path| Files::csv(path).header(false).delimiter('\t'), rows);
    for row in rows {
        assert_eq!(Row::from_record(row).unwrap().to_record::<T>().unwrap(), *row);
    }
}

#[test]
fn scalars_round_trip() {
    let texts = ["", " padded ", "a,b\t\"c\"\r\nd\n", "NA", "żółć ✓", "{"];
    let scalars = |(n, text): (usize, &str)| Scalars {
        flag: n % 2 == 0,
        small: i8::MIN,
        large: u64::MAX,
        huge: i128::MIN,
        wide: 1 << 100,
        single: 0.1,
        double: [0.1 + 0.2, 1e300, -5e-324][n % 3],
        letter: [',', ' ', '"'][n % 3],
        text: text.into(),
        shared: text.into(),
        time: Timestamp::from_micros([-1, 0, 1_700_000_000_123_456][n % 3]),
        maybe: (n > 0).then_some(0),
    };
    assert_round_trips(&texts.into_iter().enumerate().map(scalars).collect::<Vec<_>>());
}

#[test]
fn nested_renamed_and_foreign_fields_round_trip() {
    assert_round_trips(&orders());
}

#[test]
fn flattened_fields_round_trip() {
    let delivery = |to| Delivery { due: at(86_400), to, notes: [("bell".to_owned(), 2)].into() };
    assert_round_trips(&places().into_iter().map(delivery).collect::<Vec<_>>());
}

#[test]
fn strings_tuples_and_enums_are_rows() {
    assert_round_trips(&["a", "", " ", "b,\"c\""].map(String::from));
    assert_round_trips(&[(1_u8, "a".to_owned(), None), (2, String::new(), Some(at(5)))]);
    assert_round_trips(&[Some(1_i64), None]);
    assert_round_trips(&[vec![1_u8, 2], vec![]]);
    assert_round_trips(&payments());
}

#[test]
fn a_tagged_enum_is_a_row_or_a_cell() {
    let page = || "/".to_owned();
    let clicks =
        [Click::Open { page: page() }, Click::Scroll { page: page(), pixels: 40 }, Click::Close];
    assert_round_trips(&clicks);
    assert_round_trips(&clicks.map(|click| (1_u8, click)));
}

#[test]
fn optional_text_that_looks_missing_round_trips() {
    let texts = [None, Some(""), Some(" "), Some("NA"), Some("NULL")];
    assert_round_trips(&texts.map(|text| (1_u8, text.map(String::from))));
}

/// Counts each key twice, with a restart in between, and gets the keys back.
fn assert_are_keys<K: Record + Key<Owned = K> + penstock::OwnedKey + Debug + PartialEq>(
    keys: Vec<K>,
) {
    let (rig, sink) = (Rig::<K>::new(), MemorySink::new());
    for _ in 0..2 {
        let counts = rig.rows().group_by(K::clone);
        let counts = counts.agg("n", penstock::aggregate::functions::count(), |_| ());
        let writer = counts.select(|key, (n,)| (key, n)).write_stream().output_mode(Complete);
        let query = writer.sink(sink.clone()).checkpoint_store(rig.store.clone()).start().unwrap();
        rig.feed(&query, keys.clone());
        query.stop().unwrap();
    }
    let counts = sink.rows();
    assert_eq!(counts.len(), keys.len(), "{counts:?}");
    assert!(keys.into_iter().all(|key| counts.contains(&(key, 2))), "{counts:?}");
}

#[test]
fn records_and_enums_are_keys() {
    assert_are_keys(orders());
    let pairs = [("ab", "c"), ("a", "bc"), ("a\0", ""), ("a", "\0")];
    assert_are_keys(pairs.map(|(a, b)| (a.to_owned(), b.to_owned())).into());
}

#[test]
fn a_foreign_type_is_a_join_key_and_a_record_joins_on_its_missing_fields() {
    let orders = session().table_of(orders());
    let pairs = stream_query! {
        from a in orders.clone();
        join b in orders on AsKey(a.order_id) == AsKey(b.order_id) && a.ship_to == b.ship_to;
        select a.total.0 + b.total.0;
    };
    assert_eq!(super::rig::sorted(pairs.collect().unwrap()), [-2, 0, 2]);
}
