//! What each step does with changes, where a random chain would not show it.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use penstock::prelude::*;
use penstock::storage::MemoryStore;
use penstock::testing::{TestInput, TestQuery};
use penstock_tests::checks::{assert_mentions, sorted};
use rust_decimal::Decimal;

use super::Applied;
use Change::{Delete, Insert};

type Outcome = Result<(), BoxError>;

#[test]
fn a_row_leaves_when_its_total_no_longer_passes_and_every_crash_gives_the_same() -> Outcome {
    let payments = TestInput::<(char, i64)>::new();
    let mut test = TestQuery::start(|session| {
        Ok(stream_query! {
            from (account, cents) in session.read(payments);
            group by account; aggregate balance = sum(cents);
            where balance < 0;
            select (account, balance);
            mode Changes;
        })
    })?;
    test.add(payments, [('a', -50), ('b', 5), ('c', -1), ('c', 1)]);
    assert_eq!(test.step()?, [Insert(('a', -50))]);
    test.add(payments, [('a', 500), ('b', -7)]);
    assert_eq!(test.step()?, [Delete(('a', -50)), Insert(('b', -2))]);
    test.add(payments, [('b', 1), ('b', -1)]);
    assert_eq!(test.step()?, []);
    assert!(test.check_crashes()? > 0);
    Ok(())
}

#[test]
fn a_value_that_has_left_leaves_no_trace_in_any_aggregate() -> Outcome {
    let input = TestInput::<(u8, Option<f64>)>::new();
    let mut test = TestQuery::start(|session| {
        Ok(stream_query! {
            from (id, x) in session.read(input);
            latest by id delete if x.is_none();
            let price = x.and_then(|x| format!("{x:.*}", usize::from(id)).parse::<Decimal>().ok());
            aggregate total = sum(x), mean = avg(x), spread = variance(x), median = percentile(0.5)(x),
                near = approx_percentile(1.0)(x), prices = count_distinct(price), ids = approx_count_distinct(id);
            select format!("{total:?} {mean:?} {spread:?} {median:?} {near:?} {prices} {ids}");
            mode Changes;
        })
    })?;
    let mut result = Applied::new();
    test.add(
        input,
        [(1, Some(0.5)), (2, Some(0.5)), (3, Some(2.0)), (4, Some(1e300)), (5, Some(f64::NAN))],
    );
    assert_mentions(&result.apply(test.step()?)[0], &["Some(NaN) Some(NaN)"]);
    test.add(input, [(4, None), (5, None)]);
    assert_eq!(
        result.apply(test.step()?),
        ["Some(3.0) Some(1.0) Some(0.75) Some(0.5) Some(2.0) 2 3"]
    );
    test.add(input, [(1, None), (2, None), (3, None)]);
    assert_eq!(result.apply(test.step()?), ["None None None None None 0 0"]);
    Ok(())
}

#[test]
fn first_last_and_distinct_go_by_event_time_and_calendar_windows_stay_open() -> Outcome {
    let input = TestInput::<(char, i64)>::new();
    let mut test = TestQuery::start(|session| {
        Ok(stream_query! {
            from (name, hour) in session.read(input);
            watermark Timestamp::from_secs(hour * 3600) delay 0s;
            latest by name;
            distinct by hour / 2;
            window calendar(Day, "UTC");
            aggregate earliest = first(name), latest = last(name), all = collect(name);
            select (window.start.as_secs() / 86_400, earliest, latest, String::from_iter(all));
            mode Changes;
        })
    })?;
    let mut result = Applied::new();
    test.add(input, [('c', 5), ('a', 2), ('b', 3), ('z', 100)]);
    assert_eq!(result.apply(test.step()?), [(0, 'a', 'c', "ac".into()), (4, 'z', 'z', "z".into())]);
    test.add(input, [('a', 9), ('z', 0)]);
    assert_eq!(result.apply(test.step()?), [(0, 'z', 'a', "zbca".into())]);
    Ok(())
}

#[test]
fn rows_that_rank_alike_share_a_rank_with_ties() -> Outcome {
    let input = TestInput::<(char, u8)>::new();
    let mut test = TestQuery::start(|session| {
        Ok(stream_query! {
            from (name, score) in session.read(input);
            latest by name;
            top 2 by score as i64 desc with ties as place;
            select (place, name);
            mode Changes;
        })
    })?;
    let mut result = Applied::new();
    test.add(input, [('a', 9), ('b', 7), ('c', 7), ('d', 1)]);
    assert_eq!(result.apply(test.step()?), [(1, 'a'), (2, 'b'), (2, 'c')]);
    test.add(input, [('a', 0), ('b', 0)]);
    assert_eq!(result.apply(test.step()?), [(1, 'c'), (2, 'd')]);
    Ok(())
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
struct Tagged {
    id: u8,
    tags: HashMap<u8, u8>,
    #[serde(skip_serializing, default)]
    secret: u8,
}

#[test]
fn a_row_is_found_again_whatever_its_hash_maps_and_serde_do() -> Outcome {
    let input = TestInput::<Tagged>::new();
    let mut test = TestQuery::start(|session| {
        Ok(stream_query! { from row in session.read(input); latest by row.id; mode Changes; })
    })?;
    let row = |secret| Tagged { id: 1, tags: (0..20).map(|n| (n, n)).collect(), secret };
    test.add(input, [row(1)]);
    assert_eq!(test.step()?, [Insert(row(1))]);
    test.crash_and_restart()?;
    test.add(input, [row(2)]);
    assert_eq!(test.step()?, [Delete(row(1)), Insert(row(2))]);
    Ok(())
}

#[test]
fn a_clause_that_gives_two_answers_fails_the_query_by_name() -> Outcome {
    let (input, calls) = (TestInput::<u8>::new(), Arc::new(AtomicI64::new(0)));
    let mut test = TestQuery::start(|session| {
        Ok(stream_query! {
            with calls;
            from n in session.read(input);
            aggregate rows = count();
            aggregate total = sum(rows + 10 * calls.fetch_add(1, SeqCst));
            name "unsteady";
            mode Changes;
        })
    })?;
    test.add(input, [0]);
    assert_eq!(test.step()?, [Insert(Some(1))]);
    test.add(input, [0]);
    assert_mentions(test.step().unwrap_err(), &["step `unsteady`", "a row that it never had"]);
    Ok(())
}

#[test]
fn a_row_is_taken_back_as_it_was_joined_though_the_table_has_changed() -> Outcome {
    let (input, store, sink) = (MemoryStream::new(), MemoryStore::new(), MemorySink::new());
    for (name, row, expected) in [
        ("old", ('a', 1), vec![Insert((1, "old".to_owned()))]),
        ("new", ('a', 2), vec![Delete((1, "old".to_owned())), Insert((2, "new".to_owned()))]),
    ] {
        let session = Session::new()?;
        input.add([row]);
        let writer = stream_query! {
            from (key, n) in session.read_stream().source(input.clone()).load::<(char, u8)>()?;
            latest by key;
            join (id, name) in session.table_of([('a', name.to_owned())]) on key == id;
            select (n, name);
            into sink.clone(); mode Changes; trigger available_now();
        };
        writer.checkpoint_store(store.clone()).start()?.await_termination()?;
        assert_eq!(sink.take(), expected);
    }
    Ok(())
}

#[test]
fn a_bad_row_is_a_dead_letter_once_and_its_deletion_is_none() -> Outcome {
    let (input, letters, sink) = (MemoryStream::new(), MemorySink::new(), MemorySink::new());
    let session = Session::new()?;
    let writer = stream_query! {
        from text in session.read_stream().source(input.clone()).load::<String>()?;
        latest by ();
        select text.parse::<u8>()?;
        into sink.clone(); mode Changes;
    };
    let query = writer.dead_letters(letters.clone()).start()?;
    for text in ["1", "one", "2"] {
        input.add([text.to_owned()]);
        query.process_all_available()?;
    }
    assert_eq!((sink.rows(), letters.rows().len()), (vec![Insert(1), Delete(1), Insert(2)], 1));
    Ok(())
}

#[test]
fn closed_windows_are_forgotten_and_sessions_count_once_they_close() -> Outcome {
    let (input, session) = (MemoryStream::new(), Session::builder().workers(2).build()?);
    let times = session.read_stream().source(input.clone()).load::<i64>()?;
    let times = times.watermark(|time| Timestamp::from_secs(*time), secs(0));
    let (busiest, sessions) = (MemorySink::new(), MemorySink::new());
    let by_session = stream_query! {
        from time in times.clone(); window session(5s); aggregate n = count(); aggregate sessions = count();
    };
    let writer = stream_query! {
        from time in times;
        window tumbling(10s); aggregate n = count();
        window tumbling(20s); aggregate most = max(n);
        select (window.start.as_secs(), most);
        into busiest.clone(); mode Changes;
    };
    let query = writer.also(by_session, Changes, sessions.clone()).start()?;
    for start in (0..1000).step_by(20) {
        input.add([start, start + 10, start + 11]);
        query.process_all_available()?;
    }
    let expected = Vec::from_iter((0..1000).step_by(20).map(|start| (start, 2)));
    assert_eq!(Applied::new().apply(busiest.rows()), sorted(expected));
    assert_eq!(Applied::new().apply(sessions.rows()), [99]);
    let state = query.last_progress().unwrap().state_operators.clone();
    assert!(state.iter().map(|step| step.num_rows_total).sum::<u64>() < 12, "{state:?}");
    Ok(())
}

#[test]
fn a_row_that_a_later_window_gives_again_can_still_be_taken_back() -> Outcome {
    let input = TestInput::<(char, i64)>::new();
    let mut test = TestQuery::start(|session| {
        Ok(stream_query! {
            from (key, second) in session.read(input);
            watermark Timestamp::from_secs(second) delay 5s;
            window tumbling(10s);
            group by key; aggregate n = count();
            select (key, n);
            mode Changes;
        })
    })?;
    for rows in [&[('a', 1)][..], &[('a', 2), ('a', 11)], &[('b', 17)]] {
        test.add(input, rows.iter().copied());
        test.step()?;
    }
    test.add(input, [('a', 19)]);
    assert_eq!(test.step()?, [Delete(('a', 1)), Insert(('a', 2))]);
    Ok(())
}

#[test]
fn no_clause_sees_a_joined_row_that_is_in_no_result() -> Outcome {
    let input = TestInput::<(char, u64)>::new();
    let mut test = TestQuery::start(|session| {
        let rows = session.read(input);
        let totals = stream_query! {
            from (key, n) in rows.clone(); group by key; aggregate total = sum(n); select (key, total);
        };
        Ok(stream_query! {
            from (key, n) in rows; group by key; aggregate most = max(n);
            left join (other, total) in totals on key == other if total - most < 100;
            select total.ok_or("it has no total")? - most;
            mode Changes;
        })
    })?;
    test.add(input, [('a', 1)]);
    assert_eq!(test.step()?, [Insert(0)]);
    test.add(input, [('a', 5)]);
    assert_eq!(test.step()?, [Delete(0), Insert(1)]);
    Ok(())
}

#[test]
fn the_items_of_a_changing_row_keep_their_order() -> Outcome {
    let input = TestInput::<(u8, Vec<u8>)>::new();
    let mut test = TestQuery::start(|session| {
        Ok(stream_query! {
            from (id, items) in session.read(input);
            latest by id;
            for item in items;
            group by id; aggregate head = first(item), tail = last(item), all = collect(item);
            select (head, tail, all);
            mode Changes;
        })
    })?;
    let mut result = Applied::new();
    for items in [Vec::from_iter(1..=6), Vec::from_iter((0..100).rev())] {
        test.add(input, [(1, items.clone())]);
        assert_eq!(result.apply(test.step()?), [(items[0], items[items.len() - 1], items)]);
    }
    Ok(())
}

#[test]
fn a_change_is_read_with_all_the_types_of_its_row() -> Outcome {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
    struct Total {
        cents: i128,
    }
    let (session, folder) = (Session::new()?, tempfile::tempdir()?);
    let (json, csv) = (folder.path().join("a.json"), folder.path().join("a.csv"));
    std::fs::write(&json, format!("{{\"_change\":-1,\"cents\":{}}}\n", i128::MIN))?;
    std::fs::write(&csv, format!("cents,_change\n{},-1\n", i128::MIN))?;
    for files in [Files::json(json), Files::csv(csv)] {
        let changes = session.read().source(files).load::<Change<Total>>()?.collect()?;
        assert_eq!(changes, [Delete(Total { cents: i128::MIN })]);
    }
    Ok(())
}
