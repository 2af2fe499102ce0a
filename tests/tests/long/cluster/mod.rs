//! Clusters: of sessions in this process, which talk over loopback as any do, and of real processes.

mod checked_rows;
mod encryption;
mod handshake;
mod processes;
mod queries;
mod rejoin;
mod shares;

use penstock::prelude::*;
use penstock::{Cluster, Result, StreamingQuery};
use penstock_tests::fleet::addresses;
use penstock_tests::relay::Relay;

const SECRET: &str = "known to the test alone";

fn member(peers: &[String], process: usize) -> Cluster {
    Cluster::new(peers, process, SECRET).peer_timeout(secs(60)).connect_timeout(secs(120))
}

fn session(cluster: Cluster) -> Session {
    Session::builder().workers(2).cluster(cluster).build().unwrap()
}

fn sessions(count: usize) -> Vec<Session> {
    let peers = addresses(count);
    (0..count).map(|process| session(member(&peers, process))).collect()
}

/// Sessions that reach each process through its relay.
fn relayed_sessions(relays: &[Relay]) -> Vec<Session> {
    let peers = Vec::from_iter(relays.iter().map(|relay| relay.address.clone()));
    let one = |(at, relay): (usize, &Relay)| session(member(&peers, at).listen_on(&relay.target));
    relays.iter().enumerate().map(one).collect()
}

/// Starts a query in each session at once, since each start waits for the others.
fn try_start_all(
    sessions: &[Session],
    start: impl Fn(usize, &Session) -> Result<StreamingQuery> + Sync,
) -> Vec<Result<StreamingQuery>> {
    std::thread::scope(|scope| {
        let start = &start;
        let spawn = |(process, session)| scope.spawn(move || start(process, session));
        let threads: Vec<_> = sessions.iter().enumerate().map(spawn).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn start_all(
    sessions: &[Session],
    start: impl Fn(usize, &Session) -> Result<StreamingQuery> + Sync,
) -> Vec<StreamingQuery> {
    try_start_all(sessions, start).into_iter().map(Result::unwrap).collect()
}

#[track_caller]
fn assert_fails<T>(outcome: Result<T>, parts: &[&str]) {
    let error = outcome.err().expect("it has not failed").to_string();
    assert!(parts.iter().all(|part| error.contains(part)), "no {parts:?} in: {error}");
    assert!(!error.contains(SECRET), "{error}");
}
