//! Backlogs that must give what the same rows give live.

use std::path::Path;
use std::time::{Duration, SystemTime};

use penstock::StreamingQuery;
use penstock::connector::Source;
use penstock::prelude::*;
use penstock::storage::MemoryStore;

use super::arrivals::write;
use super::rig::sorted;
use crate::topic::Topic;

#[derive(Clone, Debug, Serialize, Deserialize, Record)]
struct Hit {
    id: i64,
    key: i64,
    /// In seconds.
    time: i64,
}

impl Hit {
    fn at(&self) -> Timestamp {
        Timestamp::from_secs(self.time)
    }
}

/// Counts a key's rows until it has had none for six seconds.
struct Visits;

impl Process for Visits {
    type Key = i64;
    type In = Hit;
    type State = (i64, Timestamp);
    type Out = (i64, i64, i64);
    type Timers = EventTimers;

    fn on_row(&self, _: Hit, cx: &mut Context<Self>) -> Result<(), BoxError> {
        let (time, (rows, last)) = (cx.event_time(), *cx.state());
        *cx.state() = (rows + 1, time.max(last));
        cx.cancel_timers();
        cx.set_timer(time.max(last) + secs(6));
        Ok(())
    }

    fn on_timer(&self, _: Timer, cx: &mut Context<Self>) -> Result<(), BoxError> {
        let (rows, last) = *cx.state();
        cx.emit((*cx.key(), rows, last.as_secs()));
        cx.clear();
        Ok(())
    }
}

/// Counts the rows of `files` by the hour, and gives the count and the most rows of state.
fn count(files: impl Source<Hit>, batch_bytes: u64) -> (i64, u64) {
    let (session, sink) =
        (Session::builder().max_batch_bytes(batch_bytes).build().unwrap(), MemorySink::new());
    let query = stream_query! {
        from h in session.read_stream().source(files).load::<Hit>().unwrap();
        where h.id >= 0;
        watermark h.at() delay 1s;
        window tumbling(1h);
        aggregate n = count();
        select n;
        into sink.clone();
    };
    let query = query.start().unwrap();
    query.drain().unwrap();
    let states =
        query.recent_progress().into_iter().map(|batch| batch.state_operators[0].num_rows_total);
    (sink.rows().iter().sum(), states.max().unwrap())
}

/// Twelve rows of an hour.
fn hour(number: i64) -> Vec<Hit> {
    (0..12).map(|at| Hit { id: at, key: 0, time: number * 3600 + at * 300 }).collect()
}

#[test]
fn a_backlog_by_host_and_hour_loses_no_row() {
    let (files, logs) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    for host in ["a", "b", "c"] {
        (0..10).for_each(|number| {
            write(files.path(), &format!("{host}-{number}.json"), &hour(number))
        });
        write(logs.path(), &format!("{host}.log"), &Vec::from_iter((0..10).flat_map(hour)));
    }
    assert_eq!(count(Files::json(files.path()), 1000).0, 360);
    assert_eq!(count(Files::json(logs.path()).tail(), 1000).0, 360);
}

#[test]
fn first_rows_that_never_reach_the_watermark_do_not_hide_the_later_ones() {
    let folder = tempfile::tempdir().unwrap();
    (0..4).for_each(|number| write(folder.path(), &format!("a-{number}.json"), &hour(number)));
    let dropped = (0..3000).map(|_| Hit { id: -1, key: 0, time: 99_999 });
    write(folder.path(), "b.json", &Vec::from_iter(dropped.chain(hour(0))));
    assert_eq!(count(Files::json(folder.path()), 100).0, 60);
}

#[test]
fn one_wrong_date_in_an_ordered_backlog_loses_no_row_and_state_stays_small() {
    let folder = tempfile::tempdir().unwrap();
    for number in 0..30 {
        let mut hits = hour(number);
        hits[0].time += if number == 3 { 365 * 86_400 } else { 0 };
        write(folder.path(), &format!("{number}.json"), &hits);
    }
    let (rows, most_state) = count(Files::json(folder.path()), 100);
    assert!(rows == 360 && most_state <= 4, "{rows} rows, with up to {most_state} windows open");
}

#[test]
fn the_partitioned_output_of_one_query_is_whole_in_the_next() {
    let (input, output, checkpoint) =
        (MemoryStream::new(), tempfile::tempdir().unwrap(), MemoryStore::new());
    let session = Session::new().unwrap();
    let hits = session.read_stream().source(input.clone()).load::<Hit>().unwrap();
    let writer = hits.write_stream().sink(Files::json(output.path()).partition_by(["key"]));
    let query = writer.checkpoint_store(checkpoint).start().unwrap();
    for number in 0..6 {
        input.add(hour(number).into_iter().map(|hit| Hit { key: hit.id % 3, ..hit }));
        query.process_all_available().unwrap();
    }
    query.stop().unwrap();
    assert_eq!(count(Files::json(output.path()).recursive(), 100).0, 72);
}

/// The ids that `distinct` keeps and the visits, of rows that come in these batches.
fn kept_and_visits(batches: &[Vec<Hit>], delay: Duration) -> (usize, usize) {
    let (session, input) = (Session::new().unwrap(), MemoryStream::new());
    let (kept, visits) = (MemorySink::new(), MemorySink::new());
    let hits = session
        .read_stream()
        .source(input.clone())
        .load::<Hit>()
        .unwrap()
        .watermark(Hit::at, delay);
    let firsts = hits.clone().group_by(|hit| hit.key).distinct_within(hours(1));
    let ended = hits.group_by(|hit| hit.key).process(Visits);
    let query = firsts
        .write_stream()
        .sink(kept.clone())
        .also(ended, Append, visits.clone())
        .start()
        .unwrap();
    for batch in batches {
        input.add(batch.clone());
        query.process_all_available().unwrap();
    }
    query.drain().unwrap();
    (kept.rows().len(), visits.rows().len())
}

#[test]
fn distinct_and_timers_give_a_backlog_what_they_give_live() {
    let of_hour =
        |hour: i64| (0..25).map(move |k| Hit { id: 0, key: hour % 4 * 25 + k, time: hour * 3600 });
    let live: Vec<Vec<_>> = (0..48).map(|hour| of_hour(hour).collect()).collect();
    assert_eq!(kept_and_visits(&live, secs(5)), (1200, 1200));
    assert_eq!(kept_and_visits(&[live.concat()], secs(5)), (1200, 1200));
}

#[test]
fn distinct_within_drops_a_row_up_to_exactly_its_duration_after_the_last_kept() {
    let hits = [0, 3600, 3601, 7201, 7202].map(|time| vec![Hit { id: 0, key: 0, time }]);
    assert_eq!(kept_and_visits(&hits, secs(0)).0, 3);
    assert_eq!(kept_and_visits(&[hits.concat()], secs(0)).0, 3);
}

#[test]
fn rows_at_the_watermark_are_on_time() {
    let batches: Vec<_> = (0..40).map(|key| vec![Hit { id: 0, key, time: key / 4 }]).collect();
    assert_eq!(kept_and_visits(&batches, secs(0)), (40, 40));
}

/// Counts rows by the hour. `on_row` sees each row that has passed the watermark step.
fn hourly(
    session: &Session,
    files: Files,
    sink: &MemorySink<i64>,
    on_row: impl Fn() + Send + Sync + 'static,
) -> StreamingQuery {
    let query = stream_query! {
        from h in session.read_stream().source(files).load::<Hit>().unwrap();
        watermark h.at() delay 1s;
        let () = on_row();
        window tumbling(1h);
        aggregate n = count();
        select n;
        into sink.clone();
    };
    query.start().unwrap()
}

fn three_hours() -> Vec<Hit> {
    (0..3).flat_map(hour).collect()
}

#[test]
fn files_that_come_during_a_backlog_hold_the_watermark_too() {
    let (folder, session, sink) =
        (tempfile::tempdir().unwrap(), Session::new().unwrap(), MemorySink::new());
    let hosts = |path: &Path, hosts: &str| {
        hosts.chars().for_each(|host| write(path, &format!("{host}.json"), &three_hours()));
    };
    hosts(folder.path(), "abc");
    let (path, once) = (folder.path().to_owned(), std::sync::Once::new());
    let files = Files::json(folder.path()).max_files_per_trigger(1);
    let query = hourly(&session, files, &sink, move || once.call_once(|| hosts(&path, "defg")));
    query.process_all_available().unwrap();
    query.drain().unwrap();
    assert_eq!(sink.rows(), [84, 84, 84]);
}

#[test]
fn a_file_that_must_settle_holds_the_watermark() {
    let (folder, sink) = (tempfile::tempdir().unwrap(), MemorySink::new());
    let (session, an_hour_ago) = (Session::new().unwrap(), SystemTime::now() - hours(1));
    let settle = |name| {
        let file = std::fs::File::options().write(true).open(folder.path().join(name));
        file.unwrap().set_modified(an_hour_ago).unwrap();
    };
    ["a.json", "b.json"].iter().for_each(|name| write(folder.path(), name, &three_hours()));
    settle("a.json");
    let query = hourly(&session, Files::json(folder.path()).settle_time(mins(30)), &sink, || ());
    query.process_all_available().unwrap();
    assert_eq!(sink.rows(), [0; 0]);
    settle("b.json");
    query.process_all_available().unwrap();
    assert_eq!(sink.rows(), [24, 24]);
}

#[test]
fn a_backlog_moves_a_watermark_that_comes_after_distinct() {
    let (folder, session) = (tempfile::tempdir().unwrap(), Session::new().unwrap());
    (0..4).for_each(|number| write(folder.path(), &format!("{number}.json"), &hour(number)));
    let files = Files::json(folder.path()).max_files_per_trigger(2);
    let hits = session.read_stream().source(files).load::<Hit>().unwrap();
    let hits = hits.group_by(|hit| hit.time).distinct().watermark(Hit::at, secs(1));
    let (visits, sink) = (hits.group_by(|hit| hit.key), MemorySink::new());
    let query = visits.process(Visits).write_stream().sink(sink.clone()).start().unwrap();
    query.drain().unwrap();
    assert_eq!(sink.rows().len(), 48);
    assert_eq!(query.recent_progress()[1].event_time.watermark, Some(Timestamp::from_secs(6899)));
}

#[test]
fn a_row_from_the_future_fires_no_timer() {
    let (session, input) = (Session::new().unwrap(), MemoryStream::new());
    let sink = MemorySink::new();
    input.add([0, 1, 1 << 33].map(|time| Hit { id: 0, key: 0, time }));
    let hits =
        session.read_stream().source(input).load::<Hit>().unwrap().watermark(Hit::at, secs(1));
    let visits = hits.group_by(|hit| hit.key).process(Visits);
    let query = visits.write_stream().sink(sink.clone()).start().unwrap();
    query.process_all_available().unwrap();
    assert_eq!(sink.rows(), []);
}

#[test]
fn one_wrong_date_in_a_partitions_backlog_loses_no_row() {
    let topic = Topic::new(2).weighing(100);
    for partition in 0..2 {
        let mut hits = Vec::from_iter((0..10).flat_map(hour));
        hits[23].time += 365 * 86_400;
        topic.add(partition, hits);
    }
    let (rows, most_state) = count(topic, 1200);
    assert!(rows == 240 && most_state <= 5, "{rows} rows, with up to {most_state} windows open");
}

/// Each of 25 keys has one row every four hours, for two days.
fn rare_hits() -> impl Iterator<Item = Hit> {
    (0..12).flat_map(|round| (0..25).map(move |key| Hit { id: round, key, time: round * 14_400 }))
}

/// The rows that `distinct` keeps and the visits, of a backlog.
fn kept_and_visits_of(source: impl Source<Hit>, is_real_time: bool) -> (usize, usize) {
    let session = Session::builder().max_batch_bytes(40 << 10).build().unwrap();
    let hits = session.read_stream().source(source).load::<Hit>().unwrap();
    let (hits, sink) = (hits.watermark(Hit::at, secs(5)), MemorySink::new());
    let kept = hits.clone().group_by(|hit| hit.key).distinct_within(hours(1)).map(|_| true);
    let ended = hits.group_by(|hit| hit.key).process(Visits).map(|_| false);
    let writer = kept.union(ended).write_stream().sink(sink.clone());
    let query = match is_real_time {
        true => writer.trigger(Trigger::real_time(millis(5))).start().unwrap(),
        false => writer.start().unwrap(),
    };
    query.process_all_available().unwrap();
    query.drain().unwrap();
    let kept = sink.rows().into_iter().filter(|is_kept| *is_kept).count();
    (kept, sink.rows().len() - kept)
}

#[test]
fn distinct_and_timers_go_by_time_where_a_keys_rows_lie_in_several_files_or_partitions() {
    let (folder, topic) = (tempfile::tempdir().unwrap(), Topic::new(3));
    for host in 0..3 {
        // Each row is on two of the hosts.
        let hits = Vec::from_iter(rare_hits().filter(|hit| hit.id % 3 != host));
        write(folder.path(), &format!("{host}.json"), &hits);
        topic.add(host as usize, hits);
    }
    for is_real_time in [false, true] {
        let files = Files::json(folder.path()).max_files_per_trigger(1);
        assert_eq!(kept_and_visits_of(files, is_real_time), (300, 300));
        assert_eq!(kept_and_visits_of(topic.clone(), is_real_time), (300, 300));
    }
}

#[test]
fn rows_do_not_wait_for_a_silent_stream_that_is_not_theirs() {
    let (session, topic, sink) = (Session::new().unwrap(), Topic::new(2), MemorySink::new());
    let hits = session.read_stream().source(topic.clone()).load::<Hit>().unwrap();
    let silent = session.read_stream().source(MemoryStream::new()).load::<Hit>().unwrap();
    let visits = hits.watermark(Hit::at, secs(1)).group_by(|hit| hit.key).process(Visits);
    let writer = visits.write_stream().sink(sink.clone()).trigger(Trigger::real_time(millis(5)));
    let writer = writer.also(silent.watermark(Hit::at, secs(1)), Append, MemorySink::new());
    let query = writer.start().unwrap();
    topic.add(1, [0, 100, 200].map(|time| Hit { id: 0, key: 0, time }));
    query.process_all_available().unwrap();
    assert_eq!(sorted(sink.rows()), [(0, 1, 0), (0, 1, 100)]);
}
