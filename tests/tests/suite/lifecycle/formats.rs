//! What is chosen by a string at run time: formats, options, schemas and modes.

use std::sync::Arc;

use penstock::connector::Source;
use penstock::connectors::{DynSink, SinkProvider, SourceProvider};
use penstock::prelude::*;
use penstock::{DataFrame, Options, OutputMode, Result, Row, Schema, Value};

use super::rig::*;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
struct Item {
    n: i64,
}

/// The rows from 0 up to the option `how_many`.
struct Count;

impl SourceProvider for Count {
    fn options(&self) -> &[&str] {
        &["how_many"]
    }

    fn source(&self, options: &Options, _: &Schema) -> Result<Arc<dyn Source<Row>>> {
        let rows = MemoryStream::new();
        rows.add((0..options.require("how_many")?).map(|n| Row::from_iter([("n", Value::Int(n))])));
        Ok(Arc::new(rows))
    }
}

/// Puts the option `prefix` before each row's `n`.
struct Prefixed(Seen<String>);

impl SinkProvider for Prefixed {
    fn options(&self) -> &[&str] {
        &["prefix"]
    }

    fn sink(&self, options: &Options, _: &Schema) -> Result<DynSink> {
        let (prefix, seen) = (options.require::<String>("prefix")?, self.0.clone());
        Ok(DynSink::new(foreach_batch(move |rows: Vec<Row>, _| {
            for row in rows {
                seen.push(format!("{prefix}{}", row.get::<i64>("n")?));
            }
            Ok(())
        })))
    }
}

fn with_formats() -> (Session, Seen<String>) {
    let (session, seen) = (session(1), Seen::new());
    session.register_source("Count", Count);
    session.register_sink("Prefixed", Prefixed(seen.clone()));
    (session, seen)
}

fn items(session: &Session) -> Dataset<Item> {
    session.read_stream().format("count").option("how_many", 2).load().unwrap()
}

#[test]
fn registered_formats_are_found_by_name_in_new_sessions_too() {
    let (first, seen) = with_formats();
    let session = first.new_session();
    let writer = items(&session).write_stream().format("PREFIXED").option("Prefix", "#");
    writer.start().unwrap().process_all_available().unwrap();
    assert_eq!(seen.all(), ["#0", "#1"]);
}

#[test]
fn an_unknown_format_or_option_lists_the_known_ones() {
    let (session, _) = with_formats();
    let (reader, writer) = (|| session.read_stream(), || items(&session).write_stream());
    assert_refused(
        reader().format("cvs").load::<Item>(),
        "no source format `cvs`; the source formats are: count, csv, json",
    );
    assert_refused(
        writer().format("cvs").start(),
        "no sink format `cvs`; the sink formats are: console, csv, json",
    );
    assert_refused(writer().format("cvs").start(), "prefixed");
    assert_refused(
        reader().format("rate").option("speed", 1).load::<Row>(),
        "unknown option `speed` for the source `rate`; its options are: rows_per_second, num_partitions",
    );
    assert_refused(writer().format("console").option("rows", 1).start(), "num_rows, truncate");
    assert_refused(writer().sink(Console::new()).option("truncate", true).start(), "typed sink");
    assert_refused(
        reader().format("count").load::<Item>(),
        "`how_many` is required by the source `count`",
    );
    assert_refused(
        reader().format("count").option("howMany", "x").load::<Item>(),
        "`howMany` cannot be \"x\"",
    );
    assert_refused(reader().load::<Item>(), "nothing says what to read");
}

#[test]
fn hive_is_not_a_streaming_format() {
    let (session, _) = with_formats();
    let words = "`hive` is not a streaming format";
    assert_refused(session.read_stream().format("Hive").load::<Item>(), words);
    assert_refused(items(&session).write_stream().format("hive").start(), words);
}

#[test]
fn options_ignore_case_and_override_the_sessions() {
    let (session, seen) = with_formats();
    let defaults = |builder: penstock::SessionBuilder| {
        builder.format_option("COUNT", "howMany", 3).format_option("prefixed", "prefix", "a")
    };
    session.configure(defaults).unwrap();
    let count = || session.read().format("count");
    assert_eq!(count().load::<Item>().unwrap().collect().unwrap().len(), 3);
    assert_eq!(count().option("HOW_MANY", 1).load::<Item>().unwrap().collect().unwrap().len(), 1);

    let writer = || items(&session).write_stream().format("prefixed");
    writer().start().unwrap().drain().unwrap();
    writer().option("PREFIX", "b").start().unwrap().drain().unwrap();
    assert_eq!(seen.all(), ["a0", "a1", "b0", "b1"]);
}

#[test]
fn the_name_and_the_checkpoint_can_be_options() {
    let ((session, _), folder) = (with_formats(), tempfile::tempdir().unwrap());
    let writer = items(&session).write_stream().format("noop").option("queryName", "named");
    let query = writer.option("checkpointLocation", folder.path().display()).start().unwrap();
    query.stop().unwrap();
    assert_eq!(query.name(), Some("named"));
    assert!(folder.path().join("metadata").exists());
}

#[test]
fn a_data_frame_takes_its_schema_at_run_time() {
    let (session, folder) = (session(2), tempfile::tempdir().unwrap());
    std::fs::write(folder.path().join("a.csv"), "city,n\nOslo,1\nRome,2\nOslo,4\n").unwrap();
    let reader = || session.read_stream().format("csv").option("path", folder.path().display());
    let schema = Schema::record([("city", Schema::String), ("n", Schema::I64)]);
    assert_refused(reader().load::<Row>(), "call `schema(..)`");
    assert_refused(reader().schema(schema.clone()).load::<Item>(), "differs from the row type's");

    let frame: DataFrame = reader().schema(schema).load().unwrap();
    let oslo = frame.filter(|row| row.get::<String>("city").is_ok_and(|city| city == "Oslo"));
    oslo.write_stream().format("memory").query_name("oslo").start().unwrap().drain().unwrap();
    let rows = session.table::<Row>("oslo").unwrap().collect().unwrap();
    assert_eq!(Vec::from_iter(rows.iter().map(|row| row.get::<i64>("n").unwrap())), [1, 4]);
}

#[test]
fn what_is_chosen_at_run_time_is_refused_in_the_compilers_words() {
    let (session, _) = with_formats();
    let mode = |text: &str| text.parse::<OutputMode>().unwrap();
    let counts = stream_query! { from i in items(&session); group by i.n; aggregate rows = count(); select (n, rows); };
    let writer = |text| counts.clone().write_stream().output_mode(mode(text));
    assert_refused(
        "upsert".parse::<OutputMode>(),
        "the modes are append, update, complete and changes",
    );
    assert_refused(
        writer("Append").format("noop").start(),
        "append mode cannot emit a running total",
    );
    assert_refused(
        writer("update").format("csv").option("path", "unused").start(),
        "this sink takes only append mode",
    );
    assert_refused(
        writer("complete").format("noop").trigger(Trigger::real_time(NEVER)).start(),
        "complete mode needs a micro-batch trigger",
    );
    let plain = || items(&session).write_stream();
    assert_refused(
        plain().output_mode(mode("complete")).format("noop").start(),
        "complete mode needs an aggregate",
    );
    assert_refused(
        plain().format("prefixed").option("prefix", "").trigger(Trigger::continuous(NEVER)).start(),
        "this sink needs a micro-batch trigger",
    );
    let query = writer("UPDATE").format("noop").start().unwrap();
    assert!(query.explain().contains("update mode"), "{}", query.explain());
}

#[test]
fn partition_by_is_for_file_sinks_only() {
    let ((session, _), folder) = (with_formats(), tempfile::tempdir().unwrap());
    let writer = || items(&session).write_stream().partition_by(["n"]);
    assert_refused(writer().format("noop").start(), "`partition_by` is for the file formats");
    assert_refused(writer().sink(Console::new()).start(), "`partition_by` is for the file formats");

    let output = folder.path().join("out");
    let files = writer().format("json").option("path", output.display());
    files.checkpoint_location(folder.path().join("checkpoint")).start().unwrap().drain().unwrap();
    assert!(output.join("n=0").is_dir() && output.join("n=1").is_dir());
}
