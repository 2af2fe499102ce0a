//! Usage metering: events from Kafka are deduplicated, priced, and added up in Postgres for each
//! customer and New York day. Given a topic `usage`, run:
//!
//! ```text
//! export DATABASE_URL=postgres://app@localhost/billing
//! psql $DATABASE_URL -c "CREATE TABLE prices (item text PRIMARY KEY, cents bigint NOT NULL);
//!                        INSERT INTO prices VALUES ('sms', 4)"
//! cargo run -p penstock-examples --features kafka,postgres --bin metering -- \
//!     localhost:9092 usage checkpoint/
//! ```
//!
//! An event is `{"id":"e1","customer":"ada","item":"sms","units":3,"at":"2025-03-09T12:00:00Z"}`,
//! and costs the price that is current when it is processed. Totals go to `daily_usage`, and events
//! that cannot be billed to `late_usage` or `rejected_usage`. What Postgres itself refuses, such as
//! text with a NUL in it, goes to `quarantine`.
//!
//! After each batch it prints an account of the rows that this run has read. Stop it with Ctrl-C,
//! or kill it at any time: the next run carries on, and the tables have each event once.

use std::sync::Mutex;

use penstock::connectors::kafka::{Kafka, Message};
use penstock::connectors::postgres::Postgres;
use penstock::monitor::{Progress, QueryEvent};
use penstock::prelude::*;

#[derive(Clone, Debug, Serialize, Deserialize, Record)]
struct Usage {
    id: String,
    customer: String,
    item: String,
    units: u32,
    at: Timestamp,
}

#[derive(Clone, Serialize, Deserialize, Record)]
struct Price {
    item: String,
    cents: i64,
}

/// A wild date is stopped here, since one that the calendar has no day for would fail the query.
fn checked(value: Option<Usage>) -> Result<Usage, String> {
    let usage = value.ok_or("a tombstone is no usage event")?;
    let plausible = Timestamp::from_secs(0)..Timestamp::now() + days(1);
    if plausible.contains(&usage.at) { Ok(usage) } else { Err(format!("wrong date: {usage:?}")) }
}

/// A dead letter has the payload only if it did not parse, so these errors carry the event.
fn charge(usage: &Usage, price: Option<Price>) -> Result<i64, String> {
    let price = price.ok_or_else(|| format!("no price for {usage:?}"))?;
    price.cents.checked_mul(usage.units.into()).ok_or_else(|| format!("too costly: {usage:?}"))
}

#[derive(Default)]
struct Account {
    read: u64,
    billed: u64,
    duplicate: u64,
    late: u64,
    rejected: u64,
}

impl Account {
    fn add(&mut self, batch: &Progress) {
        self.read += batch.num_input_rows;
        for step in &batch.steps {
            if step.name == "totals" {
                // The `let` that charges runs inside this step, so its failures are in the input.
                self.billed += step.input - step.late - step.rejected;
            }
            self.duplicate += step.duplicate;
            self.late += step.late;
            self.rejected += step.rejected;
        }
    }

    fn print(&self) {
        let Self { read, billed, duplicate, late, rejected } = self;
        println!(
            "{read} read = {billed} billed + {duplicate} duplicate + {late} late + {rejected} rejected"
        );
    }
}

fn meter(brokers: &str, topic: &str, url: &str, checkpoint: &str) -> penstock::Result<()> {
    let session = Session::builder().progress_bar(true).stop_on_signal(true).build()?;
    let db = Postgres::new(url)?;
    let events = session.read_stream().source(Kafka::new(brokers).subscribe([topic]));
    let events = events.load::<Message<String, Usage>>()?;
    let prices = session.read().source(db.table("prices")).load::<Price>()?.refresh_every(secs(5));

    let account = Mutex::new(Account::default());
    session.streams().add_listener(move |event| {
        if let QueryEvent::Progress(batch) = event
            && batch.num_input_rows > 0
        {
            let mut account = account.lock().unwrap();
            account.add(batch);
            account.print();
        }
    });

    // Without a quarantine, one row that Postgres refuses would stop the billing.
    let totals = db.upsert("daily_usage", ["customer", "day"]);
    let totals = totals.create_table().quarantine("quarantine");
    let [late, rejected] = ["late_usage", "rejected_usage"]
        .map(|table| db.append(table).create_table().quarantine("quarantine"));

    stream_query! {
        from message in events;
        let usage = checked(message.value)?;
        watermark usage.at delay 1h;
        // A copy that comes after its id is forgotten is late, so it is not billed either. But
        // `late_usage` can therefore hold events that have been billed.
        distinct by usage.id within watermark;
        keep usage;
        late into late;
        // An inner join would drop an event without a price, and leave no trace of it.
        left join price in prices on usage.item == price.item;
        let cost = charge(&usage, price)?;
        window calendar(Day, "America/New_York");
        group by customer = usage.customer;
        aggregate events = count(), cents = sum(cost);
        name "totals";
        select { customer, day: window.start, events, cents };
        into totals;
        mode Update;
        checkpoint checkpoint;
    }
    .dead_letters(rejected)
    .start()?
    .await_termination()
}

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let ([brokers, topic, checkpoint], Ok(url)) = (&arguments[..], std::env::var("DATABASE_URL"))
    else {
        eprintln!("usage: DATABASE_URL=postgres://.. metering BROKERS TOPIC CHECKPOINT_DIR");
        std::process::exit(2);
    };
    if let Err(error) = meter(brokers, topic, &url, checkpoint) {
        eprintln!("error: {error}");
        std::process::exit(1);
    }
}
