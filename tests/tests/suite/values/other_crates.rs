//! The types of other crates as keys, as event times and in aggregates.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt::Debug;
use std::path::PathBuf;

use chrono::{DateTime, FixedOffset, NaiveDate, NaiveDateTime, NaiveTime, Utc};
use fastrand::Rng;
use penstock::aggregate::functions::count;
use penstock::connector::BadRow;
use penstock::prelude::*;
use penstock::storage::MemoryStore;
use penstock::{Key, OwnedKey, Result};
use penstock_tests::checks::{assert_mentions, sorted};
use rust_decimal::Decimal;
use serde_json::json;
use uuid::Uuid;

fn parsed<T: std::str::FromStr<Err: Debug>, const N: usize>(texts: [&str; N]) -> [T; N] {
    texts.map(|text| text.parse().unwrap())
}

/// The first two values are equal, and the third is not.
#[track_caller]
fn assert_follows_eq<K>(values: [K; 3])
where
    K: penstock::Data + Key<Owned = K> + OwnedKey + PartialEq + Debug,
{
    let rows = Session::builder().workers(2).build().unwrap().table_of(values.clone());
    let counts = rows.group_by(K::clone).agg("n", count(), |_| ()).select(|key, (n,)| (n, key));
    let mut counts = counts.collect().unwrap();
    counts.sort_by_key(|(n, _)| *n);
    let [first, _, other] = values;
    assert_eq!(counts, [(1, other), (2, first)]);
}

#[test]
fn keys_follow_eq() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(transparent)]
    struct Money(Decimal);

    let decimals = parsed::<Decimal, 3>(["10.50", "10.5", "105"]);
    let instants =
        ["2024-01-01T13:00:00+01:00", "2024-01-01T12:00:00Z", "2024-01-01T12:00:00.000000001Z"];
    let zoned = parsed::<jiff::ZonedDateTime, 3>([
        "2024-01-01T13:00[Europe/Paris]",
        "2024-01-01T12:00[Europe/London]",
        "2024-01-01T13:00[UTC]",
    ]);
    let (days, locals) = (
        ["0001-01-01", "0001-01-01", "9999-12-31"],
        ["1969-12-31T23:59:59.5", "1969-12-31T23:59:59.500", "9999-12-31T23:59:59"],
    );
    assert_follows_eq(decimals);
    assert_follows_eq(parsed::<Decimal, 3>(["-0.00", "0", "-79228162514264337593543950335"]));
    assert_follows_eq(parsed::<DateTime<FixedOffset>, 3>(instants));
    assert_follows_eq(parsed::<DateTime<Utc>, 3>(instants));
    assert_follows_eq(parsed::<jiff::Timestamp, 3>(instants));
    assert_follows_eq(zoned.clone());
    assert_follows_eq(parsed::<NaiveDate, 3>(days));
    assert_follows_eq(parsed::<jiff::civil::Date, 3>(days));
    assert_follows_eq(parsed::<NaiveDateTime, 3>(locals));
    assert_follows_eq(parsed::<jiff::civil::DateTime, 3>(locals));
    assert_follows_eq(parsed::<NaiveTime, 3>(["23:59:59.5", "23:59:59.50", "00:00:00"]));
    assert_follows_eq(parsed::<jiff::civil::Time, 3>(["23:59:59.5", "23:59:59.50", "00:00:00"]));
    assert_follows_eq([1, 1, u128::MAX].map(Uuid::from_u128));
    assert_follows_eq([
        json!({ "a": 0.0, "b": "1.0" }),
        json!({ "b": "1.0", "a": -0.0 }),
        json!({ "a": 0.0, "b": "1" }),
    ]);

    assert_follows_eq(decimals.map(|it| AsKey((Some(Money(it)), "1.50".to_owned()))));
    assert_follows_eq(parsed::<DateTime<FixedOffset>, 3>(instants).map(AsKey));
    assert_follows_eq(zoned.map(AsKey));
    assert_follows_eq(["a//b/", "a/b", "a/b/.."].map(|it| AsKey(PathBuf::from(it))));
    assert_follows_eq([20, 20, 21].map(|len| AsKey(HashSet::<u8>::from_iter(0..len))));
    let window = |at| Window { start: Timestamp::from_secs(at), end: Timestamp::MAX };
    assert_follows_eq(
        [20, 20, 21]
            .map(|len| AsKey(HashMap::<_, _>::from_iter((0..len).map(|at| (at, window(at)))))),
    );
}

#[test]
fn equal_values_are_joined() -> Result<()> {
    let session = Session::new()?;
    let [long, short] = parsed::<Decimal, 2>(["10.50", "10.5"]);
    let paris: DateTime<FixedOffset> = "2024-01-01T13:00:00+01:00".parse().unwrap();
    let pairs = stream_query! {
        from (amount, at) in session.table_of([(long, paris)]);
        join (paid, on) in session.table_of([(short, paris.to_utc())])
            on amount == paid && AsKey(amount) == AsKey(paid) && at == on;
        select { amount, paid };
    };
    assert_eq!(
        format!("{:?}", Vec::from_iter(pairs.collect()?.iter().map(|it| (it.amount, it.paid)))),
        "[(10.50, 10.5)]"
    );
    Ok(())
}

#[test]
fn sums_are_exact_or_fail() -> Result<()> {
    #[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, Record)]
    #[record(number)]
    struct Cents {
        value: i32,
    }

    let session = Session::builder().workers(2).build()?;
    let of = |texts: &[&str]| {
        let values = session.table_of(texts.iter().map(|text| text.parse::<Decimal>().unwrap()));
        let results = stream_query! { from x in values; aggregate all = sum(x), mean = avg(x); select (all, mean); };
        results.collect().map(|rows| format!("{} {}", rows[0].0.unwrap(), rows[0].1.unwrap()))
    };
    const MAX: &str = "79228162514264337593543950335";
    assert_eq!(of(&["0.10", "0.2", "0.3"])?, "0.60 0.20");
    assert_eq!(of(&["-1", "-1", "0"])?, "-2 -0.6666666666666666666666666667");
    // Neither the order nor the sizes on the way matter.
    assert_eq!(
        of(&[MAX, "1e-28", MAX, &format!("-{MAX}"), "-1e-28"])?,
        format!("{MAX} 15845632502852867518708790067")
    );
    assert_mentions(of(&[MAX, "1"]).unwrap_err(), &["overflows Decimal"]);
    assert_mentions(
        of(&["10", "1e-28"]).unwrap_err(),
        &["10.0000000000000000000000000001", "round"],
    );

    let wide = session.table_of([i128::MAX, i128::MAX, i128::MIN, 1]);
    let wide = stream_query! { from x in wide; aggregate all = sum(x), mean = avg(x); select (all, mean); };
    assert_eq!(wide.collect()?, [(Some(i128::MAX), Some(i128::MAX as f64 / 4.0))]);
    let unsigned =
        stream_query! { from x in session.table_of([u128::MAX, 1]); aggregate all = sum(x); };
    assert_mentions(unsigned.collect().unwrap_err(), &["overflows u128"]);

    let cents = |values: [i32; 2]| {
        let values = session.table_of(values.map(|value| Cents { value }));
        stream_query! { from x in values; aggregate all = sum(x), mean = avg(x); select (all, mean); }.collect()
    };
    assert_eq!(cents([1, 2])?, [(Some(Cents { value: 3 }), Some(1.5))]);
    assert_mentions(cents([i32::MAX, 1]).unwrap_err(), &["overflows i32"]);
    Ok(())
}

#[derive(Clone, Debug, Serialize, Deserialize, Record)]
struct Charge {
    customer: Uuid,
    zone: String,
    amount: Decimal,
    at: DateTime<Utc>,
}

/// Paris and Berlin have the same days. London's and Abidjan's start together in winter, and one of
/// these ends apart.
const ZONES: [&str; 6] = [
    "Europe/Paris",
    "Europe/Berlin",
    "Europe/London",
    "Africa/Abidjan",
    "Pacific/Kiritimati",
    "Mars/Base",
];

type Bill = (Uuid, Window, Decimal, Decimal, Decimal, DateTime<Utc>, i64);

fn charges(rng: &mut Rng) -> Vec<Charge> {
    let mut at: DateTime<Utc> = "2024-03-29T20:00:00Z".parse().unwrap();
    let charge = |_| {
        at += mins(rng.u64(..90));
        Charge {
            customer: Uuid::from_u128(rng.u128(..2)),
            zone: ZONES[rng.usize(..ZONES.len())].to_owned(),
            amount: Decimal::new(rng.i64(-3..30) * 10_i64.pow(rng.u32(..3)), rng.u32(..3)),
            at,
        }
    };
    (0..100).map(charge).collect()
}

fn model(charges: &[Charge]) -> Vec<Bill> {
    let mut groups = BTreeMap::<_, Vec<&Charge>>::new();
    for charge in charges {
        let at = jiff::Timestamp::try_from(Timestamp::from(charge.at)).unwrap();
        let Ok(start) = at.in_tz(&charge.zone).and_then(|time| time.start_of_day()) else {
            continue;
        };
        let end = start.tomorrow().unwrap().timestamp().into();
        let window = Window { start: start.timestamp().into(), end };
        groups.entry((charge.customer, window)).or_default().push(charge);
    }
    let bill = |((customer, window), all): (_, Vec<&Charge>)| {
        let amounts: BTreeSet<_> = all.iter().map(|charge| charge.amount).collect();
        let total: Decimal = all.iter().map(|charge| charge.amount).sum();
        let (mean, last) = (total / Decimal::from(all.len()), all[all.len() - 1].at);
        (customer, window, total, mean, *amounts.first().unwrap(), last, amounts.len() as i64)
    };
    groups.into_iter().map(bill).collect()
}

#[test]
fn bills_by_the_zone_of_each_row_are_those_of_a_batch() -> Result<()> {
    for seed in 0..12 {
        let (mut rng, input, store) =
            (Rng::with_seed(seed), MemoryStream::new(), MemoryStore::new());
        let (charges, bills, letters) =
            (charges(&mut rng), MemorySink::<Bill>::new(), MemorySink::<BadRow>::new());
        let mut rest = &charges[..];
        while !rest.is_empty() {
            input.add(rest.split_off(..rng.usize(1..40).min(rest.len())).unwrap().to_vec());
            let session = Session::builder().workers(rng.usize(1..=4)).build()?;
            let trigger = Trigger::available_now();
            let query = stream_query! {
                from c in session.read_stream().source(input.clone()).load::<Charge>()?;
                watermark c.at delay 0s;
                window calendar(Day, c.zone);
                group by c.customer;
                aggregate total = sum(c.amount), mean = avg(c.amount), least = min(c.amount),
                    last = max(c.at), amounts = count_distinct(c.amount);
                select (customer, window, total, mean, least, last, amounts);
                into bills.clone();
                trigger if rest.is_empty() { trigger.then_drain() } else { trigger };
            };
            query
                .dead_letters(letters.clone())
                .checkpoint_store(store.clone())
                .start()?
                .await_termination()?;
        }
        assert_eq!(sorted(bills.rows()), model(&charges), "seed {seed}");
        let on_mars = charges.iter().filter(|charge| charge.zone == "Mars/Base").count();
        assert_eq!(letters.rows().len(), on_mars, "seed {seed}");
        letters
            .rows()
            .iter()
            .for_each(|letter| assert_mentions(letter, &["unknown time zone \"Mars/Base\""]));
    }
    Ok(())
}

#[test]
fn any_instant_is_an_event_time() -> Result<()> {
    let zoned: jiff::ZonedDateTime = "2024-01-01T00:30[Europe/Paris]".parse().unwrap();
    let rows = Session::new()?.table_of([(zoned.timestamp(), zoned)]);
    let by_clause = stream_query! {
        from (_, at) in rows.clone(); event_time at; window tumbling(1d); aggregate n = count(); select window.start;
    };
    let by_method =
        rows.event_time(|(at, _)| *at).window(tumbling(days(1))).agg("n", count(), |_| ());
    let expected = ["2023-12-31".parse::<Timestamp>().unwrap()];
    assert_eq!(by_clause.collect()?, expected);
    assert_eq!(by_method.select(|(), window, _| window.start).collect()?, expected);
    Ok(())
}

#[test]
fn a_decimal_zero_with_a_sign_is_stored() -> Result<()> {
    let (input, sink) = (MemoryStream::new(), MemorySink::new());
    input.add(parsed::<Decimal, 2>(["0.00", "5.00"]));
    let session = Session::new()?;
    let amounts = session.read_stream().source(input).load::<Decimal>()?;
    let most =
        stream_query! { from amount in amounts; aggregate most = max(-amount); select most; };
    let writer = most.write_stream().output_mode(Update).sink(sink.clone());
    writer.checkpoint_store(MemoryStore::new()).start()?.drain()?;
    assert_eq!(sink.rows(), [Some(Decimal::ZERO)]);
    Ok(())
}
