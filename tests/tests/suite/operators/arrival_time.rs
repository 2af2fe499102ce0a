//! `arrival_time`.

use penstock::prelude::*;
use penstock::testing::TestInput;

use super::rig::{NOW, Rig, counted, next_rows, on_three_workers};

#[test]
fn rows_get_the_clocks_time_and_leave_as_it_moves() {
    let clicks = TestInput::<char>::new();
    let mut test = on_three_workers()
        .start(|session| {
            let recent = stream_query! {
                from page in session.read(clicks);
                where page != '-';
                arrival_time as at;
                window preceding(1min);
                over n = count();
                select (page, at.as_secs() - NOW, n);
            };
            Ok(recent.write_stream())
        })
        .unwrap();
    test.add(clicks, ['a', '-', 'b']);
    assert_eq!(test.step().unwrap(), []);
    test.advance(secs(30));
    test.add(clicks, ['c']);
    assert_eq!(test.step().unwrap(), [('a', 0, 2), ('b', 0, 2)]);
    test.crash_and_restart().unwrap();
    test.advance(secs(31));
    test.add(clicks, ['d']);
    assert_eq!(test.drain().unwrap(), [('c', 30, 3), ('d', 61, 2)]);
}

#[test]
fn the_clock_alone_closes_a_window_under_either_execution() {
    for in_real_time in [false, true] {
        let (input, sink) = (MemoryStream::new(), MemorySink::new());
        let session = Session::new().unwrap();
        let rows = session.read_stream().source(input.clone()).load::<u8>().unwrap();
        let counts = stream_query! { from _row in rows; arrival_time; window tumbling(200ms); aggregate n = count(); select n; };
        let writer = counts.write_stream().sink(sink.clone());
        let query = match in_real_time {
            true => writer.trigger(Trigger::real_time(millis(20))).start().unwrap(),
            false => writer.start().unwrap(),
        };
        input.add([7]);
        assert_eq!(next_rows(&query, &sink), [1]);
    }
}

#[test]
fn a_clock_that_is_set_back_makes_no_row_late() {
    let (ahead, sink) = (Rig::<u8>::new(), MemorySink::new());
    let behind = Rig { input: ahead.input.clone(), store: ahead.store.clone(), ..Rig::new() };
    ahead.clock.advance(hours(1));
    for rig in [&ahead, &behind] {
        let counts = stream_query! { from _row in rig.rows(); arrival_time; window tumbling(1min); aggregate n = count(); select n; };
        let query = counts
            .write_stream()
            .sink(sink.clone())
            .checkpoint_store(rig.store.clone())
            .start()
            .unwrap();
        rig.feed(&query, [1, 2]);
        assert_eq!(counted(&query, |step| step.late), 0);
        if std::ptr::eq(rig, &ahead) { query.stop() } else { query.drain() }.unwrap();
    }
    assert_eq!(sink.rows(), [4]);
}
