//! What Amazon's servers answer and MinIO does not, played by the relay.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use penstock::ErrorKind::{Io, Query};
use penstock::prelude::*;
use penstock::storage::Store;

use super::crashes::cut_off;
use super::relay::{header, is_completion, is_copy, relay, response};
use super::rig::{Rig, fails};

/// Answers with the status 200 to a request that has failed.
const FAILURES: [&str; 3] = [
    "<Error><Code>ServiceUnavailable</Code><Message>Try later</Message></Error>",
    "   ",
    "<CopyObjectResult><ETag>\"0\"</ETag></CopyObjectResult>",
];

/// A rig whose server answers its first `times` copies with `body`.
fn with_failing_copies(rig: &Rig, body: &'static str, times: usize, lost_uploads: bool) -> Rig {
    let copies = AtomicUsize::new(0);
    let endpoint = relay(move |head, pass_on| {
        if is_copy(head) && copies.fetch_add(1, Ordering::SeqCst) < times {
            response(200, body)
        } else if lost_uploads && is_completion(head) {
            response(404, "<Error><Code>NoSuchUpload</Code></Error>")
        } else {
            pass_on()
        }
    });
    rig.with(|s3| s3.endpoint(endpoint))
}

fn archive(rig: &Rig) -> penstock::Result<()> {
    rig.run(rig.input().archive_to(rig.url("done")), rig.output(), 1)
}

#[test]
fn an_object_whose_copy_fails_inside_a_200_is_not_deleted() {
    for body in FAILURES {
        let rig = Rig::new();
        rig.feed(0..1);
        archive(&with_failing_copies(&rig, body, 1, false)).unwrap();
        assert_eq!((rig.names("in").len(), rig.names("done").len()), (0, 1), "{body}");
    }
    let rig = Rig::new();
    rig.feed(0..1);
    let denied = "<Error><Code>AccessDenied</Code></Error>";
    let ran = archive(&with_failing_copies(&rig, denied, usize::MAX, false));
    fails(ran, Query, &["access is denied", "done/0"]);
    assert_eq!(rig.names("in"), ["0"]);
}

#[test]
fn a_spare_whose_copy_fails_inside_a_200_is_kept_until_its_file_is_there() {
    for body in FAILURES {
        let rig = Rig::new();
        rig.feed(0..1);
        let cut = cut_off(&rig, false, is_completion);
        fails(cut.run(cut.input(), cut.output(), 1), Io, &[]);
        let failing = with_failing_copies(&rig, body, usize::MAX, true);
        fails(failing.with(|s3| s3.retry_for(Duration::ZERO)).copy(), Io, &["out/part-"]);
        with_failing_copies(&rig, body, 1, true).copy().unwrap();
        rig.assert_shows(2);
    }
}

#[test]
fn a_completion_that_fails_inside_a_200_is_tried_again() {
    for body in &FAILURES[..2] {
        let (rig, failed) = (Rig::new(), AtomicBool::new(false));
        rig.feed(0..1);
        let endpoint = relay(move |head, pass_on| {
            let fails = is_completion(head) && !failed.swap(true, Ordering::SeqCst);
            if fails { response(200, body) } else { pass_on() }
        });
        rig.with(|s3| s3.endpoint(endpoint)).copy().unwrap();
        rig.assert_shows(2);
    }
}

#[test]
fn a_key_may_have_the_name_of_an_error_in_it() {
    for word in ["InternalError", "SlowDown"] {
        // Amazon answers a repeated completion as it did the first.
        let answers = Mutex::new(std::collections::HashMap::new());
        let endpoint = relay(move |head, pass_on| match head.lines().next() {
            Some(line) if is_completion(head) => {
                answers.lock().unwrap().entry(line.to_owned()).or_insert_with(pass_on).clone()
            }
            _ => pass_on(),
        });
        let rig = Rig::at(Rig::new().url(&format!("cause={word}")));
        rig.feed(0..1);
        rig.with(|s3| s3.endpoint(endpoint).retry_for(secs(1))).copy().unwrap();
        rig.assert_shows(2);
    }
}

#[test]
fn each_try_is_signed_anew() {
    // Two seconds stand for the 15 minutes that a signature lasts.
    let first = Mutex::new(None);
    let endpoint = relay(move |head, pass_on| {
        let signed = header(head, "x-amz-date").unwrap().to_owned();
        let (at, oldest) =
            first.lock().unwrap().get_or_insert((Instant::now(), signed.clone())).clone();
        if at.elapsed() < secs(2) {
            response(503, "<Error><Code>ServiceUnavailable</Code></Error>")
        } else if signed == oldest {
            response(403, "<Error><Code>RequestTimeTooSkewed</Code></Error>")
        } else {
            pass_on()
        }
    });
    let rig = Rig::new();
    rig.put("a", "there");
    assert_eq!(rig.with(|s3| s3.endpoint(endpoint).retry_for(hours(1))).text("a"), "there");
}

/// A rig whose server has conditional deletes, and where `in/0` is replaced just before the first
/// request that `is_late`.
fn with_replacement(rig: &Rig, is_late: fn(&str) -> bool) -> Rig {
    let (direct, replaced) = (rig.clone(), AtomicBool::new(false));
    let endpoint = relay(move |head, pass_on| {
        if is_late(head) && !replaced.swap(true, Ordering::SeqCst) {
            direct.s3.delete("in/0").unwrap();
            direct.put("in/0", "2\n");
        }
        let is_stale = header(head, "if-match").is_some() && replaced.load(Ordering::SeqCst);
        match is_deletion(head) && is_stale {
            true => response(412, "<Error><Code>PreconditionFailed</Code></Error>"),
            false => pass_on(),
        }
    });
    rig.with(|s3| s3.endpoint(endpoint))
}

fn is_deletion(head: &str) -> bool {
    head.starts_with("DELETE") && head.contains("/in/0 ")
}

#[test]
fn an_object_that_replaces_one_as_it_is_taken_away_stays() {
    let moments = [(false, is_deletion as fn(&str) -> bool), (true, is_deletion), (true, is_copy)];
    for (archives, is_late) in moments {
        let rig = Rig::new();
        rig.feed(0..1);
        let racing = with_replacement(&rig, is_late);
        match archives {
            true => archive(&racing).unwrap(),
            false => racing.run(racing.input().delete_when_read(), racing.output(), 1).unwrap(),
        }
        assert_eq!(rig.names("in"), ["0"]);
        assert!(rig.names("done").iter().all(|name| rig.text(&format!("done/{name}")) == "0\n1\n"));
        rig.run(rig.input().delete_when_read(), rig.output(), 1).unwrap();
        rig.assert_shows(3);
    }
}

#[test]
fn a_server_that_refuses_conditional_deletes_gets_plain_ones() {
    let endpoint = relay(|head, pass_on| match header(head, "if-match") {
        Some(_) if is_deletion(head) => response(501, "<Error><Code>NotImplemented</Code></Error>"),
        _ => pass_on(),
    });
    let rig = Rig::new().with(|s3| s3.endpoint(endpoint));
    rig.feed(0..1);
    rig.run(rig.input().delete_when_read(), rig.output(), 1).unwrap();
    assert_eq!(rig.names("in"), [""; 0]);
}
