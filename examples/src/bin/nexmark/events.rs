//! What happens on the auction site. Prices are in cents, and `extra` pads a row to its nominal size.

use penstock::prelude::*;

#[derive(Clone, Serialize, Deserialize, Record)]
pub(crate) struct Person {
    pub id: i64,
    pub name: String,
    pub email_address: String,
    pub credit_card: String,
    pub city: String,
    pub state: String,
    pub date_time: Timestamp,
    pub extra: String,
}

#[derive(Clone, Serialize, Deserialize, Record)]
pub(crate) struct Auction {
    pub id: i64,
    pub item_name: String,
    pub description: String,
    pub initial_bid: i64,
    pub reserve: i64,
    pub date_time: Timestamp,
    pub expires: Timestamp,
    pub seller: i64,
    pub category: i64,
    pub extra: String,
}

#[derive(Clone, Serialize, Deserialize, Record)]
pub(crate) struct Bid {
    pub auction: i64,
    pub bidder: i64,
    pub price: i64,
    pub channel: String,
    pub url: String,
    pub date_time: Timestamp,
    pub extra: String,
}

/// A row of the table that q13 joins.
#[derive(Clone, Serialize, Deserialize, Record)]
pub(crate) struct Label {
    pub key: i64,
    pub label: String,
}
