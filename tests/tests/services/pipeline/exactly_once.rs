//! Kafka to Postgres through dedup and a window, across 50 SIGKILLs, the death of each broker and a restart of Postgres.

use std::path::PathBuf;

use penstock::connectors::kafka::Message;
use penstock::connectors::postgres::Postgres;
use penstock::prelude::*;

use crate::kafka::kills::{self, BrokerKills, Victim};
use crate::kafka::rig::{Topic, kafka, session};
use crate::kafka::sales::*;
use crate::postgres::database::{Database, eventually};
use crate::servers;

const KILLS: i64 = 50;

/// `closed` has no key, so a batch that is written twice shows. A write to a table that `gate`
/// names waits there, with its rows sent and its transaction open.
const TABLES: &str = "
    CREATE TABLE closed (start bigint, shop text, sales bigint, cents bigint);
    CREATE TABLE running (LIKE closed, PRIMARY KEY (start, shop));
    CREATE TABLE gate (name text);
    CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        WHILE EXISTS (SELECT FROM gate WHERE name = TG_TABLE_NAME) LOOP
            PERFORM pg_sleep(0.02);
        END LOOP;
        RETURN NULL;
    END $$;
    CREATE TRIGGER wait AFTER INSERT ON closed EXECUTE FUNCTION wait();
    CREATE TRIGGER wait AFTER INSERT ON running EXECUTE FUNCTION wait();";

#[derive(Serialize, Deserialize)]
struct Job {
    topic: String,
    url: String,
    checkpoint: PathBuf,
    real_time: bool,
}

fn run(job: Job) {
    let (session, db) = (session(), Postgres::new(&job.url).unwrap());
    let source = kafka().subscribe([job.topic]).max_offsets_per_trigger(200);
    let sales = session.read_stream().source(source).load::<Message<String, Sale>>().unwrap();
    let totals = stream_query! {
        from message in sales;
        where let Some(sale) = message.value;
        watermark sale.at delay 5s;
        distinct by sale.id within 2min;
        window tumbling(2s);
        group by shop = sale.shop;
        aggregate sales = count(), cents = sum(sale.cents);
        select { start: window.start.as_secs(), shop, sales, cents };
    };
    let writer = totals.clone().write_stream().sink(db.append("closed"));
    let writer = writer.also(totals, Update, db.upsert("running", ["start", "shop"]));
    let writer = writer.checkpoint_location(job.checkpoint);
    let query = match job.real_time {
        true => writer.trigger(Trigger::real_time(millis(10))).start(),
        false => writer.start(),
    };
    kills::serve(&query.unwrap());
}

/// The rows of either table, as `psql` prints them.
fn expected() -> Vec<String> {
    let line = |(start, shop, sales, cents)| format!("{start}|{shop}|{sales}|{cents}");
    totals_of(KILLS).into_iter().map(line).collect()
}

/// The round's input comes after the failure, so the same child must have reconnected to write it.
fn fail_and_kill(victim: &Victim, fail: impl FnOnce(), topic: &Topic, db: &Database, round: i64) {
    let run = victim.spawn();
    run.started();
    fail();
    // The query is running, and a partition that has caught up does not hold the watermark. Sent
    // partition by partition, the round's last rows would rightly be late.
    let ids = round * SALES_A_ROUND..(round + 1) * SALES_A_ROUND;
    topic.add(0, ids.flat_map(|id| [sale(id), sale(id)]));
    let start = sale(round * SALES_A_ROUND).at.as_secs();
    let written = format!("SELECT count(*) > 0 FROM closed WHERE start >= {start}");
    eventually("a write after the restart", || db.sql(&written) == "t");
    run.kill();
}

/// A transaction is open too briefly for a random kill to be likely to meet one.
fn kill_while_writing(victim: &Victim, db: &Database, table: &str) {
    let now = db.sql(&format!("INSERT INTO gate VALUES ('{table}') RETURNING now()"));
    let run = victim.spawn();
    let waiting = format!(
        "SELECT count(*) > 0 FROM pg_stat_activity WHERE datname = current_database()
         AND wait_event = 'PgSleep' AND backend_start > '{now}'"
    );
    eventually("a write at the gate", || db.sql(&waiting) == "t");
    run.kill();
    db.sql("DELETE FROM gate");
}

fn survives(test: &str, real_time: bool) {
    if let Some(job) = kills::job() {
        return run(job);
    }
    let (topic, db) = (Topic::new("sales", PARTITIONS as i32), Database::new(TABLES));
    let folder = tempfile::tempdir().unwrap();
    let checkpoint = folder.path().to_owned();
    let job = Job { topic: topic.name.clone(), url: db.url(), checkpoint, real_time };
    let mut victim = Victim::new(&format!("pipeline::exactly_once::{test}"), &job);
    let mut brokers = BrokerKills::default();
    for round in 0..KILLS {
        match round {
            7 | 22 | 37 => fail_and_kill(&victim, || brokers.kill_next(|| ()), &topic, &db, round),
            33 => fail_and_kill(&victim, || servers::outage("postgres", || ()), &topic, &db, round),
            _ => {
                add_round(&topic, round);
                match round % 10 {
                    4 => kill_while_writing(&victim, &db, "closed"),
                    9 => kill_while_writing(&victim, &db, "running"),
                    _ => victim.run_and_kill(),
                }
            }
        }
    }
    let before_the_last_run: usize = db.sql("SELECT count(*) FROM closed").parse().unwrap();
    victim.spawn().drain();

    let expected = expected();
    for table in ["closed", "running"] {
        let rows = db.sql(&format!("SELECT * FROM {table} ORDER BY start, shop"));
        let wrong = rows.lines().zip(&expected).find(|(found, expected)| found != expected);
        assert_eq!((rows.lines().count(), wrong), (expected.len(), None), "in `{table}`");
    }
    assert!(before_the_last_run > expected.len() / 2, "the killed runs did little of the work");
}

#[test]
fn in_batches() {
    survives("in_batches", false);
}

#[test]
fn in_real_time() {
    survives("in_real_time", true);
}
