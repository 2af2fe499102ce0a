//! Random transactions over two joined tables, against the server's own answer.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use penstock::connector::{
    AnyTrigger, BatchSink, ChangeSink, Delivery, Description, Epoch, SinkContext,
};
use penstock::prelude::*;
use penstock::{Result, StreamingQuery};

use super::rig::Followed;

#[derive(Clone, Serialize, Deserialize, Record)]
struct Customer {
    id: i64,
    name: String,
    notes: Option<String>,
}

#[derive(Clone, Serialize, Deserialize, Record)]
struct Order {
    customer: i64,
    cents: i64,
    memo: String,
}

/// Long values are stored apart from their rows, and so are left out of an update's record.
const TABLES: &str = "CREATE TABLE customers (id bigint PRIMARY KEY, name text NOT NULL, notes text); \
    CREATE TABLE orders (id int, region int, customer bigint NOT NULL, cents int NOT NULL, memo text NOT NULL, \
        PRIMARY KEY (id, region)) PARTITION BY LIST (region); \
    ALTER TABLE customers ALTER notes SET STORAGE EXTERNAL; ALTER TABLE orders ALTER memo SET STORAGE EXTERNAL; \
    CREATE TABLE orders_0 PARTITION OF orders FOR VALUES IN (0); \
    CREATE TABLE orders_1 PARTITION OF orders FOR VALUES IN (1); \
    CREATE TABLE orders_2 PARTITION OF orders FOR VALUES IN (2)";

const ANSWER: &str = "SELECT coalesce(string_agg(line, ';' ORDER BY line COLLATE \"C\"), '') FROM (\
    SELECT concat_ws(' ', c.id, name, coalesce(length(notes), 0), count(*), sum(cents), sum(length(memo))) AS line \
    FROM orders o JOIN customers c ON c.id = customer GROUP BY c.id) AS lines";

fn statement(random: &mut Rng) -> String {
    let (id, other, region) = (random.u32(..12), random.u32(..12), random.u32(..3));
    let text = format!("repeat('x', {})", random.u32(..99) + 3000 * random.u32(..2));
    let is_free = |table| format!("NOT EXISTS (SELECT FROM {table} WHERE id = {other})");
    match random.u32(..40) {
        0..5 => format!(
            "INSERT INTO customers VALUES ({id}, 'n{other}', {text}) ON CONFLICT DO NOTHING"
        ),
        5..12 => format!(
            "INSERT INTO orders VALUES ({id}, {region}, {other}, {id}, {text}) ON CONFLICT DO NOTHING"
        ),
        12..14 => format!("UPDATE customers SET name = 'n{other}' WHERE id >= {id}"),
        14 => format!(
            "UPDATE customers SET notes = nullif({text}, repeat('x', length(notes))) WHERE id = {id}"
        ),
        15..22 => format!(
            "UPDATE customers SET id = {other} WHERE id = {id} AND {}",
            is_free("customers")
        ),
        22..25 => {
            format!("UPDATE orders SET cents = cents + {other}, customer = {other} WHERE id = {id}")
        }
        25..28 => {
            format!("UPDATE orders SET id = {other} WHERE id = {id} AND {}", is_free("orders"))
        }
        28..30 => format!(
            "UPDATE orders SET region = {region} WHERE id = {id} AND (SELECT count(*) FROM orders WHERE id = {id}) = 1"
        ),
        30..32 => format!("DELETE FROM customers WHERE id = {id}"),
        32..34 => format!("DELETE FROM orders WHERE customer = {id}"),
        34 => "SAVEPOINT s; DELETE FROM orders; ROLLBACK TO s".to_owned(),
        35 => format!("ALTER TABLE customers ADD IF NOT EXISTS extra_{id} int DEFAULT {other}"),
        36 => format!("TRUNCATE orders_{region}"),
        37 if id < 3 => {
            format!("TRUNCATE {}", ["orders", "customers", "orders, customers"][id as usize])
        }
        _ => format!(
            "INSERT INTO orders SELECT n, {region}, n % 12, 1, '' FROM generate_series(100, 160) n ON CONFLICT DO NOTHING"
        ),
    }
}

/// Starts a run with random settings. `shown` gets the result after each commit.
fn start(
    db: &Followed,
    session: &Session,
    shown: &Arc<Mutex<Shown>>,
    trigger: u32,
) -> Result<StreamingQuery> {
    let orders = session.read_stream().source(db.postgres().changes("orders")).load::<Order>()?;
    let customers =
        session.read_stream().source(db.postgres().changes("customers")).load::<Customer>()?;
    let writer = stream_query! {
        from o in orders;
        join c in customers on o.customer == c.id;
        group by id = c.id, name = c.name, notes = c.notes.as_ref().map_or(0, String::len);
        aggregate orders = count(), cents = sum(o.cents), memos = sum(o.memo.len());
        select format!("{id} {name} {notes} {orders} {cents} {memos}");
        into Watcher(shown.clone());
        mode Changes; checkpoint db.checkpoint.path();
    };
    match trigger {
        0 => writer.trigger(Trigger::once()).start(),
        1 => writer.trigger(Trigger::available_now()).start(),
        2 => writer.trigger(Trigger::real_time(millis(10))).start(),
        _ => writer.start(),
    }
}

#[derive(Default)]
struct Shown {
    lines: BTreeSet<String>,
    /// The result after each commit.
    history: Vec<String>,
}

impl Shown {
    fn result(&self) -> String {
        Vec::from_iter(self.lines.iter().cloned()).join(";")
    }
}

struct Watcher(Arc<Mutex<Shown>>);

impl ChangeSink<String> for Watcher {
    type Triggers = AnyTrigger;

    fn change_delivery(self) -> Result<Delivery<Change<String>>> {
        Ok(Delivery::batches(Description::new("watcher", ""), self))
    }
}

impl BatchSink<Change<String>> for Watcher {
    fn publish(
        &mut self,
        _: &SinkContext,
        _: Epoch,
        changes: &mut dyn Iterator<Item = Result<Change<String>>>,
    ) -> Result<()> {
        let mut shown = self.0.lock().unwrap();
        for change in changes {
            assert!(match change? {
                Change::Insert(line) => shown.lines.insert(line),
                Change::Delete(line) => shown.lines.remove(&line),
            });
        }
        let result = shown.result();
        shown.history.push(result);
        Ok(())
    }
}

#[test]
fn each_commit_has_the_answer_after_some_transaction_and_the_last_has_the_last()
-> Result<(), BoxError> {
    let seeds = std::env::var("PENSTOCK_SEEDS").map_or(4, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let (db, mut random, shown) =
            (Followed::new(TABLES), Rng::with_seed(seed), Arc::<Mutex<Shown>>::default());
        let mut answers = vec![String::new()];
        let mut transact = |random: &mut Rng| {
            let transactions = (0..12).map(|_| {
                let statements = Vec::from_iter((0..random.u32(1..9)).map(|_| statement(random)));
                format!("BEGIN; {}; COMMIT; SELECT '>' || ({ANSWER})", statements.join("; "))
            });
            let lines = db.sql(&Vec::from_iter(transactions).join("; "));
            answers.extend(lines.lines().map(|line| line[1..].to_owned()));
            answers[answers.len() - 1].clone()
        };
        for run in 0..8 {
            let mut expected = transact(&mut random);
            let session =
                Session::builder().workers(random.usize(1..5)).serialize_exchanges(random.bool());
            let session = session.max_batch_bytes([1, 4000, 64 << 20][random.usize(..3)]);
            let session = session.state_memory([1, 1 << 30][random.usize(..2)]).build()?;
            let trigger = random.u32(..5);
            let query = start(&db, &session, &shown, trigger)?;
            if trigger < 2 {
                query.await_termination()?;
            } else {
                transact(&mut random);
                expected = transact(&mut random);
                query.process_all_available()?;
                query.stop()?;
            }
            assert_eq!(shown.lock().unwrap().result(), expected, "seed {seed}, run {run}");
        }
        let (history, mut later) = (&shown.lock().unwrap().history, &answers[..]);
        assert!(answers.iter().collect::<BTreeSet<_>>().len() > 50);
        for result in history {
            let at = later.iter().position(|answer| answer == result);
            later = &later
                [at.unwrap_or_else(|| panic!("seed {seed}: no transaction has left {result}"))..];
        }
    }
    Ok(())
}
