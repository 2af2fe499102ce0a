//! Aggregates, windows and `top`, against their batch models.

use std::collections::BTreeSet;

use penstock::prelude::*;

use super::model::{Event, cases, grouped, span, values, windows};

fn total(events: &[&Event]) -> Option<i64> {
    events.iter().filter_map(|e| e.value).reduce(|a, b| a + b)
}

#[test]
fn tumbling_windows() {
    for mut case in cases(4) {
        let groups = grouped(&case.left, |e| windows(e.time, 10, 10, 0).map(|w| (w, &e.key)));
        let expected = groups.iter().map(|(group, all)| (group, all.len(), total(all)));
        check!(case, [Append, Update, Complete], expected, |left, _, _| stream_query! {
            from e in left;
            window tumbling(10s);
            group by e.key;
            aggregate n = count(), total = sum(e.value);
            select ((span(window), key), n, total);
        });
    }
}

#[test]
fn sliding_windows_with_an_offset() {
    for mut case in cases(6) {
        let size = case.rng.u64(2..15);
        let (slide, offset) = (case.rng.u64(1..=size), case.rng.u64(..20));
        let groups =
            grouped(&case.left, |e| windows(e.time, size, slide, offset).map(|w| (w, e.tag)));
        let ids = |all: &[&Event]| all.iter().map(|e| e.id).collect::<Vec<_>>();
        let expected = groups.iter().map(|(group, all)| (group, ids(all), total(all)));
        check!(case, [Append, Update, Complete], expected, |left, _, _| stream_query! {
            from e in left;
            window sliding(secs(size), every secs(slide), offset secs(offset));
            group by e.tag;
            aggregate ids = collect(e.id), total = sum(e.value);
            select ((span(window), tag), ids, total);
        });
    }
}

/// A key with dozens of panes in a window has them merged by blocks.
#[test]
fn sliding_windows_that_overlap_many_times() {
    for mut case in cases(4) {
        let slide = case.rng.u64(1..=2);
        let (size, offset) = (case.rng.u64(33 * slide..150), case.rng.u64(..5));
        let groups = grouped(&case.left, |e| windows(e.time, size, slide, offset));
        let least = |all: &[&Event]| all.iter().map(|e| e.id % 97).min();
        let expected =
            groups.iter().map(|(window, all)| (window, least(all), all[0].id, total(all)));
        check!(case, [Append, Update], expected, |left, _, _| stream_query! {
            from e in left;
            window sliding(secs(size), every secs(slide), offset secs(offset));
            aggregate least = min(e.id % 97), first = first(e.id), total = sum(e.value);
            select (span(window), least, first, total);
        });
    }
}

/// Each key's sessions, with their bounds and ids. Sessions that touch are one.
fn sessions(events: &[Event], gap: fn(&Event) -> u64) -> Vec<(String, (i64, i64), Vec<i64>)> {
    let mut events: Vec<_> = events.iter().filter(|e| gap(e) > 0).collect();
    events.sort_by_key(|e| (&e.key, e.time));
    let mut sessions: Vec<(String, (i64, i64), Vec<i64>)> = Vec::new();
    for event in events {
        let until = event.time + gap(event) as i64;
        match sessions.last_mut() {
            Some((key, (_, end), ids)) if *key == event.key && event.time <= *end => {
                *end = until.max(*end);
                ids.push(event.id);
                ids.sort();
            }
            _ => sessions.push((event.key.clone(), (event.time, until), vec![event.id])),
        }
    }
    sessions
}

#[test]
fn sessions_with_a_fixed_gap() {
    for mut case in cases(6) {
        check!(case, [Append, Complete], sessions(&case.left, |_| 2), |left, _, _| stream_query! {
            from e in left;
            window session(2s);
            group by e.key;
            aggregate ids = collect(e.id);
            select (key, span(window), ids);
        });
    }
}

#[test]
fn sessions_with_a_gap_for_each_row() {
    fn gap(event: &Event) -> u64 {
        event.value.map_or(0, |value| value.unsigned_abs() % 5)
    }
    for mut case in cases(6) {
        check!(case, [Append, Complete], sessions(&case.left, gap), |left, _, _| stream_query! {
            from e in left;
            window session(secs(gap(&e)));
            group by e.key;
            aggregate ids = collect(e.id);
            select (key, span(window), ids);
        });
    }
}

#[test]
fn calendar_days_across_a_change_of_the_clocks() {
    const HOUR: i64 = 3600;
    // 2013-03-10T00:00Z. That day New York's midnight moved from 05:00Z to 04:00Z.
    const BASE: i64 = 1_362_873_600;
    let midnight = |day: i64| day * 24 + if day > 0 { 4 } else { 5 };
    let day_of = |hour| (-5..99).map(|d| (midnight(d), midnight(d + 1))).find(|day| hour < day.1);
    for mut case in cases(4) {
        case.left.iter_mut().for_each(|e| e.time = BASE + e.time * HOUR);
        case.delay = hours(5);
        let groups = grouped(&case.left, |e| day_of((e.time - BASE) / HOUR));
        let in_seconds = |(start, end): (i64, i64)| (BASE + start * HOUR, BASE + end * HOUR);
        let expected = groups.iter().map(|(day, all)| (in_seconds(*day), all.len()));
        check!(case, [Append, Update, Complete], expected, |left, _, _| stream_query! {
            from e in left;
            window calendar(Day, "America/New_York");
            aggregate n = count();
            select (span(window), n);
        });
    }
}

#[test]
fn keyed_totals() {
    for mut case in cases(4) {
        let groups = grouped(&case.left, |e| [(&e.key, e.tag)]);
        let expected = groups.iter().map(|(group, all)| (group, all.len(), total(all)));
        check!(case, [Update, Complete], expected, |left, _, _| stream_query! {
            from e in left;
            group by e.key, e.tag;
            aggregate n = count(), total = sum(e.value);
            select ((key, tag), n, total);
        });
    }
}

#[test]
fn the_total_of_two_streams() {
    for mut case in cases(4) {
        let all: Vec<_> = case.left.iter().chain(&case.right).collect();
        check!(case, [Update, Complete], [((), all.len(), total(&all))], |left, right, _| {
            stream_query! {
                from e in left;
                union right;
                aggregate n = count(), total = sum(e.value);
                select ((), n, total);
            }
        });
    }
}

/// Leaves out the last digits, which can vary with the order of the rows.
fn rounded(number: Option<f64>) -> Option<i64> {
    number.map(|number| (number * 1e4 + 0.123_456).floor() as i64)
}

fn every_aggregate(all: &[&Event]) -> impl Serialize + use<> {
    let even: Vec<_> = all.iter().filter(|e| e.id % 2 == 0).collect();
    let numbers: Vec<_> = even.iter().filter_map(|e| e.value).collect();
    let measured = || even.iter().filter_map(|e| Some((e.value?, e.id)));
    let (count, sum) = (numbers.len() as f64, numbers.iter().copied().reduce(|a, b| a + b));
    let mean = sum.map(|sum| sum as f64 / count);
    let squares = numbers.iter().map(|n| (*n as f64 - mean.unwrap()).powi(2));
    let variance = (count > 1.0).then(|| squares.sum::<f64>() / (count - 1.0));
    let in_order = super::rig::sorted(numbers.clone());
    let quartile = mean.map(|_| {
        let rank = (count - 1.0) / 4.0;
        let [low, high] = [rank.floor(), rank.ceil()].map(|at| in_order[at as usize] as f64);
        low + (high - low) * rank.fract()
    });
    let (least, most) = (in_order.first().copied(), in_order.last().copied());
    let different = numbers.iter().collect::<BTreeSet<_>>().len();
    (
        (even.len(), numbers.len(), sum, least, most, different, different),
        measured().min().map(|(_, id)| id),
        measured().min_by_key(|(value, id)| (-value, *id)).map(|(_, id)| id),
        (numbers.first().copied(), numbers.last().copied(), numbers),
        [mean, variance, variance.map(f64::sqrt), quartile, most.map(|n| n as f64)].map(rounded),
    )
}

#[test]
fn every_aggregator_with_a_filter() {
    for mut case in cases(5) {
        let groups = grouped(&case.left, |e| windows(e.time, 20, 8, 0).map(|w| (w, &e.key)));
        let expected = groups.iter().map(|(group, all)| (group, every_aggregate(all)));
        check!(case, [Append, Update], expected, |left, _, _| stream_query! {
            from e in left;
            let (v, even) = (e.value, e.id % 2 == 0);
            window sliding(20s, every 8s);
            group by e.key;
            aggregate
                rows = count() if even, n = count(v) if even, total = sum(v) if even,
                least = min(v) if even, most = max(v) if even,
                different = count_distinct(v) if even, about = approx_count_distinct(v) if even,
                of_least = min_by(e.id, v) if even, of_most = max_by(e.id, v) if even,
                oldest = first(v) if even, newest = last(v) if even, all = collect(v) if even,
                mean = avg(v) if even, spread = variance(v) if even, deviation = stddev(v) if even,
                quartile = percentile(0.25)(v) if even, peak = approx_percentile(1.0)(v) if even;
            select ((span(window), key), (
                (rows, n, total, least, most, different, about),
                of_least,
                of_most,
                (oldest, newest, all),
                [mean, spread, deviation, quartile, peak].map(rounded),
            ));
        });
    }
}

#[test]
fn top_keeps_the_first_of_rows_that_rank_alike() {
    for mut case in cases(5) {
        let groups = grouped(&case.left, |e| windows(e.time, 12, 6, 0));
        let expected = groups.into_iter().flat_map(|(window, mut all)| {
            all.sort_by_key(|e| std::cmp::Reverse(e.value));
            all.into_iter().take(3).map(move |e| (window, e.id))
        });
        check!(case, [Append], expected, |left, _, _| stream_query! {
            from e in left;
            window sliding(12s, every 6s);
            top 3 by e.value desc;
            select (span(window), e.id);
        });
    }
}

#[test]
fn top_with_ties_for_each_key() {
    for mut case in cases(5) {
        let groups = grouped(&case.left, |e| windows(e.time, 20, 20, 0).map(|w| (w, &e.key)));
        let expected = groups.iter().flat_map(|((window, _), all)| {
            let best = |e: &&&Event| all.iter().filter(|other| other.value < e.value).count() < 2;
            all.iter().filter(best).map(move |e| (window, e.id))
        });
        check!(case, [Append], expected, |left, _, _| stream_query! {
            from e in left;
            window tumbling(20s);
            top 2 by e.value with ties per e.key;
            select (span(window), e.id);
        });
    }
}

#[test]
fn top_of_an_aggregate() {
    for mut case in cases(5) {
        let groups = grouped(&case.left, |e| windows(e.time, 10, 5, 0).map(|w| (w, &e.key)));
        let beaten = |window, n| groups.iter().any(|((w, _), all)| *w == window && all.len() > n);
        let counts = groups.iter().map(|((window, key), all)| (*window, key, all.len()));
        let expected = counts.filter(|(window, _, n)| !beaten(*window, *n));
        check!(case, [Append], expected, |left, _, _| stream_query! {
            from e in left;
            window sliding(10s, every 5s);
            group by e.key;
            aggregate n = count();
            top 1 by n desc with ties;
            select (span(window), key, n);
        });
    }
}

#[test]
fn order_by_and_limit() {
    macro_rules! commonest {
        ($events:expr) => {
            stream_query! {
                from e in $events;
                group by e.value;
                aggregate n = count();
                order by n desc, value;
                limit 6;
                select (value, n);
            }
        };
    }
    for mut case in cases(5) {
        let groups = grouped(&case.left, |e| [e.value]);
        let mut counts: Vec<_> = groups.iter().map(|(value, all)| (*value, all.len())).collect();
        counts.sort_by_key(|(value, n)| (std::cmp::Reverse(*n), *value));
        let expected = values(&counts[..6]);
        assert_eq!(case.streamed(Complete, |left, _, _| commonest!(left)), expected);
        assert_eq!(case.collected(|left, _, _| commonest!(left)), expected);
    }
}

#[test]
fn limit_takes_the_first_rows_of_a_stream() {
    for mut case in cases(5) {
        check!(case, [Append], &case.left[..33], |left, _, _| left.limit(33));
    }
}
