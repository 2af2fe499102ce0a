//! Makes the events: a hundred a second, with one person and three auctions to every 46 bids.

use std::collections::HashSet;
use std::time::Duration;

use fastrand::Rng;
use penstock::prelude::*;

use super::events::{Auction, Bid, Event, Person};

/// Every event arrives less than this long after its time.
pub(crate) const DISORDER: Duration = Duration::from_secs(2);

const PLACES: [(&str, &str); 6] = [
    ("Portland", "OR"),
    ("Boise", "ID"),
    ("Los Angeles", "CA"),
    ("Phoenix", "AZ"),
    ("Seattle", "WA"),
    ("Cheyenne", "WY"),
];

/// One of the last `last` of the ids from 1 to `newest`.
fn recent(random: &mut Rng, newest: u64, last: u64) -> u64 {
    newest - random.u64(..last.min(newest))
}

/// The same events for the same seed, in order of arrival.
pub(crate) fn events(count: u64, seed: u64) -> Vec<Event> {
    let random = &mut Rng::with_seed(seed);
    let (mut people, mut auctions, mut arrivals) = (0, 0, Vec::new());
    let mut expiries = HashSet::new();
    for number in 0..count {
        let at = Timestamp::from_secs(1_704_067_200) + millis(10 * number);
        let event = match number % 50 {
            0 => {
                people += 1;
                let (city, state) = PLACES[random.usize(..PLACES.len())];
                let name = format!("person-{people}");
                Event::Person(Person {
                    id: people,
                    name,
                    city: city.into(),
                    state: state.into(),
                    at,
                })
            }
            1..=3 => {
                auctions += 1;
                // No two end at once, so that "a seller's last ten sales" has one answer.
                let mut expires = at + millis(10 * random.u64(10..=1_000));
                while !expiries.insert(expires) {
                    expires += millis(10);
                }
                Event::Auction(Auction {
                    id: auctions,
                    // Half of the auctions are by a few busy sellers.
                    seller: if random.bool() {
                        people.div_ceil(20)
                    } else {
                        recent(random, people, 10)
                    },
                    category: random.u64(10..15),
                    reserve: 100 * random.u64(1..=500),
                    at,
                    expires,
                })
            }
            _ => Event::Bid(Bid {
                auction: recent(random, auctions, 40),
                // Most bids are by newcomers, and the rest by anyone, so that sessions end.
                bidder: if random.u8(..10) == 0 {
                    random.u64(1..=people)
                } else {
                    recent(random, people, 10)
                },
                price: 100 * random.u64(1..=500),
                at,
            }),
        };
        arrivals.push((at + DISORDER * random.u32(..200) / 200, event));
    }
    arrivals.sort_by_key(|(arrival, _)| *arrival);
    arrivals.into_iter().map(|(_, event)| event).collect()
}
