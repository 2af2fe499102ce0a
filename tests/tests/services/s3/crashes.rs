//! Exactly once with input, output and checkpoint in the bucket, wherever a run ends.

use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use penstock::ErrorKind::{Fenced, Io};
use penstock::Result;
use penstock::prelude::*;
use penstock::storage::Store;

use super::relay::{is_completion, relay, response};
use super::rig::{Rig, fails};
use crate::servers::setting;

/// How many parts of unfinished uploads MinIO has on its disk.
fn parts_on_server() -> usize {
    fn count(folder: &Path) -> usize {
        let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
        entries.map(|entry| usize::from(entry.file_name() == "part.1") + count(&entry.path())).sum()
    }
    count(&Path::new(&setting("PENSTOCK_TEST_DIR")).join("s3/.minio.sys/multipart"))
}

fn archive_and_copy(rig: &Rig, rolls: bool) -> Result<()> {
    let input = rig.input().max_files_per_trigger(1).archive_to(rig.url("done"));
    let output = rig.output().partition_by(["kind"]);
    rig.run(input, if rolls { output.roll_at_bytes(50) } else { output }, 2)
}

#[test]
fn being_killed_repeats_loses_and_leaves_nothing() {
    const JOB: &str = "PENSTOCK_TEST_S3_JOB";
    if let Ok(job) = std::env::var(JOB) {
        let (rolls, root) = job.split_once(' ').unwrap();
        return archive_and_copy(&Rig::at(root.into()), rolls == "true").unwrap();
    }
    let seed = fastrand::u64(..);
    println!("seed {seed}");
    let mut rng = fastrand::Rng::with_seed(seed);
    for rolls in [false, true] {
        let (rig, temporary, mut kills) = (Rig::new(), tempfile::tempdir().unwrap(), 0);
        rig.feed(0..18);
        loop {
            let left = rig.names("in").len();
            let mut child = Command::new(std::env::current_exe().unwrap());
            child.args(["--exact", "s3::crashes::being_killed_repeats_loses_and_leaves_nothing"]);
            child.env(JOB, format!("{rolls} {}", rig.root)).env("TMPDIR", temporary.path());
            child.arg("--nocapture");
            let mut child = child.stdout(Stdio::null()).spawn().unwrap();
            if left < 4 {
                assert!(child.wait().unwrap().success());
                break;
            }
            while rig.names("in").len() == left && child.try_wait().unwrap().is_none() {
                std::thread::sleep(millis(5));
            }
            // The length of this sleep is the random moment.
            std::thread::sleep(Duration::from_micros(rng.u64(..120_000)));
            child.kill().unwrap();
            let status = child.wait().unwrap();
            assert!(status.success() || status.code().is_none(), "{status}");
            kills += usize::from(!status.success());
            assert!(rig.shown().is_sorted_by(|a, b| a < b), "a row is repeated");
        }
        assert!(kills > 0);
        rig.assert_shows(36);
        assert_eq!((rig.names("in").len(), rig.names("done").len()), (0, 18));
        assert!(rig.names("out/.penstock").iter().all(|name| !name.contains(".tmp")));
        let spools = std::fs::read_dir(temporary.path()).unwrap().flatten();
        let mut staged = spools.flat_map(|spool| std::fs::read_dir(spool.path().join(".penstock")));
        assert!(staged.all(|mut files| files.next().is_none()));
    }
}

/// A rig whose server is gone for good from the first request that `is_last`, which may take effect.
pub fn cut_off(rig: &Rig, takes_effect: bool, is_last: fn(&str) -> bool) -> Rig {
    let gone = AtomicBool::new(false);
    let endpoint = relay(move |head, pass_on| {
        if !gone.load(Ordering::SeqCst) && !is_last(head) {
            return pass_on();
        }
        if !gone.swap(true, Ordering::SeqCst) && takes_effect {
            pass_on();
        }
        Vec::new()
    });
    rig.with(|s3| s3.endpoint(endpoint).retry_for(Duration::ZERO))
}

#[test]
fn an_uncommitted_upload_is_out_of_sight_and_is_dropped() {
    let (rig, parts) = (Rig::new(), parts_on_server());
    rig.feed(0..1);
    let cut = cut_off(&rig, true, |head| head.contains("partNumber="));
    fails(cut.run(cut.input(), cut.output(), 1), Io, &[]);
    assert_eq!((rig.names("out").len(), parts_on_server()), (0, parts + 1));
    rig.copy().unwrap();
    rig.assert_shows(2);
    assert_eq!((rig.names("out/.penstock"), parts_on_server()), (vec![".owner".into()], parts));
}

#[test]
fn a_file_that_a_reader_has_removed_stays_away_once_its_note_is_gone() {
    let rig = Rig::new();
    rig.feed(0..1);
    let cut = cut_off(&rig, true, |head| head.starts_with("DELETE") && head.contains(".tmp HTTP"));
    fails(cut.run(cut.input(), cut.output(), 1), Io, &[]);
    rig.assert_shows(2);
    rig.names("out").iter().for_each(|name| rig.s3.delete(&format!("out/{name}")).unwrap());
    rig.copy().unwrap();
    assert_eq!((rig.names("out").len(), rig.names("out/.penstock")), (0, vec![".owner".into()]));
}

#[test]
fn a_committed_file_is_published_whatever_has_become_of_its_upload() {
    let (gone, spoilt) = (Some((404, "NoSuchUpload")), Some((400, "InvalidPart")));
    for (was_completed, fate) in [(false, None), (true, None), (false, gone), (false, spoilt)] {
        let rig = Rig::new();
        rig.feed(0..1);
        let cut = cut_off(&rig, was_completed, is_completion);
        fails(cut.run(cut.input(), cut.output(), 1), Io, &[]);
        let later = relay(move |head, pass_on| match fate.filter(|_| is_completion(head)) {
            Some((status, code)) => {
                response(status, &format!("<Error><Code>{code}</Code></Error>"))
            }
            None => pass_on(),
        });
        rig.with(|s3| s3.endpoint(later)).copy().unwrap();
        rig.assert_shows(2);
        assert_eq!(rig.names("out/.penstock"), [".owner"]);
    }
}

#[test]
fn a_roll_that_is_cut_off_at_any_step_is_finished_or_dropped() {
    let steps: [fn(&str) -> bool; 4] = [
        |head| head.contains("partNumber=") && head.contains("/out/part-"),
        |head| head.starts_with("PUT") && head.contains("/rolls/") && head.contains("/2 HTTP"),
        |head| is_completion(head) && head.contains("/out/part-"),
        |head| head.starts_with("DELETE") && head.contains("/held/"),
    ];
    for step in steps {
        let (rig, parts) = (Rig::new(), parts_on_server());
        rig.feed(0..2);
        let cut = cut_off(&rig, true, step);
        let output = cut.output().roll_after(hours(1));
        fails(cut.run(cut.input().max_files_per_trigger(1), output, 1), Io, &[]);
        rig.copy().unwrap();
        rig.assert_shows(4);
        assert_eq!((rig.names("out/.penstock/held").len(), parts_on_server()), (0, parts));
    }
}

#[test]
fn a_zombie_cannot_show_the_rows_that_its_successor_has_rolled() {
    let ((reached, arrival), (wake, woken)) = (mpsc::channel(), mpsc::channel::<()>());
    let woken = Arc::new(Mutex::new(woken));
    let endpoint = relay(move |head, pass_on| {
        if head.starts_with("PUT") && head.contains("/rolls/") && head.contains("/2 HTTP") {
            reached.send(()).unwrap();
            woken.lock().unwrap().recv().unwrap();
        }
        pass_on()
    });
    let rig = Rig::new();
    rig.feed(0..2);
    let slow = rig.with(|s3| s3.endpoint(endpoint));
    let zombie = slow.start(slow.input(), slow.output().roll_after(hours(1)), 1, true).unwrap();
    arrival.recv().unwrap();
    rig.feed(2..3);
    rig.run(rig.input(), rig.output().roll_after(hours(1)), 1).unwrap();
    wake.send(()).unwrap();
    fails(zombie.await_termination(), Fenced, &["taken over"]);
    rig.assert_shows(6);
    rig.copy().unwrap();
    rig.assert_shows(6);
}
