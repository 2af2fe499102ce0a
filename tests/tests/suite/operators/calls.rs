//! `.await` in a `let`.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use penstock::connector::BadRow;
use penstock::prelude::*;
use penstock::testing::TestInput;
use penstock::{Calls, ErrorKind};
use tokio::sync::{Barrier, Notify};

use super::model::{Event, cases, grouped};
use super::rig::{Rig, assert_mentions, counted, failure, on_three_workers};

/// A client that is neither `Clone` nor a row, and whose answers are not `Send`.
struct Doubler;

impl Doubler {
    /// Later calls often end first.
    async fn double(&self, id: i64) -> Result<Rc<i64>, BoxError> {
        match id % 16 {
            0 => tokio::time::sleep(millis(1)).await,
            _ => tokio::task::yield_now().await,
        }
        Ok(Rc::new(id * 2))
    }
}

#[test]
fn rows_keep_their_order_and_their_time() {
    for mut case in cases(16) {
        let kept = Vec::from_iter(case.left.iter().filter(|event| event.id % 3 != 0).cloned());
        let by_window = grouped(&kept, |event| [(&event.key, event.time.div_euclid(10))]);
        let doubled = |rows: Vec<&Event>| Vec::from_iter(rows.iter().map(|event| event.id * 2));
        let expected = Vec::from_iter(by_window.into_values().map(doubled));
        let limit = case.rng.usize(1..20);
        check!(case, [Append], expected, |rows, _, _| {
            let client = Doubler;
            stream_query! {
                from e in rows;
                let answer = client.double(e.id).await? concurrency limit;
                let twice = *answer;
                where twice % 3 != 0;
                window tumbling(10s);
                group by e.key;
                aggregate all = collect(twice);
                select all;
            }
        });
    }
}

#[test]
fn as_many_calls_run_at_once_as_the_limit_allows_and_no_more() {
    let (running, most) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
    // No call ends until five run together.
    let five = Barrier::new(5);
    let lists = Session::builder().workers(1).build().unwrap().table_of([Vec::from_iter(0..50)]);
    let rows = stream_query! {
        with most;
        from list in lists;
        for n in list;
        let () = {
            most.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
            five.wait().await;
            running.fetch_sub(1, SeqCst);
        } concurrency 5 timeout 1min;
        select n;
    };
    assert_eq!(rows.collect().unwrap(), Vec::from_iter(0..50));
    assert_eq!(most.load(SeqCst), 5);
}

async fn fickle(n: u8) -> Result<u8, BoxError> {
    match n {
        1 => Err("the service says no".into()),
        2 => std::future::pending().await,
        3 => panic!("the client is broken"),
        n => Ok(n),
    }
}

#[test]
fn an_error_or_a_timeout_is_a_bad_row_with_the_text_that_was_read() {
    let (folder, sink, letters) =
        (tempfile::tempdir().unwrap(), MemorySink::new(), MemorySink::<BadRow>::new());
    let text: String = (0..3000)
        .map(|n| format!("{{\"n\": {}, \"note\": \"{n}\"}}\n", if n < 3 { n } else { 9 }))
        .collect();
    std::fs::write(folder.path().join("in.json"), text).unwrap();
    #[derive(Clone, Serialize, Deserialize, Record)]
    struct Line {
        n: u8,
        note: String,
    }
    let session = Session::new().unwrap();
    let lines = session.read_stream().source(Files::json(folder.path())).load::<Line>().unwrap();
    let answers =
        stream_query! { from l in lines; let n = fickle(l.n).await? timeout 300ms; select n; };
    let writer = answers.write_stream().sink(sink.clone()).dead_letters(letters.clone());
    let query = writer.trigger(Trigger::available_now()).start().unwrap();
    query.await_termination().unwrap();
    assert_eq!((sink.rows().len(), counted(&query, |step| step.rejected)), (2998, 2));
    let [refused, timed_out] = &letters.rows()[..] else { panic!("{:?}", letters.rows()) };
    assert_mentions(refused, &["line 2", "the service says no"]);
    assert_mentions(timed_out, &["line 3", "timed out after 300ms"]);
    assert_eq!(
        (&*timed_out.step, timed_out.text.as_deref()),
        ("call-0", Some(r#"{"n": 2, "note": "2"}"#))
    );
}

#[test]
fn by_default_an_error_fails_the_query_at_once_and_so_does_a_panic() {
    for (first, kind, words) in [(1, ErrorKind::Data, "says no"), (3, ErrorKind::User, "is broken")]
    {
        let rig = Rig::<u8>::new();
        let query = rig.rows().try_map_async(Calls::new(), fickle).write_stream();
        let query = query.sink(MemorySink::new()).start().unwrap();
        rig.input.add([first, 2, 2]);
        let error = failure(&query);
        assert_eq!(error.kind(), kind);
        assert_mentions(error, &["call-0", words]);
    }
}

#[test]
fn a_stop_leaves_a_call_that_never_returns_and_the_next_run_makes_it_again() {
    for trigger in 0..3 {
        let (rig, sink, called) = (Rig::<u8>::new(), MemorySink::new(), Arc::new(Notify::new()));
        let start = |hangs: bool| {
            let rows = stream_query! {
                with called;
                from n in rig.rows();
                let () = called.notify_one();
                let n = fickle(if hangs { 2 } else { n }).await?;
                select n;
            };
            let writer = rows.write_stream().sink(sink.clone()).checkpoint_store(rig.store.clone());
            match trigger {
                0 => writer.start(),
                1 => writer.trigger(Trigger::continuous(secs(1))).start(),
                _ => writer.trigger(Trigger::real_time(secs(1))).start(),
            }
        };
        let query = start(true).unwrap();
        rig.input.add([7]);
        futures::executor::block_on(called.notified());
        query.stop().unwrap();
        assert_eq!(sink.rows(), [0; 0]);
        start(false).unwrap().drain().unwrap();
        assert_eq!(sink.rows(), [7]);
    }
}

#[test]
fn under_a_continuous_trigger_a_row_leaves_when_its_call_ends() {
    let (input, (sender, received)) = (MemoryStream::new(), std::sync::mpsc::channel());
    let session = Session::new().unwrap();
    let rows = session.read_stream().source(input.clone()).load::<i64>().unwrap();
    let answers =
        stream_query! { from id in rows; let twice = *Doubler.double(id).await?; select twice; };
    let writer = answers.write_stream().sink(foreach(move |twice| Ok(sender.send(twice)?)));
    let query = writer.trigger(Trigger::continuous(hours(1))).start().unwrap();
    for id in [16, 32] {
        input.add([id]);
        assert_eq!(received.recv_timeout(secs(60)), Ok(id * 2));
    }
    query.stop().unwrap();
}

#[tokio::test]
async fn a_query_can_be_waited_for_on_the_only_thread_of_the_users_runtime() {
    let ids = Session::new().unwrap().table_of([16, 1]);
    let answers =
        stream_query! { from id in ids; let twice = *Doubler.double(id).await?; select twice; };
    assert_eq!(answers.collect().unwrap(), [32, 2]);
}

#[test]
fn each_row_is_written_once_whenever_the_query_crashes() {
    let ids = TestInput::<i64>::new();
    let mut test = on_three_workers()
        .start(|session| {
            let answers = stream_query! {
                from id in session.read(ids);
                let twice = *Doubler.double(id).await? timeout 1min;
                let again = *Doubler.double(twice).await?;
                select (twice, again);
            };
            Ok(answers.write_stream())
        })
        .unwrap();
    for id in [1, 16] {
        test.add(ids, [id]);
        assert_eq!(test.step().unwrap(), [(id * 2, id * 4)]);
    }
    assert!(test.check_crashes().unwrap() > 0);
}
