//! Following files as they grow and are rotated.

use std::fs;

use penstock::prelude::*;

use super::rig::*;

/// Runs `story` on a file by its name and by a pattern, with one long run and with a run for each look.
fn each_way(story: impl Fn(&Job, &dyn Fn() -> Vec<String>)) {
    for (path, restarts) in [("app.log", true), ("app.log", false), ("app*", true), ("app*", false)]
    {
        println!("{path}, restarts: {restarts}");
        let job = Job::new();
        let files = Files::text(job.path("in").join(path)).tail();
        let query = (!restarts).then(|| job.start(files.clone(), false).unwrap());
        story(&job, &|| query.as_ref().map_or_else(|| job.run(files.clone()), |q| job.catch_up(q)));
    }
}

fn truncate(job: &Job, name: &str) {
    fs::File::options().write(true).open(job.path(name)).unwrap().set_len(0).unwrap();
}

#[test]
fn an_unfinished_line_is_held_back() {
    each_way(|job, look| {
        assert_eq!(look(), NONE);
        job.append("in/app.log", "1\ntw");
        assert_eq!(look(), ["1"]);
        job.clock.advance(days(1));
        assert_eq!(look(), NONE);
        job.append("in/app.log", "o\r\n3\n");
        assert_eq!(look(), ["3", "two"]);
    });
}

#[test]
fn rotation_by_renaming_loses_and_repeats_nothing() {
    each_way(|job, look| {
        job.append("in/app.log", "start\n1\n");
        assert_eq!(look(), ["1", "start"]);
        job.append("in/app.log", "2\n");
        job.rename("in/app.log", "in/app.log.1");
        job.append("in/app.log", "start\n");
        assert_eq!(look(), ["2", "start"]);

        // The program writes to the old file until it is told to open the new one.
        job.append("in/app.log.1", "3\nlast");
        job.rename("in/app.log.1", "in/app.log.2");
        job.rename("in/app.log", "in/app.log.1");
        job.append("in/app.log", "4\n");
        assert_eq!(look(), ["3", "4"]);
        job.clock.advance(mins(10));
        assert_eq!(look(), ["last"]);
        fs::remove_file(job.path("in/app.log.2")).unwrap();
        job.append("in/app.log.2.gz", gzip("start\n1\n2\n3\nlast"));
        assert_eq!(look(), NONE);
    });
}

#[test]
fn rotation_by_copying_and_truncating_loses_and_repeats_nothing() {
    each_way(|job, look| {
        job.append("in/app.log", "1\n2\n");
        assert_eq!(look(), ["1", "2"]);
        job.append("in/app.log.1", "1\n");
        assert_eq!(look(), NONE, "the copy is under way");
        job.append("in/app.log", "3\n");
        job.append("in/app.log.1", "2\n3\n");
        truncate(job, "in/app.log");
        job.append("in/app.log", "4\n5\n6\n7\n");
        assert_eq!(look(), ["3", "4", "5", "6", "7"]);

        job.rename("in/app.log.1", "in/app.log.2");
        fs::copy(job.path("in/app.log"), job.path("in/app.log.1")).unwrap();
        job.append("in/app.log", "8\n");
        assert_eq!(look(), ["8"]);
        truncate(job, "in/app.log");
        job.append("in/app.log", "9\n");
        assert_eq!(look(), ["9"]);
        assert_eq!(job.warnings(), NONE);
    });
}

#[test]
fn truncation_without_a_copy_is_reported() {
    each_way(|job, look| {
        job.append("in/app.log", "1\n");
        assert_eq!(look(), ["1"]);
        fs::write(job.path("in/app.log"), "2\n3\n").unwrap();
        assert_eq!(look(), ["2", "3"]);
        assert_mentions(job.warnings().concat(), &["app.log was truncated"]);
    });
}

#[test]
fn a_log_that_is_rotated_while_it_is_read_gives_each_line_once() {
    let job = Job::new();
    let query = job.start(Files::text(job.path("in/app*")).tail(), false).unwrap();
    let lines: Vec<_> = (0..3000).map(|n| format!("{n:04}")).collect();
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            for (n, lines) in lines.chunks(50).enumerate() {
                lines.iter().for_each(|line| job.append("in/app.log", format!("{line}\n")));
                let rotated = format!("in/app.log.{n}");
                if n % 2 == 0 {
                    job.rename("in/app.log", &rotated);
                } else {
                    fs::copy(job.path("in/app.log"), job.path(&rotated)).unwrap();
                    truncate(&job, "in/app.log");
                }
            }
        });
        while !writer.is_finished() {
            query.process_all_available().unwrap();
        }
    });
    assert_eq!(job.catch_up(&query), lines);
}

#[test]
fn a_long_log_is_read_in_batches_with_its_lag() {
    let job = Job::new();
    job.session.configure(|settings| settings.max_batch_bytes(10_000)).unwrap();
    let lines: Vec<_> = (0..5000).map(|n| format!("{n:09}")).collect();
    job.append("in/app.log", lines.join("\n") + "\nabc");
    let query = job.start(job.lines().tail(), true).unwrap();
    query.await_termination().unwrap();
    assert!(sorted(job.sink.take()) == lines);
    let lags: Vec<_> =
        query.recent_progress().iter().flat_map(|batch| batch.sources[0].lag).collect();
    assert_eq!(lags, [40_003, 30_003, 20_003, 10_003, 3]);
}

#[test]
fn csv_and_json_are_followed_row_by_row() {
    let csv = ["sho", "p;unit_price\n", "a;1\n\"b\n", "c\";2\n", "d;many\n"];
    let json = [
        "{\"sho",
        "p\":\"a\"",
        ",\"unit_price\":1}\n{\"shop\":",
        "\"b\\nc\",\"unit_price\":2}\n",
        "\n7\n",
    ];
    for (files, parts, line) in
        [(Files::csv as fn(_) -> _, csv, "line 5"), (Files::json, json, "line 4")]
    {
        let (job, sink) = (Job::new(), MemorySink::<Sale>::new());
        let sales = job.session.read_stream().source(files(job.path("in")).tail()).load().unwrap();
        let query = sales.write_stream().sink(sink.clone()).start().unwrap();
        for (part, rows) in
            parts.iter().zip([vec![], vec![], vec![sale("a", 1)], vec![sale("b\nc", 2)]])
        {
            job.append("in/log", part);
            query.process_all_available().unwrap();
            assert_eq!(sink.take(), rows);
        }
        job.append("in/log", parts[4]);
        assert_mentions(query.process_all_available().unwrap_err(), &["in/log", line]);
    }
}

#[test]
fn a_log_that_rotation_compresses_at_once_loses_nothing() {
    for (path, copies) in [("app.log", false), ("app.log", true), ("app*", false), ("app*", true)] {
        let job = Job::new();
        let files = Files::text(job.path("in").join(path)).tail();
        job.append("in/app.log", "1\n");
        assert_eq!(job.run(files.clone()), ["1"]);
        job.append("in/app.log.1.gz", gzip("1\n2\nlast"));
        match copies {
            true => fs::write(job.path("in/app.log"), "3\n").unwrap(),
            false => job.put("in/app.log", "3\n"),
        }
        assert_eq!(job.run(files.clone()), ["2", "3", "last"]);
        assert_eq!(job.warnings(), NONE);
        assert_eq!(job.run(files), NONE);
    }
}

#[test]
fn a_wider_path_does_not_make_a_live_log_a_rotated_one() {
    let job = Job::new();
    job.append("in/app/log", "1\ntw");
    assert_eq!(job.run(Files::text(job.path("in/app")).tail()), ["1"]);
    job.clock.advance(days(1));
    assert_eq!(job.run(job.lines().recursive().tail()), NONE);
}

/// The ways in which `in/app.log` is rotated to a name that ends in `number`, and begun anew.
pub const ROTATIONS: [fn(&Job, u32, &str); 4] = [
    |job, number, start| {
        job.rename("in/app.log", &format!("in/app.log.{number}"));
        job.append("in/app.log", start);
    },
    |job, number, start| {
        fs::copy(job.path("in/app.log"), job.path(&format!("in/app-{number}.log"))).unwrap();
        fs::write(job.path("in/app.log"), start).unwrap();
    },
    |job, number, start| {
        job.pack("in/app.log", &format!("in/app.log.{number}.gz"));
        job.append("in/app.log", start);
    },
    |job, number, start| {
        let text = fs::read_to_string(job.path("in/app.log")).unwrap();
        job.put(&format!("in/app.log.{number}.gz"), gzip(&text));
        fs::write(job.path("in/app.log"), start).unwrap();
    },
];

#[test]
fn a_log_of_which_nothing_or_only_its_usual_start_was_read_is_followed_through_rotation() {
    let (text, none) = (Files::text as fn(_) -> _, &NONE[..]);
    let starts = [(text, "", none), (text, "up\n", &["up"]), (Files::csv, "value\n", none)];
    for (format, start, start_rows) in starts {
        for (way, rotate) in ROTATIONS.iter().enumerate() {
            for (path, restarts) in [("app.log", true), ("app.log", false), ("app*", true)] {
                println!("{start:?}, rotation {way}, {path}, restarts: {restarts}");
                let job = Job::new();
                let files = format(job.path("in").join(path)).tail();
                let query = (!restarts).then(|| job.start_on_request(files.clone()));
                let run = || job.run(files.clone());
                let look = || query.as_ref().map_or_else(run, |query| job.catch_up(query));
                job.append("in/app.log", start);
                assert_eq!(look(), start_rows);
                job.await_next_file_time();
                job.append("in/app.log", "1\n");
                rotate(&job, 1, start);
                assert_eq!(look(), [&["1"], start_rows].concat());
                job.await_next_file_time();
                job.append("in/app.log", "2\n");
                rotate(&job, 2, &format!("{start}3\n"));
                assert_eq!(look(), [&["2", "3"], start_rows].concat());
                assert_eq!(look(), NONE);
            }
        }
    }
}

#[test]
fn an_empty_log_is_not_taken_for_its_neighbours() {
    let job = Job::new();
    let files = Files::text(job.path("in/app.log")).tail();
    job.append("in/app.log.1", "old\n");
    job.append("in/app.log", "");
    assert_eq!(job.run(files.clone()), NONE);
    let old = fs::metadata(job.path("in/app.log.1")).unwrap().modified().unwrap();
    job.pack("in/app.log.1", "in/app.log.2.gz");
    job.set_modified("in/app.log.2.gz", old);
    job.append("in/app-error.log", "other\n");
    job.append("in/app.log", "1\n");
    assert_eq!(job.run(files), ["1"]);
}

#[test]
fn a_log_is_followed_into_a_subfolder_and_reported_if_it_goes_further() {
    for to in ["in/old/app.log", "in/old/app.log.1", "in/old/app.log.1.gz", "away"] {
        let job = Job::new();
        let files = Files::text(job.path("in/app.log")).tail();
        fs::create_dir(job.path("in/old")).unwrap();
        job.append("in/app.log", "1\n");
        assert_eq!(job.run(files.clone()), ["1"]);
        job.append("in/app.log", "2\n");
        let rotate = if to.ends_with(".gz") { Job::pack } else { Job::rename };
        rotate(&job, "in/app.log", to);
        job.append("in/app.log", "3\n");
        if to == "away" {
            assert_eq!(job.run(files.clone()), ["3"]);
            assert_mentions(job.warnings().concat(), &["app.log was replaced", "lost"]);
        } else {
            assert_eq!(job.run(files.clone()), ["2", "3"], "{to}");
        }
        assert_eq!(job.run(files), NONE);
        assert_eq!(job.warnings(), NONE);
    }
}
