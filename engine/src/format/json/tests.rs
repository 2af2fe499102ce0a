//! Whatever the fast path accepts, serde_json accepts as the same value, once any respelled key is
//! matched. What it writes, serde_json writes alike.
//! `PENSTOCK_FUZZ_LINES` makes this a longer run.

use std::collections::BTreeMap;
use std::fmt::Debug;

use fastrand::Rng;
use serde::{Deserialize, Serialize};

use super::keys::KeyMatcher;
use super::read::FastPath;
use super::{probe, write};
use crate::format::{Decode, Decoder, FormatContext, Frame, Json};
use crate::{Record, Text, Timestamp};

macro_rules! records {
    ($($item:item)*) => {$(
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
        #[record(crate = crate)]
        $item
    )*};
}

records! {
    struct Plain { a: i64, b: String, c: Option<u8>, d: Text, e: Timestamp }

    #[serde(deny_unknown_fields)]
    struct Nested { a: f64, b: Kind, c: Vec<Option<i32>>, d: BTreeMap<String, bool>, e: Option<Wrapped> }

    struct Attributed {
        #[serde(alias = "x")]
        a: u64,
        #[serde(rename = "c", default)]
        b: Option<String>,
        #[serde(skip)]
        skipped: u8,
        #[serde(deserialize_with = "doubled")]
        d: i128,
    }

    struct Defaulted { a: Option<f32>, #[serde(default)] b: String, #[serde(skip)] skipped: u8, c: Option<char> }

    enum Kind { View, Other(i8) }

    struct Wrapped(u16);
}

fn doubled<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<i128, D::Error> {
    i64::deserialize(deserializer).map(|n| i128::from(n) * 2)
}

const INTEGERS: &[&str] = &[
    "0",
    "7",
    "-7",
    "255",
    "12345678",
    "99999999",
    "123456789012345",
    "1234567890123456",
    "-9223372036854775808",
];
const ODD_NUMBERS: &[&str] = &[
    "-0",
    "01",
    "-",
    "1.0",
    "1e3",
    "1E+2",
    "0.1",
    "1.",
    "256",
    "18446744073709551615",
    "18446744073709551616",
    "1e999",
    "+1",
];
const STRINGS: &[&str] = &[
    r#""""#,
    r#""x""#,
    r#""View""#,
    r#""é日本 !#]""#,
    r#""2013-01-01T10:00:00Z""#,
    r#""a \" \\ \n \u00e9 \ud83d\ude00""#,
    r#""0123456789012345678901234567890123456789ab""#,
];
const OTHERS: &[&str] = &[
    "null",
    "true",
    "false",
    "nul",
    "[]",
    "[1,null]",
    "[1,]",
    "{}",
    r#"{"k":true}"#,
    r#"{"Other":-3}"#,
    r#""\ud83d""#,
    r#""\x""#,
    "\"\t\"",
    "",
];

/// A line that starts from `likely` values for the keys `a` to `e`, and is often bent or broken.
fn line(random: &mut Rng, likely: &[&[&str]]) -> String {
    let pick = |random: &mut Rng, from: &[&str]| from[random.usize(..from.len())].to_owned();
    let mut fields: Vec<_> = ["a", "b", "c", "d", "e"]
        .iter()
        .zip(likely)
        .map(|(key, values)| (*key, pick(random, values)))
        .collect();
    let any = [INTEGERS, ODD_NUMBERS, STRINGS, OTHERS].concat();
    for _ in 0..random.u8(..3) {
        let at = random.usize(..fields.len());
        match random.u8(..6) {
            0 => random.shuffle(&mut fields),
            1 => fields.insert(
                at,
                (["x", "a", "\\u0061", "extra"][random.usize(..4)], pick(random, &any)),
            ),
            2 => drop(fields.remove(at)),
            3 => fields[at].1 = (random.i64(..) >> random.u32(..64)).to_string(),
            _ => fields[at].1 = pick(random, &any),
        }
    }
    let space = ["", "", "", " ", "\t\r"][random.usize(..5)];
    let fields: Vec<_> = fields
        .iter()
        .map(|(key, value)| format!("{space}\"{key}\"{space}:{space}{value}{space}"))
        .collect();
    let mut chars: Vec<_> = format!("{{{}}}{space}", fields.join(",")).chars().collect();
    while random.u8(..4) == 0 && !chars.is_empty() {
        let (at, odd) = (
            random.usize(..chars.len()),
            random.choice("\"\\,:{}[] 09-.e\0\u{1f}\u{7f}é".chars().collect::<Vec<_>>()).unwrap(),
        );
        match random.u8(..3) {
            0 => drop(chars.remove(at)),
            1 => chars.insert(at, odd),
            _ => chars[at] = odd,
        }
    }
    chars.into_iter().collect()
}

fn decode<T: Record>(decoder: &mut FastPath, text: &str) -> Option<(T, usize)> {
    let mut decoded = None;
    decoder.decode::<T, true>(text, |row, len| decoded = Some((row, len)));
    decoded
}

fn is_written_alike(row: &impl Serialize) {
    let mut ours = b"before".to_vec();
    let ours = write::write(row, &mut ours).map(|()| String::from_utf8(ours).unwrap());
    assert_eq!(ours.ok(), serde_json::to_string(row).ok().map(|line| format!("before{line}")));
}

#[test]
fn odd_shapes_are_written_as_serde_json_writes_them() {
    #[derive(Serialize)]
    struct Quoted<T> {
        #[serde(rename = "a \"b\"", skip_serializing_if = "Option::is_none")]
        a: Option<T>,
    }
    #[derive(Serialize)]
    struct Outer<T> {
        inner: T,
    }
    is_written_alike(&Quoted { a: Some(1) });
    is_written_alike(&Outer { inner: Quoted::<u8> { a: None } });
    is_written_alike(&Outer { inner: Outer { inner: (1e300, "\u{7f}\u{1f}", u128::MAX) } });
    is_written_alike(&Outer { inner: BTreeMap::from([((1, 2), 3)]) });
    is_written_alike(&Outer { inner: (BTreeMap::from([(-1, ())]), BTreeMap::from([(true, 'a')])) });
    is_written_alike(&[Ok::<_, (u8, u8)>(Vec::<u8>::new()), Err((1, 2))]);
    is_written_alike(&"tab\t");
}

fn agrees<T: Record + Debug>(likely: &[&[&str]]) {
    let lines = std::env::var("PENSTOCK_FUZZ_LINES").map_or(20_000, |lines| lines.parse().unwrap());
    let (mut decoder, mut valid, mut accepted) =
        (FastPath::new(&T::schema(), &[], &[]).unwrap(), 0_u64, 0);
    let mut keys = KeyMatcher::at_any_depth(&T::schema()).0;
    for seed in 0..lines {
        let line = line(&mut Rng::with_seed(seed), likely);
        let expected: Option<T> = match keys.has_respelled_key(line.as_bytes()) {
            true => Json.decode(line.as_bytes()).ok(),
            false => serde_json::from_str(&line).ok(),
        };
        expected.iter().for_each(is_written_alike);
        valid += u64::from(expected.is_some());
        decoder.by_name_for = (seed % 2) as u32;
        decoder.decode::<T, false>(&line, |message, _| {
            assert_eq!(
                format!("{:?}", Some(message)),
                format!("{expected:?}"),
                "seed {seed}: {line}"
            );
        });
        decoder.by_name_for = (seed % 2) as u32;
        if let Some(ours) =
            decode::<T>(&mut decoder, &format!("{line}\n{}", ["", "\"}\n"][seed as usize / 2 % 2]))
        {
            assert_eq!(
                format!("{:?}", Some(ours)),
                format!("{:?}", expected.map(|row| (row, line.len() + 1))),
                "seed {seed}: {line}"
            );
            accepted += 1;
        }
    }
    assert!(
        valid > lines / 10 && accepted > valid * 8 / 10,
        "{accepted} of {valid} valid lines took the fast path"
    );
}

#[test]
fn plain_records_agree_with_serde_json() {
    agrees::<Plain>(&[
        INTEGERS,
        STRINGS,
        &["null", "0", "255"],
        STRINGS,
        &["1357034400000", "-1", STRINGS[4]],
    ]);
}

#[test]
fn nested_records_agree_with_serde_json() {
    agrees::<Nested>(&[
        &["0.1", "-0", "1e3", "7"],
        &[STRINGS[2], OTHERS[9]],
        &OTHERS[4..6],
        &OTHERS[7..9],
        &["null", "7"],
    ]);
}

#[test]
fn records_with_serde_attributes_agree_with_serde_json() {
    agrees::<Attributed>(&[INTEGERS, INTEGERS, STRINGS, INTEGERS]);
    agrees::<Defaulted>(&[ODD_NUMBERS, STRINGS, &["null", STRINGS[1]]]);
}

#[test]
fn unused_text_is_left_empty_and_is_still_checked() {
    let mut decoder = FastPath::new(&Plain::schema(), &["b"], &[]).unwrap();
    let (row, _) =
        decode::<Plain>(&mut decoder, "{\"a\":1,\"b\":\"b\",\"c\":2,\"d\":\"d\",\"e\":3}\n")
            .unwrap();
    assert_eq!((row.a, &*row.b, &*row.d), (1, "", "d"));
    assert!(
        decode::<Plain>(&mut decoder, "{\"a\":1,\"b\":5,\"c\":2,\"d\":\"d\",\"e\":3}\n").is_none()
    );
}

#[test]
fn a_type_that_is_no_record_shows_its_fields() {
    #[derive(Deserialize)]
    #[expect(dead_code)]
    struct Tree {
        #[serde(rename = "at")]
        time: Option<Timestamp>,
        sizes: BTreeMap<String, Vec<Wrapped>>,
        kind: Kind,
        kids: Vec<Tree>,
    }
    assert_eq!(
        probe::probed::<Tree>().schema.to_string(),
        "{at: timestamp?, sizes: [string => [u16]], kind: any, kids: [any]}"
    );
}

#[test]
fn an_alias_is_not_taken_for_the_next_field() {
    #[derive(Debug, Deserialize)]
    #[expect(dead_code)]
    struct Renamed {
        #[serde(alias = "b")]
        a: u8,
        c: Option<u8>,
    }
    let cx = FormatContext::new(&crate::Schema::Any);
    let mut decoder = Decode::<Renamed>::decoder(Json.into(), &cx).unwrap();
    let error = decoder.decode(Frame::new(br#"{"a":1,"b":2}"#)).unwrap_err();
    assert_eq!(error.to_string(), "duplicate field `a`");
}
