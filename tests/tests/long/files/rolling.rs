//! Gathering the rows of many commits into files of a size or an age.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use penstock::prelude::*;
use penstock::{Result, StreamingQuery};

use super::rig::*;

fn texts(folder: &Path) -> Vec<String> {
    visible(folder).iter().map(|file| fs::read_to_string(file).unwrap()).collect()
}

fn start(job: &Job, sink: Files) -> Result<StreamingQuery> {
    let rows =
        job.session.read_stream().source(job.lines().max_files_per_trigger(1)).load::<u32>()?;
    rows.write_stream().sink(sink).checkpoint_store(job.store.clone()).start()
}

fn feed(job: &Job, query: &StreamingQuery, number: u32) -> Result<()> {
    job.append(&format!("in/{number}"), number.to_string());
    query.process_all_available()
}

fn await_a_file(job: &Job, query: &StreamingQuery) {
    let waiting = Instant::now();
    while job.names("out").is_empty() && waiting.elapsed() < secs(60) {
        query.await_termination_timeout(millis(10)).unwrap();
    }
}

#[test]
fn files_roll_by_size_and_a_clean_stop_shows_the_rest() {
    let job = Job::new();
    let query = start(&job, Files::csv(job.path("out")).roll_at_bytes(13)).unwrap();
    (1..=7).for_each(|number| feed(&job, &query, number).unwrap());
    assert_eq!(texts(&job.path("out")), ["value\n1\n2\n3\n", "value\n4\n5\n6\n"]);
    query.stop().unwrap();
    assert_eq!(texts(&job.path("out"))[2..], ["value\n7\n"]);
}

#[test]
fn one_large_batch_is_cut_by_size() {
    let (folder, rows) = (tempfile::tempdir().unwrap(), (1000..1025).collect::<Vec<u32>>());
    write(&rows, Files::json(folder.path()).roll_at_bytes(50)).unwrap();
    assert_eq!(texts(folder.path()).iter().map(String::len).collect::<Vec<_>>(), [50, 50, 25]);
    assert_eq!(read::<u32>(Files::json(folder.path())).unwrap(), rows);
}

#[test]
fn files_roll_by_age_while_no_rows_come() {
    let job = Job::new();
    let rows = job.session.read_stream().source(job.lines()).load::<u32>().unwrap();
    let writer = rows.write_stream().format("text").option("path", job.path("out").display());
    let query =
        writer.option("rollAfter", "10min").checkpoint_store(job.store.clone()).start().unwrap();
    for number in [1, 2] {
        feed(&job, &query, number).unwrap();
        assert_eq!(job.names("out"), NONE);
        job.clock.advance(mins(6));
    }
    await_a_file(&job, &query);
    assert_eq!(texts(&job.path("out")), ["1\n2\n"]);
    assert_eq!(query.recent_progress().len(), 2);
}

#[test]
fn headers_that_are_left_out_do_not_put_off_the_age() {
    let job = Job::new();
    let query =
        start(&job, Files::csv(job.path("out")).roll_at_bytes(15).roll_after(mins(10))).unwrap();
    for number in 1..=3 {
        feed(&job, &query, number).unwrap();
        job.clock.advance(mins(if number < 3 { 4 } else { 3 }));
    }
    await_a_file(&job, &query);
    assert_eq!(texts(&job.path("out")), ["value\n1\n2\n3\n"]);
}

#[test]
fn rolled_rows_appear_once_whenever_the_checkpoint_fails() {
    for writes in 1.. {
        let job = Job::new();
        (1..=5).for_each(|number| job.append(&format!("in/{number}"), number.to_string()));
        let run = |sink| start(&job, sink).and_then(|q| q.process_all_available().and(q.stop()));
        *job.store.writes_left.lock().unwrap() = writes;
        let outcome = run(Files::csv(job.path("out")).roll_at_bytes(10));
        *job.store.writes_left.lock().unwrap() = u64::MAX;
        // What was held back appears even if the next run does not roll.
        run(Files::csv(job.path("out"))).unwrap();
        assert_eq!(read::<u32>(Files::csv(job.path("out"))).unwrap(), [1, 2, 3, 4, 5], "{writes}");
        if outcome.is_ok() {
            return;
        }
    }
}

#[test]
fn a_roll_that_was_cut_off_is_finished() {
    for deleted in 0..=2 {
        let job = Job::new();
        let sink = Files::text(job.path("out")).roll_after(days(1));
        let query = start(&job, sink.clone()).unwrap();
        (1..=3).for_each(|number| feed(&job, &query, number).unwrap());
        *job.store.writes_left.lock().unwrap() = 0;
        feed(&job, &query, 4).unwrap_err();
        query.await_termination().unwrap_err();
        *job.store.writes_left.lock().unwrap() = u64::MAX;

        let held = fs::read_dir(job.path("out/.penstock/held")).unwrap();
        let held = sorted(held.map(|entry| entry.unwrap().path()).collect());
        let last = held[1].to_str().unwrap().rsplit_once('~').unwrap().0;
        fs::write(format!("{last}~ready"), "1\n2\n").unwrap();
        job.append("out/.penstock/.joining", "3");
        held[..deleted].iter().for_each(|segment| fs::remove_file(segment).unwrap());

        let query = start(&job, sink).unwrap();
        query.process_all_available().and(query.stop()).unwrap();
        assert_eq!(texts(&job.path("out")), ["1\n2\n", "3\n", "4\n"]);
    }
}

#[test]
fn held_rows_do_not_leave_with_their_folder_unnoticed() {
    for has_more in [false, true] {
        let job = Job::new();
        let sink = Files::text(job.path("out")).roll_after(days(1));
        let query = start(&job, sink.clone()).unwrap();
        feed(&job, &query, 1).unwrap();
        job.rename("out", "taken");
        let fed = if has_more { feed(&job, &query, 2) } else { Ok(()) };
        assert_mentions(fed.and(query.stop()).unwrap_err(), &["out/.penstock", "put it back"]);
        for _ in 0..2 {
            assert_mentions(start(&job, sink.clone()).unwrap_err(), &["put it back"]);
        }

        job.rename("taken", "out");
        let query = start(&job, sink.clone()).unwrap();
        feed(&job, &query, 3).and(query.stop()).unwrap();
        assert_eq!(texts(&job.path("out")).concat(), if has_more { "1\n2\n3\n" } else { "1\n3\n" });

        // After a clean stop, nothing is hidden in it.
        job.rename("out", "taken");
        let query = start(&job, sink).unwrap();
        feed(&job, &query, 4).and(query.stop()).unwrap();
        assert_eq!(texts(&job.path("out")), ["4\n"]);
    }
}

/// Moves the files of `in` to `done`, and their numbers to partitioned, rolling files in `out`.
fn copy_numbers(folder: &Path) {
    let source =
        Files::text(folder.join("in")).max_files_per_trigger(1).archive_to(folder.join("done"));
    let session = session();
    let rows = session.read_stream().source(source).load::<u32>().unwrap().map(|n| (n % 2, n));
    let sink = Files::csv(folder.join("out")).partition_by(["_1"]).roll_at_bytes(40);
    let writer = rows.write_stream().sink(sink).checkpoint_location(folder.join("checkpoint"));
    writer.trigger(Trigger::available_now()).start().unwrap().await_termination().unwrap();
}

#[test]
fn rolling_and_archiving_survive_being_killed() {
    const FOLDER: &str = "PENSTOCK_TEST_COPY_IN";
    if let Some(folder) = std::env::var_os(FOLDER) {
        return copy_numbers(&PathBuf::from(folder));
    }
    let (job, mut rng) = (Job::new(), fastrand::Rng::with_seed(2013));
    (0..150).for_each(|n| job.append(&format!("in/{n}"), format!("{}\n{}\n", 2 * n, 2 * n + 1)));
    let shown = || {
        let rows = read::<(u32, u32)>(Files::csv(job.path("out")).recursive()).unwrap();
        sorted(rows.into_iter().map(|(_, n)| n).collect())
    };
    while let left @ 10.. = job.names("in").len() {
        let mut child = Command::new(std::env::current_exe().unwrap());
        child.args(["--exact", "files::rolling::rolling_and_archiving_survive_being_killed"]);
        let mut child = child.env(FOLDER, job.path("")).stdout(Stdio::null()).spawn().unwrap();
        while job.names("in").len() + 3 > left && child.try_wait().unwrap().is_none() {
            std::thread::sleep(millis(1));
        }
        // The length of this sleep is the random moment.
        std::thread::sleep(std::time::Duration::from_micros(rng.u64(..8_000)));
        child.kill().unwrap();
        let status = child.wait().unwrap();
        assert!(status.success() || status.code().is_none(), "{status}");
        assert!(shown().is_sorted_by(|a, b| a < b), "a row is repeated");
    }
    copy_numbers(&job.path(""));
    assert_eq!(shown(), (0..300).collect::<Vec<_>>());
    assert_eq!(job.names("done").len(), 150);
}

#[test]
fn rolling_can_carry_on_from_run_to_run() {
    let job = Job::new();
    let run = |number: u32, trigger| {
        job.append(&format!("in/{number}"), number.to_string());
        let sink = Files::text(job.path("out")).roll_at_bytes(6).roll_after(hours(1));
        let rows = job.session.read_stream().source(job.lines()).load::<u32>().unwrap();
        let writer = rows.write_stream().sink(sink.roll_across_runs()).trigger(trigger);
        writer.checkpoint_store(job.store.clone()).start().unwrap().await_termination().unwrap();
        texts(&job.path("out"))
    };
    let next = |number, after| {
        job.clock.advance(mins(after));
        run(number, Trigger::available_now())
    };
    assert_eq!((next(1, 0), next(2, 1)), (vec![], vec![]));
    assert_eq!(next(3, 1), ["1\n2\n3\n"]);
    assert_eq!(next(4, 50).len(), 1);
    assert_eq!(next(5, 61)[1..], ["4\n5\n"]);
    assert_eq!(next(6, 1).len(), 2);
    assert_eq!(run(7, Trigger::available_now().then_drain())[2..], ["6\n7\n"]);
}
