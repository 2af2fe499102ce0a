//! A batch can end inside a large file, and each row is still read once.

use std::fs;
use std::path::PathBuf;

use penstock::ErrorKind;
use penstock::connector::BadRow;
use penstock::prelude::*;

use super::rig::*;

const BATCH_BYTES: u64 = 16 << 10;

type Format = fn(PathBuf) -> Files;

fn job() -> Job {
    let job = Job::new();
    job.session.configure(|settings| settings.max_batch_bytes(BATCH_BYTES)).unwrap();
    job
}

/// In order, and enough for six batches or so.
fn rows() -> Vec<String> {
    (0..500).map(|n| format!("{n:03} {}", "x".repeat(180 + n % 30))).collect()
}

fn lines(rows: &[String]) -> String {
    rows.iter().map(|row| format!("{row}\n")).collect()
}

/// A file of each form. In all, row `n` is on line `n + 2`.
fn forms(rows: &[String]) -> Vec<(Format, Vec<u8>)> {
    let quoted: Vec<_> = rows.iter().map(|row| format!("\"{row}\"")).collect();
    let (csv, json) = (format!("value\n{}", lines(&quoted)), format!("\n{}", lines(&quoted)));
    let array = format!("[\n{}]", quoted.join(",\n"));
    let wide = utf16(&format!("\u{feff}{csv}"), u16::to_le_bytes);
    let (start, rest) = csv.split_at(csv.len() - 100);
    vec![
        (Files::json, gzip(&json)),
        (Files::json, json.into()),
        (Files::json, gzip(&array)),
        (Files::json, array.into()),
        (Files::csv, [gzip(start), gzip(rest)].concat()),
        (Files::csv, csv.into()),
        (Files::csv, wide),
    ]
}

/// Runs the query until it dies after two batches' commits.
#[track_caller]
fn die_inside(job: &Job, files: &Files) {
    *job.store.writes_left.lock().unwrap() = 7;
    job.start(files.clone(), true).and_then(|query| query.await_termination()).unwrap_err();
    *job.store.writes_left.lock().unwrap() = u64::MAX;
    assert!((1..400).contains(&job.sink.rows().len()), "{} rows", job.sink.rows().len());
}

fn failure(job: &Job, files: &Files) -> penstock::Error {
    job.start(files.clone(), true).and_then(|query| query.await_termination()).unwrap_err()
}

#[test]
fn a_file_of_any_form_is_read_in_bounded_batches_and_in_order() {
    for (number, (format, bytes)) in forms(&rows()).into_iter().enumerate() {
        let job = job();
        job.put("in/a", bytes);
        let query = job.start(format(job.path("in")), true).unwrap();
        query.await_termination().unwrap();
        assert!(job.sink.rows() == rows(), "form {number}");
        let most = query.recent_progress().iter().map(|batch| batch.num_input_rows).max();
        assert!(most <= Some(170), "form {number}: {most:?} rows in a batch");
    }
}

#[test]
fn small_compressed_files_count_as_what_they_unpack_to() {
    let job = job();
    for (number, some) in rows().chunks(25).enumerate() {
        job.put(&format!("in/{number}.gz"), gzip(&lines(some)));
    }
    let query = job.start(job.lines(), true).unwrap();
    query.await_termination().unwrap();
    assert!(job.sink.rows() == rows());
    assert!(query.recent_progress().iter().all(|batch| batch.num_input_rows <= 75));
}

#[test]
fn line_breaks_in_quotes_and_rows_that_span_lines_are_not_cut() {
    let expected: Vec<_> = (0..400).map(|n| sale(&"a\n".repeat(100), n)).collect();
    let csv = expected.iter().map(|row| format!("\"{}\",{}\n", row.shop, row.unit_price.unwrap()));
    let csv = format!("Sales\nshop,unit_price\n{}", csv.collect::<String>());
    let json: String =
        expected.iter().map(|it| serde_json::to_string_pretty(it).unwrap()).collect();
    for (format, text) in [(Files::csv as Format, csv), (Files::json, json)] {
        for bytes in [gzip(&text), text.into()] {
            let (job, sink) = (job(), MemorySink::<Sale>::new());
            job.put("in/a", bytes);
            let sales = job.session.read_stream().source(format(job.path("in"))).load().unwrap();
            let query = sales.write_stream().sink(sink.clone()).start().unwrap();
            query.process_all_available().unwrap();
            assert!(sink.rows() == expected && query.recent_progress().len() > 2);
        }
    }
}

#[test]
fn a_run_that_dies_inside_a_file_leaves_it_to_the_next() {
    for (number, (format, bytes)) in forms(&rows()).into_iter().enumerate() {
        let job = job();
        let files = format(job.path("in")).delete_when_read();
        job.put("in/a", bytes);
        die_inside(&job, &files);
        assert_eq!(job.names("in"), ["a"]);
        assert!(job.run(files) == rows(), "form {number}");
        assert_eq!((job.names("in"), job.warnings()), (vec![], vec![]));
    }
}

#[test]
fn a_bad_row_of_a_later_batch_has_its_line() {
    let mut rows = rows();
    rows[333] = "a\\x\" \"b".to_owned();
    for (format, bytes) in forms(&rows) {
        let (job, bad) = (job(), MemorySink::<BadRow>::new());
        job.put("in/a", bytes);
        let rows = job.session.read_stream().source(format(job.path("in"))).load::<String>();
        let writer = rows.unwrap().write_stream().sink(job.sink.clone()).dead_letters(bad.clone());
        writer.trigger(Trigger::available_now()).start().unwrap().await_termination().unwrap();
        assert_mentions(&bad.rows()[0], &["in/a, line 335:"]);
    }
}

#[test]
fn a_partly_read_file_may_move_or_have_its_rest_changed() {
    let (before, mut after) = (rows(), rows());
    after[450] = "450 is mended".to_owned();
    after.push("500 is added".to_owned());
    type Change = fn(&Job, &str);
    let changes: [(Change, &[String]); 5] = [
        (|job, _| job.rename("in/a", "in/z"), &before),
        (|job, text| job.put("in/a", text), &after),
        (|job, text| job.put("in/a", gzip(text)), &after),
        (|job, text| fs::write(job.path("in/a"), text).unwrap(), &after),
        (
            |job, text| {
                job.put("in/a.gz", gzip(text));
                fs::remove_file(job.path("in/a")).unwrap();
            },
            &after,
        ),
    ];
    for (number, (change, expected)) in changes.into_iter().enumerate() {
        for bytes in [gzip(&lines(&before)), lines(&before).into()] {
            let job = job();
            job.put("in/a", bytes);
            die_inside(&job, &job.lines());
            change(&job, &lines(&after));
            assert!(job.run(job.lines()) == expected, "change {number}");
        }
    }
}

#[test]
fn a_partly_read_file_that_goes_fails_one_run_and_may_come_back() {
    for (format, bytes) in forms(&rows()).into_iter().skip(4) {
        let job = job();
        let files = format(job.path("in"));
        job.put("in/a", bytes);
        die_inside(&job, &files);
        job.rename("in/a", "away");
        let error = failure(&job, &files);
        assert_eq!(error.kind(), ErrorKind::Io);
        assert_mentions(error, &["in/a", "went away", "first rows", "Put it back"]);
        let mut read = job.run(files.clone());
        job.rename("away", "in/a");
        read.append(&mut job.run(files));
        assert!(read == rows());
    }
}

#[test]
fn a_partly_read_file_that_is_replaced_fails_before_the_new_one_is_read() {
    let job = job();
    job.put("in/a", lines(&rows()));
    die_inside(&job, &job.lines());
    job.put("in/a", "other\n");
    assert_mentions(failure(&job, &job.lines()), &["in/a", "was replaced", "from its start"]);
    assert!(rows().starts_with(&job.sink.take()));
    assert_eq!(job.run(job.lines()), ["other"]);
}

#[test]
fn a_file_that_is_deleted_between_its_batches_is_read_to_its_end() {
    for bytes in [gzip(&lines(&rows())), lines(&rows()).into()] {
        let job = job();
        job.put("in/a", bytes);
        let (path, all) = (job.path("in/a"), job.session.read_stream().source(job.lines()));
        let all = all.load::<String>().unwrap().map(move |row| {
            let _ = fs::remove_file(&path);
            row
        });
        let query = all.write_stream().sink(job.sink.clone()).start().unwrap();
        query.process_all_available().unwrap();
        assert!(job.sink.rows() == rows());
    }
}

#[test]
#[cfg(target_os = "linux")]
fn the_finished_rows_of_an_open_file_are_read_in_parts_too() {
    let job = job();
    job.append("in/a", lines(&rows()) + "la");
    let open = fs::File::options().append(true).open(job.path("in/a")).unwrap();
    let query = job.start_on_request(job.lines().delete_when_read());
    assert!(job.catch_up(&query) == rows() && query.recent_progress().len() > 4);
    job.append("in/a", "st\n");
    drop(open);
    assert_eq!(job.catch_up(&query), ["last"]);
}

#[test]
fn the_rest_of_a_file_holds_the_watermark_and_no_more() {
    let in_order: Vec<i64> = (0..6000).collect();
    let two_logs: Vec<_> = in_order.iter().map(|second| second % 3000).collect();
    for (seconds, most_windows) in [(in_order, 30), (two_logs, 50)] {
        let text: String = seconds.iter().map(|second| format!("{second:20}\n")).collect();
        for bytes in [gzip(&text), text.into()] {
            let (job, sink) = (job(), MemorySink::new());
            job.put("in/a", bytes);
            let query = stream_query! {
                from second in job.session.read_stream().source(Files::json(job.path("in"))).load::<i64>().unwrap();
                watermark Timestamp::from_secs(second) delay 1s;
                window tumbling(1min);
                aggregate n = count();
                select n;
                into sink.clone();
                trigger Trigger::available_now().then_drain();
            };
            let query = query.start().unwrap();
            query.await_termination().unwrap();
            assert_eq!(sink.rows().iter().sum::<i64>(), 6000);
            let batches = query.recent_progress();
            assert!(batches.iter().all(|it| it.state_operators[0].num_rows_total <= most_windows));
        }
    }
}
