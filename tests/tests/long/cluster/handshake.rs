//! Who gets into a cluster.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use penstock::prelude::*;
use penstock::{Cluster, Result, StreamingQuery};
use penstock_tests::fleet::{addresses, eventually};

use super::{SECRET, assert_fails, member, session};

fn start(
    session: &Session,
    input: &MemoryStream<u8>,
    sink: &MemorySink<u8>,
) -> Result<StreamingQuery> {
    let rows = session.read_stream().source(input.clone()).load::<u8>()?.distinct();
    rows.write_stream().sink(sink.clone()).query_name("guarded").start()
}

fn connect(address: &str) -> TcpStream {
    let mut socket = None;
    eventually("the process listens", || socket.insert(TcpStream::connect(address)).is_ok());
    socket.unwrap().unwrap()
}

#[test]
fn wrong_callers_are_turned_away_before_and_while_the_query_runs() {
    let (peers, input, sink) = (addresses(2), MemoryStream::new(), MemorySink::new());
    let wrong_callers = || {
        let silent: Vec<_> = (0..80).map(|_| connect(&peers[0])).collect();
        for garbage in
            [&b"GET / HTTP/1.1\r\n\r\n"[..], &[b"penstock/2", &[0xff; 200_000][..]].concat()]
        {
            let mut socket = connect(&peers[0]);
            // It may be cut off before it has written all, and is at the latest after that.
            let _ = socket.write_all(garbage).and_then(|()| socket.read_to_end(&mut Vec::new()));
        }
        let stranger = session(Cluster::new(&peers, 1, "a guess at the secret"));
        assert_fails(start(&stranger, &input, &sink), &["cannot join process 0", "another secret"]);
        silent
    };
    let (first, second) = (session(member(&peers, 0)), session(member(&peers, 1)));
    let queries = std::thread::scope(|scope| {
        let leader = scope.spawn(|| start(&first, &input, &sink).unwrap());
        let _silent = wrong_callers();
        let other_plan =
            second.read_stream().source(input.clone()).load::<u8>().unwrap().write_stream();
        let other_plan = other_plan.sink(sink.clone()).query_name("guarded").start();
        assert_fails(other_plan, &["cannot join process 0", "their queries differ"]);
        let wider = second.new_session();
        wider.configure(|settings| settings.workers(3)).unwrap();
        assert_fails(start(&wider, &input, &sink), &["they have 3 and 2 workers"]);
        [start(&second, &input, &sink).unwrap(), leader.join().unwrap()]
    });
    let mut silent = connect(&peers[0]);
    connect(&peers[1]).write_all(b"not a handshake at all").unwrap();
    let stranger = session(Cluster::new(
        [peers[0].clone(), addresses(1).remove(0)],
        1,
        "a guess at the secret",
    ));
    assert_fails(start(&stranger, &input, &sink), &["another secret"]);
    silent.set_read_timeout(Some(secs(60))).unwrap();
    silent.read_to_end(&mut Vec::new()).expect("a silent caller is cut off");
    input.add([7, 7]);
    queries[0].process_all_available().unwrap();
    assert_eq!(sink.rows(), [7]);
}

#[test]
fn a_listener_must_prove_the_secret_before_it_is_told_anything() {
    let (peers, heard) = (addresses(2), Arc::new(Mutex::new(Vec::new())));
    let (listener, record) = (TcpListener::bind(&peers[0]).unwrap(), heard.clone());
    let impostor = std::thread::spawn(move || {
        let (mut socket, _) = listener.accept().unwrap();
        socket.write_all(&[&b"penstock/2"[..], &[1; 48]].concat()).unwrap();
        let _ = socket.read_to_end(&mut record.lock().unwrap());
    });
    let outcome = start(&session(member(&peers, 1)), &MemoryStream::new(), &MemorySink::new());
    assert_fails(outcome, &["another secret"]);
    impostor.join().unwrap();
    let heard = String::from_utf8_lossy(&heard.lock().unwrap()).into_owned();
    assert!(
        heard.contains("penstock/2") && !heard.contains("guarded") && !heard.contains(SECRET),
        "{heard}"
    );
}

#[test]
fn connecting_has_a_time_limit_that_names_the_missing_peer() {
    let peers = addresses(2);
    for (process, missing) in [(0, 1), (1, 0)] {
        let alone = session(member(&peers, process).connect_timeout(millis(200)));
        let named = format!("process {missing} ({}) has not joined within 200ms", peers[missing]);
        assert_fails(start(&alone, &MemoryStream::new(), &MemorySink::new()), &[&named]);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn it_listens_on_its_own_address_alone_and_only_while_a_query_needs_it() {
    let peers = addresses(1);
    let alone = session(member(&peers, 0));
    let query = start(&alone, &MemoryStream::new(), &MemorySink::new()).unwrap();
    assert!(TcpListener::bind(&peers[0]).is_err());
    TcpListener::bind(peers[0].replace("127.0.0.1", "127.0.0.2")).unwrap();
    query.stop().unwrap();
    eventually("the address is free", || TcpListener::bind(&peers[0]).is_ok());
}
