//! The queries. Each takes streams and gives a stream, and knows nothing of sources and sinks.

use penstock::prelude::*;
use penstock::shape::{FinalRows, JoinedRows, RunningTotals};

use super::events::{Auction, Bid, Event, Person};
use super::sales::Sales;

/// Rows with a watermark, and no state behind them.
pub(crate) type Live<Row> = Dataset<Row, Stream<Watermarked>>;

/// Rows that append mode writes. `weaken()` gives this type to any such result.
type Final<Row> = Dataset<Row, Stream<Watermarked, Bounded, FinalRows>>;

pub(crate) fn people(events: &Live<Event>) -> Live<Person> {
    stream_query! { from e in events.clone(); where let Event::Person(person) = e; select person; }
}

pub(crate) fn auctions(events: &Live<Event>) -> Live<Auction> {
    stream_query! { from e in events.clone(); where let Event::Auction(auction) = e; select auction; }
}

pub(crate) fn bids(events: &Live<Event>) -> Live<Bid> {
    stream_query! { from e in events.clone(); where let Event::Bid(bid) = e; select bid; }
}

/// Currency conversion: every bid, in euros.
pub(crate) fn q1(bids: Live<Bid>) -> Live<Bid> {
    stream_query! { from b in bids; select Bid { price: b.price * 908 / 1000, ..b }; }
}

/// Selection: the bids on certain auctions.
pub(crate) fn q2(bids: Live<Bid>) -> Live<impl Record> {
    stream_query! { from b in bids; where b.auction % 123 == 0; select { b.auction, b.price }; }
}

/// Local item suggestion: who sells in category 10 in three states?
///
/// A person may sell at any later time, so the join keeps its rows for ever and has no watermark.
pub(crate) fn q3(
    people: Live<Person>,
    auctions: Live<Auction>,
) -> Dataset<impl Record, Stream<Timed, Unbounded, JoinedRows>> {
    stream_query! {
        from p in people;
        where ["OR", "ID", "CA"].contains(&p.state.as_str());
        join a in auctions.filter(|a| a.category == 10) on p.id == a.seller;
        select { p.name, p.city, p.state, auction: a.id };
    }
}

/// The average winning price in each category.
pub(crate) fn q4(
    sales: Sales,
) -> Dataset<impl Record, Stream<Watermarked, Unbounded, RunningTotals>> {
    stream_query! { from s in sales; group by s.category; aggregate average = avg(s.price); }
}

/// Hot items: every two seconds, the auctions with the most bids in the last ten.
pub(crate) fn q5(bids: Live<Bid>) -> Final<impl Record> {
    stream_query! {
        from b in bids;
        window sliding(10s, every 2s);
        group by b.auction;
        aggregate bids = count();
        top 1 by bids desc with ties;
        select { window.start, auction, bids };
    }
    .weaken()
}

/// After each sale, the average price of its seller's last ten.
///
/// A frame of rows has no end in time, so a seller's last prices are kept for ever.
pub(crate) fn q6(sales: Sales) -> Dataset<impl Record, Stream<Watermarked, Unbounded>> {
    stream_query! {
        from s in sales;
        window preceding(9 rows);
        group by s.seller;
        over average = avg(s.price);
        select { seller, s.auction, average };
    }
}

/// The highest bids of each ten seconds.
pub(crate) fn q7(bids: Live<Bid>) -> Final<Bid> {
    stream_query! { from b in bids; window tumbling(10s); top 1 by b.price desc with ties; select b; }
        .weaken()
}

/// New users: those who open an auction in the ten seconds in which they register.
pub(crate) fn q8(people: Live<Person>, auctions: Live<Auction>) -> Final<impl Record> {
    stream_query! {
        from p in people;
        window tumbling(10s);
        semi join a in auctions on p.id == a.seller within window;
        select { p.id, p.name, window.start };
    }
    .weaken()
}

/// User sessions: how many bids each bidder makes before a pause of more than ten seconds.
pub(crate) fn q11(bids: Live<Bid>) -> Final<impl Record> {
    stream_query! {
        from b in bids;
        window session(10s);
        group by b.bidder;
        aggregate bids = count();
        select { bidder, bids, window.start, window.end };
    }
    .weaken()
}
