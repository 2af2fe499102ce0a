//! Flags a card that makes a tiny payment and then, within a minute, a large one.
//!
//! Under `real_time` an alert leaves a few milliseconds after its payment, without waiting for a checkpoint.

use penstock::prelude::*;

#[derive(Clone, Serialize, Deserialize)]
struct Payment {
    card: String,
    cents: u64,
    at: Timestamp,
}

struct ProbeThenSpend;

impl Process for ProbeThenSpend {
    type Key = String;
    type In = Payment;
    /// When the card last made a tiny payment.
    type State = Option<Timestamp>;
    type Out = String;
    type Timers = EventTimers;

    fn on_row(&self, payment: Payment, cx: &mut Context<Self>) -> Result<(), BoxError> {
        let Payment { card, cents, at } = payment;
        if cents < 100 {
            *cx.state() = Some(at);
            cx.expire_at(at + mins(1));
        } else if cents >= 50_000 {
            if let Some(probe) = cx.state().filter(|probe| at <= *probe + mins(1)) {
                cx.emit(format!(
                    "{card} spent ${} {:?} after a probe",
                    cents / 100,
                    at.since(probe)
                ));
            }
            cx.clear();
        }
        Ok(())
    }
}

fn main() -> penstock::Result<()> {
    let (session, feed) = (Session::builder().stop_on_signal(true).build()?, MemoryStream::new());
    let payments = session.read_stream().source(feed.clone()).load::<Payment>()?;

    let query = stream_query! {
        from p in payments;
        watermark p.at delay 10s;
        group by p.card;
        process alert = ProbeThenSpend;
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
        (95, "bob", 80_000),
    ] {
        feed.add([Payment { card: card.into(), cents, at: Timestamp::from_secs(second) }]);
    }
    query.drain()
}
