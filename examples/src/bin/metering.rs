//! Usage metering: events from Kafka are deduplicated, priced in decimals, and added up in Postgres
//! for each customer and each day of that customer's own zone. Given a topic `usage`, run:
//!
//! ```text
//! export DATABASE_URL=postgres://app@localhost/billing
//! psql $DATABASE_URL -c "
//!     CREATE TABLE prices (item text PRIMARY KEY, per_unit numeric NOT NULL);
//!     CREATE TABLE customers (id uuid PRIMARY KEY, zone text NOT NULL);
//!     INSERT INTO prices VALUES ('sms', 0.0075);
//!     INSERT INTO customers VALUES ('67e55044-10b1-426f-9247-bb680e5fe0c8', 'America/New_York')"
//! cargo run -p penstock-examples --features kafka,postgres --bin metering -- \
//!     localhost:9092 usage checkpoint/
//! ```
//!
//! An event is `{"id":"<uuid>","customer":"<uuid>","item":"sms","units":3,"at":"2025-03-09T12:00:00Z"}`,
//! and costs the price that is current when it is processed. Totals go to `daily_usage`, and events
//! that cannot be billed to `late_usage` or `rejected_usage`. What Postgres itself refuses, such as
//! text with a NUL in it, goes to `quarantine`.
//!
//! After each batch it prints an account of the rows that this run has read. Stop it with Ctrl-C,
//! or kill it at any time: the next run carries on, and the tables have each event once.

use std::sync::Mutex;

use chrono::{DateTime, Utc};
use penstock::connectors::kafka::{Kafka, Message};
use penstock::connectors::postgres::Postgres;
use penstock::monitor::{Progress, QueryEvent};
use penstock::prelude::*;
use rust_decimal::Decimal;
use uuid::Uuid;

#[derive(Clone, Debug, Serialize, Deserialize, Record)]
struct Usage {
    id: Uuid,
    customer: Uuid,
    item: String,
    units: u32,
    at: DateTime<Utc>,
}

#[derive(Clone, Serialize, Deserialize, Record)]
struct Price {
    item: String,
    per_unit: Decimal,
}

#[derive(Clone, Serialize, Deserialize, Record)]
struct Customer {
    id: Uuid,
    zone: String,
}

/// A wild date is stopped here, since it would move the watermark once the clock reached it.
fn checked(value: Option<Usage>) -> Result<Usage, &'static str> {
    let usage = value.ok_or("a tombstone is no usage event")?;
    let plausible = Timestamp::from_secs(0)..Timestamp::now() + days(1);
    plausible.contains(&Timestamp::from(usage.at)).then_some(usage).ok_or("the date is wrong")
}

fn charge(usage: &Usage, price: Option<Price>) -> Result<Decimal, &'static str> {
    let price = price.ok_or("the item has no price")?;
    price.per_unit.checked_mul(usage.units.into()).ok_or("it is too costly")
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
    let customers = session.read().source(db.table("customers")).load::<Customer>()?;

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
        left join known in customers.refresh_every(secs(5)) on usage.customer == known.id;
        let cost = charge(&usage, price)?;
        let zone = known.ok_or("the customer is unknown")?.zone;
        window calendar(Day, zone);
        group by customer = usage.customer;
        aggregate events = count(), amount = sum(cost);
        name "totals";
        select { customer, day: window.start, events, amount };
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
