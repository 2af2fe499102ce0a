//! The sales that q4 and q6 are about. Each auction closes at its own time, so they need timers.

use std::collections::{BTreeMap, VecDeque};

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
        process sale = Close;
        keep e;
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Bidding {
    /// `None` if its bids have overtaken it, or if it has closed.
    auction: Option<Auction>,
    bids: Vec<Bid>,
}

/// Sells to the highest bid that was made while the auction was open and meets its reserve.
struct Close;

impl Process for Close {
    type Key = u64;
    type In = Event;
    type State = Bidding;
    type Out = Sale;
    type Timers = EventTimers;

    fn on_row(&self, event: Event, cx: &mut Context<Self>) -> Result<(), BoxError> {
        match event {
            Event::Auction(auction) => {
                cx.cancel_timers();
                cx.set_timer(auction.expires);
                cx.state().auction = Some(auction);
            }
            Event::Bid(bid) => {
                // An auction opens before its bids. So if it has not come by the time that the
                // watermark passes one of them, it has closed.
                if cx.state().auction.is_none() {
                    cx.set_timer(bid.at);
                }
                cx.state().bids.push(bid);
            }
            Event::Person(_) => {}
        }
        Ok(())
    }

    fn on_timer(&self, _: Timer, cx: &mut Context<Self>) -> Result<(), BoxError> {
        let Bidding { auction, bids } = std::mem::take(cx.state());
        cx.clear();
        if let Some(Auction { id, seller, category, reserve, expires, .. }) = auction {
            let valid = bids.iter().filter(|bid| bid.at <= expires && bid.price >= reserve);
            if let Some(price) = valid.map(|bid| bid.price).max() {
                cx.emit(Sale { auction: id, seller, category, price });
            }
        }
        Ok(())
    }
}

#[derive(Clone, Serialize, Deserialize, Record)]
pub(crate) struct SellerAverage {
    seller: u64,
    auction: u64,
    average: f64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct History {
    /// The price of each sale that the watermark has not passed, by time and auction.
    waiting: BTreeMap<(Timestamp, u64), u64>,
    last_ten: VecDeque<u64>,
}

/// Averages a seller's last ten prices. Rows do not come in order of time, but timers fire in it,
/// so each sale waits for a timer. A seller's history is kept for ever.
pub(crate) struct LastTen;

impl Process for LastTen {
    type Key = u64;
    type In = Sale;
    type State = History;
    type Out = SellerAverage;
    type Timers = EventTimers;

    fn on_row(&self, sale: Sale, cx: &mut Context<Self>) -> Result<(), BoxError> {
        let at = cx.event_time();
        cx.state().waiting.insert((at, sale.auction), sale.price);
        cx.set_timer(at);
        Ok(())
    }

    fn on_timer(&self, timer: Timer, cx: &mut Context<Self>) -> Result<(), BoxError> {
        let due = ..=(timer.time, u64::MAX);
        let due: Vec<_> = cx.state().waiting.extract_if(due, |_, _| true).collect();
        for ((_, auction), price) in due {
            let prices = &mut cx.state().last_ten;
            prices.push_front(price);
            prices.truncate(10);
            let average = prices.iter().sum::<u64>() as f64 / prices.len() as f64;
            cx.emit(SellerAverage { seller: *cx.key(), auction, average });
        }
        Ok(())
    }
}
