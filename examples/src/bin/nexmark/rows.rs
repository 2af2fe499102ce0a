//! The queries that look at one bid at a time.

use penstock::prelude::*;
use rust_decimal::Decimal;

use super::calendar::{day_of, hour_of, minute_of};
use super::generator::HOT_CHANNELS;
use super::site::{Site, Started};

fn in_euros(price: i64) -> Decimal {
    Decimal::new(price * 908, 3)
}

/// Pass through.
pub(crate) fn q0(site: &Site) -> Started {
    site.append(stream_query! {
        from b in site.bids()?;
        select { b.auction, b.bidder, b.price, b.date_time, b.extra };
    })
}

/// Currency conversion.
pub(crate) fn q1(site: &Site) -> Started {
    site.append(stream_query! {
        from b in site.bids()?;
        select { b.auction, b.bidder, price: in_euros(b.price), b.date_time, b.extra };
    })
}

/// Selection: the bids on certain auctions.
pub(crate) fn q2(site: &Site) -> Started {
    site.append(stream_query! {
        from b in site.bids()?;
        where b.auction % 123 == 0;
        select { b.auction, b.price };
    })
}

/// A log of the bids, as CSV files by day and minute.
pub(crate) fn q10(site: &Site) -> Started {
    stream_query! {
        from b in site.bids()?;
        let (dt, hm) = (day_of(b.date_time), minute_of(b.date_time));
        select { b.auction, b.bidder, b.price, b.date_time, b.extra, dt, hm };
        into Files::csv(&site.output).header(false).partition_by(["dt", "hm"]);
        checkpoint &site.checkpoint;
    }
    .start()
}

/// Each bid with its label from a table.
pub(crate) fn q13(site: &Site) -> Started {
    site.append(stream_query! {
        from b in site.bids()?;
        join l in site.labels()? on b.auction % 10_000 == l.key;
        select { b.auction, b.bidder, b.price, b.date_time, l.label };
    })
}

/// Calculation: the bids in a band of prices, with their time of day.
pub(crate) fn q14(site: &Site) -> Started {
    site.append(stream_query! {
        from b in site.bids()?;
        let price = in_euros(b.price);
        where price > 1_000_000.into() && price < 50_000_000.into();
        let time_of_day = match hour_of(b.date_time) {
            8..=18 => "day",
            7 | 19 => "other",
            _ => "night",
        };
        let letters_c = b.extra.matches('c').count();
        select {
            b.auction, b.bidder, price, time_of_day: time_of_day.to_owned(), b.date_time, b.extra,
            letters_c,
        };
    })
}

/// The number of a hot channel, or else the id in the URL.
fn channel_id(channel: &str, url: &str) -> Option<String> {
    let hot = HOT_CHANNELS.iter().position(|name| name.eq_ignore_ascii_case(channel));
    let in_url = || url.split('&').find_map(|part| part.strip_prefix("channel_id="));
    hot.map(|number| number.to_string()).or_else(|| in_url().map(str::to_owned))
}

/// The bids whose channel has an id.
pub(crate) fn q21(site: &Site) -> Started {
    site.append(stream_query! {
        from b in site.bids()?;
        where let Some(channel_id) = channel_id(&b.channel, &b.url);
        select { b.auction, b.bidder, b.price, b.channel, channel_id };
    })
}

fn first_folders(url: &str) -> [Option<String>; 3] {
    let mut folders = url.split('/').skip(3);
    [(); 3].map(|()| folders.next().map(str::to_owned))
}

/// The first three folders of each bid's URL.
pub(crate) fn q22(site: &Site) -> Started {
    site.append(stream_query! {
        from b in site.bids()?;
        let [dir1, dir2, dir3] = first_folders(&b.url);
        select { b.auction, b.bidder, b.price, b.channel, dir1, dir2, dir3 };
    })
}
