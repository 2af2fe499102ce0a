//! A row whose time is too far off to have a window is a bad row.

use penstock::ErrorKind;
use penstock::connector::BadRow;
use penstock::prelude::*;

/// The last second of the year 9999, which many systems write for "never".
const NEVER: i64 = 253_402_300_799;

fn times(session: &Session, seconds: &[i64]) -> Dataset<i64, Stream<Watermarked>> {
    let input = MemoryStream::new();
    input.add(seconds.iter().copied());
    let rows = session.read_stream().source(input).load::<i64>().unwrap();
    rows.watermark(|time| Timestamp::from_secs(*time), secs(5))
}

#[test]
fn it_is_a_dead_letter_of_an_aggregate_a_session_or_a_join() {
    let (session, bad) = (Session::new().unwrap(), MemorySink::<BadRow>::new());
    let [days, sessions, pairs] = [(); 3].map(|()| MemorySink::<i64>::new());
    let by_day = stream_query! {
        from _t in times(&session, &[1, NEVER, 2]); window calendar(Day, "UTC"); aggregate n = count(); select n;
    };
    let by_session = stream_query! {
        from _t in times(&session, &[1, i64::MAX, 2]); window session(1min); aggregate n = count(); select n;
    };
    let joined = stream_query! {
        from left in times(&session, &[1, NEVER]);
        window calendar(Day, "UTC");
        join right in times(&session, &[1]) on left == right within window;
        select left;
    };
    let writer = by_day.write_stream().sink(days.clone()).dead_letters(bad.clone());
    let writer =
        writer.also(by_session, Append, sessions.clone()).also(joined, Append, pairs.clone());
    writer.start().unwrap().drain().unwrap();
    assert_eq!([days, sessions, pairs].map(|sink| sink.rows()), [[2], [2], [1]]);
    let mut bad = bad.take();
    bad.sort_by(|a, b| a.step.cmp(&b.step));
    assert_eq!(
        Vec::from_iter(bad.iter().map(|row| &row.step)),
        ["aggregate-0", "aggregate-1", "join-0"]
    );
    for row in bad {
        assert!(row.origin.contains("row 2") && row.error.contains("too far off"), "{row}");
    }
}

#[test]
fn it_fails_a_query_that_has_no_policy_and_is_named() {
    let session = Session::new().unwrap();
    let query = stream_query! {
        from _t in times(&session, &[1, NEVER]); window calendar(Day, "UTC"); aggregate n = count(); select n;
        into MemorySink::new();
    };
    let error = query.start().unwrap().drain().unwrap_err();
    assert!(error.kind() == ErrorKind::Data && error.to_string().contains("row 2"), "{error}");
}
