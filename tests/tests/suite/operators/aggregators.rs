//! What aggregators and windows give at the edges.

use penstock::ErrorKind;
use penstock::aggregate::{Aggregator, Arrival};
use penstock::prelude::*;
use penstock::window::Period;

use super::rig::{Rig, assert_mentions, at, by_ten_seconds, failure, session, sorted};

#[test]
fn nan_spreads_through_sums_and_is_the_greatest_value() {
    let result = stream_query! {
        from x in session().table_of([2.0, f64::NAN, 1.0]);
        group by all = true;
        aggregate total = sum(x), mean = avg(x), spread = variance(x), deviation = stddev(x),
            least = min(x), most = max(x), of_most = max_by(x, x), peak = percentile(1.0)(x),
            median = percentile(0.5)(x), about = approx_percentile(1.0)(x);
        select ([total, mean, spread.unwrap(), deviation.unwrap(), most, of_most, peak], [least, median, about]);
    };
    let (spoilt, numbers) = result.collect().unwrap()[0];
    assert!(spoilt.iter().all(|x| x.is_nan()), "{spoilt:?}");
    assert_eq!(numbers, [1.0, 2.0, 2.0]);
}

#[test]
fn nan_and_infinity_survive_a_restart() {
    let (rig, sink) = (Rig::<f64>::new(), MemorySink::new());
    for batch in [[f64::NAN, 1.0], [f64::NEG_INFINITY, 2.0], [3.0, 4.0]] {
        let range = stream_query! {
            from x in rig.rows();
            aggregate least = min(x), most = max(x);
            select format!("{least:?} to {most:?}");
            into sink.clone();
            mode Complete;
        };
        let query = range.checkpoint_store(rig.store.clone()).start().unwrap();
        rig.feed(&query, batch);
        query.stop().unwrap();
    }
    assert_eq!(sink.rows(), ["Some(-inf) to Some(NaN)"]);
}

#[test]
fn none_sorts_first_and_nan_last() {
    let numbers = session().table_of([Some(f64::NAN), Some(1.0), None, Some(f64::NEG_INFINITY)]);
    let in_order = stream_query! { from x in numbers; order by x; select format!("{x:?}"); };
    assert_eq!(in_order.collect().unwrap(), ["None", "Some(-inf)", "Some(1.0)", "Some(NaN)"]);
}

#[test]
fn only_a_sum_that_does_not_fit_in_the_end_overflows() {
    let total = |numbers: &[i64]| {
        let numbers = session().table_of(numbers.to_vec());
        stream_query! { from n in numbers; aggregate total = sum(n); }.collect()
    };
    assert_eq!(total(&[i64::MAX, i64::MAX, -i64::MAX]).unwrap(), [Some(i64::MAX)]);
    assert_mentions(total(&[i64::MIN, -1]).unwrap_err(), &["total", "overflows i64"]);

    let large = session().table_of([(u8::MAX, u64::MAX); 2]);
    let widened = stream_query! {
        from (byte, huge) in large;
        aggregate bytes = sum(byte), mean = avg(huge);
        select (bytes, mean);
    };
    assert_eq!(widened.collect().unwrap(), [(Some(510), Some(u64::MAX as f64))]);
}

#[test]
fn no_input_gives_zero_counts_an_empty_list_and_otherwise_none() {
    let nothing = session().table_of(Vec::<i64>::new());
    let overall = stream_query! {
        from n in nothing.clone();
        aggregate rows = count(), exact = count_distinct(n), about = approx_count_distinct(n),
            all = collect(n), a = sum(n), b = min(n), c = max(n), d = first(n), e = last(n),
            f = min_by(n, n), g = max_by(n, n), h = avg(n), i = variance(n), j = stddev(n),
            k = percentile(0.5)(n), l = approx_percentile(0.5)(n);
        select ([rows, exact, about], all, [a, b, c, d, e, f, g], [h, i, j, k, l]);
    };
    assert_eq!(overall.collect().unwrap(), [([0; 3], vec![], [None; 7], [None; 5])]);

    let keyed = stream_query! { from n in nothing; group by n; aggregate rows = count(); };
    assert_eq!(keyed.collect().unwrap(), []);
}

#[test]
fn sketches_stay_close_across_batches_and_restarts() {
    let (rig, sink) = (Rig::<i64>::new(), MemorySink::new());
    for batch in [0..12_000, 8000..20_000] {
        let sketches = stream_query! {
            from n in rig.rows();
            aggregate different = approx_count_distinct(n), p99 = approx_percentile(0.99)(n);
            select (different, p99.unwrap());
            into sink.clone();
            mode Complete;
        };
        let query = sketches.checkpoint_store(rig.store.clone()).start().unwrap();
        rig.feed(&query, batch);
        query.stop().unwrap();
    }
    let (different, p99) = sink.rows()[0];
    assert!((19_000..21_000).contains(&different), "{different}");
    assert!((19_700.0..19_820.0).contains(&p99), "{p99}");
}

/// The product of numbers, none of which may be zero, modulo a number.
struct Product(u64);

fn product(modulus: u64) -> Product {
    Product(modulus)
}

impl Aggregator for Product {
    type Input = u64;
    type State = u64;
    type Output = u64;

    fn name(&self) -> String {
        format!("product({})", self.0)
    }

    fn init(&self) -> u64 {
        1
    }

    fn add(&self, product: &mut u64, factor: u64, _: Arrival) -> Result<(), BoxError> {
        if factor == 0 { Err("a factor is zero".into()) } else { self.merge(product, factor) }
    }

    fn merge(&self, product: &mut u64, other: u64) -> Result<(), BoxError> {
        *product = *product * other % self.0;
        Ok(())
    }

    fn finish(&self, product: &u64) -> Result<u64, BoxError> {
        Ok(*product)
    }
}

#[test]
fn an_aggregator_of_your_own_is_saved_checked_and_can_fail() {
    let (rig, sink) = (Rig::<u64>::new(), MemorySink::new());
    let start = |modulus| {
        let products = stream_query! {
            from n in rig.rows();
            aggregate all = product(modulus)(n), large = product(modulus)(n) if n > 5;
            select (all, large);
            into sink.clone();
            mode Update;
        };
        products.checkpoint_store(rig.store.clone()).start()
    };
    let query = start(100).unwrap();
    rig.feed(&query, [2, 3]);
    query.stop().unwrap();
    assert_mentions(start(7).unwrap_err(), &["product(100)", "product(7)"]);

    let query = start(100).unwrap();
    rig.feed(&query, [7, 9]);
    rig.input.add([0]);
    assert_mentions(failure(&query), &["aggregate-0", "a factor is zero"]);
    assert_eq!(sink.rows(), [(Some(6), None), (Some(78), Some(63))]);
}

/// The start, the length in hours and the rows of each window, given a row an hour.
fn calendar_hours(period: Period, zone: &str, from: &str, rows: u64) -> Vec<(String, u64, i64)> {
    let from: Timestamp = from.parse().unwrap();
    let windows = stream_query! {
        from time in session().table_of((0..rows).map(|n| from + hours(n)));
        event_time time;
        window calendar(period, zone);
        aggregate n = count();
        select (window.start.to_string(), window.end.since(window.start).as_secs() / 3600, n);
    };
    sorted(windows.collect().unwrap())
}

#[test]
fn calendar_windows_follow_the_clocks_of_their_zone() {
    let whole = |start: &str, hours: u64| (start.to_owned(), hours, hours as i64);
    for (period, zone, starts, lengths) in [
        (Period::Day, "America/New_York", ["2013-03-10T05", "2013-03-11T04"], [23, 24]),
        (Period::Day, "America/New_York", ["2013-11-03T04", "2013-11-04T05"], [25, 24]),
        // This day had no midnight.
        (Period::Day, "America/Sao_Paulo", ["2017-10-14T03", "2017-10-15T03"], [24, 23]),
        (Period::Week, "Europe/Berlin", ["2013-10-20T22", "2013-10-27T23"], [169, 168]),
        (Period::Month, "Asia/Tokyo", ["1968-01-31T15", "1968-02-29T15"], [696, 744]),
    ] {
        let starts = starts.map(|hour| format!("{hour}:00:00Z"));
        let actual = calendar_hours(period, zone, &starts[0], lengths[0] + lengths[1]);
        assert_eq!(actual, [0, 1].map(|at| whole(&starts[at], lengths[at])), "{zone}");
    }
}

#[test]
fn rows_before_1970_are_kept_unless_the_watermark_starts_there() {
    for (initial, expected) in
        [(Timestamp::MIN, &[(-20, 1), (-10, 2), (0, 1)][..]), (Timestamp::EPOCH, &[(0, 1)])]
    {
        let (rig, sink) = (Rig::new(), MemorySink::new());
        rig.session.configure(|settings| settings.initial_watermark(initial)).unwrap();
        let writer = by_ten_seconds(rig.rows(), secs(5)).write_stream().sink(sink.clone());
        rig.input.add([-11, -10, -1, 1]);
        writer.start().unwrap().drain().unwrap();
        assert_eq!(sorted(sink.rows()), expected);
    }
}

#[test]
fn a_computed_window_that_cannot_work_is_refused_at_start() {
    let (rig, zero, zone) = (Rig::<i64>::new(), secs(0), "Mars/Olympus");
    macro_rules! refusal {
        ($($windows:tt)+) => {
            stream_query! {
                from time in rig.rows();
                watermark at(time) delay 1s;
                window $($windows)+;
                aggregate n = count();
                select n;
                into MemorySink::new();
            }
            .start()
            .unwrap_err()
        };
    }
    for (error, why) in [
        (refusal!(tumbling(zero)), "longer than zero"),
        (refusal!(sliding(1s, every zero)), "slide must be longer than zero"),
        (refusal!(sliding(1s, every zero + secs(2))), "slide cannot be longer"),
        (refusal!(session(zero)), "gap must be longer than zero"),
        (refusal!(calendar(Day, zone)), "Mars/Olympus"),
    ] {
        assert_eq!(error.kind(), ErrorKind::Query);
        assert_mentions(error, &["aggregate-0", why]);
    }
    assert!(rig.session.streams().active().is_empty());
}
