//! Reading what pyarrow and DuckDB write.

use std::collections::{BTreeMap, HashSet};

use penstock::prelude::*;
use penstock::{Row, Schema, Value};

use super::rig::*;

#[test]
fn times_read_right_in_every_unit_and_zone() {
    let folder = Folder::made_by(
        "
t = datetime(2013, 1, 1, 10, 0, 0, 123000, timezone.utc)
for unit in ['ms', 'us', 'ns']:
    for n, zone in enumerate([None, 'UTC', 'America/New_York']):
        write(f'time-{unit}-{n}', {'t': pa.array([t, None], pa.timestamp(unit, zone))})
for unit in ['TIMESTAMP', 'TIMESTAMP_MS', 'TIMESTAMP_NS', 'TIMESTAMPTZ']:
    db.sql(f\"copy (from values ('2013-01-01 10:00:00.123+00'::{unit}), (null)) to 'time-{unit}' (format parquet)\")
write('int96', {'t': [[datetime(1500, 1, 1), datetime(9999, 1, 1, 0, 0, 0, 1)]]}, use_deprecated_int96_timestamps=True)
same(pq.ParquetFile('int96').schema[0].physical_type, 'INT96')
write('nanos', {'t': pa.array([-1], pa.timestamp('ns'))})
write('date', {'d': [date(1969, 12, 31)]})
write('clock', {'c': [time(10, 30, 0, 5)]})
",
    );
    let times = folder.read::<Option<Timestamp>>("time-*").unwrap();
    assert_eq!(times, [Some(at("2013-01-01T10:00:00.123Z")), None].repeat(13));
    let far = vec![at("1500-01-01"), at("9999-01-01T00:00:00.000001Z")];
    assert_eq!(folder.read::<Vec<Timestamp>>("int96").unwrap(), [far]);
    assert_eq!(folder.read::<Timestamp>("nanos").unwrap(), [Timestamp::from_micros(-1)]);
    assert_eq!(folder.read::<Timestamp>("date").unwrap(), [at("1969-12-31")]);
    assert_eq!(folder.read::<String>("date").unwrap(), ["1969-12-31"]);
    assert_eq!(folder.read::<String>("clock").unwrap(), ["10:30:00.000005"]);
}

#[test]
fn numbers_text_and_codecs_read_right() {
    let folder = Folder::made_by(
        "
for n, t in enumerate([pa.int8(), pa.uint8(), pa.int16(), pa.uint16(), pa.int32(), pa.uint32(), pa.uint64(), pa.float32(), pa.decimal128(9, 2)]):
    write(f'int-{n}', {'n': pa.array([100, None], t)})
write('unsigned', {'_1': pa.array([2**32 - 1], pa.uint32()), '_2': pa.array([2**64 - 1], pa.uint64())})
for n, t in enumerate([pa.decimal128(5, 3), pa.decimal128(30, 3), pa.decimal256(60, 3)]):
    write(f'decimal-{n}', {'n': pa.array([Decimal('-0.050')], t)})
db.sql(\"copy (select -0.05::decimal(9, 3)) to 'decimal-duck' (format parquet)\")
for n, t in enumerate([pa.large_string(), pa.string_view(), pa.binary(), pa.dictionary(pa.int8(), pa.string())]):
    write(f'text-{n}', {'s': pa.array(['né', None], t)})
for codec in ['none', 'snappy', 'zstd', 'gzip', 'lz4']:
    write(f'text-{codec}', {'s': ['né', None]}, compression=codec, data_page_version='2.0')
    db.sql(f\"copy (from values ('né'), (null)) to 'text-duck-{codec}' (format parquet, compression {codec.replace('none', 'uncompressed')})\")
db.sql(\"copy (select '67e55044-10b1-426f-9247-bb680e5fe0c8'::uuid) to 'uuid' (format parquet)\")
write('bytes', {'b': [b'\\xff\\x00']})
",
    );
    assert_eq!(folder.read::<Option<i64>>("int-*").unwrap(), [Some(100), None].repeat(9));
    assert_eq!(folder.read::<(i64, u64)>("unsigned").unwrap(), [(u32::MAX.into(), u64::MAX)]);
    assert_eq!(folder.read::<f64>("decimal-*").unwrap(), [-0.05; 4]);
    assert_eq!(folder.read::<String>("decimal-*").unwrap(), ["-0.050"; 4]);
    let texts = folder.read::<Option<String>>("text-*").unwrap();
    assert_eq!(
        texts.iter().map(Option::as_deref).collect::<Vec<_>>(),
        [Some("né"), None].repeat(14)
    );
    assert_eq!(folder.read::<String>("uuid").unwrap(), ["67e55044-10b1-426f-9247-bb680e5fe0c8"]);
    assert_eq!(folder.read::<Vec<u8>>("bytes").unwrap(), [[255, 0]]);
}

#[test]
fn nested_values_read_right() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
    struct Route {
        stops: Option<Vec<Option<Stop>>>,
        loads: BTreeMap<i32, Vec<u8>>,
    }
    let folder = Folder::made_by(
        "
stop = pa.struct([('Left', pa.timestamp('ms')), ('extra', pa.int8()), ('city', pa.string())])
write('route-1', {
    'loads': pa.array([[(1, [2, 3])], []], pa.map_(pa.int64(), pa.large_list(pa.int32()))),
    'stops': pa.array([[{'Left': datetime(2013, 1, 1), 'city': 'Bern'}, None], None], pa.list_(stop))})
db.sql(\"\"\"copy (from (values ([{'city': 'Bern', 'left': timestamp '2013-01-01'}, null], map {1: [2, 3]}),
    (null, map {})) t(stops, loads)) to 'route-2' (format parquet)\"\"\")
",
    );
    let stops = Some(vec![Some(Stop { city: "Bern".into(), left: at("2013-01-01") }), None]);
    let both =
        [Route { stops, loads: [(1, vec![2, 3])].into() }, Route { stops: None, loads: [].into() }];
    assert_eq!(folder.read::<Route>("route-*").unwrap(), [both.clone(), both].concat());
}

#[test]
fn columns_are_found_by_name_and_in_partition_folders() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
    struct Aliased {
        #[serde(alias = "extra")]
        more: Option<i64>,
    }
    let folder = Folder::made_by(
        "
write('sales-1', {'extra': [1], 'Unit Price': [5], 'shop': ['a']})
write('sales-2', {'shop': ['b']})
write('sales-3', {'shop': pa.array([], pa.string())})
write('twice', {'Shop': ['a'], 'SHOP': ['b']})
table = pa.table({'shop': ['a/b é', 'c'], 'unit_price': [5, None], 'extra': [1, 2]})
pq.write_to_dataset(table, 'arrow', partition_cols=['shop', 'unit_price'])
db.sql(\"copy (from \\\"table\\\") to 'duck' (format parquet, partition_by (shop, unit_price))\")
",
    );
    assert_eq!(folder.read::<Sale>("sales-*").unwrap(), [sale("a", 5), sale("b", None)]);
    assert_eq!(folder.read::<Aliased>("sales-1").unwrap(), [Aliased { more: Some(1) }]);
    assert_mentions(folder.read::<Sale>("twice").unwrap_err(), &["twice", "`Shop` and `SHOP`"]);
    for name in ["arrow", "duck"] {
        assert_eq!(folder.read::<Sale>(name).unwrap(), [sale("a/b é", 5), sale("c", None)]);
    }
}

#[test]
fn untyped_rows_take_the_files_schema_or_a_given_one() {
    let folder = Folder::made_by(
        "write('a', {'n': [1], 't': [datetime(2013, 1, 1)], 'd': [Decimal('1.50')]})",
    );
    let session = session(1);
    let reader = || session.read().format("parquet").option("path", folder.path("a").display());
    let (time, text) = (Value::Timestamp(at("2013-01-01")), Value::Text("1.50".into()));
    let own: Row = [("n", Value::Int(1)), ("t", time), ("d", text)].into_iter().collect();
    assert_eq!(reader().load::<Row>().unwrap().collect().unwrap(), [own]);
    let given = reader().schema(Schema::record([("d", Schema::F64)])).load::<Row>().unwrap();
    assert_eq!(given.collect().unwrap(), [[("d", Value::Float(1.5))].into_iter().collect()]);
}

#[test]
fn workers_share_the_row_groups_of_a_file() {
    let folder = Folder::made_by("write('a', {'n': range(40_000)}, row_group_size=5_000)");
    let (session, sink) = (session(3), MemorySink::new());
    let rows = session.read_stream().source(folder.files("a")).load::<u32>().unwrap();
    let rows = rows.map(|n| (n, format!("{:?}", std::thread::current().id())));
    let writer = rows.write_stream().sink(sink.clone()).trigger(Trigger::available_now());
    writer.start().unwrap().await_termination().unwrap();
    let (numbers, threads): (Vec<_>, HashSet<_>) = sink.rows().into_iter().unzip();
    assert!(sorted(numbers).into_iter().eq(0..40_000));
    assert_eq!(threads.len(), 3);
}

#[test]
fn a_value_that_does_not_fit_is_a_bad_row_with_its_place() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
    struct Strict {
        small: u8,
        whole: i64,
        exact: f64,
        tier: Tier,
        stop: Option<Stop>,
    }
    let folder = Folder::made_by(
        "
write('rows', {
    'small': [1, 256, None, 1, 1, 1, 1],
    'whole': [2.0, 2, 2, 2.5, 2, 2, 2],
    'exact': [3, 3, 3, 3, 2**53 + 1, 3, 3],
    'tier': ['free'] * 5 + ['gold', 'free'],
    'stop': [None] * 6 + [{'city': 'Bern', 'left': 1357034400}]}, row_group_size=3)
",
    );
    let (good, bad) = sift::<Strict>(folder.files("rows"));
    assert_eq!(good, [Strict { small: 1, whole: 2, exact: 3.0, tier: Tier::Free, stop: None }]);
    let expected = [
        ["rows, row 2", "`small`", "small: 256"],
        ["rows, row 3", "`small`", "found null"],
        ["rows, row 4", "`whole`", "found 2.5"],
        ["rows, row 5", "`exact`", "9007199254740993"],
        ["rows, row 6", "`tier`", "gold"],
        ["rows, row 7", "`stop.left`", "unit is unknown"],
    ];
    assert_eq!(bad.len(), expected.len());
    bad.iter().zip(expected).for_each(|(row, parts)| assert_mentions(row, &parts));
    assert_mentions(folder.read::<Sale>("rows").unwrap_err(), &["row 1", "`shop`", "missing"]);
}

#[test]
fn a_file_without_rows_does_not_end_the_input_and_is_tidied() {
    let folder = Folder::made_by(
        "
import os
os.mkdir('in')
write('in/1', {'n': pa.array([], pa.int64())})
db.sql(\"copy (select 1 where false) to 'in/2' (format parquet)\")
write('in/3', {'n': [7]})
",
    );
    let files = folder.files("in").max_files_per_trigger(1).delete_when_read();
    assert_eq!(sift::<i64>(files), (vec![7], vec![]));
    assert!(visible(&folder.path("in")).is_empty());
}

#[test]
fn leaving_out_columns_does_not_change_what_a_query_reads() {
    #[derive(Clone, Serialize, Deserialize, Record)]
    struct Envelope {
        id: i64,
        body: Sale,
    }
    impl std::ops::Deref for Envelope {
        type Target = Sale;

        fn deref(&self) -> &Sale {
            &self.body
        }
    }
    #[derive(Clone, Serialize, Deserialize, Record)]
    struct Crossed {
        #[serde(rename(deserialize = "right"))]
        left: i64,
        #[serde(rename(deserialize = "left"))]
        right: i64,
    }
    let (folder, session) = (Folder::new(), session(1));
    write(&[Envelope { id: 1, body: sale("north", 250) }], folder.files("envelopes")).unwrap();
    let envelopes = session.read().source(folder.files("envelopes")).load::<Envelope>().unwrap();
    let prices = stream_query! { from e in envelopes; select e.unit_price; };
    assert_eq!(prices.collect().unwrap(), [Some(250)]);

    write(&[Crossed { left: 1, right: 2 }], folder.files("crossed")).unwrap();
    let crossed = session.read().source(folder.files("crossed")).load::<Crossed>().unwrap();
    let whole = crossed.clone().map(|row| row.left).collect().unwrap();
    assert_eq!(stream_query! { from row in crossed; select row.left; }.collect().unwrap(), whole);
}

#[test]
fn a_batch_ends_between_row_groups_and_the_next_run_goes_on_there() {
    let folder = Folder::made_by("write('a.parquet', {'n': range(20000)}, row_group_size=1000)");
    let session = Session::builder().workers(1).max_batch_bytes(20_000).build().unwrap();
    let sink = MemorySink::new();
    let run = |fails_at: i64| {
        let files = folder.files("a.parquet").delete_when_read();
        let numbers = session.read_stream().source(files).load::<i64>().unwrap();
        let numbers = numbers.map(move |n| if n == fails_at { panic!("injected") } else { n });
        let writer = numbers.write_stream().sink(sink.clone());
        let writer = writer.checkpoint_location(folder.path("checkpoint"));
        writer.trigger(Trigger::available_now()).start().unwrap().await_termination()
    };
    run(12_345).unwrap_err();
    assert!((1..=12_000).contains(&sink.rows().len()) && folder.path("a.parquet").exists());
    run(-1).unwrap();
    assert!(sink.rows() == Vec::from_iter(0..20_000) && !folder.path("a.parquet").exists());
}
