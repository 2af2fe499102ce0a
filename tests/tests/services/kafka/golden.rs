//! The offsets that a release has saved must resume in every later one.

use std::ops::Range;
use std::path::{Path, PathBuf};

use penstock::connectors::kafka::{Message, Utf8};
use penstock::prelude::*;
use penstock_tests::golden::{copy, files_in, missing, samples};
use serde_json::Value;
use tempfile::TempDir;

use super::rig::*;

/// The checkpoint has the topics' names, so they cannot be unique.
const TOPICS: [&str; 2] = ["golden-a", "golden-b"];

/// Each partition's topic and number, and how many of its ten records the sample has read.
const READ: [(usize, i32, i64); 5] = [(0, 0, 5), (0, 1, 0), (0, 2, 10), (1, 0, 3), (1, 1, 7)];

fn number(topic: usize, partition: i32, offset: i64) -> i64 {
    1000 * topic as i64 + 100 * i64::from(partition) + offset
}

/// Creates the topics. `offsets` is given how many records of a partition the sample has read.
fn create_topics(offsets: impl Fn(i64) -> Range<i64>) -> [Topic; 2] {
    let topics = [Topic::named(TOPICS[0].into(), 3), Topic::named(TOPICS[1].into(), 2)];
    for (topic, partition, read) in READ {
        topics[topic].add(partition, offsets(read).map(|at| number(topic, partition, at)));
    }
    topics
}

/// Runs until `count` numbers have come, and gives them in order.
fn run(checkpoint: &Path, reading: Reading, count: usize) -> Vec<i64> {
    let (session, sink) = (session(), MemorySink::new());
    let messages = session.read_stream().source(kafka().subscribe(TOPICS)).load().unwrap();
    let numbers = messages.map(|message: Message<String, i64>| message.value.unwrap());
    let writer = numbers.write_stream().sink(sink.clone()).checkpoint_location(checkpoint);
    let query = match reading {
        Reading::Batches => writer.start().unwrap(),
        Reading::Continuous => writer.trigger(Trigger::continuous(millis(20))).start().unwrap(),
    };
    eventually("the rows arrive", || sink.rows().len() >= count || !query.is_active());
    query.process_all_available().unwrap();
    query.stop().unwrap();
    let mut numbers = sink.rows();
    numbers.sort_unstable();
    numbers
}

/// The newest commit of a checkpoint, after its first line, and its path.
fn newest_commit(checkpoint: &Path) -> (Value, PathBuf) {
    let folder = checkpoint.join("commits");
    let epoch = |name: &String| name.parse::<u64>().unwrap();
    let path = folder.join(files_in(&folder).into_iter().max_by_key(epoch).unwrap());
    let text = std::fs::read_to_string(&path).unwrap();
    (serde_json::from_str(text.split_once('\n').unwrap().1).unwrap(), path)
}

/// Copies a sample's checkpoint. From format 2 on, it knows its topics by their ids, which a broker
/// chooses at random. So the copy is given the ids that `topics` have now.
pub fn copy_for(topics: &[&str], sample: &Path) -> TempDir {
    const IDS: &str = "/offsets/source-0/#checks/topic_ids";
    let [copied, fresh] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    copy(sample, copied.path());
    let (mut commit, path) = newest_commit(copied.path());
    if let Some(ids) = commit.pointer_mut(IDS) {
        let session = session();
        let source = session.read_stream().source(kafka().subscribe(topics.to_vec()).value(Utf8));
        let writer = source.load::<Message<String, String>>().unwrap().write_stream();
        let writer = writer.sink(MemorySink::new()).checkpoint_location(fresh.path());
        writer.trigger(Trigger::available_now()).start().unwrap().await_termination().unwrap();
        *ids = newest_commit(fresh.path()).0.pointer(IDS).unwrap().clone();

        let (old, json) = (std::fs::read_to_string(&path).unwrap(), commit.to_string());
        let version = old.split(' ').nth(1).unwrap();
        let checksum = twox_hash::XxHash3_64::oneshot(json.as_bytes());
        std::fs::write(path, format!("penstock {version} {checksum:016x}\n{json}")).unwrap();
    }
    copied
}

#[test]
fn golden_offsets_resume() {
    let topics = create_topics(|_| 0..10);
    let unread = |(topic, partition, read)| (read..10).map(move |at| number(topic, partition, at));
    let rest: Vec<_> = READ.into_iter().flat_map(unread).collect();
    for sample in samples("kafka", 1) {
        for reading in READINGS {
            let checkpoint = copy_for(&TOPICS, &sample.join("checkpoint"));
            assert_eq!(run(checkpoint.path(), reading, rest.len()), rest, "{reading:?}");
        }
    }
    topics.iter().for_each(Topic::delete);
}

#[test]
#[ignore = "it writes to the repository"]
fn write_missing_golden_offsets() {
    if let Some(sample) = missing("kafka") {
        let (topics, checkpoint) = (create_topics(|read| 0..read), tempfile::tempdir().unwrap());
        assert_eq!(run(checkpoint.path(), Reading::Batches, 25).len(), 25);
        copy(checkpoint.path(), &sample.join("checkpoint"));
        topics.iter().for_each(Topic::delete);
    }
}
