//! Rows that the server refuses after the query has committed them.

use penstock::ErrorKind::Data;
use penstock::prelude::*;

use super::database::Database;
use super::relay::{Break, Relay};
use super::rig::{IDS, Rig, fails, item, items};

#[test]
fn a_rejected_row_fails_the_query_by_name_until_something_changes() {
    let db = Database::new(
        "CREATE TABLE items (id bigint CONSTRAINT lucky CHECK (id <> 13), name text)",
    );
    let (rig, sink) = (Rig::new(), db.postgres().append("items"));
    let parts = ["row 3 of batch 0", "\"lucky\"", r#"{"id":13,"name":"x"}"#, "quarantine(..)"];
    fails(rig.write(sink.clone(), items(11..=15)), Data, &parts);
    fails(rig.start(sink.clone()), Data, &parts);
    assert_eq!((&*db.sql(IDS), &*db.sql("SELECT count(*) FROM penstock_markers")), ("~", "0"));

    rig.write(sink.clone().quarantine("rejects"), []).unwrap();
    assert_eq!(db.sql(IDS), "11,12,14,15");
    assert_eq!(db.sql("SELECT batch_id, data FROM rejects"), r#"0|{"id":13,"name":"x"}"#);

    fails(rig.write(sink.clone(), items([13])), Data, &["row 1 of batch 1"]);
    db.sql("ALTER TABLE items DROP CONSTRAINT lucky");
    rig.write(sink, []).unwrap();
    assert_eq!(db.sql(IDS), "11,12,13,14,15");
}

#[test]
fn each_kind_of_rejection_is_quarantined_once_with_its_cause() {
    type Wide = (u64, Option<String>, Timestamp, i32, (String,));
    let columns = "_1 bigint PRIMARY KEY, _2 varchar(3) NOT NULL, _3 timestamptz, \
                   _4 int REFERENCES known DEFERRABLE INITIALLY DEFERRED, _5 jsonb";
    let db = Database::new(&format!(
        "CREATE TABLE known (id int PRIMARY KEY); INSERT INTO known VALUES (1); \
         CREATE FUNCTION veto() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'vetoed'; END $$; \
         CREATE TABLE copied ({columns}); CREATE TABLE upserted ({columns}); \
         CREATE TRIGGER veto BEFORE INSERT ON copied FOR EACH ROW WHEN (NEW._1 = 8) EXECUTE FUNCTION veto(); \
         CREATE TRIGGER veto BEFORE INSERT ON upserted FOR EACH ROW WHEN (NEW._1 = 8) EXECUTE FUNCTION veto()"
    ));
    let row = |id, text: Option<&str>| -> Wide {
        (id, text.map(String::from), Timestamp::EPOCH, 1, (String::new(),))
    };
    let ok = || Some("ok".to_owned());
    let bad = [
        (row(u64::MAX, Some("ok")), "out of range for type bigint"),
        (row(2, Some("a\0b")), "column `_2`: Postgres cannot store a NUL"),
        (row(3, Some("long")), "too long"),
        (row(4, None), "not-null"),
        (
            (5, ok(), Timestamp::from_micros(i64::MIN / 10), 1, Default::default()),
            "timestamp out of range",
        ),
        ((6, ok(), Timestamp::EPOCH, 2, Default::default()), "foreign key"),
        ((7, ok(), Timestamp::EPOCH, 1, ("\0".into(),)), "Unicode escape"),
        (row(8, Some("ok")), "vetoed"),
    ];
    let good = (100..108).map(|id| row(id, Some("ok")));
    let rows: Vec<_> = good.zip(&bad).flat_map(|(good, (bad, _))| [bad.clone(), good]).collect();
    let relay = Relay::new(&db);
    for table in ["copied", "upserted"] {
        let (rig, kept) = (Rig::new(), format!("{table}_rejects"));
        let query = match table {
            "copied" => rig.start(relay.postgres().append(table).quarantine(&kept)),
            _ => rig.start(relay.postgres().upsert(table, ["_1"]).quarantine(&kept)),
        };
        relay.arm("COMMIT\0", if table == "copied" { Break::Before } else { Break::After });
        rig.feed(&query.unwrap(), rows.clone()).unwrap();
        relay.await_break();
        assert_eq!(db.sql(&format!("SELECT count(*), min(_1) FROM {table}")), "8|100");
        let kept = db.sql(&format!("SELECT data, error FROM {kept}"));
        assert_eq!(kept.lines().count(), bad.len(), "{kept}");
        for (row, cause) in &bad {
            let json = serde_json::to_string(row).unwrap();
            assert!(
                kept.lines().any(|line| line.starts_with(&json) && line.contains(cause)),
                "{cause}: {kept}"
            );
        }
    }
}

#[test]
fn of_repeated_keys_the_rows_that_fit_are_kept_in_order() {
    let columns = "(id bigint PRIMARY KEY, name text CHECK (name <> 'bad'))";
    let db = Database::new(&format!("CREATE TABLE first {columns}; CREATE TABLE last {columns}"));
    let rows = [item(1, "a"), item(1, "b"), item(1, "bad")];
    Rig::new().write(db.postgres().append("first").quarantine("rejects"), rows.clone()).unwrap();
    Rig::new().write(db.postgres().upsert("last", ["id"]).quarantine("rejects"), rows).unwrap();
    assert_eq!(db.sql("SELECT first.name, last.name FROM first, last"), "a|b");
    assert_eq!(db.sql("SELECT data ->> 'name' FROM rejects ORDER BY target, 1"), "b\nbad\nbad");
}

#[test]
fn a_fault_of_the_table_is_not_blamed_on_its_rows() {
    let (db, rig) = (Database::new(super::rig::ITEMS), Rig::new());
    let query = rig.start(db.postgres().append("items").quarantine("rejects")).unwrap();
    db.sql("ALTER TABLE items DROP COLUMN name");
    fails(
        rig.feed(&query, items([1])),
        penstock::ErrorKind::Query,
        &["\"name\"", "does not exist"],
    );
    assert_eq!(db.sql("SELECT count(*) FROM rejects"), "0");
}

#[test]
fn a_column_that_is_widened_while_the_query_runs_takes_what_it_rejected() {
    let (db, rig) =
        (Database::new("CREATE TABLE items (id int PRIMARY KEY, name text)"), Rig::new());
    let query = rig.start(db.postgres().upsert("items", ["id"]).quarantine("rejects")).unwrap();
    rig.feed(&query, items([1, 5_000_000_000])).unwrap();
    db.sql("ALTER TABLE items ALTER id TYPE bigint");
    rig.feed(&query, items([2, 6_000_000_000])).unwrap();
    assert_eq!(db.sql(IDS), "1,2,6000000000");
    assert_eq!(db.sql("SELECT data ->> 'id' FROM rejects"), "5000000000");
}

#[test]
fn a_row_is_quarantined_whatever_code_its_refusal_has() {
    let db = Database::new(
        "CREATE TABLE items (id bigint PRIMARY KEY, name tsquery); \
         CREATE FUNCTION veto() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN \
             ASSERT NEW.id <> 2; \
             IF NEW.id = 3 THEN RAISE 'vetoed' USING ERRCODE = 'ZZ001'; END IF; \
             IF NEW.id = 4 THEN SELECT 1 INTO STRICT NEW.id WHERE false; END IF; \
             RETURN NEW; END $$; \
         CREATE TRIGGER veto BEFORE INSERT ON items FOR EACH ROW EXECUTE FUNCTION veto(); \
         ALTER TABLE items ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON items USING (id <> 5)",
    );
    let user = &db.name;
    db.sql(&format!(
        "CREATE ROLE {user} LOGIN; GRANT ALL ON items TO {user}; GRANT ALL ON SCHEMA public TO {user}"
    ));
    let server = penstock::connectors::postgres::Postgres::new(&db.url_as(user)).unwrap();
    let rows = items(1..=6).into_iter().chain([item(7, "a & & b")]);
    Rig::new().write(server.upsert("items", ["id"]).quarantine("rejects"), rows).unwrap();
    assert_eq!(db.sql(IDS), "1,6");
    assert_eq!(db.sql("SELECT data ->> 'id' FROM rejects ORDER BY 1"), "2\n3\n4\n5\n7");
}

#[test]
fn the_quarantine_takes_characters_that_the_databases_encoding_lacks() {
    let mut db = Database::new("");
    let latin = format!("{}_latin", db.name);
    db.sql(&format!("CREATE DATABASE {latin} ENCODING LATIN1 LOCALE 'C' TEMPLATE template0"));
    db.name = latin;
    let sink = db.postgres().append("items").create_table().quarantine("rejects");
    Rig::new().write(sink, [item(1, "é"), item(2, "€😀")]).unwrap();
    assert_eq!(db.sql("TABLE items"), "1|é");
    assert_eq!(db.sql("SELECT data FROM rejects"), r#"{"id":2,"name":"\u20ac\ud83d\ude00"}"#);
}
