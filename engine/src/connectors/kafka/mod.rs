//! Reads and writes Kafka topics, exactly once. It needs the cargo feature `kafka`.
//!
//! Start from [`Kafka`], which makes a [`KafkaSource`] of [`Message`]s or a [`KafkaSink`].
//!
//! ```no_run
//! use penstock::connectors::kafka::{Kafka, Message};
//! use penstock::prelude::*;
//!
//! #[derive(Clone, Serialize, Deserialize)]
//! struct Order { shop: String, cents: i64 }
//!
//! let (session, kafka) = (Session::new()?, Kafka::new("localhost:9092"));
//! let orders = session.read_stream().source(kafka.subscribe(["orders"]));
//! let orders = orders.load::<Message<String, Order>>()?;
//!
//! let query = stream_query! {
//!     from message in orders;
//!     where let Some(order) = message.value;
//!     where order.cents >= 100_000;
//!     select order;
//!     into kafka.sink("large-orders").key(|order: &Order| order.shop.clone());
//!     checkpoint "checkpoint/";
//! }
//! .start()?;
//! # Ok::<(), penstock::Error>(())
//! ```

// # How it works
//
// | Where | Holds |
// | --- | --- |
// | `builder` | `Kafka`, from which a user makes sources and sinks |
// | `source/` | Reading. Its module comment has the parts and the two ways of reading |
// | `sink/` | Writing, in transactions or at once |
// | `by_name/` | `format("kafka")`: Spark's options and columns, on top of those two |
// | `message` | The row that a source gives, and the record that a sink sends |
// | `settings`, `client` | What a user has set, and the librdkafka clients that are made from it |
// | `topics` | What the brokers say of a topic |
// | `ffi` | The calls of librdkafka that the crate `rdkafka` lacks |
// | `retry`, `outage` | How long to wait for brokers, and how the query's status shows that wait |
//
// Keys and values are decoded and encoded by `crate::format`'s traits, which files use too.
//
// ## The engine's words
//
// A *run* is one start of a query, until it stops or fails. A source's *planner* decides what is
// read next and cuts it into *splits*, and a worker reads each split with a *reader*. An *epoch* is
// the unit that commits: one write to the checkpoint saves the sources' offsets, the state and the
// epoch's output together. Until a sink has *published* that output, it waits in the checkpoint's
// *outbox*. The *brokers* are Kafka's servers; a *cluster* is several Penstock processes. A
// *marker* is the sink's note of the last epoch that it has published; what Kafka writes to a
// partition to end a transaction is called a *control record* here.
//
// ## Threads
//
// | Thread | Does |
// | --- | --- |
// | The query's | Runs the planner, which asks the brokers where the partitions end |
// | Each worker | Runs readers, which take records from queues and then decode them. Checks the sink's rows, or sends them if it is immediate |
// | The engine's commit thread | Has the transactional sink publish each epoch, after its commit |
// | librdkafka's own | Do all network I/O. They fetch ahead into a queue for each partition, and send |
// | `kafka-metadata` | Under a continuous trigger, asks where the partitions end, in the planner's place |
// | `kafka-marker` | Makes one call of a transaction that might never return |
//
// ## The path of one record, from topic to topic
//
// 1. librdkafka fetches it into its partition's queue (`source/fetcher`), usually before it is asked for.
// 2. The planner sees that the partition has grown, and plans a range of offsets (`source/planner`).
// 3. A worker's reader copies it out of the queue (`source/partition_queue`) and decodes it into a
//    `Message` (`source/reader`, `source/typed`). One that does not decode is a bad row.
// 4. The query's steps run, and the worker checks that the resulting row can be encoded. The engine
//    puts the row in the outbox, and commits the epoch with the offset after the record.
// 5. The sink encodes the epoch's rows (`sink/transactional`) and sends them in a Kafka
//    transaction, with a marker that holds the epoch's number (`sink/publisher`).
//
// ## Why that is exactly once
//
// - **Each record counts once.** Offsets are saved only in the checkpoint, in the same commit as
//   the state and output that came from them. After a crash the query goes back to that commit, and
//   what it reads again has left no trace. Only committed records are read. Offsets that were
//   deleted before they were read, or that now stand for other records, fail the query, unless the
//   user has accepted that loss.
// - **No row is lost.** An epoch stays in the outbox until it has been published, and a new run
//   first publishes what is left there.
// - **No row is repeated.** The rows and the marker become visible together or not at all, and the
//   rows that the marker covers are skipped.
// - **An older run can force a retry, but not repeat or lose a row.** All runs share a
//   transactional id, so Kafka aborts the older producer's transaction when a newer one starts. The
//   older run may take the id back, but it has only committed epochs to publish, and each run reads
//   the marker again after taking the id. It fails once it finds a newer run's marker there, or at
//   its next commit to the checkpoint.
//
// That holds for consumers that read with `read_committed`. If the brokers have forgotten a marker
// that a run needs, it asks the user. An immediate sink skips the outbox and the transaction, and
// so is at least once.

mod builder;
mod by_name;
mod client;
mod ffi;
mod message;
mod outage;
mod retry;
mod settings;
mod sink;
mod source;
mod topics;

pub use builder::Kafka;
pub(super) use by_name::Provider as Format;
pub use message::{Header, Message, Outgoing};
pub use sink::KafkaSink;
pub use source::{Debezium, KafkaSource, Start};

pub use crate::format::{Decode, Json, Raw, Utf8};
