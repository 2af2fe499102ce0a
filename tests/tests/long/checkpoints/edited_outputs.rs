//! Rows that a crash has left for an output reach that output, and no other.

use std::sync::{Arc, Mutex};

use penstock::connector::{AnyMode, MicroBatchOnly, Sink};
use penstock::prelude::*;
use penstock::{ErrorKind, Result};

use super::faults::{Fault, Faults, Faulty};
use super::project::*;

type Log = Arc<Mutex<Vec<(&'static str, i64)>>>;

/// A sink that notes its rows under `name`, or with no log fails.
fn noting(
    name: &'static str,
    log: Option<&Log>,
) -> impl Sink<i64, Modes = AnyMode, Triggers = MicroBatchOnly> + use<> {
    let log = log.cloned();
    foreach_batch(move |rows: Vec<i64>, _| {
        log.as_ref()
            .ok_or("it is down")?
            .lock()
            .unwrap()
            .extend(rows.into_iter().map(|row| (name, row)));
        Ok(())
    })
}

fn finish(query: Result<penstock::StreamingQuery>) -> Result<()> {
    query?.await_termination()
}

/// A job whose run has failed while it published a charge and a refund.
fn crashed(split: impl Fn(&Project) -> [Dataset<i64>; 2]) -> Project {
    let job = Project::new();
    job.put("in", &["a,b,5,,0", "a,b,-7,,0"]);
    let [charges, refunds] = split(&job);
    let writer =
        charges.write_stream().sink(noting("", None)).also(refunds, Append, noting("", None));
    let ended =
        finish(writer.checkpoint_location(job.at("checkpoint")).trigger(Trigger::once()).start());
    assert_eq!(ended.unwrap_err().kind(), ErrorKind::User);
    job
}

fn by_methods(job: &Project) -> [Dataset<i64>; 2] {
    let cents = job.pays("in").map(|pay| pay.cents);
    [cents.clone().filter(|cents| *cents > 0), cents.filter(|cents| *cents < 0)]
}

fn by_clauses(job: &Project) -> [Dataset<i64>; 2] {
    let pays = job.pays("in");
    [
        stream_query! { from p in pays.clone(); where p.cents > 0; select p.cents; },
        stream_query! { from p in pays; where p.cents < 0; select p.cents; },
    ]
}

#[test]
fn swapped_outputs_each_get_their_own_rows() {
    for split in [by_methods, by_clauses] {
        let (job, log) = (crashed(split), Log::default());
        let [charges, refunds] = split(&job);
        let writer = refunds.write_stream().sink(noting("refund", Some(&log))).also(
            charges,
            Append,
            noting("charge", Some(&log)),
        );
        finish(writer.checkpoint_location(job.at("checkpoint")).trigger(Trigger::once()).start())
            .unwrap();
        assert_eq!(sorted(log.lock().unwrap().clone()), [("charge", 5), ("refund", -7)]);
    }
}

#[test]
fn outputs_that_cannot_be_told_apart_need_the_line_that_the_refusal_gives() {
    let (job, log) = (crashed(by_methods), Log::default());
    let rewritten = || {
        let cents = job.pays("in").map(|pay| pay.cents);
        let writer = cents
            .clone()
            .filter(|cents| *cents < 0)
            .write_stream()
            .sink(noting("refund", Some(&log)));
        writer
            .also(cents.filter(|cents| *cents > 0), Append, noting("charge", Some(&log)))
            .trigger(Trigger::once())
    };
    let folder = job.at("checkpoint");
    job.assert_refused(
        &["may have left rows", r#"`.output_was("sink-0")`"#],
        |starts| match starts {
            true => finish(rewritten().checkpoint_location(&folder).start()),
            false => rewritten().check_resumable(&folder),
        },
    );
    finish(rewritten().output_was("sink-0").checkpoint_location(&folder).start()).unwrap();
    assert_eq!(sorted(log.lock().unwrap().clone()), [("charge", 5), ("refund", -7)]);
}

#[test]
fn an_output_with_rows_left_is_not_removed_or_given_another_type() {
    let job = crashed(by_clauses);
    let (folder, log) = (job.at("checkpoint"), Log::default());
    job.assert_refused(&["`sink-1`, which this query does not have"], |starts| {
        let [charges, _] = by_clauses(&job);
        let writer = charges.write_stream().sink(noting("charge", Some(&log)));
        if starts {
            finish(writer.checkpoint_location(&folder).start())
        } else {
            writer.check_resumable(&folder)
        }
    });
    job.assert_refused(&["do not fit its type"], |starts| {
        let [charges, refunds] = by_clauses(&job);
        let writer = charges.write_stream().sink(noting("charge", Some(&log)));
        let writer = writer
            .also(refunds.map(|cents| cents.to_string()), Append, foreach_batch(|_, _| Ok(())))
            .output_was("sink-1");
        if starts {
            finish(writer.checkpoint_location(&folder).start())
        } else {
            writer.check_resumable(&folder)
        }
    });
    assert!(log.lock().unwrap().is_empty());
}

fn written(job: &Project, folder: &str) -> Vec<i64> {
    sorted(
        job.session.read().source(Files::json(job.at(folder))).load().unwrap().collect().unwrap(),
    )
}

#[test]
fn folders_can_be_swapped_and_moved_but_not_left_while_they_hold_rows() {
    let (job, store) = (Project::new(), penstock::storage::MemoryStore::new());
    let run = |order: [(usize, &str); 2]| {
        let split = by_methods(&job);
        let [(first, to), (second, also_to)] = order.map(|(at, folder)| {
            (split[at].clone(), Files::json(job.at(folder)).roll_after(hours(1)))
        });
        let writer = first.write_stream().sink(to).also(second, Append, also_to);
        writer.checkpoint_store(store.clone()).start()
    };
    job.put("in", &["a,b,5,,0", "a,b,-7,,0"]);
    // A bad row ends the run with rows held, and no clean stop.
    let first = run([(0, "charges"), (1, "refunds")]).unwrap();
    first.process_all_available().unwrap();
    job.put("in", &["a,b,not a number,,0"]);
    first.await_termination().unwrap_err();
    std::fs::remove_file(job.at("in/1.csv")).unwrap();
    assert_eq!(written(&job, "charges"), [0; 0]);

    assert_mentions(
        run([(0, "elsewhere"), (1, "refunds")]).unwrap_err(),
        &["may have left rows", "charges"],
    );
    std::fs::rename(job.at("charges"), job.at("moved")).unwrap();
    run([(1, "refunds"), (0, "moved")]).unwrap().stop().unwrap();
    assert_eq!((written(&job, "moved"), written(&job, "refunds")), (vec![5], vec![-7]));
}

#[test]
fn a_start_that_a_drain_refuses_still_shows_the_rows_that_were_held() {
    let mut died_after_the_drain = 0;
    for at in 0.. {
        let (job, store, faults) = (
            Project::new(),
            penstock::storage::MemoryStore::new(),
            Faults::new(at, Fault::Fail { happens: true, crash: true }),
        );
        job.put("in", &["a,b,1,,0", "a,b,2,,60"]);
        let run = |faults: &Arc<Faults>| {
            let writer = stream_query! {
                from p in job.timed("in"); window tumbling(1min); aggregate total = sum(p.cents); select total;
                into Files::json(job.at("out")).roll_after(hours(1)); trigger Trigger::available_now().then_drain();
            };
            finish(writer.checkpoint_store(Faulty(store.clone(), faults.clone())).start())
        };
        if run(&faults).is_ok() {
            break;
        }
        let was_hidden = job.at("out").exists() && written(&job, "out").is_empty();
        if let Err(refusal) = run(&Faults::none()) {
            assert_mentions(refusal, &["was drained"]);
            died_after_the_drain += u32::from(was_hidden);
        }
        assert_eq!(written(&job, "out"), [1, 2], "after a crash at operation {at}");
    }
    assert!(died_after_the_drain > 0);
}
