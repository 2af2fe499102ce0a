//! The queries of the best or latest bids so far, which a later bid can replace.

use penstock::prelude::*;

use super::site::{Site, Started};

/// In each category, the mean of its auctions' best bids.
pub(crate) fn q4(site: &Site) -> Started {
    stream_query! {
        from b in site.bids()?;
        join a in site.auctions()? on b.auction == a.id;
        where (a.date_time..=a.expires).contains(&b.date_time);
        group by a.id, a.category;
        aggregate best = max(b.price);
        group by category;
        aggregate total = sum(best), auctions = count();
        select { category, mean: total / auctions };
        into site.files(); mode Changes; checkpoint &site.checkpoint;
    }
    .start()
}

/// For each seller, the mean of the latest eleven best bids.
pub(crate) fn q6(site: &Site) -> Started {
    stream_query! {
        from b in site.bids()?;
        join a in site.auctions()? on b.auction == a.id;
        where (a.date_time..=a.expires).contains(&b.date_time);
        top 1 by b.price desc, b.date_time per a.id;
        top 11 by b.date_time desc per a.seller;
        group by a.seller;
        aggregate total = sum(b.price), auctions = count();
        select { seller, mean: total / auctions };
        into site.files(); mode Changes; checkpoint &site.checkpoint;
    }
    .start()
}

/// Each auction with its best bid. Of equal bids, the earliest wins.
pub(crate) fn q9(site: &Site) -> Started {
    stream_query! {
        from b in site.bids()?;
        join a in site.auctions()? on b.auction == a.id;
        where (a.date_time..=a.expires).contains(&b.date_time);
        top 1 by b.price desc, b.date_time per a.id;
        select {
            a.id, a.item_name, a.description, a.initial_bid, a.reserve, a.date_time, a.expires,
            a.seller, a.category, a.extra,
            b.bidder, b.price, bid_time: b.date_time, bid_extra: b.extra,
        };
        into site.files(); mode Changes; checkpoint &site.checkpoint;
    }
    .start()
}

/// Each bidder's latest bid on each auction.
pub(crate) fn q18(site: &Site) -> Started {
    stream_query! {
        from b in site.bids()?;
        latest by b.bidder, b.auction order by b.date_time;
        select b;
        into site.files(); mode Changes; checkpoint &site.checkpoint;
    }
    .start()
}

/// The ten best bids of each auction.
pub(crate) fn q19(site: &Site) -> Started {
    stream_query! {
        from b in site.bids()?;
        top 10 by b.price desc, b.date_time per b.auction as place;
        select { b.auction, b.bidder, b.price, b.channel, b.url, b.date_time, b.extra, place };
        into site.files(); mode Changes; checkpoint &site.checkpoint;
    }
    .start()
}
