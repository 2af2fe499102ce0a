//! The sales that q4 and q6 are about. Each auction closes at its own time, so they need timers.

use penstock::prelude::*;

use super::events::{Auction, Bid, Event};
use super::queries::Live;

/// An auction that closed with a winning bid. Its event time is the auction's expiry.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Sale {
    pub auction: u64,
    pub seller: u64,
    pub category: u64,
    pub price: u64,
}

pub(crate) type Sales = Dataset<Sale, Stream<Watermarked, Bounded>>;

pub(crate) fn of(events: &Live<Event>) -> Sales {
    stream_query! {
        from e in events.clone();
        where let Event::Auction(Auction { id, .. }) | Event::Bid(Bid { auction: id, .. }) = e;
        group by id;
        process sale = Close in time order;
        keep e;
    }
}

/// Sells to the highest bid that was made while the auction was open and meets its reserve.
struct Close;

impl Process for Close {
    type Key = u64;
    type In = Event;
    /// The auction while it is open, and its highest bid.
    type State = (Option<Auction>, Option<u64>);
    type Out = Sale;
    type Timers = EventTimers;

    fn on_row(&self, event: Event, cx: &mut Context<Self>) -> Result<(), BoxError> {
        match (event, cx.state()) {
            (Event::Auction(auction), (open, _)) => {
                let expires = open.insert(auction).expires;
                cx.set_timer(expires);
            }
            (Event::Bid(bid), (_, highest)) => *highest = Some(bid.price).max(*highest),
            (Event::Person(_), _) => {}
        }
        Ok(())
    }

    /// A bid can have its auction's time, so only now is it known to be for none that is open.
    fn after_rows(&self, cx: &mut Context<Self>) -> Result<(), BoxError> {
        if cx.state().0.is_none() {
            cx.clear();
        }
        Ok(())
    }

    fn on_timer(&self, _: Timer, cx: &mut Context<Self>) -> Result<(), BoxError> {
        if let (Some(Auction { id, seller, category, reserve, .. }), Some(price)) = *cx.state()
            && price >= reserve
        {
            cx.emit(Sale { auction: id, seller, category, price });
        }
        cx.clear();
        Ok(())
    }
}
