//! The registry's client, against a mock.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::NaiveDate;
use penstock::format::{
    Avro, Decode, Decoder, Encode, FormatContext, Frame, Json, Protobuf, RowError,
};
use penstock::prelude::*;
use penstock::{ErrorKind, Schema};
use penstock_tests::checks::assert_mentions;
use rust_decimal::Decimal;
use serde_json::json;
use uuid::Uuid;

use super::mock::MockRegistry;

/// `peers/confluent.py` has the same rows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
pub struct Sale {
    id: i64,
    customer: Uuid,
    price: Decimal,
    at: Timestamp,
    day: NaiveDate,
    note: Option<String>,
    counts: BTreeMap<String, i32>,
    channel: Channel,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
enum Channel {
    Web,
    Shop,
}

pub fn sales() -> [Sale; 2] {
    let first = Sale {
        id: 1,
        customer: "67e55044-10b1-426f-9247-bb680e5fe0c8".parse().unwrap(),
        price: "-123456789012345678.1234567891".parse().unwrap(),
        at: "2024-02-29T12:34:56.789Z".parse().unwrap(),
        day: "9999-12-31".parse().unwrap(),
        note: Some("é😀".to_owned()),
        counts: [("a".to_owned(), -1)].into(),
        channel: Channel::Web,
    };
    let (note, counts, channel) = (None, BTreeMap::new(), Channel::Shop);
    [first.clone(), Sale { id: i64::MAX, note, counts, channel, ..first }]
}

fn decode<T>(format: impl Decode<T>, bytes: &[u8]) -> Result<T, RowError> {
    Arc::new(format).decoder(&FormatContext::new(&Schema::Any))?.decode(Frame::new(bytes))
}

fn encode<T>(format: &impl Encode<T>, row: T) -> Result<Vec<u8>, BoxError> {
    let mut bytes = Vec::new();
    format.encode(&row, &mut bytes).map(|()| bytes)
}

#[test]
fn a_schema_is_asked_for_once_with_those_that_it_refers_to() {
    let mock = MockRegistry::new();
    let money = json!({ "type": "record", "name": "a.Money", "fields": [{ "name": "_1", "type": "long" }] });
    let sale = json!({ "type": "record", "name": "a.Sale", "fields": [{ "name": "_1", "type": "Money" }] });
    let references = json!([{ "name": "a.Money", "subject": "a/money", "version": 1 }]);
    mock.state().register("a/money", json!({ "schema": money.to_string() }));
    mock.state().register("sales", json!({ "schema": sale.to_string(), "references": references }));

    let registry = mock.client().basic_auth("me", "secret");
    for _ in 0..3 {
        assert_eq!(
            decode::<((i64,),)>(registry.format(Avro::new()), b"\0\0\0\0\x02\x0e").unwrap(),
            ((7,),)
        );
    }
    let expected = ["/schemas/ids/2", "/subjects/a%2Fmoney/versions/1"];
    assert_eq!(
        mock.state().requests,
        expected.map(|path| format!("GET {path} HTTP/1.1 Basic bWU6c2VjcmV0"))
    );
    let latest = registry.format(Avro::new()).subject("sales").use_latest();
    assert_eq!(encode(&latest, ((7_i64,),)).unwrap(), b"\0\0\0\0\x02\x0e");
}

#[test]
fn only_a_message_that_is_at_fault_is_a_bad_row() {
    let mock = MockRegistry::new();
    let bytes = encode(&mock.client().format(Avro::new()).subject("s"), 7_i64).unwrap();
    let read = |registry: penstock::format::SchemaRegistry, bytes: &[u8]| {
        decode::<i64>(registry.retry_for(millis(300)).format(Avro::new()), bytes).unwrap_err()
    };
    for (bytes, says) in
        [(&b"7"[..], "does not name a schema"), (b"\0\0\0\0\x09\x02", "has no schema 9")]
    {
        assert!(matches!(read(mock.client(), bytes), RowError::Bad(why) if why.contains(says)));
    }
    assert_mentions(
        decode::<i64>(mock.client().format(Json), &bytes).unwrap_err(),
        &["is AVRO, and not JSON"],
    );

    let elsewhere =
        penstock::format::SchemaRegistry::new(mock.url.replace("//", "//me:secret@") + "/wrong");
    let wrong_url = (read(elsewhere, &bytes), ErrorKind::Query, "404");
    let failures = [(503, ErrorKind::Io, "gave up"), (401, ErrorKind::Query, "credentials")].map(
        |(status, kind, says)| {
            mock.state().failure = Some(status);
            (read(mock.client(), &bytes), kind, says)
        },
    );
    for (error, kind, says) in failures.into_iter().chain([wrong_url]) {
        let RowError::Fatal(error) = error else { panic!("{error} is a bad row") };
        assert_mentions(&error, &[says]);
        assert_eq!((error.kind(), error.to_string().contains("secret")), (kind, false));
    }
}

#[test]
fn a_value_of_plain_bytes_has_no_length() {
    let mock = MockRegistry::new();
    let (format, value) = (mock.client().format(Avro::new()).subject("s"), vec![9_u8; 200]);
    let bytes = encode(&format, value.clone()).unwrap();
    assert_eq!((&bytes[5..], &decode::<Vec<u8>>(format, &bytes).unwrap()), (&*value, &value));
}

#[test]
fn a_protobuf_message_is_not_read_as_another() {
    #[derive(Clone, PartialEq, prost::Message)]
    struct Refund {
        #[prost(int64, tag = "1")]
        cents: i64,
    }
    let proto = r#"syntax = "proto3"; package shop;
        message Sale { int64 id = 1; map<string, int32> counts = 2; message Line { int64 n = 1; } }
        message Refund { int64 cents = 1; }"#;
    let mock = MockRegistry::new();
    let format = |protobuf: Protobuf| mock.client().format(protobuf.schema(proto)).subject("s");
    let written = |protobuf| encode(&format(protobuf), Refund { cents: 5 });
    assert_eq!(written(Protobuf::new()).unwrap(), b"\0\0\0\0\x01\x02\x02\x08\x05");
    assert_eq!(written(Protobuf::new().message("shop.Sale.Line")).unwrap()[5..8], [4, 0, 0]);
    assert_mentions(
        written(Protobuf::new().message("Sale")).unwrap_err(),
        &["`shop.Sale`, `shop.Sale.Line`"],
    );

    let sale = written(Protobuf::new().message("shop.Sale")).unwrap();
    assert_eq!(sale[5..], [0, 8, 5]);
    assert_mentions(
        decode::<Refund>(format(Protobuf::new()), &sale).unwrap_err(),
        &["it is a `shop.Sale`"],
    );
}

#[test]
fn a_protobuf_message_that_could_be_either_of_two_is_refused() {
    #[derive(Clone, PartialEq, prost::Message)]
    struct Paid {
        #[prost(int64, tag = "1")]
        cents: i64,
    }
    let read = |messages: &str, protobuf: Protobuf, index: u8| {
        let (mock, proto) = (MockRegistry::new(), format!("syntax = \"proto3\"; {messages}"));
        mock.state().register("s", json!({ "schemaType": "PROTOBUF", "schema": proto }));
        decode::<Paid>(mock.client().format(protobuf), &[0, 0, 0, 0, 1, 4, 0, index * 2, 8, 9])
    };
    // Java's index 1 is `Refund`, and Python's is `Paid`.
    let nested = "message Order { map<string, int32> m = 1; message Paid {} message Refund {} }";
    assert_eq!(read(nested, Protobuf::new(), 0).unwrap().cents, 9);
    assert_mentions(read(nested, Protobuf::new(), 1).unwrap_err(), &["could be", "`message`"]);
    assert_eq!(read(nested, Protobuf::new().message("Order.Paid"), 1).unwrap().cents, 9);
    assert_mentions(read(nested, Protobuf::new(), 2).unwrap_err(), &["it is a `Order.Refund`"]);

    let twins = "message Order { message Paid {} } message Invoice { message Paid {} }";
    assert_mentions(
        read(twins, Protobuf::new(), 0).unwrap_err(),
        &["`Order.Paid`", "`Invoice.Paid`"],
    );
}
