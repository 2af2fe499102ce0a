//! Which field, branch or symbol of an Avro schema a name of serde's stands for.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use penstock::format::{Avro, Decode};
use penstock::prelude::*;
use penstock_tests::checks::assert_mentions;
use serde_json::{Value, json};

use super::values::{as_other, assert_round_trips, by, bytes_of};

macro_rules! records {
    ($($item:item)*) => {$(
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
        $item
    )*};
}

records! {
    struct Id { id: i64 }
    struct Holder<T> { held: T }
    struct Renamed<T> { #[serde(alias = "held")] kept: T }
    enum Unit { Mb, #[serde(rename = "MB")] Megabytes, Kb }
}

fn record(name: &str, fields: Value) -> Value {
    json!({ "type": "record", "name": name, "fields": fields })
}

#[test]
fn names_are_matched_behind_an_alias_and_in_a_type_that_contains_itself() {
    records! {
        #[serde(rename_all = "camelCase")]
        struct Old { zip_code: Option<i32> }
        struct New { zip_code: Option<i32> }
        struct Aliased { #[serde(alias = "zip_code")] postcode: Option<i32> }
        #[serde(rename_all = "SCREAMING_SNAKE_CASE")]
        enum OldState { InProgress }
        enum State { InProgress, #[serde(other)] Other }
        enum OldPayment { Card(i32) }
        enum Payment { #[serde(alias = "Card")] Credit(i32), #[serde(other)] Other }
        struct Node { unit_price: Option<i32>, next: Option<Box<Node>> }
    }
    let held = Old { zip_code: Some(7) };
    assert_eq!(as_other::<_, Aliased>(held.clone()).unwrap().postcode, Some(7));
    assert_eq!(as_other::<_, Renamed<New>>(Holder { held }).unwrap().kept.zip_code, Some(7));
    let state = as_other::<_, Renamed<State>>(Holder { held: OldState::InProgress });
    assert_eq!(state.unwrap().kept, State::InProgress);
    assert_eq!(as_other::<_, Payment>(OldPayment::Card(1)).unwrap(), Payment::Credit(1));

    let fields = json!([{ "name": "unitPrice", "type": "int" }, { "name": "next", "type": ["null", "Node"] }]);
    let node: Node = by(record("Node", fields)).decode(&[2, 2, 4, 0]).unwrap();
    assert_eq!(node.next.unwrap().unit_price, Some(2));
}

#[test]
fn a_struct_is_the_record_of_a_union_that_has_its_name() {
    records! {
        struct Created { id: i64 }
        struct Deleted { id: i64 }
    }
    let fields = json!([{ "name": "id", "type": "long" }]);
    let union = by(json!([record("Created", fields.clone()), record("Deleted", fields)]));
    let bytes = bytes_of(&union, &Deleted { id: 7 }).unwrap();
    assert_eq!(bytes, [2, 14]);
    assert_eq!(Decode::<Deleted>::decode(&union, &bytes).unwrap().id, 7);
    assert_mentions(Decode::<Created>::decode(&union, &bytes).unwrap_err(), &["`Deleted`"]);
    assert_mentions(bytes_of(&union, &Id { id: 7 }).unwrap_err(), &["`Id`"]);
}

#[test]
fn symbols_that_differ_only_in_case_stay_apart() {
    records! { enum Known { Mb, #[serde(other)] Other } }
    assert_eq!(as_other::<_, Known>(Unit::Megabytes).unwrap(), Known::Other);
    let symbols = |symbols| by(json!({ "type": "enum", "name": "Unit", "symbols": symbols }));
    assert_mentions(bytes_of(&symbols(["Mb", "Kb"]), &Unit::Megabytes).unwrap_err(), &["MB"]);
    assert_eq!(bytes_of(&symbols(["MB", "KB"]), &Unit::Kb).unwrap(), [2]);
    assert_mentions(bytes_of(&symbols(["MB", "KB"]), &"KB-".to_owned()).unwrap_err(), &["KB-"]);
}

#[test]
fn a_variant_comes_back_whatever_its_value_looks_like() {
    records! {
        struct Wrapper<T> { value: T }
        enum Event {
            Set(Wrapper<Value>),
            Map(Wrapper<BTreeMap<String, Value>>),
            Twice(Wrapper<Wrapper<i32>>),
            Maybe(Option<Wrapper<i32>>),
            Json(Value),
        }
        #[serde(rename_all = "lowercase")]
        enum Cell { Null, Long(i64) }
    }
    assert_round_trips([
        Event::Set(Wrapper { value: json!(5) }),
        Event::Map(Wrapper { value: [("a".into(), json!(1))].into() }),
        Event::Twice(Wrapper { value: Wrapper { value: 1 } }),
        Event::Maybe(Some(Wrapper { value: 1 })),
        Event::Json(json!({ "value": 1 })),
    ]);
    assert_round_trips([None, Some(Cell::Null), Some(Cell::Long(1))].map(|held| Holder { held }));
}

#[test]
fn a_lacking_field_gets_its_default_and_a_skipped_one_is_empty() {
    records! {
        struct Sparse {
            id: i64,
            #[serde(default, skip_serializing_if = "String::is_empty")]
            note: String,
        }
    }
    assert_round_trips([Sparse { id: 1, note: String::new() }]);
    let fields = json!([
        { "name": "id", "type": "long" },
        { "name": "note", "type": ["string", "null"], "default": "web" },
        { "name": "list", "type": { "type": "array", "items": "int" }, "default": [1] },
        { "name": "bytes", "type": "bytes", "default": "\u{ff}" },
        { "name": "rate", "type": "float", "default": 0.1 },
    ]);
    let avro = by(record("Wide", fields));
    let read = |bytes: Vec<u8>| Decode::<Value>::decode(&avro, &bytes).unwrap();
    let all = json!({ "id": 1, "note": "web", "list": [1], "bytes": [255], "rate": 0.1_f32 });
    assert_eq!(read(bytes_of(&avro, &Id { id: 1 }).unwrap()), all);
    let sparse = Sparse { id: 1, note: String::new() };
    assert_eq!(read(bytes_of(&avro, &sparse).unwrap())["note"], Value::Null);
}

#[test]
fn a_number_is_no_time_and_a_time_keeps_its_unit() {
    records! {
        struct Millis { #[serde(with = "chrono::serde::ts_milliseconds")] held: DateTime<Utc> }
    }
    let either = by(json!(["int", { "type": "long", "logicalType": "timestamp-millis" }]));
    assert_eq!(bytes_of(&either, &5).unwrap(), [0, 10]);
    let held: DateTime<Utc> = "2024-02-29T12:00:00.250Z".parse().unwrap();
    assert_eq!(as_other::<_, Millis>(Holder { held }).unwrap().held, held);
    let own = bytes_of(&Avro::new(), &Millis { held }).unwrap();
    assert_eq!(Decode::<Millis>::decode(&Avro::new(), &own).unwrap().held, held);
}
