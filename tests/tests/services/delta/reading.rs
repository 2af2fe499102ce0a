//! Following tables that `deltalake` writes.

use penstock::{ErrorKind, Row};

use super::rig::*;

#[test]
fn the_snapshot_comes_first_and_a_compaction_adds_nothing() {
    let lake =
        Lake::made_by("sales([0, 1], partition_by=['shop']); sales([2]); table().delete('id = 0')");
    let rows = MemorySink::new();
    let stream = lake.session.read_stream().source(lake.table()).load::<Sale>().unwrap();
    let query = stream
        .write_stream()
        .sink(rows.clone())
        .checkpoint_location(lake.path("c"))
        .start()
        .unwrap();
    for step in
        ["pass", "sales([3], 'south')", "table().optimize.compact()", "expire(0); sales([4])"]
    {
        lake.python(step);
        query.process_all_available().unwrap();
        assert_eq!(sorted(rows.rows()), lake.sales(), "{step}");
    }
    query.stop().unwrap();
    lake.python("sales([5]); table().optimize.compact(); sales([6])");
    assert_eq!(lake.new_ids(lake.table(), "c"), [5, 6]);
}

#[test]
fn each_row_comes_once_for_any_batches_workers_and_restarts() {
    let lake = Lake::made_by(
        "from deltalake import WriterProperties
def some(start): sales(range(start, start + 30), writer_properties=WriterProperties(max_row_group_size=7))",
    );
    let (mut written, mut rng) = (0, fastrand::Rng::with_seed(21));
    let rows = MemorySink::new();
    for round in 0..24 {
        for _ in 0..if round == 0 { 4 } else { rng.usize(..2) } {
            lake.python(&format!("some({written})"));
            written += 30;
        }
        if round % 8 == 7 {
            lake.python("table().optimize.compact()");
        }
        let session =
            Session::builder().workers(rng.usize(1..5)).max_batch_bytes(rng.u64(1..10_000));
        let session = session.build().unwrap();
        let stream = session.read_stream().source(lake.table()).load::<Sale>().unwrap();
        // The sink fails after a few batches, each of which it is given again.
        let (mut left, sink) =
            (if round == 23 { usize::MAX } else { rng.usize(1..3) }, rows.clone());
        let batches = stream.write_stream().sink(sink);
        let stop = foreach_batch(move |_: Vec<Sale>, _| {
            left = left.checked_sub(1).ok_or("enough")?;
            Ok(())
        });
        let again = session.read_stream().source(lake.table()).load::<Sale>().unwrap();
        let writer = batches.also(again, Append, stop).checkpoint_location(lake.path("c"));
        let ended =
            writer.trigger(Trigger::available_now()).start().and_then(|it| it.await_termination());
        ended.unwrap_or_else(|error| assert_mentions(error, &["enough"]));
    }
    assert_eq!(ids(rows.rows()), Vec::from_iter(0..written));
}

#[test]
fn a_deletion_fails_by_name_after_the_commits_before_it() {
    let lake = Lake::made_by("sales([0, 1])");
    assert_eq!(lake.new_ids(lake.table(), "c"), [0, 1]);
    lake.python("sales([2]); table().delete('id = 0'); sales([3])");
    let (rows, outcome) = lake.follow::<Sale>(lake.table(), "c");
    assert_eq!(ids(rows), [2]);
    assert_mentions(
        outcome.unwrap_err(),
        &["version 2 of", "(DELETE)", "changes()", "skip_change_commits"],
    );
    assert_mentions(lake.follow::<Sale>(lake.table(), "c").1.unwrap_err(), &["version 2 of"]);
    assert_eq!(lake.new_ids(lake.table().skip_change_commits(), "c"), [3]);
}

#[test]
fn a_first_run_starts_at_a_version_or_a_time_and_later_ones_carry_on() {
    let lake = Lake::made_by(
        "for id in range(4):
    sales([id]); os.utime(f't/_delta_log/{id:020}.json', (1000 * id,) * 2)",
    );
    let at = |seconds| lake.table().starting_timestamp(Timestamp::from_secs(seconds));
    assert_eq!(lake.new_ids(lake.table().starting_version(2), "version"), [2, 3]);
    assert_eq!(lake.new_ids(at(1000), "time"), [1, 2, 3]);
    assert_eq!(lake.new_ids(at(-5), "early"), [0, 1, 2, 3]);
    assert_eq!(lake.new_ids(at(3001), "late"), [0; 0]);
    assert_eq!(lake.new_ids(lake.table().starting_at_latest(), "latest"), [0; 0]);
    lake.python("sales([4]); expire(3)");
    for name in ["version", "time", "late", "latest"] {
        assert_eq!(lake.new_ids(lake.table().starting_version(0), name), [4], "{name}");
    }
    for (table, words) in [
        (lake.table().starting_version(1), "no longer has version 1"),
        (lake.table().starting_version(6), "newest is 4"),
        (at(1000), "no longer goes back"),
        (at(1 << 36), "in the future"),
    ] {
        assert_mentions(lake.follow::<Sale>(table, "refused").1.unwrap_err(), &[words]);
    }
}

#[test]
fn falling_behind_the_log_or_a_vacuum_is_an_error() {
    let lake = Lake::made_by("sales([0])");
    assert_eq!(lake.new_ids(lake.table(), "log"), [0]);
    lake.python("sales([1]); sales([2])");
    assert_eq!(lake.new_ids(lake.table(), "vacuum"), [0, 1, 2]);
    lake.python("expire(2)");
    let (rows, outcome) = lake.follow::<Sale>(lake.table(), "log");
    assert_mentions(outcome.unwrap_err(), &["no longer has version 1", "logRetentionDuration"]);
    assert_eq!(rows, []);
    lake.python("sales([3]); table().optimize.compact(); table().vacuum(0, False, False)");
    assert_mentions(
        lake.follow::<Sale>(lake.table(), "vacuum").1.unwrap_err(),
        &["version 3", "vacuumed"],
    );
}

#[test]
fn a_running_query_notices_a_cleaned_log_and_another_table() {
    for (change, words) in [
        ("sales([1]); sales([2]); expire(2)", "no longer has version 1"),
        ("shutil.rmtree(PATH); sales([7]); sales([8])", "not the one that the query began with"),
    ] {
        let lake = Lake::made_by("sales([0]); shutil.copytree('t', 'next'); PATH = 'next'");
        lake.python("os.rename('t', 'first'); os.symlink('first', 't')");
        lake.python(change);
        let (rows, stream) = (MemorySink::new(), lake.session.read_stream().source(lake.table()));
        let query =
            stream.load::<Sale>().unwrap().write_stream().sink(rows.clone()).start().unwrap();
        query.process_all_available().unwrap();
        // The query sees no step of the change but the last.
        lake.python(
            "os.symlink('../next/_delta_log', 'first/new'); os.rename('first/_delta_log', 'old')
os.rename('first/new', 'first/_delta_log')",
        );
        let error = query.process_all_available().unwrap_err();
        assert!(
            [words, "no Delta table"].iter().any(|it| error.to_string().contains(it)),
            "{error}"
        );
        assert_eq!(ids(rows.rows()), [0]);
    }
}

#[test]
fn commits_without_rows_keep_a_query_within_the_retention() {
    let lake = Lake::made_by("sales([0]); sales([1])");
    assert_eq!(lake.new_ids(lake.table(), "c"), [0, 1]);
    lake.python("table().optimize.compact(); table().alter.set_table_description('sales')");
    assert_eq!(lake.new_ids(lake.table(), "c"), [0; 0]);
    lake.python("sales([2]); expire(4)");
    assert_eq!(lake.new_ids(lake.table(), "c"), [2]);
}

#[test]
fn an_added_column_is_none_before_it_and_a_lost_one_fails_by_name() {
    #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Record)]
    struct Noted {
        id: i64,
        note: Option<String>,
    }
    let lake = Lake::made_by("sales([0])");
    let noted = |table| {
        let (rows, outcome) = lake.follow::<Noted>(table, "c");
        outcome.map(|()| sorted(rows).into_iter().map(|row| row.note).collect::<Vec<_>>())
    };
    assert_eq!(noted(lake.table()).unwrap(), [None]);
    lake.python(
        "sales([1]); append({'id': [2], 'shop': ['x'], 'note': ['new']}, schema_mode='merge')",
    );
    assert_eq!(noted(lake.table()).unwrap(), [None, Some("new".into())]);
    assert_eq!(lake.new_ids(lake.table(), "other"), [0, 1, 2]);
    lake.python("sales([3], mode='overwrite', schema_mode='overwrite'); sales([4])");
    assert_mentions(
        noted(lake.table().skip_change_commits()).unwrap_err(),
        &["version 3", "`note`"],
    );
    assert_eq!(lake.new_ids(lake.table().skip_change_commits(), "other"), [4]);
}

#[test]
fn a_bad_row_names_its_file_row_and_column() {
    let lake = Lake::made_by("append({'id': [1, None], 'shop': ['a', 'b']})");
    let error = lake.read::<Sale>(lake.table()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Data);
    assert_mentions(error, &[".parquet, row 2", "`id`"]);
}

#[test]
fn a_query_may_read_partition_columns_alone_or_no_column() {
    let lake = Lake::made_by("sales([0, 1], partition_by=['shop']); sales([2], 'south')");
    let table = || lake.session.read().source(lake.table()).load::<Sale>().unwrap();
    let shops = stream_query! { from s in table(); select s.shop; };
    assert_eq!(sorted(shops.collect().unwrap()), ["north", "north", "south"]);
    assert_eq!(
        stream_query! { from s in table(); aggregate n = count(); select n; }.collect().unwrap(),
        [3]
    );
}

#[test]
fn it_is_a_table_for_joins() {
    let lake = Lake::made_by("sales([1, 2]); sales([3], 'south'); table().delete('id = 2')");
    let (input, rows) = (MemoryStream::new(), MemorySink::new());
    let query = stream_query! {
        from id in lake.session.read_stream().source(input.clone()).load::<i64>().unwrap();
        join s in lake.session.read().source(lake.table()).load::<Sale>().unwrap() on id == s.id;
        select s.shop;
        into rows.clone();
    };
    feed(&query.start().unwrap(), &input, vec![1, 2, 3]);
    assert_eq!(sorted(rows.rows()), ["north", "south"]);
}

#[test]
fn it_is_read_and_written_by_its_name() {
    let lake = Lake::made_by("sales([0]); sales([1], 'south')");
    let reader =
        || lake.session.read_stream().format("delta").option("path", lake.path("t").display());
    let stream = reader().option("startingVersion", 1).load::<Sale>().unwrap();
    let writer = stream.write_stream().format("delta").option("path", lake.path("copy").display());
    let writer = writer.partition_by(["shop"]).checkpoint_location(lake.path("c"));
    writer.trigger(Trigger::available_now()).start().unwrap().await_termination().unwrap();
    let rows = lake.session.read().format("delta").option("path", lake.path("t").display());
    assert_eq!(rows.load::<Row>().unwrap().collect().unwrap().len(), 2);
    lake.python("PATH = 'copy'; same(table().metadata().partition_columns, ['shop'])");
    assert_eq!(lake.sales(), sales([1], "south"));
    assert_mentions(
        reader().option("roll_after", "1s").load::<Sale>().unwrap_err(),
        &["unknown option"],
    );
}

#[test]
fn what_cannot_be_read_is_refused_at_the_start() {
    let lake = Lake::new();
    let refusal = |table| lake.follow::<Sale>(table, "c").1.unwrap_err();
    assert_mentions(refusal(lake.table()), &["no Delta table at"]);
    assert_mentions(refusal(Delta::new("gs://bucket/t")), &["gs://", "another kind"]);
    lake.python("sales([0])");
    assert_mentions(refusal(lake.table().roll_after(secs(1))), &["`roll_after` does not apply"]);
    let own =
        lake.session.read_stream().source(lake.table()).load::<Sale>().unwrap().write_stream();
    let own = own.sink(lake.table()).checkpoint_location(lake.path("own")).start();
    assert_mentions(own.unwrap_err(), &["its own output"]);
    lake.python(
        "features = {'readerFeatures': ['teleport'], 'writerFeatures': ['teleport']}
with open(f't/_delta_log/{1:020}.json', 'w') as log:
    json.dump({'protocol': {'minReaderVersion': 3, 'minWriterVersion': 7} | features}, log)",
    );
    assert_mentions(refusal(lake.table()), &["teleport"]);
}

#[test]
fn a_log_cannot_send_a_reader_to_a_server() {
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let lake = Lake::made_by(&format!(
        "sales([0])
add = {{'path': 'http://{}/a?X-Amz-Signature=1', 'partitionValues': {{}}, 'size': 1, 'modificationTime': 0, 'dataChange': True}}
with open(f't/_delta_log/{{1:020}}.json', 'w') as log: json.dump({{'add': add}}, log)",
        server.local_addr().unwrap()
    ));
    assert_mentions(lake.read::<Sale>(lake.table()).unwrap_err(), &["other storage"]);
    server.set_nonblocking(true).unwrap();
    assert!(server.accept().is_err());
}

#[test]
fn each_file_of_a_backlog_is_read_with_the_columns_of_its_version() {
    #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Record)]
    struct Noted {
        id: i64,
        #[serde(alias = "shop")]
        store: Option<String>,
        #[serde(default)]
        note: String,
    }
    let lake = Lake::made_by(
        "sales([0]); append({'id': [1], 'shop': ['x'], 'note': ['new']}, schema_mode='merge')
append({'id': [9.0], 'shop': ['y'], 'note': ['']}, 'overwrite', schema_mode='overwrite')
append({'id': [2.0], 'shop': ['y'], 'note': ['']})
append({'id': [3], 'note': ['']}, 'overwrite', schema_mode='overwrite')",
    );
    let (rows, outcome) =
        lake.follow::<Noted>(lake.table().starting_version(0).skip_change_commits(), "c");
    let row =
        |id, store: &str, note: &str| Noted { id, store: Some(store.into()), note: note.into() };
    assert_eq!(sorted(rows), [row(0, "north", ""), row(1, "x", "new"), row(2, "y", "")]);
    assert_mentions(outcome.unwrap_err(), &["version 4", "`shop`"]);
}
