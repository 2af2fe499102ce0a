//! Records whose `Deserialize` does not undo their `Serialize`, one for each way to make that so.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use fastrand::Rng;
use penstock::prelude::*;
use serde::{Deserializer, Serializer};

pub fn times_100<'de, D: Deserializer<'de>>(input: D) -> Result<i64, D::Error> {
    i64::deserialize(input).map(|n| n * 100)
}

pub fn from_text<'de, D: Deserializer<'de>>(input: D) -> Result<i64, D::Error> {
    String::deserialize(input)?.parse().map_err(serde::de::Error::custom)
}

fn masked<S: Serializer>(_: &String, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_str("***")
}

/// Writes only whole hundreds.
mod rounded {
    pub use super::times_100 as deserialize;

    pub fn serialize<S: serde::Serializer>(cents: &i64, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_i64(cents / 100)
    }
}

/// Another crate's type, which has nothing of serde.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Foreign(pub u8);

mod foreign {
    use serde::Deserialize;

    pub fn serialize<S: serde::Serializer>(
        value: &super::Foreign,
        out: S,
    ) -> Result<S::Ok, S::Error> {
        out.serialize_u8(value.0)
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(
        input: D,
    ) -> Result<super::Foreign, D::Error> {
        u8::deserialize(input).map(super::Foreign)
    }
}

macro_rules! records {
    ($($item:item)*) => {$(#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)] $item)*};
}

pub(super) use records;

records! {
    pub struct With {
        #[serde(deserialize_with = "times_100")]
        pub cents: i64,
        #[serde(deserialize_with = "from_text")]
        pub count: i64,
        #[serde(serialize_with = "masked")]
        pub card: String,
        #[serde(with = "rounded")]
        pub tax: i64,
        #[serde(with = "foreign")]
        #[record(with = u8)]
        pub foreign: Foreign,
    }

    #[serde(rename_all(serialize = "UPPERCASE"), deny_unknown_fields)]
    pub struct Renamed {
        #[serde(rename(deserialize = "w"))]
        pub weight: Option<i64>,
        #[serde(rename = "r#type")]
        pub left: i64,
        #[serde(rename = "left")]
        pub r#type: i64,
    }

    pub struct Skipped {
        #[serde(skip)]
        pub path: PathBuf,
        #[serde(skip)]
        pub cache: Foreign,
        #[serde(skip_serializing)]
        pub secret: Option<String>,
        #[serde(skip_deserializing)]
        pub computed: i64,
        #[serde(default = "Skipped::seven", skip_serializing_if = "Option::is_none")]
        pub limit: Option<i64>,
    }

    #[serde(from = "i64")]
    pub struct Celsius { pub tenths: i64 }

    #[serde(try_from = "String", into = "String")]
    pub struct Email(pub String, pub usize);

    #[serde(transparent)]
    pub struct Cents(#[serde(deserialize_with = "times_100")] pub i64);

    pub struct Flattened {
        pub big: i128,
        #[serde(flatten)]
        pub inner: Celsius2,
        #[serde(flatten)]
        pub rest: BTreeMap<String, i64>,
    }

    pub struct Celsius2 { pub degrees: Cents }

    #[serde(tag = "kind", rename_all = "lowercase")]
    pub enum Tagged {
        Sale { cents: Cents, at: Timestamp },
        Known(Renamed),
        #[serde(other)]
        Unknown,
    }

    #[serde(untagged)]
    pub enum Untagged { Small(u8), Large(u64), Nothing, Nested(Option<Box<Self>>), Pair(Cents, Cents) }

    #[serde(tag = "t", content = "c")]
    pub enum Adjacent { One(Celsius), #[serde(skip)] Hidden(i64) }

    pub struct Envelope<T> {
        #[serde(deserialize_with = "times_100")]
        pub priority: i64,
        pub body: T,
    }

    /// It has no attributes of its own.
    pub struct Mixed {
        pub id: i64,
        pub with: With,
        pub renamed: Option<Renamed>,
        pub skipped: Box<Skipped>,
        pub converted: (Celsius, Arc<Email>),
        pub flattened: Vec<Flattened>,
        pub tagged: BTreeMap<String, Tagged>,
        pub untagged: Option<Option<Untagged>>,
        pub adjacent: Adjacent,
        pub generic: Envelope<Cents>,
    }
}

impl Skipped {
    fn seven() -> Option<i64> {
        Some(7)
    }
}

impl From<i64> for Celsius {
    fn from(fahrenheit: i64) -> Self {
        Self { tenths: (fahrenheit - 32) * 50 / 9 }
    }
}

impl TryFrom<String> for Email {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.find('@').map(|at| Self(text.to_lowercase(), at)).ok_or("no @")
    }
}

impl From<Email> for String {
    fn from(email: Email) -> Self {
        email.0
    }
}

impl Mixed {
    pub fn random(id: i64, rng: &mut Rng) -> Self {
        let mut n = || rng.i64(-999..999);
        let renamed = Renamed { weight: Some(n()), left: n(), r#type: n() };
        let tagged = [
            Tagged::Sale { cents: Cents(n()), at: Timestamp::from_micros(n()) },
            Tagged::Known(renamed.clone()),
            Tagged::Unknown,
        ];
        let untagged = [
            Untagged::Small(1),
            Untagged::Large(1),
            Untagged::Nothing,
            Untagged::Nested(None),
            Untagged::Nested(Some(Box::new(Untagged::Large(2)))),
            Untagged::Pair(Cents(n()), Cents(n())),
        ];
        let rest = [("big".to_owned(), n()), ("other".to_owned(), n())].into();
        Self {
            id,
            with: With {
                cents: n(),
                count: n(),
                card: n().to_string(),
                tax: n(),
                foreign: Foreign(n() as u8),
            },
            renamed: (n() > -500).then_some(renamed),
            skipped: Box::new(Skipped {
                path: format!("in/{}", n()).into(),
                cache: Foreign::default(),
                secret: Some(n().to_string()),
                computed: n(),
                limit: (n() > 0).then(&mut n),
            }),
            converted: (Celsius { tenths: n() }, Arc::new(Email(format!("Ada{}", n()), 9))),
            flattened: vec![Flattened {
                big: i128::MAX - 1000 + n() as i128,
                inner: Celsius2 { degrees: Cents(n()) },
                rest,
            }],
            tagged: tagged.into_iter().map(|one| (n().to_string(), one)).collect(),
            untagged: [None, Some(None)]
                .into_iter()
                .chain(untagged.map(Some).map(Some))
                .nth(n().rem_euclid(8) as usize)
                .unwrap(),
            adjacent: if n() > 0 {
                Adjacent::One(Celsius { tenths: n() })
            } else {
                Adjacent::Hidden(n())
            },
            generic: Envelope { priority: n(), body: Cents(n()) },
        }
    }
}
