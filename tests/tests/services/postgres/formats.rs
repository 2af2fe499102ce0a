//! `format("postgres")`, and rows whose columns are known only at run time.

use penstock::ErrorKind::{Data, Query};
use penstock::prelude::*;
use penstock::storage::MemoryStore;
use penstock::{OutputMode, Row, Value};

use super::database::Database;
use super::rig::{Item, Rig, fails, item, session};

#[test]
fn the_format_writes_and_reads_by_its_options() {
    let db = Database::new("");
    let session =
        Session::builder().workers(1).format_option("postgres", "url", db.url()).build().unwrap();
    let input = MemoryStream::new();
    input.add([item(1, "a"), item(1, "b"), item(2, "\0")]);
    let write = |mode: OutputMode, options: &[(&str, &str)]| {
        let rows = session.read_stream().source(input.clone()).load::<Item>()?;
        let writer = rows.write_stream().output_mode(mode).format("postgres");
        let writer =
            options.iter().fold(writer, |writer, (name, value)| writer.option(name, value));
        writer.checkpoint_store(MemoryStore::new()).start()?.process_all_available()
    };
    let common = [("createTable", "true"), ("quarantine", "rejects"), ("retry_for_ms", "1000")];
    let (log, last) = ([("table", "log"), ("shared", "true")], [("table", "last"), ("key", " id")]);
    write(OutputMode::Update, &[&common[..], &last].concat()).unwrap();
    for _ in 0..2 {
        write(OutputMode::Append, &[&common[..], &log].concat()).unwrap();
    }
    assert_eq!(db.sql("SELECT (SELECT count(*) FROM log), (SELECT count(*) FROM rejects)"), "4|3");
    fails(write(OutputMode::Update, &log), Query, &["only append mode"]);
    fails(write(OutputMode::Append, &[]), Query, &["`table` is required"]);

    let reader = || session.read().format("postgres");
    let table = reader().option("table", "last").load::<Item>().unwrap();
    assert_eq!(table.collect().unwrap(), [item(1, "b")]);
    let query = reader().option("query", "SELECT count(*), max(name) FROM log");
    assert_eq!(query.load::<(u32, String)>().unwrap().collect().unwrap(), [(4, "b".to_owned())]);
    fails(reader().load::<Item>(), Query, &["either `table` or `query`"]);
}

#[test]
fn untyped_rows_take_their_columns_from_the_table() {
    let db = Database::new(
        "CREATE TABLE t (id int PRIMARY KEY, at timestamptz, tags text[], note jsonb, price numeric DEFAULT 1.50)",
    );
    let fields = [
        ("id", Value::Int(1)),
        ("at", Value::Timestamp(Timestamp::from_secs(60))),
        ("tags", Value::List(vec![Value::Text("a".into()), Value::Null])),
        ("note", Value::Text("12".into())),
    ];
    let (rig, sink) = (Rig::<Row>::new(), db.postgres().upsert("t", ["id"]));
    rig.write(sink.clone(), [fields.iter().cloned().collect()]).unwrap();
    assert_eq!(db.sql("TABLE t"), r#"1|1970-01-01 00:01:00+00|{a,NULL}|"12"|1.50"#);

    let session = session();
    let reader = session.read().format("postgres").option("url", db.url()).option("table", "t");
    let expected: Row = fields.into_iter().chain([("price", Value::Text("1.50".into()))]).collect();
    assert_eq!(reader.load::<Row>().unwrap().collect().unwrap(), [expected]);

    let stray = [("id", Value::Int(2)), ("colour", Value::Null)].into_iter().collect();
    fails(rig.write(sink, [stray]), Data, &["`colour` is not one of the columns"]);
    let absent = db.postgres().append("absent").create_table();
    fails(Rig::<Row>::new().start(absent), Query, &["no fixed columns"]);
}
