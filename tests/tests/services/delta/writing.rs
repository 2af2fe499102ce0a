//! Appending, to a new table and to those of others.

use penstock::ErrorKind;
use penstock::connector::BadRow;
use rust_decimal::Decimal;

use super::rig::*;

#[test]
fn it_appends_beside_another_writer_and_keeps_the_log_short() {
    let (lake, input) = (Lake::new(), MemoryStream::new());
    let query = lake.start(&input, lake.table().partition_by(["shop"]), "c").unwrap();
    assert_eq!(lake.sales(), []);
    for id in 0..12 {
        feed(&query, &input, sales([2 * id], "north"));
        lake.python(&format!("sales([{}]); table().optimize.compact()", 2 * id + 1));
    }
    feed(&query, &input, sales([24], "north"));
    query.stop().unwrap();
    assert_eq!(lake.sales(), sales(0..25, "north"));
    lake.python(
        "assert table().version() - json.load(open('t/_delta_log/_last_checkpoint'))['version'] < 10
same(glob.glob('t/_penstock/*/*'), [])
same(next(table().history())['operation'], 'STREAMING UPDATE')
newest = json.load(open('t/_delta_log/_last_checkpoint'))['version']
for version in range(newest): os.remove(f't/_delta_log/{version:020}.json')",
    );
    let query = lake.start(&input, lake.table(), "c").unwrap();
    feed(&query, &input, sales([25], "north"));
    assert_eq!(lake.sales(), sales(0..26, "north"));
}

#[test]
fn rows_take_the_columns_of_a_table_that_exists() {
    #[derive(Clone, Serialize, Deserialize, Record)]
    struct Inner {
        b: u32,
        a: Option<String>,
    }
    #[derive(Clone, Serialize, Deserialize, Record)]
    struct Order {
        id: Option<u64>,
        price: Decimal,
        inner: Vec<Inner>,
        shop: String,
    }
    let lake = Lake::made_by(
        "inner = pa.list_(pa.struct({'A': pa.string(), 'extra': pa.bool_(), 'b': pa.int64()}))
schema = pa.schema([('Shop', pa.string()), ('extra', pa.list_(pa.int8())), ('inner', inner),
    ('price', pa.decimal128(5, 2)), pa.field('ID', pa.int64(), False)])
append(schema.empty_table(), partition_by=['Shop'], configuration={'delta.enableChangeDataFeed': 'true'})",
    );
    let order = |id, price: &str| Order {
        id,
        price: price.parse().unwrap(),
        inner: vec![Inner { b: 7, a: Some("x".into()) }],
        shop: "north".into(),
    };
    let (input, bad) = (MemoryStream::new(), MemorySink::<BadRow>::new());
    let writer =
        lake.session.read_stream().source(input.clone()).load::<Order>().unwrap().write_stream();
    let query =
        writer.sink(lake.table()).dead_letters(bad.clone()).checkpoint_location(lake.path("c"));
    let rows = vec![
        order(None, "1"),
        order(Some(1), "2.50"),
        order(Some(u64::MAX), "1"),
        order(Some(2), "0.001"),
    ];
    feed(&query.start().unwrap(), &input, rows);
    lake.python(
        "same(sql('select * from t'), [{'Shop': 'north', 'extra': None, 'price': Decimal('2.5'), 'ID': 1,
    'inner': [{'A': 'x', 'extra': None, 'b': 7}]}])",
    );
    assert_eq!(bad.rows().len(), 3);
    assert_mentions(
        format!("{:?}", bad.rows()),
        &["missing value", "18446744073709551615", "decimal(5, 2)"],
    );
}

#[test]
fn a_table_that_does_not_fit_is_refused_by_name_and_left_alone() {
    let lake = Lake::new();
    let required = "pa.schema([('id', pa.int64()), ('shop', pa.string()), pa.field('must', pa.int8(), False)])";
    for (script, words) in [
        ("append({'id': [1]})", &["no column `shop`"][..]),
        ("append({'id': ['1'], 'shop': ['a']})", &["`id`", "string", "long"]),
        ("append({'id': pa.array([1], pa.int32()), 'shop': ['a']})", &["`id`", "integer"]),
        (&format!("append({required}.empty_table())"), &["`must`", "NOT NULL"]),
        ("sales([1])", &["`partition_by` is [shop]"]),
        (
            "sales([1], partition_by=['shop']); table().alter.add_constraint({'big': 'id > 0'})",
            &["check constraint `big`"],
        ),
        (
            "os.makedirs('t/shop=a'); open('t/shop=a/old.parquet', 'w')",
            &["no Delta table", "old.parquet"],
        ),
        ("write_deltalake('t/orders', pa.table({'id': [1]}))", &["no Delta table", "orders/"]),
    ] {
        lake.python("shutil.rmtree('t', ignore_errors=True)");
        lake.python(script);
        let files = "sorted(glob.glob('t/**', recursive=True))";
        let before: Vec<String> = lake.value(files);
        let table = lake.table().partition_by(script.starts_with("sales").then_some("shop"));
        let error = lake.start(&MemoryStream::<Sale>::new(), table, "c").unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Query, "{error}");
        assert_mentions(error, words);
        assert_eq!(lake.value::<Vec<String>>(files), before);
    }
    let new = Delta::new(lake.path("new")).partition_by(["town"]);
    assert_mentions(lake.write(&sales([1], "a"), new).unwrap_err(), &["town"]);
}

#[test]
fn a_protocol_that_only_allows_constraints_is_kept_and_one_added_later_is_honoured() {
    let lake = Lake::made_by(
        "sales([0], configuration={'delta.enableChangeDataFeed': 'true'}); before = str(table().protocol())",
    );
    let input = MemoryStream::new();
    let query = lake.start(&input, lake.table(), "c").unwrap();
    (1..=10).for_each(|id| feed(&query, &input, sales([id], "north")));
    query.stop().unwrap();
    lake.python(
        "same(table().protocol().min_writer_version, 4)
same(len(pa.table(table().load_cdf(0).read_all())), 11)
for version in range(10): os.remove(f't/_delta_log/{version:020}.json')
same(str(table().protocol()), before)",
    );
    let query = lake.start(&input, lake.table(), "c").unwrap();
    lake.python("table().alter.add_constraint({'small': 'id < 11'})");
    input.add(sales([11], "north"));
    assert_mentions(query.process_all_available().unwrap_err(), &["check constraint `small`"]);
    assert_eq!(lake.sales(), sales(0..11, "north"));
}

#[test]
fn rolling_makes_few_commits_of_large_files() {
    let (lake, input) = (Lake::new(), MemoryStream::new());
    let query =
        lake.start(&input, lake.table().partition_by(["shop"]).roll_after(days(1)), "c").unwrap();
    for id in 0..10 {
        feed(&query, &input, [sales([id], "north"), sales([10 + id], "south")].concat());
    }
    assert_eq!(lake.sales(), []);
    query.stop().unwrap();
    assert_eq!(lake.sales(), [sales(0..10, "north"), sales(10..20, "south")].concat());
    lake.python("same((table().version(), len(table().file_uris())), (1, 2))");

    let query = lake.start(&input, lake.table().roll_at_bytes(2000), "c").unwrap();
    (20..40).for_each(|id| feed(&query, &input, sales([id], "north")));
    assert!(lake.sales().len() > 30 && lake.value::<u64>("table().version()") < 10);
    query.stop().unwrap();

    let query = lake.start(&input, lake.table().roll_after(millis(50)), "c").unwrap();
    feed(&query, &input, sales([40], "north"));
    lake.python("import time\nfor _ in range(600):\n    if len(sql('select id from t')) < 41: time.sleep(0.05)");
    assert_eq!(ids(lake.sales()), Vec::from_iter(0..41));
}

/// Leaves committed rows waiting, as a crash would.
fn fail_while_holding(lake: &Lake, ids: std::ops::Range<i64>, input: &MemoryStream<Sale>) {
    let rows = lake.session.read_stream().source(input.clone()).load::<Sale>().unwrap();
    let poison = std::sync::Arc::new(std::sync::atomic::AtomicBool::new(false));
    let is_poisoned = poison.clone();
    let rows =
        rows.try_map(move |sale| match is_poisoned.load(std::sync::atomic::Ordering::SeqCst) {
            true => Err("poison"),
            false => Ok(sale),
        });
    let query = rows
        .write_stream()
        .sink(lake.table().roll_after(days(1)))
        .checkpoint_location(lake.path("c"));
    let query = query.start().unwrap();
    (ids.start..ids.end - 1).for_each(|id| feed(&query, input, sales([id], "north")));
    // The log cannot be written to, so not even the failing run can append them.
    lake.python("os.rename('t/_delta_log', 'log')");
    poison.store(true, std::sync::atomic::Ordering::SeqCst);
    input.add(sales([ids.end - 1], "north"));
    query.await_termination().unwrap_err();
    lake.python("os.rename('log', 't/_delta_log')");
}

#[test]
fn rows_that_wait_outlast_a_vacuum_a_new_column_and_the_end_of_rolling() {
    let (lake, input) = (Lake::made_by("sales([0])"), MemoryStream::new());
    fail_while_holding(&lake, 1..5, &input);
    assert_eq!(ids(lake.sales()), [0]);
    lake.python(
        "table().vacuum(0, False, False, full=True)
append({'note': ['x'], 'id': [5], 'shop': ['north']}, schema_mode='merge')",
    );
    let query = lake.start(&input, lake.table(), "c").unwrap();
    query.process_all_available().unwrap();
    assert_eq!(lake.sales(), sales(0..6, "north"));
    lake.python("same(glob.glob('t/_penstock/*/*'), [])");
}

#[test]
fn a_running_sink_follows_the_tables_columns() {
    let (lake, input) = (Lake::made_by("sales([0])"), MemoryStream::new());
    let query = lake.start(&input, lake.table(), "c").unwrap();
    lake.python("append({'note': ['x'], 'id': [1], 'shop': ['north']}, schema_mode='merge')");
    (2..4).for_each(|id| feed(&query, &input, sales([id], "north")));
    assert_eq!(lake.sales(), sales(0..4, "north"));
    lake.python("append({'id': ['text'], 'shop': ['x']}, 'overwrite', schema_mode='overwrite')");
    input.add(sales([4], "north"));
    assert_mentions(query.process_all_available().unwrap_err(), &["`id`"]);
    lake.python("same(sql('select id from t'), [{'id': 'text'}])");
}

#[test]
fn an_idle_sink_does_not_commit_into_a_cleaned_log_or_another_table() {
    let (lake, input) = (Lake::made_by("sales([0])"), MemoryStream::new());
    let query = lake.start(&input, lake.table(), "c").unwrap();
    lake.python("sales([1]); sales([2]); sales([3]); expire(3)");
    feed(&query, &input, sales([4], "north"));
    assert_eq!(lake.sales(), sales(0..5, "north"));
    lake.python("shutil.rmtree('t'); sales([9])");
    input.add(sales([5], "north"));
    assert_mentions(query.process_all_available().unwrap_err(), &["not the one"]);
    lake.python("same(len(glob.glob('t/_delta_log/*.json')), 1)");
}

#[test]
fn a_checkpoint_or_a_table_from_an_older_copy_is_refused() {
    let (lake, input) = (Lake::new(), MemoryStream::new());
    let run = |id| {
        let query = lake.start(&input, lake.table(), "c")?;
        feed(&query, &input, sales([id], "north"));
        query.stop()
    };
    run(0).unwrap();
    lake.python("shutil.copytree('c', 'c0'); shutil.copytree('t', 't0')");
    (1..3).for_each(|id| run(id).unwrap());
    let swap = |name| {
        lake.python(&format!(
            "os.rename('{name}', 'x'); os.rename('{name}0', '{name}'); os.rename('x', '{name}0')"
        ))
    };
    swap("c");
    assert_mentions(run(9).unwrap_err(), &["which this checkpoint has not committed"]);
    ["c", "t"].into_iter().for_each(swap);
    assert_mentions(run(9).unwrap_err(), &["has lost rows"]);
}

#[test]
fn rows_that_wait_lose_no_column_to_a_change_of_the_table() {
    for (columns, words) in
        [("'store': ['x']", "no column `shop`"), ("'Shop': ['x']", "lost the column `shop`")]
    {
        let (lake, input) = (Lake::made_by("sales([0])"), MemoryStream::new());
        let query = lake.start(&input, lake.table().roll_after(days(1)), "c").unwrap();
        feed(&query, &input, sales([1, 2], "north"));
        lake.python(&format!(
            "append({{'id': [9], {columns}}}, 'overwrite', schema_mode='overwrite')"
        ));
        assert_mentions(query.stop().unwrap_err(), &[words]);
        lake.python("same(sql('select id from t'), [{'id': 9}]); table().restore(0)");
        lake.start(&input, lake.table(), "c").unwrap().stop().unwrap();
        assert_eq!(lake.sales(), sales(0..3, "north"));
    }
}

#[test]
fn a_checkpoint_that_a_vacuum_would_delete_is_refused() {
    let (lake, input) = (Lake::made_by("sales([0])"), MemoryStream::<Sale>::new());
    assert_mentions(lake.start(&input, lake.table(), "t/checkpoint").unwrap_err(), &["vacuum"]);
    assert_mentions(lake.follow::<Sale>(lake.table(), "t/checkpoint").1.unwrap_err(), &["vacuum"]);
    lake.start(&input, lake.table(), "t/_checkpoints/sales").unwrap().stop().unwrap();
}

#[test]
fn a_run_from_a_copy_of_the_checkpoint_fails_and_does_not_drop_its_rows_quietly() {
    let (lake, inputs) = (Lake::new(), [MemoryStream::new(), MemoryStream::new()]);
    lake.start(&inputs[0], lake.table(), "c").unwrap().stop().unwrap();
    lake.python("shutil.copytree('c', 'copy')");
    let (other, first) =
        (Session::new().unwrap(), lake.start(&inputs[0], lake.table(), "c").unwrap());
    let second =
        other.read_stream().source(inputs[1].clone()).load::<Sale>().unwrap().write_stream();
    let second = second.sink(lake.table()).checkpoint_location(lake.path("copy")).start().unwrap();
    feed(&first, &inputs[0], sales([1], "north"));
    inputs[1].add(sales([2], "north"));
    assert_eq!(second.process_all_available().unwrap_err().kind(), ErrorKind::Fenced);
}

#[test]
fn each_process_of_a_cluster_reads_and_writes_its_share() {
    let lake = Lake::made_by("for first in range(0, 800, 100): sales(range(first, first + 100))");
    let listeners = [(); 2].map(|()| std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let peers = listeners.map(|listener| listener.local_addr().unwrap().to_string());
    let (table, copy, checkpoint) = (lake.table(), Delta::new(lake.path("copy")), lake.path("c"));
    let run = |process| {
        let cluster = penstock::Cluster::new(&peers, process, "a secret that only this test has");
        let session = Session::builder().workers(1).cluster(cluster).build()?;
        let query = stream_query! {
            from s in session.read_stream().source(table.clone()).load::<Sale>()?;
            distinct by s.id;
            into copy.clone();
            checkpoint checkpoint.clone();
        };
        query.trigger(Trigger::available_now()).start()?.await_termination()
    };
    std::thread::scope(|scope| {
        let other = scope.spawn(|| run(1));
        run(0).and(other.join().unwrap()).unwrap();
    });
    lake.python("PATH = 'copy'; same(len(table().file_uris()), 2)");
    assert_eq!(lake.sales(), sales(0..800, "north"));
}
