//! Kafka to Kafka through dedup and a window, across 50 SIGKILLs and the death of each broker.

use std::path::PathBuf;

use penstock::connectors::kafka::Message;
use penstock::prelude::*;

use super::kills::{self, BrokerKills, Run, Victim};
use super::rig::*;
use super::sales::*;

const KILLS: i64 = 50;

#[derive(Serialize, Deserialize)]
struct Job {
    input: String,
    output: String,
    checkpoint: PathBuf,
    real_time: bool,
}

fn run(job: Job) {
    let session = session();
    let source = kafka().subscribe([job.input]).max_offsets_per_trigger(200);
    let sales = session.read_stream().source(source).load::<Message<String, Sale>>().unwrap();
    let totals = stream_query! {
        from message in sales;
        where let Some(sale) = message.value;
        watermark sale.at delay 5s;
        distinct by sale.id within 2min;
        window tumbling(2s);
        group by shop = sale.shop;
        aggregate sales = count(), cents = sum(sale.cents);
        select (window.start.as_secs(), shop, sales, cents);
    };
    let sink = kafka().sink(job.output).key(|total: &Total| total.1.clone());
    let writer = totals.write_stream().sink(sink).checkpoint_location(job.checkpoint);
    let query = match job.real_time {
        true => writer.trigger(Trigger::real_time(millis(10))).start(),
        false => writer.start(),
    };
    kills::serve(&query.unwrap());
}

fn survives(test: &str, real_time: bool) {
    if let Some(job) = kills::job() {
        return run(job);
    }
    let (input, output) = (Topic::new("sales", PARTITIONS as i32), Topic::new("totals", 2));
    let folder = tempfile::tempdir().unwrap();
    let (checkpoint, names) = (folder.path().to_owned(), (input.name.clone(), output.name.clone()));
    let job = Job { input: names.0, output: names.1, checkpoint, real_time };
    let mut victim = Victim::new(&format!("kafka::exactly_once::{test}"), &job);
    let mut brokers = BrokerKills::default();
    for round in 0..KILLS {
        add_round(&input, round);
        if round % 16 == 7 {
            // The broker dies during a transaction, and the same run must finish that.
            let (written, spawn) = (output.committed().len(), || victim.spawn());
            output.on_write(spawn, |run| {
                brokers.kill_next(|| eventually("a commit", || output.committed().len() > written));
                run.kill();
            });
        } else if round % 5 == 4 {
            // A transaction is open too briefly for a random kill to be likely to meet one.
            output.on_write(|| victim.spawn(), Run::kill);
        } else {
            victim.run_and_kill();
        }
    }
    let before_the_last_run = output.committed().len();
    victim.spawn().drain();
    drop(brokers);

    let (mut totals, expected) = (output.values_by_java::<Total>(), totals_of(KILLS));
    totals.sort();
    let wrong = totals.iter().zip(&expected).find(|(found, expected)| found != expected);
    assert_eq!((totals.len(), wrong), (expected.len(), None));
    assert!(before_the_last_run > totals.len() / 4, "the killed runs did little of the work");
    println!("{} records were aborted", output.written().len() - totals.len());
}

#[test]
fn in_batches() {
    survives("in_batches", false);
}

#[test]
fn in_real_time() {
    survives("in_real_time", true);
}
