//! Times the following of pgbench's tables, and the filling of one, beside Postgres's own programs.
//!
//! `capture_bench DATABASE_URL SCALE` needs `psql`, `pgbench` and `pg_recvlogical`, and a superuser's
//! database that it may fill. Each scale is 100,000 accounts.

use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use penstock::StreamingQuery;
use penstock::connectors::postgres::Postgres;
use penstock::prelude::*;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const TRANSACTIONS: i64 = 200_000;

#[derive(Clone, Serialize, Deserialize, Record)]
struct Account {
    aid: i64,
    bid: i64,
    abalance: i64,
    filler: Text,
}

#[derive(Clone, Serialize, Deserialize, Record)]
struct Ping {
    at: Timestamp,
}

struct Bench {
    url: String,
    db: Postgres,
    session: Session,
}

/// Runs a program with its output thrown away, and gives how long it took.
fn time(program: &str, arguments: &[&str]) -> Result<Duration, BoxError> {
    let started = Instant::now();
    let output = Command::new(program).args(arguments).stdout(Stdio::null()).output()?;
    match output.status.success() {
        true => Ok(started.elapsed()),
        false => Err(format!("{program}: {}", String::from_utf8_lossy(&output.stderr)).into()),
    }
}

fn report(what: &str, rows: i64, ours: Duration, (peer, theirs): (&str, Duration)) {
    let speed = |took: Duration| rows as f64 / took.as_secs_f64() / 1e6;
    let (ours, theirs) = (speed(ours), speed(theirs));
    println!(
        "{what}: {ours:.2} million rows a second, {peer} {theirs:.2}, ratio {:.2}",
        ours / theirs
    );
}

impl Bench {
    fn sql(&self, sql: &str) -> Result<Duration, BoxError> {
        time("psql", &["-Xq", "-v", "ON_ERROR_STOP=1", "-d", &self.url, "-c", sql])
    }

    fn value<T: Record>(&self, sql: &str) -> Result<T, BoxError> {
        Ok(self.session.read().source(self.db.query(sql)).load::<T>()?.collect()?.remove(0))
    }

    /// Times the reading of what there is, apart from the loading of the checkpoint, and checks the result.
    fn follow(&self, checkpoint: &Path) -> Result<(Duration, StreamingQuery), BoxError> {
        let totals = View::new(|_: &(i64, i64)| ());
        let query = stream_query! {
            from a in self.session.read_stream().source(self.db.changes("pgbench_accounts")).load::<Account>()?;
            aggregate n = count(), total = sum(a.abalance);
            select (n, total.unwrap_or(0));
            into totals.clone(); mode Changes; checkpoint checkpoint;
        }
        .start()?;
        let started = Instant::now();
        query.process_all_available()?;
        let took = started.elapsed();
        query.stop()?;
        assert_eq!(
            totals.rows(),
            [self.value("SELECT count(*), sum(abalance) FROM pgbench_accounts")?]
        );
        Ok((took, query))
    }

    fn drop_slot(&self, query: &StreamingQuery) -> Result<(), BoxError> {
        let progress = query.last_progress().ok_or("there was no batch")?;
        let offset = progress.sources[0].end_offset.read::<serde_json::Value>()?;
        Ok(self.db.drop_slot(offset["slot"].as_str().unwrap_or_default())?)
    }

    fn throughput(&self, accounts: i64) -> Result<(), BoxError> {
        let checkpoint = tempfile::tempdir()?;
        let copy = self.sql("COPY pgbench_accounts TO STDOUT")?;
        report("snapshot", accounts, self.follow(checkpoint.path())?.0, ("COPY", copy));

        self.sql("SELECT pg_create_logical_replication_slot('peer', 'pgoutput')")?;
        self.sql(&format!(
            "DO 'BEGIN FOR n IN 1..{TRANSACTIONS} LOOP SET LOCAL synchronous_commit = off; \
             UPDATE pgbench_accounts SET abalance = abalance + 1 WHERE aid IN \
             (1 + n::bigint * 7919 % {accounts}, 1 + (n::bigint * 7919 + 1) % {accounts}, 1 + (n::bigint * 7919 + 2) % {accounts}); \
             COMMIT; END LOOP; END'"
        ))?;
        let end: String = self.value("SELECT pg_current_wal_insert_lsn()::text")?;
        self.sql("CHECKPOINT")?;
        let publication: String = self.value(
            "SELECT 'publication_names=penstock_table_' || 'pgbench_accounts'::regclass::oid",
        )?;
        let fixed = "--start --slot peer --file - -o proto_version=1 -o".split(' ');
        let arguments =
            Vec::from_iter(fixed.chain([&*publication, "--endpos", &end, "-d", &self.url]));
        let peer = time("pg_recvlogical", &arguments)?;
        let (ours, query) = self.follow(checkpoint.path())?;
        report("replication", 3 * TRANSACTIONS, ours, ("pg_recvlogical", peer));
        self.sql("SELECT pg_drop_replication_slot('peer')")?;
        self.drop_slot(&query)
    }

    /// Loads the accounts from a CSV file into a table with no index.
    fn sink(&self, accounts: i64) -> Result<(), BoxError> {
        let folder = tempfile::tempdir()?;
        let file = folder.path().join("accounts.csv").display().to_string();
        self.sql(&format!("\\copy pgbench_accounts TO '{file}' CSV HEADER"))?;
        let empty =
            "DROP TABLE IF EXISTS loaded; CREATE TABLE loaded (LIKE pgbench_accounts); CHECKPOINT";
        self.sql(empty)?;
        let copy = self.sql(&format!("\\copy loaded FROM '{file}' CSV HEADER"))?;
        self.sql(empty)?;
        let (started, source) = (Instant::now(), Files::csv(&file).keep_padding());
        let rows = self.session.read_stream().source(source).load::<Account>()?;
        let writer = rows.write_stream().sink(self.db.append("loaded"));
        writer.checkpoint_location(folder.path().join("checkpoint")).start()?.drain()?;
        report("sink", accounts, started.elapsed(), ("COPY", copy));
        let missing = "SELECT count(*) FROM (TABLE pgbench_accounts EXCEPT TABLE loaded) missing";
        assert_eq!(self.value::<i64>(missing)?, 0);
        assert_eq!(self.value::<i64>("SELECT count(*) FROM loaded")?, accounts);
        Ok(())
    }

    /// Each transaction notes the time as its last statement. A sink gets rows when a view would.
    fn delay(&self) -> Result<(), BoxError> {
        self.sql("DROP TABLE IF EXISTS pings; CREATE TABLE pings (id serial PRIMARY KEY, at timestamptz NOT NULL)")?;
        let (folder, (delays, arrived)) = (tempfile::tempdir()?, mpsc::channel());
        let script = folder.path().join("ping.sql").display().to_string();
        std::fs::write(&script, "INSERT INTO pings (at) VALUES (clock_timestamp())")?;
        let sink = foreach_batch(move |pings: Vec<Change<Ping>>, _| {
            Ok(pings
                .iter()
                .try_for_each(|ping| delays.send(Timestamp::now().since(ping.row().at)))?)
        });
        let pings = self.session.read_stream().source(self.db.changes("pings")).load::<Ping>()?;
        let writer = pings.write_stream().output_mode(Changes).sink(sink);
        let query = writer.checkpoint_location(folder.path().join("checkpoint")).start()?;
        query.process_all_available()?;
        time(
            "pgbench",
            &["-n", "-c", "8", "--rate", "1000", "--time", "20", "--file", &script, &self.url],
        )?;
        query.process_all_available()?;
        query.stop()?;
        let mut delays = Vec::from_iter(arrived.try_iter());
        assert_eq!(delays.len(), self.value::<usize>("SELECT count(*) FROM pings")?);
        delays.sort();
        let [p50, p99] = [50, 99].map(|percent| delays[delays.len() * percent / 100]);
        println!(
            "delay: p50 {p50:.1?}, p99 {p99:.1?}, at {} transactions a second",
            delays.len() / 20
        );
        self.drop_slot(&query)
    }
}

fn run() -> Result<(), BoxError> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [url, scale] = &arguments[..] else {
        return Err("usage: capture_bench DATABASE_URL SCALE".into());
    };
    let bench = Bench { url: url.clone(), db: Postgres::new(url)?, session: Session::new()? };
    time("pgbench", &["--initialize", "--scale", scale, url])?;
    let accounts = scale.parse::<i64>()? * 100_000;
    bench.sink(accounts)?;
    bench.throughput(accounts)?;
    bench.delay()
}

fn main() -> ExitCode {
    penstock_tests::exit(run())
}
