//! The example `live_totals` under pgbench, killed again and again.

use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use penstock::time::millis;
use penstock_tests::fleet::Process;

use super::rig::Followed;
use crate::postgres::database::eventually;
use crate::servers::outage;

const KILLS: usize = 50;

const TOTALS: &str = "SELECT accounts, tellers, branches FROM ledger_totals";
const TRUE_TOTALS: &str = "SELECT (SELECT sum(abalance) FROM pgbench_accounts), \
    (SELECT sum(tbalance) FROM pgbench_tellers), (SELECT sum(bbalance) FROM pgbench_branches)";
const TOP: &str = "SELECT rank, aid, abalance FROM top_accounts ORDER BY 1";
const TRUE_TOP: &str = "SELECT row_number() OVER (ORDER BY abalance DESC, aid), aid, abalance \
    FROM pgbench_accounts ORDER BY 1 LIMIT 10";

fn pgbench(db: &Followed, options: &str) -> Process {
    Process::start(
        Command::new("pgbench").args(options.split(' ')).arg(db.url()).stdout(Stdio::null()),
    )
}

fn start(db: &Followed, workers: usize) -> Process {
    let mut command = Command::new(env!("CARGO_BIN_EXE_live-totals-example"));
    Process::start(
        command
            .arg(db.url())
            .arg(db.checkpoint.path())
            .env("PENSTOCK_WORKERS", workers.to_string()),
    )
}

#[test]
fn the_three_sums_are_always_equal_and_both_tables_end_right() {
    let (db, mut random) = (Followed::new(""), fastrand::Rng::with_seed(19));
    pgbench(&db, "--initialize --quiet --partitions 2").succeed();
    // Few accounts make a restart quick. A trigger sees every version of the totals that a reader could.
    db.sql(
        "DELETE FROM pgbench_accounts WHERE aid % 20 <> 0; \
         CREATE TABLE ledger_totals (id int PRIMARY KEY, accounts bigint, tellers bigint, branches bigint); \
         CREATE TABLE seen (LIKE ledger_totals); \
         CREATE FUNCTION note() RETURNS trigger AS 'BEGIN INSERT INTO seen VALUES (NEW.*); RETURN NULL; END' LANGUAGE plpgsql; \
         CREATE TRIGGER note AFTER INSERT OR UPDATE ON ledger_totals FOR EACH ROW EXECUTE FUNCTION note()",
    );
    let script = db.checkpoint.path().with_extension("sql");
    std::fs::write(
        &script,
        "\\set aid 20 * random(1, 5000)\n\\set delta random(-5000, 5000)\n\\set tid random(1, 10)\nBEGIN;\n\
         UPDATE pgbench_accounts SET abalance = abalance + :delta WHERE aid = :aid;\n\
         UPDATE pgbench_tellers SET tbalance = tbalance + :delta WHERE tid = :tid;\n\
         UPDATE pgbench_branches SET bbalance = bbalance + :delta;\nEND;\n",
    )
    .unwrap();
    let load = format!("--no-vacuum --client 2 --rate 300 --time 600 --file {}", script.display());
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        // It ends when the server restarts.
        scope.spawn(|| {
            let mut running = pgbench(&db, &load);
            while !is_done.load(Relaxed) {
                std::thread::sleep(millis(100));
                if running.has_ended() {
                    running = pgbench(&db, &load);
                }
            }
        });
        let kills = scope.spawn(|| {
            let versions = || db.sql("SELECT count(*) FROM seen");
            for kill in 0..KILLS {
                let (before, mut run) = (versions(), start(&db, random.usize(1..5)));
                let mut await_version = |before: String| {
                    eventually("a commit", || run.has_ended() || versions() != before)
                };
                // The first kills fall in or before the copy.
                if kill >= 8 && kill % 3 > 0 {
                    await_version(before);
                }
                if kill == KILLS / 2 {
                    outage("postgres", || ());
                    await_version(versions());
                }
                std::thread::sleep(millis(random.u64(..250)));
                assert!(!run.has_ended(), "{:?}", run.finish());
            }
        });
        let outcome = kills.join();
        is_done.store(true, Relaxed);
        outcome.unwrap();
    });
    std::fs::remove_file(script).unwrap();

    let mut run = start(&db, 2);
    eventually("both tables are right", || {
        run.has_ended()
            || [TOTALS, TOP].map(|sql| db.sql(sql))
                == [TRUE_TOTALS, TRUE_TOP].map(|sql| db.sql(sql))
    });
    assert!(!run.has_ended(), "{:?}", run.finish());
    let seen = "SELECT count(*) > 25, count(*) FILTER (WHERE accounts <> tellers OR tellers <> branches) FROM seen";
    assert_eq!((db.sql(seen), db.slots("count(*)")), ("t|0".to_owned(), "1".to_owned()));
}
