//! The running statistics of each day. They count bids in three bands of price.

use penstock::prelude::*;

use super::calendar::{day_of, minute_of};
use super::site::{Site, Started};

fn band_of(price: i64) -> u8 {
    match price {
        ..10_000 => 1,
        10_000..1_000_000 => 2,
        _ => 3,
    }
}

/// How many bids, bidders and auctions there are.
pub(crate) fn q15(site: &Site) -> Started {
    stream_query! {
        from b in site.bids()?;
        let band = band_of(b.price);
        group by dt = day_of(b.date_time);
        aggregate
            bids = count(),
            bids1 = count() if band == 1,
            bids2 = count() if band == 2,
            bids3 = count() if band == 3,
            bidders = count_distinct(b.bidder),
            bidders1 = count_distinct(b.bidder) if band == 1,
            bidders2 = count_distinct(b.bidder) if band == 2,
            bidders3 = count_distinct(b.bidder) if band == 3,
            auctions = count_distinct(b.auction),
            auctions1 = count_distinct(b.auction) if band == 1,
            auctions2 = count_distinct(b.auction) if band == 2,
            auctions3 = count_distinct(b.auction) if band == 3;
        into site.files(); mode Changes; checkpoint &site.checkpoint;
    }
    .start()
}

/// The same for each channel, with the minute of its latest bid.
pub(crate) fn q16(site: &Site) -> Started {
    stream_query! {
        from b in site.bids()?;
        let band = band_of(b.price);
        group by b.channel, dt = day_of(b.date_time);
        aggregate
            latest = max(b.date_time),
            bids = count(),
            bids1 = count() if band == 1,
            bids2 = count() if band == 2,
            bids3 = count() if band == 3,
            bidders = count_distinct(b.bidder),
            bidders1 = count_distinct(b.bidder) if band == 1,
            bidders2 = count_distinct(b.bidder) if band == 2,
            bidders3 = count_distinct(b.bidder) if band == 3,
            auctions = count_distinct(b.auction),
            auctions1 = count_distinct(b.auction) if band == 1,
            auctions2 = count_distinct(b.auction) if band == 2,
            auctions3 = count_distinct(b.auction) if band == 3;
        select {
            channel, dt, hm: minute_of(latest), bids, bids1, bids2, bids3,
            bidders, bidders1, bidders2, bidders3, auctions, auctions1, auctions2, auctions3,
        };
        into site.files(); mode Changes; checkpoint &site.checkpoint;
    }
    .start()
}

/// The bids and prices of each auction.
pub(crate) fn q17(site: &Site) -> Started {
    stream_query! {
        from b in site.bids()?;
        let band = band_of(b.price);
        group by b.auction, dt = day_of(b.date_time);
        aggregate
            bids = count(),
            bids1 = count() if band == 1,
            bids2 = count() if band == 2,
            bids3 = count() if band == 3,
            lowest = min(b.price),
            highest = max(b.price),
            total = sum(b.price);
        select { auction, dt, bids, bids1, bids2, bids3, lowest, highest, mean: total / bids, total };
        into site.files(); mode Changes; checkpoint &site.checkpoint;
    }
    .start()
}
