//! What a release has left of tailing, rolling and archiving must resume in every later one.
//!
//! Each sample has a checkpoint with its input and output folders. They are resumed from a copy, in
//! which no file has the inode or the time that the checkpoint knows.

use std::fs;

use penstock::StreamingQuery;
use penstock::prelude::*;
use penstock_tests::golden::{copy, missing, samples};

use super::rig::*;

fn copies_of(name: &str) -> impl Iterator<Item = Job> {
    samples(name, 1).into_iter().map(|sample| {
        let job = Job::new();
        copy(&sample, &job.path(""));
        job
    })
}

fn start(job: &Job, source: Files, sink: Files) -> StreamingQuery {
    let writer = job.session.read_stream().source(source).load::<String>().unwrap().write_stream();
    writer.sink(sink).checkpoint_location(job.path("checkpoint")).start().unwrap()
}

/// All the output, after a run that reads what there is.
fn finish(job: &Job, query: StreamingQuery) -> Vec<String> {
    query.process_all_available().and(query.stop()).unwrap();
    sorted(read(Files::text(job.path("out")).recursive()).unwrap())
}

fn tailing(job: &Job) -> StreamingQuery {
    start(job, Files::text(job.path("in/app.log*")).tail(), Files::text(job.path("out")))
}

fn rolling(job: &Job) -> StreamingQuery {
    start(job, job.lines(), Files::text(job.path("out")).roll_after(days(1)))
}

fn archiving(job: &Job) -> StreamingQuery {
    start(job, job.lines().archive_to(job.path("done")), Files::text(job.path("out")))
}

fn keeping(job: &Job) -> StreamingQuery {
    start(job, job.lines(), Files::text(job.path("out")))
}

#[test]
fn a_tail_goes_on_in_its_rotated_log_and_its_unfinished_line() {
    for job in copies_of("tailing") {
        job.append("in/app.log.1", "late\n");
        job.append("in/app.log", "ve\nsix\n");
        let all = ["five", "four", "late", "one", "six", "three", "two"];
        assert_eq!(finish(&job, tailing(&job)), all);
        assert_eq!(finish(&job, tailing(&job)), all);
    }
}

#[test]
fn rows_that_a_crash_left_held_are_shown() {
    for job in copies_of("rolling") {
        assert_eq!(read::<String>(Files::text(job.path("out"))).unwrap(), ["1"]);
        job.append("in/5", "5\n");
        assert_eq!(finish(&job, rolling(&job)), ["1", "2", "3", "4", "5"]);
        assert_eq!(fs::read_dir(job.path("out/.penstock/held")).unwrap().count(), 0);
    }
}

#[test]
fn a_file_that_was_committed_and_not_moved_is_moved_and_not_read() {
    for job in copies_of("archiving") {
        assert_eq!(job.names("in"), ["c"]);
        // The checkpoint still names `b`, which was moved. This is another delivery.
        job.append("in/b", "b\n");
        job.append("in/d", "d\n");
        assert_eq!(finish(&job, archiving(&job)), ["a", "b", "b", "c", "d"]);
        assert_eq!(job.names("in"), NONE);
        assert_eq!(job.names("done"), ["a", "b", "b.1", "c", "d"]);
    }
}

#[test]
fn files_that_were_read_by_name_are_known_by_their_content() {
    for (format, job) in (1..).zip(copies_of("keeping")) {
        if format > 1 {
            // It knows its folder, and takes no file of another for one that was renamed.
            finish(&job, keeping(&job));
        }
        job.append("in/grown", "grown 2\n");
        job.rename("in/renamed", "in/renamed again");
        fs::remove_file(job.path("in/packed")).unwrap();
        job.append("in/packed.gz", gzip("packed\n"));
        fs::write(job.path("in/replaced"), "replaced 2\n").unwrap();
        assert_eq!(
            finish(&job, keeping(&job)),
            ["grown", "grown 2", "packed", "renamed", "replaced", "replaced 2", "same", "zipped"]
        );
    }
}

/// Has `make` write a case, unless it exists. It may leave a query running, as a crash finds it.
fn write_case(name: &str, make: impl Fn(&Job) -> Option<StreamingQuery>) {
    if let Some(sample) = missing(name) {
        let job = Job::new();
        let _running = make(&job);
        copy(&job.path(""), &sample);
    }
}

#[test]
#[ignore = "it writes to the repository"]
fn write_missing_golden_folders() {
    write_case("tailing", |job| {
        job.append("in/app.log", "one\ntwo\n");
        finish(job, tailing(job));
        job.append("in/app.log", "three\n");
        job.rename("in/app.log", "in/app.log.1");
        job.append("in/app.log", "four\nfi");
        finish(job, tailing(job));
        None
    });
    write_case("rolling", |job| {
        job.append("in/1", "1\n");
        finish(job, rolling(job));
        let query = rolling(job);
        for name in ["2", "3", "4"] {
            job.append("draft", format!("{name}\n"));
            job.rename("draft", &format!("in/{name}"));
            query.process_all_available().unwrap();
        }
        Some(query)
    });
    write_case("archiving", |job| {
        job.append("in/a", "a\n");
        finish(job, archiving(job));
        ["b", "c"].iter().for_each(|name| job.append(&format!("in/{name}"), format!("{name}\n")));
        finish(job, archiving(job));
        // The moves come after the commit, so this is what a crash between the two leaves.
        job.rename("done/c", "in/c");
        None
    });
    write_case("keeping", |job| {
        for name in ["grown", "packed", "renamed", "replaced", "same"] {
            job.append(&format!("in/{name}"), format!("{name}\n"));
        }
        job.append("in/zipped.gz", gzip("zipped\n"));
        finish(job, keeping(job));
        None
    });
}
