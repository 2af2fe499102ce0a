//! When a file is read, and what becomes of it and of its entry in the checkpoint afterwards.

use std::fs;
use std::io::Write;
use std::time::{Duration, SystemTime};

use penstock::prelude::*;
use penstock::storage::Store;

use super::rig::*;

#[test]
fn modification_time_does_not_decide_whether_a_file_is_read() {
    let job = Job::new();
    job.append("in/new", "new");
    assert_eq!(job.run(job.lines()), ["new"]);
    for (name, time) in
        [("in/old", SystemTime::UNIX_EPOCH), ("in/future", SystemTime::now() + days(9))]
    {
        job.append(name, name);
        job.set_modified(name, time);
    }
    assert_eq!(job.run(job.lines()), ["in/future", "in/old"]);
}

#[test]
fn a_file_is_read_once_it_has_settled() {
    let job = Job::new();
    job.append("in/a", "1\n");
    job.append("in/future", "3\n");
    job.set_modified("in/future", SystemTime::now() + days(9));
    let files = job.lines().settle_time(mins(10));
    assert_eq!(job.run(files.clone()), NONE);
    assert_mentions(job.warnings().concat(), &["`settle_time`", "in/a"]);

    let query = job.start(files, false).unwrap();
    assert_eq!(job.catch_up(&query), NONE);
    job.append("in/a", "2\n");
    job.clock.advance(mins(9));
    assert_eq!(job.catch_up(&query), NONE);
    job.clock.advance(mins(5));
    assert_eq!(job.catch_up(&query), ["1", "2", "3"]);
}

#[test]
fn archived_files_keep_their_folders_and_are_never_overwritten() {
    let job = Job::new();
    let files = job.lines().recursive().archive_to(job.path("in/done"));
    for text in ["1", "1", "2"] {
        job.append("in/day/a.txt", text);
        assert_eq!(job.run(files.clone()), [text]);
    }
    assert_eq!(job.names("in"), ["done/day/a.1.txt", "done/day/a.2.txt", "done/day/a.txt"]);
    assert_eq!(job.run(files), NONE);
}

#[test]
fn a_single_file_that_is_deleted_can_be_delivered_again() {
    let job = Job::new();
    let query = job.start(Files::text(job.path("in/a.txt")).delete_when_read(), false).unwrap();
    for text in ["1", "2"] {
        job.append("in/draft", text);
        job.rename("in/draft", "in/a.txt");
        assert_eq!(job.catch_up(&query), [text]);
        assert_eq!(job.names("in"), NONE);
    }
}

#[test]
fn files_are_taken_away_after_their_commit_whenever_the_run_dies() {
    for writes in 1.. {
        let job = Job::new();
        ["1", "2", "3"].iter().for_each(|name| job.append(&format!("in/{name}"), name));
        let files = job.lines().max_files_per_trigger(1).archive_to(job.path("done"));
        *job.store.writes_left.lock().unwrap() = writes;
        let outcome = job.start(files.clone(), true).and_then(|query| query.await_termination());
        let published = job.sink.rows();
        assert!(job.names("done").iter().all(|name| published.contains(name)), "{writes} writes");

        *job.store.writes_left.lock().unwrap() = u64::MAX;
        assert_eq!(job.run(files), ["1", "2", "3"], "{writes} writes");
        assert_eq!((job.names("in").len(), job.names("done").len()), (0, 3));
        if outcome.is_ok() {
            return;
        }
    }
}

#[test]
fn a_table_takes_no_file_away() {
    let folder = folder_of(&[("a", "1")]);
    assert_eq!(read::<u8>(Files::json(folder.path()).delete_when_read()).unwrap(), [1]);
    assert_eq!(visible(folder.path()).len(), 1);
}

#[test]
fn a_folder_that_is_away_for_a_while_is_not_read_again() {
    let job = Job::new();
    job.append("in/sub/a", "a");
    let files = || job.lines().recursive();
    assert_eq!(job.run(files()), ["a"]);

    job.rename("in", "away");
    assert!(job.start(files(), true).is_err());
    fs::create_dir(job.path("in")).unwrap();
    for _ in 0..3 {
        assert_eq!(job.run(files()), NONE);
        job.clock.advance(days(2));
    }
    // Twice, a part of it is missing from a listing that has other files.
    for name in ["b", "c"] {
        job.append(&format!("in/{name}"), name);
        assert_eq!(job.run(files()), [name]);
        job.rename("away/sub", "in/sub");
        assert_eq!(job.run(files()), NONE);
        job.rename("in/sub", "away/sub");
        job.clock.advance(days(2));
    }
}

#[test]
fn a_file_that_someone_removed_is_forgotten_in_time() {
    let job = Job::new();
    let files = || job.lines().forget_after(hours(1));
    ["a", "b"].iter().for_each(|name| job.append(&format!("in/{name}"), name));
    assert_eq!(job.run(files()), ["a", "b"]);
    job.rename("in/a", "a");
    job.rename("in/b", "b");
    job.append("in/c", "c");
    assert_eq!(job.run(files()), ["c"]);

    job.append("in/b", "another b");
    job.clock.advance(hours(2));
    assert_eq!(job.run(files()), ["another b"]);
    job.rename("a", "in/a");
    assert_eq!(job.run(files()), ["a"]);
}

#[test]
fn the_checkpoint_does_not_grow_while_files_go_away() {
    for by_us in [true, false] {
        let job = Job::new();
        let files = if by_us { job.lines().delete_when_read() } else { job.lines() };
        let mut sizes = Vec::new();
        for day in 0..60 {
            let names: Vec<_> = (0..40).map(|n| format!("in/{day:02}-{n:02}-{:0200}", 0)).collect();
            names.iter().for_each(|name| job.append(name, "x"));
            assert_eq!(job.run(files.clone()).len(), 40);
            names
                .iter()
                .filter(|_| !by_us)
                .for_each(|name| fs::remove_file(job.path(name)).unwrap());
            job.clock.advance(days(2));
            let size = |name| job.store.get(&format!("state/{name}")).unwrap().unwrap().len();
            sizes.push(job.store.list("state").unwrap().into_iter().map(size).sum::<usize>());
        }
        let (early, late) = (sizes[..30].iter().max().unwrap(), sizes[30..].iter().max().unwrap());
        assert!(*late < early * 5 / 4, "{sizes:?}");
    }
}

#[test]
fn the_lag_is_in_bytes() {
    let job = Job::new();
    ["in/1", "in/2", "in/3"].iter().for_each(|name| job.append(name, "0123456789"));
    let query = job.start(job.lines().max_files_per_trigger(1), true).unwrap();
    query.await_termination().unwrap();
    let lags: Vec<_> = query.recent_progress().iter().map(|batch| batch.sources[0].lag).collect();
    assert_eq!(lags, [Some(20), Some(10), Some(0)]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_file_that_is_open_under_another_name_stays() {
    let job = Job::new();
    let mut file = fs::File::create(job.path("other")).unwrap();
    fs::hard_link(job.path("other"), job.path("in/a")).unwrap();
    fs::remove_file(job.path("other")).unwrap();
    for row in ["1", "2"] {
        writeln!(file, "{row}").unwrap();
        job.set_modified("in/a", SystemTime::UNIX_EPOCH);
        assert_eq!(job.run(job.lines().delete_when_read()), [row]);
        assert_eq!(job.names("in"), ["a"]);
    }
}

#[test]
fn a_file_that_grew_as_it_was_taken_away_is_read_to_its_end() {
    for path in ["in", "in/a.txt"] {
        let job = Job::new();
        let files = Files::text(job.path(path));
        job.append("in/a.txt", "1\n");
        assert_eq!(job.run(files.clone()), ["1"]);
        // A crash leaves this, after one writer came just before the move and another just after.
        fs::create_dir(job.path("in/.penstock-leaving")).unwrap();
        job.append("in/a.txt", "2\n");
        job.rename("in/a.txt", "in/.penstock-leaving/a.txt");
        job.append("in/a.txt", "3\n");
        assert_eq!(job.run(files.archive_to(job.path("done"))), ["2", "3"]);
        assert_eq!(fs::read_dir(job.path("in")).unwrap().count(), 0);
        assert_eq!(job.names("done"), ["a.1.txt", "a.txt"]);
        assert_eq!(fs::read_to_string(job.path("done/a.txt")).unwrap(), "1\n2\n");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn rows_that_brief_writers_append_are_not_taken_away_unread() {
    let job = Job::new();
    let query = job.start(job.lines().delete_when_read(), false).unwrap();
    let rows: Vec<_> = (0..600).map(|n| format!("{n:03}")).collect();
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            for (n, row) in rows.iter().enumerate() {
                let mut options = fs::File::options();
                let path = job.path(&format!("in/{}", n / 3));
                let mut file = options.create(true).append(true).open(path).unwrap();
                // The pauses move each opening and closing about in the source's work.
                std::thread::sleep(Duration::from_micros(n as u64 * 37 % 2000));
                file.write_all(format!("{row}\n").as_bytes()).unwrap();
                drop(file);
                std::thread::sleep(Duration::from_micros(n as u64 * 101 % 5000));
            }
        });
        while !writer.is_finished() {
            query.process_all_available().unwrap();
        }
    });
    assert_eq!(job.catch_up(&query), rows);
}
