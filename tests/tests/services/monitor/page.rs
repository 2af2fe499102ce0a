//! The page, as Chromium shows it.

use penstock::prelude::*;

use super::browser::Browser;
use super::rig::*;

#[test]
fn the_page_follows_a_session_from_its_first_query_to_its_end() {
    let session = session();
    let monitor = session.serve_monitor(0).unwrap();
    let mut page = Browser::open(&format!("http://{}/", monitor.local_addr()));
    page.await_text("main", "has not started a query");

    let minutes = Counting::start(&session, "minutes");
    page.await_text(".node.source", "0 read");
    assert_eq!(page.texts(".chart p"), ["No batch yet."; 4]);
    let plan = minutes.query.explain();
    let names: Vec<_> = plan.lines().filter_map(|line| Some(line.split_once(" = ")?.0)).collect();
    assert_eq!(page.texts(".node b"), names);
    assert_eq!([page.texts(".edge").len(), page.texts(".edge.late").len()], [names.len() - 1, 1]);

    minutes.feed(&[10, 20, 130]);
    minutes.feed(&[1, 2]);
    page.await_text(".node.stateful", "2 late");
    page.await_text(".node.stateful", "1 in state");
    page.await_text(".status", &minutes.query.status().to_string());
    assert_eq!(page.texts("dd")[..4], ["5", "1", "2", "0"]);
    let charts = page.texts(".chart:has(.curve) h2");
    assert_eq!(charts, ["Rows per second", "Batch time", "Watermark lag", "State size"]);

    let awkward = Counting::start(&session, AWKWARD);
    awkward.fail(AWKWARD);
    page.await_text("nav .state", "failed");
    page.evaluate("all('nav a')[1].click()");
    for selector in [".error", "h1", "nav b", "title"] {
        page.await_text(selector, AWKWARD);
    }
    assert_eq!([page.texts("img").len(), page.texts("script").len()], [0, 1]);
    assert!(page.complaints.is_empty(), "{:?}", page.complaints);

    drop(session);
    page.await_text("#connection", "does not answer");
    assert_eq!(page.texts("h1"), [AWKWARD]);
}

#[test]
fn the_nodes_of_a_plan_that_forks_and_joins_do_not_overlap() {
    let session = session();
    let first = session.read_stream().source(MemoryStream::<i64>::new()).load::<i64>().unwrap();
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir_all(folder.path().join(AWKWARD)).unwrap();
    let lines = session.read_stream().source(Files::text(folder.path().join(AWKWARD)));
    let lengths = lines.load::<String>().unwrap().map(|line| line.len() as i64);
    let all = first.clone().map(|n| n + 1).union(lengths).union(first.clone());
    let writer = all.write_stream().sink(MemorySink::new()).also(first, Append, MemorySink::new());
    writer.dead_letters(MemorySink::new()).start().unwrap();
    let monitor = session.serve_monitor(0).unwrap();
    let mut page = Browser::open(&format!("http://{}/", monitor.local_addr()));
    page.await_text(".node", "dead-letters");
    page.await_text(".node.source", "</script><img src=x");

    let boxes = page.evaluate(
        "all('.node').map(it => it.getBoundingClientRect()).map(it => [it.x, it.y, it.right, it.bottom])",
    );
    let boxes: Vec<[f64; 4]> = serde_json::from_value(boxes).unwrap();
    assert_eq!(page.texts(".node.source, .node.sink, .node.side").len(), 5);
    for (at, a) in boxes.iter().enumerate() {
        let apart = |b: &[f64; 4]| a[2] < b[0] || b[2] < a[0] || a[3] < b[1] || b[3] < a[1];
        assert!(boxes[..at].iter().all(apart), "{boxes:?}");
    }
    assert!(page.complaints.is_empty(), "{:?}", page.complaints);
}

#[test]
fn the_page_shows_steps_in_time_order_changes_and_lag() {
    let (session, folder) = (session(), tempfile::tempdir().unwrap());
    for (file, line) in ["[1, 10]\n", "[1, 20]\n", "[2, 90]\n"].into_iter().enumerate() {
        std::fs::write(folder.path().join(format!("{file}.json")), line).unwrap();
    }
    let files = Files::json(folder.path()).max_files_per_trigger(1);
    let events = stream_query! {
        from (key, second) in session.read_stream().source(files).load::<(u8, i64)>().unwrap();
        watermark Timestamp::from_secs(second) delay 5s;
        select (key, second);
    };
    let recent = stream_query! {
        from (key, second) in events.clone();
        join (other, version) in events.clone() on key == other as of;
        let doubled = async move { version * 2 }.await;
        window preceding(1min);
        group by key;
        over total = sum(doubled + second);
        select total;
    };
    let newest = stream_query! { from (key, second) in events; latest by key; select second; };
    let writer = recent.write_stream().sink(MemorySink::new());
    let query = writer.also(newest, Changes, MemorySink::new()).start().unwrap();
    query.process_all_available().unwrap();
    let first = &query.recent_progress()[0].sources[0];
    assert_eq!((first.lag, first.lag_unit), (Some(16), Some("bytes")));

    let monitor = session.serve_monitor(0).unwrap();
    let mut page = Browser::open(&format!("http://{}/", monitor.local_addr()));
    for kind in ["as_of", "over", "latest", "result"] {
        page.await_text(".node.stateful b", kind);
    }
    page.await_text(".node b", "call");
    page.await_text(".node.stateful", "1 taken back");
    page.await_text(".node.sink", "changes");
    assert_eq!(page.texts(".chart:has(.curve) h2").last().unwrap(), "Unread bytes");

    query.stop().unwrap();
    let files = Files::text(folder.path()).max_files_per_trigger(1);
    let writer = session.read_stream().source(files).load::<String>().unwrap().write_stream();
    writer.sink(MemorySink::new()).trigger(Trigger::processing_time(days(365))).start().unwrap();
    page.await_text(".node.source", "16 B behind");
    assert!(page.complaints.is_empty(), "{:?}", page.complaints);
}
