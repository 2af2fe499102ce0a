//! Checkpoints that a release has written must resume in every later one.
//!
//! Each query has a sample that was taken halfway through its input, with the rows that were then
//! still to come. `unpublished` is what a crash just after a commit left.

use std::fs;
use std::path::Path;

use penstock::prelude::*;
use penstock::storage::{LocalStore, MemoryStore, Store};
use penstock_tests::golden::{copy, missing, samples, write};
use serde_json::json;

use super::faults::{Fault, Faults, Faulty};
use super::golden_queries::{Job, Kind, Tally, queries};

/// A copy of a checkpoint, which spares the test the time of syncing files.
pub fn in_memory(folder: &Path) -> MemoryStore {
    let (from, to) = (LocalStore::new(folder), MemoryStore::new());
    let paths = ["commits", "state"].into_iter().flat_map(|folder| {
        from.list(folder).unwrap().into_iter().map(move |name| format!("{folder}/{name}"))
    });
    for path in paths.chain(["metadata".to_owned()]) {
        to.put_if_absent(&path, &[&from.get(&path).unwrap().unwrap()]).unwrap();
    }
    to
}

#[test]
fn every_golden_checkpoint_resumes() {
    for (name, first) in queries() {
        for golden in samples(name, first) {
            let expected = fs::read_to_string(golden.join("rest.jsonl")).unwrap();
            let job = Job::with_all_input();
            copy(&golden.join("checkpoint"), &job.checkpoint());
            let rest = job.finish(name, job.store());
            assert_eq!(rest, Vec::from_iter(expected.lines()), "{}", golden.display());
        }
    }
}

#[test]
fn distinct_within_goes_by_the_times_of_the_rows_that_a_golden_kept() {
    let (job, session) = (Job::new(), Session::new().unwrap());
    (0..7).for_each(|batch| job.add(batch));
    // The golden has kept 18 and 19, as the keys 18 and 19. It runs with a watermark of 36.
    job.input.add([38, 39, 58].map(|n| (String::new(), n)));
    let golden = in_memory(&samples("distinct_within", 1)[0].join("checkpoint"));
    job.start(&session, "distinct_within", golden).unwrap().drain().unwrap();
    assert_eq!(job.sink.rows(), [json!(58)]);
}

/// The first run after an upgrade crashes at each of its operations on the checkpoint in turn,
/// until it has saved its state in the present format and has stopped.
#[test]
fn every_golden_checkpoint_resumes_after_a_crash_in_its_migration() {
    for (name, _) in queries().filter(|(_, first)| *first == 1) {
        let golden = &samples(name, 1)[0];
        let expected = fs::read_to_string(golden.join("rest.jsonl")).unwrap();
        for at in 0.. {
            let (job, store) = (Job::with_all_input(), in_memory(&golden.join("checkpoint")));
            // An operation that does not happen leaves what the one before it left.
            let faults = Faults::new(at, Fault::Fail { happens: true, crash: true });
            let session = job.session(name, 2);
            let query = job.start(&session, name, Faulty(store.clone(), faults));
            let outcome = query.and_then(|query| query.process_all_available().and(query.stop()));
            assert_eq!(job.finish(name, store), Vec::from_iter(expected.lines()), "{name} at {at}");
            if outcome.is_ok() {
                assert!(at > 10, "{name} has had only {at} crashes");
                break;
            }
        }
    }
}

#[test]
#[ignore = "it writes to the repository"]
fn write_missing_golden_checkpoints() {
    for (name, _) in queries() {
        let (Some(golden), job) = (missing(name), Job::new()) else { continue };
        let session = job.session(name, 2);
        let query = job.start(&session, name, job.store()).unwrap();
        for batch in 0..7 {
            job.add(batch);
            query.process_all_available().unwrap();
        }
        query.stop().unwrap();
        job.take_rows();
        copy(&job.checkpoint(), &golden.join("checkpoint"));
        let fresh = Job::new();
        (7..9).for_each(|batch| [&job, &fresh].iter().for_each(|job| job.add(batch)));
        let rest = job.finish(name, job.store());
        assert!(
            name == "files" || rest != fresh.finish(name, fresh.store()),
            "{name} needs no state"
        );
        fs::write(golden.join("rest.jsonl"), rest.join("\n") + "\n").unwrap();
    }
}

type Staged = (String, Timestamp, Option<Kind>);

fn staged_row((key, n): (String, i64)) -> Staged {
    (key, Timestamp::from_secs(n), (n % 2 == 1).then_some(Kind::Odd(n as u8)))
}

/// Runs the job's input into `each`, whose rows wait in the outbox, and into files, which wait in their folder.
fn run_two_outputs(
    job: &Job,
    each: impl FnMut(Vec<Staged>, u64) -> Result<(), BoxError> + Send + 'static,
) -> penstock::Result<()> {
    let session = Session::builder().workers(1).build()?;
    let rows = session.read_stream().source(job.input.clone()).load::<(String, i64)>()?;
    let writer = rows.clone().map(staged_row).write_stream().sink(foreach_batch(each));
    let writer = writer.also(rows, Append, Files::json(job.folder.path().join("out")));
    let writer = writer.checkpoint_location(job.checkpoint()).trigger(Trigger::available_now());
    writer.start()?.await_termination()
}

#[test]
fn what_a_golden_crash_left_staged_is_published() {
    for golden in samples("unpublished", 1) {
        let format = golden.display();
        let (job, (sender, batches)) = (Job::new(), std::sync::mpsc::channel());
        copy(&golden, job.folder.path());
        (0..2).for_each(|batch| job.add(batch));
        run_two_outputs(&job, move |rows, id| Ok(sender.send((id, rows))?)).unwrap();

        let session = Session::new().unwrap();
        let [input, output] = ["in", "out"].map(|name| {
            let files = session.read().source(Files::json(job.folder.path().join(name)));
            files.load::<(String, i64)>().unwrap().collect().unwrap()
        });
        assert_eq!((output.len(), &output), (12, &input), "{format}");
        let second = input[6..].iter().cloned().map(staged_row).collect();
        assert_eq!(Vec::from_iter(batches.try_iter()), [(1, second)], "{format}");
    }
}

#[test]
#[ignore = "it writes to the repository"]
fn write_missing_golden_crash() {
    if let Some(golden) = missing("unpublished") {
        let job = Job::new();
        job.add(0);
        run_two_outputs(&job, |_, _| Ok(())).unwrap();
        job.add(1);
        run_two_outputs(&job, |_, _| Err("a crash after the commit".into())).unwrap_err();
        for name in ["checkpoint", "out"] {
            copy(&job.folder.path().join(name), &golden.join(name));
        }
    }
}

/// Reads two files whose times overlap, one in each batch, so that the first file's rows wait for the second's.
fn run_overlapping(
    folder: &Path,
    each: impl FnMut(Vec<String>, u64) -> Result<(), BoxError> + Send + 'static,
) -> penstock::Result<()> {
    let session = Session::new()?;
    let files = Files::json(folder.join("in")).max_files_per_trigger(1);
    let rows = session.read_stream().source(files).load::<(String, i64)>()?;
    let rows = rows.watermark(|row| Timestamp::from_secs(row.1), secs(0));
    let writer = rows.group_by(|row| row.0.clone()).process(Tally).write_stream();
    let writer = writer.sink(foreach_batch(each)).checkpoint_location(folder.join("checkpoint"));
    writer.start()?.drain()
}

fn write_overlapping(folder: &Path) {
    for (file, first) in [("in/a.json", 0), ("in/b.json", 100)] {
        let lines = (0..100).map(|at| format!("[\"a\", {}]\n", first + 20 * at + first / 10));
        write(&folder.join(file), String::from_iter(lines).as_bytes());
    }
}

#[test]
fn rows_that_wait_in_a_golden_for_an_earlier_file_resume() {
    let rows_of = |folder: &Path| {
        let (sender, batches) = std::sync::mpsc::channel();
        run_overlapping(folder, move |rows, _| Ok(sender.send(rows)?)).unwrap();
        batches.try_iter().flatten().collect::<Vec<_>>()
    };
    for sample in samples("overlapping", 2) {
        let [resumed, fresh] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        copy(&sample, resumed.path());
        write_overlapping(fresh.path());
        assert!(rows_of(resumed.path()) == rows_of(fresh.path()));
    }
}

#[test]
#[ignore = "it writes to the repository"]
fn write_missing_golden_of_overlapping_files() {
    if let Some(sample) = missing("overlapping") {
        let folder = tempfile::tempdir().unwrap();
        write_overlapping(folder.path());
        run_overlapping(folder.path(), |_, _| Err("a crash after the commit".into())).unwrap_err();
        copy(folder.path(), &sample);
    }
}
