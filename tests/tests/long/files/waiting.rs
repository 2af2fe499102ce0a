//! A file that waits never looks finished.

use std::time::SystemTime;

use penstock::ErrorKind;

use super::rig::*;

#[test]
fn the_status_names_a_file_that_waits() {
    let (job, packed) = (Job::new(), gzip("1\n"));
    let query = job.start_on_request(job.lines());
    job.append("in/a.gz", &packed[..15]);
    assert_eq!(job.catch_up(&query), NONE);
    assert_mentions(query.status(), &["Waiting for source", "in/a.gz is cut short"]);
    job.append("in/a.gz", &packed[15..]);
    assert_eq!(job.catch_up(&query), ["1"]);
    assert_eq!(query.status().waiting_for, None);
}

#[test]
#[cfg(target_os = "linux")]
fn a_drain_fails_while_rows_wait_and_can_be_repeated() {
    for tails in [false, true] {
        let job = Job::new();
        let files = if tails { job.lines().tail() } else { job.lines() };
        job.append("in/a", "1\ntw");
        let open = std::fs::File::options().append(true).open(job.path("in/a")).unwrap();
        job.set_modified("in/a", SystemTime::UNIX_EPOCH);
        let error = job.start(files.clone(), false).unwrap().drain().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Io);
        assert_mentions(error, &["cannot drain", "in/a"]);
        job.append("in/a", "o\n");
        drop(open);
        job.start(files, false).unwrap().drain().unwrap();
        assert_eq!(job.sink.take(), ["1", "two"]);
    }
}

#[test]
fn a_log_with_only_its_header_can_be_drained() {
    let job = Job::new();
    job.append("in/a", "value\n");
    let files = penstock::prelude::Files::csv(job.path("in")).tail();
    job.start(files, false).unwrap().drain().unwrap();
}
