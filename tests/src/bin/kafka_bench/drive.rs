//! Sends the input and checks the output.
//!
//! Each pass is one transaction, so all of it becomes readable at once. It prints `sent`, commits
//! when it has read a line, and prints `checked` once the output has just the pass's rows.

use std::collections::HashMap;

use penstock::prelude::*;
use rdkafka::Message;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use crate::bids::{Bid, Count, Job, PARTITIONS, PATIENCE, WINDOW_MILLIS, flush, send};

const START_MILLIS: i64 = 1_700_000_000_000;
const DAY_MILLIS: i64 = 86_400_000;

/// How often each row is still to come. A count's number is part of its row.
type Expected = HashMap<[i64; 3], u32>;

/// 10,000 bids a second, on about 2,000 auctions at a time. An auction's bids are in one partition.
fn send_pass(
    job: &Job,
    producer: &BaseProducer,
    pass: i64,
    records: i64,
) -> Result<Expected, BoxError> {
    let (mut rng, start) =
        (fastrand::Rng::with_seed(pass as u64), START_MILLIS + pass * DAY_MILLIS);
    let (mut expected, mut counts) = (Expected::new(), HashMap::<_, i64>::new());
    let mut put = |auction: i64, partition: i32, date_time: i64, rng: &mut fastrand::Rng| {
        let url = format!("https://www.example.com/auctions/{auction}/bids?ref={}", rng.u32(..));
        let (bidder, price) = (rng.i64(..40_000), rng.i64(1..1_000_000));
        let bid = Bid { auction, bidder, price, channel: "web".into(), url: url.into(), date_time };
        if auction >= 0 {
            *counts.entry((auction, date_time - date_time % WINDOW_MILLIS)).or_default() += 1;
        }
        if job.is_filter && auction % 10 == 0 {
            *expected.entry([auction, date_time, price]).or_default() += 1;
        }
        let (key, value) = (auction.to_string(), serde_json::to_vec(&bid)?);
        let record = BaseRecord::to(&job.input).partition(partition).key(key.as_bytes());
        Ok::<_, BoxError>(send(producer, record.payload(&value))?)
    };
    for n in 0..records {
        let auction = n / 500 + rng.i64(0..2000);
        put(auction, (auction / 10 % i64::from(PARTITIONS)) as i32, start + n / 10, &mut rng)?;
    }
    // A last, late bid in each partition closes the windows.
    for partition in 0..PARTITIONS {
        put(-1, partition, start + DAY_MILLIS / 2, &mut rng)?;
    }
    if !job.is_filter {
        expected
            .extend(counts.into_iter().map(|((auction, start), bids)| ([auction, start, bids], 1)));
    }
    Ok(expected)
}

pub(crate) fn run(job: &Job, records: i64) -> Result<(), BoxError> {
    let (producer, output) = (job.transactional_producer(&job.input)?, job.consumer(&job.output)?);
    for pass in 0..2 {
        producer.begin_transaction()?;
        let mut expected = send_pass(job, &producer, pass, records)?;
        flush(&producer);
        println!("sent");
        std::io::stdin().read_line(&mut String::new())?;
        producer.commit_transaction(PATIENCE)?;
        while !expected.is_empty() {
            let record = output.poll(PATIENCE).ok_or("rows are missing")??;
            let value = record.payload().unwrap_or_default();
            let row = if job.is_filter {
                serde_json::from_slice(value).map(|it: Bid| [it.auction, it.date_time, it.price])?
            } else {
                serde_json::from_slice(value)
                    .map(|it: Count| [it.auction, it.window_start, it.bids])?
            };
            match expected.remove(&row) {
                Some(left @ 2..) => drop(expected.insert(row, left - 1)),
                None if row[0] >= 0 => {
                    return Err(format!("the row {row:?} is wrong or repeated").into());
                }
                _ => {}
            }
        }
        println!("checked");
    }
    Ok(())
}
