//! What someone on the network between the processes can see and do.

use penstock::prelude::*;
use penstock::{Cluster, Result, StreamingQuery};
use penstock_tests::checks::sorted;
use penstock_tests::relay::Relay;

use super::{SECRET, assert_fails, relayed_sessions, start_all, try_start_all};

fn rows(numbers: std::ops::Range<u32>) -> Vec<String> {
    numbers.map(|n| format!("confidential {n:05}")).collect()
}

/// Its checkpoint is temporary, so state and output cross the connection as well as rows.
fn start(
    session: &Session,
    input: &MemoryStream<String>,
    sink: &MemorySink<String>,
) -> Result<StreamingQuery> {
    let rows = session.read_stream().source(input.clone()).load::<String>()?.distinct();
    rows.write_stream().sink(sink.clone()).query_name("confidential").start()
}

#[test]
fn a_recording_has_no_row_no_name_and_no_secret() {
    let (relays, input, sink) = (Relay::start_all(2), MemoryStream::new(), MemorySink::new());
    let sessions = relayed_sessions(&relays);
    let queries = start_all(&sessions, |_, session| start(session, &input, &sink));
    input.add(rows(0..5000));
    queries[0].process_all_available().and_then(|()| queries[0].stop()).unwrap();
    assert_eq!(sorted(sink.rows()), rows(0..5000));
    for traffic in [&relays[0].inward, &relays[0].outward] {
        let bytes = &traffic.lock().unwrap().bytes;
        assert!(bytes.len() > 2000 * 18, "only {} bytes have crossed", bytes.len());
        let text = String::from_utf8_lossy(bytes);
        assert!(!text.contains("confid") && !text.contains(SECRET));
    }
}

#[test]
fn an_altered_byte_ends_the_query_and_gives_no_wrong_row() {
    for (is_inward, later) in [false, true]
        .into_iter()
        .flat_map(|is_inward| [0, 3, 9, 24, 25, 200, 9000, 30_000].map(|later| (is_inward, later)))
    {
        let (relays, input, sink) = (Relay::start_all(2), MemoryStream::new(), MemorySink::new());
        let sessions = relayed_sessions(&relays);
        let queries = start_all(&sessions, |_, session| start(session, &input, &sink));
        input.add(rows(0..100));
        queries[0].process_all_available().unwrap();
        let traffic = if is_inward { &relays[0].inward } else { &relays[0].outward };
        let mut traffic = traffic.lock().unwrap();
        traffic.alter_at = Some(traffic.bytes.len() + later);
        drop(traffic);
        input.add(rows(100..5000));
        let reader = usize::from(!is_inward);
        assert_fails(queries[reader].await_termination(), &["has been altered on the way"]);
        assert_fails(queries[1 - reader].await_termination(), &["has lost process"]);
        assert_eq!(sorted(sink.rows()), rows(0..100));
    }
}

#[test]
fn an_altered_handshake_lets_nobody_in() {
    for at in [5, 20, 50] {
        let relays = Relay::start_all(2);
        relays[0].outward.lock().unwrap().alter_at = Some(at);
        let peers = [&relays[0].address, &relays[1].address];
        let session = |at: usize| {
            let cluster = Cluster::new(peers, at, SECRET).listen_on(&relays[at].target);
            super::session(cluster.connect_timeout(secs(if at == 0 { 2 } else { 60 })))
        };
        let (sessions, input, sink) = ([0, 1].map(session), MemoryStream::new(), MemorySink::new());
        let mut outcomes = try_start_all(&sessions, |_, session| start(session, &input, &sink));
        assert_fails(outcomes.remove(1), &["cannot join process 0"]);
        assert_fails(outcomes.remove(0), &["has not joined"]);
    }
}

#[test]
fn a_short_secret_is_refused() {
    let cluster = Cluster::new(["127.0.0.1:7001", "127.0.0.1:7002"], 0, "hunter2");
    assert_fails(Session::builder().cluster(cluster).build(), &["too short", "at least 16"]);
}
