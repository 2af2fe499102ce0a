//! Each row is read once, whatever becomes of its file.

use std::fs;
use std::io::Write;
use std::time::SystemTime;

use penstock::ErrorKind;
use penstock::prelude::*;

use super::rig::*;

/// Runs `story` on a folder, with one long run and with a run for each look.
fn each_way(files: impl Fn(&Job) -> Files, story: impl Fn(&Job, &dyn Fn() -> Vec<String>)) {
    for restarts in [true, false] {
        println!("restarts: {restarts}");
        let job = Job::new();
        let query = (!restarts).then(|| job.start_on_request(files(&job)));
        let run = || job.run(files(&job));
        story(&job, &|| query.as_ref().map_or_else(run, |query| job.catch_up(query)));
    }
}

fn csv(job: &Job) -> Files {
    Files::csv(job.path("in")).recursive()
}

fn json(job: &Job) -> Files {
    Files::json(job.path("in"))
}

#[test]
fn new_content_under_a_known_name_is_read() {
    each_way(csv, |job, look| {
        for day in ["1", "2", "1", "12"] {
            job.put("in/export.csv", format!("value\n{day}\n"));
            assert_eq!(look(), [day]);
        }
        fs::write(job.path("in/export.csv"), "value\nin place\n").unwrap();
        assert_eq!(look(), ["in place"]);
        fs::remove_file(job.path("in/export.csv")).unwrap();
        assert_eq!(look(), NONE);
        job.put("in/export.csv", "value\n22\n33\n");
        assert_eq!(look(), ["22", "33"]);
    });
}

#[test]
fn a_change_in_the_middle_of_a_file_makes_it_another() {
    for lines in [10, 1000] {
        let (job, same) = (Job::new(), format!("{:199}\n", "same").repeat(lines));
        for middle in ["a", "b"] {
            job.put("in/a", format!("{same}{middle}\n{same}"));
            assert_eq!(job.run(job.lines()).len(), 2 * lines + 1);
        }
    }
}

#[test]
fn a_file_that_grows_gives_its_new_rows() {
    each_way(csv, |job, look| {
        job.append("in/a.csv", "value\n1\n");
        assert_eq!(look(), ["1"]);
        job.append("in/a.csv", "\"2\n2\"\n");
        assert_eq!(look(), ["2\n2"]);
        job.put("in/a.csv", "value\n1\n\"2\n2\"\n3");
        assert_eq!(look(), ["3"]);
        job.append("in/a.csv", "\r\n4");
        assert_eq!(look(), ["4"]);
        job.set_modified("in/a.csv", SystemTime::UNIX_EPOCH);
        assert_eq!(look(), NONE);
    });
}

#[test]
fn every_form_of_file_can_grow() {
    let wide = |text| utf16(text, u16::to_le_bytes);
    let lines = |job: &Job| job.lines();
    for (files, before, after) in [
        (json as fn(&Job) -> Files, "[\n\"1\"\n]\n".into(), "[\n\"1\",\n\"2\"\n]\n".into()),
        (json, "[\"1\"]".into(), "[\"1\",\"2\"]".into()),
        (json, "\"1\"".into(), "\"1\"\n\"2\"".into()),
        (json, gzip("[\"1\"]"), gzip("[\"1\", \"2\"]")),
        (csv, gzip("value\n1\n"), gzip("value\n1\n2\n")),
        (csv, gzip("value\n1\n"), [gzip("value\n1\n"), gzip("2\n")].concat()),
        (csv, wide("\u{feff}value\n1\n"), wide("\u{feff}value\n1\n2\n")),
        (lines, "\u{feff}1\r".into(), "\u{feff}1\r2\r".into()),
    ] {
        let job = Job::new();
        job.put("in/a", before);
        assert_eq!(job.run(files(&job)), ["1"]);
        job.put("in/a", &after);
        assert_eq!(job.run(files(&job)), ["2"], "{}", String::from_utf8_lossy(&after));
    }
}

#[test]
fn a_large_gzip_file_of_a_backlog_is_known_by_its_trailer() {
    let (job, mut rng) = (Job::new(), fastrand::Rng::with_seed(1));
    let text: String = (0..8000).map(|_| format!("{:032x}\n", rng.u128(..))).collect();
    job.put("in/a.gz", gzip(&text));
    job.set_modified("in/a.gz", SystemTime::UNIX_EPOCH);
    assert_eq!(job.run(job.lines()).len(), 8000);
    fs::remove_file(job.path("in/a.gz")).unwrap();
    job.put("in/a", text + "more\n");
    assert_eq!(job.run(job.lines()), ["more"]);
}

#[test]
fn a_file_that_is_renamed_is_not_read_again() {
    each_way(csv, |job, look| {
        job.put("in/a.csv", "value\n1\n");
        job.put("in/b.csv.filepart", "value\n2\n");
        job.put("in/c.uploading", "value\n3\n");
        assert_eq!(look(), ["1", "3"]);
        job.rename("in/b.csv.filepart", "in/b.csv");
        job.rename("in/c.uploading", "in/c.csv");
        fs::create_dir(job.path("in/old")).unwrap();
        job.rename("in/a.csv", "in/old/z.csv");
        job.append("in/old/z.csv", "4\n");
        job.put("in/a.csv", "value\n5\n");
        assert_eq!(look(), ["2", "4", "5"]);

        job.rename("in/a.csv", "away");
        assert_eq!(look(), NONE);
        job.rename("away", "in/back.csv");
        assert_eq!(look(), NONE);
        assert_eq!(job.warnings(), NONE);

        job.put("in/copied.csv", "value\n3\n");
        fs::remove_file(job.path("in/c.csv")).unwrap();
        job.set_modified("in/copied.csv", SystemTime::UNIX_EPOCH);
        assert_eq!(look(), NONE);
        assert_mentions(job.warnings().concat(), &["copied.csv has the rows of", "c.csv"]);
    });
}

#[test]
fn a_file_that_is_compressed_in_place_is_not_read_again() {
    let plain = format!("shop,unit_price\n{}", "north,1\n".repeat(50));
    for (name, packed) in [("in/a.gz", gzip(&plain)), ("in/a.zst", ZSTD.to_vec())] {
        each_way(Job::lines, |job, look| {
            job.put("in/a", &plain);
            assert_eq!(look().len(), 51);
            for piece in [&packed[..1], &packed[1..20], &packed[20..]] {
                job.append(name, piece);
                // Otherwise a run that is ending would wait a moment for the rest.
                job.set_modified(name, SystemTime::now() - secs(2));
                assert_eq!(look(), NONE);
            }
            fs::remove_file(job.path("in/a")).unwrap();
            assert_eq!(look(), NONE);
        });
    }
}

#[test]
fn equal_files_are_each_read() {
    each_way(Job::lines, |job, look| {
        job.put("in/a", "same\n");
        assert_eq!(look(), ["same"]);
        job.put("in/b", "same\n");
        assert_eq!(look(), ["same"]);
        for name in ["in/a", "in/b"] {
            fs::remove_file(job.path(name)).unwrap();
        }
        job.put("in/c", "same\n");
        job.set_modified("in/c", SystemTime::UNIX_EPOCH);
        assert_eq!(look(), ["same"]);
    });
    each_way(
        |job| job.lines().delete_when_read(),
        |job, look| {
            for name in ["in/a", "in/a", "in/b", "in/b"] {
                job.put(name, "same\n");
                job.set_modified(name, SystemTime::UNIX_EPOCH);
                assert_eq!(look(), ["same"]);
                assert_eq!(job.names("in"), NONE);
            }
        },
    );
}

#[test]
#[cfg(target_os = "linux")]
fn a_file_that_is_written_in_place_gives_whole_rows_and_stays_until_it_is_closed() {
    for (deletes, last) in [(false, ""), (true, ""), (true, "1234567890")] {
        let job = Job::new();
        let files = if deletes { csv(&job).delete_when_read() } else { csv(&job) };
        let (query, mut rows) = (job.start(files, false).unwrap(), Vec::new());
        let text = format!("value\n{}", "1234567890\n".repeat(5000));
        let mut file = fs::File::create(job.path("in/a.csv")).unwrap();
        for block in text.as_bytes().chunks(8190) {
            file.write_all(block).unwrap();
            rows.append(&mut job.catch_up(&query));
            job.clock.advance(hours(1));
            assert_eq!(job.names("in"), ["a.csv"]);
        }
        file.write_all(last.as_bytes()).unwrap();
        assert_eq!(job.catch_up(&query), NONE);
        drop(file);
        rows.append(&mut job.catch_up(&query));
        assert!(rows == vec!["1234567890"; 5000 + last.len().min(1)], "{} rows", rows.len());
        assert_eq!(job.names("in").is_empty(), deletes);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_file_that_is_written_again_with_the_same_start_gives_only_its_new_rows() {
    let job = Job::new();
    let query = job.start_on_request(job.lines());
    job.append("in/a", "1\n2\n");
    assert_eq!(job.catch_up(&query), ["1", "2"]);
    let mut file = fs::File::create(job.path("in/a")).unwrap();
    for (piece, rows) in [("1\n", &[][..]), ("2\n3\n4", &["3"])] {
        file.write_all(piece.as_bytes()).unwrap();
        assert_eq!(job.catch_up(&query), rows);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_run_that_ends_leaves_an_open_file_to_the_next_and_a_table_fails() {
    let job = Job::new();
    let mut file = fs::File::create(job.path("in/a")).unwrap();
    file.write_all(b"1\ntw").unwrap();
    job.set_modified("in/a", SystemTime::UNIX_EPOCH);
    assert_eq!(job.run(job.lines().delete_when_read()), ["1"]);
    assert_mentions(job.warnings().concat(), &["next run", "in/a", "open for writing"]);
    assert_eq!(read::<String>(job.lines()).unwrap_err().kind(), ErrorKind::Io);
    file.write_all(b"o").unwrap();
    drop(file);
    job.set_modified("in/a", SystemTime::UNIX_EPOCH);
    assert_eq!(job.run(job.lines().delete_when_read()), ["two"]);
    assert_eq!(job.names("in"), NONE);
}

#[test]
fn a_writer_that_cannot_be_seen_is_waited_for_where_the_file_shows_it() {
    let packed = gzip("[\"1\",\"2\"]");
    let block = format!("\"1\"\n{:1018}\"2", "");
    for (start, early, rest) in [
        (&b"[\"1\",\n"[..], &[][..], &b"\"2\"]"[..]),
        (&packed[..15], &[], &packed[15..]),
        (block.as_bytes(), &["1"], b"\"\n"),
    ] {
        let job = Job::new();
        let query = job.start_on_request(json(&job).delete_when_read());
        job.append("in/a", start);
        let mut rows = job.catch_up(&query);
        assert_eq!(rows, early);
        job.append("in/a", rest);
        rows.append(&mut job.catch_up(&query));
        assert_eq!(rows, ["1", "2"]);
        assert_eq!(job.names("in"), ["a"], "more may come");
        job.clock.advance(mins(2));
        assert_eq!(job.catch_up(&query), NONE);
        assert_eq!(job.names("in"), NONE);
    }
}

#[test]
fn a_file_in_doubt_is_still_taken_away_by_the_end_of_the_run() {
    let job = Job::new();
    job.append("in/a", "x".repeat(1024));
    assert_eq!(job.run(job.lines().delete_when_read()), ["x".repeat(1024)]);
    assert_eq!(job.names("in"), NONE);
}

#[test]
fn a_file_that_stays_cut_short_fails_the_query() {
    let job = Job::new();
    let query = job.start(job.lines(), false).unwrap();
    job.append("in/a.gz", &gzip("1\n2\n")[..15]);
    assert_eq!(job.catch_up(&query), NONE);
    job.clock.advance(mins(2));
    assert_mentions(query.process_all_available().unwrap_err(), &["in/a.gz", "cut short"]);
}

#[test]
fn a_row_that_turns_out_to_have_been_cut_short_fails_the_query() {
    for files in [csv as fn(&Job) -> Files, Job::lines] {
        let job = Job::new();
        job.append("in/a", "value\n12");
        assert!(job.run(files(&job)).contains(&"12".to_owned()));
        job.append("in/a", "34\n5\n");
        let error = job.start(files(&job), true).unwrap().await_termination().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Data);
        assert_mentions(error, &["in/a", "line 2", "cut short"]);
    }
}

#[test]
fn another_folder_is_read_and_one_that_has_moved_is_not() {
    for tails in [false, true] {
        let job = Job::new();
        let at = |path: &str| match tails {
            true => Files::text(job.path(path)).tail(),
            false => Files::text(job.path(path)),
        };
        let fill = |folder: &str, month: &str| {
            (1..=2).for_each(|day| job.put(&format!("{folder}/{day}"), format!("{month} {day}\n")));
        };
        fill("in/jan", "jan");
        assert_eq!(job.run(at("in/jan")), ["jan 1", "jan 2"]);
        fill("in/feb", "feb");
        assert_eq!(job.run(at("in/feb")), ["feb 1", "feb 2"]);
        job.rename("in", "moved");
        assert_eq!(job.run(at("moved/feb")), NONE);
        fill("copied/feb", "feb");
        assert_eq!(job.run(at("copied/feb")), NONE);
        fill("copied/jan", "jan");
        job.put("copied/3", "3\n");
        assert_eq!(job.run(at("copied").recursive()), ["3"], "tails: {tails}");
        assert_eq!(job.run(at("copied/jan")), NONE);
    }
}

#[test]
fn input_is_not_taken_away_without_a_checkpoint_that_lasts() {
    let job = Job::new();
    job.append("in/a", "1\n");
    for files in [job.lines().delete_when_read(), job.lines().archive_to(job.path("done"))] {
        let writer = job.session.read_stream().source(files).load::<String>().unwrap();
        let error = writer.write_stream().sink(job.sink.clone()).start().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Query);
        assert_mentions(error, &["checkpoint"]);
    }
    assert_eq!(job.names("in"), ["a"]);
}

#[test]
fn a_file_that_is_emptied_while_it_is_read_fails_the_query() {
    let job = Job::new();
    job.session.configure(|settings| settings.workers(1)).unwrap();
    job.append("in/a.csv", format!("value\n{}", "1234567890\n".repeat(200_000)));
    let path = job.path("in/a.csv");
    let rows = job.session.read().source(csv(&job)).load::<u64>().unwrap();
    let emptied = std::sync::Once::new();
    let rows = rows.map(move |_| emptied.call_once(|| fs::write(&path, "").unwrap()));
    assert_mentions(rows.collect().unwrap_err(), &["a.csv", "rewritten"]);
}

#[test]
fn a_file_that_is_replaced_between_its_planning_and_its_reading_is_read_as_planned() {
    let job = Job::new();
    job.session.configure(|settings| settings.workers(1)).unwrap();
    let many = "1\n".repeat(100_000);
    job.append("in/a", &many);
    job.append("in/b", "2\n");
    let (path, replaced) = (job.path("in/b"), std::sync::Once::new());
    let rows = job.session.read().source(job.lines()).load::<usize>().unwrap().map(move |n| {
        replaced.call_once(|| fs::remove_file(&path).and(fs::write(&path, "30\n")).unwrap());
        n
    });
    assert_eq!(rows.collect().unwrap().iter().sum::<usize>(), 100_002);
}

#[test]
fn a_file_that_grows_and_is_renamed_and_compressed_gives_its_new_rows() {
    for (rows, to) in [(1, "in/a.csv.1.gz"), (1, "in/a-1.csv.gz"), (150_000, "in/other.gz")] {
        each_way(csv, |job, look| {
            job.put("in/a.csv", format!("value\n{}", "1234567890\n".repeat(rows)));
            assert_eq!(look().len(), rows);
            job.append("in/a.csv", "more\n");
            job.pack("in/a.csv", to);
            job.set_modified(to, SystemTime::UNIX_EPOCH);
            job.put("in/a.csv", "value\nnext\n");
            assert!(look() == ["more", "next"], "{to}");
        });
    }
}

#[test]
fn a_compressed_copy_of_a_file_that_has_grown_since_is_not_read() {
    each_way(csv, |job, look| {
        job.put("in/a.csv", "value\n1\n");
        assert_eq!(look(), ["1"]);
        job.put("in/a.csv.gz", gzip("value\n1\n"));
        job.append("in/a.csv", "2\n");
        assert_eq!(look(), ["2"]);
        job.put("in/a.csv.gz", gzip("value\n1\n2\n3\n"));
        job.append("in/a.csv", "3\n4\n");
        assert_eq!(look(), ["3", "4"]);
    });
}

#[test]
fn a_shorter_file_with_the_same_start_is_read_with_a_warning() {
    each_way(csv, |job, look| {
        job.put("in/a.csv", "value\n1\n2\n3\n");
        assert_eq!(look().len(), 3);
        job.put("in/a.csv", "value\n1\n2\n");
        assert_eq!(look(), ["1", "2"]);
        assert_mentions(job.warnings().concat(), &["a.csv", "shorter", "restored"]);
    });
}

#[test]
fn the_rest_of_a_known_file_comes_before_new_files() {
    for rotate in [Job::rename, Job::pack] {
        let job = Job::new();
        let files = csv(&job).max_files_per_trigger(1);
        job.put("in/app.csv", "value\n1\n");
        assert_eq!(job.run(files.clone()), ["1"]);
        job.append("in/app.csv", "2\n");
        rotate(&job, "in/app.csv", "in/app.csv.1");
        job.put("in/app.csv", "value\n3\n");
        job.start(files, true).unwrap().await_termination().unwrap();
        assert_eq!(job.sink.take(), ["2", "3"]);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn the_draft_of_a_longer_version_gives_only_its_new_rows() {
    each_way(csv, |job, look| {
        job.put("in/a.csv", "value\n1\n2\n");
        assert_eq!(look(), ["1", "2"]);
        let mut draft = fs::File::create(job.path("in/sedAbc123")).unwrap();
        for piece in ["value\n1\n", "2\n3\n"] {
            draft.write_all(piece.as_bytes()).unwrap();
            job.set_modified("in/sedAbc123", SystemTime::now() - secs(2));
            assert_eq!(look(), NONE);
        }
        drop(draft);
        job.rename("in/sedAbc123", "in/a.csv");
        assert_eq!(look(), ["3"]);
    });
}

#[test]
#[cfg(target_os = "linux")]
fn a_file_that_starts_like_another_and_stays_open_is_read_in_the_end() {
    let job = Job::new();
    let query = job.start_on_request(job.lines());
    job.put("in/monday", "up\n");
    assert_eq!(job.catch_up(&query), ["up"]);
    let mut log = fs::File::create(job.path("in/tuesday")).unwrap();
    log.write_all(b"up\n1\n").unwrap();
    assert_eq!(job.catch_up(&query), NONE);
    job.clock.advance(mins(2));
    assert_eq!(job.catch_up(&query), ["1", "up"]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_file_that_is_renamed_in_the_middle_of_a_row_is_known_by_its_new_name() {
    let job = Job::new();
    let query = job.start_on_request(job.lines());
    let mut file = fs::File::create(job.path("in/a")).unwrap();
    file.write_all(b"1\ntw").unwrap();
    assert_eq!(job.catch_up(&query), ["1"]);
    job.rename("in/a", "in/b");
    assert_eq!(job.catch_up(&query), NONE);
    job.put("in/b", "1\ntwo\n");
    assert_eq!(job.catch_up(&query), ["two"]);
}

#[test]
fn the_advice_for_a_row_that_was_cut_short_gets_the_query_going() {
    let (job, row) = (Job::new(), "1".repeat(40));
    job.put("in/a", format!("value\n{row}"));
    assert_eq!(job.run(csv(&job)), [&*row]);
    job.put("in/a", format!("value\n{row}2"));
    let error = job.start(csv(&job), true).unwrap().await_termination().unwrap_err();
    assert_mentions(error, &["line 2", "another name", "below the header", "remove this file"]);
    job.put("in/a-rest", format!("value\n{row}2"));
    fs::remove_file(job.path("in/a")).unwrap();
    assert_eq!(job.run(csv(&job)), [format!("{row}2")]);
}

#[test]
fn an_equal_file_that_has_just_come_is_among_the_available_input() {
    let (folder, session, sink) =
        (tempfile::tempdir().unwrap(), Session::new().unwrap(), MemorySink::new());
    let lines = session.read_stream().source(Files::text(folder.path())).load::<String>().unwrap();
    let query = lines.write_stream().sink(sink.clone()).start().unwrap();
    for (count, name) in (1..).zip(["a", "b", "c"]) {
        std::fs::write(folder.path().join(name), "the very same line in each of the files\n")
            .unwrap();
        query.process_all_available().unwrap();
        assert_eq!(sink.rows().len(), count);
    }
}
