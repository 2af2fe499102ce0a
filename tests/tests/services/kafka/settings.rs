//! Settings that pass through, settings that are refused, and secrets.

use std::path::Path;
use std::sync::{Arc, Mutex};

use penstock::ErrorKind;
use penstock::connectors::kafka::{Kafka, Message};
use penstock::prelude::*;
use penstock_tests::logs::listening;

use super::rig::*;
use super::sink::Writing;

const SECRET: &str = "correct-horse-battery";

fn contents(path: &Path) -> String {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| contents(&entry.unwrap().path())).collect(),
        Err(_) => String::from_utf8_lossy(&std::fs::read(path).unwrap()).into_owned(),
    }
}

#[test]
fn secrets_reach_no_log_plan_progress_or_checkpoint() {
    let (input, output) = (Topic::new("secret", 1), Topic::new("secret", 1));
    input.add(0, [1]);
    let kafka = kafka().set("sasl.password", SECRET).set("ssl.key.password", SECRET);
    // librdkafka prints its settings when asked, and would not hide this one.
    let kafka = kafka.set("debug", "all").set("client.rack", SECRET);
    let (source, sink) = (kafka.subscribe([&input.name]), kafka.sink(&output.name));
    let debug = format!("{kafka:?} {source:?} {sink:?}");

    let (session, folder, log) =
        (session(), tempfile::tempdir().unwrap(), Arc::new(Mutex::new(String::new())));
    let messages = session.read_stream().source(source).load::<Message<String, i64>>().unwrap();
    let writer = messages.map(|message| message.value).write_stream().sink(sink);
    let writer = writer.checkpoint_location(folder.path()).trigger(Trigger::available_now());
    let heard = log.clone();
    let query =
        listening(move |line| heard.lock().unwrap().push_str(&line), || writer.start().unwrap());
    query.await_termination().unwrap();
    assert_eq!(output.values::<i64>(), [1]);

    let (log, progress) = (log.lock().unwrap().clone(), query.last_progress().unwrap().to_string());
    assert!(log.contains("client.rack = ***"), "{log}");
    for text in [debug, log, progress, query.explain(), contents(folder.path())] {
        assert!(text.contains(&input.name) && !text.contains(SECRET), "{text}");
    }
}

#[test]
fn a_wrong_setting_is_refused_without_its_secret() {
    let topic = Topic::new("wrong", 1);
    let cases = [
        (kafka().set("sasl.pasword", SECRET), "the setting `sasl.pasword`: No such"),
        (kafka().set("sasl.jaas.config", SECRET), "the setting `sasl.jaas.config`"),
        (kafka().set("security.protocol", "ssl").set("ssl.key.pem", SECRET), "ssl.key.pem"),
        (kafka().set("linger.ms", "soon"), "the setting `linger.ms`"),
        (kafka().set("isolation.level", "read_uncommitted"), "committed records only"),
        (kafka().set("topic.auto.offset.reset", "latest"), "accept_gap"),
        (kafka().set("transactional.id", "mine"), "id_prefix"),
        (Kafka::new(format!("me:{SECRET}@{}", address())), "sasl.password"),
        (Kafka::new(""), "host:port"),
    ];
    for (kafka, says) in cases {
        let read = Copier::new().run(kafka.subscribe([&topic.name]));
        let written = Writing::of([]).run(kafka.sink(&topic.name));
        for outcome in [read, written] {
            assert!(!format!("{outcome:?} {kafka:?}").contains(SECRET), "{outcome:?}");
            assert_error(outcome, ErrorKind::Query, &[says]);
        }
    }
}

#[test]
fn a_wrong_topic_pattern_or_cap_is_refused_at_the_start() {
    let (topic, absent) = (Topic::new("present", 1), unique("absent"));
    let missing = format!("the topic `{absent}` does not exist");
    let sources = [
        (kafka().subscribe([&topic.name, &absent]), &*missing),
        (kafka().subscribe(["a,b"]), "is not a topic's name"),
        (kafka().assign([(&topic.name, 1)]), "partition 1 does not exist"),
        (topic.source().end_offset(&topic.name, 0, 0), "a stream has no end"),
        (kafka().subscribe([""; 0]), "at least one topic"),
        (kafka().subscribe_pattern("orders-("), "unclosed group"),
        (topic.source().max_offsets_per_trigger(0), "at least 1"),
    ];
    for (source, says) in sources {
        assert_error(Copier::new().run(source), ErrorKind::Query, &[says]);
    }
    for sink in [kafka().sink(&absent), kafka().sink(&absent).immediate()] {
        assert_error(Writing::of([]).start(sink), ErrorKind::Query, &[&missing]);
    }
}
