//! The joins with no limit in time. They keep both sides for ever.

use penstock::prelude::*;

use super::site::{Site, Started};

/// Local item suggestion: who sells in category 10 in three states?
pub(crate) fn q3(site: &Site) -> Started {
    let auctions = stream_query! {
        from a in site.auctions()?;
        where a.category == 10;
        select { a.id, a.seller };
    };
    site.append(stream_query! {
        from p in site.people()?;
        where ["OR", "ID", "CA"].contains(&p.state.as_str());
        join a in auctions on p.id == a.seller;
        select { p.name, p.city, p.state, a.id };
    })
}

/// The bids in category 10, each with its auction.
pub(crate) fn q20(site: &Site) -> Started {
    site.append(stream_query! {
        from b in site.bids()?;
        join a in site.auctions()?.filter(|a| a.category == 10) on b.auction == a.id;
        select {
            b.auction, b.bidder, b.price, b.channel, b.url, bid_time: b.date_time, bid_extra: b.extra,
            a.item_name, a.description, a.initial_bid, a.reserve, a.date_time, a.expires, a.seller,
            a.category, a.extra,
        };
    })
}

/// Each bid with its bidder, and with each auction that the bidder has opened.
pub(crate) fn q23(site: &Site) -> Started {
    site.append(stream_query! {
        from p in site.people()?;
        join a in site.auctions()? on p.id == a.seller;
        join b in site.bids()? on p.id == b.bidder;
        select {
            b.bidder, b.price, b.channel, b.url, bid_extra: b.extra,
            p.id, p.name, p.email_address, p.credit_card, p.city, p.state, person_extra: p.extra,
            a.item_name, a.description, a.initial_bid, a.reserve, a.date_time, a.expires, a.seller,
            a.category, a.extra,
        };
    })
}
