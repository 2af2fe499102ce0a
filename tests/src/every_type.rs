//! A record of every type, random rows of it, and the check that a `Row` reads as it does.

use std::collections::BTreeMap;
use std::path::Path;

use chrono::{DateTime, NaiveDate, NaiveDateTime, TimeDelta, Utc};
use fastrand::Rng;
use penstock::prelude::*;
use penstock::storage::MemoryStore;
use penstock::{Result, Row};
use rust_decimal::Decimal;
use serde_json::{Value, json};
use uuid::Uuid;

/// An enum whose tag lies among its fields.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
#[serde(tag = "type")]
#[expect(missing_docs, reason = "the names say all")]
pub enum Entry {
    Charge { amount: Decimal, note: String },
    Refund { amount: Decimal, on: NaiveDate },
    Reset,
}

/// An enum whose tag lies beside its body.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
#[serde(tag = "kind", content = "body")]
#[expect(missing_docs, reason = "the names say all")]
pub enum Answer {
    Amount(Decimal),
    Words(String),
    Nothing,
}

/// A field of each type.
#[derive(Clone, Debug, Serialize, Deserialize, Record)]
#[expect(missing_docs, reason = "the names say all")]
pub struct EveryType {
    pub id: u32,
    pub region: Option<String>,
    pub flag: Option<bool>,
    pub count: Option<i64>,
    pub wide: i128,
    pub single: f32,
    pub double: Option<f64>,
    pub text: Option<String>,
    pub price: Option<Decimal>,
    pub key: Option<Uuid>,
    pub own_time: Timestamp,
    pub chrono_time: Option<DateTime<Utc>>,
    pub jiff_time: jiff::Timestamp,
    pub chrono_day: Option<NaiveDate>,
    pub jiff_day: jiff::civil::Date,
    pub local: NaiveDateTime,
    pub bytes: Option<Vec<u8>>,
    pub doc: Value,
    pub prices: Vec<Option<Decimal>>,
    pub ratios: BTreeMap<String, f64>,
    pub entry: Entry,
    pub answer: Option<Answer>,
}

fn maybe<T>(rng: &mut Rng, make: impl FnOnce(&mut Rng) -> T) -> Option<T> {
    (rng.u8(..4) > 0).then(|| make(rng))
}

fn decimal(rng: &mut Rng) -> Decimal {
    let most = 10_i128.pow(rng.u32(1..=28));
    Decimal::from_i128_with_scale(rng.i128(1 - most..most), rng.u32(8..=18))
}

fn float(rng: &mut Rng) -> f64 {
    let all = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 20240301.0, 1e-300, rng.f64() * 1e6];
    all[rng.usize(..all.len())]
}

fn text(rng: &mut Rng) -> String {
    let parts = ["NA", "\"", "\\", ",", "\n", "\r\n", " ", "é😀", "12", "2024-01-01", "{", "NaN"];
    (0..rng.u8(..4)).map(|_| parts[rng.usize(..parts.len())]).collect()
}

fn time(rng: &mut Rng) -> DateTime<Utc> {
    let (first, last) = (-2_000_000_000_000_000, 253_402_300_799_999_999);
    DateTime::from_timestamp_micros(if rng.bool() { last } else { rng.i64(first..last) }).unwrap()
}

impl EveryType {
    /// The row of this number.
    pub fn random(id: u32, rng: &mut Rng) -> Self {
        let (amount, on) = (decimal(rng), time(rng).date_naive());
        let entries =
            [Entry::Charge { amount, note: text(rng) }, Entry::Refund { amount, on }, Entry::Reset];
        let answers = [Answer::Amount(decimal(rng)), Answer::Words(text(rng)), Answer::Nothing];
        let docs =
            [json!(null), json!(text(rng)), json!(1.5), json!({ "a": [1, text(rng), null] })];
        Self {
            id,
            region: maybe(rng, |rng| ["north", "NULL", "a/b=c%", "007"][rng.usize(..4)].to_owned()),
            flag: maybe(rng, Rng::bool),
            count: maybe(rng, |rng| [20_240_301, 1_700_000_000, rng.i64(..)][rng.usize(..3)]),
            wide: rng.i128(..) / 10_i128.pow(rng.u32(1..38)),
            single: float(rng) as f32,
            double: maybe(rng, float),
            text: maybe(rng, text),
            price: maybe(rng, decimal),
            key: maybe(rng, |rng| Uuid::from_u128(rng.u128(..))),
            own_time: time(rng).into(),
            chrono_time: maybe(rng, time),
            jiff_time: Timestamp::from(time(rng) - TimeDelta::days(2)).try_into().unwrap(),
            chrono_day: maybe(rng, |rng| time(rng).date_naive()),
            jiff_day: time(rng).date_naive().to_string().parse().unwrap(),
            local: time(rng).naive_utc(),
            bytes: maybe(rng, |rng| (0..rng.u8(..3)).map(|_| rng.u8(..)).collect()),
            doc: rng.choice(docs).unwrap(),
            prices: (0..rng.u8(..3)).map(|_| maybe(rng, decimal)).collect(),
            ratios: (0..rng.u8(..3)).map(|_| (text(rng), float(rng))).collect(),
            entry: rng.choice(entries).unwrap(),
            answer: maybe(rng, |rng| rng.choice(answers).unwrap()),
        }
    }

    /// Its values as text, in which NaN equals itself and a decimal has no trailing zeros.
    fn shown(mut self) -> String {
        let entry = match &mut self.entry {
            Entry::Charge { amount, .. } | Entry::Refund { amount, .. } => Some(amount),
            Entry::Reset => None,
        };
        let answer =
            if let Some(Answer::Amount(amount)) = &mut self.answer { Some(amount) } else { None };
        let prices = self.prices.iter_mut().flatten().chain(&mut self.price);
        prices.chain(entry).chain(answer).for_each(Decimal::normalize_assign);
        format!("{self:?}")
    }
}

fn check(seed: u64, format: &str, folder: &Path) -> Result<()> {
    let (mut rng, input) = (Rng::with_seed(seed), MemoryStream::new());
    let rows: Vec<_> = (0..20).map(|id| EveryType::random(id, &mut rng)).collect();
    let session = Session::builder().workers(rng.usize(1..=3)).build()?;
    input.add(rows.clone());
    let writer = session.read_stream().source(input).load::<EveryType>()?.write_stream();
    let writer = writer.format(format).option("path", folder.display());
    let writer = writer.partition_by(["region"].into_iter().filter(|_| rng.bool()));
    let writer = writer.checkpoint_store(MemoryStore::new()).trigger(Trigger::available_now());
    writer.start()?.await_termination()?;

    let reader = || session.read().format(format).option("path", folder.display());
    let typed = reader().load::<EveryType>()?.collect()?;
    let untyped = reader().schema(EveryType::schema()).load::<Row>()?.collect()?;
    let untyped = untyped.iter().map(Row::to_record).collect::<Result<_>>()?;
    for mut found in [typed, untyped] {
        found.sort_by_key(|row| row.id);
        assert_eq!(found.len(), rows.len(), "seed {seed}");
        for (found, written) in found.into_iter().zip(&rows) {
            assert_eq!(found.shown(), written.clone().shown(), "seed {seed}");
        }
    }
    Ok(())
}

/// Writes random rows in the format of this name, and reads them back as records and as `Row`s.
pub fn check_round_trips(format: &str) {
    for seed in 0..12 {
        let folder = tempfile::tempdir().unwrap();
        check(seed, format, folder.path()).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
    }
}
