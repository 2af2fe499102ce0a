//! A source apart from its row type. The typed source and `format("kafka")` both wrap one.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use penstock_core::connector::{Description, Planner, ReadContext, Reader, SourceContext, Split};
use penstock_core::error::Result;

use super::fetch_state::FetchState;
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
    /// How readers find their planner's [`FetchState`]: a split holds only plain data, so it has the
    /// id. Several queries may run on one source at once. Each planner owns its own.
    fetch_states: Arc<Mutex<BTreeMap<u64, Weak<FetchState>>>>,
}

impl RawSource {
    pub fn new(subscription: Subscription) -> Self {
        Self { subscription, fetch_states: Arc::default() }
    }

    pub fn describe(&self) -> Description {
        Description::new("kafka", self.subscription.topics.to_string())
    }

    pub fn planner(&self, cx: &SourceContext) -> Result<Box<dyn Planner>> {
        let planner = KafkaPlanner::start(&self.subscription, cx)?;
        let mut fetch_states = self.fetch_states.lock();
        fetch_states.retain(|_, fetch_state| fetch_state.strong_count() > 0);
        fetch_states.insert(planner.fetch_state().id, Arc::downgrade(planner.fetch_state()));
        Ok(Box::new(planner))
    }

    pub fn open<T: 'static>(
        &self,
        split: &Split,
        to_row: impl ToRow<T>,
        cx: &ReadContext<'_>,
    ) -> Result<Box<dyn Reader<T>>> {
        let range: OffsetRange = split.spec()?;
        let fetch_state = self.fetch_states.lock().get(&range.fetch_state).and_then(Weak::upgrade);
        Ok(match fetch_state {
            Some(fetch_state) => Box::new(KafkaReader::open(fetch_state, range, to_row)),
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
