//! Calls that cannot do what they say give an error, and lose nothing.

use std::sync::mpsc;

use penstock::ErrorKind;
use penstock::connectors::{FromStream, Noop};
use penstock::monitor::QueryEvent;
use penstock::prelude::*;

fn numbers(session: &Session) -> Dataset<i64> {
    session.read_stream().source(MemoryStream::new()).load().unwrap()
}

#[test]
fn draining_a_query_that_has_ended_is_an_error() {
    let session = Session::new().unwrap();
    let query = numbers(&session).write_stream().sink(Noop).start().unwrap();
    query.stop().unwrap();
    assert_eq!(query.drain().unwrap_err().kind(), ErrorKind::Stopped);
}

#[test]
fn a_trigger_that_never_ends_cannot_drain_at_its_end() {
    let session = Session::new().unwrap();
    let writer = numbers(&session).write_stream().sink(Noop);
    let error = writer.trigger(Trigger::processing_time(secs(1)).then_drain()).start().unwrap_err();
    assert!(error.to_string().contains("`then_drain` needs"), "{error}");
}

#[test]
fn a_sink_for_late_rows_that_could_never_get_one_is_refused() {
    let session = Session::new().unwrap();
    let writer = stream_query! { from n in numbers(&session); aggregate total = sum(n); late into Noop; into Noop; mode Update; };
    let error = writer.start().unwrap_err();
    assert!(error.to_string().contains("refuses no row as late"), "{error}");
}

#[test]
fn a_url_given_as_an_option_is_no_folder() {
    let session = Session::new().unwrap();
    let error = numbers(&session)
        .write_stream()
        .format("noop")
        .option("checkpointLocation", "other://x")
        .start()
        .unwrap_err();
    assert!(error.to_string().contains("is a URL"), "{error}");
}

#[test]
fn rows_before_a_streams_error_are_committed_and_a_listener_can_see_the_error() {
    let (session, output) = (Session::new().unwrap(), MemorySink::new());
    let (streams, (heard, seen)) = (session.streams().clone(), mpsc::channel());
    let handle = std::sync::Mutex::new(None);
    session.streams().add_listener(move |event| match event {
        QueryEvent::Started(info) => *handle.lock().unwrap() = streams.get(&info.id),
        QueryEvent::Terminated(..) => {
            let query = handle.lock().unwrap().take().unwrap();
            heard
                .send((query.exception().is_some(), query.await_termination().unwrap_err().kind()))
                .unwrap();
        }
        _ => {}
    });
    let source = FromStream::results(futures::stream::iter([Ok(1), Ok(2), Err("cut off")]));
    let rows = session.read_stream().source(source).load::<u8>().unwrap();
    let writer = rows
        .write_stream()
        .sink(output.clone())
        .checkpoint_store(penstock::storage::MemoryStore::new());
    let query = writer.trigger(Trigger::available_now()).start().unwrap();
    assert!(query.await_termination().unwrap_err().to_string().contains("cut off"));
    assert_eq!(output.rows(), [1, 2]);
    assert_eq!(seen.recv().unwrap(), (true, ErrorKind::Query));
    assert!(query.explain().contains("source-0 cannot be read again"));
}
