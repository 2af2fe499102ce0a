//! The queries over windows, whose results leave when the watermark closes them.

use penstock::prelude::*;

use super::site::{Site, Started};

/// Hot items: every two seconds, the auctions with the most bids in the last ten.
pub(crate) fn q5(site: &Site) -> Started {
    site.append(stream_query! {
        from b in site.bids()?;
        watermark b.date_time delay 4s;
        window sliding(10s, every 2s);
        group by b.auction;
        aggregate bids = count();
        top 1 by bids desc with ties;
        select { auction, bids };
    })
}

/// The highest bids of each ten seconds.
pub(crate) fn q7(site: &Site) -> Started {
    site.append(stream_query! {
        from b in site.bids()?;
        watermark b.date_time delay 4s;
        window tumbling(10s);
        top 1 by b.price desc with ties;
        select { b.auction, b.bidder, b.price, b.date_time, b.extra };
    })
}

/// New users: those who open an auction in the ten seconds in which they register.
pub(crate) fn q8(site: &Site) -> Started {
    let auctions = stream_query! {
        from a in site.auctions()?;
        watermark a.date_time delay 4s;
        select a.seller;
    };
    site.append(stream_query! {
        from p in site.people()?;
        watermark p.date_time delay 4s;
        window tumbling(10s);
        semi join seller in auctions on p.id == seller within window;
        select { p.id, p.name, opens: window.start };
    })
}

/// User sessions: how many bids each bidder makes before a pause of more than ten seconds.
pub(crate) fn q11(site: &Site) -> Started {
    site.append(stream_query! {
        from b in site.bids()?;
        watermark b.date_time delay 4s;
        window session(10s);
        group by b.bidder;
        aggregate bids = count();
        select { bidder, bids, opens: window.start, closes: window.end };
    })
}

/// How many bids each bidder makes in each ten seconds of the clock.
pub(crate) fn q12(site: &Site) -> Started {
    site.append(stream_query! {
        from b in site.bids()?;
        arrival_time;
        window tumbling(10s);
        group by b.bidder;
        aggregate bids = count();
        select { bidder, bids, opens: window.start, closes: window.end };
    })
}
