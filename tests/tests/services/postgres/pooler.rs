//! Through PgBouncer in transaction mode, where nothing may outlive a transaction.

use penstock::connectors::postgres::Postgres;
use penstock::prelude::*;

use super::database::{Database, eventually, psql};
use super::rig::{Rig, read};
use crate::servers::setting;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
enum Size {
    Small,
    Large,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
struct Shirt {
    id: i64,
    size: Size,
    others: Vec<Size>,
    measures: String,
}

#[test]
fn types_of_the_users_own_need_no_prepared_statement() {
    let db = Database::new(
        "CREATE TYPE size AS ENUM ('Small', 'Large'); CREATE TYPE pair AS (a int, b int); \
         CREATE DOMAIN positive AS bigint CHECK (VALUE > 0); CREATE DOMAIN id AS positive; \
         CREATE DOMAIN other AS size; \
         CREATE TABLE shirts (id id PRIMARY KEY, size size, others other[], measures pair)",
    );
    let port = setting("PENSTOCK_TEST_PGBOUNCER_PORT");
    let url = format!("postgres://postgres@127.0.0.1:{port}/{}", db.name);
    let backend = || psql(&url, "SELECT pg_backend_pid()");
    eventually("the pool has two connections", || {
        std::thread::scope(|scope| {
            scope.spawn(|| psql(&url, "SELECT pg_sleep(0.1)"));
            psql(&url, "SELECT pg_sleep(0.1)");
        });
        backend() != backend()
    });

    let shirt =
        |id| Shirt { id, size: Size::Large, others: vec![Size::Small], measures: "(1,2)".into() };
    let (rig, pooled) = (Rig::new(), Postgres::new(&url).unwrap());
    let query = rig.start(pooled.upsert("shirts", ["id"]).quarantine("rejects")).unwrap();
    // A rejected row has the sink look at the table again, which has a type that it has not seen.
    db.sql("CREATE TYPE color AS ENUM ('red'); ALTER TABLE shirts ADD color color");
    rig.feed(&query, [shirt(1), shirt(-1)]).unwrap();
    query.stop().unwrap();
    rig.write(pooled.append("shirts"), [shirt(2)]).unwrap();
    assert_eq!(read::<Shirt>(pooled.table("shirts")).unwrap(), [shirt(1), shirt(2)]);

    // What is left there fails the next process, which numbers its statements from 0 as well.
    for _ in 0..4 {
        assert_eq!(psql(&url, "SELECT name FROM pg_prepared_statements"), "");
    }
}
