//! Bad rows, panics, and queries with several outputs.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use penstock::ErrorKind;
use penstock::prelude::*;

use super::rig::{Rig, assert_mentions, at, counted, failure, session, sorted};

fn lines<const N: usize>(lines: [&str; N]) -> [String; N] {
    lines.map(String::from)
}

fn numbers_in(lines: Dataset<String>) -> Dataset<i64> {
    stream_query! { from line in lines; for word in line.split(' '); select word.parse::<i64>()?; }
}

#[test]
fn a_failed_question_mark_fails_the_query_and_its_batch_can_be_run_again() {
    let (rig, sink) = (Rig::new(), MemorySink::new());
    let writer = || {
        numbers_in(rig.rows()).write_stream().sink(sink.clone()).checkpoint_store(rig.store.clone())
    };
    let query = writer().start().unwrap();
    rig.feed(&query, lines(["1"]));
    rig.input.add(lines(["2", "3 x 4", "5"]));
    let error = failure(&query);
    assert_eq!(error.kind(), ErrorKind::Data);
    assert_mentions(error, &["invalid digit", "row "]);
    assert_eq!(sink.rows(), [1]);

    let query = writer().skip_bad_rows().start().unwrap();
    query.process_all_available().unwrap();
    assert_eq!(sorted(sink.rows()), [1, 2, 5], "nothing of a bad row counts");
    assert_eq!(counted(&query, |step| step.rejected), 1);
}

#[test]
fn a_bad_row_fails_collect() {
    let parsed = session().table_of(lines(["1", "x"])).try_map(|line| line.parse::<i64>());
    assert_mentions(parsed.collect().unwrap_err(), &["invalid digit"]);
}

#[test]
fn dead_letters_name_the_row_wherever_it_fails() {
    let folder = tempfile::tempdir().unwrap();
    let rows = "time,key,value\n1,1,1\nx,1,1\n2,x,1\n3,1,x\n4,1\n5,1,2\n";
    std::fs::write(folder.path().join("in.csv"), rows).unwrap();
    let (session, sink, dead) = (session(), MemorySink::new(), MemorySink::new());
    let rows = session.read_stream().source(Files::csv(folder.path()));
    let totals = stream_query! {
        from (time, key, value) in rows.load::<(String, String, String)>().unwrap();
        watermark at(time.parse()?) delay 1s;
        distinct by time;
        window tumbling(10s);
        group by key = key.parse::<u8>()?;
        aggregate total = sum(value.parse::<i64>()?);
        select (key, total);
        into sink.clone();
    };
    totals.dead_letters(dead.clone()).start().unwrap().drain().unwrap();
    assert_eq!(sink.rows(), [(1, 3)]);

    let mut dead = dead.rows();
    dead.sort_by_key(|row| row.origin.clone());
    assert_eq!(dead.len(), 4);
    for (row, line) in dead.iter().zip(3..) {
        assert!(row.origin.ends_with(&format!("in.csv, line {line}")), "{row}");
    }
    assert_mentions(&dead[0].error, &["invalid digit"]);
    let row = r#"{"key":"1","value":"x"}"#;
    assert_eq!((&*dead[2].step, dead[2].text.as_deref()), ("aggregate-0", Some(row)));
    assert_eq!((&*dead[3].step, dead[3].text.as_deref()), ("source-0", Some("4,1")));
}

#[test]
fn a_pair_on_which_a_join_condition_fails_is_no_match() {
    let (rig, sink, dead) = (Rig::<(u8, String)>::new(), MemorySink::new(), MemorySink::new());
    let joined = stream_query! {
        from (key, text) in rig.rows();
        left join limit in rig.session.table_of([(1_u8, 5_i64)]) on key == limit.0
            if text.parse::<i64>()? < limit.1;
        select (text, limit.is_some());
        into sink.clone();
    };
    let query = joined.dead_letters(dead.clone()).start().unwrap();
    rig.feed(&query, lines(["3", "x"]).map(|text| (1, text)));
    assert_eq!(sorted(sink.rows()), [("3".to_owned(), true), ("x".to_owned(), false)]);
    assert_eq!(dead.rows().len(), 1);
}

#[test]
fn a_panic_fails_the_query_wherever_it_is_and_whatever_the_policy() {
    for place in 0..5 {
        let (rig, sink) = (Rig::<i64>::new(), MemorySink::new());
        let trap = move |here: u8, n: i64| {
            assert!(here != place || n != 2500, "trap {here}");
            n
        };
        let counts = stream_query! {
            from n in rig.rows().map(move |n| trap(0, n));
            watermark at(trap(1, n)) delay 0s;
            join other in rig.rows().watermark(|n| at(*n), secs(0)) on n == other within 0s..=0s
                if trap(2, n) == other;
            window tumbling(1s);
            group by n = trap(3, n);
            aggregate rows = count();
            select trap(4, n) + rows;
            into sink.clone();
        };
        rig.input.add(0..3000);
        let error = failure(&counts.skip_bad_rows().start().unwrap());
        assert_eq!(error.kind(), ErrorKind::User);
        assert_mentions(error, &["panicked", &format!("trap {place}")]);
        assert_eq!(sink.rows(), [0; 0]);
    }
}

#[test]
fn several_outputs_share_their_steps_and_their_checkpoint() {
    let (rig, calls) = (Rig::<i64>::new(), Arc::new(AtomicUsize::new(0)));
    let (all, closed, updates, table) = Default::default();
    for batch in [[1, 2], [3, 30]] {
        let times = stream_query! {
            with calls;
            from time in rig.rows();
            let _ = calls.fetch_add(1, Ordering::Relaxed);
        };
        let counts = super::rig::by_ten_seconds(times.clone(), secs(5));
        let writer = times.write_stream().sink(MemorySink::clone(&all));
        let writer = writer
            .also(counts.clone(), Append, MemorySink::clone(&closed))
            .also(counts.clone(), Update, MemorySink::clone(&updates))
            .also(counts, Complete, MemorySink::clone(&table));
        let query = writer.checkpoint_store(rig.store.clone()).start().unwrap();
        rig.feed(&query, batch);
        query.stop().unwrap();
    }
    assert_eq!((all.rows(), calls.load(Ordering::Relaxed)), (vec![1, 2, 3, 30], 4));
    assert_eq!(closed.rows(), [(0, 3)]);
    assert_eq!(sorted(updates.rows()), [(0, 2), (0, 3), (30, 1)]);
    assert_eq!(sorted(table.rows()), [(0, 3), (30, 1)]);
}

#[test]
fn a_failure_on_the_way_to_one_output_holds_back_the_others() {
    let (rig, raw) = (Rig::new(), MemorySink::new());
    let rows = rig.rows();
    let writer = rows.clone().write_stream().sink(raw.clone());
    let query = writer.also(numbers_in(rows), Append, MemorySink::new()).start().unwrap();
    rig.input.add(lines(["1", "x"]));
    assert_mentions(failure(&query), &["invalid digit"]);
    assert_eq!(raw.rows(), [""; 0]);
}
