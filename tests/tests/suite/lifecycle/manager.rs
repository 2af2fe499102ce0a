//! A session's queries, its listeners and its settings.

use penstock::connectors::{Foreach, ForeachWriter};
use penstock::monitor::QueryEvent;
use penstock::prelude::*;
use penstock::storage::MemoryStore;
use penstock::{ErrorKind, Result, StreamingQuery};

use super::rig::*;
use crate::topic::Topic;

fn start(session: &Session, name: &str) -> Result<StreamingQuery> {
    let writer = numbers(session).1.write_stream().format("noop").query_name(name);
    writer.checkpoint_store(MemoryStore::new()).start()
}

fn active(session: &Session) -> Vec<String> {
    session.streams().active().iter().map(|query| query.name().unwrap().to_owned()).collect()
}

/// Each event, with the name of the thread that it came on.
fn listen(session: &Session) -> Seen<String> {
    let events = Seen::new();
    let heard = events.clone();
    session.streams().add_listener(move |event| {
        let what = match event {
            QueryEvent::Started(_) => "started".to_owned(),
            QueryEvent::Progress(batch) => format!("batch {}", batch.batch_id),
            QueryEvent::Idle(_) => "idle".to_owned(),
            QueryEvent::Terminated(_, error) => {
                format!("ended {:?}", error.as_ref().map(|e| e.kind()))
            }
            _ => return,
        };
        heard.push(format!("{}: {what}", std::thread::current().name().unwrap()));
    });
    events
}

fn fail(session: &Session) {
    let (input, rows) = numbers(session);
    input.add([1]);
    let writer = rows.write_stream().sink(foreach(|_| Err("no room".into()))).query_name("bad");
    writer.checkpoint_store(MemoryStore::new()).start().unwrap().await_termination().unwrap_err();
}

#[test]
fn active_queries_are_found_by_id_or_name() {
    let session = session(1);
    let (a, b) = (start(&session, "a").unwrap(), start(&session, "b").unwrap());
    assert_eq!(active(&session), ["a", "b"]);
    assert_eq!(session.streams().get(a.id()).unwrap().run_id(), a.run_id());
    assert_eq!(session.streams().get("b").unwrap().id(), b.id());
    a.stop().unwrap();
    assert_eq!(active(&session), ["b"]);
    assert!(session.streams().get(a.id()).is_none());
}

#[test]
fn active_names_and_checkpoints_are_unique() {
    let (session, folder) = (session(1), tempfile::tempdir().unwrap());
    let in_folder = |session: &Session, name: &str| {
        let writer = numbers(session).1.write_stream().format("noop").query_name(name);
        writer.checkpoint_location(folder.path()).start()
    };
    let first = in_folder(&session, "a").unwrap();
    assert_refused(start(&session, "a"), "a query called `a` is already active");
    assert_refused(in_folder(&session, "b"), "already has the checkpoint");
    assert!(in_folder(&session.new_session(), "a").is_err());
    assert!(first.is_active() && active(&session) == ["a"]);
    first.stop().unwrap();
    assert_eq!(in_folder(&session, "a").unwrap().id(), first.id());
}

#[test]
fn a_failed_start_leaves_nothing_behind() {
    let session = session(1);
    let events = listen(&session);
    let writer = numbers(&session).1.write_stream().format("noop").query_name("a");
    let store = Hooked::dying(&MemoryStore::new(), false, || true);
    assert_fails(writer.checkpoint_store(store).start(), ErrorKind::Io, "killed");
    assert!(active(&session).is_empty() && events.all().is_empty());
    assert!(!session.streams().await_any_termination_timeout(millis(0)).unwrap());
    assert!(start(&session, "a").unwrap().is_active());
}

#[test]
fn a_termination_is_remembered_until_it_is_reset() {
    let session = session(1);
    let (streams, query) = (session.streams(), start(&session, "a").unwrap());
    assert!(!streams.await_any_termination_timeout(millis(5)).unwrap());
    std::thread::scope(|scope| {
        scope.spawn(|| query.stop().unwrap());
        streams.await_any_termination().unwrap();
    });
    assert!(streams.await_any_termination_timeout(millis(0)).unwrap());

    fail(&session);
    start(&session, "a").unwrap().stop().unwrap();
    assert_fails(streams.await_any_termination(), ErrorKind::User, "no room");
    streams.reset_terminated();
    assert!(!streams.await_any_termination_timeout(millis(0)).unwrap());
}

#[test]
fn events_come_in_order_on_the_thread_named_after_the_query() {
    let session = session(1);
    let (events, (input, rows)) = (listen(&session), numbers(&session));
    let query = rows.write_stream().format("noop").query_name("q").start().unwrap();
    assert_eq!(events.all()[0], "q: started");
    query.process_all_available().unwrap();
    input.add([1]);
    query.process_all_available().unwrap();
    query.process_all_available().unwrap();
    query.stop().unwrap();
    fail(&session);
    let expected = [
        "q: started",
        "q: idle",
        "q: batch 0",
        "q: idle",
        "q: ended None",
        "bad: started",
        "bad: ended Some(User)",
    ];
    assert_eq!(events.all(), expected);
}

#[test]
fn start_waits_for_the_listeners() {
    let (session, steps) = (session(1), Seen::new());
    let id = session.streams().add_listener({
        let steps = steps.clone();
        move |_| {
            steps.push("listening");
            steps.wait_for(2);
        }
    });
    let mut starting = Box::pin(numbers(&session).1.write_stream().format("noop").start_async());
    steps.wait_for(1);
    assert!(futures::FutureExt::now_or_never(&mut starting).is_none());
    session.streams().remove_listener(id);
    steps.push("removed");
    futures::executor::block_on(starting).unwrap().stop().unwrap();
    assert_eq!(steps.all(), ["listening", "removed"]);
}

#[test]
fn a_listener_can_stop_its_query_and_start_it_again() {
    let (session, runs) = (session(1), Seen::new());
    let id = session.streams().add_listener({
        let (session, runs) = (session.clone(), runs.clone());
        move |event| match event {
            QueryEvent::Started(info) if runs.all().is_empty() => {
                let query = session.streams().get(&info.id).unwrap();
                runs.push(format!("{:?}", query.process_all_available().map_err(|e| e.kind())));
                query.stop().unwrap();
            }
            QueryEvent::Terminated(..) => {
                runs.push(start(&session, "q").unwrap().run_id().to_owned())
            }
            _ => {}
        }
    });
    start(&session, "q").unwrap().await_termination().unwrap();
    session.streams().remove_listener(id);
    assert_eq!(runs.all(), ["Err(Query)", session.streams().get("q").unwrap().run_id()]);
}

#[test]
fn a_query_outlives_its_handles_but_not_its_session() {
    let (session, output) = (session(1), Seen::new());
    let (input, rows) = numbers(&session);
    drop(rows.clone().write_stream().sink(output.sink()).query_name("q").start().unwrap());
    drop(session.clone());
    input.add([1]);
    assert_eq!(output.wait_for(1), [1]);

    let query = session.streams().get("q").unwrap();
    drop(session);
    assert!(!query.is_active());
    assert_fails(
        query.await_termination(),
        penstock::ErrorKind::Stopped,
        "its session was dropped",
    );
    assert_refused(rows.write_stream().format("noop").start(), "the session has been dropped");
}

/// Notes the workers that have rows.
#[derive(Clone)]
struct Workers(Seen<usize>);

impl ForeachWriter<u64> for Workers {
    fn open(&mut self, worker: usize, _: u64) -> Result<bool, BoxError> {
        self.0.push(worker);
        Ok(true)
    }

    fn process(&mut self, _: u64) -> Result<(), BoxError> {
        Ok(())
    }
}

#[test]
fn a_new_session_and_a_query_keep_the_settings_that_they_started_with() {
    let counter = |session: &Session| {
        let (topic, workers) = (Topic::<u64>::new(4), Seen::new());
        let writer = read(session, topic.clone()).write_stream().query_name("q");
        let writer = writer.sink(Foreach::new(Workers(workers.clone())));
        let query = writer.trigger(Trigger::continuous(NEVER)).start().unwrap();
        move || {
            topic.add_to_each((0..4).map(|partition| (partition, 0)));
            query.process_all_available().unwrap();
            query.stop().unwrap();
            workers.all().into_iter().max().unwrap() + 1
        }
    };
    let parent = session(3);
    let (events, started_before) = (listen(&parent), counter(&parent));
    let child = parent.new_session();
    parent.configure(|settings| settings.workers(2)).unwrap();
    assert_refused(parent.configure(|settings| settings.workers(0)), "from 1 to 4096");
    assert!(active(&child).is_empty());
    assert_eq!(counter(&child)(), 3);
    assert_eq!(events.all(), ["q: started"]);
    assert_eq!(started_before(), 3);
    assert_eq!(counter(&parent)(), 2);
}
