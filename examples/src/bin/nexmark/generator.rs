//! Writes the events by the suite's model: of every 50, one is a person, three are auctions and 46 are
//! bids. Each is a millisecond after the last, so that many windows close and no two bids tie in time.

use std::fs;
use std::io;
use std::path::Path;

use fastrand::Rng;
use serde_json::json;

/// Five minutes before midnight, so that a long run has two days.
const START_MS: i64 = 1_704_153_300_000;
const FIRST_ID: i64 = 1000;
const EVENTS_PER_FILE: i64 = 50_000;

/// An auction lasts up to twice the time of this many events.
const MEAN_AUCTION_MS: i64 = 1666;

pub(crate) const HOT_CHANNELS: [&str; 4] = ["Apple", "Google", "Facebook", "Baidu"];
const STATES: [&str; 6] = ["AZ", "CA", "ID", "OR", "WA", "WY"];
const CITIES: [&str; 10] = [
    "Bend", "Boise", "Cheyenne", "Eugene", "Fresno", "Phoenix", "Portland", "Seattle", "Spokane",
    "Tucson",
];

/// An object with its keys in the order given, and a line break.
macro_rules! json_line {
    ($($key:literal: $value:expr,)*) => {
        format!("{{{}}}\n", [$(format!("{:?}:{}", $key, json!($value))),*].join(","))
    };
}

/// The site as of one event.
struct Generator {
    random: Rng,
    /// The URL of each channel, the hot ones first.
    urls: Vec<String>,
    time: i64,
    /// The newest of each, counted from 0.
    person: i64,
    auction: i64,
}

fn letters(random: &mut Rng, len: usize) -> String {
    (0..len).map(|_| random.lowercase()).collect()
}

fn word(random: &mut Rng, longest: usize) -> String {
    let len = random.usize(3..=longest);
    letters(random, len)
}

impl Generator {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let url = |channel: usize| {
            let path = [(); 3].map(|()| word(&mut random, 5)).join("/");
            let has_id = channel >= HOT_CHANNELS.len() && random.u8(..10) > 0;
            let id = if has_id { format!("&channel_id={}", random.u32(..)) } else { String::new() };
            format!("https://auctions.example/{path}/item.htm?query=1{id}")
        };
        let urls = (0..HOT_CHANNELS.len() + 10_000).map(url).collect();
        Self { random, urls, time: START_MS, person: -1, auction: -1 }
    }

    /// With the chance `hot`, the newest id rounded down to a hundred, plus `offset`. Otherwise one of the
    /// `last` ids or of the next ten, so an event can come before what it refers to.
    fn id(&mut self, newest: i64, hot: f64, offset: i64, last: i64) -> i64 {
        let is_hot = self.random.f64() < hot;
        let other = self.random.i64((newest + 1 - last).max(0)..=newest + 10);
        FIRST_ID + if is_hot { newest / 100 * 100 + offset } else { other }
    }

    fn price(&mut self) -> i64 {
        (100.0 * 10_f64.powf(6.0 * self.random.f64())).round() as i64
    }

    /// Pads `used` bytes to `nominal`, give or take a fifth of the padding.
    fn extra(&mut self, used: usize, nominal: usize) -> String {
        let len = self.random.usize((nominal - used) * 4 / 5..=(nominal - used) * 6 / 5);
        letters(&mut self.random, len)
    }

    fn person(&mut self) -> String {
        self.person += 1;
        let random = &mut self.random;
        let name = format!("{} {}", word(random, 7), word(random, 9));
        let email_address = format!("{}@{}.example", word(random, 7), word(random, 5));
        let credit_card = [(); 4].map(|()| format!("{:04}", random.u16(..10_000))).join(" ");
        let (city, state) =
            (CITIES[random.usize(..CITIES.len())], STATES[random.usize(..STATES.len())]);
        let used =
            8 + name.len() + email_address.len() + credit_card.len() + city.len() + state.len();
        json_line! {
            "id": FIRST_ID + self.person, "name": name, "email_address": email_address,
            "credit_card": credit_card, "city": city, "state": state, "date_time": self.time,
            "extra": self.extra(used, 200),
        }
    }

    fn auction(&mut self) -> String {
        self.auction += 1;
        let (item_name, description) = (word(&mut self.random, 20), word(&mut self.random, 100));
        let (used, initial_bid) = (48 + item_name.len() + description.len(), self.price());
        json_line! {
            "id": FIRST_ID + self.auction, "item_name": item_name, "description": description,
            "initial_bid": initial_bid, "reserve": initial_bid + self.price(), "date_time": self.time,
            "expires": self.time + self.random.i64(1..=2 * MEAN_AUCTION_MS),
            "seller": self.id(self.person, 0.75, 0, 1000), "category": self.random.i64(10..15),
            "extra": self.extra(used, 500),
        }
    }

    fn bid(&mut self) -> String {
        let hot = HOT_CHANNELS.len();
        let channels = if self.random.bool() { 0..hot } else { hot..self.urls.len() };
        let at = self.random.usize(channels);
        let channel =
            HOT_CHANNELS.get(at).map_or(format!("channel-{at}"), |name| (*name).to_owned());
        json_line! {
            "auction": self.id(self.auction, 0.5, 0, 100), "bidder": self.id(self.person, 0.75, 1, 1000),
            "price": self.price(), "channel": channel, "url": self.urls[at], "date_time": self.time,
            "extra": self.extra(32, 100),
        }
    }
}

/// Writes JSON Lines to the folders `person`, `auction`, `bid` and `label`. One seed gives the same files.
pub(crate) fn generate(folder: &Path, events: i64, seed: u64) -> io::Result<()> {
    let write = |stream: &str, file: i64, lines: String| {
        fs::create_dir_all(folder.join(stream))?;
        fs::write(folder.join(stream).join(format!("part-{file:05}.json")), lines)
    };
    let label = |key| json_line! { "key": key, "label": format!("label {key}"), };
    write("label", 0, (0..10_000).map(label).collect())?;
    let mut site = Generator::new(seed);
    for (file, first) in (0..).zip((0..events).step_by(EVENTS_PER_FILE as usize)) {
        let [mut people, mut auctions, mut bids] = [const { String::new() }; 3];
        for number in first..events.min(first + EVENTS_PER_FILE) {
            site.time = START_MS + number;
            let (lines, event) = match number % 50 {
                0 => (&mut people, site.person()),
                1..=3 => (&mut auctions, site.auction()),
                _ => (&mut bids, site.bid()),
            };
            *lines += &event;
        }
        write("person", file, people)?;
        write("auction", file, auctions)?;
        write("bid", file, bids)?;
    }
    Ok(())
}
