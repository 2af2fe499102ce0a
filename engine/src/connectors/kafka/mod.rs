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

mod client;
mod cluster;
mod cursor;
mod decode;
mod feed;
mod format;
mod message;
mod offsets;
mod outage;
mod outpost;
mod patience;
mod planner;
mod producer;
mod reader;
mod rows;
mod scout;
mod sink;
mod source;
mod subscription;
mod survey;
mod transaction;

pub use cluster::Kafka;
pub use decode::{Decode, Json, Raw, Utf8};
pub(super) use format::Format;
pub use message::{Header, Message, Outgoing};
use penstock_core::error::refused;
pub use sink::KafkaSink;
pub use source::{KafkaSource, Start};
