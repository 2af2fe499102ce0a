//! The monitor's life, and what it answers.

use std::collections::BTreeMap;
use std::net::{TcpListener, TcpStream};

use penstock::ErrorKind;
use penstock::monitor::MonitorServer;
use penstock_tests::recorder::{self, Series};
use serde_json::{Value, json};

use super::rig::*;

fn queries(monitor: &MonitorServer) -> Vec<Value> {
    let progress: Value = serde_json::from_str(&get(monitor, "/progress")).unwrap();
    progress["queries"].as_array().unwrap().clone()
}

/// Reads a line of Prometheus text. A label's escapes are all JSON's too.
fn sample(line: &str) -> (Series, f64) {
    let (name, mut rest) = line.split_once('{').unwrap();
    let mut labels = Vec::new();
    while !rest.starts_with("} ") {
        let (key, quoted) = rest.trim_start_matches(',').split_once('=').unwrap();
        let mut strings = serde_json::Deserializer::from_str(quoted).into_iter::<String>();
        labels.push((key.to_owned(), strings.next().unwrap().unwrap()));
        rest = &quoted[strings.byte_offset()..];
    }
    // The text has the labels in alphabetical order, and a recorder gets `query` first.
    labels.sort_by_key(|(key, _)| {
        ["query", "step"].iter().position(|first| first == key).unwrap_or(2)
    });
    ((name.to_owned(), labels), rest[2..].parse().unwrap())
}

fn scrape(monitor: &MonitorServer) -> BTreeMap<Series, f64> {
    get(monitor, "/metrics").lines().filter(|line| !line.starts_with('#')).map(sample).collect()
}

/// No other test of this binary installs the recorder.
#[test]
fn prometheus_text_needs_no_recorder_and_agrees_with_one() {
    let scraped_after_two_runs = |name: &str| {
        let session = session();
        let first = Counting::start(&session, name);
        first.feed(&[10, 20, 130]);
        first.fail("x");
        let monitor = session.serve_monitor(0).unwrap();
        Counting::start(&session, name).feed(&[10, 200]);
        let mut scraped = scrape(&monitor);
        scraped.retain(|(name, _), _| !name.ends_with("_bucket"));
        (scraped, recorder::recorded(name))
    };
    let (scraped, _) = scraped_after_two_runs("alone");
    let labels = [("query", "alone"), ("source", "source-0")].map(|(a, b)| (a.into(), b.into()));
    assert_eq!(scraped[&("penstock_source_rows_total".to_owned(), labels.into())], 5.0);

    let name = format!("{AWKWARD}\nsecond line");
    recorder::watch(&name);
    let (beside, recorded) = scraped_after_two_runs(&name);
    assert_eq!((beside.len(), beside), (scraped.len(), recorded));
}

#[test]
fn progress_has_totals_from_before_the_call_and_the_queries_that_ended() {
    let session = session();
    let (early, failed) = (Counting::start(&session, "early"), Counting::start(&session, "failed"));
    // That is more batches than a query remembers.
    (0..110).for_each(|_| early.feed(&[130]));
    early.feed(&[1, 2]);
    failed.fail(AWKWARD);
    let monitor = session.serve_monitor(0).unwrap();
    Counting::start(&session, "later").query.stop().unwrap();

    let [running, failed, later] = &queries(&monitor)[..] else { panic!() };
    let step =
        running["plan"]["steps"].as_array().unwrap().iter().find(|it| it["name"] == "minutes");
    assert_eq!([&step.unwrap()["rows"]["input"], &step.unwrap()["rows"]["late"]], [112, 2]);
    assert_eq!(running["lastProgress"], json!(early.query.last_progress()));
    assert_eq!(running["statusText"], early.query.status().to_string());
    assert!(running["endedAt"].is_null() && later["endedAt"].is_string());
    assert!(failed["error"]["message"].as_str().unwrap().contains(AWKWARD));
    assert_eq!([&failed["error"]["kind"], &later["error"]], [&json!("Data"), &Value::Null]);

    let history = get(&monitor, &format!("/history/{}", early.query.run_id()));
    let history: Value = serde_json::from_str(&history).unwrap();
    let points = history["points"].as_array().unwrap().iter();
    assert_eq!(points.map(|point| point["inputRows"].as_u64().unwrap()).sum::<u64>(), 112);
}

#[test]
fn only_the_last_fifty_runs_that_ended_are_kept() {
    let session = session();
    let monitor = session.serve_monitor(0).unwrap();
    Counting::start(&session, "running");
    for name in ["gone"].into_iter().chain(["again"; 51]) {
        Counting::start(&session, name).query.stop().unwrap();
    }
    let (queries, text) = (queries(&monitor), get(&monitor, "/metrics"));
    assert_eq!((queries.len(), &queries[0]["name"]), (51, &json!("running")));
    assert!(text.contains("\"again\"") && !text.contains("\"gone\""), "{text}");
}

#[test]
fn it_is_read_only_and_answers_only_to_the_names_of_loopback() {
    let session = session();
    let monitor = session.serve_monitor(0).unwrap();
    let _silent_client = TcpStream::connect(monitor.local_addr()).unwrap();
    for (request, host, status) in [
        ("GET /?any", "localhost:1", 200),
        ("HEAD /metrics", "localhost", 200),
        ("GET /progress", "example.com", 403),
        ("POST /progress", "localhost", 405),
        ("GET /history/none", "localhost", 404),
        ("GET /other", "localhost", 404),
    ] {
        let (head, _) = ask(&monitor, request, host);
        assert!(head.starts_with(&format!("HTTP/1.1 {status}")), "{request}: {head}");
        assert!(head.contains("content-security-policy: default-src 'none';"), "{head}");
    }
}

#[test]
fn a_port_alone_is_on_loopback_and_a_bad_address_is_named() {
    let session = session();
    for address in ["0", ":0", "localhost:0", "127.0.0.1:0"] {
        assert!(session.serve_monitor(address).unwrap().local_addr().ip().is_loopback());
    }
    for address in ["70000", "127.0.0.1", "127.0.0.1:http", ""] {
        let error = session.serve_monitor(address).unwrap_err();
        let expected = format!("cannot serve the monitor at `{address}`: give a port from 0");
        assert!(error.to_string().starts_with(&expected), "{error}");
        assert_eq!(error.kind(), ErrorKind::Query);
    }
    let taken = session.serve_monitor(0).unwrap().local_addr();
    let error = session.serve_monitor(taken).unwrap_err();
    assert!(error.kind() == ErrorKind::Io && error.to_string().contains(&taken.to_string()));
}

#[tokio::test]
async fn it_outlives_its_handle_and_ends_with_a_stop_or_with_the_session() {
    let session = session();
    let counting = Counting::start(&session, "q");
    let stopped = session.serve_monitor(0).unwrap();
    assert_eq!(queries(&stopped).len(), 1);
    stopped.stop();
    session.serve_monitor(stopped.local_addr()).unwrap();
    assert_eq!(queries(&stopped).len(), 1);

    let kept = session.serve_monitor(0).unwrap();
    drop(session);
    assert!(!counting.query.is_active());
    for monitor in [stopped, kept] {
        TcpListener::bind(monitor.local_addr()).unwrap();
    }
}
