//! The Rust parts of `tests/peers/through_kafka.py`, which has the method.
//!
//! `kafka_bench ROLE WORKLOAD SERVERS INPUT OUTPUT ARGUMENT`. The workload is `filter` or `window`.
//!
//! | Role | Its argument | Does |
//! | --- | --- | --- |
//! | `ours`, `loop` | A folder for a checkpoint | Runs the workload until it is killed |
//! | `drive` | The records of a pass | Sends two passes of input, and checks the output of each |
//! | `latency` | A folder for checkpoints | Prints the delays from produce to consume |

mod bids;
mod drive;
mod latency;
mod plain_loop;

use penstock::connectors::kafka::{Kafka, Message, Raw};
use penstock::prelude::*;

use bids::{Bid, Count, Job};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn ours(job: &Job, checkpoint: &str) -> Result<(), BoxError> {
    let (session, kafka) = (Session::builder().workers(2).build()?, Kafka::new(&job.servers));
    let messages = session.read_stream().source(kafka.subscribe([&job.input]).key(Raw));
    let messages = messages.load::<Message<Vec<u8>, Bid>>()?;
    let query = if job.is_filter {
        stream_query! {
            from message in messages;
            where let Some(bid) = message.value;
            where bid.auction % 10 == 0;
            select bid;
            into kafka.sink(&job.output);
            checkpoint checkpoint;
        }
        .start()
    } else {
        stream_query! {
            from message in messages;
            where let Some(bid) = message.value;
            watermark Timestamp::from_millis(bid.date_time) delay 4s;
            window tumbling(10s);
            group by auction = bid.auction;
            aggregate bids = count();
            select Count { auction, window_start: window.start.as_millis(), bids };
            into kafka.sink(&job.output);
            checkpoint checkpoint;
        }
        .start()
    };
    Ok(query?.await_termination()?)
}

fn main() -> Result<(), BoxError> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [role, workload, servers, input, output, argument] =
        arguments.try_into().map_err(|_| "usage: ROLE WORKLOAD SERVERS INPUT OUTPUT ARGUMENT")?;
    let job = Job { is_filter: workload == "filter", servers, input, output };
    match &*role {
        "ours" => ours(&job, &argument),
        "loop" => plain_loop::run(&job),
        "drive" => drive::run(&job, argument.parse()?),
        "latency" => latency::run(&job, &argument),
        _ => Err(format!("there is no role `{role}`").into()),
    }
}
