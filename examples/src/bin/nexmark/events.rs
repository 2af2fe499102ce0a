//! What happens on the auction site. Prices are in cents.

use penstock::prelude::*;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Person {
    pub id: u64,
    pub name: String,
    pub city: String,
    pub state: String,
    pub at: Timestamp,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Auction {
    pub id: u64,
    pub seller: u64,
    pub category: u64,
    /// The least bid that can win.
    pub reserve: u64,
    pub at: Timestamp,
    pub expires: Timestamp,
}

#[derive(Clone, Serialize, Deserialize, Record)]
pub(crate) struct Bid {
    pub auction: u64,
    pub bidder: u64,
    pub price: u64,
    pub at: Timestamp,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Event {
    Person(Person),
    Auction(Auction),
    Bid(Bid),
}

impl Event {
    pub(crate) fn at(&self) -> Timestamp {
        match self {
            Self::Person(person) => person.at,
            Self::Auction(auction) => auction.at,
            Self::Bid(bid) => bid.at,
        }
    }
}
