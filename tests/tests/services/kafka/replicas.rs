//! An unclean election, after which other records have the offsets of some that were read.

use penstock::ErrorKind;
use rdkafka::admin::{NewTopic, TopicReplication};

use super::brokers;
use super::rig::*;

#[test]
fn an_unclean_election_is_noticed_and_nothing_new_is_skipped() {
    let name = unique("unclean");
    let topic = NewTopic::new(&name, 1, TopicReplication::Variable(&[&[1, 2]]));
    let topic = Topic::create(topic.set("unclean.leader.election.enable", "true"));
    topic.add(0, 0..10);
    let follower = brokers::kill(2);
    topic.add(0, 10..20);
    // Under each way of reading, one query is stopped during the election and one runs through it.
    let runs = [READINGS, READINGS].concat().into_iter().map(|reading| {
        let copier = Copier::new();
        let query = copier.start(topic.source(), reading).unwrap();
        copier.expect(&query, 0..20);
        query.process_all_available().unwrap();
        (copier, query)
    });
    let runs = Vec::from_iter(runs);
    runs[..2].iter().for_each(|(_, query)| query.stop().unwrap());

    let _leader = brokers::kill(1);
    drop(follower);
    topic.add(0, 20..40);
    assert_eq!(topic.bounds(0), (0, 30));
    for (_, query) in &runs[2..] {
        assert_error(query.await_termination_timeout(PATIENCE), ErrorKind::Data, &["truncated"]);
    }
    let remedy = format!("accept_gap(\"{name}\", 0, 10..20)");
    for (copier, _) in &runs {
        assert_error(copier.run(topic.source()), ErrorKind::Data, &["unclean election", &remedy]);
        for _ in 0..2 {
            copier.run(topic.source().accept_gap(&name, 0, 10..20)).unwrap();
            assert_eq!(copier.rows(), Vec::from_iter(0..40));
        }
    }
}
