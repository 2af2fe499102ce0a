//! The workloads as one loop on rdkafka and serde_json, with transactions. Its counts are only in
//! memory, so a crash would lose them.

use std::collections::HashMap;
use std::time::Instant;

use penstock::prelude::*;
use rdkafka::Message;
use rdkafka::consumer::Consumer;
use rdkafka::producer::{BaseRecord, Producer};

use crate::bids::{Bid, Count, Job, PARTITIONS, PATIENCE, WINDOW_MILLIS, flush, send};

pub(crate) fn run(job: &Job) -> Result<(), BoxError> {
    let (input, producer) = (job.consumer(&job.input)?, job.transactional_producer(&job.output)?);
    let put = |value: Vec<u8>| send(&producer, BaseRecord::to(&job.output).payload(&value));
    // Each partition is in order of time, and so has one open window.
    let mut windows = vec![(0, HashMap::<i64, i64>::new()); PARTITIONS as usize];
    loop {
        let Some(first) = input.poll(secs(1)) else { continue };
        producer.begin_transaction()?;
        let (began, rest) = (Instant::now(), std::iter::from_fn(|| input.poll(millis(20))));
        for (count, record) in std::iter::once(first).chain(rest).enumerate() {
            let record = record?;
            let bid: Bid = serde_json::from_slice(record.payload().unwrap_or_default())?;
            if !job.is_filter {
                let (open, counts) = &mut windows[record.partition() as usize];
                let start = bid.date_time - bid.date_time % WINDOW_MILLIS;
                if start > *open {
                    for (auction, bids) in counts.drain() {
                        put(serde_json::to_vec(&Count { auction, window_start: *open, bids })?)?;
                    }
                    *open = start;
                }
                *counts.entry(bid.auction).or_default() += 1;
            } else if bid.auction % 10 == 0 {
                put(serde_json::to_vec(&bid)?)?;
            }
            if count % 1024 == 0 && began.elapsed() > millis(500) {
                break;
            }
        }
        let group = input.group_metadata().ok_or("the consumer has no group")?;
        producer.send_offsets_to_transaction(&input.position()?, &group, PATIENCE)?;
        flush(&producer);
        producer.commit_transaction(PATIENCE)?;
    }
}
