//! `penstock::testing` itself: that it finds faulty queries, and passes sound ones.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use penstock::ErrorKind;
use penstock::prelude::*;
use penstock::testing::{TestInput, TestOutput, TestQuery};

use super::rig::{assert_mentions, counting, sorted};

#[derive(Clone, Default, Serialize, Deserialize)]
struct Totals {
    saved: u64,
    #[serde(skip)]
    unsaved: u64,
}

/// Emits a running total, of one of its two fields, and again a minute later by the clock.
struct Total(fn(&Totals) -> u64);

impl Process for Total {
    type Key = ();
    type In = u64;
    type State = Totals;
    type Out = u64;
    type Timers = ClockTimers;

    fn on_row(&self, n: u64, cx: &mut Context<Self>) -> Result<(), BoxError> {
        cx.state().saved += n;
        cx.state().unsaved += n;
        let total = self.0(cx.state());
        cx.emit(total);
        cx.set_clock_timer(cx.now() + mins(1));
        Ok(())
    }

    fn on_timer(&self, _: Timer, cx: &mut Context<Self>) -> Result<(), BoxError> {
        let total = self.0(cx.state());
        cx.emit(total * 100);
        Ok(())
    }
}

fn totals(field: fn(&Totals) -> u64) -> TestQuery<'static, u64> {
    let numbers = TestInput::new();
    let test = TestQuery::start(move |session| {
        Ok(session.read(numbers).group_by(|_| ()).process(Total(field)).write_stream())
    });
    let mut test = test.unwrap();
    for (n, total) in [(1, 1), (2, 3)] {
        test.add(numbers, [n]);
        assert_eq!(test.step().unwrap(), [total]);
    }
    test.advance(secs(59));
    assert!(test.step().unwrap().is_empty());
    test.advance(secs(1));
    assert_eq!((test.step().unwrap(), test.now().as_secs()), (vec![300], 60));
    test
}

#[test]
fn a_sound_query_survives_a_crash_before_every_operation() {
    // Each of the three batches at least stages rows, commits, lists, reads and deletes.
    assert!(totals(|totals| totals.saved).check_crashes().unwrap() > 3 * 5);
}

#[test]
fn state_that_serde_skips_is_found() {
    let error = totals(|totals| totals.unsaved).check_crashes().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::User);
    assert_mentions(error, &["crash in step 1", "lacks [3, 300], and has in excess [2, 200]"]);
}

#[test]
fn state_outside_the_query_is_found_in_a_further_output() {
    let (numbers, tickets) = (TestInput::<u64>::new(), TestOutput::new());
    let test = TestQuery::start(|session| {
        let (next, rows) = (Arc::new(AtomicU64::new(0)), session.read(numbers));
        let numbered = rows.clone().map(move |_| next.fetch_add(1, SeqCst));
        Ok(rows.write_stream().also(numbered, Append, session.write(tickets)))
    });
    let mut test = test.unwrap();
    for ticket in 0..2 {
        test.add(numbers, [9]);
        assert_eq!((test.step().unwrap(), test.collect(tickets)), (vec![9], vec![ticket]));
    }
    assert_mentions(test.check_crashes().unwrap_err(), &["a further output lacks [1]"]);
}

#[test]
fn a_query_that_is_not_deterministic_is_called_so() {
    let numbers = TestInput::<u8>::new();
    let random = |session: &penstock::testing::TestSession| {
        Ok(session.read(numbers).map(|_| fastrand::u64(..)).write_stream())
    };
    let mut test = TestQuery::start(random).unwrap();
    test.add(numbers, [1]);
    assert_mentions(test.check_crashes().unwrap_err(), &["not deterministic"]);
}

#[test]
fn every_mode_survives_crashes_through_compactions_and_with_rows_that_equal_nothing() {
    for mode in [penstock::OutputMode::Update, penstock::OutputMode::Complete] {
        let numbers = TestInput::<i64>::new();
        let test = TestQuery::start(|session| {
            let counts = stream_query! {
                from n in session.read(numbers);
                group by odd = n % 2;
                aggregate rows = count();
                select (odd, rows, f64::NAN);
            };
            Ok(counts.write_stream().output_mode(mode))
        });
        let mut test = test.unwrap();
        for n in 0..10 {
            test.add(numbers, [n]);
            let rows = test.step().unwrap();
            assert!(rows.iter().any(|row| (row.0, row.1) == (n % 2, n / 2 + 1)), "{rows:?}");
        }
        test.check_crashes().unwrap();
    }
}

#[test]
fn nothing_runs_until_a_step_and_a_crash_keeps_unread_rows() {
    let (mut test, times) = counting(secs(0));
    test.add(times, [1, 25]);
    test.crash_and_restart().unwrap();
    // Had the first rows run by themselves, this one would be late.
    test.add(times, [2]);
    assert_eq!(test.step().unwrap(), [(0, 2)]);
    test.add(times, [31]);
    assert_eq!(sorted(test.drain().unwrap()), [(20, 1), (30, 1)]);
    assert_eq!(test.step().unwrap_err().kind(), ErrorKind::Stopped);
    test.check_crashes().unwrap();
}

#[test]
fn a_failure_of_the_query_or_of_its_building_is_the_error() {
    let lines = TestInput::<String>::new();
    let test = TestQuery::start(|session| {
        Ok(session.read(lines).try_map(|line| line.parse::<u8>()).write_stream())
    });
    let mut test = test.unwrap();
    test.add(lines, ["x".into()]);
    for _ in 0..2 {
        assert_mentions(test.step().unwrap_err(), &["invalid digit"]);
    }
    let unbuilt = TestQuery::start(|session| {
        let limit: usize = "many".parse()?;
        Ok(session.read(lines).filter(move |line| line.len() < limit).write_stream())
    });
    assert_mentions(unbuilt.unwrap_err(), &["invalid digit"]);
}

#[test]
#[should_panic(expected = "the query does not read this input")]
fn rows_for_an_input_that_is_not_read_are_refused() {
    counting(secs(0)).0.add(TestInput::new(), [1]);
}
