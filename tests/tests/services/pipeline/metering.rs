//! Runs the metering example as a user would.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;

use serde_json::{Value, json};
use uuid::Uuid;

use crate::kafka::rig::{PATIENCE, Topic, address};
use crate::postgres::database::{Database, eventually};

const PRICES: &str = "CREATE TABLE prices (item text PRIMARY KEY, per_unit numeric NOT NULL);
    INSERT INTO prices VALUES ('sms', 0.04), ('call', 0.25), ('moon', 7e28);
    CREATE TABLE customers (id uuid PRIMARY KEY, zone text NOT NULL, name text);
    INSERT INTO customers SELECT lpad(encode(name::bytea, 'hex'), 32, '0')::uuid, zone, name FROM (VALUES
        ('ada', 'America/New_York'), ('bob', 'Asia/Kolkata'), ('probe', 'UTC')) AS c (name, zone)";

/// The id whose last bytes spell `name`.
fn uuid(name: &str) -> Uuid {
    Uuid::from_u128(name.bytes().fold(0, |bits, byte| bits << 8 | u128::from(byte)))
}

struct Meter {
    child: Child,
    lines: mpsc::Receiver<String>,
}

impl Meter {
    fn start(topic: &Topic, db: &Database, checkpoint: &Path) -> Self {
        let mut child = Command::new(env!("CARGO_BIN_EXE_metering-example"))
            .args([&address(), &topic.name])
            .arg(checkpoint)
            .env("DATABASE_URL", db.url())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (output, (sender, lines)) = (child.stdout.take().unwrap(), mpsc::channel());
        std::thread::spawn(move || {
            BufReader::new(output).lines().map_while(Result::ok).try_for_each(|l| sender.send(l))
        });
        Self { child, lines }
    }

    /// Waits until the run has read this many rows, and gives how many it calls billed, duplicate,
    /// late and rejected. Each account on the way must add up.
    #[track_caller]
    fn account(&self, rows: u64) -> [u64; 4] {
        loop {
            let line = self.lines.recv_timeout(PATIENCE).expect("the program prints an account");
            let numbers: Vec<u64> = line.split(' ').filter_map(|word| word.parse().ok()).collect();
            let [read, billed, duplicate, late, rejected] = numbers[..] else { panic!("{line}") };
            let parts = format!(
                "{billed} billed + {duplicate} duplicate + {late} late + {rejected} rejected"
            );
            assert_eq!(line, format!("{} read = {parts}", billed + duplicate + late + rejected));
            if read >= rows {
                assert_eq!(read, rows);
                return [billed, duplicate, late, rejected];
            }
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// `at` is a day and time in March 2025, in UTC. New York's 9 March has 23 hours: it runs from
/// 05:00 to 04:00 on the next day.
fn usage(id: &str, customer: &str, item: &str, units: i64, at: &str) -> Value {
    let at = format!("2025-03-{at}Z");
    json!({ "id": uuid(id), "customer": uuid(customer), "item": item, "units": units, "at": at })
}

fn totals(db: &Database) -> Vec<String> {
    let sql = "SELECT name, to_char(day, 'DD HH24:MI'), events, amount FROM daily_usage
        JOIN customers ON id = customer WHERE name <> 'probe' ORDER BY 1, 2";
    db.sql(sql).lines().map(str::to_owned).collect()
}

#[test]
fn every_row_is_accounted_for_across_a_price_change_and_a_restart() {
    let (topic, db) = (Topic::new("usage", 2), Database::new(PRICES));
    let checkpoint = tempfile::tempdir().unwrap();
    let meter = Meter::start(&topic, &db, checkpoint.path());

    let first = usage("a", "ada", "sms", 1, "09T04:59:59");
    let call = usage("b", "ada", "call", 2, "09T05:00:00");
    topic.add(0, [&first, &call, &call]);
    topic.add(1, [&first]);
    assert_eq!(meter.account(4), [2, 2, 0, 0]);

    let evening = usage("c", "ada", "sms", 10, "10T03:59:59");
    topic.add(0, [&evening, &usage("d", "bob", "sms", 100, "10T04:00:00")]);
    topic.add(1, [usage("e", "bob", "fax", 7, "10T04:00:00")]);
    topic.add(1, [usage("f", "bob", "moon", 2, "10T04:00:00")]);
    topic.add(1, [usage("g", "bob", "sms", -1, "10T04:00:00")]);
    topic.send([topic.record(1).payload(&b"{\"id\":"[..]), topic.record(1)]);
    topic.send([topic.record(1).payload(&b"\0\xff"[..])]);
    assert_eq!(meter.account(12), [4, 2, 0, 6]);
    assert_eq!(totals(&db), ["ada|08 05:00|1|0.04", "ada|09 05:00|2|0.90", "bob|09 18:30|1|4.00"]);

    // The program does not say when it has read the prices again, so probes of one unit find out.
    db.sql("UPDATE prices SET per_unit = 0.05 WHERE item = 'sms'");
    let mut probes = 0;
    eventually("the new price", || {
        probes += 1;
        topic.add(0, [usage(&format!("probe-{probes}"), "probe", "sms", 1, "10T04:00:00")]);
        meter.account(12 + probes);
        let more = "SELECT amount - 0.04 * events FROM daily_usage JOIN customers ON id = customer";
        db.sql(&format!("{more} WHERE name = 'probe'")) == "0.01"
    });
    topic.add(0, [usage("h", "bob", "sms", 1000, "10T04:10:00")]);
    topic.add(1, [usage("i", "ada", "call", 3, "09T12:00:00")]);
    assert_eq!(meter.account(14 + probes), [5 + probes, 2, 1, 6]);
    assert_eq!(totals(&db), ["ada|08 05:00|1|0.04", "ada|09 05:00|2|0.90", "bob|09 18:30|2|54.00"]);

    // The next run must know the ids, the watermark and the totals of two open days.
    drop(meter);
    db.sql("INSERT INTO prices VALUES ('fax', 0.30)");
    topic.add(0, [&evening, &first, &usage("j", "ada", "call", 4, "10T03:30:00")]);
    topic.add(1, [usage("k", "bob", "fax", 2, "10T04:20:00"), json!("hello")]);
    let mut doomsday = usage("l", "bob", "sms", 1, "10T04:20:00");
    doomsday["at"] = json!("9999-12-30T12:00:00Z");
    topic.add(1, [doomsday]);
    let meter = Meter::start(&topic, &db, checkpoint.path());
    assert_eq!(meter.account(6), [2, 1, 1, 2]);
    assert_eq!(totals(&db), ["ada|08 05:00|1|0.04", "ada|09 05:00|3|1.90", "bob|09 18:30|3|54.60"]);
    assert_eq!(db.sql("SELECT sum(events) FROM daily_usage"), (7 + probes).to_string());
    assert_eq!(
        db.sql("SELECT right(id::text, 2), item, units, at FROM late_usage ORDER BY id"),
        "61|sms|1|2025-03-09 04:59:59+00\n69|call|3|2025-03-09 12:00:00+00"
    );

    let rejected = db.sql(
        "SELECT origin, error, text FROM rejected_usage
         ORDER BY substring(origin FROM '[0-9]+$')::int",
    );
    let expected = [
        ["offset 1|", r#""item":"fax","units":7"#],
        ["offset 2|", "too costly|"],
        ["offset 3|", "field `units`"],
        ["offset 4|", r#"|{"id":"#],
        ["offset 5|", "tombstone"],
        ["offset 6|", r#"|b"\x00\xff""#],
        ["offset 9|", r#"|"hello""#],
        ["offset 10|", "9999-12-30T12:00:00Z"],
    ];
    assert_eq!(rejected.lines().count(), expected.len(), "{rejected}");
    for (row, words) in rejected.lines().zip(expected) {
        assert!(words.iter().all(|words| row.contains(words)), "{words:?} are not in {row}");
    }
    // Postgres has no text with a NUL, so that dead letter is kept as JSON.
    assert_eq!(db.sql("SELECT count(*) FROM quarantine"), "0");
}
