//! Flags a card that makes a tiny payment and then, within a minute, a large one that a scoring service finds risky.
//!
//! Under `real_time` an alert leaves as soon as the watermark is past its payment and the service has
//! answered, without waiting for a checkpoint.

use penstock::prelude::*;

#[derive(Clone, Serialize, Deserialize)]
struct Payment {
    card: String,
    cents: u64,
    at: Timestamp,
}

/// Stands for the client of a service.
struct Scorer;

impl Scorer {
    /// The risk of a payment, from 0 to 100.
    async fn risk(&self, card: &str) -> Result<u8, BoxError> {
        tokio::time::sleep(millis(10)).await;
        Ok(if card == "dave" { 10 } else { 90 })
    }
}

fn main() -> penstock::Result<()> {
    let (session, feed) = (Session::builder().stop_on_signal(true).build()?, MemoryStream::new());
    let payments = session.read_stream().source(feed.clone()).load::<Payment>()?;
    let scorer = Scorer;

    let query = stream_query! {
        from p in payments;
        watermark p.at delay 10s;
        window preceding(1min);
        group by p.card;
        over probe = max(p.at) if p.cents < 100;
        where p.cents >= 50_000 && let Some(probe) = probe;
        let risk = scorer.risk(&p.card).await? concurrency 100 timeout 5s;
        where risk > 50;
        select format!("{} spent ${} {:?} after a probe", p.card, p.cents / 100, p.at.since(probe));
    }
    .write_stream()
    .sink(foreach(|alert: String| {
        println!("ALERT: {alert}");
        Ok(())
    }))
    .trigger(Trigger::real_time(secs(10)))
    .start()?;

    for (second, card, cents) in [
        (0, "alice", 50),
        (5, "bob", 99),
        (20, "alice", 90_000),
        (30, "carol", 70_000),
        (40, "dave", 10),
        (45, "dave", 60_000),
        (95, "bob", 80_000),
    ] {
        feed.add([Payment { card: card.into(), cents, at: Timestamp::from_secs(second) }]);
    }
    query.drain()
}
