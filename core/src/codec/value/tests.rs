use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::{decode, encode_by_serde};
use crate::time::Timestamp;

fn bytes(value: &impl Serialize) -> Vec<u8> {
    let mut out = Vec::new();
    encode_by_serde(value, &mut out).unwrap();
    out
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Plain {
    Unit,
    One(Timestamp),
    Two(u8, char),
    Named { wide: i128 },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Untagged {
    Number(u32),
    Inner(Inner),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Inner {
    at: Timestamp,
    address: IpAddr,
    twice: Option<Option<u8>>,
    plain: Vec<Plain>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Awkward {
    #[serde(flatten)]
    inner: Inner,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    skipped: Vec<u8>,
    untagged: Vec<Untagged>,
    by_pair: BTreeMap<(i8, bool), Plain>,
    json: serde_json::Value,
}

fn awkward() -> Awkward {
    let inner = |at| Inner {
        at,
        address: IpAddr::from([127, 0, 0, 1]),
        twice: Some(None),
        plain: vec![Plain::Unit, Plain::One(at), Plain::Two(1, 'é'), Plain::Named { wide: -1 }],
    };
    Awkward {
        inner: inner(Timestamp::from_micros(1)),
        skipped: Vec::new(),
        untagged: vec![Untagged::Number(7), Untagged::Inner(inner(Timestamp::MAX))],
        by_pair: [((-1, true), Plain::Named { wide: i128::MIN })].into(),
        json: serde_json::json!({"a": [1, -2, 0.5, null, "x"]}),
    }
}

#[test]
fn awkward_serde_types_come_back_whole() {
    let mut value = awkward();
    // Serde's own buffer for `flatten` and `untagged` holds no 128-bit integers.
    value.inner.plain.pop();
    value.untagged.iter_mut().for_each(|item| {
        if let Untagged::Inner(inner) = item {
            inner.plain.pop();
        }
    });
    assert_eq!(decode::<Awkward>(&bytes(&value)).unwrap(), value);
}

#[test]
fn a_struct_may_be_reordered_and_gain_an_optional_field() {
    #[derive(Serialize)]
    struct Old {
        a: u8,
        b: u8,
        gone: Plain,
    }
    #[derive(Debug, PartialEq, Deserialize)]
    struct New {
        b: Option<u64>,
        c: Option<u8>,
        a: u8,
    }
    let old = Old { a: 1, b: 2, gone: Plain::Two(3, 'x') };
    assert_eq!(decode::<New>(&bytes(&old)).unwrap(), New { b: Some(2), c: None, a: 1 });
}

#[test]
fn truncated_input_is_an_error_and_damaged_input_is_no_panic() {
    let good = bytes(&awkward());
    for len in 0..good.len() {
        assert!(decode::<serde::de::IgnoredAny>(&good[..len]).is_err(), "{len}");
    }
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..5_000 {
        let mut damaged = good.clone();
        damaged[random.usize(..good.len())] = random.u8(..24);
        let _ = decode::<Awkward>(&damaged);
    }
    assert!(decode::<serde::de::IgnoredAny>(&[super::tag::SOME; 100_000]).is_err());
}
