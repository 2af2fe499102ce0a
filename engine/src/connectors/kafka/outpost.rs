//! Reading in a process of a cluster that has no planner. It fetches only the partitions that it is dealt.

use std::sync::Arc;

use parking_lot::Mutex;
use penstock_core::connector::{Offset, Read, ReadContext, Reader, RowBuffer};
use penstock_core::error::Result;

use super::feed::Feed;
use super::offsets::Offsets;
use super::patience::Patience;
use super::planner::Span;
use super::reader::{Convert, KafkaReader};
use super::scout::Scout;
use super::subscription::Subscription;

struct Outpost {
    /// Only endless splits need to know where their partitions end.
    scout: Mutex<Option<Scout>>,
    feed: Arc<Feed>,
}

pub(super) fn open<T: 'static>(
    subscription: &Subscription,
    span: Span,
    convert: impl Convert<T>,
    cx: &ReadContext<'_>,
) -> Result<Box<dyn Reader<T>>> {
    let outpost = cx.shared(|| {
        let feed = Feed::new(subscription, Patience::new(&subscription.kafka, cx.stopping()))?;
        Ok(Outpost { scout: Mutex::new(None), feed: Arc::new(feed) })
    })?;
    // The lock also keeps two workers from starting to fetch one partition.
    let mut scout = outpost.scout.lock();
    let start = Offsets::from([(span.partition.clone(), span.batch_from)]);
    outpost.feed.follow(&start, &start)?;
    if span.until.is_none() && scout.is_none() {
        *scout = Some(Scout::start(outpost.feed.clone(), subscription.discovery_interval)?);
    }
    drop(scout);
    Ok(Box::new(Watched(KafkaReader::open(outpost.feed.clone(), span, convert), outpost)))
}

/// A reader that fails once the scout has given up on the brokers.
struct Watched<R>(R, Arc<Outpost>);

impl<T, R: Reader<T>> Reader<T> for Watched<R> {
    fn read(&mut self, out: &mut RowBuffer<'_, T>) -> Result<Read> {
        self.1.scout.lock().as_ref().map(Scout::take).transpose()?;
        self.0.read(out)
    }

    fn position(&self) -> Result<Offset> {
        self.0.position()
    }
}
