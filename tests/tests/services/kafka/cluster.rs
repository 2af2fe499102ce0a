//! Kafka to Kafka on two processes.

use penstock::Cluster;
use penstock::connectors::kafka::Message;
use penstock::prelude::*;
use penstock::storage::MemoryStore;
use penstock_tests::fleet::addresses;

use super::rig::*;

#[test]
fn each_partition_is_read_by_one_process_and_every_record_once() {
    let (input, output, store) =
        (Topic::new("spread", 4), Topic::new("gathered", 1), MemoryStore::new());
    let mut sent = 0;
    for reading in READINGS {
        let peers = addresses(2);
        let sessions = [0, 1].map(|process| {
            Session::builder()
                .workers(2)
                .cluster(Cluster::new(&peers, process, "known to the test alone"))
                .build()
                .unwrap()
        });
        let start = |process: usize| {
            let source = input.source().max_offsets_per_trigger(150);
            let messages = sessions[process].read_stream().source(source).load().unwrap();
            let rows = messages
                .map(move |m: Message<String, i64>| (m.value.unwrap(), m.partition, process));
            let writer = rows
                .write_stream()
                .sink(kafka().sink(&output.name))
                .checkpoint_store(store.clone());
            match reading {
                Reading::Batches => writer.start().unwrap(),
                Reading::Continuous => {
                    writer.trigger(Trigger::continuous(millis(20))).start().unwrap()
                }
            }
        };
        let queries = std::thread::scope(|scope| {
            let follower = scope.spawn(|| start(1));
            [start(0), follower.join().unwrap()]
        });
        for partition in (0..4).chain(0..4) {
            input.add(partition, sent..sent + 100);
            sent += 100;
        }
        eventually("all rows are written", || {
            output.values::<(i64, i32, usize)>().len() >= sent as usize
        });
        queries[1].stop().unwrap();
        let mut rows: Vec<(i64, i32, usize)> = output.values();
        rows.sort_unstable();
        assert!(rows.iter().map(|row| row.0).eq(0..sent), "{reading:?}");
        let mut readers: Vec<_> =
            rows[sent as usize - 800..].iter().map(|row| (row.2, row.1)).collect();
        readers.sort_unstable();
        readers.dedup();
        assert_eq!(
            Vec::from_iter(readers.iter().map(|reader| reader.0)),
            [0, 0, 1, 1],
            "{reading:?}"
        );
    }
}
