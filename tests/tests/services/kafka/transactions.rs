//! Other producers' open transactions, and the watermark.

use penstock::connectors::kafka::Message;
use penstock::prelude::*;
use rdkafka::producer::Producer;

use super::rig::*;

#[test]
fn an_open_transaction_holds_the_watermark_until_it_ends() {
    for (reading, commits) in READINGS.into_iter().flat_map(|it| [(it, true), (it, false)]) {
        let (topic, session, sink) = (Topic::new("open", 2), session(), MemorySink::new());
        let open = topic.begin(0..600);
        topic.add(1, 0..600);
        let rows = session.read_stream().source(topic.source()).load::<Message<String, i64>>();
        let counts = stream_query! {
            from message in rows.unwrap();
            watermark Timestamp::from_secs(message.value.unwrap()) delay 1s;
            window tumbling(200s);
            aggregate n = count();
            select n;
        };
        let writer = counts.write_stream().sink(sink.clone());
        let query = match reading {
            Reading::Batches => writer.start().unwrap(),
            Reading::Continuous => writer.trigger(Trigger::real_time(millis(20))).start().unwrap(),
        };
        query.process_all_available().unwrap();
        assert_eq!(sink.rows(), [0; 0], "{reading:?}");
        assert_eq!(query.last_progress().unwrap().sources[0].lag, Some(600), "{reading:?}");

        // This one stays open, and has come too late to hold what was there before it.
        let _later = topic.begin([5000]);
        if commits { open.commit_transaction(PATIENCE) } else { open.abort_transaction(PATIENCE) }
            .unwrap();
        eventually("the windows close", || sink.rows().len() == 2);
        assert_eq!(sink.rows(), [if commits { 400 } else { 200 }; 2], "{reading:?}");
    }
}
