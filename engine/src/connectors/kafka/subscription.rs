//! What a source reads, apart from how its records are decoded.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use penstock_core::connector::{Description, Planner, ReadContext, Reader, SourceContext, Split};
use penstock_core::error::Result;

use super::feed::Feed;
use super::offsets::{Gaps, Offsets, Partition};
use super::planner::{KafkaPlanner, Span};
use super::reader::{Convert, KafkaReader};
use super::{Kafka, Start, outpost};

#[derive(Clone, Debug)]
pub(super) enum Topics {
    Named(Vec<String>),
    Matching(String),
}

impl fmt::Display for Topics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(names) => f.write_str(&names.join(", ")),
            Self::Matching(pattern) => write!(f, "topics matching {pattern}"),
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Subscription {
    pub kafka: Kafka,
    pub topics: Topics,
    pub start: Start,
    /// Partitions that start at an offset of their own.
    pub start_offsets: Offsets,
    /// Partitions that start at their end, which Spark's option can say of each.
    pub start_at_end: Vec<Partition>,
    pub max_offsets: Option<u64>,
    pub discovery_interval: Duration,
    pub gaps: Gaps,
    /// The feed of each run that is using this source. A split names its own, and the planner owns it.
    feeds: Arc<Mutex<BTreeMap<u64, Weak<Feed>>>>,
}

impl Subscription {
    pub fn new(kafka: &Kafka, topics: Topics) -> Self {
        Self {
            kafka: kafka.clone(),
            topics,
            start: Start::Earliest,
            start_offsets: Offsets::new(),
            start_at_end: Vec::new(),
            max_offsets: None,
            discovery_interval: Duration::from_secs(5),
            gaps: Gaps::default(),
            feeds: Arc::default(),
        }
    }

    pub fn describe(&self) -> Description {
        Description::new("kafka", self.topics.to_string())
    }

    pub fn planner(&self, cx: &SourceContext) -> Result<Box<dyn Planner>> {
        let planner = KafkaPlanner::start(self, cx)?;
        let mut feeds = self.feeds.lock();
        feeds.retain(|_, feed| feed.strong_count() > 0);
        feeds.insert(planner.feed().id, Arc::downgrade(planner.feed()));
        Ok(Box::new(planner))
    }

    pub fn open<T: 'static>(
        &self,
        split: &Split,
        convert: impl Convert<T>,
        cx: &ReadContext<'_>,
    ) -> Result<Box<dyn Reader<T>>> {
        let span: Span = split.spec()?;
        let feed = self.feeds.lock().get(&span.feed).and_then(Weak::upgrade);
        match feed {
            Some(feed) => Ok(Box::new(KafkaReader::open(feed, span, convert))),
            None => outpost::open(self, span, convert, cx),
        }
    }

    pub fn locate(split: &Split, position: u64) -> String {
        split.spec::<Span>().map_or_else(
            |_| split.partition().to_owned(),
            |span| format!("{}, offset {}", span.partition, span.from + position as i64),
        )
    }
}
