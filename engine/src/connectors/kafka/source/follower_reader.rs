//! Reading in a process of a cluster other than 0, which has no planner.
//!
//! Such a process makes a [`FetchState`] of its own, and adds each partition when it is first given
//! a split of it. The engine gives all of a partition's splits to one process, so its queue is read
//! without holes.

use std::sync::Arc;

use parking_lot::Mutex;
use penstock_core::connector::{Offset, Read, ReadContext, Reader, RowBuffer};
use penstock_core::error::Result;

use super::fetch_state::FetchState;
use super::metadata_poller::MetadataPoller;
use super::offsets::OffsetRange;
use super::reader::KafkaReader;
use super::record::ToRow;
use super::subscription::Subscription;
use crate::connectors::kafka::retry::RetryPolicy;

/// What a source's readers in this process share, until the run ends.
struct Shared {
    /// Started with the first endless split, since only those need to know where partitions end.
    poller: Mutex<Option<MetadataPoller>>,
    fetch_state: Arc<FetchState>,
}

pub(super) struct FollowerReader<R> {
    reader: KafkaReader<R>,
    shared: Arc<Shared>,
}

impl<R> FollowerReader<R> {
    pub fn open(
        subscription: &Subscription,
        range: OffsetRange,
        to_row: R,
        cx: &ReadContext<'_>,
    ) -> Result<Self> {
        let shared = cx.shared(|| {
            let retry_policy = RetryPolicy::new(&subscription.settings, cx.stopping());
            let fetch_state = Arc::new(FetchState::new(subscription, retry_policy)?);
            Ok(Shared { poller: Mutex::new(None), fetch_state })
        })?;
        let fetch_state = shared.fetch_state.clone();
        // The lock also keeps two workers from adding one partition at once.
        let mut poller = shared.poller.lock();
        fetch_state.add_new_partitions([(&range.partition, range.batch_start)])?;
        if range.until.is_none() && poller.is_none() {
            let interval = subscription.discovery_interval;
            *poller = Some(MetadataPoller::start(fetch_state.clone(), interval)?);
        }
        drop(poller);
        Ok(Self { reader: KafkaReader::open(fetch_state, range, to_row), shared })
    }
}

impl<T, R: ToRow<T>> Reader<T> for FollowerReader<R> {
    fn read(&mut self, out: &mut RowBuffer<'_, T>) -> Result<Read> {
        // With no planner here, the readers must fail the query when the poller has given up.
        if let Some(poller) = &*self.shared.poller.lock() {
            poller.take_latest()?;
        }
        self.reader.read(out)
    }

    fn summary(&self) -> Result<Option<Offset>> {
        self.reader.summary()
    }

    fn position(&self) -> Result<Offset> {
        self.reader.position()
    }
}
