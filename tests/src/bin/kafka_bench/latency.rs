//! The delay from producing a record until a `read_committed` consumer has its copy, under `real_time`.

use std::time::{Duration, Instant};

use penstock::connectors::kafka::{Kafka, Message, Start};
use penstock::prelude::*;
use rdkafka::Message as _;
use rdkafka::consumer::BaseConsumer;
use rdkafka::producer::{BaseProducer, BaseRecord};

use crate::bids::{Job, PATIENCE, flush, send};

/// One record is sent each millisecond. The first half warms the broker up.
const RECORDS: u32 = 16_000;

/// The delays, in order of size. Each record holds the time at which it was due.
fn delays(job: &Job, output: &BaseConsumer) -> Result<Vec<Duration>, BoxError> {
    let producer: BaseProducer = job.config().set("linger.ms", "0").create()?;
    let start = Instant::now();
    let produce = || {
        for due in (0..RECORDS).map(|n| millis(1) * n) {
            std::thread::sleep(due.saturating_sub(start.elapsed()));
            let value = due.as_micros().to_string();
            send(&producer, BaseRecord::to(&job.input).payload(value.as_bytes()))
                .expect("it is queued");
            producer.poll(Duration::ZERO);
        }
        flush(&producer);
    };
    let delay = |_| {
        let record = output.poll(PATIENCE).ok_or("rows are missing")??;
        let due: u64 = serde_json::from_slice(record.payload().unwrap_or_default())?;
        Ok::<_, BoxError>(start.elapsed() - Duration::from_micros(due))
    };
    let mut delays = std::thread::scope(|scope| {
        scope.spawn(produce);
        (0..RECORDS).map(delay).collect::<Result<Vec<_>, _>>()
    })?;
    delays.drain(..RECORDS as usize / 2);
    delays.sort();
    Ok(delays)
}

pub(crate) fn run(job: &Job, folder: &str) -> Result<(), BoxError> {
    let (session, kafka) = (Session::builder().workers(2).build()?, Kafka::new(&job.servers));
    let output = job.consumer(&job.output)?;
    for (name, interval) in [("exactly once", 100), ("exactly once", 10), ("immediate", 1000)] {
        let source = kafka.subscribe([&job.input]).start(Start::Latest);
        let messages = session.read_stream().source(source).load::<Message<String, u64>>()?;
        let sink = kafka.sink(&job.output);
        let writer = messages.map(|message| message.value).write_stream();
        let writer = writer.sink(if name == "immediate" { sink.immediate() } else { sink });
        let writer = writer.checkpoint_location(format!("{folder}/{interval}"));
        let query = writer.trigger(Trigger::real_time(millis(interval))).start()?;
        let delays = delays(job, &output)?;
        query.stop()?;
        let [p50, p99] = [50, 99].map(|percent| delays[delays.len() * percent / 100]);
        println!("{name}, a commit each {interval} ms: p50 {p50:.1?}, p99 {p99:.1?}");
    }
    Ok(())
}
