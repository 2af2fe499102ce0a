//! What moves a watermark, and what holds it back.

use std::collections::VecDeque;
use std::sync::Arc;

use penstock::connector::{
    Backlog, Batch, Description, Ledger, Offset, Planner, Read, ReadContext, Reader, RowBuffer,
    Source, SourceContext, Split,
};
use penstock::monitor::{HoldReason, Progress};
use penstock::prelude::*;
use penstock::{Delay, Result, StreamingQuery};

use super::rig::{
    NOW, Rig, by_ten_seconds, counted, counting, next_rows, session, sorted, watermark,
};

/// In place of a time, a batch in which the partition has no input and knows of none to come.
const GAP: i64 = i64::MIN;

/// Partitions of times, of which each batch reads one from each.
#[derive(Clone)]
struct Partitions(Vec<VecDeque<i64>>);

impl Source<i64> for Partitions {
    fn describe(&self) -> Description {
        Description::new("partitions", "")
    }

    fn planner(&self, cx: &SourceContext) -> Result<Box<dyn Planner>> {
        Ok(Box::new(cx.start()?.map_or_else(|| self.clone(), Self)))
    }

    fn open(&self, split: &Split, _: &ReadContext<'_>) -> Result<Box<dyn Reader<i64>>> {
        Ok(Box::new(OneTime(split.spec()?)))
    }
}

impl Planner for Partitions {
    fn plan(&mut self, _: &mut Ledger) -> Result<Option<Batch>> {
        let (mut splits, mut behind) = (Vec::new(), Vec::new());
        for (number, times) in self.0.iter_mut().enumerate() {
            if let Some(time) = times.pop_front().filter(|&time| time != GAP) {
                splits.push(Split::new(number.to_string(), &time)?);
            }
            behind.extend(times.front().filter(|&&time| time != GAP).map(|_| number.to_string()));
        }
        let backlog = if behind.is_empty() { Backlog::None } else { Backlog::Partitions(behind) };
        Ok((!splits.is_empty()).then(|| Batch::new(splits, backlog)))
    }

    fn offset(&self) -> Result<Offset> {
        Offset::new(&self.0)
    }

    fn freeze(&mut self, _: &mut Ledger) -> Result<()> {
        Ok(())
    }
}

struct OneTime(i64);

impl Reader<i64> for OneTime {
    fn read(&mut self, out: &mut RowBuffer<'_, i64>) -> Result<Read> {
        out.push(0, 8, self.0);
        Ok(Read::Done)
    }
}

/// Reads all there is, and gives the closed windows, the number of late rows and the watermark.
fn catch_up(source: impl Source<i64>) -> (Vec<(i64, i64)>, u64, Option<i64>) {
    let (session, sink) = (session(), MemorySink::new());
    let times = session.read_stream().source(source).load().unwrap();
    let writer = by_ten_seconds(times, secs(1)).write_stream().sink(sink.clone());
    let query = writer.trigger(Trigger::available_now()).start().unwrap();
    query.await_termination().unwrap();
    (sorted(sink.rows()), counted(&query, |step| step.late), watermark(&query))
}

#[test]
fn a_partition_with_a_backlog_holds_the_watermark_back_until_it_has_caught_up() {
    let source = Partitions(vec![[100, 200].into(), [1, 2, 12, 13, 25].into(), [].into()]);
    assert_eq!(catch_up(source), (vec![(0, 2), (10, 2), (20, 1), (100, 1)], 0, Some(199)));
}

#[test]
fn the_times_of_partitions_outlast_a_restart() {
    let (rig, sink) = (Rig::<i64>::new(), MemorySink::new());
    let source = Partitions(vec![[100].into(), [5, 15, 25].into()]);
    let (behind, ahead) = (("1", HoldReason::Backlog), ("0", HoldReason::CaughtUp));
    for (expected, (partition, reason)) in [(4, behind), (14, behind), (99, ahead)] {
        let times = rig.session.read_stream().source(source.clone()).load().unwrap();
        let writer = by_ten_seconds(times, secs(1)).write_stream().sink(sink.clone());
        // The clock stands still, so the trigger fires once.
        let writer = writer.trigger(Trigger::processing_time(hours(1)));
        let query = writer.checkpoint_store(rig.store.clone()).start().unwrap();
        futures::executor::block_on_stream(query.progress_stream()).next().unwrap();
        query.stop().unwrap();
        assert_eq!(watermark(&query), Some(expected));
        let holder = query.status().watermark_holder.unwrap();
        assert_eq!((holder.partition.as_deref(), holder.reason), (Some(partition), reason));
    }
}

const SPARSE_ROWS: i64 = 30_000;

/// Joins a dense stream with a sparse one, each of whose batches covers ten times as long. The dense
/// one has `timeless` for a second partition, whose rows never reach its watermark.
fn join_dense_with_sparse(timeless: VecDeque<i64>) -> Vec<Arc<Progress>> {
    let (session, pairs) = (session(), MemorySink::new());
    let times = |batches: i64, stride: i64, other| {
        let source = Partitions(vec![(0..batches).map(|batch| batch * stride).collect(), other]);
        let times = session.read_stream().source(source).load::<i64>().unwrap();
        times.filter(|&time| time >= 0).watermark(|time| Timestamp::from_secs(*time), secs(1))
    };
    let sparse = times(8, 100, [].into());
    let sparse = stream_query! { from time in sparse; for n in 0..SPARSE_ROWS; select (time, n); };
    let query = stream_query! {
        from dense in times(75, 10, timeless);
        join s in sparse on (dense, 0_i64) == s within 0s..=0s;
        select dense;
        into pairs.clone();
        trigger available_now();
    };
    let query = query.start().unwrap();
    query.await_termination().unwrap();
    assert_eq!(sorted(pairs.rows()), Vec::from_iter((0..8).map(|batch| batch * 100)));
    query.recent_progress()
}

#[test]
fn a_stream_that_is_far_ahead_waits_for_the_other_to_catch_up() {
    let batches = join_dense_with_sparse([].into());
    let most = batches.iter().map(|batch| batch.state_operators[0].num_rows_total).max();
    assert!(most < Some(4 * SPARSE_ROWS as u64), "{most:?} rows were held");
}

#[test]
fn no_stream_waits_for_one_whose_watermark_cannot_move() {
    let batches = join_dense_with_sparse([GAP; 4].into_iter().chain([-1; 70]).collect());
    let last = batches.iter().rposition(|batch| batch.sources[1].num_input_rows > 0);
    assert!(last < Some(12), "the sparse stream was read until batch {last:?}");
}

#[test]
fn unordered_files_hold_the_watermark_until_all_are_read() {
    let folder = tempfile::tempdir().unwrap();
    for (name, time) in [("a", "100"), ("b", "101"), ("c", "102"), ("d", "5")] {
        // Only the last row of `d` is early, and its first rows do not show that.
        let first_rows = if name == "d" { "102\n".repeat(50_000) } else { String::new() };
        std::fs::write(folder.path().join(name), first_rows + time).unwrap();
    }
    let files = Files::json(folder.path()).max_files_per_trigger(1);
    assert_eq!(catch_up(files.clone()), (vec![], 1, Some(101)));
    assert_eq!(catch_up(files.unordered()), (vec![(0, 1)], 0, Some(101)));
}

#[test]
fn a_file_moves_the_watermark_only_once_it_is_read_to_its_end() {
    let folder = tempfile::tempdir().unwrap();
    let newest_first = format!("value\n{}", ["100\n", "5\n"].map(|row| row.repeat(9000)).concat());
    let file = std::fs::File::create(folder.path().join("times.csv.gz")).unwrap();
    let mut gzip = flate2::write::GzEncoder::new(file, Default::default());
    std::io::Write::write_all(&mut gzip, newest_first.as_bytes()).unwrap();
    gzip.finish().unwrap();
    assert_eq!(catch_up(Files::csv(folder.path())), (vec![(0, 9000)], 0, Some(99)));
}

fn start(rig: &Rig<i64>, delay: impl Into<Delay>, sink: &MemorySink<(i64, i64)>) -> StreamingQuery {
    let writer = by_ten_seconds(rig.rows(), delay).write_stream().sink(sink.clone());
    writer.checkpoint_store(rig.store.clone()).start().unwrap()
}

#[test]
fn a_watermark_never_goes_back_even_for_a_longer_delay() {
    let (rig, sink) = (Rig::new(), MemorySink::new());
    let query = start(&rig, secs(5), &sink);
    assert_eq!(watermark(&query), None);
    rig.feed(&query, [50]);
    rig.feed(&query, [47]);
    assert_eq!(watermark(&query), Some(45));
    query.stop().unwrap();

    let query = start(&rig, secs(30), &sink);
    rig.feed(&query, [60]);
    assert_eq!(watermark(&query), Some(45));
    rig.feed(&query, [80]);
    assert_eq!((watermark(&query), sink.rows()), (Some(50), vec![(40, 1)]));
}

#[test]
fn a_row_from_the_future_is_counted_but_does_not_move_the_watermark() {
    let (mut test, times) = counting(secs(5));
    for (rows, mark, reason) in [
        (vec![NOW, NOW + 301], NOW - 5, HoldReason::FutureRows),
        (vec![NOW + 300], NOW + 295, HoldReason::CaughtUp),
    ] {
        test.add(times, rows);
        test.step().unwrap();
        let query = test.query();
        assert_eq!((watermark(query), counted(query, |step| step.future)), (Some(mark), 1));
        assert_eq!(query.status().watermark_holder.unwrap().reason, reason);
    }
    assert_eq!(test.drain().unwrap(), [(NOW + 300, 2)]);
}

#[test]
fn the_future_guard_is_a_setting() {
    for (guard, expected) in [(None, NOW + 9000), (Some(hours(1)), NOW + 3000)] {
        let rig = Rig::new();
        rig.session.configure(|settings| settings.future_guard(guard)).unwrap();
        let query = start(&rig, secs(0), &MemorySink::new());
        rig.feed(&query, [NOW + 3000, NOW + 9000]);
        assert_eq!(watermark(&query), Some(expected));
    }
}

fn idle_after_a_minute() -> Delay {
    Delay::new(secs(5)).idle_after(mins(1))
}

#[test]
fn silence_moves_the_watermark_by_its_length_and_not_to_the_clock() {
    let (mut test, times) = counting(idle_after_a_minute());
    let mut after = |rows: &[i64], silence| {
        test.add(times, rows.to_vec());
        assert_eq!(test.step().unwrap(), []);
        test.advance(secs(silence));
        (test.step().unwrap(), watermark(test.query()))
    };
    assert_eq!(after(&[8], 59), (vec![], Some(3)));
    assert_eq!(after(&[9], 59), (vec![], Some(4)), "a row starts the silence anew");
    assert_eq!(after(&[], 1), (vec![(0, 2)], Some(64)));
    assert_eq!(after(&[], 10), (vec![], Some(74)));
}

#[test]
fn downtime_is_not_silence() {
    let (rig, sink) = (Rig::new(), MemorySink::new());
    let query = start(&rig, idle_after_a_minute(), &sink);
    rig.feed(&query, [8]);
    query.stop().unwrap();

    rig.clock.advance(days(1));
    let query = start(&rig, idle_after_a_minute(), &sink);
    query.process_all_available().unwrap();
    assert_eq!((watermark(&query), sink.rows()), (Some(3), vec![]));
    rig.clock.advance(mins(1));
    assert_eq!((next_rows(&query, &sink), watermark(&query)), (vec![(0, 1)], Some(63)));
}

#[test]
fn the_slowest_stream_sets_the_watermark_unless_it_is_idle() {
    let (rig, quiet) = (Rig::<i64>::new(), MemoryStream::<i64>::new());
    let quiet_times = rig.session.read_stream().source(quiet.clone()).load().unwrap();
    let both = stream_query! {
        from time in rig.rows();
        watermark Timestamp::from_secs(time) delay 5s;
        union stream_query! {
            from time in quiet_times;
            watermark Timestamp::from_secs(time) delay 1s idle after 1min;
        };
        into MemorySink::new();
    };
    let query = both.start().unwrap();
    rig.feed(&query, [100]);
    assert_eq!(watermark(&query), None);
    rig.clock.advance(mins(1));
    query.process_all_available().unwrap();
    assert_eq!(watermark(&query), Some(95));

    quiet.add([120]);
    rig.feed(&query, [200]);
    assert_eq!(watermark(&query), Some(119));
}
