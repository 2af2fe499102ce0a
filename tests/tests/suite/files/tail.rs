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
