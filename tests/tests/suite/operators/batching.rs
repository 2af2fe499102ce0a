//! One answer, however the input is cut into files and batches, live or as a backlog.

use std::fmt::Write;
use std::path::Path;
use std::time::{Duration, SystemTime};

use fastrand::Rng;
use penstock::prelude::*;
use penstock::storage::MemoryStore;
use penstock::{NoDataBatches, StreamingQuery};

use super::rig::{counted, sorted};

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

/// Every stateful step and some chains, over a stream or a table, as one dataset of texts.
macro_rules! every_step {
    ($hits:expr) => {{
        let hits = $hits;
        let slides = stream_query! {
            from h in hits.clone();
            window sliding(9s, every 3s);
            group by h.key;
            aggregate total = sum(h.id);
            select format!("slides {key} {} {total}", window.start);
        };
        let kept = stream_query! { from h in hits.clone(); distinct by h.key within 4s; };
        let sessions = stream_query! {
            from h in kept.clone();
            window session(6s);
            group by h.key;
            aggregate ids = sum(h.id);
            select format!("sessions {key} {} {ids}", window.start);
        };
        let pairs = stream_query! {
            from l in hits.clone();
            left join r in kept on l.key == r.key within 0s..=2s;
            select format!("pairs {} {:?}", l.id, r.map(|r| r.id));
        };
        let counts = stream_query! {
            from h in hits.clone();
            window tumbling(2s);
            group by h.key;
            aggregate n = count();
            select Hit { id: n, key, time: 0 };
        };
        let bursts = counts.group_by(|count| count.key).process(Visits);
        let visits = hits.group_by(|hit| hit.key).process(Visits);
        let rows = slides.union(sessions).union(pairs);
        let rows = rows.union(bursts.map(|burst| format!("bursts {burst:?}")));
        rows.union(visits.map(|visit| format!("visits {visit:?}")))
    }};
}

/// Writes a file under another name first, as a writer should.
fn write(folder: &Path, name: &str, hits: &[Hit]) {
    let line = |mut text: String, hit: &Hit| {
        writeln!(text, "{}", serde_json::json!(hit)).unwrap();
        text
    };
    std::fs::write(folder.join(".new"), hits.iter().fold(String::new(), line)).unwrap();
    std::fs::rename(folder.join(".new"), folder.join(name)).unwrap();
}

/// Rounds of files, each round later than the last. A round has a file of each of some hosts.
fn rounds(rng: &mut Rng) -> Vec<Vec<Vec<Hit>>> {
    let (hosts, mut time, mut ids) = (rng.usize(1..4), 0, 0..);
    let mut round = |_| {
        let mut files = vec![Vec::new(); hosts];
        for id in ids.by_ref().take(rng.usize(1..25)) {
            time += [0, 0, 0, 1, 1, 5][rng.usize(..6)];
            files[rng.usize(..hosts)].push(Hit { id, key: rng.i64(0..4), time });
        }
        files.retain(|file| !file.is_empty());
        files
    };
    (0..6).map(&mut round).collect()
}

#[test]
fn any_files_and_batches_give_the_answer_of_a_table() {
    let seeds = std::env::var("PENSTOCK_SEEDS").map_or(30, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let (mut rng, folder) = (Rng::with_seed(seed), tempfile::tempdir().unwrap());
        let (delay, is_live) = (secs([0, 0, 3][rng.usize(..3)]), rng.bool());
        let (store, sink) = (MemoryStore::new(), MemorySink::new());
        let start = |rng: &mut Rng| {
            let when = [NoDataBatches::WhenIdle, NoDataBatches::Always][rng.usize(..2)];
            let session = Session::builder().workers(rng.usize(1..=4)).no_data_batches(when);
            let session = session.build().unwrap();
            let files = Files::json(folder.path()).max_files_per_trigger(rng.usize(1..6));
            let hits = session.read_stream().source(files).load::<Hit>().unwrap();
            let writer = every_step!(hits.watermark(Hit::at, delay)).write_stream();
            let writer = writer.sink(sink.clone()).checkpoint_store(store.clone());
            (writer.start().unwrap(), session)
        };
        // A stopped query is started again once the files of the round, or of the backlog, are there.
        let mut running: Option<(StreamingQuery, Session)> = None;
        for (number, round) in rounds(&mut rng).into_iter().enumerate() {
            if let Some((query, _session)) = running.take_if(|_| round.len() > 1 || rng.bool()) {
                query.stop().unwrap();
            }
            // A backlog's names say nothing of time. Live files are read in the order of arrival.
            let prefix = if is_live { number } else { 0 };
            for file in round {
                write(folder.path(), &format!("{prefix}-{}.json", rng.u64(..)), &file);
            }
            if is_live {
                let (query, _) = running.get_or_insert_with(|| start(&mut rng));
                query.process_all_available().unwrap();
                assert_eq!(counted(query, |step| step.late), 0, "seed {seed}");
            }
        }
        if !is_live {
            // The run is stopped somewhere in the backlog.
            let (query, _session) = start(&mut rng);
            let mut batches = futures::executor::block_on_stream(query.progress_stream());
            if query.recent_progress().is_empty() && rng.bool() {
                batches.next();
            }
            query.stop().unwrap();
        }
        let (query, session) = running.unwrap_or_else(|| start(&mut rng));
        query.drain().unwrap();

        let table = session.read().source(Files::json(folder.path())).load::<Hit>().unwrap();
        let expected = every_step!(table.watermark(Hit::at, delay)).collect().unwrap();
        assert_eq!(sorted(sink.rows()), sorted(expected), "seed {seed}");
    }
}

/// Counts the rows of `files` by the hour, and gives the count and the most rows of state.
fn count(files: Files, batch_bytes: u64) -> (i64, u64) {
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
