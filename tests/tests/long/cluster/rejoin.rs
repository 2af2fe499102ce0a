//! A query outlives the loss of a peer, which is this test again in another process.

use std::process::Command;

use penstock::prelude::*;
use penstock::{Result, StreamingQuery};
use penstock_tests::checks::sorted;
use penstock_tests::fleet::{Process, addresses, eventually};

use super::{member, session};

const PEERS: &str = "REJOIN_TEST_PEERS";

fn start(session: &Session, input: MemoryStream<u32>) -> Result<StreamingQuery> {
    let rows = session.read_stream().source(input).load::<u32>()?.distinct();
    rows.write_stream().format("memory").query_name("seen").start()
}

#[test]
fn the_memory_format_keeps_its_rows() {
    if let Ok(peers) = std::env::var(PEERS) {
        let session = session(member(&Vec::from_iter(peers.split(',').map(String::from)), 1));
        return start(&session, MemoryStream::new()).unwrap().await_termination().unwrap();
    }
    let (peers, input) = (addresses(2), MemoryStream::new());
    let follower = || {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["cluster::rejoin::the_memory_format_keeps_its_rows", "--exact"]);
        Process::start(command.env(PEERS, peers.join(",")).stdout(std::process::Stdio::null()))
    };
    let (session, first) = (session(member(&peers, 0).rejoin_within(secs(120))), follower());
    let query = start(&session, input.clone()).unwrap();
    input.add(0..20);
    query.process_all_available().unwrap();

    drop(first);
    let second = follower();
    input.add(10..30);
    let rows = || sorted(session.table::<u32>("seen").unwrap().collect().unwrap());
    eventually("the query goes on or ends", || rows().len() >= 30 || !query.is_active());
    query.stop().unwrap();
    assert_eq!(rows(), Vec::from_iter(0..30));
    second.succeed();
}
