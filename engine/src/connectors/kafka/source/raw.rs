//! A source apart from its row type. The typed source and `format("kafka")` both wrap one.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use penstock_core::connector::{Description, Planner, ReadContext, Reader, SourceContext, Split};
use penstock_core::error::Result;

use super::assignment::Assignment;
use super::follower_reader::FollowerReader;
use super::offsets::OffsetRange;
use super::planner::KafkaPlanner;
use super::reader::KafkaReader;
use super::record::ToRow;
use super::subscription::Subscription;

/// It has the methods of a `Source`, and is told in `open` how to make rows.
#[derive(Clone)]
pub(in crate::connectors::kafka) struct RawSource {
    pub subscription: Subscription,
    /// How readers find their planner's [`Assignment`]: a split holds only plain data, so it has the
    /// id. Several queries may run on one source at once. Each planner owns its own assignment.
    assignments: Arc<Mutex<BTreeMap<u64, Weak<Assignment>>>>,
}

impl RawSource {
    pub fn new(subscription: Subscription) -> Self {
        Self { subscription, assignments: Arc::default() }
    }

    pub fn describe(&self) -> Description {
        Description::new("kafka", self.subscription.topics.to_string())
    }

    pub fn planner(&self, cx: &SourceContext) -> Result<Box<dyn Planner>> {
        let planner = KafkaPlanner::start(&self.subscription, cx)?;
        let mut assignments = self.assignments.lock();
        assignments.retain(|_, assignment| assignment.strong_count() > 0);
        assignments.insert(planner.assignment().id, Arc::downgrade(planner.assignment()));
        Ok(Box::new(planner))
    }

    pub fn open<T: 'static>(
        &self,
        split: &Split,
        to_row: impl ToRow<T>,
        cx: &ReadContext<'_>,
    ) -> Result<Box<dyn Reader<T>>> {
        let range: OffsetRange = split.spec()?;
        let assignment = self.assignments.lock().get(&range.assignment).and_then(Weak::upgrade);
        Ok(match assignment {
            Some(assignment) => Box::new(KafkaReader::open(assignment, range, to_row)),
            // The planner is in another process of the cluster.
            None => Box::new(FollowerReader::open(&self.subscription, range, to_row, cx)?),
        })
    }

    /// Names a record in messages. Its `position` is its offset less the split's first.
    pub fn locate(split: &Split, position: u64) -> String {
        split.spec::<OffsetRange>().map_or_else(
            |_| split.partition().to_owned(),
            |range| format!("{}, offset {}", range.partition, range.from + position as i64),
        )
    }
}
