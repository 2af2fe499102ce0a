//! Reads each committed record of the subscribed partitions once, in offset order.
//!
//! No consumer group is joined. The planner's offsets go into the checkpoint, and a run assigns
//! itself the partitions from there.
//!
//! | File | Holds |
//! | --- | --- |
//! | `typed` | [`KafkaSource`], and how it makes a `Message` of a record |
//! | `debezium` | [`Debezium`], which makes an edit of a table of one |
//! | `raw` | [`RawSource`]: a source apart from its row type. It makes the planner and the readers |
//! | `subscription` | What the user has asked to read |
//! | `planner` | The run's offsets, and the splits of what lies beyond them |
//! | `read_state` | What the checkpoint keeps: offsets, topic ids and leader epochs |
//! | `limits`, `truncation` | Where a run starts and a table ends, and whether that skips anything |
//! | `group` | Reports the offsets to a consumer group |
//! | `reader`, `taken`, `record` | Reads one split, and makes a row of each record |
//! | `follower_reader` | The same, in a process of a cluster that has no planner |
//! | `fetch_state` | What a run's planner and readers share: a fetcher, and its partitions' queues |
//! | `partition_queue` | One partition's fetched records, which its splits take in turn |
//! | `fetcher` | The consumer that fills the queues |
//! | `metadata`, `metadata_poller` | Which partitions there are, and where they start and end |
//! | `offsets` | Partitions, ranges of offsets, and the checks for lost records |
//!
//! There are two ways of reading:
//!
//! - **Micro-batches.** For each batch the planner asks where the partitions end, and makes splits
//!   that have an end. Its offsets move as it plans. That is safe because they are saved only with
//!   that batch's commit, and a batch that fails ends the run.
//! - **Continuous.** Each partition has one *endless* split, whose reader stays open. At the end of
//!   an epoch each reader reports its position, and the planner's offsets move to there.

mod debezium;
mod fetch_state;
mod fetcher;
mod follower_reader;
mod group;
mod limits;
mod metadata;
mod metadata_poller;
mod offsets;
mod partition_queue;
mod planner;
mod raw;
mod read_state;
mod reader;
mod record;
mod subscription;
mod taken;
mod truncation;
mod typed;

pub use debezium::Debezium;
pub(super) use offsets::{ByTopic, Partition, by_partition};
pub(super) use raw::RawSource;
pub(super) use record::{RawRecord, ToRow};
pub use subscription::Start;
pub(super) use subscription::{Subscription, Topics};
pub use typed::KafkaSource;
