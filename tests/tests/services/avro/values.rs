//! Single Avro values: other versions of a schema, and broken bytes.

use std::collections::BTreeMap;
use std::fmt::Debug;

use penstock::format::{Avro, Decode, Encode};
use penstock::prelude::*;
use penstock_tests::checks::assert_mentions;
use penstock_tests::every_type::EveryType;
use rust_decimal::Decimal;
use serde_json::{Value, json};

pub fn bytes_of<T: Record>(avro: &Avro, row: &T) -> Result<Vec<u8>, BoxError> {
    let mut bytes = Vec::new();
    avro.encode(row, &mut bytes).map(|()| bytes)
}

pub fn by(schema: Value) -> Avro {
    Avro::new().schema(schema.to_string())
}

/// Writes a row by its own schema, and reads it as another type.
pub fn as_other<W: Record, R: Record>(row: W) -> Result<R, BoxError> {
    Avro::new().schema(Avro::new().schema_of::<W>()?).decode(&bytes_of(&Avro::new(), &row)?)
}

#[track_caller]
pub fn assert_round_trips<T: Record + Debug + PartialEq>(rows: impl IntoIterator<Item = T>) {
    rows.into_iter().for_each(|row| assert_eq!(as_other::<T, T>(row.clone()).unwrap(), row));
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
struct Boxed {
    value: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
#[serde(rename_all = "kebab-case")]
enum Payment {
    GiftCard(Option<String>),
    Cash,
    Split(u8, u8),
    Card { last_four: u16 },
    Boxed(Boxed),
    String(Vec<Payment>),
}

#[test]
fn enums_maps_and_extremes_come_back() {
    use Payment::*;
    let boxed = Boxed(self::Boxed { value: 3 });
    let all = [GiftCard(None), Cash, Split(1, 2), Card { last_four: 7 }, boxed, String(vec![Cash])];
    assert_round_trips(all.clone());
    assert_round_trips([(1_u8, None), (2, Some(all.to_vec()))]);
    assert_round_trips([BTreeMap::from([(-1_i32, vec![0_u8, 255]), (2, vec![])]), BTreeMap::new()]);
    assert_round_trips([0, -1, 127, 128, -128, -129, 10_i128.pow(38) - 1, 1 - 10_i128.pow(38)]);
    assert_round_trips([i64::MIN, i64::MAX]);
    assert_round_trips([Timestamp::MIN, Timestamp::MAX]);
    assert_round_trips([json!({ "a": [1, null] }), json!(null), json!("text")]);
    assert_mentions(bytes_of(&Avro::new(), &u64::MAX).unwrap_err(), &["does not fit"]);
    let third = Decimal::ONE / Decimal::from(3);
    assert_mentions(bytes_of(&Avro::new(), &(third,)).unwrap_err(), &["`_1`", "decimal(38, 18)"]);
}

#[test]
fn an_older_or_a_newer_schema_is_resolved_against_the_record() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
    enum Size {
        Small,
        Huge,
    }
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
    enum KnownSize {
        Small,
        #[serde(other)]
        Other,
    }
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
    #[serde(rename_all = "camelCase")]
    struct Old {
        dropped: Vec<BTreeMap<String, f32>>,
        unit_count: i32,
        clerk: String,
        size: Size,
        weight: Option<i32>,
    }
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
    struct New {
        size: KnownSize,
        #[serde(alias = "clerk")]
        seller: Option<String>,
        unit_count: i64,
        weight: f64,
        coupon: Option<String>,
        #[serde(default)]
        tags: Vec<String>,
    }
    let dropped = vec![BTreeMap::from([("a".to_owned(), 1.0)])];
    let old =
        Old { dropped, unit_count: 2, clerk: "Kim".into(), size: Size::Huge, weight: Some(3) };
    let (size, seller) = (KnownSize::Other, Some("Kim".to_owned()));
    let new = New { size, seller, unit_count: 2, weight: 3.0, coupon: None, tags: Vec::new() };
    assert_eq!(as_other::<_, New>(old.clone()).unwrap(), new);

    assert_mentions(as_other::<_, New>(Old { weight: None, ..old }).unwrap_err(), &["`weight`"]);
    assert_mentions(
        as_other::<_, Old>(New { unit_count: 1 << 40, ..new.clone() }).unwrap_err(),
        &["`size`"],
    );
    assert_mentions(as_other::<_, i32>(1_i64 << 40).unwrap_err(), &["expected i32"]);
    assert_mentions(
        as_other::<_, Boxed>(new).unwrap_err(),
        &["`New` has none of the fields `value`"],
    );
}

#[test]
fn a_time_has_its_writers_unit() {
    let time = "2024-02-29T12:00:00.250Z".parse::<Timestamp>().unwrap();
    for (unit, number) in [
        ("millis", time.as_millis()),
        ("micros", time.as_micros()),
        ("nanos", time.as_micros() * 1000),
    ] {
        let avro = by(json!({ "type": "long", "logicalType": format!("timestamp-{unit}") }));
        let bytes = bytes_of(&Avro::new(), &number).unwrap();
        assert_eq!(bytes_of(&avro, &time).unwrap(), bytes);
        assert_eq!(Decode::<Timestamp>::decode(&avro, &bytes).unwrap(), time);
        assert_eq!(
            Decode::<jiff::Timestamp>::decode(&avro, &bytes).unwrap().as_millisecond(),
            time.as_millis()
        );
    }
    let millis = by(json!({ "type": "long", "logicalType": "timestamp-millis" }));
    assert_mentions(bytes_of(&millis, &(time + micros(1))).unwrap_err(), &["round it"]);
    assert_mentions(as_other::<_, Timestamp>(5_i64).unwrap_err(), &["no unit"]);
}

#[test]
fn a_row_is_written_by_a_given_schema() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
    struct Sale {
        unit_price: Decimal,
        id: i32,
    }
    let price = json!({ "type": "fixed", "name": "P", "size": 3, "logicalType": "decimal", "precision": 6, "scale": 2 });
    let avro = by(json!({ "type": "record", "name": "Sale", "fields": [
        { "name": "id", "type": ["string", "long"] },
        { "name": "channel", "type": "string", "default": "web" },
        { "name": "unitPrice", "type": price },
    ] }));
    let sale = Sale { unit_price: Decimal::new(-25, 1), id: 1 };
    let bytes = bytes_of(&avro, &sale).unwrap();
    assert_eq!(bytes, b"\x02\x02\x06web\xff\xff\x06");
    assert_eq!(Decode::<Sale>::decode(&avro, &bytes).unwrap(), sale);
    assert_mentions(
        bytes_of(&avro, &Boxed { value: 1 }).unwrap_err(),
        &["`value`", "does not have it"],
    );
}

#[test]
fn a_broken_length_is_refused_before_it_takes_memory_or_time() {
    let huge = bytes_of(&Avro::new(), &(1_i64 << 60)).unwrap();
    let refusal = |schema, bytes: &[u8]| Decode::<Value>::decode(&by(schema), bytes).unwrap_err();
    assert_mentions(refusal(json!("string"), &huge), &["cut short"]);
    assert_mentions(refusal(json!({ "type": "array", "items": "null" }), &huge), &["limit"]);
    assert_mentions(refusal(json!("long"), &[0xff; 11]), &["64 bits"]);
    assert_mentions(refusal(json!("long"), &[0, 0]), &["1 bytes follow"]);
    let endless =
        json!({ "type": "record", "name": "A", "fields": [{ "name": "a", "type": "A" }] });
    assert_mentions(refusal(endless, &[]), &["127 deep"]);
    // Each record holds the one before it twice, and none takes a byte.
    let doubling = (1..30).fold(json!({ "type": "record", "name": "R0", "fields": [] }), |inner, n| {
        let fields = json!([{ "name": "a", "type": inner }, { "name": "b", "type": format!("R{}", n - 1) }]);
        json!({ "type": "record", "name": format!("R{n}"), "fields": fields })
    });
    assert_mentions(refusal(doubling, &[]), &["limit"]);
}

#[test]
fn damaged_bytes_never_panic_and_a_cut_value_is_never_a_row() {
    let mut rng = fastrand::Rng::with_seed(1);
    for id in 0..40 {
        let mut bytes = bytes_of(&Avro::new(), &EveryType::random(id, &mut rng)).unwrap();
        let read = |bytes: &[u8]| Decode::<EveryType>::decode(&Avro::new(), bytes);
        assert!(read(&bytes).is_ok() && read(&bytes[..rng.usize(..bytes.len())]).is_err());
        for _ in 0..20 {
            let at = rng.usize(..bytes.len());
            bytes[at] = rng.u8(..);
            drop(read(&bytes));
        }
    }
}
