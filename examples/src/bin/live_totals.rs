//! Follows the tables of pgbench, and keeps two more in the same database until it is stopped:
//! `ledger_totals`, with the sum of each table's balances, and `top_accounts`, with the ten highest.
//!
//! Each of pgbench's transactions adds one amount to all three tables, and a commit of the query has
//! only whole transactions. So the three sums are equal whenever they are read.

use penstock::connectors::postgres::Postgres;
use penstock::prelude::*;

#[derive(Clone, Serialize, Deserialize, Record)]
struct Account {
    aid: i64,
    abalance: i64,
}

#[derive(Clone, Serialize, Deserialize, Record)]
struct Teller {
    tbalance: i64,
}

#[derive(Clone, Serialize, Deserialize, Record)]
struct Branch {
    bbalance: i64,
}

fn follow(url: &str, checkpoint: &str) -> penstock::Result<()> {
    let (db, session) = (Postgres::new(url)?, Session::builder().stop_on_signal(true).build()?);
    let accounts =
        session.read_stream().source(db.changes("pgbench_accounts")).load::<Account>()?;
    let tellers = session.read_stream().source(db.changes("pgbench_tellers")).load::<Teller>()?;
    let branches = session.read_stream().source(db.changes("pgbench_branches")).load::<Branch>()?;

    let balances = (accounts.clone().map(|a| (a.abalance, 0, 0)))
        .union(tellers.map(|t| (0, t.tbalance, 0)))
        .union(branches.map(|b| (0, 0, b.bbalance)));
    let totals = stream_query! {
        from (account, teller, branch) in balances;
        aggregate accounts = sum(account), tellers = sum(teller), branches = sum(branch);
        select { id: 1, accounts, tellers, branches };
    };
    let query = stream_query! {
        from a in accounts;
        top 10 by a.abalance desc, a.aid as rank;
        select { rank, aid: a.aid, abalance: a.abalance };
        into db.upsert("top_accounts", ["rank"]).create_table();
        mode Changes;
        checkpoint checkpoint;
    }
    .also(totals, Changes, db.upsert("ledger_totals", ["id"]).create_table())
    .start()?;
    query.await_termination()
}

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [url, checkpoint] = &arguments[..] else {
        eprintln!("usage: live_totals DATABASE_URL CHECKPOINT_DIR");
        std::process::exit(2);
    };
    if let Err(error) = follow(url, checkpoint) {
        eprintln!("error: {error}");
        std::process::exit(1);
    }
}
